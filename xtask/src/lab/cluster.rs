//! Bringing the cluster up and down.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::daemons::{API_SERVER, Daemon, Extras, Service};
use super::makeup::{self, Part};
use super::node::{NODES, Node, kubectl};
use super::state::{self, Flag};
use super::{cgroups, config, deploy, network};
use crate::image::Image;
use crate::process::{Run, in_parallel, wait_until};
use crate::{files, paths, progress};

/// Marks the node that the lab's chart values keep the agent off.
const MANAGED_LABEL: &str = "lab.local/managed";

pub fn is_up() -> bool {
    Flag::Complete.is_set() && NODES.iter().all(|node| node.init_pid().is_some())
}

/// Starts a lab, or the stopped daemons of the one that runs. Says whether the lab is new.
pub fn up(parts: &[Part]) -> Result<bool> {
    let _lock = state::lock()?;
    if is_up() {
        // Its nodes run that checkout's tools, and show that checkout's programs.
        let owner = files::read(state::owner_record())?;
        ensure!(
            paths::root() == Path::new(&owner),
            "the lab that is up belongs to the checkout {owner}; `cargo xtask lab down` removes it"
        );
        ensure!(
            parts.is_empty() || parts == makeup::current(),
            "the lab that is up has other parts; `cargo xtask lab down` removes it"
        );
        return start_daemons(&NODES).map(|()| false);
    }
    if cgroups::Cgroup::lab().exists() || !files::list(&state::folder()).is_empty() {
        progress::step("removing what an earlier lab left behind", || {
            cgroups::destroy_lab()?;
            files::list(&state::folder()).iter().try_for_each(|path| files::remove(path))
        })?;
    }
    match progress::step("starting the lab", || makeup::set(parts).and_then(|()| create())) {
        Ok(()) => Ok(true),
        Err(error) => remove().and(Err(error)),
    }
}

fn create() -> Result<()> {
    files::write(state::owner_record(), paths::root().as_os_str().as_encoded_bytes())?;
    cgroups::create_lab()?;
    config::write_credentials()?;
    for node in NODES {
        config::write_node(node)?;
        node.boot()?;
    }
    network::connect()?;
    start_daemons(&NODES)?;
    deploy::load(Image::Pause)?;
    kubectl(["create", "-f", "-"])?.feed(&config::storage()?.to_string())?;
    wait_until_ready()?;
    Flag::Complete.set(true)
}

fn start_daemons(nodes: &[Node]) -> Result<()> {
    let services: Vec<_> = nodes.iter().flat_map(|&node| Service::all_on(node)).collect();
    let wave_of = |service: &Service| match service.daemon {
        Daemon::Containerd | Daemon::Etcd => 0,
        Daemon::KubeApiserver => 1,
        _ => 2,
    };
    (0..3).try_for_each(|wave| {
        let due: Vec<_> = services.iter().filter(|service| wave_of(service) == wave).collect();
        in_parallel(&due, |service| service.start(&Extras::default()))
    })
}

fn wait_until_ready() -> Result<()> {
    let mut nodes =
        kubectl(["wait", "--for=condition=Ready", "--timeout=5s", "node/cp", "node/worker"])?;
    wait_until("the nodes to be ready", 120, || nodes.succeeds())?;
    let mut account = kubectl(["get", "serviceaccount", "default"])?;
    wait_until("the default service account", 120, || account.succeeds())
}

pub fn down() -> Result<()> {
    let _lock = state::lock()?;
    remove()
}

fn remove() -> Result<()> {
    Flag::Complete.set(false)?;
    // The nodes' mounts and links go with their last process.
    cgroups::destroy_lab()?;
    files::remove(&state::folder())
}

pub fn reboot(node: Node) -> Result<()> {
    ensure_up()?;
    let _lock = state::lock()?;
    let path = "--output=jsonpath={.status.nodeInfo.bootID}";
    let boot_id = || kubectl(["get", "node", node.name(), path])?.read();
    let before = boot_id()?;
    network::disconnect()?;
    node.power_off()?;
    node.boot()?;
    network::connect()?;
    start_daemons(&[node])?;
    wait_until("the node's new boot id", 60, || boot_id().is_ok_and(|id| id != before))?;
    wait_until_ready()
}

/// As on a managed control plane: the API server dials pods directly, with no agent beside it.
pub fn set_managed(on: bool) -> Result<()> {
    ensure_up()?;
    let _lock = state::lock()?;
    if Flag::Managed.is_set() != on {
        Flag::Managed.set(on)?;
        API_SERVER.stop()?;
    }
    API_SERVER.start(&Extras::default())?;
    let label = if on { format!("{MANAGED_LABEL}=true") } else { format!("{MANAGED_LABEL}-") };
    kubectl(["label", "--overwrite", "node", Node::Cp.name(), &label])?.read()?;
    deploy::wait_for_agents()
}

pub fn ensure_up() -> Result<()> {
    ensure!(is_up(), "the lab is not up; run `cargo xtask lab up`");
    Ok(())
}

pub fn status() -> Result<()> {
    ensure_up()?;
    let mode = if Flag::Managed.is_set() { ", managed mode" } else { "" };
    println!("The lab is up{mode}. Logs and kubeconfig: {}\n", state::folder().display());
    for service in NODES.into_iter().flat_map(Service::all_on) {
        let state = service.pid().map_or("stopped".to_owned(), |pid| format!("running, pid {pid}"));
        println!("{:7} {:24} {state}", service.node.name(), service.daemon.name());
    }
    API_SERVER.pid().context("the API server is stopped; `cargo xtask lab up` starts it")?;
    println!();
    kubectl(["get", "nodes,pods", "--namespace", deploy::NAMESPACE, "--output=wide"])?.run()
}
