//! `probelight wait`: follows rollouts and Jobs until they are well, or cannot become so.

mod print;
mod revision;
mod watch;

use anyhow::{Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use probelight_proto::{Duration, Timestamp};

use self::watch::{Sources, Verdict, Watch};
use crate::{
    Outcome,
    args::{Flags, SourceChoice, Wait},
    cluster::Cluster,
    output::{HINT, Output, ReaderLeft},
    source::{Live, Source},
    target::{Target, is_name},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// How many targets are read at a time.
const AT_ONCE: usize = 4;
const KINDS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"];

pub async fn run(args: Wait, flags: &Flags, output: Output) -> Result<Outcome> {
    ensure!(flags.from.is_none(), "wait follows a cluster, not an export");
    ensure!(!(args.github && output.json), "choose one of --github and -o json");
    for target in &args.target {
        ensure!(
            KINDS.contains(&&*target.kind) && is_name(&target.name) && is_name(&target.namespace),
            "cannot wait for {target}{HINT}name a deploy/NAME, sts/NAME, ds/NAME, job/NAME or pod/NAME"
        );
    }
    let named = flags.one_namespace()?;
    let cluster = Cluster::new(&flags.connection).await?;
    let namespace = named.unwrap_or_else(|| cluster.context_namespace().into());
    ensure!(is_name(&namespace), "{namespace:?} is not the name of a namespace");
    let aggregator = match flags.source {
        SourceChoice::ApiServer => None,
        SourceChoice::Auto => Live::if_answering(&cluster, flags, output).await.ok(),
        SourceChoice::Aggregator => Some(Live::if_answering(&cluster, flags, output).await?),
    };
    let sources = Sources { cluster, aggregator: aggregator.map(|live| Source::Live(live.into())) };

    let start = Timestamp::now();
    let watch = |target: &Target| Watch::new(target.within(Some(&namespace)), &args);
    let mut watches: Vec<_> = args.target.iter().map(watch).collect();
    let has_timed_out = loop {
        let looks = watches.iter_mut().map(async |watch| {
            let news = watch.look(&sources).await?;
            news.inspect(|news| print::progress(&watch.target, news, start, &args, output));
            anyhow::Ok(())
        });
        stream::iter(looks).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        let has = |verdict| watches.iter().any(|watch| watch.verdict == verdict);
        let left = start + args.timeout - Timestamp::now();
        if has(Verdict::Failed) || !has(Verdict::Waiting) {
            break false;
        } else if left <= Duration::default() {
            break true;
        }
        tokio::time::sleep(std::time::Duration::from_secs_f64(INTERVAL.min(left).as_secs_f64()))
            .await;
    };
    match print::results(&watches, has_timed_out, &args, output) {
        // The verdict stands though nobody reads the reasons.
        Err(error) if !error.is::<ReaderLeft>() => Err(error),
        _ if watches.iter().all(|watch| watch.verdict == Verdict::Complete) => Ok(Outcome::Done),
        _ => Ok(Outcome::No),
    }
}
