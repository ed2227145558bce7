//! The kubelet's log folders: which container an ID is, and its last lines.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt as _,
    path::{Path, PathBuf},
};

use probelight_facts::log_line;
use probelight_proto::Timestamp;

const MAX_LINES: usize = 30;
const TAIL_BYTES: u64 = 32 * 1024;
/// A tail with fewer lines than this is mostly the end of one long line.
const FEW_LINES: usize = 3;
/// The start of such a line is looked for this far back, a block at a time.
const LONGEST_LINE: u64 = 32 * 1024 * 1024;
const SEARCH_BYTES: u64 = 256 * 1024;
const LINE_START_BYTES: u64 = 4 * 1024;
/// What marks the last part of a line, in CRI's format and in Docker's.
const LINE_ENDS: [&str; 3] = [" stdout F ", " stderr F ", r#"\n","stream":"#];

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
    let mut lines = tail(file).unwrap_or_default();
    if lines.len() < FEW_LINES
        && let Some(earlier) = last_rotated(file)
    {
        lines.splice(..0, tail(&earlier).unwrap_or_default());
    }
    let recent = lines.iter().rev().take_while(|line| line.time.is_none_or(|time| time >= since));
    (texts(&lines), recent.count().min(MAX_LINES))
}

fn tail(file: &Path) -> io::Result<Vec<Line>> {
    let file = File::open(file)?;
    let end = file.metadata()?.len();
    let mut lines = lines_before(&file, end)?;
    // A long line fills the tail, and its start may be the error.
    if lines.len() < FEW_LINES
        && let Some(start) = start_of_line(&file, end.saturating_sub(TAIL_BYTES))?
    {
        let until = (start + LINE_START_BYTES).min(end - TAIL_BYTES);
        lines.splice(..0, lines_before(&file, until)?);
    }
    Ok(lines)
}

/// The kubelet renames a full log to `0.log.<time>`, and compresses all such files but the latest.
fn last_rotated(file: &Path) -> Option<PathBuf> {
    let prefix = format!("{}.", file.file_name()?.to_str()?);
    let is_rotated = |name: &str| {
        name.strip_prefix(&prefix)
            .is_some_and(|time| time.ends_with(|it: char| it.is_ascii_digit()))
    };
    let entries = fs::read_dir(file.parent()?).ok()?.flatten();
    entries.filter(|it| it.file_name().to_str().is_some_and(is_rotated)).map(|it| it.path()).max()
}

fn read_before(file: &File, end: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; most.min(end) as usize];
    file.read_exact_at(&mut bytes, end.saturating_sub(most))?;
    Ok(bytes)
}

fn lines_before(file: &File, end: u64) -> io::Result<Vec<Line>> {
    Ok(parse(&read_before(file, end, TAIL_BYTES)?, end > TAIL_BYTES))
}

/// Near the start of the line that this offset is in: in the last part of the line before it.
fn start_of_line(file: &File, offset: u64) -> io::Result<Option<u64>> {
    let mut end = offset;
    while end > 0 && offset - end < LONGEST_LINE {
        let block = read_before(file, end, SEARCH_BYTES)?;
        let start = end - block.len() as u64;
        let last_of = |mark: &&str| memchr::memmem::rfind(&block, mark.as_bytes());
        if let Some(found) = LINE_ENDS.iter().filter_map(last_of).max() {
            let rest = memchr::memchr(b'\n', &block[found..]).unwrap_or(0);
            return Ok(Some(start + (found + rest) as u64));
        }
        end = start;
    }
    Ok((end == 0 && offset > 0).then_some(0))
}

#[derive(Default)]
struct Line {
    /// When its last part was written.
    time: Option<Timestamp>,
    text: String,
}

/// An entry of a log file, which holds a line or a part of a long one.
struct Part {
    line: Line,
    is_last: bool,
}

impl Part {
    /// CRI's format is `<time> <stream> <F or P> <text>`, where P is part of a longer line.
    fn of_cri(entry: &str) -> Option<Self> {
        let mut fields = entry.splitn(4, ' ');
        let (time, stream, tag) = (fields.next()?, fields.next()?, fields.next()?);
        let line = Line { time: time.parse().ok(), text: fields.next().unwrap_or_default().into() };
        matches!(stream, "stdout" | "stderr").then(|| Self { line, is_last: !tag.starts_with('P') })
    }

    /// Docker's is JSON, where only the last part of a line ends in a line break.
    fn of_docker(entry: &str) -> Option<Self> {
        let fields: serde_json::Value = serde_json::from_str(entry).ok()?;
        let (text, time) = (fields["log"].as_str()?, fields["time"].as_str()?.parse().ok());
        let line = Line { time, text: text.trim_end_matches('\n').into() };
        Some(Self { line, is_last: text.ends_with('\n') })
    }
}

fn parse(bytes: &[u8], starts_midway: bool) -> Vec<Line> {
    let (mut lines, mut line) = (Vec::new(), Line::default());
    // The end of a line whose start is cut off could be a secret with nothing to mark it as one.
    let mut is_whole = !starts_midway;
    for (index, entry) in String::from_utf8_lossy(bytes).lines().enumerate() {
        let part = Part::of_cri(entry).or_else(|| Part::of_docker(entry)).unwrap_or_else(|| {
            let is_cut = index == 0 && starts_midway;
            let line = Line { time: None, text: if is_cut { "" } else { entry }.into() };
            Part { line, is_last: !is_cut }
        });
        line = Line { time: part.line.time, text: line.text + &part.line.text };
        if part.is_last {
            let line = std::mem::take(&mut line);
            lines.extend(is_whole.then_some(line));
            is_whole = true;
        }
    }
    lines.extend(is_whole.then_some(line));
    lines.retain(|line| !line.text.trim().is_empty());
    lines
}

fn texts(lines: &[Line]) -> Vec<String> {
    lines[lines.len().saturating_sub(MAX_LINES)..].iter().map(|line| log_line(&line.text)).collect()
}

/// The last lines in these bytes of a log file, masked.
pub fn parse_tail(bytes: &[u8], starts_midway: bool) -> Vec<String> {
    texts(&parse(bytes, starts_midway))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_log_that_was_just_rotated_goes_on_from_the_file_before() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("0.log.20260101-000000.gz", "compressed"),
            ("0.log.20260101-000100", "Error: no catalogue"),
            ("0.log", "bye"),
            ("1.log.20260101-000200", "of another instance"),
        ] {
            let entry = format!("2026-01-01T00:00:00Z stderr F {text}\n");
            fs::write(folder.path().join(name), entry).unwrap();
        }
        let (lines, _) = last_lines(&folder.path().join("0.log"), Timestamp::default());
        assert_eq!(lines, ["Error: no catalogue", "bye"]);
    }

    #[test]
    fn split_lines_are_joined_before_they_are_masked() {
        let log = "t stdout P pass\nt stdout F word=hunter22\nt stderr F no such file\n";
        assert_eq!(parse_tail(log.as_bytes(), false), ["password=***", "no such file"]);
    }

    #[test]
    fn lines_are_counted_from_a_time_in_any_zone() {
        let log = "2026-01-01T10:00:00Z stderr F FATAL\n2026-01-01T12:01:00.5+02:00 stderr P by\n\
                   2026-01-01T10:01:01Z stderr F e\n";
        assert_eq!(read(log), (vec!["FATAL".into(), "bye".into()], 1));
    }

    fn read(log: &str) -> (Vec<String>, usize) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, log).unwrap();
        last_lines(file.path(), "2026-01-01T10:00:30Z".parse().unwrap())
    }

    #[test]
    fn dockers_format_gives_the_same_lines() {
        let entry = |text: &str, time: &str| {
            format!(
                "{{\"log\":\"{text}\",\"stream\":\"stderr\",\"time\":\"2026-01-01T10:{time}Z\"}}\n"
            )
        };
        let log = entry("FATAL\\n", "00:00") + &entry("by", "01:00") + &entry("e\\n", "01:01");
        assert_eq!(read(&log), (vec!["FATAL".into(), "bye".into()], 1));
    }

    #[test]
    fn a_line_of_megabytes_gives_its_start_and_keeps_its_neighbours() {
        let part = format!("t stderr P {}\n", "x ".repeat(8 * 1024));
        let long = format!("t stderr P cannot parse: \n{}t stderr F x\n", part.repeat(64));
        for (before, after) in [("", ""), ("t stdout F starting\n", "t stdout F bye\n")] {
            let (lines, _) = read(&format!("{before}{long}{after}"));
            let starts: Vec<_> = lines.iter().map(|line| &line[..line.len().min(15)]).collect();
            let expected = [before, "t stdout F cannot parse: x", after].into_iter();
            let expected: Vec<_> = expected.filter_map(|line| line.trim().get(11..)).collect();
            assert_eq!(starts, expected);
        }
    }

    #[test]
    fn colours_and_what_a_carriage_return_overwrites_are_left_out() {
        let log = "t stderr F 10%\r90%\r\x1b[31mfailed\x1b[0m\r\r\n";
        assert_eq!(parse_tail(log.as_bytes(), false), ["failed"]);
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
