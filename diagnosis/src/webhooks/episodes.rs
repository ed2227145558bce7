//! Groups a case's signs of failure into episodes: one cause, close together in time.

use probelight_proto::{
    Duration, Timestamp,
    v1::{HookCounters, KubernetesEvent, Outcome, Refusal, Stage},
};

use super::{
    case::{Call, SAME_EPISODE, is_received},
    outages::{self, Fault, Outage},
    rules::{self, Verdict},
    signs::{self, Sign},
    view::View,
};
use crate::window::Fact;

/// The Service's state and the other end's report come a moment after a failure.
const SETTLING: Duration = Duration::from_secs(2);
/// How long a failure waits for an explanation before it is published as unknown.
const PATIENCE: Duration = Duration::from_secs(6);
/// How far kube-proxy and Kubernetes' whole-second times may be from the endpoints.
const LAG: Duration = Duration::from_secs(2);
const KUBE_PROXY_LAG: Duration = Duration::from_secs(10);
/// An unexplained failure this near an explained one is taken for the same.
const NEAR: Duration = Duration::from_secs(30);
/// How long an outage in which no call fails counts as part of an install or a removal.
pub(super) const GRACE: Duration = Duration::from_secs(30);
const GRACE_WHILE_STARTING: Duration = Duration::from_secs(120);
/// A new APIService fails its first checks as a matter of course.
const GRACE_FOR_CHECKS: Duration = Duration::from_secs(10);

/// What a backend does while it is going down.
const DECLINE: [&str; 5] = [
    "app-unresponsive",
    "cpu-throttled",
    "node-cpu-starved",
    "connection-reset",
    "accept-queue-full",
];

pub(super) struct Episode<'a> {
    pub(super) verdict: Verdict,
    pub(super) outages: Vec<Outage<'a>>,
    /// Oldest first.
    pub(super) signs: Vec<Sign<'a>>,
    /// The span of what the verdict explains; `to` is the present while an outage lasts.
    from: Timestamp,
    to: Timestamp,
}

impl<'a> Episode<'a> {
    pub(super) fn calls(&self) -> impl DoubleEndedIterator<Item = &'a Call> + Clone {
        self.signs.iter().filter_map(Sign::call)
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = &'a HookCounters> {
        self.signs.iter().filter_map(|sign| match sign {
            Sign::Counted(counted) => Some(&counted.what),
            _ => None,
        })
    }

    pub(super) fn refusals(&self) -> impl DoubleEndedIterator<Item = &'a Fact<KubernetesEvent>> {
        self.signs.iter().filter_map(|sign| match sign {
            Sign::Refusal(said) => Some(*said),
            _ => None,
        })
    }

    pub(super) fn outage_lasts(&self) -> bool {
        self.outages.last().is_some_and(|outage| outage.to.is_none())
    }

    /// The first and last failure. A counter's span is wide, so it counts only where nothing else does.
    pub(super) fn span(&self) -> (Timestamp, Timestamp) {
        let signs = self.signs.iter().filter(|sign| !matches!(sign, Sign::Counted(_)));
        let outages =
            self.outages.iter().map(|outage| (outage.from, outage.to.unwrap_or(outage.from)));
        let spans = signs.map(|sign| (sign.since(), sign.at())).chain(outages);
        let exact = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let counted = self.signs.iter().filter(|sign| matches!(sign, Sign::Counted(_)));
        match exact {
            Some((from, to)) => (from, counted.map(Sign::since).fold(to, Timestamp::max)),
            None => (self.from, self.to),
        }
    }

    fn is_near(&self, sign: &Sign) -> bool {
        sign.since() <= self.to + NEAR && sign.at() >= self.from - NEAR
    }

    /// Negative for a sign that lies outside it.
    fn overlap(&self, sign: &Sign) -> Duration {
        sign.at().min(self.to) - sign.since().max(self.from)
    }

    fn outage_during(&self, sign: &Sign, before: Duration, after: Duration) -> bool {
        self.outages.iter().any(|outage| outage.touches(sign.since() - after, sign.at() + before))
    }

    /// Whether it is a fault and not an install, a removal, a stranger or an idle close.
    fn is_incident(&self, view: &View) -> bool {
        let calls = |received| {
            let calls = self.calls().filter(|call| is_received(&call.what) == received);
            calls.map(|call| u64::from(call.what.count.max(1))).sum::<u64>()
        };
        let hard_failure = self.signs.iter().any(|sign| match sign {
            Sign::Call(call) => !is_received(&call.what) && !may_be_idle_close(call),
            Sign::Check { .. } => false,
            Sign::Refusal(_) | Sign::Counted(_) => true,
        });
        let unwitnessed = calls(true) >= 2 && !view.background.dialers_are_traced();
        let grace = if self.verdict.may_pass { GRACE_WHILE_STARTING } else { GRACE };
        let lasts = |outage: &Outage| outage.to.unwrap_or(view.now) - outage.from >= grace;
        let checks_fail = self.signs.iter().any(|sign| {
            matches!(sign, Sign::Check { at, .. } if rules::unavailable_until(view, *at) - *at >= GRACE_FOR_CHECKS)
        });
        let by_state = self.outages.iter().any(lasts)
            || (!self.outages.is_empty() && !self.verdict.caused_by.is_empty());
        hard_failure
            || calls(false) >= 3
            || unwitnessed
            || checks_fail
            || (by_state && !view.hooks.is_empty())
    }
}

/// A server may close an idle connection just as a request goes out on it.
fn may_be_idle_close(call: &Call) -> bool {
    call.what.pooled && call.what.outcome() == Outcome::Reset
}

/// The episodes that are incidents, and whether anything may yet become one as time passes.
pub(super) fn group<'a>(view: &View<'a>) -> (Vec<Episode<'a>>, bool) {
    let mut episodes = of_outages(view);
    let (signs, unsettled): (Vec<_>, Vec<_>) =
        signs::all(view).into_iter().partition(|sign| view.now - sign.at() >= SETTLING);

    let mut others = Vec::new();
    for sign in signs {
        match episodes.iter_mut().rfind(|episode| is_due_to_outage(episode, &sign)) {
            Some(episode) => episode.signs.push(sign),
            None => others.push(sign),
        }
    }
    let mut real: Vec<_> = episodes.iter().map(|episode| episode.is_incident(view)).collect();

    let mut unexplained = Vec::new();
    for sign in others {
        let Some(verdict) = rules::explain(view, &sign) else {
            unexplained.push(sign);
            continue;
        };
        let mut outages = episodes.iter_mut().zip(&real).filter(|(_, real)| **real);
        match outages.rfind(|(episode, _)| leads_to_outage(episode, &sign, &verdict)) {
            Some((episode, _)) => episode.signs.push(sign),
            None => add(&mut episodes, sign, verdict),
        }
    }
    real.resize(episodes.len(), true);

    for sign in unexplained {
        let near = episodes
            .iter_mut()
            .zip(&real)
            .filter(|(episode, real)| **real && episode.is_near(&sign));
        if let Some((episode, _)) =
            near.max_by_key(|(episode, _)| (episode.overlap(&sign), episode.from))
        {
            episode.signs.push(sign);
        } else if view.now - sign.at() >= PATIENCE && !rules::node::awaits_roll_call(view, &sign) {
            place_unexplained(view, &mut episodes, sign);
        }
    }

    for episode in &mut episodes {
        episode.signs.sort_by_key(|sign| (sign.at(), sign.id()));
    }
    let recent = view.now - view.last_news() < NEAR;
    let undecided = recent || !unsettled.is_empty() || episodes.iter().any(Episode::outage_lasts);
    episodes.retain(|episode| episode.is_incident(view));
    episodes.sort_by_key(|episode| (episode.from, episode.verdict.finding.code));
    (episodes, undecided)
}

fn of_outages<'a>(view: &View<'a>) -> Vec<Episode<'a>> {
    let mut episodes: Vec<Episode> = Vec::new();
    for outage in outages::find(view) {
        let verdict = rules::service::explain(view, &outage);
        let (from, to) = (outage.from, outage.to.unwrap_or(view.now));
        let continues = |episode: &&mut Episode| {
            episode.verdict.finding.code == verdict.finding.code && from - episode.to < SAME_EPISODE
        };
        match episodes.iter_mut().rfind(continues) {
            Some(episode) => {
                episode.to = to;
                episode.outages.push(outage);
                // The wait for a mended pod to start says less than the outages before it.
                if !verdict.may_pass || episode.verdict.may_pass {
                    episode.verdict = verdict;
                }
            }
            None => episodes.push(Episode {
                verdict,
                outages: vec![outage],
                signs: Vec::new(),
                from,
                to,
            }),
        }
    }
    episodes
}

fn is_due_to_outage(episode: &Episode, sign: &Sign) -> bool {
    match sign {
        Sign::Call(call) if is_received(&call.what) => false,
        Sign::Call(call) if call.what.refusal() == Refusal::LocalReject => {
            episode.outage_during(sign, LAG, KUBE_PROXY_LAG)
        }
        // Without a rule for its port, a Service's address leads nowhere, and the dial times out.
        Sign::Call(call) => {
            call.what.stage() == Stage::Connect
                && episode.outage_during(sign, Duration::ZERO, Duration::ZERO)
        }
        Sign::Counted(_) => false,
        _ => {
            let no_rule =
                episode.outages.iter().any(|outage| matches!(outage.fault, Fault::PortMissing(_)));
            let fits = no_rule || sign.message().is_some_and(rules::words::fits_an_outage);
            fits && episode.outage_during(sign, LAG, LAG)
        }
    }
}

/// Failures on a backend's way down belong to the outage that follows.
fn leads_to_outage(episode: &Episode, sign: &Sign, verdict: &Verdict) -> bool {
    let code = verdict.finding.code;
    let declines = DECLINE.contains(&code) && !episode.verdict.caused_by.is_empty();
    let same = code == episode.verdict.finding.code;
    (same || declines || code == "ready-before-listening")
        && episode.outage_during(sign, NEAR, Duration::ZERO)
}

fn place_unexplained<'a>(view: &View, episodes: &mut Vec<Episode<'a>>, sign: Sign<'a>) {
    let explain =
        if sign.may_be_anothers() { rules::explain_shared } else { rules::explain_by_backends };
    if let Some(verdict) = explain(view, &sign) {
        return add(episodes, sign, verdict);
    }
    let is_quick = matches!(sign, Sign::Counted(_)) && !rules::words::timed_out(view, &sign);
    match episodes.iter_mut().rfind(|episode| is_quick && episode.outage_during(&sign, LAG, LAG)) {
        Some(outage) => outage.signs.push(sign),
        None if sign.may_be_anothers() => {}
        None => add(episodes, sign, rules::unknown(view, &sign)),
    }
}

fn add<'a>(episodes: &mut Vec<Episode<'a>>, sign: Sign<'a>, verdict: Verdict) {
    let (from, to) = (sign.since(), sign.at());
    let continues = |episode: &&mut Episode| {
        episode.verdict.finding.code == verdict.finding.code
            && episode.outages.is_empty()
            && from - episode.to < SAME_EPISODE
            && episode.from - to < SAME_EPISODE
    };
    let Some(episode) = episodes.iter_mut().rfind(continues) else {
        return episodes.push(Episode {
            verdict,
            outages: Vec::new(),
            signs: vec![sign],
            from,
            to,
        });
    };
    (episode.from, episode.to) = (episode.from.min(from), episode.to.max(to));
    // A dial says more than Kubernetes' words or a counter do.
    let tells_more = sign.call().is_some() || episode.calls().next().is_none();
    let confidence = (verdict.finding.confidence, episode.verdict.finding.confidence);
    if confidence.0 > confidence.1 || (confidence.0 == confidence.1 && tells_more) {
        episode.verdict = verdict;
    }
    episode.signs.push(sign);
}
