//! The program fails because a name does not resolve.

use super::{Program, by_log_alone, found, without_a_word};
use crate::{
    prelude::*,
    rules::{
        dependency,
        log_line::{
            self,
            phrases::{FAILED_LOOKUP, NAMELESS_LOOKUP, NO_SUCH_NAME},
        },
    },
};

/// For how long a resolver waits for an answer to its last question.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(11);

pub(super) fn failed_lookup(program: &Program) -> Option<Finding> {
    let lookups = &program.look?.lookups;
    let is_last = |lookup: &&FailedLookup, within: Duration| {
        let waited = if lookup.result() == LookupResult::Unanswered {
            RESOLVER_TIMEOUT
        } else {
            Duration::ZERO
        };
        lookup.before_exit <= Some(within + waited)
    };
    let Some(line) = program.line else {
        // With no log, a question that is still unanswered may be one that nothing waits for.
        let fits = |it: &&FailedLookup| {
            it.repeated
                && program.is_silent
                && it.before_exit <= Some(times::IMMEDIATE)
                && it.result() != LookupResult::Unanswered
        };
        return lookups.last().filter(fits).map(|lookup| without_a_word(explain(program, lookup)));
    };
    let line = line.to_lowercase();
    let mut words = line.split(|it: char| !it.is_alphanumeric() && !".-_".contains(it));
    let named = words.find_map(|word| lookups.iter().rfind(|lookup| lookup.name == word));
    let lookup = named.or(lookups
        .last()
        .filter(|it| program.says(NAMELESS_LOOKUP) && is_last(it, times::EXIT_DELAY)))?;
    (program.says(FAILED_LOOKUP) || line.contains(&format!("lookup {}", lookup.name)))
        .then(|| explain(program, lookup))
}

/// A client that retries logs each failed look-up, and then ends on an error of its own.
pub(super) fn retried_in_vain(program: &Program, exit: &Exit) -> Option<Finding> {
    let lookup = program.look?.lookups.last()?;
    let is_last = lookup.repeated && lookup.before_exit <= Some(times::IMMEDIATE);
    let before_key_line = log_line::recent_lines(exit).iter().rev().take(3);
    let mut lines = before_key_line.map(|line| Program { line: Some(line), ..*program });
    let finding = lines.find_map(|program| failed_lookup(&program)).filter(|_| is_last)?;
    Some(Finding { confidence: Confidence::Inferred, ..finding })
}

/// For an exit that had no look. Resolvers word their errors with the name in one of a few places.
pub(super) fn told_by_log(program: &Program) -> Option<Finding> {
    const BEFORE_NAME: [&str; 4] = ["lookup ", "enotfound ", "host name \"", "connecting to "];
    let line = program
        .line
        .filter(|_| program.look.is_none() && program.says(NO_SUCH_NAME))?
        .to_lowercase();
    let rest = BEFORE_NAME.iter().find_map(|words| Some(line.split_once(words)?.1))?;
    let name =
        rest.split(|letter: char| !letter.is_alphanumeric() && !".-_".contains(letter)).next()?;
    let result = LookupResult::UnknownName.into();
    let lookup =
        FailedLookup { name: name.trim_end_matches('.').into(), result, ..FailedLookup::default() };
    (!lookup.name.is_empty()).then(|| by_log_alone(explain(program, &lookup)))
}

/// A DNS query that went unanswered while the probe waited, as it did in the previous look.
pub(super) fn awaited_lookup(program: &Program, patience: Duration) -> Option<Finding> {
    let lookup = program.look?.lookups.iter().rfind(|it| {
        it.repeated && it.result() == LookupResult::Unanswered && it.before_exit <= Some(patience)
    })?;
    Some(
        explain(program, lookup)
            .blind_spot("It is not seen that the probe's handler is what asks for this name."),
    )
}

fn explain(program: &Program, lookup: &FailedLookup) -> Finding {
    let finding =
        if lookup.is_unknown_name() { unknown_name(program, lookup) } else { unanswered(lookup) };
    Finding { looked_up: Some(lookup.name.clone()), ..finding }
}

fn unknown_name(program: &Program, lookup: &FailedLookup) -> Finding {
    let (name, place) = (&lookup.name, program.place());
    let summary = format!("The program looks up \"{name}\", a name that DNS does not know.");
    let mut finding = found(Reason::NameUnknown, summary);
    if lookup.had_service {
        finding.remark("A Service of that name was deleted.");
        return finding.fix(remedy(format!(
            "create that Service again or, if it has moved, change the name in {place}"
        )));
    }
    // A Service of that very name is headless, and has no ready pod.
    let is_meant = |service: &ObjectRef| {
        let mut labels = name.split('.');
        labels.next() == Some(&service.name)
            && labels.next().unwrap_or(&program.pod.namespace) == service.namespace
    };
    if !lookup.similar.is_empty() && !lookup.similar.iter().any(is_meant) {
        finding.remark(text!["It may mean ", Text::list(&lookup.similar), "."]);
    }
    finding.fix(remedy(format!(
        "correct that name in {place}, or create the Service; one in another namespace is NAME.NAMESPACE"
    )))
}

fn unanswered(lookup: &FailedLookup) -> Finding {
    let (name, resolver) = (&lookup.name, lookup.resolver.clone().unwrap_or_default());
    let server = &dependency::name(&resolver);
    let (does, todo) = match lookup.result() {
        LookupResult::ServerError => {
            ("answers with an error", text!["check the upstream servers and the log of ", server])
        }
        _ => (
            "does not answer",
            text![
                "check that ",
                server,
                " runs, and that NetworkPolicies let this pod reach UDP port 53"
            ],
        ),
    };
    let summary =
        text!["The program looks up \"{name}\", and its DNS server, ", server, ", {does}."];
    Finding {
        peer: Some(resolver.into()),
        ..found(Reason::DnsUnanswered, summary).fix(next_step(todo))
    }
}
