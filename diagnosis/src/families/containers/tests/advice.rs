//! What is called a fix, and what only a next step.

use super::*;

fn advice(story: &Story) -> Fix {
    story.incident().fix.unwrap()
}

#[test]
fn stock_advice_is_a_next_step_and_a_patch_is_a_remedy() {
    let kind = |dial: Dial| advice(Story::new().is_killed_after(&dial)).kind();
    assert_eq!(kind(hang()), FixKind::NextStep);
    assert_eq!(kind(status(500)), FixKind::NextStep);
    assert_eq!(kind(refused(&[listener("0.0.0.0", 9090)])), FixKind::Remedy);
    assert_eq!(advice(Story::new().ends(crash(1, &["panic: no"]))).kind(), FixKind::NextStep);
}

#[test]
fn an_unknown_cause_has_a_next_step() {
    let incident = Story::new().wait(5.0).terminates(137, "Error").restarts().wait(60.0).incident();
    assert_eq!(
        (code(&incident), incident.fix.as_ref().unwrap().kind()),
        ("unknown", FixKind::NextStep)
    );
}

#[test]
fn the_previous_log_is_asked_for_only_where_there_is_one() {
    for (policy, command) in [("Never", "(kubectl logs)"), ("Always", "(kubectl logs --previous)")]
    {
        let mut story = Story::new();
        story.pod.restart_policy = policy.into();
        let summary = advice(story.exits(crash(1, &[])).terminates(1, "Error").wait(60.0)).summary;
        assert!(summary.ends_with(command), "{summary}");
    }
}

#[test]
fn a_program_that_logs_an_error_and_exits_with_0_is_not_told_to_be_a_job() {
    let incident = Story::new().ends(crash(0, &["variable DEPLOY_ENV is undefined"])).incident();
    assert!(summary(&incident).contains("logged an error") && !mentions(&incident, "Job"));
    let silent = advice(Story::new().ends(crash(0, &[])));
    assert!(silent.kind() == FixKind::NextStep && silent.summary.contains("Job"), "{silent:?}");
}

#[test]
fn a_memory_limit_is_doubled_once() {
    let killed_at = |mebibytes: u64| {
        let mut story = Story::new();
        story.spec().memory_limit_bytes = 64 << 20;
        story.is_ready(true).turn_to("cart", 1, "worker", 100.0);
        story.spec().memory_limit_bytes = mebibytes << 20;
        story.is_ready(true).ends(Exit { oom_killed: true, ..crash(137, &[]) }).incident()
    };
    assert!(patch(&killed_at(64)).contains("128Mi") && patch(&killed_at(32)).contains("64Mi"));
    let again = killed_at(128);
    assert!(summary(&again).contains("already raised from 64Mi"), "{again:?}");
    assert_eq!((patch(&again), again.fix.as_ref().unwrap().kind()), ("", FixKind::NextStep));
}
