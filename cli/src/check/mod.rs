//! `probelight check`: faults that the objects alone show, in files or in a cluster.

mod document;
mod files;
mod inventory;
mod kinds;
mod listing;
mod print;
mod prune;

use anyhow::{Result, bail, ensure};
use probelight_diagnosis::lint::{self, Severity};
use probelight_facts::Selector;
use probelight_proto::Timestamp;

use self::inventory::Inventory;
use crate::{
    Outcome,
    args::{Check, Flags},
    output::{HINT, Output},
};

pub async fn run(args: Check, flags: &Flags, output: Output) -> Result<Outcome> {
    ensure!(flags.from.is_none(), "check reads manifests or a cluster, not an export");
    let selector: Selector = flags.selector.as_deref().unwrap_or_default().parse()?;
    let namespace = flags.namespace.as_deref().filter(|_| !flags.all_namespaces);
    let mut inventory = Inventory::new(namespace.unwrap_or_default());
    let mut paths = [args.paths, args.filename].concat();
    let names_cluster = flags.connection.context.is_some() || flags.connection.kubeconfig.is_some();
    if paths.is_empty() && !names_cluster && files::stdin_has_data(output) {
        paths.push("-".into());
    }
    let place = match paths[..] {
        [] => listing::read(&flags.connection, namespace, &mut inventory, output).await?,
        _ => files::read(&paths, &mut inventory, output),
    };
    inventory.problems.iter().for_each(|problem| output.error(problem));
    if inventory.seen == 0 && inventory.problems.is_empty() {
        bail!(
            "found no Kubernetes object in {place}{HINT}for a chart: helm template CHART | probelight check -"
        );
    }

    inventory.link();
    let mut findings = lint::check(&inventory.objects, Timestamp::now());
    findings.retain(|finding| match finding.place {
        lint::Place::Container(at, ..) => {
            selector.matches(&inventory.objects.workloads[at].pod.labels)
        }
        _ => selector.is_empty(),
    });
    print::findings(&findings, &inventory, &place, output).or_else(|error| {
        // The verdict stands though nobody reads the reasons.
        if error.is::<crate::output::ReaderLeft>() { Ok(()) } else { Err(error) }
    })?;
    ensure!(inventory.problems.is_empty(), "some of the input was not checked");
    let fails = findings.iter().any(|finding| args.strict || finding.severity == Severity::Error);
    Ok(if fails { Outcome::No } else { Outcome::Done })
}
