//! The container fails because of a peer that it has reached: one that does not reply, hangs up, or
//! answers with errors. Connections that fail to open are in [`super::dependency`].
//!
//! A program has many connections that look like trouble and are none. So each rule here needs the
//! same sign in two failures, or the agreement of the program's log.

mod background;
mod headless;
mod own_service;
mod replies;
mod start_order;
mod waits;

pub(crate) use self::{
    background::weigh_earlier_check,
    headless::weigh_lookup,
    own_service::weigh_own_service,
    replies::{PeerError, add_last_heard, hung_up, peer_error_in, weigh_log, weigh_peers_log},
    start_order::started_too_early,
    waits::{awaited, gave_up_waiting, has_new_wait, is_routine, waits_for_peer},
};
use super::dependency;
use crate::prelude::*;

/// A container's exit for want of a peer that it had reached.
pub(crate) fn ends_container(pod: &Pod, exit: &Exit, at: Timestamp) -> Option<Finding> {
    let evidence = exit.evidence.as_ref().filter(|_| exit.exit_code != 0)?;
    let line = super::log_line::key_line(exit).filter(|line| super::log_line::is_grave(line))?;
    let so = format!("it exits with code {}", exit.exit_code);
    waits::timed_out(pod, evidence.waits.iter(), line, at, &so)
        .or_else(|| replies::ends_container(pod, evidence, line, at, &so))
}

fn is_outside(pod: &Pod, peer: Option<&Peer>) -> bool {
    peer.is_some_and(|peer| !pod.is_at(&peer.address))
}

fn is_same(one: Option<&Peer>, other: Option<&Peer>) -> bool {
    one.zip(other)
        .is_some_and(|(one, other)| (&one.address, one.port) == (&other.address, other.port))
}

/// Blames a peer. `line` is what its connection showed at that time.
fn blame(peer: &Peer, reason: Reason, summary: Text, (at, line): (Timestamp, String)) -> Finding {
    let name = dependency::name(peer);
    let finding = Finding::inferred(Code::DependencyUnreachable, summary).because(reason);
    let finding = finding.at(at, text!["container -> ", name, ": {line}"]);
    Finding { peer: Some(peer.clone().into()), ..finding }
}
