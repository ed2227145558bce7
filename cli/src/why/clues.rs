//! What a pasted error names, however it was wrapped, quoted or coloured on its way.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    net::IpAddr,
    sync::LazyLock,
};

use probelight_proto::v1::Hook;
use probelight_report::words;
use regex_lite::{Captures, Regex};

use crate::target::{Target, known_kind};

/// Clues beyond these are ignored.
const MAX_CLUES: usize = 200;
/// Of a paste with more than this in different lines, the first and the last half are read.
const MAX_BYTES: usize = 64 << 10;
const MAX_ERRORS: usize = 10;
/// A line with fewer letters, such as "starting", is in too many logs to mean anything.
const SHORTEST_GIST: usize = 16;
const NAME: &str = r"[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?";
const LABEL: &str = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?";
/// Its last part begins with a letter, which tells it from a version such as 1.34.3.
const GROUP: &str = r"(?:[a-z0-9][-a-z0-9]*\.)+[a-z][-a-z0-9]*";
const VERSION: &str = r"v[0-9]+(?:(?:alpha|beta)[0-9]+)?";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    /// A webhook, an APIService, a Service, a pod or a workload.
    Named(Target),
    /// An API group, which an APIService or a conversion webhook may serve.
    Group(String),
    /// A dialled "address:port".
    Address(String),
}

#[derive(Clone, Debug)]
pub struct Clues {
    /// The surest first.
    pub named: Vec<Clue>,
    /// Webhooks that answered, and said no.
    denied: Vec<String>,
    /// Everything in it that could be a name.
    pub words: HashSet<String>,
    /// The whole of it, as [`gist`] gives it.
    pub gist: String,
    /// Each error of a call to a webhook, on one line.
    pub errors: Vec<String>,
    /// Present if it tells of evictions that a disruption budget refused: the pods that it names.
    pub refused_evictions: Option<Vec<Target>>,
    /// It was too long to be read whole.
    pub is_cut: bool,
}

impl fmt::Display for Clue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(target) => f.write_str(&target.describe()),
            Self::Group(group) => write!(f, "API group {group}"),
            Self::Address(address) => write!(f, "address {address}"),
        }
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap_or_else(|error| unreachable!("{pattern}: {error}"))
}

/// Undoes colours, and the quoting of JSON, Go, HTML and chat programs, however often applied.
fn unquote(text: &str) -> String {
    let text =
        regex(r"(?:\x1b|\\+(?:u001[bB]|x1[bB]|033|e)|\^\[)\[[0-9;]*[A-Za-z]").replace_all(text, "");
    let escape =
        regex(r#"\\+(?:u([0-9a-fA-F]{4})|([nrt"'/]))|&(?:amp;)*(?:quot|#34|#x22|#39|apos);|%22"#);
    let text = escape.replace_all(&text, |found: &Captures| {
        let code = found.get(1).and_then(|hex| u32::from_str_radix(hex.as_str(), 16).ok());
        match (code.and_then(char::from_u32), found.get(2).map(|it| it.as_str())) {
            (Some(character), _) => character.to_string(),
            (None, Some("n" | "r")) => "\n".into(),
            (None, Some("t")) => " ".into(),
            (None, Some("/")) => "/".into(),
            _ => "\"".into(),
        }
    });
    let text = text.replace(['“', '”', '‘', '’', '\'', '`'], "\"").replace('\u{a0}', " ");
    // In "couldn't" it was no quotation mark.
    regex(r#"n"t\b"#).replace_all(&regex("\"+").replace_all(&text, "\""), "n't").into()
}

/// The letters alone, so that two lines are equal though their times, numbers and wrapping differ.
pub fn gist(text: &str) -> String {
    let letters = |text: &str| {
        text.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase).collect()
    };
    if text.contains(['\\', '\x1b', '&', '%', '^']) {
        letters(&unquote(text))
    } else {
        letters(text)
    }
}

impl Clues {
    pub fn read(pasted: &str) -> Self {
        let (pasted, is_cut) = shorten(pasted);
        let text = unquote(&pasted);
        // Terraform draws a bar before each line, mail a `>`, and YAML ends a folded line in `\`.
        let gutter = |c: char| c.is_whitespace() || "│┃|>╷╵\\".contains(c);
        let lines: Vec<_> = text.lines().map(|line| line.trim_matches(gutter)).collect();
        // A line may have been broken between words or within one, so both are tried.
        let (spaced, glued) = (lines.join(" "), lines.concat());
        let squashed: String = glued.split_whitespace().collect();
        let mut named = hooks(&squashed);
        for text in [&spaced, &glued] {
            named.extend(objects(text));
        }
        named.extend(node_rows(&lines));
        named.extend(groups(&spaced).into_iter().chain(groups(&glued)));
        named.extend(addresses(&spaced).into_iter().chain(addresses(&glued)));
        let mut seen = std::collections::BTreeSet::new();
        named.retain(|clue| seen.insert(clue.clone()));
        named.truncate(MAX_CLUES);

        let denied = regex(&format!(r#"admissionwebhook"?({NAME}?)"?deniedtherequest"#));
        let denied: Vec<_> = denied.captures_iter(&squashed).map(|it| it[1].to_string()).collect();
        let words = [&spaced, &glued]
            .into_iter()
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)))
            .map(|word| word.trim_matches(['.', '-']).to_string())
            .filter(|word| !denied.contains(word))
            .collect();
        let errors = call_errors([&spaced, &glued]);
        let (gist, refused_evictions) =
            (gist(&probelight_facts::mask(&spaced)), refused_evictions(&squashed));
        Self { named, denied, words, gist, errors, refused_evictions, is_cut }
    }

    /// Whether it holds this line, or is a part of it, whatever their times and numbers.
    pub fn holds(&self, line: &str) -> bool {
        let line = gist(line);
        line.len().min(self.gist.len()) >= SHORTEST_GIST
            && (self.gist.contains(&line) || line.contains(&self.gist))
    }

    /// Whether it quotes these words of Kubernetes, with the same status code and addresses.
    pub fn quote(&self, said: &str) -> bool {
        let mut numbers =
            said.split_whitespace().filter(|word| word.bytes().all(|it| it.is_ascii_digit()));
        self.holds(said)
            && numbers.all(|it| self.words.contains(it))
            && addresses(said).iter().all(|it| self.named.contains(it))
    }

    /// Whether one of its words is the start of this pod's name, as a narrow column or a chat shows it.
    pub fn begins(&self, pod: &str) -> bool {
        let cuts = pod.char_indices().map(|(at, _)| pod[..at].trim_end_matches('-'));
        // It reaches into the last part, or that before, so that it is more than the workload's name.
        let shortest = pod.rsplitn(3, '-').last().map_or(0, str::len) + 4;
        cuts.filter(|start| start.len() >= shortest).any(|start| self.words.contains(start))
    }

    /// A sentence for each webhook that refused on purpose.
    pub fn denials(&self) -> Vec<String> {
        let names: std::collections::BTreeSet<_> = self.denied.iter().collect();
        let sentence = |name| {
            format!(
                "webhook {name} was reached and denied the request: that is its policy at work, not an outage"
            )
        };
        names.into_iter().take(10).map(sentence).collect()
    }

    /// The API server counts such a call as a success, and its error names no webhook.
    pub fn bad_patch(&self) -> Option<&'static str> {
        let has = |words: &str| self.gist.contains(&gist(words));
        (has("Internal error occurred") && has("operation does not apply")).then_some(
            "a mutating webhook answered with a patch for a path that the object lacks. Its patch must first add the \
             parent, such as an empty map of annotations. kubectl get mutatingwebhookconfigurations lists who may have sent it",
        )
    }
}

/// A log repeats itself, and what a person needs of it is at either end.
fn shorten(text: &str) -> (String, bool) {
    if text.len() <= MAX_BYTES {
        return (text.into(), false);
    }
    let mut seen = HashSet::new();
    let letters = |line: &str| line.replace(|it: char| it.is_ascii_digit(), "");
    let text =
        text.lines().filter(|line| seen.insert(letters(line))).collect::<Vec<_>>().join("\n");
    if text.len() <= MAX_BYTES {
        return (text, false);
    }
    let (head, tail) = (
        text.floor_char_boundary(MAX_BYTES / 2),
        text.ceil_char_boundary(text.len() - MAX_BYTES / 2),
    );
    (format!("{}\n{}", &text[..head], &text[tail..]), true)
}

/// One error for each webhook, from the first text in which its name is whole.
fn call_errors(texts: [&str; 2]) -> Vec<String> {
    let (start, mut errors) =
        (regex("failed calling (?:admission )?webhook |conversion webhook for "), BTreeMap::new());
    for text in texts {
        let starts: Vec<_> =
            start.find_iter(text).map(|found| found.start()).chain([text.len()]).collect();
        for error in starts
            .windows(2)
            .map(|pair| probelight_facts::clip(text[pair[0]..pair[1]].trim(), 2_048))
        {
            let hook = probelight_facts::hook_in_error(&error).map(|facts| facts.hook);
            let is_whole = |hook: &Hook| {
                !hook.name.contains(' ')
                    && !hook.url.contains(' ')
                    && hook
                        .service
                        .iter()
                        .all(|it| !(it.namespace.clone() + &it.name).contains(' '))
            };
            if let Some(hook) = hook.filter(is_whole) {
                errors.entry(hook.name).or_insert(error);
            }
        }
    }
    errors.into_values().take(MAX_ERRORS).collect()
}

/// As kubectl drain prints them. Other clients name no pod.
fn refused_evictions(squashed: &str) -> Option<Vec<Target>> {
    let signs = ["Cannotevictpodasitwouldviolate", "morethanonePodDisruptionBudget"];
    signs.iter().find(|sign| squashed.contains(*sign))?;
    let pod = regex(&format!(r#"errorwhenevictingpods?/?"({NAME})"(?:-n"({LABEL})")?"#));
    let named = pod
        .captures_iter(squashed)
        .map(|found| Target::new("Pod", found.get(2).map_or("", |it| it.as_str()), &found[1]));
    let distinct: std::collections::BTreeSet<_> = named.collect();
    Some(distinct.into_iter().take(MAX_ERRORS).collect())
}

/// The rows of `kubectl get nodes`. Where some are not ready, those are meant.
fn node_rows(lines: &[&str]) -> Vec<Clue> {
    let row = regex(&format!(
        r"^({NAME})\s+(NotReady|Ready|Unknown)(?:,SchedulingDisabled)?\s.*\sv[0-9]+\.[0-9]+"
    ));
    let mut rows: Vec<_> = lines.iter().filter_map(|line| row.captures(line)).collect();
    if rows.iter().any(|it| &it[2] != "Ready") {
        rows.retain(|it| &it[2] != "Ready");
    }
    rows.iter().map(|it| named("Node", "", &it[1])).collect()
}

fn named(kind: &str, namespace: &str, name: &str) -> Clue {
    Clue::Named(Target::new(kind, namespace, name))
}

/// These phrases have their own delimiters, so they are found in text with no spaces left.
fn hooks(squashed: &str) -> Vec<Clue> {
    let mut clues = Vec::new();
    let webhook =
        format!(r#"(?i:calling(?:admission)?webhook)(?:,failing(?:open|closed))?"?({NAME})[":]"#);
    clues.extend(regex(&webhook).captures_iter(squashed).map(|it| named("Webhook", "", &it[1])));
    let service = regex(&format!(r"https://({LABEL})\.({LABEL})\.svc"));
    clues.extend(service.captures_iter(squashed).map(|it| named("Service", &it[2], &it[1])));
    let bare = regex(&format!(r#"noendpointsavailableforservice"(?:https?:)?({LABEL})[":]"#));
    for found in bare.captures_iter(squashed) {
        let has_namespace = |clue: &Clue| matches!(clue, Clue::Named(it) if it.is("Service", &it.namespace, &found[1]));
        if !clues.iter().take(MAX_CLUES).any(has_namespace) {
            clues.push(named("Service", "", &found[1]));
        }
    }
    clues
}

fn objects(text: &str) -> Vec<Clue> {
    let kinds = r"\b((?i:pod|deployment|statefulset|daemonset|job|service|apiservice))s?(?:\.apps|\.batch)?";
    let mut clues = Vec::new();
    // pod/cart-1, Deployment/shop/cart, pod="shop/cart-1", deployment "cart", "pod":"cart-1".
    let lead = r#"(?:/|="?|"?: ?"| "| is not ready: )"#;
    for found in regex(&format!(r"(?:^|[^/]){kinds}{lead}(?:({LABEL})/)?({NAME})(_{LABEL}\()?"))
        .captures_iter(text)
    {
        let kind = known_kind(&found[1]).unwrap_or_default();
        let namespace =
            found.get(2).or(found.get(4)).map_or("", |it| it.as_str().trim_matches(['_', '(']));
        if kind != "Service" || !namespace.is_empty() {
            clues.push(named(kind, namespace, &found[3]));
        }
    }
    // Prometheus' alerts: "Deployment shop/cart has not matched…".
    let alert = regex(&format!(r"{kinds} ({LABEL})/({NAME})"));
    for found in alert.captures_iter(text) {
        clues.push(named(known_kind(&found[1]).unwrap_or_default(), &found[2], &found[3]));
    }
    // A Deployment's own condition, which Argo CD shows.
    let replica_set = regex(&format!(r#"ReplicaSet "({NAME})-[a-z0-9]+""#));
    clues.extend(replica_set.captures_iter(text).map(|it| named("Deployment", "", &it[1])));
    // Helm's `--wait`.
    let helm = regex(&format!(r"name: ({NAME}), kind: {kinds}\b"));
    for found in helm.captures_iter(text) {
        clues.push(named(known_kind(&found[2]).unwrap_or_default(), "", &found[1]));
    }
    let kubelet = regex(&format!(r"\b({NAME})_({LABEL})\([0-9a-f]{{8}}"));
    clues.extend(kubelet.captures_iter(text).map(|it| named("Pod", &it[2], &it[1])));
    let api_service = regex(&format!(r"(?:^|[^-.a-z0-9])({VERSION}\.{GROUP})"));
    clues.extend(api_service.captures_iter(text).map(|it| named("APIService", "", &it[1])));
    clues
}

fn groups(text: &str) -> Vec<Clue> {
    let patterns = [
        format!(r"({GROUP})/{VERSION}\b"),
        format!(r"\((?:get|list|post|put|patch|delete) [a-z0-9]+\.({GROUP})"),
    ];
    let mut groups = Vec::new();
    for pattern in patterns {
        groups.extend(regex(&pattern).captures_iter(text).map(|found| found[1].to_string()));
    }
    // All that `kubectl top` says.
    groups.extend(text.contains("Metrics API not available").then(|| "metrics.k8s.io".into()));
    groups.into_iter().map(Clue::Group).collect()
}

fn addresses(text: &str) -> Vec<Clue> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?:\b([0-9]{1,3}(?:\.[0-9]{1,3}){3})|\[([0-9a-fA-F:.]+)\]):([0-9]{1,5})\b")
    });
    let address = |found: Captures| {
        let address: IpAddr = found.get(1).or(found.get(2))?.as_str().parse().ok()?;
        Some(Clue::Address(words::endpoint(
            &address.to_canonical().to_string(),
            found[3].parse().ok()?,
        )))
    };
    PATTERN.captures_iter(text).filter_map(address).collect()
}
