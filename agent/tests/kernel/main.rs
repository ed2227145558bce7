//! Runs the tracer on the real kernel, against stand-ins for a kubelet, an API server and pods.
//!
//! The stand-ins are this program under other names, which is why it has a `main` of its own.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod client;
mod dials;
mod hosts;
mod inside;
mod node;
mod peers;

use std::{
    env, io, panic,
    path::Path,
    process::{Command, ExitCode, Stdio},
};

use probelight_agent::{kernel::Feature, tracer::Tracer};
use probelight_rig::node::part;
use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, CpuSet, capabilities, sched_setaffinity, set_capabilities},
};

use crate::{dials::*, hosts::*, inside::*, node::Node, peers::*};

type Case = (&'static str, fn(&mut Node));

macro_rules! cases {
    ($($name:ident),* $(,)?) => { &[$((stringify!($name), $name)),*] };
}

/// Loading takes long under emulation, so the cases of a group share one tracer.
const GROUPS: &[(&[Feature], &[Case])] = &[
    (
        &[],
        cases![
            every_program_loads,
            a_refusal_names_the_listeners_old_and_new,
            the_status_and_the_path_are_read_but_not_the_query,
            a_proxy_that_answers_with_an_error_names_whom_it_asked,
            a_dropped_syn_and_a_hung_handler_differ_and_fail_at_the_deadline,
            a_full_accept_queue_is_measured,
            a_local_reject_is_a_refusal,
            a_dial_that_resets_a_stale_connection_has_not_given_up,
            running_out_of_source_ports_is_seen,
            only_the_kubelets_lingering_sockets_are_probes,
            a_call_that_hangs_on_a_connection_older_than_the_watch_is_seen_from_both_ends,
            a_rejected_certificate_names_the_backend_behind_nat,
            an_exit_says_who_stopped_it_and_what_it_could_not_reach,
            an_exit_says_who_signalled_it_from_within_and_dates_only_the_latest_outage,
            a_handler_that_waits_names_its_peer,
            a_wait_on_a_pooled_connection_shows_and_an_idle_pool_does_not,
            a_handler_that_gives_up_shows_whom_it_waited_for,
            a_command_that_is_killed_shows_whom_it_waited_for,
            a_long_poll_is_usual_and_a_hung_query_is_not,
            a_shipper_has_no_reader_and_is_no_wait_once_it_streams,
            replies_come_latest_first_on_pooled_and_on_closed_connections,
            a_peer_that_resets_or_closes_is_named,
            an_exit_names_whom_it_last_heard_from,
            a_stop_names_whom_it_waited_for,
            thirty_failing_pods_have_replies_with_their_second_failure,
            a_ready_container_reports_its_failed_connections_and_their_end,
            a_deadline_shows_what_the_threads_wait_for,
            the_next_run_after_an_exit_shows_its_failed_calls_and_look_ups,
            a_flood_of_refused_workload_connections_costs_no_probe,
            accepted_connections_make_no_records,
            an_overflow_is_a_gap_and_no_false_failure,
            a_restarted_kubelet_is_traced,
            a_killed_agent_leaves_no_program_and_harms_no_other,
            a_missing_capability_is_named,
            a_small_limit_on_locked_memory_is_named_where_it_counts,
            no_cpu_evicts_a_counter_while_there_is_room,
            a_container_with_no_pods_cgroup_above_it_is_traced,
            a_probe_with_the_source_that_istio_ambient_gives_it_is_the_nodes,
        ],
    ),
    (
        &[Feature::DropReasons, Feature::SocketCgroup, Feature::CgroupHooks],
        cases![
            a_dropped_syn_and_a_hung_handler_differ_and_fail_at_the_deadline,
            an_exit_says_who_stopped_it_and_what_it_could_not_reach,
            a_handler_that_gives_up_shows_whom_it_waited_for,
        ],
    ),
    (
        &[
            Feature::Packets,
            Feature::Drops,
            Feature::ExistingListeners,
            Feature::Signals,
            Feature::Exits,
        ],
        cases![with_sockets_alone_refusals_are_seen_and_the_rest_is_named_as_unseen],
    ),
];

/// These change machine-wide settings, and join the first group in a VM.
const IN_A_VM: &[Case] = cases![a_full_conntrack_table_is_diagnosed_as_the_nodes];

/// What must still work where no program may read the kernel's memory at will.
const IN_LOCKDOWN: &[(&[Feature], &[Case])] = &[(
    &[],
    cases![
        in_lockdown_a_new_pods_listeners_are_known_and_the_rest_is_named,
        the_status_and_the_path_are_read_but_not_the_query,
        a_rejected_certificate_names_the_backend_behind_nat,
        an_exit_says_who_stopped_it_and_what_it_could_not_reach,
    ],
)];

/// The commands that only these tests give an actor.
fn act(command: &[&str], tracer: &mut Option<Tracer>) -> io::Result<String> {
    match command {
        ["give-up-perfmon"] => {
            let mut sets = capabilities(None)?;
            sets.effective -= CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
            set_capabilities(None, sets)?;
        }
        ["lock-little-memory"] => {
            let limit = Some(64 << 10);
            setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit })?;
            let mut sets = capabilities(None)?;
            sets.effective &=
                CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN;
            set_capabilities(None, sets)?;
        }
        ["pin", cpu] => {
            let mut cpus = CpuSet::new();
            cpus.set(cpu.parse().unwrap());
            sched_setaffinity(None, &cpus)?;
        }
        // The child waits until the spawn is over. Signals are blocked during it, and one that
        // came then would end even a namespace's init.
        ["signal-from-child"] => {
            Command::new("sh").args(["-c", "read _; kill 1"]).stdin(Stdio::piped()).status()?;
        }
        ["accept-own", count] => {
            let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
            for _ in 0..count.parse().unwrap() {
                let _client = std::net::TcpStream::connect(listener.local_addr()?)?;
                listener.accept()?;
            }
        }
        ["park-a-thread"] => drop(std::thread::spawn(std::thread::park)),
        ["create-in", folder, file] => {
            env::set_current_dir(folder)?;
            std::fs::write(file, "")?;
        }
        ["ask-dns", name] => {
            let question = [&[0; 12][..], &[name.len() as u8], name.as_bytes(), &[0; 5]].concat();
            std::net::UdpSocket::bind("127.0.0.1:0")?.send_to(&question, "127.0.0.1:53")?;
        }
        ["trace", cgroups] => {
            let options = node::options(Path::new(cgroups), Path::new("/nonexistent"), &[]);
            *tracer = Some(Tracer::start(options).map_err(io::Error::other)?);
        }
        _ => client::act(command)?,
    }
    Ok("done".into())
}

fn main() -> ExitCode {
    let mut tracer = None;
    if part::play_if_asked(|command| act(command, &mut tracer)) {
        return ExitCode::SUCCESS;
    }
    if !rustix::process::geteuid().is_root() {
        eprintln!("THE KERNEL TESTS DID NOT RUN: they need root. Use `cargo xtask test kernel`.");
        return ExitCode::FAILURE;
    }
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let filter =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let (mut passed, mut failed) = (0, 0);
    let is_locked_down = std::fs::read_to_string("/proc/cmdline")
        .is_ok_and(|it| it.contains("lockdown=confidentiality"));
    for (without, cases) in if is_locked_down { IN_LOCKDOWN } else { GROUPS } {
        let mut node = None;
        let is_in_vm =
            without.is_empty() && !is_locked_down && env::var_os("PROBELIGHT_VM").is_some();
        let cases = IN_A_VM.iter().filter(|_| is_in_vm).chain(*cases);
        for (name, case) in cases.filter(|(name, _)| name.contains(&filter)) {
            let node = node.get_or_insert_with(|| Node::start(without));
            let is_ok = panic::catch_unwind(panic::AssertUnwindSafe(|| case(node))).is_ok();
            let variant =
                if without.is_empty() { String::new() } else { format!(" without {without:?}") };
            println!("test {name}{variant} ... {}", if is_ok { "ok" } else { "FAILED" });
            *if is_ok { &mut passed } else { &mut failed } += 1;
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
