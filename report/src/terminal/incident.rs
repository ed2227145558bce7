//! Incidents and their chains.

use probelight_proto::{
    Timestamp,
    v1::{Evidence, Fix, Incident, Warning},
};

use super::{BAD, CAUTION, FAINT, LABEL_WIDTH, Look, PLAIN, Page, REMEDY, STRONG};
use crate::{
    phrases, safe,
    shell::shell_command,
    story::{Parts, Story},
    words,
};

/// How much of each list is shown without `wide`.
const FEW: usize = 6;

/// A whole answer: the chain in a few lines if there is one, then each of `detailed` in full.
pub fn story(story: &Story, detailed: &[&Incident], now: Timestamp, look: Look) -> String {
    let mut page = Page::new(look);
    let chained = story.links.len() > 1 || story.unseen_cause.is_some();
    if chained {
        chain(&mut page, story);
        page.field("Amplifiers", story.gather(|link| &link.amplifiers));
        if let Some(fix) = phrases::shown_fix(story.first()) {
            page.field(phrases::fix_label(&fix), [&fix.summary]);
        }
    }
    let detailed = story.links.iter().filter(|link| detailed.iter().any(|it| it.id == link.id));
    for link in detailed.take(if look.wide { usize::MAX } else { FEW }) {
        if chained {
            page.gap();
            page.line(&[(FAINT, &"-".repeat(look.columns().unwrap_or(100)))]);
        }
        incident(&mut page, link, !chained, now);
    }
    page.finish()
}

/// A story in a few lines, for a list of several, with the command that says more.
pub fn overview(story: &Story, details: &[String], look: Look) -> String {
    let mut page = Page::new(look);
    chain(&mut page, story);
    let label = format!("{:LABEL_WIDTH$}", "Details");
    page.line(&[(STRONG, &label), (REMEDY, &shell_command(details))]);
    page.finish()
}

/// Something that has not failed yet.
pub fn warning(warning: &Warning, look: Look) -> String {
    let mut page = Page::new(look);
    let place = warning.subject.as_ref().map(words::subject).unwrap_or_default();
    let label = format!("{:LABEL_WIDTH$}", "Warning");
    page.line(&[
        (CAUTION.bold(), &label),
        (CAUTION, &warning.code),
        (PLAIN, "  "),
        (PLAIN, &place),
    ]);
    page.field("", [&warning.summary]);
    labelled_fix(&mut page, warning.fix.as_ref());
    page.finish()
}

fn chain(page: &mut Page, story: &Story) {
    let mut label = match story.first().closed {
        _ if story.is_deadlock() => "Deadlock",
        Some(_) => "Ended cause",
        None => "First cause",
    };
    if let Some(id) = story.unseen_cause {
        page.field(
            "Caused by",
            [
                &format!("incident {id}, which is not available to you here"),
                &story.first().hidden_cause,
            ],
        );
        label = "Led to";
    }
    let most = if page.look.wide { usize::MAX } else { 2 * FEW };
    for (at, link) in story.links.iter().take(most).enumerate() {
        let over = match (link.closed, link.muted_until) {
            _ if let Some(unfixed) = link.unfixed() => format!(" ({unfixed})"),
            (Some(_), _) => " (over)".into(),
            (_, Some(_)) => " (muted)".into(),
            _ => String::new(),
        };
        let code = match &*link.cause().confidence {
            "inferred" => link.verdict(),
            _ if !link.cause().reason.is_empty() => link.verdict(),
            _ => link.cause().code.clone(),
        };
        let what = safe::plain(&format!("{}: {}{over}", link.place(), link.symptom));
        let fits =
            page.look.columns().is_none_or(|all| LABEL_WIDTH + code.len() + 2 + what.len() <= all);
        page.line(&[
            (STRONG, &format!("{label:LABEL_WIDTH$}")),
            (if at == 0 { BAD } else { CAUTION }, &code),
            (PLAIN, &format!("  {}", if fits { &what } else { "" })),
        ]);
        page.field("", (!fits).then_some(what));
        page.field("", phrases::edge(story, link).map(|edge| format!("<- {edge}")));
        if let Some(line) =
            phrases::key_line(link).filter(|_| at == 0 || !link.caused_through.is_empty())
        {
            page.verbatim(if at == 0 { CAUTION } else { FAINT }, &format!("| {line}"));
        }
        if at == 0 {
            page.field("", [&link.cause().summary]);
        }
        label = if at == 0 { "Symptoms" } else { "" };
    }
    if story.links.len() > most {
        page.field("", [format!("and {} more (-o wide)", story.links.len() - most)]);
    }
    page.field(label, story.links.iter().take(most).filter_map(|link| phrases::blocked(link, FEW)));
}

fn incident(page: &mut Page, incident: &Incident, with_amplifiers: bool, now: Timestamp) {
    let most = if page.look.wide { usize::MAX } else { FEW };
    headline(page, incident);
    page.gap();
    if let Some(line) = phrases::key_line(incident) {
        page.line(&[(FAINT, "  | "), (CAUTION.bold(), line)]);
        for line in incident.log.iter().flat_map(|log| &log.rest_of_entry) {
            page.line(&[(FAINT, "  | "), (CAUTION, line)]);
        }
        page.gap();
    }
    page.paragraph(PLAIN, &incident.cause().summary);
    page.gap();
    evidence(page, incident, &incident.evidence);
    page.gap();
    if !incident.seen.is_empty() {
        page.line(&[(STRONG, phrases::SEEN)]);
        evidence(page, incident, &incident.seen);
        page.gap();
    }
    log(page, incident, most);
    let said = incident.kubernetes_said.iter().take(if page.look.wide { most } else { 1 });
    page.field("Kubernetes", said);
    page.field("Severity", [&incident.severity]);
    page.field("Muted", incident.muted_until.map(|it| format!("until {}", words::date_time(it))));
    page.field("Impact", phrases::impact(incident, most));
    if with_amplifiers {
        page.field("Amplifiers", &incident.amplifiers);
    }
    page.field("Ruled out", [incident.ruled_out.join("; ")]);
    page.field("Not seen", &incident.blind_spots);
    labelled_fix(page, phrases::shown_fix(incident).as_ref());
    if incident.closed.is_none() || page.look.wide {
        page.fix("Meanwhile", incident.mitigation.as_ref());
    }
    page.field(phrases::end_label(incident), [&incident.recovery]);
    for (label, names) in phrases::involved(incident, most) {
        if page.look.wide || !matches!(label, "Nodes" | "Addresses") {
            page.field(label, [names]);
        }
    }
    let state = phrases::state(incident, now);
    page.field("Incident", [format!("{} on {}", incident.id, incident.place()), state]);
}

fn headline(page: &mut Page, incident: &Incident) {
    let (left, right) = (safe::plain(&phrases::headline(incident)), incident.verdict());
    let used = left.chars().count() + right.chars().count();
    let padding = page.look.columns().unwrap_or(100).saturating_sub(used).max(2);
    if page.look.width.is_some_and(|width| used + padding > width) {
        page.paragraph(STRONG, &left);
        page.line(&[(BAD, &right)]);
    } else {
        page.line(&[(STRONG, &left), (PLAIN, &" ".repeat(padding)), (BAD, &right)]);
    }
}

fn labelled_fix(page: &mut Page, fix: Option<&Fix>) {
    page.fix(fix.map_or("", phrases::fix_label), fix);
}

fn evidence(page: &mut Page, incident: &Incident, lines: &[Evidence]) {
    let mut day = incident.opened.map(words::date);
    for line in lines {
        if let Some(date) = line.time.map(words::date).filter(|date| Some(date) != day.as_ref()) {
            page.line(&[(PLAIN, "  "), (FAINT, &date)]);
            day = Some(date);
        }
        let time = line.time.map_or("-".into(), words::clock);
        page.hanging((FAINT, &format!("  {time:>8}  ")), PLAIN, &line.text);
    }
}

fn log(page: &mut Page, incident: &Incident, most: usize) {
    let Some(log) = incident.log.as_ref().filter(|log| log.lines != [log.key_line.as_str()]) else {
        return;
    };
    let (earlier, latest) = log.lines.split_at(log.lines.len().saturating_sub(most));
    if latest.is_empty() {
        return;
    }
    let rest = match earlier.len() {
        0 => String::new(),
        more => format!(" ({more} more with -o wide)"),
    };
    page.field("Last log", [format!("of pod {}{rest}", log.pod)]);
    for line in latest {
        page.verbatim(FAINT, &format!("| {line}"));
    }
}

impl Page {
    /// A fix under a label: what to do, the command on a line of its own, and the risk.
    pub fn fix(&mut self, label: &str, fix: Option<&Fix>) {
        let Some(fix) = fix else { return };
        self.field(label, [&fix.summary]);
        if !fix.command.is_empty() {
            self.verbatim(REMEDY, &shell_command(&fix.command));
        }
        if !fix.risk.is_empty() {
            self.field("", [format!("Risk: {}", fix.risk)]);
        }
    }
}
