//! What a subscriber may see, and how much it may ask.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use probelight_proto::v1::Filter;
use prost::Message as _;
use tonic::Status;

use super::{
    Rate,
    api_server::{ApiServer, NoAnswer, Role, Urgency},
    decisions::{self, Decision, Decisions},
    lock, now,
    team::Teams,
    token::{Identity, Token, Tokens},
};

const MAX_CALLS: usize = 512;
const MAX_CALLS_PER_USER: usize = 32;
const CALLS_PER_SECOND: u32 = 20;
const CALL_BURST: u32 = 100;
const MAX_FILTER_VALUES: usize = 1_000;
const MAX_FILTER_BYTES: usize = 64 << 10;
/// How long a change of a user's roles may take to show.
const PERMISSION_SECONDS: i64 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Permission {
    ListPods,
    ReadLogs,
    ListEvents,
    GetMetrics,
}

struct Usage {
    open_calls: usize,
    rate: Rate,
}

pub struct Viewers {
    api_server: Arc<ApiServer>,
    tokens: Arc<Tokens>,
    teams: Teams,
    decisions: Arc<Decisions<()>>,
    usage: Mutex<HashMap<String, Usage>>,
}

impl Viewers {
    pub(super) fn new(
        api_server: Arc<ApiServer>,
        tokens: Arc<Tokens>,
        teams: Teams,
        folder: &Path,
    ) -> Self {
        let decisions = Decisions::load(folder.join("permissions.v1.json"));
        Self { api_server, tokens, teams, decisions, usage: Mutex::default() }
    }

    pub async fn identify(
        self: &Arc<Self>,
        token: Token,
        peer: Option<IpAddr>,
    ) -> Result<Viewer, Status> {
        self.identify_with(token, Vec::new(), peer).await
    }

    /// `of_other_teams` add those teams' namespaces, and nothing else.
    pub async fn identify_with(
        self: &Arc<Self>,
        token: Token,
        of_other_teams: Vec<Token>,
        peer: Option<IpAddr>,
    ) -> Result<Viewer, Status> {
        let identity = self.tokens.identify(&token, Role::Viewer, peer).await?;
        let mut team_namespaces = self.teams.namespaces_of(&identity.user);
        for token in &of_other_teams {
            let user = self.tokens.identify(token, Role::Viewer, peer).await?.user;
            team_namespaces.extend(self.teams.namespaces_of(&user));
        }
        self.open_call(&identity.user).map_err(Status::resource_exhausted)?;
        let call = Call {
            viewers: self.clone(),
            tokens: [token].into_iter().chain(of_other_teams).collect(),
            identity,
            team_namespaces,
            recent: Mutex::default(),
            confined: false.into(),
        };
        Ok(Viewer(Some(Arc::new(call))))
    }

    fn open_call(&self, user: &str) -> Result<(), String> {
        let mut usage = lock(&self.usage);
        usage.retain(|_, usage| usage.open_calls > 0 || !usage.rate.is_rested());
        if usage.values().map(|usage| usage.open_calls).sum::<usize>() >= MAX_CALLS {
            return Err(format!("{MAX_CALLS} calls are open, which is the limit"));
        }
        let fresh = || Usage { open_calls: 0, rate: Rate::new(CALLS_PER_SECOND, CALL_BURST) };
        let own = usage.entry(user.into()).or_insert_with(fresh);
        if own.open_calls >= MAX_CALLS_PER_USER {
            return Err(format!("{user} has {MAX_CALLS_PER_USER} calls open, which is the limit"));
        }
        if !own.rate.try_take() {
            return Err(format!("{user} is over the limit of {CALLS_PER_SECOND} calls a second"));
        }
        own.open_calls += 1;
        Ok(())
    }

    async fn decide(
        &self,
        spec: SubjectAccessReviewSpec,
        if_unknown: Urgency,
    ) -> Result<bool, NoAnswer> {
        let key = decisions::key(&serde_json::to_vec(&spec).map_err(|_| NoAnswer::Malformed)?);
        let made = now();
        let known = self.decisions.get(&key).filter(|known| known.stands_in(&NoAnswer::Away, made));
        if let Some(known) = known.as_ref().filter(|known| known.is_fresh(made)) {
            return Ok(known.granted);
        }
        let urgency = match &known {
            // A grant waits for its turn, or a busy user could put off losing it.
            Some(known) if known.granted => Urgency::Short,
            Some(_) => Urgency::IfIdle,
            None => if_unknown,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let granted = match (self.api_server.review(&review, Role::Viewer, urgency).await, known) {
            (Ok(answer), _) => answer.status.is_some_and(|status| status.allowed),
            (Err(why), Some(known)) if why == NoAnswer::Away || !known.granted => {
                return Ok(known.granted);
            }
            (Err(why), _) => return Err(why),
        };
        let fresh_until = made + PERMISSION_SECONDS;
        let decision = Decision { verdict: (), granted, made, fresh_until, expires: i64::MAX };
        self.decisions.insert(key, decision);
        Ok(granted)
    }
}

/// One call from the network.
struct Call {
    viewers: Arc<Viewers>,
    tokens: Vec<Token>,
    identity: Identity,
    /// Empty unless it is a team's. A team sees these and no others, whatever RBAC says.
    team_namespaces: BTreeSet<String>,
    recent: Mutex<Recent>,
    /// Its filter names the namespaces that it wants.
    confined: AtomicBool,
}

/// The answers of one second, since a stream asks for every item.
#[derive(Default)]
struct Recent {
    second: i64,
    permissions: HashMap<(Permission, String), bool>,
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(usage) = lock(&self.viewers.usage).get_mut(&self.identity.user) {
            usage.open_calls -= 1;
        }
    }
}

impl Call {
    async fn may(&self, permission: Permission, namespace: &str) -> Result<bool, Status> {
        if !self.team_namespaces.is_empty() {
            return Ok(self.team_namespaces.contains(namespace));
        }
        let question = (permission, namespace.to_string());
        {
            let mut recent = lock(&self.recent);
            if recent.second != now() {
                *recent = Recent { second: now(), ..Default::default() };
            }
            if let Some(&granted) = recent.permissions.get(&question) {
                return Ok(granted);
            }
        }
        // One review settles every namespace for those who may look everywhere.
        let granted = self.decide(permission, "").await?
            || (!namespace.is_empty() && self.decide(permission, namespace).await?);
        lock(&self.recent).permissions.insert(question, granted);
        Ok(granted)
    }

    async fn decide(&self, permission: Permission, namespace: &str) -> Result<bool, Status> {
        let on = |verb: &str, resource: &str, subresource: Option<&str>| ResourceAttributes {
            namespace: Some(namespace.into()),
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            subresource: subresource.map(Into::into),
            ..Default::default()
        };
        let Identity { user, uid, groups, extra } = self.identity.clone();
        let mut spec = SubjectAccessReviewSpec {
            user: Some(user),
            uid,
            groups: Some(groups),
            extra: Some(extra),
            ..Default::default()
        };
        match permission {
            Permission::ListPods => spec.resource_attributes = Some(on("list", "pods", None)),
            Permission::ReadLogs => spec.resource_attributes = Some(on("get", "pods", Some("log"))),
            Permission::ListEvents => spec.resource_attributes = Some(on("list", "events", None)),
            Permission::GetMetrics => {
                let (path, verb) = (Some("/metrics".into()), Some("get".into()));
                spec.non_resource_attributes = Some(NonResourceAttributes { path, verb });
            }
        }
        let confined = self.confined.load(Ordering::Relaxed);
        Ok(self.viewers.decide(spec, if confined { Urgency::Short } else { Urgency::Long }).await?)
    }
}

/// Whoever makes a query.
#[derive(Clone)]
pub struct Viewer(Option<Arc<Call>>);

impl Viewer {
    /// Sees everything. For the loopback listener, which only a port-forward reaches.
    pub fn admin() -> Self {
        Self(None)
    }

    /// Its teams' namespaces, or else that of its service account.
    pub fn own_namespaces(&self) -> Vec<&str> {
        let Some(call) = &self.0 else { return Vec::new() };
        let account = call.identity.user.strip_prefix("system:serviceaccount:");
        let home = account.and_then(|account| Some(account.split_once(':')?.0));
        let home = home.filter(|_| call.team_namespaces.is_empty());
        call.team_namespaces.iter().map(String::as_str).chain(home).collect()
    }

    /// Whether it may see what belongs to this namespace; `""` is for what has none.
    pub async fn may_list(&self, namespace: &str) -> Result<bool, Status> {
        match self.may(Permission::ListPods, namespace).await {
            // Its filter's namespaces are decided, so this one is merely mentioned, and can be hidden.
            Err(_) if self.0.as_ref().is_some_and(|call| call.confined.load(Ordering::Relaxed)) => {
                Ok(false)
            }
            answer => answer,
        }
    }

    /// Whether it may see log lines from this namespace. With no answer to be had, it may not.
    pub async fn may_read_logs(&self, namespace: &str) -> bool {
        self.may(Permission::ReadLogs, namespace).await.unwrap_or(false)
    }

    /// Whether it may list this namespace's Kubernetes Events. With no answer to be had, it may not.
    pub async fn may_list_events(&self, namespace: &str) -> bool {
        self.may(Permission::ListEvents, namespace).await.unwrap_or(false)
    }

    /// Refuses a caller whom RBAC does not let get the URL `/metrics`.
    pub async fn admit_scraper(&self) -> Result<(), Status> {
        let Some(call) = &self.0 else { return Ok(()) };
        if call.may(Permission::GetMetrics, "").await? {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{} may not get /metrics; bind it to ClusterRole probelight-scraper",
            call.identity.user
        )))
    }

    async fn may(&self, permission: Permission, namespace: &str) -> Result<bool, Status> {
        match &self.0 {
            Some(call) => call.may(permission, namespace).await,
            None => Ok(true),
        }
    }

    /// Fails once its token has expired or been revoked.
    pub async fn check(&self) -> Result<(), Status> {
        let Some(call) = &self.0 else { return Ok(()) };
        for token in &call.tokens {
            call.viewers.tokens.identify(token, Role::Viewer, None).await?;
        }
        Ok(())
    }

    /// Refuses a filter that is too large, or that names a namespace that it may not see.
    pub async fn admit(&self, filter: &Filter) -> Result<(), Status> {
        let Filter { namespaces, pods, nodes, hooks, incident_ids, kinds, causes, .. } = filter;
        let lists = [namespaces, pods, nodes, hooks, incident_ids, kinds, causes];
        let values = filter.subjects.len() + lists.iter().map(|list| list.len()).sum::<usize>();
        let bytes = filter.encoded_len();
        if values > MAX_FILTER_VALUES || bytes > MAX_FILTER_BYTES {
            return Err(Status::invalid_argument(format!(
                "the filter has {values} values in {bytes} bytes; \
                 the limits are {MAX_FILTER_VALUES} and {MAX_FILTER_BYTES}"
            )));
        }
        let Some(call) = &self.0 else { return Ok(()) };
        let named = namespaces.iter().chain(filter.subjects.iter().map(|s| &s.namespace));
        for namespace in named.filter(|namespace| !namespace.is_empty()) {
            if !self.may_list(namespace).await? {
                let user = &call.identity.user;
                let why = format!("{user} may not list pods in namespace {namespace:?}");
                return Err(Status::permission_denied(why));
            }
            // Asked now, so that the answers are at hand if the API server goes away.
            self.may_read_logs(namespace).await;
            self.may_list_events(namespace).await;
        }
        call.confined.store(!namespaces.is_empty(), Ordering::Relaxed);
        Ok(())
    }
}
