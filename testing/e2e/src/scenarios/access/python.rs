//! The example subscriber, with stubs fresh from grpcio-tools.

use std::{collections::BTreeSet, fs, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::Command,
};

use super::door::{Door, grant, text, token};
use crate::harness::prelude::*;

fn python() -> String {
    in_repository("target/tools/python/bin/python")
}

async fn generate_stubs(door: &Door) -> Result<()> {
    let generate = r#"cd "$1" && "$0" -m grpc_tools.protoc -I . --python_out="$2" \
        --grpc_python_out="$2" probelight/v1/*.proto"#;
    let arguments = ["-c", generate, &python(), &in_repository("proto"), text(&door.folder)?];
    run("sh", &arguments, "").await.map(drop)
}

/// Runs the example until it prints an event that passes the test, and returns all that it printed.
async fn follow(s: &Stage, door: &Door, last: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
    let cursor_file = door.folder.join("cursor");
    let mut subscriber = Command::new(python())
        .arg(in_repository("docs/examples/subscriber.py"))
        .args(["--server", &door.address, "--namespace", &s.namespace, "--feed", "events"])
        .args(["--ca", text(&door.ca_file)?, "--token", text(&door.folder.join("token"))?])
        .args(["--cursor-file", text(&cursor_file)?])
        .env("PYTHONPATH", &door.folder)
        .stdout(Stdio::piped())
        .stderr(fs::File::create(door.folder.join("complaints"))?)
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(subscriber.stdout.take().context("no output")?).lines();
    let mut events: Vec<Event> = Vec::new();
    while !events.last().is_some_and(&last) {
        let complaints = || fs::read_to_string(door.folder.join("complaints")).unwrap_or_default();
        let line =
            lines.next_line().await?.with_context(|| format!("it ended: {}", complaints()))?;
        events.push(serde_json::from_str(&line)?);
    }
    subscriber.kill().await?;
    while let Some(line) = lines.next_line().await? {
        events.push(serde_json::from_str(&line)?);
    }
    Ok(events)
}

pub async fn play(s: Stage) -> Result<()> {
    let door = Door::find(&s).await?;
    generate_stubs(&door).await?;
    grant(&s, "list", "pods").await?;
    fs::write(door.folder.join("token"), token(&s, "probelight").await?)?;
    let app = |name| App::new(name, &["listen 8080"]).readiness(http_probe(8080));
    let passes = |name: &'static str| {
        move |event: &Event| {
            event.kind() == "recovery"
                && event.pod.as_ref().is_some_and(|p| p.name.starts_with(name))
        }
    };

    let (mut seen, _) = tokio::try_join!(follow(&s, &door, passes("live")), s.apply(app("live")))?;
    s.apply(app("missed")).await?;
    let missed = s.event("a probe that passes while nobody follows", passes("missed")).await?;
    let resumed = follow(&s, &door, |event| event.id == missed.id).await?;
    // The example saves its cursor after it prints, so a kill between the two repeats one line.
    seen.pop_if(|last| resumed[0].id == last.id);
    seen.extend(resumed);

    let ids: BTreeSet<_> = seen.iter().map(|event| &event.id).collect();
    ensure!(ids.len() == seen.len(), "it repeated events");
    let all = s.until("the events", |seen| Some(seen.events.clone())).await?;
    let skipped = all.iter().take_while(|e| e.id != missed.id).find(|e| !ids.contains(&e.id));
    ensure!(skipped.is_none(), "it missed {skipped:?}");
    Ok(())
}
