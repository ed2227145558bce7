//! Every command gives the same answer for a large export, whatever the order of its lines and however
//! often they are repeated.
//!
//! Parsing is most of a command's cost in a debug build. So the commands run in this process, where
//! each form of the export is parsed once for all of them.

mod generate;

use std::{fs, sync::Mutex};

use clap::Parser as _;
use probelight_diagnosis::views::{Probes, Top, Webhooks};
use probelight_proto::v1::Filter;

use self::generate::{EVENTS, Generated};
use crate::{
    args::{Cli, Command},
    export, feeds,
    output::Output,
    session::Session,
    source::{Recording, Source},
    status, views, why,
};

/// Each is run for text and for JSON.
const QUESTIONS: [&str; 13] = [
    "why -A",
    "why deploy/app-7 -n team-7",
    "why deploy/image-check -n admission-1",
    "why failed calling webhook \"images-2.example.io\": no endpoints available",
    "incidents -A",
    "incidents -A --open --last 20",
    "events -A --since 1d",
    "events deploy/app-7 -n team-7 --last 30",
    "top -A",
    "top -A --since 20m",
    "probes -A",
    "webhooks",
    "status",
];
const FORMATS: [&str; 3] = ["json", "markdown", "html"];

/// All that one command line printed and wrote.
struct Answer {
    line: String,
    text: String,
}

/// The answers to all the questions. The first is what reading the export printed.
async fn answers(lines: &str, questions: &[String]) -> Vec<Answer> {
    let transcript: &Mutex<String> = Box::leak(Box::default());
    let printed = || std::mem::take(&mut *transcript.lock().unwrap());
    let parse = |line: &str| {
        let cli = Cli::parse_from(format!("probelight --from FILE {line}").split(' '));
        let mut output = Output::new(&cli.flags);
        (output.transcript, output.look) = (Some(transcript), Default::default());
        (cli, output)
    };
    let recording = Recording::read(lines.as_bytes(), parse("status").1).unwrap();
    assert_eq!(recording.damage, None);
    let mut source = Source::Recording(recording.into());
    let mut answers = vec![Answer { line: "reading".into(), text: printed() }];
    let folder = tempfile::tempdir().unwrap();
    for line in questions {
        let (Cli { flags, mut command }, output) = parse(line);
        let file = folder.path().join(answers.len().to_string());
        if let Command::Export(args) = &mut command {
            args.file = Some(file.clone());
        }
        let since = flags.since.map(|since| since.resolve(source.now()));
        let session =
            Session { source, flags, output, window: Filter { since, ..Default::default() } };
        let outcome = match command {
            Command::Why(args) => {
                why::run(why::Question::read(&args, &session.flags).unwrap(), &session).await
            }
            Command::Incidents(args) => feeds::incidents(&session, args).await,
            Command::Events(args) => feeds::events(&session, args).await,
            Command::Top(args) => views::run::<Top>(&session, args).await,
            Command::Probes(args) => views::run::<Probes>(&session, args).await,
            Command::Webhooks(args) => views::run::<Webhooks>(&session, args).await,
            Command::Status => status::run(&session).await,
            Command::Export(args) => export::run(&session, args).await,
            Command::Check(_)
            | Command::Wait(_)
            | Command::Changes
            | Command::Mcp(_)
            | Command::Ui(_)
            | Command::Completions { .. } => unreachable!(),
        };
        assert_eq!(outcome.unwrap(), crate::Outcome::Done, "{line}");
        let text = printed() + &fs::read_to_string(file).unwrap_or_default();
        assert!(text.len() > 300, "`{line}` has too little to compare: {text}");
        answers.push(Answer { line: line.clone(), text });
        source = session.source;
    }
    answers
}

async fn assert_same_answers(export: &Generated, random: &mut fastrand::Rng) {
    let in_both_forms =
        QUESTIONS.iter().flat_map(|line| [line.to_string(), format!("{line} -o json")]);
    let exports = FORMATS.map(|format| format!("export -A --format {format}"));
    let questions: Vec<_> = in_both_forms.chain(exports).collect();
    let expected = answers(&export.lines.concat(), &questions).await;

    let answer_to = |line: &str| &expected.iter().find(|each| each.line == line).unwrap().text;
    assert!(answer_to("status").contains(&format!("{EVENTS} events")), "{}", answer_to("status"));
    let restarts = |row: &str| {
        let row: serde_json::Value = serde_json::from_str(row).unwrap();
        let is_generated = row["workload"]["name"].as_str().unwrap().starts_with("app-");
        row["restarts"].as_u64().filter(|_| is_generated)
    };
    let counted: u64 = answer_to("top -A -o json").lines().filter_map(restarts).sum();
    assert_eq!(counted, export.restarts);

    let mut shuffled = export.lines.clone();
    random.shuffle(&mut shuffled);
    for (form, lines) in
        [("shuffled", shuffled.concat()), ("joined", export.lines.concat().repeat(2))]
    {
        for (found, expected) in answers(&lines, &questions).await.iter().zip(&expected) {
            let mut pairs = found.text.lines().zip(expected.text.lines());
            let difference = pairs.find(|(found, expected)| found != expected);
            assert!(found.text == expected.text, "`{}`, {form}: {difference:#?}", found.line);
        }
    }
}

#[tokio::test]
async fn for_an_export_with_events_only() {
    let mut random = fastrand::Rng::with_seed(1);
    assert_same_answers(&Generated::new(&mut random), &mut random).await;
}

#[tokio::test]
async fn for_an_export_with_incidents() {
    let mut random = fastrand::Rng::with_seed(2);
    assert_same_answers(&Generated::new(&mut random).with_incidents(), &mut random).await;
}
