//! `probelight why`.

mod clues;
mod find;
mod harmless;
mod nothing;
mod paste;
mod present;
mod routes;
mod secrets;
mod tense;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, anyhow, ensure};
pub use find::{incidents_of, sightings};
pub use nothing::on_target as explain_absence;
use probelight_proto::v1::{Filter, Incident, Warning};
use probelight_report::{
    shell::shell_command,
    story::{Parts as _, Story},
    terminal::{self, FAINT, Page},
    words,
};

use self::clues::{Clue, Clues};
use crate::{
    Outcome,
    args::{Flags, SourceChoice, Why},
    cluster::Cluster,
    input,
    output::HINT,
    pool::{Pool, rank},
    session::Session,
    source::{Source, Wanted},
    target::{Target, known_kind},
};

const MAX_PASTE_MIB: usize = 4;
/// Without `-o wide`: stories told in full for a target, and listed for a cluster.
const MAX_TOLD: usize = 3;
const MAX_LISTED: usize = 10;

pub enum Question {
    Everything,
    Warnings(Option<Target>),
    About(Target),
    Pasted(Box<Clues>),
}

/// The incidents that answer a question, and what to say before and after them.
#[derive(Default)]
struct Answer {
    ids: Vec<String>,
    before: Vec<String>,
    after: Vec<String>,
    /// For a pasted error: all that it matches has ended.
    has_ended: bool,
    /// For a pasted error: nothing that it matches has a settled cause, so its own words may say more.
    is_vague: bool,
}

impl Question {
    /// Reads stdin before anything connects, since the command before the pipe may take minutes.
    pub fn read(args: &Why, flags: &Flags) -> Result<Self> {
        let target = |text: &str| text.parse().map_err(|error: String| anyhow!(error));
        let question = match &args.target[..] {
            [] => Self::Everything,
            [dash] if dash == "-" => {
                let stdin_is_taken = flags.from.as_ref().is_some_and(|path| path == "-");
                ensure!(!stdin_is_taken, "stdin cannot hold both the error and the export");
                Self::Pasted(Clues::read(&read_paste()?).into())
            }
            [one] if !one.contains(char::is_whitespace) => Self::About(target(one)?),
            [kind, name] if known_kind(kind).is_some() => {
                Self::About(target(&format!("{kind}/{name}"))?)
            }
            words => Self::Pasted(Clues::read(&words.join(" ")).into()),
        };
        Ok(match question {
            Self::Everything if args.warnings => Self::Warnings(None),
            Self::About(target) if args.warnings => Self::Warnings(Some(target)),
            question => question,
        })
    }

    /// What to read from the API server for it. Warnings rest on what only agents measure.
    pub fn wanted(&self) -> Option<Wanted> {
        let anywhere = Wanted { is_anywhere: true, ..Default::default() };
        match self {
            Self::Warnings(_) => None,
            Self::Everything => Some(anywhere),
            Self::About(target) => {
                Some(Wanted { targets: vec![target.clone()], ..Default::default() })
            }
            Self::Pasted(clues) => {
                let targets = clues.named.iter().filter_map(|clue| match clue {
                    Clue::Named(target) => Some(target.clone()),
                    Clue::Group(group) => Some(Target::new("APIService", "", group)),
                    Clue::Address(_) => None,
                });
                // The error itself says which webhook and Service it is about.
                let targets = targets.filter(|it| {
                    clues.errors.is_empty() || !matches!(&*it.kind, "Webhook" | "Service")
                });
                let (errors, clues) = (clues.errors.clone(), clues.clone());
                let quotes =
                    Box::new(move |said: &str| clues.quote(&probelight_facts::message(said)));
                Some(Wanted {
                    targets: targets.take(paste::MAX_QUERIES).collect(),
                    errors,
                    quotes: Some(quotes),
                    ..anywhere
                })
            }
        }
    }
}

fn read_paste() -> Result<String> {
    if io::stdin().is_terminal() {
        eprintln!("Paste the error, then press Enter and Ctrl-D.");
    }
    let text = input::read_text(io::stdin().lock(), MAX_PASTE_MIB).context("cannot read stdin")?;
    ensure!(
        !text.trim().is_empty(),
        "stdin is empty{HINT}most programs write errors to stderr: COMMAND 2>&1 | probelight why -"
    );
    Ok(text)
}

pub async fn run(question: Question, session: &Session) -> Result<Outcome> {
    let mut pool = Pool::new(&session.source);
    match question {
        Question::Everything => everything(session, &mut pool).await,
        Question::Warnings(target) => {
            let own = target.as_ref().map(|target| target.within(session.namespace()).namespace);
            session.source.expect_namespace(own.as_deref().or(session.named_namespace())).await?;
            let warnings = find::warnings(session, target.as_ref()).await?;
            if warnings.is_empty() {
                session.output.note("Nothing is known to be close to failing.");
            } else if session.output.json {
                warnings.iter().try_for_each(|warning| session.output.print_json(warning))?;
            } else {
                warn(session, &warnings, usize::MAX)?;
            }
            Ok(Outcome::Done)
        }
        Question::About(target) => {
            let answer = find::target(session, &mut pool, &target).await?;
            let is_open = answer.ids.iter().any(|id| pool.is_open(id));
            let shows_present = !is_open
                && (routes::explain(session, &mut pool, &target).await?
                    || present::explain(session, &target, !answer.ids.is_empty()).await?);
            if shows_present && !answer.ids.is_empty() {
                session.output.explain("\n")?;
            }
            let outcome = match answer.ids[..] {
                [] if shows_present => Outcome::Done,
                [] => nothing::on_target(session, &pool, &target).await?,
                _ => tell(session, &mut pool, answer).await?,
            };
            if !tense::is_about_the_past(session) {
                warn(session, &find::warnings(session, Some(&target)).await?, MAX_LISTED)?;
            }
            Ok(outcome)
        }
        Question::Pasted(clues) => {
            let is_eviction = present::explain_eviction(session, &clues).await?;
            let mut answer = paste::find(session, &mut pool, &clues).await?;
            if is_eviction {
                // A pod that is not ready may be why the budget has no room.
                answer.ids.retain(|id| pool.is_open(id));
                if answer.ids.is_empty() {
                    return Ok(Outcome::Done);
                }
                session.output.explain("\n")?;
            }
            // An incident follows a failed call by up to half a minute, and the error's words say much at once.
            if (answer.is_vague || answer.has_ended)
                && !clues.errors.is_empty()
                && let Some(cluster) = api_server_to_ask(session)
            {
                let present = ask_api_server(session, cluster, clues.clone(), &answer).await;
                if answer.ids.is_empty() {
                    return present;
                }
                // What the aggregator holds is still worth telling.
                if let Err(error) = present {
                    session.output.warn(&format!("the present state is not known: {error:#}"));
                }
                session.output.explain("\n")?;
            }
            if clues.is_cut {
                session.output.warn(
                    "the error is long, so only its first and last different lines were read",
                );
            }
            answer.before.extend(
                harmless::routine(&clues).iter().map(|why| format!("Harmless in itself: {why}")),
            );
            match answer.ids[..] {
                [] => nothing::on_paste(session, &clues).await,
                _ => tell(session, &mut pool, answer).await,
            }
        }
    }
}

/// Answers a pasted error from the objects as they are now.
async fn ask_api_server(
    session: &Session,
    cluster: &Cluster,
    clues: Box<Clues>,
    stored: &Answer,
) -> Result<Outcome> {
    let output = session.output;
    output.note(match stored.ids[..] {
        [] => "The aggregator has no incident for this error, or not yet.",
        _ if !stored.has_ended => "The aggregator does not know why these calls fail, so what the error itself shows comes first.",
        _ => "The aggregator has only an ended incident for this error, so the present state comes first.",
    });
    let question = Question::Pasted(clues);
    let flags = Flags { source: SourceChoice::ApiServer, ..session.flags.clone() };
    let wanted = Wanted { follows_aggregator: true, ..question.wanted().unwrap_or_default() };
    let source = Source::from_api_server(cluster, wanted, &flags, output, None).await?;
    let session = Session { source, flags, output, window: session.window.clone() };
    Box::pin(run(question, &session)).await
}

/// Present if the aggregator answers, though the user did not insist on it, and the question is about the present.
fn api_server_to_ask(session: &Session) -> Option<&Cluster> {
    let Source::Live(live) = &session.source else { return None };
    live.cluster()
        .filter(|_| session.flags.source == SourceChoice::Auto && !session.has_time_limits())
}

async fn tell(session: &Session, pool: &mut Pool<'_>, mut answer: Answer) -> Result<Outcome> {
    let output = session.output;
    pool.fetch_chains(&answer.ids).await?;
    let index = pool.index();
    let asked: Vec<_> = answer.ids.iter().filter_map(|id| index.get(id)).collect();
    let mut detailed: Vec<&Incident> = Vec::new();
    for link in asked.iter().flat_map(|incident| index.causes(incident)) {
        if detailed.iter().all(|known| known.id != link.id) {
            detailed.push(link);
        }
    }
    if output.json {
        answer.before.iter().for_each(|line| output.note(line));
        detailed.iter().try_for_each(|incident| output.print_json(&index.relinked(incident)))?;
        return Ok(Outcome::Done);
    }

    let effects = index.effects(&asked).into_iter();
    let effects = effects.filter(|effect| tense::failed_in_window(session, effect));
    let stories = index.stories(asked.iter().copied().chain(effects));
    answer.before.splice(..0, tense::preface(session, &stories));
    let is_closed = asked.iter().all(|incident| incident.closed.is_some());
    if is_closed
        && !tense::is_about_the_past(session)
        && stories.iter().any(|story| story.first().closed.is_none())
    {
        answer.before.push("Its incident is closed, but its first cause is still open.".into());
    }
    if stories.len() > 1 {
        answer.before.push(format!("There are {} separate first causes.", stories.len()));
    }
    let mut parts = vec![remarks(session, &answer.before)];
    let (told, listed) = stories.split_at(limit(session, MAX_TOLD).min(stories.len()));
    let now = session.source.now();
    parts.extend(told.iter().map(|story| terminal::story(story, &detailed, now, output.look)));
    parts.push(secrets::of(session, &detailed).await);
    parts.extend(overviews(session, listed));
    parts.push(remarks(session, &answer.after));
    parts.retain(|part| !part.is_empty());
    output.print(&parts.join("\n"))?;
    Ok(Outcome::Done)
}

/// A limit that `-o wide` lifts.
fn limit(session: &Session, most: usize) -> usize {
    if session.output.look.wide { usize::MAX } else { most }
}

fn overviews(session: &Session, stories: &[Story]) -> Vec<String> {
    let overview = |story: &Story| {
        let subject = story.first().subject();
        // With no aggregator an ID does not last from one command to the next.
        let details = match Target::new(&subject.kind, &subject.namespace, &subject.name) {
            target if session.source.snapshot().is_some() && target.kind != "Cluster" => {
                session.why(&target)
            }
            _ => session.command(&["why", &story.first().id]),
        };
        terminal::overview(story, &details, session.output.look)
    };
    let mut parts: Vec<_> = stories.iter().take(limit(session, MAX_LISTED)).map(overview).collect();
    if let more @ 1.. = stories.len() - parts.len() {
        parts.push(remarks(session, &[format!("And {more} more: -o wide lists all.")]));
    }
    parts
}

fn remarks(session: &Session, lines: &[String]) -> String {
    let mut page = Page::new(session.output.look);
    lines.iter().for_each(|line| page.paragraph(FAINT, line));
    page.finish()
}

/// What is wrong now, in every namespace unless one is named.
async fn everything(session: &Session, pool: &mut Pool<'_>) -> Result<Outcome> {
    let output = session.output;
    let named = session.flags.named_namespaces();
    session.source.expect_namespaces(&named).await?;
    // An export is about the past, and so is a window.
    let open_only = session.flags.from.is_none() && !session.has_time_limits();
    let mut ids = pool.fetch(Filter { open_only, ..session.window.clone() }).await?;
    if !named.is_empty() {
        let namespaces = named.clone();
        let own = pool.fetch(Filter { open_only, namespaces, ..session.window.clone() }).await?;
        let index = pool.index();
        let touches = |it| Target::all_in(it).any(|target| named.contains(&target.namespace));
        ids.retain(|id| index.get(id).is_some_and(touches));
        ids.extend(own);
    }
    pool.fetch_causes(&ids).await?;
    let index = pool.index();
    let mut stories = index.stories(ids.iter().filter_map(|id| index.get(id)));
    rank(&mut stories);
    let links = || stories.iter().flat_map(|story| story.links.iter().copied());

    let preface = tense::preface(session, &stories);
    if !stories.is_empty() && !preface.is_empty() && !output.json {
        output.print(&format!("{}\n", remarks(session, &preface)))?;
    }
    match &stories[..] {
        [] => nothing::anywhere(session).await?,
        _ if output.json => {
            links().try_for_each(|link| output.print_json(&index.relinked(link)))?
        }
        [only] => {
            let detailed = if output.look.wide { &only.links[..] } else { &only.links[..1] };
            let mut parts =
                vec![terminal::story(only, detailed, session.source.now(), output.look)];
            parts.push(secrets::of(session, detailed).await);
            parts.retain(|part| !part.is_empty());
            output.print(&parts.join("\n"))?;
        }
        _ => {
            let incidents = words::count(links().count(), "incident");
            let count = format!("{incidents}, from {} first causes.", stories.len());
            let parts = [vec![remarks(session, &[count])], overviews(session, &stories)].concat();
            output.print(&parts.join("\n"))?;
        }
    }
    if tense::is_about_the_past(session) {
        return Ok(Outcome::Done);
    }
    // In an outage, what has not failed yet is only counted.
    let most = if stories.is_empty() { MAX_TOLD } else { 0 };
    warn(session, &find::warnings(session, None).await?, most)?;
    Ok(Outcome::Done)
}

fn warn(session: &Session, warnings: &[Warning], most: usize) -> Result<()> {
    let output = session.output;
    let most = limit(session, most);
    for warning in warnings.iter().take(most) {
        output.explain(&format!("\n{}", terminal::warning(warning, output.look)))?;
    }
    if warnings.len() > most {
        let command = shell_command(&session.command(&["why", "--warnings"]));
        let noun = if most == 0 { "warning" } else { "more warning" };
        let more = format!("{}: {command}", words::count(warnings.len() - most, noun));
        output.explain(&format!("\n{}", remarks(session, &[more])))?;
    }
    Ok(())
}
