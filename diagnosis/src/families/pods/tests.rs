//! The family as a whole, with the words of the real scheduler, kubelet and runtimes.

use fastrand::Rng;

use crate::{
    diagnose,
    families::{containers::tests::story::*, tests::code},
    prelude::*,
};

impl Story {
    fn is_pending(&mut self, reason: &str, message: &str) -> &mut Self {
        let (reason, message) = (reason.into(), message.into());
        let state = PodState { phase: "Pending".into(), reason, message, ..Default::default() };
        self.tell(Detail::PodState(state))
    }

    fn is_waiting(&mut self, reason: &str, message: &str) -> &mut Self {
        let container = ContainerState {
            name: "app".into(),
            waiting_reason: reason.into(),
            waiting_message: message.into(),
            ..Default::default()
        };
        self.tell(Detail::PodState(PodState { containers: vec![container], ..Default::default() }))
    }

    fn is_told(&mut self, reason: &str, message: &str) -> &mut Self {
        self.kubelet_says(reason, ProbeKind::Unspecified, message)
    }

    /// The kubelet says this twice, and the status says nothing.
    fn keeps_being_told(&mut self, reason: &str, message: &str) -> &mut Self {
        self.is_waiting("ContainerCreating", "").is_told(reason, message);
        self.wait(32.0).is_told(reason, message)
    }

    fn logs(&mut self, lines: &[&str]) -> &mut Self {
        let lines: Vec<_> = lines.iter().map(|line| (*line).to_owned()).collect();
        let tail = LogTail { recent: lines.len() as u32, lines, ..Default::default() };
        self.tell(Detail::LogTail(tail))
    }

    /// Its one incident has this code and reason, and its summary these words.
    #[track_caller]
    fn assert_is(&self, cause: &str, words: &str) {
        let incident = self.incident();
        let reason = &incident.cause.as_ref().unwrap().reason;
        assert_eq!(format!("{} {reason}", code(&incident)).trim(), cause, "{words}");
        assert!(summary(&incident).contains(words), "{words:?} in {:?}", summary(&incident));
    }

    #[track_caller]
    fn assert_is_ordinary(&self) {
        assert_eq!(self.codes(), [""; 0]);
    }
}

const NO_CPU: &str = "0/2 nodes are available: 2 Insufficient cpu.";
const NO_SECRET: &str = "secret \"db\" not found";
const NO_IMAGE: &str = "failed to resolve reference \"cart:1\": cart:1: not found";

#[test]
fn the_obstacle_of_the_nodes_that_got_furthest_is_the_reason() {
    let taint = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
    for (words, cause, said) in [
        (format!("{taint}, 2 Insufficient memory."), "insufficient-resources", "memory"),
        ("1 Insufficient nvidia.com/gpu.".into(), "insufficient-resources", "nvidia.com/gpu,"),
        ("3 Too many pods.".into(), "insufficient-resources", "as many pods"),
        (format!("{taint}, 2 node(s) were unschedulable."), "no-matching-node", "is cordoned"),
        (format!("{taint}. preemption: 1 Insufficient cpu."), "no-matching-node", "a taint"),
        ("persistentvolumeclaim \"data\" not found.".into(), "claim-unbound", "does not exist"),
        (
            "pod has unbound immediate PersistentVolumeClaims. not found".into(),
            "claim-unbound",
            "has no volume",
        ),
        ("1 Insufficient cpu, 2 node(s) didn't match pod anti-affinity rules.".into(), "pod-affinity", "rules"),
        (format!("{taint}, 2 node(s) didn't have free ports."), "host-port-taken", "hostPort"),
        (format!("{taint}, 2 cannot allocate all claims."), "devices-unavailable", "devices"),
        (format!("{taint}, 2 node(s) did not have enough free storage."), "volume-elsewhere", "storage"),
        (format!("{taint}, 2 node(s) had no available volume zone."), "volume-elsewhere", "tied to other nodes"),
        (
            "1 node(s) had volume node affinity conflict, 2 node(s) didn't match pod topology spread constraints.".into(),
            "topology-spread",
            "topologySpreadConstraints",
        ),
        (format!("{taint}, 2 node(s) were too warm."), "", "The scheduler says \"node(s) were too warm\"."),
    ] {
        let words = format!("0/3 nodes are available: {words}");
        let cause = format!("unschedulable {cause}");
        Story::new().is_pending("Unschedulable", &words).wait(61.0).assert_is(cause.trim(), said);
    }
}

#[test]
fn a_registrys_answer_is_the_reason_also_while_the_status_only_backs_off() {
    for (words, reason) in [
        (NO_IMAGE, "image-not-found"),
        ("no match for platform in manifest: not found", "image-not-found"),
        (
            "pull access denied, repository does not exist or may require authorization",
            "unauthorized",
        ),
        (
            "[rpc error: code = NotFound desc = cart:1: not found, failed to authorize: 401 Unauthorized]",
            "image-not-found",
        ),
        ("429 Too Many Requests - Server message: toomanyrequests", "rate-limited"),
        ("dial tcp: lookup registry.example: no such host", "registry-unreachable"),
        ("tls: failed to verify certificate: x509: unknown authority", "registry-unreachable"),
    ] {
        Story::new()
            .is_waiting("ErrImagePull", words)
            .wait(12.0)
            .is_waiting("ImagePullBackOff", "Back-off pulling image \"cart:1\"")
            .wait(50.0)
            .assert_is(&format!("image-pull-failed {reason}"), "cart:1");
    }
}

#[test]
fn an_images_own_name_gives_no_reason() {
    let mut story = Story::new();
    story.spec().image = "unauthorized:1".into();
    story.is_waiting("ErrImagePull", "failed to unpack unauthorized:1: no space left on device");
    story.wait(61.0).assert_is("image-pull-failed", "cannot be pulled");
}

#[test]
fn what_a_container_lacks_is_named() {
    for (words, reason, said) in [
        (NO_SECRET, "secret-missing", "Secret \"db\""),
        ("configmap \"env\" not found", "config-map-missing", "ConfigMap \"env\""),
        ("couldn't find key url in Secret shop/db", "key-missing", "\"url\" of Secret \"db\""),
        ("container has runAsNonRoot and image will run as root", "setting-refused", "root"),
    ] {
        let cause = format!("container-config-error {reason}");
        Story::new()
            .is_waiting("CreateContainerConfigError", words)
            .wait(31.0)
            .assert_is(&cause, said);
    }
}

#[test]
fn volumes_and_sandboxes_are_known_from_events() {
    let mount = "MountVolume.SetUp failed for volume \"tls\" :";
    let plugin = "failed to setup network for sandbox \"1f\": plugin type=\"bridge\" failed (add):";
    for (reason, words, cause, said) in [
        (
            "FailedMount",
            format!("{mount} {NO_SECRET}"),
            "volume-unavailable secret-missing",
            "\"tls\"",
        ),
        ("FailedMount", format!("{mount} exit status 32"), "volume-unavailable", "node worker"),
        (
            "FailedPrepareDynamicResources",
            "Failed to prepare dynamic resources: plugin gpu.example.io is not registered".into(),
            "sandbox-failed devices-unavailable",
            "devices",
        ),
        (
            "FailedCreatePodContainer",
            "unable to ensure pod container exists".into(),
            "sandbox-failed",
            "node worker",
        ),
        (
            "FailedCreatePodSandBox",
            format!("{plugin} timeout"),
            "sandbox-failed network-setup",
            "plugin fails",
        ),
        (
            "FailedCreatePodSandBox",
            format!("{plugin} no IP addresses available in range set"),
            "sandbox-failed network-setup",
            "no address left",
        ),
    ] {
        let mut story = Story::new();
        story.keeps_being_told(reason, &words).assert_is(cause, said);
        let mut once = Story::new();
        once.is_waiting("ContainerCreating", "").is_told(reason, &words);
        once.wait(600.0).assert_is_ordinary();
    }
}

#[test]
fn a_volume_may_take_two_minutes_to_leave_another_node() {
    let mut story = Story::new();
    story.is_waiting("ContainerCreating", "");
    story.is_told("FailedAttachVolume", "Multi-Attach error for volume \"pvc-1\"").wait(100.0);
    story.assert_is_ordinary();
    story.clone().is_told("SuccessfulAttachVolume", "").wait(300.0).assert_is_ordinary();
    story.wait(30.0).assert_is("volume-unavailable not-attached", "another node");
}

#[test]
fn an_eviction_names_what_ran_out() {
    for (words, reason, said) in [
        (
            "The node was low on resource: memory. Threshold quantity: 100Mi, available: 5Mi. Container app was using 900Mi, request is 0, has larger consumption of memory. ",
            "pressure",
            "low on memory. Container app was using 900Mi",
        ),
        (
            "The node was low on resource: ephemeral-storage. ",
            "pressure",
            "low on ephemeral-storage",
        ),
        (
            "Pod was rejected: The node had condition: [DiskPressure]. ",
            "pressure",
            "had DiskPressure",
        ),
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. ",
            "storage-limit",
            "of 2Mi",
        ),
    ] {
        let mut story = Story::new();
        story.is_ready(true).wait(500.0).is_pending("Evicted", words).wait(1.0);
        story.assert_is(&format!("evicted {reason}"), said);
    }
}

#[test]
fn a_container_that_an_eviction_stops_has_not_restarted() {
    let mut story = Story::new();
    story.is_ready(true).wait(50.0).exits(stopped_by("runc", 137)).wait(1.0);
    let reason = "ContainerStatusUnknown".into();
    story.tell(Detail::Termination(Termination { exit_code: 137, reason, ..Default::default() }));
    story.events.last_mut().unwrap().container_id.clear();
    story.is_pending("Evicted", "The node was low on resource: memory. ").wait(60.0);
    assert_eq!(story.codes(), ["evicted"]);
}

#[test]
fn what_is_ordinary_is_waited_out() {
    type Start = fn(&mut Story) -> &mut Story;
    let cases: [(Start, f64); 7] = [
        (|it| it.is_pending("Unschedulable", NO_CPU), 60.0),
        (|it| it.is_pending("Unschedulable", NO_CPU).is_told("TriggeredScaleUp", ""), 900.0),
        (
            |it| {
                it.pod.owner = Some(ObjectRef::new("Job", "shop", "report"));
                it.is_pending("Unschedulable", NO_CPU)
            },
            1_800.0,
        ),
        (|it| it.is_waiting("ErrImagePull", NO_IMAGE), 15.0),
        (|it| it.is_waiting("ErrImagePull", "pull QPS exceeded"), 600.0),
        (|it| it.is_waiting("CreateContainerConfigError", NO_SECRET), 30.0),
        (|it| it.is_waiting("CreateContainerError", "context deadline exceeded"), 120.0),
    ];
    for (start, patience) in cases {
        let mut story = Story::new();
        start(&mut story).wait(patience - 1.0).assert_is_ordinary();
        story.clone().is_ready(true).wait(3_600.0).assert_is_ordinary();
        assert_eq!(story.wait(2.0).codes().len(), 1, "after {patience} s");
    }
}

#[test]
fn an_init_container_is_stalled_if_it_waits_and_not_if_it_works() {
    let running = || {
        let mut story = Story::new();
        story.spec().role = ContainerRole::Init.into();
        story.is_ready(false).wait(120.0);
        story
    };
    running().logs(&["waiting for db"; 5]).assert_is("init-stalled", "again and again");
    running().logs(&["applied 0001", "applied 0002"]).wait(3_600.0).assert_is_ordinary();
    running().logs(&["migrated batch 7, waiting 3s"; 5]).wait(3_600.0).assert_is_ordinary();
    running().logs(&["waiting until it is migrated"; 5]).assert_is("init-stalled", "waits");
    running().logs(&[]).assert_is_ordinary();
    running().logs(&[]).wait(900.0).assert_is("init-stalled", "it logs nothing");
}

#[test]
fn replicas_share_an_incident_that_closes_when_the_last_gets_on() {
    let mut story = Story::new();
    story.pod.replicas = 3;
    let mut each = |now, step: fn(&mut Story) -> &mut Story| {
        (0..3).for_each(|replica| _ = step(story.turn_to("cart", replica, "worker", now)));
        story.wait(40.0).incident()
    };
    let open = each(0.0, |it| it.is_waiting("CreateContainerConfigError", NO_SECRET));
    assert_eq!((open.pods.len(), &*open.severity, open.closed), (3, "critical", None));
    let closed = each(100.0, |it| it.is_ready(true));
    assert_eq!((closed.id, closed.closed), (open.id, Some(time(100.0))));
}

#[test]
fn shuffled_and_repeated_events_give_the_same_incidents() {
    for seed in 0..80 {
        let (mut rng, mut story, mut latest) = (Rng::with_seed(seed), Story::new(), 0.0_f64);
        for replica in 0..3 {
            story.turn_to("cart", replica, "worker", f64::from(rng.u32(0..2_000)));
            for _ in 0..rng.u32(1..5) {
                match rng.u32(0..5) {
                    0 => story.is_pending("Unschedulable", NO_CPU),
                    1 => story.is_waiting("ErrImagePull", NO_IMAGE),
                    2 => story.is_waiting("CreateContainerConfigError", NO_SECRET),
                    3 => story.keeps_being_told("FailedMount", NO_SECRET),
                    _ => story.is_deleted(),
                };
                story.wait(f64::from(rng.u32(3..200)));
            }
            latest = latest.max(story.now);
        }
        let repeated = story.events.iter().filter(|_| rng.bool());
        let mut events: Vec<_> = story.events.iter().chain(repeated).collect();
        rng.shuffle(&mut events);
        let now = time(latest);
        assert_eq!(diagnose(events, [], now), diagnose(&story.events, [], now), "seed {seed}");
    }
}

#[test]
fn a_pull_that_does_not_end_is_named_and_one_that_has_ended_is_not() {
    let pulling = || {
        let mut story = Story::new();
        story.is_waiting("ContainerCreating", "").is_told("Pulling", "Pulling image \"cart:1\"");
        story
    };
    pulling().wait(600.0).assert_is_ordinary();
    pulling().wait(901.0).assert_is("start-stalled pull-running", "has not ended");
    pulling().is_told("Pulled", "Successfully pulled image").wait(901.0).assert_is_ordinary();
}

#[test]
fn a_lower_bound_on_a_wait_is_never_rounded_up() {
    for waited in [150.0, 175.0, 215.0, 290.0] {
        let incident = Story::new().is_pending("Unschedulable", NO_CPU).wait(waited).incident();
        let said = words::between(&incident.symptom, "at least ", "\n").unwrap();
        let said: Duration = said.replace(" minutes", "m").replace(" s", "s").parse().unwrap();
        assert!(said <= incident.last_seen.unwrap() - incident.opened.unwrap(), "{said}");
    }
}
