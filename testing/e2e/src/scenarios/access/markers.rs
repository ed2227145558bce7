//! What programs say and ask for reaches nobody who may not read their logs.

use std::fs;

use super::door::{Door, grant, text, token};
use crate::{
    harness::prelude::*,
    scenarios::looks::silent_dns,
    shop::{Shop, python, shell},
};

/// A workload that gives its marker away in one manner, and the cause that it gets.
struct Plant {
    app: App,
    name: &'static str,
    cause: (&'static str, &'static str),
    marker: String,
}

fn plants() -> Vec<Plant> {
    let plant = |name, cause, app: fn(&'static str) -> App| {
        let marker = format!(
            "m{}",
            std::iter::repeat_with(fastrand::lowercase).take(11).collect::<String>()
        );
        // In a variable, since whoever may list pods may read a command, and we store no variable.
        let app = app(name).container(json!({"env": [{"name": "M", "value": marker}]}));
        Plant { app, name, cause, marker }
    };
    vec![
        plant("logs", ("app-exited", "bad-executable"), |name| {
            shell(name, "sleep 1; echo exec /app/$M: exec format error; exit 1")
        }),
        plant("links", ("app-exited", "bad-executable"), |name| {
            shell(name, "sleep 1; echo app: error while loading shared libraries: $M: no; exit 127")
        }),
        plant("opens", ("app-exited", "file-missing"), |name| {
            shell(name, "sleep 1; [ -f /etc/$M/key ] || exit 1")
        }),
        plant("resolves", ("app-exited", "dns-unanswered"), |name| {
            python(name, &["import os, socket", "socket.getaddrinfo(os.environ['M'], 80)"])
        }),
        plant("probed", ("exec-probe-failed", ""), |name| {
            let probe = exec_probe(&["sh", "-c", "echo dial tcp $M; exit 1"]);
            shell(name, "sleep 600").liveness(probe)
        }),
    ]
}

/// Everything that the CLI prints for a reader with this token, by command.
async fn outputs_of_reader(s: &Stage, door: &Door, token: &str) -> Result<Vec<(String, String)>> {
    let connect = ["--server", &door.address, "--ca-file", text(&door.ca_file)?, "--token", token];
    let mut commands = Vec::new();
    for command in ["why", "incidents", "events", "top", "probes", "webhooks", "status"] {
        commands.extend([vec![command, "-o", "wide"], vec![command, "-o", "json"]]);
    }
    commands.extend(["json", "markdown", "html"].map(|format| vec!["export", "--format", format]));
    let mut outputs = Vec::new();
    for command in commands {
        outputs.push((command.join(" "), s.probelight(&[&command[..], &connect].concat()).await?));
    }
    Ok(outputs)
}

pub async fn play(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let own = [&s.namespace];
    // A sink is known by its name, so another scenario's would be told when these incidents close.
    let sinks = ["marked-json", "marked-slack", "marked-otlp"];
    let sink = |name: &str| json!({"name": name, "format": name.strip_prefix("marked-"), "namespaces": own});
    let mut values = sinks.map(sink).to_vec();
    values.push(json!({"name": "trusted", "format": "json", "namespaces": own, "logLines": true}));
    let receiver = s.notify(values.into()).await?;
    let (door, plants) = (Door::find(&s).await?, plants());
    let dns = silent_dns(&s, 1).await?;
    for plant in &plants {
        s.apply(plant.app.clone().on("worker").pod(dns.clone())).await?;
    }
    for plant in &plants {
        s.expect_for(plant.name, plant.cause, &[&plant.marker]).await?;
    }
    let sent_to = |sink: &str| -> String {
        let bodies = receiver.received(sink).into_iter();
        bodies.map(|message| String::from_utf8_lossy(&message.body).into_owned()).collect()
    };
    let has_all_markers = |text: &str| plants.iter().all(|plant| text.contains(&plant.marker));
    let has_all_causes = |text: &str| plants.iter().all(|plant| text.contains(plant.cause.1));
    let all_are_told = async || {
        let is_told = has_all_markers(&sent_to("trusted"));
        Ok((is_told && sinks.iter().all(|sink| has_all_causes(&sent_to(sink)))).then_some(()))
    };
    s.retry("every sink to be told", all_are_told).await?;

    grant(&s, "list", "pods").await?;
    let team = token(&s, "probelight").await?;
    let mut outputs = outputs_of_reader(&s, &door, &team).await?;
    ensure!(outputs.iter().any(|(_, text)| has_all_causes(text)), "the team sees no cause");
    outputs.extend(sinks.map(|sink| (format!("sink {sink}"), sent_to(sink))));
    let diagnosed = ["get", "events", "--field-selector=reason=Diagnosed", "-o=json"];
    let written = async || {
        let events = s.kubectl(&diagnosed).await?;
        Ok((events.contains("its DNS server") && events.contains("does not exist"))
            .then_some(events))
    };
    outputs.push(("Kubernetes Events".into(), s.retry("our Events", written).await?));
    let file = door.folder.join("anonymized.jsonl");
    s.probelight(&["export", "--format=json", "--anonymize", "--file", text(&file)?]).await?;
    outputs.push(("an anonymized export".into(), fs::read_to_string(&file)?));

    let as_scraper = in_probelight(&["create", "token", "probelight-aggregator"]).await?;
    let metrics = door.scrape(as_scraper.trim()).await?;
    ensure!(metrics.starts_with("200") && metrics.contains("name=\"opens\""), "{metrics}");
    outputs.push(("the metrics".into(), metrics));

    let leaks: Vec<_> = plants
        .iter()
        .flat_map(|plant| {
            let holding = outputs.iter().filter(|(_, text)| text.contains(&plant.marker));
            holding.map(|(output, _)| format!("{output} has the marker of {}", plant.name))
        })
        .collect();
    ensure!(leaks.is_empty(), "{leaks:#?}");

    for (token, status) in [("", "401"), ("forged", "401"), (&team, "403")] {
        let answer = door.scrape(token).await?;
        ensure!(answer.starts_with(status) && !answer.contains("probelight_"), "{answer}");
    }
    Ok(())
}
