//! Keeps a lane's successes from showing an outage as healthy.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{Timestamp, v1::Period};

use super::{Mark, Shape, Tone};

/// Cuts or recolours the successes that fall in these outages. `end` is that of the picture.
pub fn repaint(marks: &mut Vec<Mark>, outages: &[Period], end: Timestamp) {
    cut_outages_from_successes(marks, end);
    outages.iter().for_each(|outage| mark_failures_inside_tls(marks, outage, end));
    outages.iter().for_each(|outage| mute_passes_amid_failures(marks, outage, end));
}

fn is_success(mark: &Mark) -> bool {
    mark.tone == Tone::Good && matches!(mark.shape, Shape::Latency(_))
}

/// Inside TLS an error looks like any answer, and only Kubernetes says that it failed. Where it said
/// so in an outage, the answers of that outage are drawn as failures.
fn mark_failures_inside_tls(marks: &mut Vec<Mark>, outage: &Period, end: Timestamp) {
    let (from, to) = (outage.start.unwrap_or(end), outage.end.unwrap_or(end));
    let says_so = |it: &&Mark| {
        it.tone == Tone::Bad && it.shape == Shape::Tick && (from..=to).contains(&it.to)
    };
    let Some(note) = marks.iter().find(says_so).map(|mark| mark.note.clone()) else { return };
    let answers = take_successes(marks, from, to).into_iter();
    marks.extend(answers.map(|mark| Mark { tone: Tone::Bad, note: note.clone(), ..mark }));
}

/// One probe may pass while another fails, or for a moment between two restarts. That is no recovery.
fn mute_passes_amid_failures(marks: &mut Vec<Mark>, outage: &Period, end: Timestamp) {
    let outage = outage.start.unwrap_or(end)..=outage.end.unwrap_or(end);
    let failures = marks.iter().filter(|it| it.tone == Tone::Bad && outage.contains(&it.to));
    let (first, last) = (failures.clone().map(|it| it.from).min(), failures.map(|it| it.to).max());
    let Some((first, last)) = first.zip(last) else { return };
    let passes = take_successes(marks, first, last).into_iter();
    marks.extend(passes.map(|mark| Mark { tone: Tone::Muted, ..mark }));
}

/// Takes a span out of the successes, and returns their parts that lay in it.
fn take_successes(marks: &mut Vec<Mark>, from: Timestamp, to: Timestamp) -> Vec<Mark> {
    let touched: Vec<_> =
        marks.extract_if(.., |it| is_success(it) && it.from < to && from < it.to).collect();
    for mark in &touched {
        let parts = [Mark { to: from, ..mark.clone() }, Mark { from: to, ..mark.clone() }];
        marks.splice(..0, parts.into_iter().filter(|part| part.from < part.to));
    }
    let within = |mark: Mark| Mark { from: mark.from.max(from), to: mark.to.min(to), ..mark };
    touched.into_iter().map(within).collect()
}

/// A summary of successes spans minutes, so the times from a failure to the recovery are cut out of it.
fn cut_outages_from_successes(marks: &mut Vec<Mark>, end: Timestamp) {
    let failures =
        marks.iter().filter(|it| it.tone == Tone::Bad && matches!(it.shape, Shape::Latency(_)));
    let recoveries = marks.iter().filter(|mark| is_success(mark) && mark.from == mark.to);
    let recoveries: BTreeSet<_> = recoveries.map(|mark| mark.to).collect();
    let mut outages = BTreeMap::new();
    for failure in failures {
        let recovered = recoveries.range(failure.to..).copied().find(|at| *at > failure.to);
        let from = outages.entry(recovered.unwrap_or(end)).or_insert(failure.from);
        *from = failure.from.min(*from);
    }
    for (to, from) in outages {
        take_successes(marks, from, to);
    }
}

#[cfg(test)]
mod tests {
    use probelight_proto::Duration;

    use super::*;

    #[test]
    fn no_success_is_drawn_between_a_failure_and_its_recovery() {
        let mark = |(from, to, tone)| {
            let ([from, to], shape) =
                ([from, to].map(Timestamp::from_secs), Shape::Latency(Duration::ZERO));
            Mark { from, to, shape, tone, note: String::new() }
        };
        let mut marks =
            [(0, 60, Tone::Good), (20, 24, Tone::Bad), (30, 30, Tone::Good)].map(mark).to_vec();
        cut_outages_from_successes(&mut marks, Timestamp::from_secs(90));
        let good = marks.iter().filter(|mark| mark.tone == Tone::Good);
        let spans: Vec<_> = good.map(|mark| (mark.from.seconds, mark.to.seconds)).collect();
        assert_eq!(spans, [(0, 20), (30, 60), (30, 30)]);
    }

    #[test]
    fn a_pass_between_two_failures_of_one_outage_is_not_green() {
        let mark = |(second, tone)| {
            let (at, shape) = (Timestamp::from_secs(second), Shape::Latency(Duration::ZERO));
            Mark { from: at, to: at, shape, tone, note: String::new() }
        };
        let mut marks = [(20, Tone::Bad), (25, Tone::Good), (30, Tone::Bad), (40, Tone::Good)]
            .map(mark)
            .to_vec();
        let [start, end] = [20, 40].map(|second| Some(Timestamp::from_secs(second)));
        mute_passes_amid_failures(&mut marks, &Period { start, end }, Timestamp::from_secs(90));
        marks.sort_by_key(|mark| mark.from);
        let tones: Vec<_> = marks.iter().map(|mark| mark.tone).collect();
        assert_eq!(tones, [Tone::Bad, Tone::Muted, Tone::Bad, Tone::Good]);
    }

    #[test]
    fn answers_are_failures_in_an_outage_that_only_kubernetes_could_see() {
        let mark = |from, to, shape, tone| {
            let [from, to] = [from, to].map(Timestamp::from_secs);
            Mark { from, to, shape, tone, note: String::new() }
        };
        let answers = mark(0, 60, Shape::Latency(Duration::ZERO), Tone::Good);
        let [start, end] = [20, 40].map(|second| Some(Timestamp::from_secs(second)));
        for (said_at, good) in [(25, &[(0, 20), (40, 60)][..]), (50, &[(0, 60)])] {
            let mut marks = vec![answers.clone(), mark(said_at, said_at, Shape::Tick, Tone::Bad)];
            mark_failures_inside_tls(&mut marks, &Period { start, end }, Timestamp::from_secs(90));
            let spans =
                marks.iter().filter(|it| is_success(it)).map(|it| (it.from.seconds, it.to.seconds));
            assert_eq!(spans.collect::<Vec<_>>(), good);
        }
    }
}
