//! Each cause code is spelt out in one place in the product, and has its docs and a recording.

use std::{fs, path::Path};

use anyhow::Result;
use probelight_diagnosis::cause::{Code, WarningCode};
use probelight_e2e::harness::prelude::{Answer, in_repository};

use crate::REPLAYS;

const PRODUCT: [&str; 8] =
    ["agent", "aggregator", "cli", "diagnosis", "facts", "proto", "report", "uplink"];

/// The path and text of each file below a folder, without tests.
fn read_all(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        }
        if path.is_dir() {
            files.extend(read_all(&path)?);
        } else {
            let text = fs::read_to_string(&path)?;
            let tests = ["#[cfg(test)]\nmod tests {", "#[cfg(test)]\n#[test]"];
            let end = tests.iter().filter_map(|start| text.find(start)).min();
            files.push((path.display().to_string(), text[..end.unwrap_or(text.len())].into()));
        }
    }
    Ok(files)
}

#[test]
fn every_code_has_a_section_in_the_docs_and_every_section_a_code() -> Result<()> {
    let pages = read_all(Path::new(&in_repository("docs/causes")))?;
    let lines = pages.iter().flat_map(|(_, text)| text.lines());
    let headings = lines.filter_map(|line| Some(line.strip_prefix("##")?.split_once(' ')?.1));
    let mut documented: Vec<_> = headings.filter(|it| it.starts_with(char::is_lowercase)).collect();
    let mut codes: Vec<_> = Code::ALL.iter().map(|code| code.as_str()).collect();
    documented.sort_unstable();
    codes.sort_unstable();
    assert_eq!(codes, documented);
    for warning in WarningCode::ALL {
        assert!(pages.iter().any(|(_, text)| text.contains(&format!("`{warning}`"))), "{warning}");
    }
    Ok(())
}

#[test]
fn every_code_is_the_answer_to_some_recording() {
    let answers = REPLAYS.iter().flat_map(|it| it.timeline.as_of(it.recording.time()));
    let answers: Vec<_> = answers.map(Answer::code).collect();
    let missing: Vec<_> = Code::ALL.iter().filter(|it| !answers.contains(&it.as_str())).collect();
    assert!(missing.is_empty(), "no recording gives {missing:?}");
}

#[test]
fn no_code_is_a_literal_outside_its_enum() -> Result<()> {
    for folder in PRODUCT {
        for (path, text) in read_all(Path::new(&in_repository(&format!("{folder}/src"))))? {
            // The proto crate has "unknown" as its word for an enum value that is not set.
            let is_other_word = |code: &Code| folder == "proto" && *code == Code::Unknown;
            let mut codes = Code::ALL.iter().filter(|code| !is_other_word(code));
            let spelt = codes.find(|code| text.contains(&format!("\"{code}\"")));
            assert!(spelt.is_none() || path.ends_with("src/cause.rs"), "{spelt:?} in {path}");
        }
    }
    Ok(())
}
