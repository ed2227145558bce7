//! The family as a whole, with the words of the real API server and controllers.

use fastrand::Rng;

use crate::{
    diagnose,
    families::{containers::tests::story::*, tests::code},
    prelude::*,
};

const NO_ROOM: &str = "pods \"cart-1\" is forbidden: exceeded quota: team, requested: limits.cpu=2,pods=1, used: limits.cpu=3,pods=4, limited: limits.cpu=4,pods=4";

impl Story {
    fn workload(&self) -> Option<ObjectRef> {
        self.pod.owner.clone()
    }

    fn of_workload(&mut self, detail: Detail) -> &mut Self {
        self.tell(detail);
        let event = self.events.last_mut().unwrap();
        (event.pod, event.container, event.container_id, event.node) = Default::default();
        self
    }

    /// Wanted, existing, ready and current.
    fn has(&mut self, [wanted, pods, ready, current]: [u32; 4], more: WorkloadStatus) -> &mut Self {
        let workload = self.workload();
        self.of_workload(Detail::WorkloadStatus(WorkloadStatus {
            workload,
            wanted,
            pods,
            ready,
            current,
            ..more
        }))
    }

    fn counts(&mut self, numbers: [u32; 4]) -> &mut Self {
        self.has(numbers, WorkloadStatus::default())
    }

    fn is_refused(&mut self, words: &str) -> &mut Self {
        self.has([3, 0, 0, 0], WorkloadStatus { refusal: words.into(), ..Default::default() })
    }

    fn controller_says(&mut self, reason: &str, words: &str) -> &mut Self {
        let (object, reason, message) = (self.workload(), reason.into(), words.into());
        self.of_workload(Detail::KubernetesEvent(KubernetesEvent {
            object,
            reason,
            message,
            ..Default::default()
        }))
    }

    fn of_kind(kind: &str) -> Self {
        let mut story = Self::new();
        story.pod.owner = Some(ObjectRef::new(kind, "shop", "cart"));
        story
    }
}

fn cause(story: &Story) -> String {
    let incident = story.incident();
    format!("{} {}", code(&incident), incident.cause.as_ref().unwrap().reason).trim().into()
}

#[test]
fn a_refusal_is_read_by_how_it_begins_and_one_that_is_not_known_is_only_quoted() {
    let forbidden = |words: &str| format!("pods \"cart-\" is forbidden: {words}");
    for (words, reason, said) in [
        (
            NO_ROOM.into(),
            "quota-exceeded",
            "limits.cpu (3 of 4 used, and it needs 2 more) and pods (4 of 4",
        ),
        (
            forbidden(
                "failed quota: team: must specify limits.cpu for: app; requests.cpu for: app",
            ),
            "resources-required",
            "limits.cpu of container app and requests.cpu",
        ),
        (
            forbidden("[minimum cpu usage per Container is 200m, but request is 10m]"),
            "limit-range",
            "is 200m, but request is 10m.",
        ),
        (
            forbidden(
                "violates PodSecurity \"restricted:latest\": allowPrivilegeEscalation != false (container \"app\" must set x), seccompProfile (pod must set y)",
            ),
            "pod-security",
            "by allowPrivilegeEscalation != false and seccompProfile.",
        ),
        (
            format!("admission webhook \"a.example.io\" denied the request: {NO_ROOM}"),
            "denied",
            "webhook \"a.example.io\" denies them",
        ),
        (
            forbidden(
                "error looking up service account shop/cart: serviceaccount \"cart\" not found",
            ),
            "object-missing",
            "ServiceAccount \"cart\"",
        ),
        (
            forbidden("error looking up service account shop/cart: etcd is down"),
            "",
            "it says \"error looking up service account shop/cart: etcd is down\".",
        ),
        (
            forbidden("unable to validate against any security context constraint"),
            "",
            "it says \"unable to validate against any security context constraint\".",
        ),
    ] {
        let mut story = Story::new();
        story.is_refused(&words).wait(31.0);
        assert_eq!(cause(&story), format!("pods-refused {reason}").trim());
        let incident = story.incident();
        assert!(summary(&incident).contains(said), "{}", summary(&incident));
        assert_eq!((&*incident.severity, incident.kubernetes_said), ("critical", vec![words]));
    }
}

#[test]
fn a_refusal_that_passes_is_no_incident_and_one_that_lasts_closes_with_the_next_pod() {
    let mut brief = Story::new();
    brief
        .is_refused(NO_ROOM)
        .wait(20.0)
        .counts([3, 3, 0, 3])
        .wait(5.0)
        .counts([3; 4])
        .wait(3_600.0);
    assert_eq!(brief.codes(), [""; 0]);
    let mut story = Story::new();
    story.is_refused(NO_ROOM).wait(200.0).counts([3, 3, 0, 3]).wait(5.0).counts([3; 4]).wait(20.0);
    let incident = story.incident();
    assert_eq!((incident.closed, &*incident.ending), (Some(time(200.0)), "recovered"));
}

#[test]
fn an_old_refusal_does_not_explain_why_an_ordered_start_waits_for_its_first_pod() {
    let mut story = Story::of_kind("StatefulSet");
    let ordered = || WorkloadStatus { is_ordered: true, ..Default::default() };
    story.has([3, 0, 0, 0], ordered()).controller_says("FailedCreate", NO_ROOM).wait(1.0);
    story.has([3, 1, 0, 1], ordered()).wait(300.0);
    assert_eq!(story.codes(), [""; 0]);
}

#[test]
fn what_nothing_explains_is_an_incident_after_an_ordinary_wait() {
    let given_up =
        WorkloadStatus { failure_reason: "ProgressDeadlineExceeded".into(), ..Default::default() };
    for (numbers, more, patience, expected) in [
        ([3, 3, 2, 3], WorkloadStatus::default(), 900.0, "pods-lacking"),
        ([3, 4, 3, 1], given_up, 60.0, "pods-lacking"),
        (
            [3, 0, 0, 0],
            WorkloadStatus { is_unobserved: true, ..Default::default() },
            120.0,
            "pods-lacking controller-silent",
        ),
    ] {
        let mut story = Story::new();
        assert_eq!(story.has(numbers, more).wait(patience - 1.0).codes(), [""; 0]);
        assert_eq!(cause(story.wait(2.0)), expected);
    }
}

#[test]
fn a_pods_own_failure_leaves_no_second_incident() {
    let mut story = Story::new();
    let state = PodState { reason: "Unschedulable".into(), ..Default::default() };
    story.counts([1, 1, 0, 1]).tell(Detail::PodState(state)).wait(3_600.0);
    assert_eq!(story.codes(), ["unschedulable"]);
}

#[test]
fn a_run_may_outlast_its_schedule_for_twice_as_long_as_is_usual() {
    let mut story = Story::of_kind("CronJob");
    let run = JobRun {
        job: "cart-1".into(),
        start_time: Some(time(0.0)),
        is_active: true,
        is_behind: true,
        usual_length: Some(secs(150.0)),
        ..Default::default()
    };
    story.wait(60.0).controller_says("JobAlreadyActive", "Not starting job");
    story.has([1; 4], WorkloadStatus { run: Some(run), ..Default::default() }).wait(230.0);
    assert_eq!(story.codes(), [""; 0]);
    assert_eq!(cause(story.wait(20.0)), "run-skipped run-still-active");
}

#[test]
fn shuffled_and_repeated_events_give_the_same_incidents() {
    for seed in 0..80 {
        let (mut rng, mut story) = (Rng::with_seed(seed), Story::new());
        for _ in 0..rng.u32(1..20) {
            match rng.u32(0..4) {
                0 => story.is_refused(NO_ROOM),
                1 => story.controller_says("FailedCreate", NO_ROOM),
                2 => story.counts([3; 4]),
                _ => story.counts([3, rng.u32(0..4), 0, rng.u32(0..4)]),
            };
            story.wait(f64::from(rng.u32(1..1_000)));
        }
        let repeated = story.events.iter().filter(|_| rng.bool());
        let mut events: Vec<_> = story.events.iter().chain(repeated).collect();
        rng.shuffle(&mut events);
        let now = time(story.now);
        assert_eq!(diagnose(events, [], now), diagnose(&story.events, [], now), "seed {seed}");
    }
}

#[test]
fn a_new_run_that_is_refused_too_goes_on_with_the_same_outage() {
    let mut story = Story::of_kind("CronJob");
    for (job, lasts) in [("cart-1", 60.0), ("cart-2", 16.0)] {
        let run = Some(JobRun { job: job.into(), is_active: true, ..JobRun::default() });
        story.has([1, 0, 0, 0], WorkloadStatus { run, ..Default::default() });
        story.controller_says("FailedCreate", NO_ROOM).wait(lasts);
    }
    let incident = story.incident();
    assert_eq!((incident.outage_end(), incident.ending.as_str()), (None, ""));
}
