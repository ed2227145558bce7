//! Finds out whether a port that turns a plain probe away speaks TLS. Many such servers only hang up.

use std::{collections::HashMap, net::SocketAddr, thread::JoinHandle};

use super::inventory::Inventory;
use crate::{
    clock::{Nanos, SECOND},
    handshake::Handshake,
    node::containers::Instance,
};

const MAX_RUNNING: usize = 4;

#[derive(Default)]
struct Check {
    running: Option<JoinHandle<bool>>,
    serves_tls: bool,
}

/// By container ID and address. Each is dialled once.
#[derive(Default)]
pub struct TlsPorts(HashMap<(String, SocketAddr), Check>);

impl TlsPorts {
    /// What is known by now. The first call begins the handshake, if the kernel shows the container
    /// listening there on its pod's own address.
    pub fn serves_tls(
        &mut self,
        inventory: &mut Inventory,
        instance: &Instance,
        server: SocketAddr,
        now: Nanos,
    ) -> bool {
        for check in self.0.values_mut() {
            if let Some(finished) = check.running.take_if(|thread| thread.is_finished()) {
                check.serves_tls = finished.join().unwrap_or_default();
            }
        }
        let key = (instance.id.clone(), server);
        if let Some(check) = self.0.get(&key) {
            return check.serves_tls;
        }
        let is_own = inventory
            .pods
            .get(&instance.pod_uid)
            .is_some_and(|it| it.addresses.contains(&server.ip()))
            && inventory
                .acceptor(&instance.pod_uid, server, now)
                .is_some_and(|(owner, _)| owner.id == instance.id);
        if is_own
            && self.0.values().filter(|check| check.running.is_some()).count() < MAX_RUNNING
            && let Ok(handshake) = Handshake::prepare(server)
        {
            inventory.own_ports.push_back((handshake.source_port, now + 10 * SECOND));
            let shake = move || handshake.run(&server.ip().to_string()).is_ok();
            self.0.insert(
                key,
                Check { running: std::thread::Builder::new().spawn(shake).ok(), serves_tls: false },
            );
        }
        false
    }

    pub fn forget_old(&mut self, is_known: impl Fn(&str) -> bool) {
        self.0.retain(|(id, _), _| is_known(id));
    }
}
