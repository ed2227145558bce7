//! What a scenario can ask of probelight.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, GetStatusResponse, Incident, event::Detail},
};
use serde_json::{Value, json};

use super::{
    Stage,
    incident::Answer,
    programs,
    without_agent::{self, Reach, WithoutAgent},
    world::Namespaces,
};

/// Whether this status, in JSON, shows every node's agent as connected and lately heard.
pub fn all_are_heard(status: &str) -> Result<bool> {
    let nodes = serde_json::from_str::<GetStatusResponse>(status)?.nodes;
    let lately = Some(Timestamp::now() - Duration::from_secs(12));
    Ok(!nodes.is_empty() && nodes.iter().all(|node| node.connected && node.last_heard > lately))
}

impl Stage {
    /// Waits for an incident with this cause on the subject of this name.
    ///
    /// The scenario fails if its namespace ever shows a cause that it did not expect or allow.
    /// `unknown` passes on the way to an expected cause.
    pub async fn expect(&self, subject: &str, code: &str) -> Result<Incident> {
        self.expect_that(subject, code, "", |_| true).await
    }

    /// The same, and waits for a revision that passes the test.
    pub async fn expect_that(
        &self,
        subject: &str,
        code: &str,
        what: &str,
        test: impl Fn(&Incident) -> bool,
    ) -> Result<Incident> {
        self.allow(subject, code);
        let find = |all: &Namespaces| {
            let seen = [self.namespace.as_str(), ""].into_iter().filter_map(|name| all.get(name));
            seen.flat_map(|seen| seen.incidents())
                .find(|found| found.about() == subject && found.code() == code && test(found))
                .cloned()
        };
        let incident = self.until_anywhere(&format!("{code} on {subject} {what}"), find).await?;
        self.notes.borrow_mut().found(&incident);
        let lacks = self.notes.borrow_mut().without_agent.as_mut().is_some_and(|it| {
            it.expected.insert((subject.into(), code.into()));
            it.lacks(subject, code)
        });
        if lacks {
            self.ask_without_agent().await;
        }
        Ok(incident)
    }

    /// The agent answers within a second, and Kubernetes shows a fault later. Asks until it has caught up.
    pub(super) async fn keep_asking_without_agent(&self) {
        let has_all = async || {
            self.ask_without_agent().await;
            let reach = self.notes.borrow().without_agent.as_ref().map(WithoutAgent::reach);
            Ok((reach >= Some(Reach::Cause)).then_some(()))
        };
        tokio::time::timeout(without_agent::PATIENCE, self.retry("Kubernetes", has_all)).await.ok();
    }

    /// Asks about the namespace, and pastes a webhook's error. Where the API server is down, that is no answer.
    pub(super) async fn ask_without_agent(&self) {
        let why = ["why", "--source=api-server", "--since=1h", "-n", &self.namespace];
        let mut answers = self.incidents_from(&why).await.unwrap_or_default();
        let said = self.notes.borrow().kubernetes_said.clone().unwrap_or_default();
        let still_fails = self
            .world
            .seen
            .borrow()
            .get(&self.namespace)
            .is_some_and(|seen| seen.incidents().any(|it| it.closed.is_none()));
        if still_fails && said.contains("webhook") {
            let pasted = self.incidents_from(&[&why[..], &[&said]].concat()).await;
            answers.extend(pasted.unwrap_or_default());
        }
        // A node's incident may be another scenario's.
        answers.retain(|it| {
            it.subject.as_ref().is_some_and(|on| {
                !on.namespace.is_empty()
                    || self.notes.borrow().allowed.iter().any(|(name, _)| *name == on.name)
            })
        });
        self.notes
            .borrow_mut()
            .without_agent
            .iter_mut()
            .for_each(|it| it.answers.append(&mut answers));
    }

    /// The flag that makes the CLI a user who may only view this namespace, and so finds no aggregator.
    pub async fn as_tenant(&self) -> Result<String> {
        self.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "tenant"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": self.namespace}],
        }))
        .await?;
        let mut config: Value =
            serde_json::from_str(&fs::read_to_string(env::var("KUBECONFIG")?)?)?;
        config["users"][0]["user"] =
            json!({"token": self.kubectl(&["create", "token", "default"]).await?.trim()});
        config["contexts"][0]["context"]["namespace"] = self.namespace.as_str().into();
        let file = format!("{}/{}.kubeconfig", env::var("PROBELIGHT_LAB")?, self.namespace);
        fs::write(&file, config.to_string())?;
        let flag = format!("--kubeconfig={file}");
        self.retry("the tenant's rights", async || {
            self.kubectl(&[&flag, "get", "pods"]).await.map(Some)
        })
        .await?;
        Ok(flag)
    }

    /// Checks that an error gets these words with no aggregator: as an administrator, and as a tenant.
    pub async fn paste_without_agent(&self, error: &str, words: &[&str]) -> Result<()> {
        let words = [words, &["The agent would add"]].concat();
        self.paste_with(&["--source=api-server"], error, &words).await?;
        self.paste_with(
            &[&self.as_tenant().await?],
            error,
            &[&words[..], &["You may not list"]].concat(),
        )
        .await
        .map(drop)
    }

    /// As [`Self::expect`], and waits until the incident's text holds all these words.
    pub async fn expect_saying(
        &self,
        subject: &str,
        code: &str,
        words: &[&str],
    ) -> Result<Incident> {
        let says = |incident: &Incident| words.iter().all(|words| incident.mentions(words));
        self.expect_that(subject, code, &format!("to mention {words:?}"), says).await
    }

    /// As [`Self::expect_saying`], with this reason.
    pub async fn expect_for(
        &self,
        subject: &str,
        (code, reason): (&str, &str),
        words: &[&str],
    ) -> Result<Incident> {
        let is_it =
            |it: &Incident| it.reason() == reason && words.iter().all(|words| it.mentions(words));
        self.expect_that(subject, code, &format!("for {reason}, with {words:?}"), is_it).await
    }

    /// As [`Self::expect_for`], and the API server alone must give the same cause in the same words.
    pub async fn expect_also_without_agent(
        &self,
        target: &str,
        cause: (&str, &str),
        words: &[&str],
    ) -> Result<Incident> {
        let subject = target.rsplit('/').next().unwrap_or_default();
        let incident = self.expect_for(subject, cause, words).await?;
        let ask = ["why", target, "--source=api-server", "-n", &self.namespace];
        let is_same = async || {
            let answers = self.incidents_from(&ask).await?;
            let same = answers.iter().find(|answer| (answer.code(), answer.reason()) == cause);
            let same = same.with_context(|| {
                format!("it answered {:?}", Vec::from_iter(answers.iter().map(|it| &it.cause)))
            })?;
            ensure!(words.iter().all(|words| same.mentions(words)), "it answered {same:?}");
            Ok(Some(()))
        };
        self.retry(&format!("the same answer on {target} with no agent"), is_same).await?;
        Ok(incident)
    }

    /// Waits until `why TARGET` prints all these words, with the aggregator and then without.
    pub async fn shows(&self, target: &str, words: &[&str]) -> Result<String> {
        self.shows_from("api-server", target, words).await?;
        self.shows_from("auto", target, words).await
    }

    pub async fn shows_from(&self, source: &str, target: &str, words: &[&str]) -> Result<String> {
        let has_all = async || {
            let answer = self.probelight(&["why", target, "--source", source]).await?;
            ensure!(words.iter().all(|words| answer.contains(words)), "it answered:\n{answer}");
            Ok(Some(answer))
        };
        let answer = self.retry(&format!("{words:?} from {source}"), has_all).await?;
        self.notes.borrow_mut().shown = Some((format!("why {target}"), answer.clone()));
        Ok(answer)
    }

    /// As [`Self::expect`], and waits until the incident is linked to its cause.
    pub async fn expect_caused(
        &self,
        subject: &str,
        code: &str,
        by: &Incident,
    ) -> Result<Incident> {
        let what = format!("to be caused by {} on {}", by.code(), by.about());
        self.expect_that(subject, code, &what, |incident| incident.caused_by == by.id).await
    }

    /// Marks a cause as true, without waiting for it.
    pub fn allow(&self, subject: &str, code: &str) {
        self.notes.borrow_mut().allowed.insert((subject.into(), code.into()));
    }

    /// For a scenario that judges the causes itself.
    pub fn allow_any_cause(&self) {
        self.notes.borrow_mut().allows_any = true;
    }

    /// The incidents that a command of probelight's prints.
    pub async fn incidents_from(&self, command: &[&str]) -> Result<Vec<Incident>> {
        let printed = programs::probelight(&[command, &["-o", "json"]].concat()).await?;
        printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    pub async fn closed(&self, incident: &Incident) -> Result<Incident> {
        let closed = |latest: &Incident| latest.id == incident.id && latest.closed.is_some();
        self.expect_that(incident.about(), incident.code(), "to close", closed).await
    }

    /// Waits for one of probelight's events in this namespace.
    pub async fn event(&self, what: &str, test: impl Fn(&Event) -> bool) -> Result<Event> {
        self.until(what, |seen| seen.events.iter().find(|event| test(event)).cloned()).await
    }

    /// Waits for a summary of dials that begins after now. By then whatever went before has been
    /// diagnosed, so that having no incident means something. Dials must be going on.
    pub async fn settled(&self) -> Result<()> {
        let now = Timestamp::now();
        let later = |event: &Event| {
            matches!(&event.detail, Some(Detail::Summary(summary))
                if event.at() - summary.interval.unwrap_or_default() > now)
        };
        self.event("a later summary", later).await.map(drop)
    }

    pub async fn probelight(&self, arguments: &[&str]) -> Result<String> {
        programs::probelight(&[arguments, &["-n", &self.namespace]].concat()).await
    }

    /// Waits until the aggregator has had a recent heartbeat from every node.
    pub async fn agents_are_heard(&self) -> Result<()> {
        let heard = async || {
            Ok(all_are_heard(&self.probelight(&["status", "-o", "json"]).await?)?.then_some(()))
        };
        self.retry("every agent to be heard", heard).await
    }

    /// What `probelight why TARGET` prints. `demo` shows the last one.
    pub async fn why(&self, target: &str) -> Result<String> {
        let answer = self.probelight(&["why", target]).await?;
        self.notes.borrow_mut().shown = Some((format!("why {target}"), answer.clone()));
        Ok(answer)
    }

    /// Checks that `probelight why -`, given this error and nothing else, prints all these words.
    pub async fn paste(&self, error: &str, words: &[&str]) -> Result<String> {
        self.paste_with(&[], error, words).await
    }

    pub async fn paste_with(&self, flags: &[&str], error: &str, words: &[&str]) -> Result<String> {
        let answer = programs::run("probelight", &[&["why", "-"], flags].concat(), error).await?;
        let flat = answer.split_whitespace().collect::<Vec<_>>().join(" ");
        for words in words {
            ensure!(flat.contains(words), "the answer to {error:?} lacks {words:?}:\n{answer}");
        }
        self.notes.borrow_mut().shown = Some(("why -".into(), answer.clone()));
        Ok(answer)
    }

    /// Runs a command that probelight printed: an incident's fix or its mitigation.
    /// A kept scenario ends in place of that.
    pub async fn carry_out(&self, fix: Option<&probelight_proto::v1::Fix>) -> Result<()> {
        self.stop_if_kept()?;
        let command = fix.and_then(|fix| fix.command.split_first());
        let (program, arguments) = command.context("the incident gives no command")?;
        self.notes.borrow_mut().carried_out.extend(fix.map(|fix| fix.command.clone()));
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        programs::run(program, &arguments, "").await.map(drop)
    }
}
