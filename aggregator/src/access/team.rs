//! Teams: people who see some namespaces by the token of a service account that has no rights.
//!
//! RBAC decides who may make that token. It is worth nothing to the API server, so a team's members
//! gain no right by it, and the aggregator never holds a credential of theirs.

use std::{collections::BTreeSet, str::FromStr};

use probelight_proto::delivery::TEAM_ACCOUNT_PREFIX;

/// The value of `--team`.
#[derive(Clone, Debug)]
pub struct Team {
    name: String,
    namespaces: Vec<String>,
}

impl FromStr for Team {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, namespaces) = text.split_once(':').unwrap_or_default();
        let namespaces: Vec<_> = namespaces.split(',').map(String::from).collect();
        // The empty namespace stands for the whole cluster.
        if name.is_empty() || namespaces.iter().any(String::is_empty) {
            return Err("write it like shop:cart,checkout");
        }
        Ok(Self { name: name.into(), namespaces })
    }
}

#[derive(Default)]
pub(super) struct Teams {
    /// The aggregator's own, which holds their service accounts.
    pub namespace: String,
    pub all: Vec<Team>,
}

impl Teams {
    pub fn namespaces_of(&self, user: &str) -> BTreeSet<String> {
        let prefix = format!("system:serviceaccount:{}:{TEAM_ACCOUNT_PREFIX}", self.namespace);
        let own = self.all.iter().filter(|team| user.strip_prefix(&prefix) == Some(&team.name));
        own.flat_map(|team| team.namespaces.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_account_in_the_aggregators_namespace_is_the_team() {
        let teams = Teams { namespace: "ops".into(), all: vec!["shop:cart,pay".parse().unwrap()] };
        let sees = |user| Vec::from_iter(teams.namespaces_of(user));
        assert_eq!(sees("system:serviceaccount:ops:probelight-team-shop"), ["cart", "pay"]);
        assert_eq!(sees("system:serviceaccount:cart:probelight-team-shop"), [""; 0]);
        assert_eq!(sees("system:serviceaccount:ops:probelight-team-shop2"), [""; 0]);
        for bad in ["shop", "shop:", ":cart", "shop:cart,"] {
            assert!(bad.parse::<Team>().is_err(), "{bad}");
        }
    }
}
