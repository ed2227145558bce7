//! A namespace of which nothing is known. A misspelt name must not read as good news.

use std::fmt;

use kube::api::ListParams;
use probelight_report::words;
use serde_json::Value;

use crate::{
    cluster::{ApiError, Cluster},
    output::HINT,
};

const MAX_SUGGESTIONS: usize = 3;
const PAGE: u32 = 500;

/// Takes the place of an answer about that namespace.
#[derive(Clone, Debug)]
pub struct Unseen {
    pub namespace: String,
    pub reason: Reason,
    /// Of the namespaces that this reader may see, those with the most similar names.
    pub similar: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The cluster has no such namespace, and the history has none.
    Missing,
    NotInExport,
    /// Nothing of it was seen, and the cluster's namespaces could not be read.
    NotKnown,
    /// The reader may not look there, and is not told whether it exists.
    Forbidden,
}

impl Unseen {
    pub fn new(namespace: &str, reason: Reason, known: impl IntoIterator<Item = String>) -> Self {
        let ranked = known.into_iter().filter(|name| name != namespace);
        let mut ranked: Vec<_> =
            ranked.filter_map(|name| Some((edits(namespace, &name)?, name))).collect();
        ranked.sort();
        ranked.dedup();
        let similar = ranked.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect();
        Self { namespace: namespace.into(), reason, similar }
    }

    /// Asks the API server about a namespace in which no object was found. `None` if it exists.
    pub async fn in_cluster(cluster: &Cluster, namespace: &str) -> Option<Self> {
        let may_list_pods =
            async |scope: &str| cluster.get::<Value>(&format!("/api/v1{scope}/pods?limit=1")).await;
        let scope = format!("/namespaces/{namespace}");
        let reason = match cluster.get::<Value>(&format!("/api/v1{scope}")).await {
            Ok(_) => return None,
            Err(ApiError::NotFound(_)) => Reason::Missing,
            Err(ApiError::Other(_)) => Reason::NotKnown,
            Err(ApiError::Forbidden(_)) => {
                match (may_list_pods(&scope).await, may_list_pods("").await) {
                    // A right in this namespace alone comes from a RoleBinding in it.
                    (Ok(_), Err(ApiError::Forbidden(_))) => return None,
                    (Err(ApiError::Forbidden(_)), _) => Reason::Forbidden,
                    _ => Reason::NotKnown,
                }
            }
        };
        let mut known = Vec::new();
        let take = |page: Value| {
            let items = page["items"].as_array().into_iter().flatten();
            let names = items.filter_map(|item| item["metadata"]["name"].as_str());
            known.extend(names.filter(|name| edits(namespace, name).is_some()).map(String::from));
        };
        let listed = cluster.list("/api/v1/namespaces", ListParams::default().limit(PAGE), take);
        if listed.await.is_err() {
            known.push(cluster.context_namespace().into());
        }
        Some(Self::new(namespace, reason, known))
    }

    /// What is known, with no full stop and no suggestion.
    pub fn statement(&self) -> String {
        let namespace = &self.namespace;
        match self.reason {
            Reason::Missing => format!("probelight has never seen namespace {namespace}"),
            Reason::NotInExport => {
                format!("probelight has never seen namespace {namespace} in this export")
            }
            Reason::NotKnown => format!(
                "probelight has never seen namespace {namespace}, and cannot tell whether it exists"
            ),
            Reason::Forbidden => format!("you may not list pods in namespace {namespace}"),
        }
    }

    pub fn suggestion(&self) -> Option<String> {
        let names = words::list(&self.similar, MAX_SUGGESTIONS);
        (!self.similar.is_empty()).then(|| format!("namespaces with a similar name: {names}"))
    }

    /// The statement and the suggestion, on one line.
    pub fn line(&self) -> String {
        self.to_string().replace(HINT, "; ")
    }
}

impl fmt::Display for Unseen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.statement())?;
        self.suggestion().map_or(Ok(()), |suggestion| write!(f, "{HINT}{suggestion}"))
    }
}

impl std::error::Error for Unseen {}

/// How far a known name is from the one that was typed; `None` if it is no likely slip.
pub fn edits(typed: &str, known: &str) -> Option<usize> {
    match strsim::damerau_levenshtein(&typed.to_lowercase(), known) {
        edits if edits <= (typed.len() / 3).clamp(1, 3) => Some(edits),
        _ if typed.len() >= 3 && known.contains(typed) => Some(3),
        _ => None,
    }
}
