//! Two pairs of real programs, each a server behind a Service and a caller on the other node.

use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, python, real},
};

pub const CALLER: &str = "caller";

#[derive(Clone, Copy, PartialEq)]
pub enum Pair {
    /// Python calls Redis twice a second, has no probe, and so stays Ready.
    PythonToRedis,
    /// HAProxy checks Node every two seconds, and is not ready while that fails.
    HaproxyToNode,
}

impl Pair {
    /// The name of the server and of its Service.
    pub fn server(self) -> &'static str {
        match self {
            Self::PythonToRedis => "cache",
            Self::HaproxyToNode => "search",
        }
    }

    pub fn server_node(self) -> &'static str {
        match self {
            Self::PythonToRedis => "cp",
            Self::HaproxyToNode => "worker",
        }
    }

    /// It declares its port as `main`.
    pub fn server_app(self, shop: &Shop) -> App {
        let app = match self {
            Self::PythonToRedis => shop.cache(),
            Self::HaproxyToNode => shop.search(),
        };
        app.container(json!({"ports": [{"name": "main", "containerPort": PORT}]}))
    }

    /// The same on loopback, and with no probe that would show it.
    pub fn local_server_app(self, shop: &Shop) -> App {
        let fields = match self {
            Self::PythonToRedis => {
                json!({"args": ["--port", "8080", "--save", "", "--bind", "127.0.0.1"]})
            }
            // This one does not declare its port.
            Self::HaproxyToNode => {
                json!({"env": [{"name": "HOST", "value": "127.0.0.1"}], "ports": null})
            }
        };
        self.server_app(shop).container(fields).container(json!({"readinessProbe": null}))
    }

    /// It takes the Service's address from its environment, once, as it would from DNS.
    pub fn caller_app(self) -> App {
        let app = match self {
            Self::PythonToRedis => python(
                CALLER,
                &[
                    "import os, socket, time",
                    "while True:",
                    "    try:",
                    "        socket.create_connection((os.environ['CACHE_SERVICE_HOST'], 8080), 0.5).close()",
                    "    except OSError as error:",
                    "        print(error, flush=True)",
                    "    time.sleep(0.5)",
                ],
            ),
            Self::HaproxyToNode => {
                let config = [
                    "global\n maxconn 100\n nbthread 1",
                    "defaults\n mode http\n timeout connect 1s\n timeout check 1s\n timeout client 5s\n timeout server 5s",
                    "frontend edge\n bind :8080\n monitor-uri /healthz",
                    " monitor fail if { nbsrv(search) lt 1 }\n default_backend search",
                    "backend search\n server search $SEARCH_SERVICE_HOST:8080 check inter 2s fall 2 rise 1",
                ];
                let probe =
                    with(http_probe(PORT), json!({"periodSeconds": 3, "failureThreshold": 2}));
                configured("haproxy", &config, "-f").readiness(probe)
            }
        };
        app.pod(json!({"enableServiceLinks": true}))
    }

    /// Starts both, and waits until they are ready.
    pub async fn start(self, s: &Stage) -> Result<Shop> {
        let shop = Shop::open(s, false).await?;
        shop.serve(self.server(), self.server_app(&shop), 1).await?;
        s.apply(self.caller_app()).await?;
        s.ready(CALLER).await?;
        Ok(shop)
    }

    /// Waits until a caller that has a probe is put down to this incident.
    pub async fn expect_caller(self, s: &Stage, cause: &Incident) -> Result<()> {
        if self == Self::HaproxyToNode {
            s.expect_caused(CALLER, "dependency-unreachable", cause).await?;
        }
        Ok(())
    }
}

/// nginx, which passes its own probe on to `search`.
pub fn nginx() -> App {
    let config = [
        "daemon off; user nobody nogroup; pid /tmp/nginx.pid; events {}",
        "http { access_log off; server { listen 8080; location / {",
        "proxy_pass http://$SEARCH_SERVICE_HOST:8080; proxy_connect_timeout 1s; } } }",
    ];
    configured("nginx", &config, "-e stderr -c")
        .pod(json!({"enableServiceLinks": true}))
        .readiness(with(http_probe(PORT), json!({"timeoutSeconds": 3})))
}

/// A caller whose configuration is written, with its variables filled in, as it starts.
fn configured(program: &str, config: &[&str], flags: &str) -> App {
    let config = config.join("\n");
    let script = format!("echo \"{config}\" > /tmp/config; exec {program} {flags} /tmp/config");
    real(CALLER, program, &["-c", &script]).container(json!({"command": ["sh"]})).on("cp")
}
