//! A pod, a workload, a claim or a budget with no open incident: how it is now, and what is amiss.

use anyhow::Result;
use probelight_report::terminal::{Page, STRONG};

use super::{clues::Clues, find::sightings, nothing};
use crate::{
    amiss::{self, Report, budgets},
    cluster::Cluster,
    session::Session,
    source::Present,
    target::{Target, is_name},
};

fn cluster_to_ask(session: &Session) -> Option<&Cluster> {
    session.source.cluster().filter(|_| !session.has_time_limits())
}

/// Prints nothing, and returns false, for another kind of target, for one that does not exist, and where
/// the present is not asked about or there is no API server to ask.
pub(super) async fn explain(session: &Session, asked: &Target, has_past: bool) -> Result<bool> {
    let target = &asked.within(session.namespace());
    let Some(cluster) = cluster_to_ask(session).filter(|_| is_name(&target.namespace)) else {
        return Ok(false);
    };
    if target.kind == "PodDisruptionBudget" {
        let Some(report) = budgets::within(cluster, &target.namespace, Some(&target.name)).await
        else {
            return Ok(false);
        };
        return tell_of_budgets(
            session,
            &report,
            &format!("No eviction is held up by {}.", target.describe()),
        )
        .map(|()| true);
    }
    if !Present::can_read(target) {
        return Ok(false);
    }
    nothing::expect_whole(session)?;
    let present = match Present::read(cluster, target).await {
        Ok(Some(present)) => present,
        Ok(None) => return Ok(false),
        Err(error) => {
            session.output.warn(&format!("its present state is not known: {error:#}"));
            return Ok(false);
        }
    };
    let own = Target::of(&present.object);
    let seen = sightings(session, &own).await?;
    let report = amiss::find(cluster, &present, &seen).await;

    let (name, state) = (own.describe(), &report.state);
    let no = if has_past { "No open incident" } else { "No incident" };
    let headline = match (report.is_lacking, report.items.is_empty()) {
        (true, _) if has_past => format!("{name} {state}. No incident is open for that."),
        (true, _) => format!("{name} {state}. No incident is open for that."),
        (false, true) => {
            format!(
                "{no} on {name}. It {state}, and nothing {}.",
                if has_past { "is seen to be amiss now" } else { "was seen to be amiss" }
            )
        }
        (false, false) => format!("{no} on {name}. It {state}. This was seen:"),
    };
    let mut page = Page::new(session.output.look);
    page.paragraph(STRONG, &headline);
    page.gap();
    report.write_items(&mut page);
    page.field("Not seen", &report.not_seen);
    nothing::watchers(session, present.pods.iter().map(|facts| &facts.pod), &mut page).await?;
    session.output.explain(&page.finish())?;
    Ok(true)
}

/// Returns false, having printed nothing, unless the error is that of a refused eviction.
pub(super) async fn explain_eviction(session: &Session, clues: &Clues) -> Result<bool> {
    let Some((cluster, pods)) = cluster_to_ask(session).zip(clues.refused_evictions.as_ref())
    else {
        return Ok(false);
    };
    let mut report = Report::default();
    let mut has_found_a_pod = false;
    for pod in pods.iter().map(|pod| pod.within(session.namespace())).filter(Present::can_read) {
        if let Some(present) = Present::read(cluster, &pod).await? {
            has_found_a_pod = true;
            let mut own = budgets::of_pods(cluster, &present).await;
            own.items.retain(|new| report.items.iter().all(|known| known.lines != new.lines));
            report.add(own);
        }
    }
    if !has_found_a_pod {
        let namespace = session.named_namespace().filter(|name| is_name(name)).unwrap_or_default();
        report = budgets::within(cluster, namespace, None).await.unwrap_or_default();
        let unknown = "The error names no pod that exists, so it is not known which budget it met.";
        report.not_seen.extend((report.items.len() > 1).then(|| unknown.into()));
    }
    tell_of_budgets(
        session,
        &report,
        "A disruption budget refused that eviction, but none was seen to lack room now.",
    )?;
    Ok(true)
}

fn tell_of_budgets(session: &Session, report: &Report, if_none: &str) -> Result<()> {
    let mut page = Page::new(session.output.look);
    let headline = match (&report.items[..], &report.not_seen[..]) {
        ([], []) => if_none,
        ([], _) => "Whether a disruption budget blocks evictions is not known.",
        _ => "A disruption budget blocks evictions.",
    };
    page.paragraph(STRONG, headline);
    page.gap();
    report.write_items(&mut page);
    page.field("Not seen", &report.not_seen);
    session.output.explain(&page.finish())
}
