//! Where things are on a node, and which init it has.

/// Where a node sees `target/tools` and `target/debug`, wherever the checkout is.
pub const TOOLS: &str = "/run/lab/tools";
pub const PROGRAMS: &str = "/run/lab/programs";

pub const MOUNTED: &str = "/run/lab/mounted";

/// The file on a node that shows it is ready for its daemons.
pub fn sign_of_readiness() -> &'static str {
    if uses_systemd() { "/run/systemd/private" } else { MOUNTED }
}

/// Set in our VM alone: on a host, a node's systemd would start the host's services.
pub const SYSTEMD_VARIABLE: &str = "PROBELIGHT_VM_HAS_SYSTEMD";

pub fn uses_systemd() -> bool {
    std::env::var_os(SYSTEMD_VARIABLE).is_some()
}
