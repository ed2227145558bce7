//! Keeps what a probe was given out of the words that Kubernetes says about it.

use std::{cmp::Reverse, net::IpAddr};

use k8s_openapi::api::core::v1 as core;

use crate::mask::MASK;

const MAX_WORDS: usize = 256;

/// The words of a pod's probe headers, query strings and exec arguments that could be secrets.
/// A probe's output may echo them in any form, so no pattern would find them. Never store these.
#[derive(Clone, Default, PartialEq)]
pub struct ProbeSecrets {
    /// Longest first, so that a word is not left half masked by one that it contains.
    words: Vec<String>,
}

impl ProbeSecrets {
    /// Collects them from a pod's spec.
    pub fn of(pod: &core::Pod) -> Self {
        let containers = pod
            .spec
            .iter()
            .flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
        let probes = containers
            .flat_map(|c| [&c.liveness_probe, &c.readiness_probe, &c.startup_probe])
            .flatten();
        let mut words = Vec::new();
        for probe in probes {
            if let Some(http) = &probe.http_get {
                let query = http.path.as_ref().and_then(|path| path.split_once('?'));
                let headers = http.http_headers.iter().flatten().map(|header| &*header.value);
                for value in headers.chain(query.map(|(_, query)| query)) {
                    words.extend(split(value).filter(|word| !is_plain(word)).map(String::from));
                }
            }
            if let Some(command) = probe.exec.as_ref().and_then(|exec| exec.command.as_ref()) {
                collect_arguments(&command.join(" "), &mut words);
            }
        }
        words.retain(|word| word.len() >= 4 && !is_address_or_port(word));
        words.sort_by_cached_key(|word| (Reverse(word.len()), word.clone()));
        words.dedup();
        words.truncate(MAX_WORDS);
        Self { words }
    }

    /// Masks every one of them in this text. A plain word is left inside a longer one, so that
    /// `-U postgres` does not spoil "postgresql".
    pub fn scrub(&self, text: &str) -> String {
        self.words.iter().fold(text.into(), |text: String, word| {
            let (mut masked, mut done) = (String::new(), 0);
            for (at, _) in text.match_indices(word) {
                let goes_on =
                    text[at + word.len()..].starts_with(|it: char| it.is_ascii_lowercase());
                if !(is_plain(word) && goes_on) {
                    masked = masked + &text[done..at] + MASK;
                    done = at + word.len();
                }
            }
            masked + &text[done..]
        })
    }
}

fn collect_arguments(command: &str, words: &mut Vec<String>) {
    let mut follows_flag = false;
    for argument in command.split_whitespace().skip(1) {
        let is_flag = argument.starts_with('-');
        let is_value = follows_flag || argument.contains(['=', '@']);
        words.extend(split(argument).filter(|word| is_value || !is_plain(word)).map(String::from));
        // `-pSECRET`, as mysql takes it.
        words.extend(argument.strip_prefix("-p").map(String::from));
        follows_flag = is_flag && argument != "-c";
    }
}

fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`=&?/:;,@|<>(){}[]\\".contains(c))
}

/// Short words such as "healthy" are kept, so that "cat: /tmp/healthy: No such file" still reads.
fn is_plain(word: &str) -> bool {
    word.len() <= 8 && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
}

fn is_address_or_port(word: &str) -> bool {
    word.parse::<IpAddr>().is_ok() || word.parse::<u16>().is_ok() || word == "localhost"
}
