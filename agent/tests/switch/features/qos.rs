//! The queues that keep minimum bandwidths.

use deuteron_agent::Settings;
use deuteron_agent::features::qos::QosSettings;
use deuteron_protocol::features::qos::{MinimumBandwidthQueue, Queues};
use deuteron_protocol::{AgentMessage, FeatureConfigs, NodePlan, ServerMessage};
use deuteron_topology::Datapath;

use crate::rig::{Agent, Ovs, Server, Session, until};

async fn send_queues(session: &mut Session, queues: &[(u16, u32)]) {
    let queue_of = |&(queue, kbps)| MinimumBandwidthQueue { physnet: "physnet1".into(), queue, kbps };
    let plan = NodePlan {
        features: FeatureConfigs::of(&Queues(queues.iter().map(queue_of).collect())),
        ..NodePlan::default()
    };
    session.send(&serde_json::to_string(&ServerMessage::Plan(plan)).unwrap()).await;
}

#[tokio::test]
async fn queues_follow_the_plan_and_spare_what_is_not_ours() {
    let (ovs, server) = (Ovs::start(), Server::start());
    ovs.vsctl("add-br br-ex -- add-port br-ex wire -- add-port br-ex taken");
    let foreign = ovs.vsctl("set port taken qos=@q -- --id=@q create qos type=linux-noop");
    let (bandwidths, mut settings) = ([("physnet1".into(), 1000)].into(), server.settings(&ovs));
    let own = QosSettings { bandwidths, packet_rates: [].into(), hypervisor: "hypervisor".into() };
    settings.features.set(own.clone());
    let rates = || {
        let listed = ovs.vsctl("--bare --columns=other_config list queue");
        let mut rates = Vec::from_iter(listed.split_whitespace().map(|it| it.replace("min-rate=", "")));
        rates.sort();
        rates
    };
    let agent = Agent::start(&settings);
    let (mut session, report) = server.accept().await;
    assert_eq!(report.facts.capabilities.bandwidths, own.bandwidths);
    assert_eq!(report.facts.capabilities.hypervisor.as_ref(), Some(&own.hypervisor));
    send_queues(&mut session, &[(7, 100), (8, 200)]).await;
    until(|| rates() == ["100000", "200000", "700000"]).await;
    let ours = ovs.vsctl("get port wire qos");
    assert_eq!(ovs.vsctl("get qos wire type other_config"), "linux-htb\n{max-rate=\"1000000\"}");
    assert_eq!(ovs.vsctl("get port br-ex qos -- get port phy-br-ex qos"), "[]\n[]");
    send_queues(&mut session, &[(8, 300), (9, 50)]).await;
    until(|| rates() == ["300000", "50000", "650000"]).await;
    assert_eq!(ovs.vsctl("get port wire qos"), ours);

    drop(agent);
    let writes = ovs.agent_writes();
    let agent = Agent::start(&settings);
    let (mut session, _) = server.accept_silently().await;
    assert_eq!((session.next().await, ovs.agent_writes()), (AgentMessage::Heartbeat, writes));
    send_queues(&mut session, &[]).await;
    until(|| rates().is_empty()).await;
    send_queues(&mut session, &[(7, 100)]).await;
    until(|| rates().len() == 2).await;

    drop(agent);
    let agent = Agent::start(&server.settings(&ovs));
    let (mut session, _) = server.accept().await;
    send_queues(&mut session, &[]).await;
    until(|| rates().is_empty()).await;
    assert_eq!(ovs.vsctl("--bare --columns=_uuid list qos"), foreign);
    assert_eq!(ovs.vsctl("get port taken qos"), foreign);

    drop(agent);
    let _agent = Agent::start(&Settings { datapath: Some(Datapath::Netdev), ..settings });
    assert!(server.accept().await.1.facts.capabilities.bandwidths.is_empty());
}
