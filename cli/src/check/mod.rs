//! `probelight check`: faults that the objects alone show, in files or in a cluster.

mod accept;
mod document;
mod files;
mod inventory;
mod kinds;
mod listing;
mod policy;
mod print;
mod probe_fields;
mod prune;

use anyhow::{Result, bail, ensure};
use probelight_diagnosis::lint::{self, Severity};
use probelight_facts::Selector;
use probelight_proto::Timestamp;

use self::{accept::Accepted, inventory::Inventory, print::Report};
use crate::{
    Outcome,
    args::{Check, Flags},
    output::{HINT, Output},
};

pub async fn run(args: Check, flags: &Flags, output: Output) -> Result<Outcome> {
    ensure!(flags.from.is_none(), "check reads manifests or a cluster, not an export");
    ensure!(!(args.github && output.json), "choose one of --github and -o json");
    let accepted = Accepted::parse(&args.accept)?;
    let selector: Selector = flags.selector.as_deref().unwrap_or_default().parse()?;
    let namespace = flags.one_namespace()?;
    let namespace = namespace.as_deref();
    let mut inventory = Inventory::new(namespace.unwrap_or_default());
    let mut paths = [args.paths, args.filename].concat();
    let names_cluster = flags.connection.context.is_some() || flags.connection.kubeconfig.is_some();
    if paths.is_empty() && !names_cluster && files::stdin_has_data(output) {
        paths.push("-".into());
    }
    let place = match paths[..] {
        [] => listing::read(&flags.connection, namespace, &mut inventory, output).await?,
        _ => files::read(&paths, &args.exclude, &mut inventory, output)?,
    };
    inventory.input_errors.iter().for_each(|error| output.error(error));
    if inventory.seen == 0 && inventory.input_errors.is_empty() {
        bail!(
            "found no Kubernetes object in {place}{HINT}for a chart: helm template CHART | probelight check -"
        );
    }

    inventory.link();
    let mut findings = lint::check(&inventory.objects, Timestamp::now());
    findings.append(&mut inventory.own_findings);
    for finding in findings.iter_mut().filter(|it| it.severity == Severity::Error) {
        let doubt = match finding.place {
            _ if inventory.may_be_mended(&finding.place) => "this folder is rendered",
            lint::Place::Selector(_) if inventory.lacks_workload => "every workload can be read",
            _ => continue,
        };
        finding.severity = Severity::Warning;
        finding.summary += &format!(" That may differ once {doubt}.");
    }
    findings.retain(|finding| match finding.place {
        lint::Place::Container(at, ..) => {
            selector.matches(&inventory.objects.workloads[at].pod.labels)
        }
        _ => selector.is_empty(),
    });
    let found = findings.len();
    findings.retain(|it| !accepted.has(it) && !inventory.accepted(&it.place).has(it));
    let report = Report { place, accepted: found - findings.len(), for_github: args.github };
    print::findings(&findings, &inventory, &report, output).or_else(|error| {
        // The verdict stands though nobody reads the reasons.
        if error.is::<crate::output::ReaderLeft>() { Ok(()) } else { Err(error) }
    })?;
    ensure!(inventory.input_errors.is_empty(), "some of the input was not checked");
    let fails = findings.iter().any(|finding| args.strict || finding.severity == Severity::Error);
    Ok(if fails { Outcome::No } else { Outcome::Done })
}
