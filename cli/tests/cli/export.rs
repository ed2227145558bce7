use crate::support::{Cluster, file, run_with};

#[test]
fn an_incident_is_exported_with_its_chain_and_nothing_else() {
    let cluster = Cluster::new();
    for target in ["hook-1", "exits-1", "deploy/web", "--cause no-ready-endpoints"] {
        let export = cluster.run(&format!("export {target} --format json")).out;
        assert_eq!(
            run_with("incidents --from - -o json", export).ids(),
            "exits-1 hook-1",
            "{target}"
        );
    }
    cluster.run("export nothing-like-it").assert_failed("there is no incident");
}

#[test]
fn a_window_is_a_list_of_stories_and_a_file_gets_the_format_of_its_name() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    for (name, start) in [
        ("a.md", "# Incidents from 2026-03-01 13:15"),
        ("a.HTML", "<!DOCTYPE"),
        ("a.jsonl", "{\"header\""),
    ] {
        let path = folder.path().join(name);
        assert_eq!(cluster.run(&format!("export --since 55m --file {}", path.display())).code, 0);
        let text = std::fs::read_to_string(path).unwrap();
        assert!(
            text.starts_with(start) && text.contains("twin-0") && !text.contains("hook-0"),
            "{text}"
        );
    }
    cluster.run("export --file no/such/folder.md").assert_failed("there is no folder no/such");
}

#[test]
fn a_cut_off_export_is_read_as_far_as_it_goes() {
    let export = Cluster::new().run("export hook-1 --format json").out;
    let cut = &export[..export.find("no-ready-endpoints").unwrap()];
    let ran = run_with("why --from - -o json", cut);
    assert_eq!((ran.code, &*ran.ids()), (0, "exits-1"));
    assert!(ran.err.contains("cut off after line 2"), "{ran:?}");
    assert!(run_with("export --from -", cut).out.contains("cut off after line 2"));
    assert!(run_with("export --from - --anonymize", cut).out.contains("Its source is damaged"));
}

#[test]
fn the_id_of_a_merged_incident_still_leads_to_its_story_in_an_export() {
    let cluster = Cluster::new();
    let export = cluster.run("export merged-1 --format json").out;
    assert_eq!(run_with("why merged-1 --from - -o json", export).ids(), "hook-1 exits-1");
    let out = cluster.run("export merged-1 --anonymize").out;
    for words in ["no-ready-endpoints", "(asked for)", "turned out to be part of"] {
        assert!(out.contains(words), "no {words:?} in {out}");
    }
}

#[test]
fn every_format_can_be_anonymized() {
    let cluster = Cluster::new();
    for flags in ["hook-1 --format md", "hook-1 --format html", "--format json", "--format md"] {
        let out = cluster.run(&format!("export {flags} --anonymize")).out;
        assert!(out.contains("no-ready-endpoints") && out.contains("app-exited"), "{out}");
        for name in ["gate", "shop", "10.96", "rules.yaml", "rack7"] {
            assert!(!out.contains(name), "{name} in {out}");
        }
    }
}

/// Recorded on the lab: a CPU limit gets a webhook's server killed, again and again.
const RECORDED: &str = include_str!("../data/webhook-outage.jsonl");

/// The cause codes that `why` gives for a pasted error, from the symptom to the first cause.
fn chain(export: &str, pasted: &str) -> Vec<String> {
    let export = file(export);
    let ran = run_with(&format!("why - -o json --from {}", export.path().display()), pasted);
    assert!(!ran.err.contains("replays as"), "{ran:?}");
    ran.objects().iter().map(|it| it["cause"]["code"].as_str().unwrap().into()).collect()
}

#[test]
fn a_pod_that_was_gone_before_the_incident_gets_no_lane() {
    let page = run_with("export --from - --format html", RECORDED).out;
    let (gone, present) = ("image-check-64ff8b9d76-vzf7c", "image-check-69db4644cd-nvxsk");
    assert!(RECORDED.contains(gone) && !page.contains(gone) && page.contains(present));
}

#[test]
fn a_real_outage_replays_to_the_same_diagnosis_from_its_events_alone_and_anonymized() {
    let events_of = |export: &str| -> String {
        export.split_inclusive('\n').filter(|line| !line.starts_with("{\"incident\"")).collect()
    };
    let anonymized = run_with("export --from - --anonymize -o json", RECORDED).out;
    for name in ["image-check", "admission/", "shop", "worker", "10.244."] {
        assert!(RECORDED.contains(name) && !anonymized.contains(name), "{name}");
    }
    for export in [RECORDED, &anonymized] {
        let incidents = run_with("incidents --from - -o json", export).objects();
        let victim = incidents.iter().find_map(|it| it["impact"]["blockedWorkloads"].get(0));
        let pasted =
            format!("deployment {} exceeded its progress deadline", victim.unwrap()["name"]);
        for export in [export, &events_of(export)] {
            assert_eq!(chain(export, &pasted), ["no-ready-endpoints", "cpu-throttled"]);
        }
    }
}
