//! The container checks its peers in the background, and answers its probe from the last result.
//!
//! Then nothing passes between it and a peer during the probe, so its log must agree.

use super::{PeerError, is_outside, waits};
use crate::{
    prelude::*,
    rules::{dependency, log_line, reading::Reading},
};

/// `so` says how the container reported that it is not well, at the probe of this reading.
pub(crate) fn weigh_earlier_check(
    finding: &mut Finding,
    pod: &Pod,
    key_line: &str,
    (Reading { at, evidence, .. }, so): (Reading, &str),
) {
    let has_peers_words =
        finding.peer.iter().any(|peer| PeerError::in_line(key_line, peer).is_some());
    let is_open = finding.code.is(Trait::MayBeRelayed) && finding.reason.is_none();
    if !is_open || has_peers_words || !log_line::is_grave(key_line) {
        return;
    }
    let given_up =
        evidence.waits.iter().chain(&evidence.earlier_waits).filter(|wait| wait.given_up);
    if let Some(blamed) = waits::timed_out(pod, given_up, key_line, at, so) {
        *finding = blamed;
    } else if let Some(peer) = checked(pod, evidence, key_line).filter(|_| finding.peer.is_none()) {
        let line = text!["before it failed, it heard from ", dependency::name(peer)];
        finding.evidence.push(words::fact(line));
        finding.peer = Some(peer.clone().into());
    }
}

/// Of the peers that it heard from before the probe: the one that its log names, or else its only one.
fn checked<'a>(pod: &Pod, evidence: &'a NodeEvidence, key_line: &str) -> Option<&'a Peer> {
    let heard = evidence.earlier_replies.iter().flat_map(|reply| &reply.peer);
    let heard: Vec<_> = heard.filter(|peer| is_outside(pod, Some(peer))).collect();
    let named = heard.iter().find(|peer| log_line::names_peer(key_line, peer));
    let is_only = heard.len() == 1 && evidence.outbound.iter().all(|failed| failed.recovered);
    named.or(heard.first().filter(|_| is_only)).copied()
}
