//! Times `export --from` for a file, and for one of ten times its size.

use std::{
    collections::BTreeMap, fs::File, io::BufWriter, path::Path, process::Command, time::Instant,
};

use anyhow::{Result, ensure};
use probelight_diagnosis::Diagnoser;
use probelight_report::export::{Writer, header};

use crate::{
    figures::{heading, row},
    month::cluster::{self, Cluster},
};

const CONTAINERS: usize = 300;
/// Most of the events are then of failures.
const FAILURES_PER_DAY: usize = 1_500;

pub fn run() -> Result<()> {
    heading("export --from");
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join("from.jsonl"), folder.path().join("to"));
    for megabytes in [22, 219] {
        let incidents = write(&from, megabytes * 1_000_000)?;
        let size = format!("{} MB with {incidents} incidents", from.metadata()?.len() / 1_000_000);
        for format in ["json", "html"] {
            let mut command = Command::new(probelight_rig::program("probelight"));
            command
                .args(["export", "-A", "--format", format, "--from"])
                .arg(&from)
                .arg("--file")
                .arg(&to);
            let (began, output) = (Instant::now(), command.output()?);
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            row(&format!("{size}, to {format}"), format!("{:.1?}", began.elapsed()));
        }
    }
    Ok(())
}

/// Writes an export of about this size, and says how many incidents it has.
fn write(path: &Path, bytes: usize) -> Result<usize> {
    let (mut cluster, mut diagnoser) =
        (Cluster::new(CONTAINERS, FAILURES_PER_DAY), Diagnoser::default());
    let (mut events, mut incidents, mut size, mut step) = (Vec::new(), BTreeMap::new(), 0, 0);
    while size < bytes {
        for event in cluster.step(step) {
            diagnoser.observe(&event);
            size += serde_json::to_string(&event)?.len();
            events.push(event);
        }
        step += 1;
        let revised = diagnoser.evaluate(cluster::time(step));
        incidents.extend(revised.into_iter().map(|incident| (incident.id.clone(), incident)));
    }
    let (out, count) = (BufWriter::new(File::create(path)?), incidents.len());
    let mut writer = Writer::new(out, header("probelight", cluster::time(step)))?;
    incidents.into_values().try_for_each(|incident| writer.incident(incident))?;
    events.into_iter().try_for_each(|event| writer.event(event))?;
    writer.finish()?;
    Ok(count)
}
