use probelight_report::export::{self, Damage, Item, MAX_LINE_BYTES, Reader, Writer};
use proptest::prelude::*;

use crate::sample::{Sample, at};

pub fn items() -> Vec<Item> {
    let Sample { incidents, events } = Sample::new();
    let incidents = incidents.into_iter().map(|incident| Item::Incident(incident.into()));
    incidents.chain(events.into_iter().map(|event| Item::Event(event.into()))).collect()
}

pub fn written(items: &[Item]) -> String {
    let mut writer = Writer::new(Vec::new(), export::header("test", at(0))).unwrap();
    for item in items.iter().cloned() {
        match item {
            Item::Incident(incident) => writer.incident(*incident).unwrap(),
            Item::Event(event) => writer.event(*event).unwrap(),
        }
    }
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

fn read(bytes: impl AsRef<[u8]>) -> (Vec<Item>, Option<Damage>) {
    let mut reader = Reader::new(bytes.as_ref()).unwrap();
    (reader.by_ref().map(Result::unwrap).collect(), reader.damage().cloned())
}

#[test]
fn an_export_reads_the_same_however_it_was_saved() {
    let text = written(&items());
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let as_text = [
        text.clone(),
        text.trim_end().into(),
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\n \n"),
        text.replace("{\"event\":{", "{\"event\":{\"fromTheFuture\":1,"),
        text.replacen('\n', "\n{\"aNewKindOfRecord\":{}}\n", 1),
    ];
    for (number, variant) in as_text.map(String::into_bytes).into_iter().chain([utf16]).enumerate()
    {
        assert_eq!(read(variant), (items(), None), "variant {number}");
    }
}

#[test]
fn exports_of_several_nodes_can_be_joined() {
    assert_eq!(read(written(&items()).repeat(2)), ([items(), items()].concat(), None));
}

#[test]
fn a_bad_line_costs_only_itself_and_is_named() {
    for bad in ["{\"event\":{\"time\":7}}".into(), "x".repeat(MAX_LINE_BYTES + 9)] {
        let (found, damage) = read(written(&items()).replacen('\n', &format!("\n{bad}\n"), 1));
        assert_eq!(found, items());
        assert!(damage.unwrap().to_string().starts_with("skipped 1 unreadable line, first line 2"));
    }
}

#[test]
fn a_line_that_was_taken_out_is_missed() {
    let text = written(&items());
    let (_, damage) = read(text.replace(text.lines().nth(3).unwrap(), ""));
    assert_eq!(damage.unwrap().missing, 1);
}

#[test]
fn what_is_not_an_export_is_refused_with_the_reason() {
    for (text, reason) in [
        ("", "it is empty"),
        ("```json", "code fence"),
        ("{\"header\":{}}\r{\"footer\":{}}", "CR alone"),
        ("{\"header\":{\"version\":1.5}}", "its header is malformed"),
        ("# A post-mortem", "only `export --format json`"),
        ("{\"id\":\"a\"}", "not `-o json`"),
        ("{\n  \"header\": {", "jq -c"),
        ("{\"header\":{\"format\":\"probelight-export\",\"version\":2}}", "upgrade"),
    ] {
        let error = Reader::new(text.as_bytes()).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_file_cut_anywhere_gives_its_whole_lines_and_a_warning(part in 0.0..1.0) {
        let text = written(&items());
        let header = text.find('\n').unwrap();
        let cut = header + ((text.len() - 2 - header) as f64 * part) as usize;
        let (found, damage) = read(&text[..cut]);
        let whole = text[header + 1..=cut].matches('\n').count();
        prop_assert_eq!(&found[..], &items()[..whole]);
        prop_assert_eq!(damage, Some(Damage { cut_off_after: Some(whole as u64 + 1), ..Default::default() }));
    }

    #[test]
    fn a_flipped_byte_harms_at_most_the_lines_that_it_touches(part in 0.0..1.0, byte: u8) {
        let mut bytes = written(&items()).into_bytes();
        let header = bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1;
        let at = header + ((bytes.len() - header) as f64 * part) as usize;
        bytes[at] = byte;
        let (found, _) = read(bytes);
        prop_assert!(items().iter().filter(|item| !found.contains(item)).count() <= 2);
    }
}
