//! Tells the runs of a container's exec probes from the other commands that its runtime starts.
//!
//! To the kernel, `kubectl exec` and lifecycle hooks look the same as a probe. But the kubelet runs a
//! probe on a ticker, so a command is a probe's if the same program ran one period before or after it.

use crate::clock::{Nanos, SECOND};

/// How many commands of one container are remembered. Beyond that the oldest go, and are not counted.
const MOST_REMEMBERED: usize = 64;

/// One command, from its start to its exit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub began: Nanos,
    pub ended: Nanos,
    /// Absent for one that was killed, which may have been before the runtime handed over to it.
    pub program: Option<[u8; 16]>,
    pub has_passed: bool,
}

impl Run {
    /// By how much a later run misses the start that would follow this one's.
    fn offset_of(&self, later: &Self, period: Nanos) -> Nanos {
        // A run that outlasts its period is followed at once.
        later.began.abs_diff((self.began + period).max(self.ended))
    }

    fn may_be_same_program(&self, other: &Self) -> bool {
        self.program.zip(other.program).is_none_or(|(own, other)| own == other)
    }
}

struct Remembered {
    run: Run,
    is_counted: bool,
    has_successor: bool,
}

/// The latest commands of one container.
#[derive(Default)]
pub struct Cadence(Vec<Remembered>);

/// The time that a runtime takes to start a command varies by up to this.
fn jitter(period: Nanos) -> Nanos {
    (period / 4).min(SECOND)
}

impl Cadence {
    /// Takes in a command, and returns those that it shows to be runs of probes with these periods:
    /// none, itself, or the first run of a series and itself.
    pub fn probe_runs(&mut self, run: Run, periods: &[Nanos]) -> Vec<Run> {
        let longest = periods.iter().copied().max().unwrap_or_default();
        self.0.retain(|earlier| run.began <= earlier.run.ended + 2 * longest);
        let mut runs = Vec::new();
        if let Some((index, period)) = self.predecessor_of(&run, periods) {
            let earlier = self.0[index].run;
            // Another command may have been counted in its place, and a tick has one run of each probe.
            let on_same_tick = self.0.iter().filter(|other| {
                other.is_counted && other.run.began.abs_diff(earlier.began) <= jitter(period)
            });
            if !self.0[index].is_counted && on_same_tick.count() < periods.len() {
                self.0[index].is_counted = true;
                runs.push(earlier);
            }
            self.0[index].has_successor = true;
            runs.push(run);
        }
        if self.0.len() == MOST_REMEMBERED {
            self.0.remove(0);
        }
        self.0.push(Remembered { run, is_counted: !runs.is_empty(), has_successor: false });
        runs
    }

    /// Whether a probe's runs have been recognised lately.
    pub fn is_known(&self) -> bool {
        self.0.iter().any(|earlier| earlier.is_counted)
    }

    /// The place of the command that began nearest to a period before this one, and that period.
    fn predecessor_of(&self, run: &Run, periods: &[Nanos]) -> Option<(usize, Nanos)> {
        let candidates =
            self.0.iter().enumerate().filter(|(_, earlier)| {
                !earlier.has_successor && earlier.run.may_be_same_program(run)
            });
        let pairs =
            candidates.flat_map(|(index, _)| periods.iter().map(move |period| (index, *period)));
        let offset = |&(index, period): &(usize, Nanos)| self.0[index].run.offset_of(run, period);
        pairs.filter(|pair| offset(pair) <= jitter(pair.1)).min_by_key(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Nanos = SECOND / 1_000;

    fn run(program: u8, began_millis: Nanos, millis: Nanos) -> Run {
        let began = began_millis * MILLISECOND;
        Run {
            began,
            ended: began + millis * MILLISECOND,
            program: Some([program; 16]),
            has_passed: true,
        }
    }

    /// Twenty runs of a probe, each up to 120 ms late.
    fn probe(program: u8, period_seconds: Nanos) -> Vec<Run> {
        (1..=20)
            .map(|tick| run(program, tick * period_seconds * 1_000 + tick % 4 * 40, 30))
            .collect()
    }

    fn counted(mut commands: Vec<Run>, period_seconds: &[Nanos]) -> Vec<Run> {
        let periods: Vec<_> = period_seconds.iter().map(|seconds| seconds * SECOND).collect();
        let mut cadence = Cadence::default();
        commands.sort_by_key(|command| command.ended);
        commands.into_iter().flat_map(|command| cadence.probe_runs(command, &periods)).collect()
    }

    #[test]
    fn hooks_and_kubectl_exec_are_not_counted_and_every_run_of_the_probe_is() {
        for period in [1, 2, 10, 60] {
            let millis = period * 1_000;
            // A postStart hook, the probe's own program by hand, another just before a tick, a preStop hook.
            let others = [
                run(2, 0, 30),
                run(1, millis * 7 / 2, 30),
                run(3, millis * 5 - 50, 30),
                run(2, millis * 21, 30),
            ];
            assert_eq!(
                counted([&probe(1, period)[..], &others].concat(), &[period]),
                probe(1, period),
                "{period}"
            );
        }
    }

    #[test]
    fn the_same_program_by_hand_on_a_tick_does_not_raise_the_count() {
        let commands = [probe(1, 10), vec![run(1, 49_900, 30), run(1, 90_300, 30)]].concat();
        assert_eq!(counted(commands, &[10]).len(), 20);
    }

    #[test]
    fn the_runs_of_two_probes_are_all_counted() {
        for (program, period) in [(1, 10), (2, 10), (2, 3)] {
            let commands = [probe(1, 10), probe(program, period)].concat();
            assert_eq!(counted(commands, &[10, period]).len(), 40, "{program} {period}");
        }
    }

    #[test]
    fn a_probe_that_outlasts_its_period_runs_back_to_back() {
        let hangs = (0..5).map(|turn| Run { program: None, ..run(1, turn * 5_050, 5_000) });
        assert_eq!(counted(hangs.collect(), &[2]).len(), 5);
    }
}
