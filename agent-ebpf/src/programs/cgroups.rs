//! Keeps the table of the node's pod cgroups, so that a container is known from its first instruction.

use aya_ebpf::{
    helpers::bpf_probe_read_kernel_str_bytes, macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use aya_log_ebpf::warn;
use probelight_agent_ebpf::{
    records::{Cgroup, kind},
    settings::Setting,
    tables::{loss, role},
};

use crate::{
    kernel::{Object, Typed, Untyped},
    maps::{CGROUPS, count_loss, header, roles, send},
};

#[btf_tracepoint(function = "cgroup_mkdir")]
fn cgroup_made(context: BtfTracePointContext) -> u32 {
    made(&context, true);
    0
}

/// For a kernel in lockdown, which lets no program read a string. The agent looks the name up,
/// and is too late for a cgroup that is gone by then.
#[btf_tracepoint(function = "cgroup_mkdir")]
fn nameless_cgroup_made(context: BtfTracePointContext) -> u32 {
    made(&context, false);
    0
}

#[btf_tracepoint(function = "cgroup_rmdir")]
fn cgroup_removed(context: BtfTracePointContext) -> u32 {
    if let Some(id) = unified_id(Typed::new(context.arg(0)))
        && CGROUPS.remove(id).is_ok()
    {
        send(&Cgroup { header: header(kind::CGROUP), id, parent: 0, name: [0; 128] });
    }
    0
}

/// Each v1 hierarchy numbers its cgroups by itself, so those must not be taken for ours.
#[inline(always)]
fn unified_id(cgroup: Typed) -> Option<u64> {
    let hierarchy: u32 = cgroup.follow(Setting::CgroupRoot)?.read(Setting::RootHierarchy);
    (hierarchy == 0).then(|| cgroup.cgroup_id())
}

#[inline(always)]
fn made(context: &BtfTracePointContext, reads_name: bool) -> Option<()> {
    let cgroup = Typed::new(context.arg(0));
    let id = unified_id(cgroup)?;
    let parent = cgroup.follow(Setting::CgroupParentCss)?.follow(Setting::CssCgroup)?.cgroup_id();
    if roles(parent) & role::POD == 0 {
        return None;
    }
    if CGROUPS.insert(id, role::POD, 0).is_err() {
        count_loss(loss::MAP);
        warn!(context, "the table of cgroups is full, so cgroup {} is not traced", id);
        return None;
    }
    let mut record = Cgroup { header: header(kind::CGROUP), id, parent, name: [0; 128] };
    if reads_name {
        let node = Untyped::new(cgroup.pointer()).follow(Setting::CgroupKernfs)?;
        let name = node.follow(Setting::KernfsName)?;
        // SAFETY: the helper catches faults, and stays within the array.
        let _ = unsafe { bpf_probe_read_kernel_str_bytes(name.pointer(), &mut record.name) };
    }
    send(&record);
    Some(())
}
