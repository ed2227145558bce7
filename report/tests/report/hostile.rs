//! Names and log lines that hold HTML, Markdown, shell syntax or terminal escapes stay text.

use std::process::Command;

use probelight_report::{
    event, html, markdown, safe,
    shell::shell_command,
    terminal::{self, Look, Table},
};
use proptest::prelude::*;
use pulldown_cmark::{Event, Options, Parser};
use serde_json::{Value, from_value};

use crate::sample::{self, Sample, at};

const TRICKS: [&str; 14] = [
    "<script>alert(1)</script><img src=x onerror=alert(1)>",
    "\"'></title></pre></style></svg><!-- &lt;",
    "[link](https://example.com) ![image](x) <https://example.com> www.example.com",
    "```\n# heading\n\n- item\n~~~",
    "**bold** _it_ `code` ~~gone~~ $math$ | cell \\",
    "1. first",
    "> quote",
    "---",
    "    indented [^1] &copy;",
    "$(echo ran) `echo ran`; echo ran | cat & ' \\' \" * ~ !! #",
    "\x1b[2J\x1b]0;title\x07\x1b]8;;x\x1b\\",
    "\u{9b}31m \r\x08\x7f\0",
    "\u{202e}desrever\u{2066}\u{200b}\u{2028}",
    "=ls",
];

/// The sample with this before every name, sentence, argument and log line.
fn laced(with: &str) -> Sample {
    fn lace(value: &mut Value, with: &str) {
        match value {
            Value::String(text) if !is_typed(text) => *text = format!("{with} {text}"),
            Value::Array(items) => items.iter_mut().for_each(|item| lace(item, with)),
            Value::Object(fields) => fields.values_mut().for_each(|field| lace(field, with)),
            _ => {}
        }
    }
    fn is_typed(text: &str) -> bool {
        let is_enum = text.contains('_') && text == text.to_uppercase();
        is_enum || text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(['s', 'Z'])
    }
    let [mut incidents, mut events] = [sample::incidents(), sample::events()];
    lace(&mut incidents, with);
    lace(&mut events, with);
    Sample { incidents: from_value(incidents).unwrap(), events: from_value(events).unwrap() }
}

fn for_terminal(sample: &Sample) -> String {
    let look = Look { wide: true, ..Look::default() };
    let story = &sample.postmortem().stories[0];
    let rows: Vec<_> =
        sample.incidents.iter().map(|it| terminal::incident_row(it, at(0), look)).collect();
    let lines: String = sample.events.iter().map(|it| event::line(it) + "\n").collect();
    terminal::story(story, &story.links, at(0), look)
        + &terminal::overview(story, &[story.first().id.clone()], look)
        + &Table::render(look, &terminal::incident_columns(look), &rows)
        + &lines
}

/// The elements of a Markdown document, and its text.
fn parsed(markdown: &str) -> (Vec<String>, String) {
    let (mut elements, mut text) = (Vec::new(), String::new());
    for event in Parser::new_ext(markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
        match event {
            Event::Text(more) => text += &more,
            other => elements.push(format!("{other:?}")),
        }
    }
    (elements, text)
}

/// The tags of an HTML document, with their attributes.
fn tags(html: &str) -> Vec<&str> {
    html.split('<').map(|rest| rest.split('>').next().unwrap()).collect()
}

fn through_shell(arguments: &[String]) -> Vec<String> {
    let line = format!("printf '%s\\n' {}", shell_command(arguments));
    let printed = Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
    String::from_utf8(printed).unwrap().lines().map(String::from).collect()
}

#[test]
fn no_output_holds_a_character_that_a_terminal_acts_on() {
    let lines = for_terminal(&laced("x")).lines().count();
    for trick in TRICKS {
        let sample = laced(trick);
        assert_eq!(for_terminal(&sample).lines().count(), lines, "{trick:?}");
        let json = safe::json(&serde_json::to_string(&sample.incidents).unwrap());
        assert_eq!(
            serde_json::from_str::<Vec<probelight_proto::v1::Incident>>(&json).unwrap(),
            sample.incidents
        );
        let postmortem = sample.postmortem();
        for text in [
            for_terminal(&sample),
            markdown::document(&postmortem),
            html::document(&postmortem),
            json,
        ] {
            let is_active = |c: char| {
                c.is_control() && c != '\n' || "\u{202e}\u{2066}\u{200b}\u{2028}".contains(c)
            };
            assert_eq!(text.chars().find(|c| is_active(*c)), None, "{trick:?}");
        }
    }
}

#[test]
fn markdown_has_the_same_elements_whatever_the_text() {
    let (elements, _) = parsed(&markdown::document(&laced("x").postmortem()));
    for trick in TRICKS {
        let (found, text) = parsed(&markdown::document(&laced(trick).postmortem()));
        assert_eq!(found, elements, "{trick:?}");
        assert!(
            text.contains(&format!("{} It has one replica.", safe::plain(trick).trim_start())),
            "{text}"
        );
    }
}

#[test]
fn markdown_leaves_nothing_for_github_to_link_or_notify() {
    assert_eq!(
        safe::markdown("https://a.example www.a.example @me #1"),
        r"https\://a.example www\.a.example \@me \#1"
    );
}

#[test]
fn html_has_the_same_tags_whatever_the_text() {
    let harmless = html::document(&laced("x").postmortem());
    assert!(tags(&harmless).iter().any(|tag| tag.starts_with("rect")));
    for trick in TRICKS {
        assert_eq!(tags(&html::document(&laced(trick).postmortem())), tags(&harmless), "{trick:?}");
    }
}

#[test]
fn a_printed_fix_gives_the_shell_its_arguments_and_nothing_to_run() {
    for trick in TRICKS {
        let sample = laced(trick);
        let command = &sample.incidents[0].fix.as_ref().unwrap().command;
        let line = shell_command(command);
        assert!(for_terminal(&sample).contains(&line), "{trick:?}");
        assert!(parsed(&markdown::document(&sample.postmortem())).1.contains(&line), "{trick:?}");
        let expected: Vec<_> = command.iter().map(|argument| safe::plain(argument)).collect();
        assert_eq!(through_shell(command), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_punctuation_is_one_paragraph_of_markdown(text in "[!-/:-@\\[-`{-~ a1]{1,12}") {
        prop_assume!(!text.trim().is_empty());
        let (elements, found) = parsed(&safe::markdown(&text));
        prop_assert_eq!(elements, ["Start(Paragraph)", "End(Paragraph)"]);
        prop_assert_eq!(found, text.trim());
    }
}
