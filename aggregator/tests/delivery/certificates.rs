//! Certificates are made, renewed and replaced while events flow.

use std::{collections::HashSet, fs, sync::Arc};

use probelight_uplink::{Config, Uplink};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject as _},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use probelight_rig::aggregator::{
    Condition, Link, Rig, drained, event, names, until, uplink_config,
};

/// The certificate that is served, if the published bundle vouches for it.
async fn served(rig: &Rig) -> Option<Vec<u8>> {
    let (bundle, mut roots) = (rig.api_server.ca_bundle()?, RootCertStore::empty());
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    let config = probelight_proto::tls::client_trusting(roots);
    let tcp = TcpStream::connect(rig.address).await.ok()?;
    let name = "probelight.probelight.svc".try_into().ok()?;
    let tls = TlsConnector::from(Arc::new(config)).connect(name, tcp).await.ok()?;
    Some(tls.get_ref().1.peer_certificates()?.first()?.to_vec())
}

#[tokio::test]
async fn certificates_and_then_the_ca_are_replaced_with_no_event_lost() {
    let rig = Rig::start(&["--certificate-lifetime", "4s"]).await;
    let link = Link::to(rig.address).await;
    let config = uplink_config("a", &rig.home("a"), &link.address.to_string());
    let uplink = Uplink::start(Config { fetch_ca: rig.fetch_ca(), ..config });
    let (mut sent, mut certificates) = (Vec::new(), HashSet::new());
    let first_bundle = rig.api_server.ca_bundle();
    for round in 0..4 {
        if round == 3 {
            rig.api_server.state().objects.remove("secrets");
            until("a new CA", async || rig.api_server.ca_bundle() != first_bundle).await;
        }
        until("a new certificate", async || {
            sent.push(sent.len().to_string());
            uplink.send(event("shop", sent.len() - 1));
            served(&rig).await.is_some_and(|certificate| certificates.insert(certificate))
        })
        .await;
        // Ends the connection, so that the agent meets the new certificate.
        link.set(Condition::Up);
        sent.push(sent.len().to_string());
        uplink.send(event("shop", sent.len() - 1));
        drained(&uplink).await;
    }
    assert_eq!(names(&rig.stored("a").await), sent);
}

#[tokio::test]
async fn on_a_first_install_an_agent_connects_before_its_ca_is_mounted() {
    let rig = Rig::start(&[]).await;
    let config = uplink_config("a", &rig.home("a"), &rig.address.to_string());
    fs::remove_file(&config.ca_file).unwrap();
    let uplink = Uplink::start(Config { fetch_ca: rig.fetch_ca(), ..config });
    uplink.send(event("shop", "first"));
    drained(&uplink).await;
    assert_eq!(names(&rig.stored("a").await), ["first"]);
}

#[tokio::test]
async fn an_agent_sends_its_token_to_no_server_that_its_ca_does_not_vouch_for() {
    let (ours, impostor) = (Rig::start(&[]).await, Rig::start(&[]).await);
    let config = uplink_config("a", &ours.home("a"), &impostor.address.to_string());
    let (distrusted, mut doubts) = tokio::sync::mpsc::unbounded_channel();
    let fetch_ca: probelight_uplink::FetchCa = Arc::new(move || {
        let _ = distrusted.send(());
        Box::pin(async { None })
    });
    let uplink = Uplink::start(Config { fetch_ca: Some(fetch_ca), ..config });
    uplink.send(event("shop", "private"));
    tokio::time::timeout(probelight_rig::aggregator::PATIENCE, doubts.recv()).await.unwrap();
    assert_eq!((uplink.unacknowledged(), impostor.api_server.state().token_reviews.len()), (1, 0));
}

fn write_own(rig: &Rig, names: &[&str]) -> String {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "the user's CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(names.iter().map(|n| n.to_string()).collect::<Vec<_>>());
    let certificate = params.unwrap().signed_by(&key, &ca).unwrap();
    fs::write(rig.path("tls.key"), key.serialize_pem()).unwrap();
    fs::write(rig.path("tls.crt"), certificate.pem()).unwrap();
    fs::write(rig.path("ca.crt"), ca.pem()).unwrap();
    ca.pem()
}

#[tokio::test]
async fn the_users_own_certificate_is_checked_served_and_reloaded() {
    let mut rig = Rig::start(&["--certificate-lifetime", "4s"]).await;
    rig.kill().await;
    rig.flags.extend(["--tls-dir".into(), rig.folder.path().display().to_string()]);
    write_own(&rig, &["elsewhere"]);
    let complaint = String::from_utf8(rig.command().output().await.unwrap().stderr).unwrap();
    assert!(complaint.contains("must hold the DNS name probelight"), "{complaint}");

    let names = ["probelight", "probelight.probelight.svc"];
    write_own(&rig, &names);
    rig.revive().await;
    let bundle = write_own(&rig, &names);
    until("the new certificate", async || {
        rig.api_server.ca_bundle().as_ref() == Some(&bundle) && served(&rig).await.is_some()
    })
    .await;
    let uplink = rig.uplink("a");
    uplink.send(event("shop", "trusted"));
    drained(&uplink).await;
    assert_eq!(rig.stored("a").await.len(), 1);
}
