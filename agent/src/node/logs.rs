//! The kubelet's log folders: which container an ID is, and its last lines.

use std::{
    fs::{self, File},
    io::{Read as _, Seek as _, SeekFrom},
    path::{Path, PathBuf},
};

use probelight_facts::log_line;
use probelight_proto::Timestamp;

const MAX_LINES: usize = 30;
const TAIL_BYTES: u64 = 32 * 1024;

/// What a link in `/var/log/containers` says.
#[derive(Clone, Debug, PartialEq)]
pub struct LogLink {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub restart_count: u32,
    /// Relative to `/var/log/pods`.
    pub file: PathBuf,
}

/// The links of these container IDs. Each is `<pod>_<namespace>_<container>-<ID>.log`.
pub fn links(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, LogLink)> {
    let link = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let id = name.to_str()?.strip_suffix(".log")?.rsplit_once('-')?.1;
        let target = is_wanted(id).then(|| fs::read_link(entry.path()))?.ok()?;
        Some((id.to_owned(), parse_target(&target)?))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(link).collect()
}

/// `.../<namespace>_<pod>_<UID>/<container>/<restart count>.log`.
pub fn parse_target(target: &Path) -> Option<LogLink> {
    let mut parts = target.iter().rev().map(|part| part.to_str().filter(|part| *part != ".."));
    let (file, container, folder) = (parts.next()??, parts.next()??, parts.next()??);
    let mut names = folder.split('_');
    Some(LogLink {
        namespace: names.next()?.into(),
        pod: names.next()?.into(),
        container: container.into(),
        restart_count: file.strip_suffix(".log")?.parse().ok()?,
        file: [folder, container, file].iter().collect(),
    })
}

/// The last lines of a log file, masked, and how many were written since a time. None if it cannot be read.
pub fn last_lines(file: &Path, since: Timestamp) -> (Vec<String>, usize) {
    let tail = || {
        let mut file = File::open(file)?;
        let start =
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        std::io::Result::Ok((parse_tail(&bytes, start > 0), written_since(&bytes, since)))
    };
    tail().unwrap_or_default()
}

fn written_since(bytes: &[u8], since: Timestamp) -> usize {
    let text = String::from_utf8_lossy(bytes);
    let is_older = |entry: &&str| {
        let time = entry.split(' ').next().and_then(|time| time.parse::<Timestamp>().ok());
        time.is_some_and(|time| time < since)
    };
    let mut recent: Vec<_> = text.lines().rev().take_while(|entry| !is_older(entry)).collect();
    recent.reverse();
    parse_tail(recent.join("\n").as_bytes(), false).len()
}

/// Reads CRI's format, `<time> <stream> <F or P> <text>`, where P is part of a longer line.
pub fn parse_tail(bytes: &[u8], starts_midway: bool) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = Vec::new();
    let mut line = String::new();
    // The end of a line whose start is cut off could be a secret with nothing to mark it as one.
    let mut is_whole = !starts_midway;
    for (index, entry) in text.lines().enumerate() {
        let mut fields = entry.splitn(4, ' ').skip(1);
        let (tag, words) = match (fields.next(), fields.next(), fields.next()) {
            (Some("stdout" | "stderr"), Some(tag), words) => (tag, words.unwrap_or_default()),
            _ if index == 0 && starts_midway => ("P", ""),
            _ => ("F", entry),
        };
        line.push_str(words);
        if !tag.starts_with('P') {
            let line = std::mem::take(&mut line);
            lines.extend(is_whole.then_some(line));
            is_whole = true;
        }
    }
    lines.extend(is_whole.then_some(line));
    lines.retain(|line| !line.trim().is_empty());
    let first = lines.len().saturating_sub(MAX_LINES);
    lines[first..].iter().map(|line| log_line(line)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn split_lines_are_joined_before_they_are_masked() {
        let log = "t stdout P pass\nt stdout F word=hunter22\nt stderr F no such file\n";
        assert_eq!(parse_tail(log.as_bytes(), false), ["password=***", "no such file"]);
    }

    #[test]
    fn lines_are_counted_from_a_time_in_any_zone() {
        let log = "2026-01-01T10:00:00Z stderr F FATAL\n2026-01-01T12:01:00.5+02:00 stderr P by\n\
                   2026-01-01T10:01:01Z stderr F e\n";
        assert_eq!(written_since(log.as_bytes(), "2026-01-01T10:00:30Z".parse().unwrap()), 1);
    }

    #[test]
    fn a_line_whose_start_is_cut_off_is_left_out() {
        let log = b"ssword=\nt stderr F hunter22\nt stderr F the end\n";
        assert_eq!(parse_tail(log, true), ["the end"]);
    }

    #[test]
    fn a_link_names_its_container_and_cannot_lead_out_of_the_log_folder() {
        let link = parse_target(Path::new("/var/log/pods/shop_cart-1_ab-12/app/7.log")).unwrap();
        assert_eq!((&*link.namespace, &*link.pod, &*link.container), ("shop", "cart-1", "app"));
        assert_eq!((link.restart_count, link.file), (7, "shop_cart-1_ab-12/app/7.log".into()));
        assert_eq!(parse_target(Path::new("/var/log/a_b_c/../7.log")), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_last_lines_come_back_in_order(lines in prop::collection::vec("[a-z]{1,8} [0-9]{1,4}", 0..60)) {
            let log: String = lines.iter().map(|line| format!("t stdout F {line}\n")).collect();
            let first = lines.len().saturating_sub(MAX_LINES);
            prop_assert_eq!(parse_tail(log.as_bytes(), false), &lines[first..]);
        }

        #[test]
        fn any_bytes_give_bounded_lines(bytes in prop::collection::vec(any::<u8>(), 0..900), midway: bool) {
            let lines = parse_tail(&bytes, midway);
            prop_assert!(lines.len() <= MAX_LINES && lines.iter().all(|l| l.len() <= 512));
        }
    }
}
