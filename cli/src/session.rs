//! What every command that asks a question needs: the source, the global flags and the output.

use anyhow::{Context, Result, ensure};
use probelight_facts::Selector;
use probelight_proto::v1::Filter;
use probelight_report::words;

use crate::{
    args::{Flags, Places},
    cluster::Cluster,
    output::Output,
    source::{Source, Wanted},
    target::Target,
};

pub struct Session {
    pub source: Source,
    pub flags: Flags,
    pub output: Output,
    /// `--since`, `--until` and `-l`, in every namespace.
    pub window: Filter,
}

impl Session {
    /// `wanted` is given by the commands that the API server can answer.
    pub async fn open(flags: Flags, wanted: Option<Wanted>, output: Output) -> Result<Self> {
        let selector = flags.selector.clone().unwrap_or_default();
        selector.parse::<Selector>().context("-l is not a label selector")?;
        let source = Source::open(&flags, wanted, output).await?;
        let [since, until] = [flags.since, flags.until].map(|at| Some(at?.resolve(source.now())));
        if let Some((since, until)) = since.zip(until) {
            let [from, to] = [since, until].map(words::date_time);
            ensure!(since <= until, "--since ({from}) is later than --until ({to})");
        }
        let window = Filter { selector, since, until, ..Default::default() };
        Ok(Self { source, flags, output, window })
    }

    /// The namespace that `-n` names, if it names just one.
    pub fn named_namespace(&self) -> Option<&str> {
        let [only] = &self.flags.named_namespaces()[..] else { return None };
        self.flags.namespaces.iter().map(String::as_str).find(|name| name == only)
    }

    /// The namespace of a target: that, or as in kubectl the context's. An export and `--server` have
    /// no context.
    pub fn namespace(&self) -> Option<&str> {
        let context = self.source.cluster().map(Cluster::context_namespace);
        let is_unsaid = !self.flags.all_namespaces && self.flags.named_namespaces().is_empty();
        self.named_namespace().or(context.filter(|_| is_unsaid))
    }

    /// The namespaces of a list. None means all.
    pub fn namespaces(&self) -> Vec<String> {
        self.namespace().map_or(self.flags.named_namespaces(), |only| vec![only.into()])
    }

    /// All the flags as a filter. Nodes and webhooks are in no namespace unless one is named.
    pub fn filter(&self, places: &Places) -> Filter {
        let cluster_wide = !places.node.is_empty() || !places.webhook.is_empty();
        Filter {
            namespaces: if cluster_wide {
                self.flags.named_namespaces()
            } else {
                self.namespaces()
            },
            pods: places.pod.clone(),
            nodes: places.node.clone(),
            hooks: places.webhook.clone(),
            ..self.window.clone()
        }
    }

    pub fn has_time_limits(&self) -> bool {
        self.window.since.is_some() || self.window.until.is_some()
    }

    /// The command that explains a target.
    pub fn why(&self, target: &Target) -> Vec<String> {
        let mut command = self.command(&["why", &target.to_string()]);
        if !target.namespace.is_empty() {
            command.extend(["-n".into(), target.namespace.clone()]);
        }
        command
    }

    /// A command of ours that asks the same cluster or export.
    pub fn command(&self, arguments: &[&str]) -> Vec<String> {
        let arguments = arguments.iter().map(|argument| argument.to_string());
        crate::program().into_iter().chain(arguments).chain(self.flags.of_source()).collect()
    }
}

/// " in namespace shop", or nothing for all.
pub fn in_namespaces(namespaces: &[String]) -> String {
    match namespaces {
        [] => String::new(),
        [only] => format!(" in namespace {only}"),
        several => format!(" in namespaces {}", words::list(several, 5)),
    }
}
