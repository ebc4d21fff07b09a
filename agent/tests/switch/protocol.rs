//! Servers of other releases.

use deuteron_protocol::{AgentMessage, Hello, Version};

use crate::controllers_set;
use crate::rig::{Agent, Ovs, Server};

#[tokio::test]
async fn unknown_messages_fields_and_features_are_skipped() {
    let (ovs, server) = (Ovs::start(), Server::start());
    let _agent = Agent::start(&server.settings(&ovs));
    let (mut session, report) = server.accept_silently().await;
    assert_eq!(Vec::from_iter(report.facts.capabilities.features.iter().map(String::as_str)), {
        let mut names = Vec::from_iter(deuteron_protocol::FEATURES.iter().map(|feature| feature.name()));
        names.sort();
        names
    });
    session.send(r#""later""#).await;
    session.send(r#"{"later": {"with": ["data"]}}"#).await;
    let port = server.controller_port();
    let fields =
        format!(r#""controllers": ["0.0.0.0:{port}"], "servers": [], "peers": [], "later": {{"a": 1}}"#);
    session.send(&format!(r#"{{"plan": {{{fields}}}}}"#)).await;
    controllers_set(&ovs, &server).await;
    session.skip_backlog();
    assert_eq!(session.next().await, AgentMessage::Heartbeat);
}

#[tokio::test]
async fn it_says_nothing_to_a_server_with_no_common_version_and_tries_again() {
    let (ovs, mut server) = (Ovs::start(), Server::start());
    let _agent = Agent::start(&server.settings(&ovs));
    for hello in [None, Some(Hello { versions: Version(8)..=Version(9), release: None })] {
        server.hello = hello;
        assert_eq!(server.handshake().await.try_next().await, None);
    }
    server.hello = Some(Hello::of_server());
    let _session = server.accept().await;
    controllers_set(&ovs, &server).await;
}
