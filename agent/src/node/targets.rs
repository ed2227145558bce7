//! The watch list, by address and by name.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use probelight_proto::{
    ingest::v1::{Backend, WatchList, WatchTarget},
    v1::{CallTarget, ObjectRef},
};

#[derive(Default)]
pub struct Targets {
    all: Vec<Arc<WatchTarget>>,
    by_address: HashMap<SocketAddr, Arc<WatchTarget>>,
}

fn socket_address(address: &str, port: u32) -> Option<SocketAddr> {
    Some(SocketAddr::new(address.parse().ok()?, port.try_into().ok()?))
}

pub fn backend_address(backend: &Backend) -> Option<SocketAddr> {
    socket_address(&backend.address, backend.port)
}

impl Targets {
    pub fn new(list: &WatchList) -> Self {
        let all: Vec<_> = list.targets.iter().cloned().map(Arc::new).collect();
        let mut by_address = HashMap::new();
        for target in &all {
            let fronts =
                target.addresses.iter().map(|address| socket_address(address, target.port));
            for address in fronts.chain(target.backends.iter().map(backend_address)).flatten() {
                let known: &mut Arc<WatchTarget> =
                    by_address.entry(address).or_insert(target.clone());
                if known.hooks.is_empty() {
                    *known = target.clone();
                }
                // Two Services may share a backend, where a call could be for the hooks of either.
                for hook in &target.hooks {
                    if !known.hooks.contains(hook) {
                        Arc::make_mut(known).hooks.push(hook.clone());
                    }
                }
            }
        }
        Self { all, by_address }
    }

    pub fn by_address(&self, address: SocketAddr) -> Option<&Arc<WatchTarget>> {
        self.by_address.get(&address)
    }

    /// By the `host:port` that a proxy is asked for.
    pub fn by_name(&self, host: &str) -> Option<&Arc<WatchTarget>> {
        self.all.iter().find(|target| host == format!("{}:{}", target.server_name, target.port))
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.by_address.keys().copied()
    }

    pub fn backends(&self) -> impl Iterator<Item = (&Arc<WatchTarget>, &Backend)> {
        self.all
            .iter()
            .flat_map(|target| target.backends.iter().map(move |backend| (target, backend)))
    }
}

/// The backend of a target that has this address.
pub fn backend_at(target: &WatchTarget, address: SocketAddr) -> Option<&Backend> {
    target.backends.iter().find(|backend| backend_address(backend) == Some(address))
}

/// Names what a call was for, as far as that is known.
pub fn call_target(target: Option<&WatchTarget>, backend: Option<SocketAddr>) -> CallTarget {
    let mut named = CallTarget {
        backend_address: backend.map(|backend| backend.ip().to_string()).unwrap_or_default(),
        backend_port: backend.map_or(0, |backend| backend.port().into()),
        ..CallTarget::default()
    };
    let Some(target) = target else { return named };
    for hook in &target.hooks {
        let names = if hook.api_service { &mut named.api_services } else { &mut named.webhooks };
        names.push(hook.name.clone());
    }
    let Some(service) = &target.service else {
        named.url_host = format!("{}:{}", target.server_name, target.port);
        return named;
    };
    named.service = Some(service.clone());
    named.service_port = target.port;
    if let Some(found) =
        backend.and_then(|at| backend_at(target, at)).filter(|found| !found.pod.is_empty())
    {
        named.backend_pod = Some(ObjectRef::new("Pod", &service.namespace, &found.pod));
        named.backend_pod_uid.clone_from(&found.pod_uid);
    }
    named
}
