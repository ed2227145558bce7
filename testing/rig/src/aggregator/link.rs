//! A TCP relay that can be cut.

use std::net::SocketAddr;

use tokio::{
    io::{copy, sink},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Up,
    /// Requests arrive and their answers vanish, so they will be sent again.
    OneWay,
    Cut,
}

pub struct Link {
    pub address: SocketAddr,
    condition: watch::Sender<Condition>,
}

impl Link {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (condition, watcher) = watch::channel(Condition::Up);
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, target, watcher.clone()));
            }
        });
        Self { address, condition }
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

/// A connection that has seen a fault never heals.
async fn relay(mut near: TcpStream, target: SocketAddr, mut condition: watch::Receiver<Condition>) {
    if *condition.borrow_and_update() != Condition::Up {
        return;
    }
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    let ((mut near_in, mut near_out), (mut far_in, mut far_out)) = (near.split(), far.split());
    let answers = async {
        tokio::select! {
            _ = copy(&mut far_in, &mut near_out) => return,
            _ = condition.changed() => {}
        }
        if *condition.borrow_and_update() == Condition::OneWay {
            let mut nowhere = sink();
            tokio::select! {
                _ = copy(&mut far_in, &mut nowhere) => {}
                _ = condition.changed() => {}
            }
        }
    };
    tokio::select! {
        _ = copy(&mut near_in, &mut far_out) => {}
        () = answers => {}
    }
}
