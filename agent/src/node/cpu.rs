//! A container's use of the CPU, from its cgroup's files in v1 or v2.

use std::{fs, path::Path};

use probelight_proto::v1::CpuEvidence;

use super::cgroups::Mounts;
use crate::clock::{Nanos, span};

const MICROSECOND: Nanos = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Throttling {
    periods: u64,
    throttled_periods: u64,
    throttled: Nanos,
}

/// The counters at one moment. All are zero when a container starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CpuSample {
    pub at: Nanos,
    used: Nanos,
    stalled: Option<Nanos>,
    on_disk: Option<Nanos>,
    short_of_memory: Option<Nanos>,
    refaults: Option<u64>,
    own: Throttling,
    /// The pod has a quota too, which can run out first.
    pod: Option<Throttling>,
    /// Under systemd, crun sets it again on a cgroup inside the container's.
    inner: Throttling,
}

/// The number after `key` in a file of `key value` lines.
pub fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// The microseconds in which some task stalled, from a pressure file.
pub fn stalled_micros(text: &str) -> Option<u64> {
    text.lines().find(|line| line.starts_with("some "))?.rsplit_once("total=")?.1.parse().ok()
}

fn throttling(stat: &str) -> Option<Throttling> {
    let v2 = keyed_number(stat, "throttled_usec").map(|micros| micros.saturating_mul(MICROSECOND));
    Some(Throttling {
        periods: keyed_number(stat, "nr_periods")?,
        throttled_periods: keyed_number(stat, "nr_throttled")?,
        throttled: v2.or_else(|| keyed_number(stat, "throttled_time"))?,
    })
}

impl CpuSample {
    /// The counters of a container that starts at this time.
    pub fn at_birth(at: Nanos) -> Self {
        Self { at, stalled: Some(0), on_disk: Some(0), short_of_memory: Some(0), ..Self::default() }
    }

    pub fn read(mounts: &Mounts, cgroup: &Path, at: Nanos) -> Option<Self> {
        let read = |tree: &Path, cgroup: &Path, file| {
            fs::read_to_string(tree.join(cgroup).join(file)).ok()
        };
        let quota_tree = mounts.legacy_cpu.as_ref().unwrap_or(&mounts.unified);
        let quota = |cgroup: &Path| throttling(&read(quota_tree, cgroup, "cpu.stat")?);
        let used = keyed_number(&read(&mounts.unified, cgroup, "cpu.stat")?, "usage_usec")?;
        let pressure = |file| {
            Some(stalled_micros(&read(&mounts.unified, cgroup, file)?)?.saturating_mul(MICROSECOND))
        };
        // crun makes it only under the systemd driver, whose cgroups are scopes.
        let is_scope = cgroup.extension().is_some_and(|it| it == "scope");
        let inner = is_scope.then(|| cgroup.join("container"));
        Some(Self {
            at,
            used: used.saturating_mul(MICROSECOND),
            stalled: pressure("cpu.pressure"),
            on_disk: pressure("io.pressure"),
            short_of_memory: pressure("memory.pressure"),
            refaults: None,
            own: quota(cgroup).unwrap_or_default(),
            pod: cgroup.parent().and_then(quota),
            inner: inner.and_then(|inner| quota(&inner)).unwrap_or_default(),
        })
    }

    /// Adds the count of pages that were read again. Its file is costly, so only waits read it.
    pub fn with_refaults(self, mounts: &Mounts, cgroup: &Path) -> Self {
        let tree = mounts.legacy_memory.as_ref().unwrap_or(&mounts.unified);
        let stat = fs::read_to_string(tree.join(cgroup).join("memory.stat")).unwrap_or_default();
        Self { refaults: keyed_number(&stat, "workingset_refault_file"), ..self }
    }

    /// What happened since an earlier sample.
    pub fn since(&self, earlier: &Self) -> CpuEvidence {
        let rise = |now: Throttling, then: Throttling| Throttling {
            periods: now.periods.saturating_sub(then.periods),
            throttled_periods: now.throttled_periods.saturating_sub(then.throttled_periods),
            throttled: now.throttled.saturating_sub(then.throttled),
        };
        let pressure = |of: fn(&Self) -> Option<Nanos>| Some(span(of(earlier)?, of(self)?));
        let own = rise(self.own, earlier.own);
        let pod = self.pod.zip(earlier.pod).map(|(now, then)| rise(now, then));
        let others = pod.into_iter().chain([rise(self.inner, earlier.inner)]);
        let worst = others.fold(own, |a, b| if b.throttled > a.throttled { b } else { a });
        CpuEvidence {
            window: Some(span(earlier.at, self.at)),
            used: Some(span(earlier.used, self.used)),
            throttled: Some(span(0, worst.throttled)),
            periods: worst.periods.try_into().unwrap_or(u32::MAX),
            throttled_periods: worst.throttled_periods.try_into().unwrap_or(u32::MAX),
            stalled: pressure(|it| it.stalled),
            on_disk: pressure(|it| it.on_disk),
            pages_read_again: self
                .refaults
                .zip(earlier.refaults)
                .map_or(0, |(now, then)| now.saturating_sub(then)),
            short_of_memory: pressure(|it| it.short_of_memory),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_quota_that_ran_out_counts_at_whichever_level_it_is() {
        for throttled in ["pod", "pod/crio-a.scope", "pod/crio-a.scope/container"] {
            let tree = tempfile::tempdir().unwrap();
            let mounts =
                Mounts { unified: tree.path().into(), legacy_cpu: None, legacy_memory: None };
            let sample = |periods: u32| {
                for level in Path::new("pod/crio-a.scope/container").ancestors() {
                    let hits = if level == Path::new(throttled) { periods } else { 0 };
                    let stat = format!(
                        "usage_usec 1\nnr_periods {periods}\nnr_throttled {hits}\nthrottled_usec {hits}\n"
                    );
                    fs::create_dir_all(tree.path().join(level)).unwrap();
                    fs::write(tree.path().join(level).join("cpu.stat"), stat).unwrap();
                }
                CpuSample::read(&mounts, Path::new("pod/crio-a.scope"), 0).unwrap()
            };
            assert_eq!(sample(9).since(&sample(2)).throttled_periods, 7, "{throttled}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn v1_and_v2_files_give_the_same_throttling(periods: u32, throttled: u32, micros: u32) {
            let nanos = u64::from(micros) * 1000;
            let counts = format!("nr_periods {periods}\nnr_throttled {throttled}\n");
            let v1 = throttling(&format!("{counts}throttled_time {nanos}\nnr_bursts 0\n"));
            let v2 = throttling(&format!("usage_usec 5\n{counts}throttled_usec {micros}\n"));
            prop_assert_eq!(v1, v2);
            prop_assert_eq!(v1.map(|read| read.throttled), Some(nanos));
        }

        #[test]
        fn pressure_is_read_from_the_line_for_some_tasks(some: u64, full: u64) {
            let text = format!("some avg10=0.00 total={some}\nfull avg10=0.00 total={full}\n");
            prop_assert_eq!(stalled_micros(&text), Some(some));
        }
    }
}
