//! Webhooks, conversion webhooks and APIServices, and the chains that incidents form.
//!
//! The subject is the Service behind the hooks, or a webhook that is called by URL. Its `case` holds
//! the facts. The `rules` explain each sign of failure by itself, `episodes` groups the signs by
//! cause and time, and `draft` writes each group up.

mod advice;
mod background;
mod case;
mod chains;
mod draft;
mod episodes;
mod impact;
mod outages;
mod recovery;
mod rules;
mod scope;
mod signs;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Hook, ObjectRef, Subject, Warning, event::Detail},
};

pub(crate) use self::scope::guards_new_pods;
use self::{background::Background, case::Case, chains::Chains, view::View};
use crate::{
    REPLAY_WINDOW,
    book::{Book, Draft},
    surroundings::Surroundings,
    timers::{AT_ONCE, Timers},
};

/// Services and URL webhooks that are followed at once.
const MAX_CASES: usize = 20_000;
/// Rules wait for evidence for up to this long, so a case with news is looked at often until then.
const UNSETTLED: Duration = Duration::from_secs(150);
const OFTEN: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(20);

type Cases = HashMap<Subject, Case>;

#[derive(Default)]
pub(crate) struct Webhooks {
    cases: Cases,
    background: Background,
    chains: Chains,
    timers: Timers<Subject>,
    /// Events whose subject found no room.
    unheeded: u64,
}

impl Webhooks {
    pub(crate) fn observe(&mut self, event: &Event) {
        self.background.observe(event);
        for subject in self.subjects_of(event) {
            if self.cases.len() >= MAX_CASES && !self.cases.contains_key(&subject) {
                self.cases.retain(|_, case| case.is_needed());
            }
            if self.cases.len() < MAX_CASES || self.cases.contains_key(&subject) {
                self.cases.entry(subject.clone()).or_default().observe(event);
                self.timers.set(&subject, AT_ONCE);
            } else {
                self.unheeded += 1;
            }
        }
    }

    pub(crate) fn unheeded(&self) -> u64 {
        self.unheeded + self.background.unheeded
    }

    fn subjects_of(&self, event: &Event) -> Vec<Subject> {
        match (&event.detail, event.service()) {
            // A hook that is pointed elsewhere is news to its old Service too.
            (Some(Detail::Hook(hook)), _) => self.background.subjects_named(&hook.name),
            (Some(Detail::KubernetesEvent(said)), _) => {
                self.background.subjects_named(&said.webhook)
            }
            (_, Some(service)) => vec![service_subject(service)],
            (Some(Detail::HookCounters(counters)), None) => vec![url_subject(&counters.webhook)],
            _ => {
                let names = event.call_target().into_iter().flat_map(|target| &target.webhooks);
                names.map(|name| url_subject(name)).collect()
            }
        }
    }

    /// Runs after the other families, whose incidents it links to.
    pub(crate) fn evaluate(
        &mut self,
        now: Timestamp,
        surroundings: &Surroundings,
        book: &mut Book,
    ) {
        let mut due = self.timers.due(now);
        due.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        // One webhook's outage may be caused by another's, which the first round has yet to draft.
        due.retain(|subject| self.review(subject, now, surroundings, book));
        if due.len() > 1 {
            for subject in &due {
                self.review(subject, now, surroundings, book);
            }
        }
        self.chains.link_dependents(&self.cases, &self.background, book, now);
    }

    /// Drafts a subject's incidents again. Returns whether it has any that are not long over.
    fn review(
        &mut self,
        subject: &Subject,
        now: Timestamp,
        surroundings: &Surroundings,
        book: &mut Book,
    ) -> bool {
        let Some(view) = View::new(subject, &self.cases, &self.background, surroundings, book, now)
        else {
            return false;
        };
        let (episodes, undecided) = episodes::group(&view);
        let mut drafts: Vec<_> =
            episodes.iter().map(|episode| draft::write(&view, episode)).collect();
        drafts.extend(outlived(&view, &drafts));
        let pace = if now - view.last_news() < UNSETTLED { OFTEN } else { SELDOM };
        let is_recent = |draft: &Draft| {
            draft.incident.closed.is_none_or(|closed| now - closed <= REPLAY_WINDOW)
        };
        let (has_any, has_recent) = (!drafts.is_empty(), drafts.iter().any(is_recent));

        chains::publish(book, subject, drafts);
        if has_recent || undecided {
            self.timers.set(subject, now + pace);
        } else if has_any && let Some(case) = self.cases.get_mut(subject) {
            case.forget_failures(now - REPLAY_WINDOW);
            book.release(subject, now);
        }
        has_recent
    }

    pub(crate) fn warnings(&self, now: Timestamp) -> Vec<Warning> {
        let warn = |(subject, case)| {
            rules::certificate::expiry_warning(subject, case, &self.background, now)
        };
        let mut warnings: Vec<_> = self.cases.iter().filter_map(warn).collect();
        warnings.sort_by(|a, b| a.summary.cmp(&b.summary));
        warnings
    }
}

/// Incidents whose facts no longer fit in the case. They stay as they were.
fn outlived(view: &View, drafts: &[Draft]) -> Vec<Draft> {
    let Subject { kind, namespace, name, .. } = view.subject;
    let earliest = drafts.iter().filter_map(|draft| draft.incident.opened).min();
    let is_outlived = |draft: &&Draft| {
        let last_seen = draft.incident.last_seen;
        last_seen <= view.case.horizon && earliest.is_none_or(|opened| last_seen < Some(opened))
    };
    let ended = |draft: &Draft| {
        let mut draft = draft.clone();
        draft.incident.closed = draft.incident.closed.or(draft.incident.last_seen);
        draft
    };
    view.book
        .on(kind, namespace, name)
        .map(|entry| entry.draft())
        .filter(is_outlived)
        .map(ended)
        .collect()
}

fn service_subject(service: &ObjectRef) -> Subject {
    let ObjectRef { namespace, name, .. } = service.clone();
    Subject { kind: "Service".into(), namespace, name, ..Default::default() }
}

fn url_subject(webhook: &str) -> Subject {
    Subject { kind: "Webhook".into(), name: webhook.into(), ..Default::default() }
}

fn subject_of(hook: &Hook) -> Subject {
    hook.service.as_ref().map_or_else(|| url_subject(&hook.name), service_subject)
}
