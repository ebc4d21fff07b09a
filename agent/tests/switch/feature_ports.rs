//! A feature that the agent does not have built in, and that asks for tunnel ports.

use std::net::IpAddr;

use deuteron_agent::{Feature, Settings, VirtualPort};
use deuteron_protocol::{
    Attachment, Bridge, Config, DecodeError, FeatureConfigs, Message, NodePlan, NodeReport, ServerMessage,
};
use serde::{Deserialize, Serialize};

use crate::controllers_set;
use crate::rig::{Agent, Ovs, Server, Session};

struct Example;

#[derive(Serialize, Deserialize)]
struct Collectors(Vec<IpAddr>);

impl deuteron_protocol::Feature for Example {
    fn name(&self) -> &'static str {
        "example"
    }
}

impl Config for Collectors {
    const FEATURE: &'static dyn deuteron_protocol::Feature = &Example;
}

impl Feature for Example {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        &Example
    }

    fn ports(&self, _: &Settings, configs: &FeatureConfigs) -> Result<Option<Vec<VirtualPort>>, DecodeError> {
        let port = |address: IpAddr| {
            let options = [
                ("remote_ip", &*address.to_string()),
                ("key", "7"),
                ("erspan_ver", "1"),
                ("erspan_idx", "7"),
            ]
            .map(|(key, value)| (key.into(), value.into()));
            let (label, interface_type) = (address.to_string(), "erspan".into());
            VirtualPort {
                bridge: Bridge::Integration,
                label,
                interface_type,
                ofport_request: None,
                options: options.into(),
            }
        };
        Ok(configs.get()?.map(|Collectors(addresses)| addresses.into_iter().map(port).collect()))
    }
}

async fn configure(session: &mut Session, addresses: &[&str]) {
    let config = Collectors(addresses.iter().map(|address| address.parse().unwrap()).collect());
    let plan = NodePlan { features: FeatureConfigs::of(&config), ..NodePlan::default() };
    session.send(&ServerMessage::Plan(plan).encode()).await;
}

fn ofport(report: &NodeReport, label: &str) -> Option<u32> {
    let attachment = Attachment::of_feature("example", label);
    report.bridges[0].ports.iter().find(|port| port.attachment == attachment).map(|port| port.ofport)
}

#[tokio::test]
async fn a_features_ports_are_reported_outlast_a_restart_and_go_only_by_its_configuration() {
    const KEPT: &str = "192.0.2.8";
    const STALE: &str = "192.0.2.9";
    let (ovs, server) = (Ovs::start(), Server::start());
    let settings = server.settings(&ovs);
    let agent = Agent::start_with(&settings, &[&Example]);
    let (mut session, report) = server.accept().await;
    assert_eq!(report.facts.capabilities.features, ["example".into()].into());
    configure(&mut session, &[KEPT, STALE]).await;
    let first = session.report_where(|it| ofport(it, KEPT).and(ofport(it, STALE)).is_some()).await;

    drop(agent);
    let _agent = Agent::start_with(&settings, &[&Example]);
    // This plan says nothing of the feature.
    let (mut session, report) = server.accept().await;
    assert_eq!(report.bridges, first.bridges);
    controllers_set(&ovs, &server).await;
    assert_eq!(ovs.vsctl("list-ports br-int").matches("ers-").count(), 2);

    configure(&mut session, &[KEPT]).await;
    let last = session.report_where(|it| ofport(it, STALE).is_none()).await;
    assert_eq!(ofport(&last, KEPT), ofport(&first, KEPT));
}
