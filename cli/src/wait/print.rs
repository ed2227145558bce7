//! Progress on stderr, and the results on stdout: as text, as JSON, or with GitHub's annotations.

use anyhow::Result;
use probelight_proto::{
    Timestamp,
    v1::{Incident, Subject},
};
use probelight_report::{
    shell::shell_command,
    story::{Index, Parts as _},
    terminal::{self, BAD, Page, STRONG},
    words,
};
use serde::Serialize;

use super::watch::{Verdict, Watch};
use crate::{args::Wait, github, output::Output, target::Target};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    subject: Subject,
    result: &'static str,
    state: &'a str,
    waits_for: &'a str,
    /// First causes first.
    incidents: Vec<&'a Incident>,
}

pub fn progress(target: &Target, news: &str, start: Timestamp, args: &Wait, output: Output) {
    let line = format!("{:>4} s  {target} {news}", (Timestamp::now() - start).seconds);
    // The runner also takes a command in its older form from the middle of a line.
    output.note(&if args.github { line.replace("##[", "# #[") } else { line });
}

pub fn results(watches: &[Watch], has_timed_out: bool, args: &Wait, output: Output) -> Result<()> {
    for watch in watches {
        let (name, state) = (watch.target.describe(), &watch.state);
        let (result, headline) = match watch.verdict {
            Verdict::Complete => ("complete", format!("Complete: {name} {state}.")),
            Verdict::Failed => ("failed", format!("Failed: {name} {state}.")),
            Verdict::Waiting if has_timed_out => {
                ("timed-out", format!("Timed out after {}: {name} {state}.", args.timeout))
            }
            Verdict::Waiting => ("waiting", format!("Not waited for any longer: {name} {state}.")),
        };
        let is_bad = matches!(result, "failed" | "timed-out");
        let index = Index::new(watch.faults.iter().chain(&watch.causes));
        let stories = index.stories(&watch.faults);
        let incidents: Vec<_> = stories.iter().flat_map(|story| story.links.clone()).collect();
        if output.json {
            let (subject, waits_for) = (watch.target.subject(), &watch.waits_for);
            output.print_json(&Json { subject, result, state, waits_for, incidents })?;
            continue;
        }
        let mut page = Page::new(output.look);
        page.paragraph(if is_bad { BAD } else { STRONG }, &headline);
        page.field("Waiting for", Some(&watch.waits_for).filter(|_| is_bad && stories.is_empty()));
        let mut parts = vec![page.finish()];
        let tell = |story| terminal::story(story, &incidents, Timestamp::now(), output.look);
        parts.extend(stories.iter().filter(|_| is_bad).map(tell));
        let text = parts.join("\n");
        output.print(&if args.github { github::inert(&text)? } else { text })?;
        if args.github && is_bad {
            output.print(&annotation(watch, &headline, incidents.first().copied()))?;
        }
    }
    Ok(())
}

fn annotation(watch: &Watch, headline: &str, first_cause: Option<&Incident>) -> String {
    let mut lines = vec![headline.to_owned()];
    let mut title = watch.target.to_string();
    if let Some(incident) = first_cause {
        title = format!("{} on {}", incident.cause().code, words::subject(incident.subject()));
        lines.push(incident.cause().summary.clone());
        lines.extend(incident.fix.iter().map(|fix| format!("Fix: {}", fix.summary)));
        lines.extend(incident.fix.iter().map(|fix| shell_command(&fix.command)));
    } else {
        lines.push(watch.waits_for.clone());
    }
    let lines = lines.iter().filter(|line| !line.is_empty()).map(|line| github::data(line));
    format!("::error title={}::{}\n", github::property(&title), Vec::from_iter(lines).join("%0A"))
}
