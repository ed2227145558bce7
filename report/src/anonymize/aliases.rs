//! One alias for each word and address.
//!
//! A name is replaced between its dots and slashes, so `cart.shop.svc` still names Service `cart`
//! in namespace `shop`, and a replay can join what it joined before.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

/// Words that tell nothing about a cluster: those of Kubernetes' API and of its error messages.
const COMMON_WORDS: &str = include_str!("common-words.txt");
const BUILT_IN_NAMESPACES: [&str; 3] = ["default", "kube-public", "kube-system"];
/// 198.18.0.0/15 and 2001:db8::/32 are reserved, so an alias is nobody's address.
const FIRST_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FIRST_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0);

pub struct Aliases {
    common: HashSet<&'static str>,
    words: HashMap<String, Alias>,
    addresses: HashMap<IpAddr, IpAddr>,
    used: HashMap<&'static str, u32>,
    key: RandomState,
}

/// Such as "pod-2". It is numbered when it is first used.
struct Alias {
    noun: &'static str,
    number: Option<u32>,
}

fn precision(noun: &str) -> u8 {
    match noun {
        "word" => 0,
        "hook" => 1,
        "name" => 2,
        _ => 3,
    }
}

enum Piece<'a> {
    Word(&'a str),
    Address(IpAddr),
    Other(&'a str),
}

impl Default for Aliases {
    fn default() -> Self {
        Self {
            common: COMMON_WORDS.split_whitespace().collect(),
            words: HashMap::new(),
            addresses: HashMap::new(),
            used: HashMap::new(),
            key: RandomState::new(),
        }
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '-'
}

/// The address that `text` starts with, and its length. A port after it is left alone.
fn leading_address(text: &str) -> Option<(IpAddr, usize)> {
    let is_in_address = |byte: &u8| byte.is_ascii_hexdigit() || b".:".contains(byte);
    let run = &text[..text.bytes().take(64).take_while(is_in_address).count()];
    let is_whole = !text[run.len()..].starts_with(char::is_alphanumeric);
    let v6 = [run, run.trim_end_matches(['.', ':'])].into_iter().filter(|_| is_whole);
    let v4 = run.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    let without_port = run.rsplit_once(':').map(|(address, _)| address);
    let mut readings = v6.chain([v4]).chain(without_port);
    readings.find_map(|reading| Some((reading.parse().ok()?, reading.len())))
}

/// Each piece, with the text after it.
fn pieces(mut text: &str) -> impl Iterator<Item = (Piece<'_>, &str)> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let (piece, length) = match leading_address(text) {
            Some((address, length)) => (Piece::Address(address), length),
            None if first.is_alphanumeric() => {
                let word = text.split(|c| !is_in_word(c)).next()?.trim_end_matches('-');
                (Piece::Word(word), word.len())
            }
            None => (Piece::Other(&text[..first.len_utf8()]), first.len_utf8()),
        };
        text = &text[length..];
        Some((piece, text))
    })
}

/// A port, a count, a length of time or an API version. A longer number may be an account's.
fn is_plain_number(word: &str) -> bool {
    let digits = word.strip_prefix('v').unwrap_or(word).replace("alpha", "").replace("beta", "");
    let digits = digits.trim_end_matches(['m', 's', 'h']);
    (1..=5).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl Aliases {
    /// Gives an alias to each word of a text that is not probelight's own.
    pub fn learn(&mut self, text: &str, noun: &'static str) {
        for (piece, _) in pieces(text) {
            let Piece::Word(word) = piece else { continue };
            let word = word.to_lowercase();
            if !self.common.contains(&*word) && !is_plain_number(&word) {
                let alias = self.words.entry(word).or_insert(Alias { noun, number: None });
                // A word first met in a message may turn out to be a pod's name.
                if alias.number.is_none() && precision(noun) > precision(alias.noun) {
                    alias.noun = noun;
                }
            }
        }
    }

    /// As [`Self::learn`], for an object's name, which may be a common word such as "webhook".
    pub fn learn_name(&mut self, name: &str, noun: &'static str) {
        if self.common.contains(name) && !BUILT_IN_NAMESPACES.contains(&name) {
            self.words.entry(name.into()).or_insert(Alias { noun, number: None });
        }
        self.learn(name, noun);
    }

    /// Replaces the words that it has learnt, and all addresses but loopback and "any".
    pub fn replace(&mut self, text: &str) -> String {
        let mut out = String::with_capacity(text.len());
        for (piece, after) in pieces(text) {
            match piece {
                Piece::Word(word)
                    if self.common.contains(&*word.to_lowercase())
                        && !is_used_as_name(&out, word, after) =>
                {
                    out += word;
                }
                Piece::Word(word) => {
                    if looks_generated(word) {
                        self.learn(word, "name");
                    }
                    out += self.word(word).as_deref().unwrap_or(word);
                }
                Piece::Address(address) => out += &self.address(address).to_string(),
                Piece::Other(other) => out += other,
            }
        }
        out
    }

    /// Undoes [`Self::replace`] for words. Addresses stay as they are.
    pub fn restore(&self, text: &str) -> String {
        let used = self.words.iter().filter_map(|(word, alias)| {
            Some((format!("{}-{}", alias.noun, alias.number?), word.as_str()))
        });
        let words: HashMap<_, _> = used.collect();
        let restored = pieces(text).map(|(piece, _)| match piece {
            Piece::Word(word) => words.get(word).copied().unwrap_or(word).to_owned(),
            Piece::Address(address) => address.to_string(),
            Piece::Other(other) => other.into(),
        });
        restored.collect()
    }

    fn word(&mut self, word: &str) -> Option<String> {
        let Alias { noun, number } = self.words.get_mut(&word.to_lowercase())?;
        let number = number.get_or_insert_with(|| {
            *self.used.entry(noun).and_modify(|used| *used += 1).or_insert(1)
        });
        Some(format!("{noun}-{number}"))
    }

    fn address(&mut self, address: IpAddr) -> IpAddr {
        let address = address.to_canonical();
        if address.is_loopback() || address.is_unspecified() {
            return address;
        }
        let number = self.addresses.len() as u32 + 1;
        *self.addresses.entry(address).or_insert(match address {
            IpAddr::V4(_) => Ipv4Addr::from_bits(FIRST_V4.to_bits() + number).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(FIRST_V6.to_bits() + u128::from(number)).into(),
        })
    }

    /// An identifier that stands for this one.
    pub fn hash(&self, id: &str) -> String {
        if id.is_empty() { String::new() } else { format!("{:016x}", self.key.hash_one(id)) }
    }
}

/// Tells `deployment/webhook` and `webhook.shop.svc` from "failed calling webhook".
fn is_used_as_name(before: &str, word: &str, after: &str) -> bool {
    let previous =
        before.strip_suffix(' ').and_then(|rest| rest.rsplit(' ').next()).unwrap_or_default();
    let is_in_path = |side: Option<char>| side.is_some_and(|c| "/\"=".contains(c));
    !word.contains(char::is_uppercase)
        && (before.is_empty() && after.is_empty()
            || is_in_path(before.chars().next_back())
            || is_in_path(after.chars().next())
            || before.ends_with('.')
            || after.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
            || ["namespace", "service", "pod", "container", "node"]
                .contains(&&*previous.to_lowercase()))
}

/// Such as a pod's name or a hash that a sentence quotes from an event that the export lacks.
fn looks_generated(word: &str) -> bool {
    let starts_with_letter = word.starts_with(char::is_alphabetic);
    let has_digit = word.contains(|c: char| c.is_ascii_digit());
    has_digit && (starts_with_letter && word.contains('-') || word.len() >= 12)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(text: &str) -> String {
        let mut aliases = Aliases::default();
        aliases.learn(text, "name");
        aliases.replace(text)
    }

    #[test]
    fn an_error_keeps_its_words_and_loses_its_names() {
        assert_eq!(
            hidden(
                r#"failed calling webhook "pods.acme.io": Post "https://gate.acme.svc:443/validate?timeout=10s""#
            ),
            r#"failed calling webhook "pods.name-1.io": Post "https://name-2.name-1.svc:443/validate?timeout=10s""#,
        );
    }

    #[test]
    fn an_address_has_one_alias_however_it_is_written() {
        assert_eq!(
            hidden(
                "10.1.2.3:80->10.1.2.4:443, [::ffff:10.1.2.3]:80 (10.1.2.4). [fd00::1]:80 fd00:0::1."
            ),
            "198.18.0.1:80->198.18.0.2:443, [198.18.0.1]:80 (198.18.0.2). [2001:db8::3]:80 2001:db8::3.",
        );
        let harmless = "127.0.0.1:80 0.0.0.0:80 [::]:80 [::1]:80 14:02:11 1.3";
        assert_eq!(hidden(harmless), harmless);
    }

    #[test]
    fn a_name_that_is_a_common_word_goes_only_where_it_is_a_name() {
        let mut aliases = Aliases::default();
        aliases.learn_name("webhook", "name");
        assert_eq!(
            aliases.replace(
                "Webhook calls to Service webhook, the webhook. deploy/webhook webhook.default.svc"
            ),
            "Webhook calls to Service name-1, the webhook. deploy/name-1 name-1.default.svc",
        );
    }

    #[test]
    fn an_account_number_is_a_name() {
        assert_eq!(hidden("123456789012.dkr.io:5000"), "name-1.name-2.io:5000");
    }
}
