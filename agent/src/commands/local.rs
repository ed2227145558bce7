//! `probelight-agent trace` and `export`, for a node that is on its own.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail};
use probelight_proto::{
    Timestamp,
    v1::{Event, ExportHeader, event::Detail},
};
use probelight_report::{event::line, export};

use super::{NodeArgs, duration, interrupted};
use crate::tracer::{STEP, Tracer};

/// Bounds what `export --trace-for` holds until it writes.
const MAX_TRACED_EVENTS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Trace {
    #[command(flatten)]
    node: NodeArgs,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long = "for", value_parser = duration, value_name = "TIME")]
    length: Option<Duration>,
    /// A line of text for each failure, or every event as JSON.
    #[arg(long, short, default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    node: NodeArgs,
    /// Trace for this long, in place of reading the spool. For a node where no agent has run.
    #[arg(long, value_parser = duration, value_name = "TIME")]
    trace_for: Option<Duration>,
    /// Write here, in place of standard output.
    #[arg(long)]
    file: Option<PathBuf>,
}

/// Traces with the facts that an agent last left on disk, if any.
async fn trace(
    node: &NodeArgs,
    length: Option<Duration>,
    mut take: impl FnMut(Event) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut interrupted = pin!(interrupted()?);
    let mut tracer = Tracer::start(node.options())?;
    tracer.set_watch_list(&probelight_uplink::spool::load_watch_list(&node.state_dir));
    let (name, began, run) = (node.node_name(), Instant::now(), Timestamp::now().seconds);
    eprintln!("Tracing node {name}; Ctrl-C ends it.");
    let mut count = 0;
    let mut take_all = |events: Vec<Event>| {
        events.into_iter().try_for_each(|event| {
            count += 1;
            take(Event { id: format!("{name}/trace-{run}/{count}"), node: name.clone(), ..event })
        })
    };
    while length.is_none_or(|length| began.elapsed() < length) {
        take_all(tracer.step())?;
        if tokio::time::timeout(STEP, &mut interrupted).await.is_ok() {
            break;
        }
    }
    Ok(take_all(tracer.finish())?)
}

/// Sets an event's namespace, which is otherwise the aggregator's job.
fn with_namespace(event: Event) -> Event {
    Event { namespace: event.home_namespace().to_owned(), ..event }
}

impl Trace {
    pub async fn execute(self) -> anyhow::Result<()> {
        let print = |event| {
            let event = with_namespace(event);
            let text = match &event.detail {
                _ if self.output == Output::Json => serde_json::to_string(&event)?,
                Some(Detail::Summary(_) | Detail::ListenerChange(_)) => return Ok(()),
                Some(Detail::Recovery(recovery)) if recovery.failures == 0 => return Ok(()),
                _ => line(&event),
            };
            writeln!(io::stdout(), "{text}")
        };
        let is_closed_pipe = |error: &anyhow::Error| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        };
        trace(&self.node, self.length, print)
            .await
            .or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    }
}

impl Export {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut events = self.events().await?.peekable();
        if events.peek().is_none() {
            bail!(
                "no agent has left events in {}; `--trace-for 60s` watches the node itself",
                self.node.state_dir.display()
            );
        }
        let out: Box<dyn Write> = match &self.file {
            Some(path) => Box::new(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            ),
            None => Box::new(io::stdout()),
        };
        let header = ExportHeader {
            node: self.node.node_name(),
            ..export::header("probelight-agent", Timestamp::now())
        };
        let mut writer = export::Writer::new(BufWriter::new(out), header)?;
        for mut event in events.map(with_namespace) {
            if self.node.no_log_lines {
                event.withhold_log_lines();
            }
            writer.event(event)?;
        }
        writer.finish()?;
        Ok(())
    }

    async fn events(&self) -> anyhow::Result<Box<dyn Iterator<Item = Event>>> {
        if self.trace_for.is_none() {
            return match probelight_uplink::read_spool(&self.node.state_dir) {
                Ok(events) => Ok(Box::new(events)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Ok(Box::new(std::iter::empty()))
                }
                Err(error) => Err(error)
                    .context(format!("cannot read the spool in {}", self.node.state_dir.display())),
            };
        }
        let (mut events, mut left_out) = (Vec::new(), 0);
        let keep = |event| {
            if events.len() < MAX_TRACED_EVENTS {
                events.push(event)
            } else {
                left_out += 1
            }
            Ok(())
        };
        trace(&self.node, self.trace_for, keep).await?;
        if left_out > 0 {
            tracing::warn!("the last {left_out} events were left out; trace for a shorter time");
        }
        Ok(Box::new(events.into_iter()))
    }
}
