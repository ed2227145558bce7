//! A day on disk: its truth, and probelight's export of it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use probelight_proto::v1::Incident;

use super::score::{Truth, periods};
use crate::harness::{prelude::Answer, recording::Recording};

const TRUTH: &str = "truth.json";
const EXPORT: &str = "export.jsonl.gz";

/// Where the day that CI replays is kept.
pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("gameday")
}

pub fn save(folder: &Path, truths: &[Truth], export: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(TRUTH), serde_json::to_string_pretty(truths)? + "\n")?;
    let mut file = GzEncoder::new(fs::File::create(folder.join(EXPORT))?, Compression::best());
    file.write_all(export.as_bytes())?;
    Ok(file.try_finish()?)
}

pub fn load(folder: &Path) -> Result<(Vec<Truth>, Recording)> {
    let mut recording = Recording::default();
    recording.add(&io::read_to_string(GzDecoder::new(fs::File::open(folder.join(EXPORT))?))?)?;
    Ok((serde_json::from_slice(&fs::read(folder.join(TRUTH))?)?, recording))
}

/// Each incident's answer, but for IDs, which depend on what was known when it first opened.
fn answers(incidents: &[Incident]) -> Vec<String> {
    let name = |id: &String| {
        let found = incidents.iter().find(|it| it.id == *id);
        found.map(|it| (it.about(), it.code(), it.opened))
    };
    let stands = |it: &&Incident| it.merged_into.is_empty() || it.in_storm;
    let answer = |it: &Incident| {
        let counts = it.impact.as_ref().map(|it| (it.restarts, it.replicas_down, it.replicas));
        let links = (name(&it.id), name(&it.caused_by), name(&it.merged_into));
        format!(
            "{links:?} {} {} {counts:?} {:?} {:?} {:?}",
            it.symptom,
            it.severity,
            it.closed,
            periods(it),
            it.cause
        )
    };
    incidents.iter().filter(stands).map(answer).collect()
}

/// The answers that only one of the two has.
pub fn differences(live: &[Incident], replayed: &[Incident]) -> Vec<String> {
    let (live, replayed) = (answers(live), answers(replayed));
    let only = |side: &str, own: &[String], other: &[String]| -> Vec<String> {
        own.iter().filter(|it| !other.contains(it)).map(|it| format!("only {side}: {it}")).collect()
    };
    [only("live", &live, &replayed), only("replayed", &replayed, &live)].concat()
}
