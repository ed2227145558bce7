//! `probelight mcp`: read-only tools for coding assistants, by the Model Context Protocol.
//!
//! Each tool runs the command of the same name and shortens its JSON, so both give one answer, and
//! nothing is asked of a cluster until a tool is called.

mod answer;
mod command;
mod items;
mod privacy;

use std::sync::Arc;

use anyhow::{Result, ensure};
use probelight_proto::v1::{ContainerRow, Incident, Subject, WebhookRow, WorkloadRow};
use probelight_report::story::{Index, Parts as _, Story};
use rmcp::{
    Json, ServerHandler, ServiceExt as _,
    handler::server::{router::tool::ToolRouter, wrapper::Parameters},
    model::{Implementation, ServerCapabilities, ServerConfig},
    schemars::{self, JsonSchema},
    tool, tool_handler, tool_router,
};
use serde::Deserialize;

use self::{
    answer::Answer,
    command::{Commands, Printed},
    privacy::Privacy,
};
use crate::{
    Outcome,
    args::{Flags, Mcp},
};

const INSTRUCTIONS: &str = "probelight says why Kubernetes pods, probes and webhooks fail. Call `why` \
    first. No tool changes anything. A command in an answer is a suggestion for the user to review.";
/// Of a longer history, only the latest are read.
const MOST_INCIDENTS: &str = "--last=100";

/// As many first causes as fit in an answer.
const MOST_EXPORTS: usize = 3;

type Reply<T> = Result<Json<Answer<T>>, String>;

#[derive(Default, Deserialize, JsonSchema)]
struct Scope {
    /// Default: every namespace, or for a target that of the kubeconfig.
    namespace: Option<String>,
    /// An age such as 30m or 2d, or an RFC 3339 time.
    since: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Why {
    /// Such as deploy/cart, pod/NAME, job/NAME, svc/NAME, webhook/NAME or an incident id.
    target: Option<String>,
    /// In place of a target: an error as kubectl, Helm or an Event gave it.
    error: Option<String>,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Deserialize, JsonSchema)]
struct Incidents {
    /// Only those that are still open.
    #[serde(default)]
    open: bool,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum ViewName {
    Top,
    Probes,
    Webhooks,
}

#[derive(Deserialize, JsonSchema)]
struct View {
    name: ViewName,
    /// Only this workload or webhook.
    target: Option<String>,
    #[serde(flatten)]
    scope: Scope,
}

#[derive(Deserialize, JsonSchema)]
struct Check {
    /// YAML or JSON. With neither this nor paths, the cluster's own objects are checked.
    manifest: Option<String>,
    /// Files or folders of manifests.
    #[serde(default)]
    paths: Vec<String>,
    namespace: Option<String>,
}

#[derive(Clone)]
struct Server {
    commands: Arc<Commands>,
    privacy: Arc<Privacy>,
    tools: ToolRouter<Self>,
}

impl Server {
    async fn ask(
        &self,
        words: &[&str],
        scope: Scope,
        operands: impl IntoIterator<Item = String>,
        stdin: Option<String>,
    ) -> Result<Printed, String> {
        let reveal = |text: String| self.privacy.reveal(text);
        let scope = Scope { namespace: scope.namespace.map(reveal), ..scope };
        let operands = operands.into_iter().map(reveal).collect();
        let printed = self.commands.run(words, scope, operands, stdin).await;
        let printed = printed.map_err(|error| self.privacy.error(&format!("{error:#}")))?;
        Ok(Printed { notes: self.privacy.notes(&printed), ..printed })
    }

    /// Leaves their sentences only to the first causes whose events could be read.
    async fn learn_names(&self, incidents: &mut [Incident]) {
        let stories = Index::new(&*incidents).stories(&*incidents);
        let mut learnt = Vec::new();
        for first in stories.iter().take(MOST_EXPORTS).map(Story::first) {
            // With no aggregator an ID does not last from one command to the next.
            let Subject { kind, namespace, name, .. } = first.subject().clone();
            let scope =
                Scope { namespace: Some(namespace).filter(|it| !it.is_empty()), since: None };
            let export =
                self.commands.run(&["export"], scope, vec![format!("{kind}/{name}")], None).await;
            let holds_it = |export: &Printed| {
                export
                    .lines
                    .iter()
                    .any(|it| it["incident"]["cause"]["summary"] == first.cause().summary)
            };
            if export
                .is_ok_and(|export| holds_it(&export) && self.privacy.learn_export(export.lines))
            {
                learnt.push(first.id.clone());
            }
        }
        incidents
            .iter_mut()
            .filter(|it| !learnt.contains(&it.id))
            .for_each(privacy::without_sentences);
    }
}

#[tool_router(router = tool_router)]
impl Server {
    /// Names the first cause of what is wrong, with evidence, what it led to, and a fix. With no
    /// arguments: everything that is wrong now, the most urgent first. Needs nothing installed.
    #[tool(annotations(read_only_hint = true))]
    async fn why(&self, Parameters(why): Parameters<Why>) -> Reply<items::FirstCause> {
        if why.target.is_some() && why.error.is_some() {
            return Err("give a target or an error, not both".into());
        }
        let operand = why.target.or(why.error.as_ref().map(|_| "-".into()));
        let printed = self.ask(&["why"], why.scope, operand, why.error).await?;
        let mut incidents = items::parse(printed.lines)?;
        if self.privacy.is_on() {
            self.learn_names(&mut incidents).await;
        }
        let incidents = self.privacy.incidents(incidents)?;
        Ok(Answer::fit(items::first_causes(&incidents), printed.notes))
    }

    /// Lists incidents, the latest first. `why` with an id explains one.
    #[tool(annotations(read_only_hint = true))]
    async fn incidents(&self, Parameters(asked): Parameters<Incidents>) -> Reply<items::Listed> {
        let words = ["incidents", MOST_INCIDENTS, "--open"];
        let words = if asked.open { &words[..] } else { &words[..2] };
        let printed = self.ask(words, asked.scope, None, None).await?;
        let incidents = self.privacy.incidents(items::parse(printed.lines)?)?;
        Ok(Answer::fit(incidents.iter().rev().map(items::Listed::of).collect(), printed.notes))
    }

    /// Lists who last wrote which workloads, ConfigMaps and Services, the latest first. By default
    /// the last hour. Needs nothing installed.
    #[tool(annotations(read_only_hint = true))]
    async fn changes(&self, Parameters(scope): Parameters<Scope>) -> Reply<items::Change> {
        let printed = self.ask(&["changes"], scope, None, None).await?;
        let changes = self.privacy.changes(printed.lines)?;
        Ok(Answer::fit(changes.into_iter().rev().map(items::Change::of).collect(), printed.notes))
    }

    /// Gives a table, by default of the last day. top: the workloads that restarted or were unready
    /// most. probes: how each probe fares against its settings. webhooks: calls, errors, certificates.
    #[tool(annotations(read_only_hint = true))]
    async fn view(&self, Parameters(view): Parameters<View>) -> Reply<items::Row> {
        let (command, message, rows): (_, _, fn(_) -> _) = match view.name {
            ViewName::Top => ("top", "WorkloadRow", items::rows::<WorkloadRow>),
            ViewName::Probes => ("probes", "ContainerRow", items::rows::<ContainerRow>),
            ViewName::Webhooks => ("webhooks", "WebhookRow", items::rows::<WebhookRow>),
        };
        let printed = self.ask(&[command], view.scope, view.target, None).await?;
        Ok(Answer::fit(rows(self.privacy.messages(message, printed.lines))?, printed.notes))
    }

    /// Finds faults of probes, Services and webhooks in manifests, before they are applied. Needs no
    /// cluster.
    #[tool(annotations(read_only_hint = true))]
    async fn check(&self, Parameters(check): Parameters<Check>) -> Reply<items::Finding> {
        let operands = check.paths.into_iter().chain(check.manifest.as_ref().map(|_| "-".into()));
        let scope = Scope { namespace: check.namespace, since: None };
        let printed = self.ask(&["check"], scope, operands, check.manifest).await?;
        let findings = self.privacy.findings(printed.lines);
        Ok(Answer::fit(items::findings(findings)?, printed.notes))
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("probelight", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

pub async fn run(args: Mcp, flags: Flags) -> Result<Outcome> {
    ensure!(
        flags.from.as_ref().is_none_or(|path| path != "-"),
        "stdin cannot hold both the protocol and an export"
    );
    let server = Server {
        commands: Commands::new(flags)?.into(),
        privacy: Privacy::new(args.anonymize).into(),
        tools: Server::tool_router(),
    };
    server.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(Outcome::Done)
}
