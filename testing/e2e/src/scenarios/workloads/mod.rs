//! Workloads that lack pods. Each answer must be the same with the agent and without.
//!
//! A near miss runs beside a real fault that began no sooner. Once that fault has an incident, the
//! near miss has had time to open one too.

mod amiss;
mod claims;
mod ordinary;
mod placement;
mod refusals;
mod slips;
mod stuck;

use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    [
        refusals::all(),
        placement::all(),
        claims::all(),
        stuck::all(),
        ordinary::all(),
        amiss::all(),
        slips::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn asking(app: App, resource: &str, amount: &str) -> App {
    app.container(json!({"resources": {"requests": {resource: amount}}}))
}

fn quota(hard: Value) -> Value {
    object("ResourceQuota", "team", json!({"spec": {"hard": hard}}))
}

/// A quota holds only once its controller has counted what is used.
async fn apply_quota(s: &Stage, hard: Value) -> Result<Object> {
    let quota = s.apply(quota(hard)).await?;
    let is_counted = async || Ok(quota.get().await?["status"]["used"].is_object().then_some(()));
    s.retry("the quota to be counted", is_counted).await?;
    Ok(quota)
}

/// Runs each minute.
fn cron_job(app: App, fields: Value) -> Value {
    let job = Value::from(app.kind("Job"));
    let spec = json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": with(spec, fields)})
}

/// Waits for a fault that takes a minute to become an incident.
async fn control(s: &Stage) -> Result<()> {
    s.apply(asking(web("control"), "cpu", "640")).await?;
    s.expect("control", "unschedulable").await.map(drop)
}
