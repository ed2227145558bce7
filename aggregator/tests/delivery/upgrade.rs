//! What happens to a node's events while the aggregator and the agents are of different releases.

use probelight_proto::{
    Timestamp,
    delivery::NODE_HEADER,
    ingest::v1::{
        Batch, ReportRequest, ingest_client::IngestClient, report_request::Message,
        report_response::Message as Answer,
    },
    v1::{Event, Exit, event::Detail},
};
use probelight_rig::aggregator::{Rig, agent_claims, token, with_token};
use prost::Message as _;
use tonic::Code;

/// An exit as the first release spooled it, with no count of its recent lines.
fn old_batch() -> ReportRequest {
    let exit = Exit { log_lines: vec!["starting".into(), "bye".into()], ..Default::default() };
    let (time, detail) = (Some(Timestamp::now()), Some(Detail::Exit(exit)));
    let events = vec![Event { time, detail, ..Default::default() }.encode_to_vec()];
    let batch = Batch { run: 7, first_sequence: 1, events, ..Default::default() };
    ReportRequest { message: Some(Message::Batch(batch)) }
}

#[tokio::test]
async fn an_old_agent_is_refused_and_its_successor_delivers_its_events_in_todays_form() {
    let rig = Rig::start(&[]).await;
    let token = token(agent_claims("a"));
    let mut call = with_token(tokio_stream::iter([old_batch()]), &token);
    call.metadata_mut().insert(NODE_HEADER, "a".parse().unwrap());
    let refusal = IngestClient::new(rig.channel().await).report(call).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal}");

    let (requests, mut responses) = rig.report(&token, "a").await.unwrap();
    requests.send(old_batch()).await.unwrap();
    loop {
        let answer = responses.message().await.unwrap().unwrap().message;
        if matches!(answer, Some(Answer::Acknowledgement(_))) {
            break;
        }
    }
    let exits = rig.stored("a").await.into_iter().filter_map(|event| match event.detail {
        Some(Detail::Exit(exit)) => Some(exit.recent_log_lines),
        _ => None,
    });
    assert_eq!(exits.collect::<Vec<_>>(), [Some(2)]);
}
