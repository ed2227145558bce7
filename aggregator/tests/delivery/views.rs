//! What a tenant sees of `top`, `probes` and `webhooks`.

use probelight_aggregator::store::{Append, Store};
use probelight_proto::{
    Timestamp,
    v1::{Event, Filter, ViewRequest, views_client::ViewsClient},
};
use probelight_rig::aggregator::{Rig, token, with_token};
use serde_json::{from_value, json};
use tonic::Code;

fn events(namespace: &str) -> Vec<Event> {
    let probe = json!({"kind": "PROBE_KIND_READINESS", "timeoutSeconds": 1});
    let pod = json!({"uid": namespace, "namespace": namespace, "name": "web", "containers": [{"name": "app", "probes": [probe]}]});
    let hook = json!({"name": namespace, "configuration": {"name": namespace}, "service": {"namespace": namespace}});
    let events = [
        json!({"pod": pod, "podState": {"ready": true, "containers": [{"restartCount": 2}]}}),
        json!({"pod": pod, "container": "app", "summary": {}}),
        json!({"hook": hook}),
    ];
    let event = |(n, json)| {
        let (id, time) = (format!("{namespace}{n}"), Some(Timestamp::now()));
        Event { id, time, namespace: namespace.into(), ..from_value(json).unwrap() }
    };
    (0..).zip(events).map(event).collect()
}

#[tokio::test]
async fn a_tenant_gets_the_rows_of_its_own_namespaces() {
    let history = tempfile::tempdir().unwrap();
    let store = Store::open_sqlite(history.path(), Default::default()).await.unwrap();
    let events = [events("shop"), events("bank")].concat();
    store.append(Append { events, ..Default::default() }).await.unwrap();
    let rig = Rig::start_with(history.path(), &[]).await;
    rig.api_server.grant("team", "shop", "list");
    rig.api_server.grant("admin", "", "list");

    let mut client = ViewsClient::new(rig.channel().await);
    for (user, rows) in [("team", 1), ("admin", 2)] {
        let request = || with_token(ViewRequest::default(), &token(json!({"sub": user})));
        let answers = [
            json!(client.top(request()).await.unwrap().into_inner()),
            json!(client.probes(request()).await.unwrap().into_inner()),
            json!(client.webhooks(request()).await.unwrap().into_inner()),
        ];
        for answer in answers {
            assert_eq!(answer["rows"].as_array().unwrap().len(), rows, "{answer}");
            assert_eq!(answer.to_string().contains("bank"), user == "admin", "{answer}");
        }
    }
    let filter = Some(Filter { namespaces: vec!["bank".into()], ..Default::default() });
    let next_door = client.top(with_token(ViewRequest { filter }, &token(json!({"sub": "team"}))));
    assert_eq!(next_door.await.unwrap_err().code(), Code::PermissionDenied);
}
