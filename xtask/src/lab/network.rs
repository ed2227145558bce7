//! One link between the two nodes. It has no end on the host, and no node has a default route.

use anyhow::Result;

use super::node::{NODES, Node};
use crate::process::Run;

pub const API_SERVER: &str = "10.77.0.1";
pub const API_SERVICE: &str = "10.96.0.1";
pub const POD_RANGES: &str = "10.244.0.0/16,fd44::/16";
pub const SERVICE_RANGES: [&str; 2] = ["10.96.0.0/16", "fd96::/112"];

pub fn addresses(node: Node) -> [String; 2] {
    [format!("10.77.0.{}", node.number()), format!("fd77::{}", node.number())]
}

pub fn pod_ranges(node: Node) -> [String; 2] {
    [format!("10.244.{}.0/24", node.number()), format!("fd44:{}::/64", node.number())]
}

/// Without br_netfilter, which only the host's owner may load, replies between two pods of a node
/// would miss the un-NAT of a Service's address.
pub fn bridges_are_filtered() -> bool {
    std::path::Path::new("/proc/sys/net/bridge").exists()
}

pub fn connect() -> Result<()> {
    let worker = Node::Worker.running_pid()?;
    let link = format!("link add eth0 type veth peer name eth0 netns {worker}");
    Node::Cp.network_command("ip")?.args(link.split(' ')).read()?;
    NODES
        .into_iter()
        .zip(NODES.into_iter().rev())
        .try_for_each(|(node, peer)| configure(node, peer))
}

/// Takes the link down at once. The kernel would take its time over that of a dead node.
pub fn disconnect() -> Result<()> {
    Node::Cp.network_command("ip")?.args(["link", "delete", "eth0"]).read().map(drop)
}

fn configure(node: Node, peer: Node) -> Result<()> {
    // These settings belong to the node's network namespace.
    let settings = "cd /proc/sys/net
        echo 1 > ipv4/ip_forward
        echo 1 > ipv6/conf/all/forwarding
        echo 0 > ipv6/conf/default/accept_dad
        echo 0 > ipv6/conf/eth0/accept_dad
        [ ! -d bridge ] || echo 1 | tee bridge/bridge-nf-call-iptables bridge/bridge-nf-call-ip6tables";
    node.network_command("sh")?.args(["-ec", settings]).read()?;
    let [v4, v6] = addresses(node);
    let mut script = format!(
        "link set lo up\nlink set eth0 up\n\
         address add {v4}/24 dev eth0\naddress add {v6}/64 dev eth0 nodad\n"
    );
    for (range, gateway) in pod_ranges(peer).iter().zip(addresses(peer)) {
        script += &format!("route add {range} via {gateway}\n");
    }
    for range in SERVICE_RANGES {
        script += &format!("route add {range} dev eth0\n");
    }
    node.network_command("ip")?.args(["-batch", "-"]).feed(&script).map(drop)
}
