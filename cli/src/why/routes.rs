//! A Service or an Ingress with no open incident: its endpoints, and what objects show to be wrong behind it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::networking::v1::{Ingress, IngressBackend, ServiceBackendPort};
use probelight_diagnosis::wiring;
use probelight_proto::v1::{Endpoint, FixKind, ServiceState};
use probelight_report::{
    event,
    shell::shell_command,
    terminal::{Page, REMEDY, STRONG},
    words,
};

use super::{Answer, find, tell};
use crate::{
    cluster::{ApiError, Cluster},
    pool::Pool,
    session::Session,
    source::Services,
    target::{Target, is_name},
};

/// Of an Ingress.
const MAX_SERVICES: usize = 20;
const MAX_ENDPOINTS_SHOWN: usize = 8;

/// One rule of an Ingress.
struct Route {
    /// Its host and path, in words.
    from: String,
    port: ServiceBackendPort,
}

/// By the name of the Service.
type Routes = BTreeMap<String, Vec<Route>>;

/// Prints nothing, and returns false, for another kind of target, for one that does not exist, and where
/// the present is not asked about or there is no API server to ask.
pub(super) async fn explain(
    session: &Session,
    pool: &mut Pool<'_>,
    asked: &Target,
) -> Result<bool> {
    let target = &asked.within(session.namespace());
    let can_be_read =
        !target.namespace.is_empty() && is_name(&target.namespace) && is_name(&target.name);
    let Some(cluster) =
        session.source.cluster().filter(|_| can_be_read && !session.has_time_limits())
    else {
        return Ok(false);
    };
    let routes = match &*target.kind {
        "Service" => Routes::from([(target.name.clone(), Vec::new())]),
        "Ingress" => match read_ingress(cluster, target).await? {
            Some(ingress) => routes_of(ingress),
            None => return Ok(false),
        },
        _ => return Ok(false),
    };
    let names: Vec<_> =
        routes.keys().map(String::as_str).filter(|name| is_name(name)).take(MAX_SERVICES).collect();
    let services = Services::read(cluster, &target.namespace, &names).await?;
    if target.kind == "Service" && !services.named(&target.name).is_some_and(|state| state.exists) {
        services.blind_spots.iter().for_each(|spot| session.output.warn(spot));
        return Ok(false);
    }

    let mut page = Page::new(session.output.look);
    page.paragraph(STRONG, &format!("No open incident on {}.", target.describe()));
    for name in &names {
        page.gap();
        describe(name, &routes[*name], &services, &mut page);
    }
    page.gap();
    let left_out = routes.len() - names.len();
    let left_out =
        (left_out > 0).then(|| format!("{} of it.", words::count(left_out, "more Service")));
    let limits = match &*target.kind {
        "Ingress" => {
            "This is what objects show. The ingress controller and its certificates were not checked."
        }
        _ => "This is what objects show. No connection was tried.",
    };
    page.field(
        "Not seen",
        services.blind_spots.iter().cloned().chain(left_out).chain([limits.into()]),
    );
    session.output.explain(&page.finish())?;

    let ids = open_incidents_behind(session, pool, &services).await?;
    if !ids.is_empty() {
        session.output.explain("\n")?;
        let before = vec!["This fails behind it:".into()];
        tell(session, pool, Answer { ids, before, ..Default::default() }).await?;
    }
    Ok(true)
}

async fn read_ingress(cluster: &Cluster, target: &Target) -> Result<Option<Ingress>> {
    let Target { namespace, name, .. } = target;
    match cluster
        .get(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses/{name}"))
        .await
    {
        Err(ApiError::NotFound(_)) => Ok(None),
        answer => answer.map(Some).with_context(|| format!("cannot read {}", target.describe())),
    }
}

fn routes_of(ingress: Ingress) -> Routes {
    let (spec, mut routes) = (ingress.spec.unwrap_or_default(), Routes::new());
    let mut add = |from: String, backend: IngressBackend| {
        if let Some(service) = backend.service {
            let port = service.port.unwrap_or_default();
            routes.entry(service.name).or_default().push(Route { from, port });
        }
    };
    for rule in spec.rules.into_iter().flatten() {
        let host = rule.host.as_deref().unwrap_or("*");
        for path in rule.http.into_iter().flat_map(|http| http.paths) {
            add(format!("{host}{}", path.path.unwrap_or_default()), path.backend);
        }
    }
    spec.default_backend.into_iter().for_each(|backend| add("any other request".into(), backend));
    routes
}

impl Route {
    fn port(&self) -> String {
        let number = self.port.number.map(|number| number.to_string());
        number.or_else(|| self.port.name.clone()).unwrap_or_default()
    }

    fn is_served_by(&self, state: &ServiceState) -> bool {
        let wanted = self.port();
        !state.external_name.is_empty()
            || state.ports.iter().any(|port| port.name == wanted || port.port.to_string() == wanted)
    }
}

fn describe(name: &str, routes: &[Route], services: &Services, page: &mut Page) {
    let state = services.named(name);
    let summary = state.map_or("could not be read".into(), event::service_state);
    page.field("Service", [format!("{name} {summary}")]);
    page.field(
        "Routes",
        routes.iter().map(|route| format!("{} to port {}", route.from, route.port())),
    );
    let Some(state) = state else { return };
    if !state.exists {
        page.field("Did you mean", state.similar.iter().map(words::object));
        return;
    }
    let selector: Vec<_> =
        state.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    page.field("Selector", [selector.join(",")]);
    page.field(
        "Ports",
        state.ports.iter().map(|port| {
            format!("{} {} to targetPort {}", port.name, port.port, port.target_port)
                .trim()
                .to_owned()
        }),
    );
    page.field("Endpoints", state.endpoints.iter().take(MAX_ENDPOINTS_SHOWN).map(endpoint));

    let unserved = routes.iter().filter(|route| !route.is_served_by(state));
    page.field(
        "Wrong",
        unserved.map(|route| {
            format!(
                "The Ingress sends {} to port {}, which Service {name} does not have.",
                route.from,
                route.port()
            )
        }),
    );
    // What could not be read would look as if it did not exist.
    if !services.blind_spots.is_empty() {
        return;
    }
    for flaw in wiring::flaws(state) {
        let label = if flaw.is_sure { "Wrong" } else { "May be wrong" };
        page.field(label, [format!("{} ({})", flaw.summary, flaw.code)]);
        page.field(
            if flaw.fix.kind() == FixKind::Remedy { "Fix" } else { "Next step" },
            [&flaw.fix.summary],
        );
        if !flaw.fix.command.is_empty() {
            page.verbatim(REMEDY, &shell_command(&flaw.fix.command));
        }
        page.field("Risk", [&flaw.fix.risk]);
    }
}

fn endpoint(endpoint: &Endpoint) -> String {
    let condition = match endpoint {
        Endpoint { terminating: true, .. } => "being deleted",
        Endpoint { ready: true, .. } => "ready",
        _ => "not ready",
    };
    match &*endpoint.pod {
        "" => format!("{}, {condition}", endpoint.address),
        pod => format!("{} (pod {pod}), {condition}", endpoint.address),
    }
}

/// The open incidents on these Services and on their workloads.
async fn open_incidents_behind(
    session: &Session,
    pool: &mut Pool<'_>,
    services: &Services,
) -> Result<Vec<String>> {
    let mut targets = BTreeSet::new();
    for state in &services.states {
        let objects =
            state.workloads.iter().flat_map(|selected| &selected.workload).chain(&state.service);
        targets.extend(
            objects.map(|object| Target::new(&object.kind, &object.namespace, &object.name)),
        );
    }
    let mut ids = BTreeSet::new();
    for target in &targets {
        ids.extend(find::directly(session, pool, target).await?.ids);
    }
    Ok(ids.into_iter().filter(|id| pool.is_open(id)).collect())
}
