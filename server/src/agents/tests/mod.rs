//! After any changes, the planner tells each agent what a planner that starts from nothing would.

mod agent;
mod features;

use std::collections::BTreeMap;
use std::path::PathBuf;

use deuteron_protocol::{Config as FeatureConfig, Feature};
use deuteron_topology::{Appliance, Capabilities, Datapath, Enrolment, Node, NodeFacts, TunnelType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

use super::planner::Planner;
use super::{NodeConfig, report};
use crate::Config;
use crate::fuzzing::Session;
use crate::plugins::appliances;
use agent::{Agent, AgentState};

const NODES: u8 = 3;

/// Each line is `METHOD PATH BODY`. `<n>` is a small number, `<flag>` a boolean, and `<port>` the id of some
/// port. The lines without `~` also build the cloud that each case starts from.
const REQUESTS: &str = r#"
POST networks {"network":{}}
DELETE networks/<network>
POST networks {"network":{"router:external":true}}
POST subnets {"subnet":{"network_id":"<network>","ip_version":4,"cidr":"198.18.<n>.0/24"}}
POST routers {"router":{"external_gateway_info":{"network_id":"<network>"}}}
POST routers {"router":{"name":"joined","external_gateway_info":{"network_id":"<network>"}}}
POST networks {"network":{}}
POST subnets {"subnet":{"network_id":"<network>","ip_version":4,"cidr":"10.1.<n>.0/24"}}
PUT routers/<router>/add_router_interface {"subnet_id":"<subnet>"}
POST ports {"port":{"network_id":"<network>","binding:host_id":"node<n>","project_id":"other","dns_name":"db"}}
POST networks {"network":{"project_id":"other"}}
POST subnets {"subnet":{"network_id":"<network>","ip_version":4,"cidr":"10.2.<n>.0/24"}}
PUT routers/<router>/add_router_interface {"subnet_id":"<subnet>"}
POST networks {"network":{}}
POST subnets {"subnet":{"network_id":"<network>","ip_version":4,"cidr":"10.0.<n>.0/24"}}
PUT routers/<router>/add_router_interface {"subnet_id":"<subnet>"}
POST security-groups {"security_group":{"stateful":<flag>}}
POST ports {"port":{"network_id":"<network>","binding:host_id":"node<n>","security_groups":["<security_group>"]}}
~PUT ports/<port> {"port":{"binding:host_id":"node<n>","device_id":"vm<n>"}}
~PUT ports/<port> {"port":{"dns_name":"vm<n>","security_groups":[]}}
~PUT networks/<network> {"network":{"dns_domain":"zone<n>.example.","mtu":140<n>}}
~PUT subnets/<subnet> {"subnet":{"host_routes":[{"destination":"172.2<n>.0.0/16","nexthop":"10.0.0.9"}]}}
~PUT routers/<router>/remove_router_interface {"subnet_id":"<subnet>"}
~PUT routers/<router> {"router":{"external_gateway_info":{}}}
~POST subnets {"subnet":{"network_id":"<network>","ip_version":6,"cidr":"fd00:<n>::/64","ipv6_ra_mode":"slaac","ipv6_address_mode":"slaac"}}
~PUT networks/<network> {"network":{"admin_state_up":<flag>}}
~DELETE ports/<port>
"#;

fn requests() -> Vec<&'static str> {
    [REQUESTS].iter().chain(features::ALL).flat_map(|text| text.trim().lines()).collect()
}

#[derive(Clone, Debug)]
enum Step {
    /// `age` chooses among the records of each kind, from the newest back.
    Request {
        line: &'static str,
        n: u8,
        age: u8,
    },
    Report {
        node: u8,
        is_gateway: bool,
        is_userspace: bool,
        is_renumbered: bool,
    },
    DeleteNode(u8),
    Enrol {
        node: u8,
        is_revoked: bool,
    },
    PlaceAppliances(u8),
    SetServers(u8),
    Advance,
}

fn step() -> impl Strategy<Value = Step> {
    let request = (prop::sample::select(requests()), 0..NODES, 0..3u8);
    let report = (0..NODES, any::<[bool; 3]>());
    prop_oneof![
        8 => Just(Step::Advance),
        24 => request.prop_map(|(line, n, age)| Step::Request { line, n, age }),
        3 => report.prop_map(|(node, [is_gateway, is_userspace, is_renumbered])| {
            Step::Report { node, is_gateway, is_userspace, is_renumbered }
        }),
        1 => (0..NODES).prop_map(Step::DeleteNode),
        1 => (0..NODES, any::<bool>()).prop_map(|(node, is_revoked)| Step::Enrol { node, is_revoked }),
        2 => (0..NODES).prop_map(Step::PlaceAppliances),
        1 => (0..NODES).prop_map(Step::SetServers),
    ]
}

fn host(node: u8) -> String {
    format!("node{node}")
}

#[derive(Clone)]
struct Cloud {
    session: Session,
    /// By the singular, the oldest first.
    ids: BTreeMap<String, Vec<String>>,
    servers: Vec<String>,
}

impl Cloud {
    fn new() -> Self {
        let mut config = Config::new(PathBuf::new());
        config.quotas = crate::default_quotas();
        config.quotas.0.values_mut().for_each(|limit| *limit = -1);
        let mut cloud = Self { session: Session::empty(&config), ids: BTreeMap::new(), servers: Vec::new() };
        for node in 0..NODES {
            cloud.apply(Step::Report {
                node,
                is_gateway: node < 2,
                is_userspace: node == 2,
                is_renumbered: false,
            });
        }
        for line in requests().into_iter().filter(|line| !line.starts_with('~')) {
            cloud.request(line, 0, 0).expect(line);
        }
        cloud.apply(Step::PlaceAppliances(0));
        cloud
    }

    fn request(&mut self, line: &str, n: u8, age: u8) -> Result<(), String> {
        let mut line = line.trim_start_matches('~').replace("<n>", &n.to_string());
        line = line.replace("<flag>", if n == 1 { "false" } else { "true" });
        for (kind, ids) in &self.ids {
            line = line.replace(&format!("<{kind}>"), &ids[ids.len() - 1 - usize::from(age) % ids.len()]);
        }
        let mut parts = line.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let reply = self.session.send(method, path, body.into()).map_err(|error| error.to_string())?;
        if method == "POST" {
            for (kind, record) in serde_json::from_slice::<BTreeMap<String, Json>>(&reply.body).unwrap() {
                self.ids.entry(kind).or_default().push(record["id"].as_str().unwrap().into());
            }
        }
        Ok(())
    }

    /// A step that the server refuses changes nothing.
    fn apply(&mut self, step: Step) {
        match step {
            Step::Request { line, n, age } => drop(self.request(line, n, age)),
            Step::Report { node, is_gateway, is_userspace, is_renumbered } => {
                let facts = NodeFacts {
                    local_ip: Some([192, 0, 2, 1 + node + if is_renumbered { NODES } else { 0 }].into()),
                    tunnel_types: TunnelType::ALL.into(),
                    vxlan_udp_port: NodeFacts::default_vxlan_port(),
                    bridge_mappings: [("physnet1".into(), "br-ex".into())].into(),
                    integration_bridge: "br-int".into(),
                    datapath: if is_userspace { Datapath::Netdev } else { Datapath::System },
                    gateway: is_gateway,
                    availability_zone: NodeFacts::default_zone(),
                    capabilities: Capabilities {
                        features: deuteron_protocol::FEATURES.iter().map(|it| it.name().into()).collect(),
                        bandwidths: [("physnet1".into(), 1000)]
                            .into_iter()
                            .filter(|_| !is_userspace)
                            .collect(),
                        ..Capabilities::default()
                    },
                };
                self.session.write(|tx| report::store(tx, host(node), facts)).unwrap().unwrap();
            }
            Step::DeleteNode(node) => drop(self.session.write(|tx| tx.delete(Node::id_of(&host(node))))),
            Step::Enrol { node, is_revoked } => {
                let key = (!is_revoked).then(|| "key".into());
                let enrolment = Enrolment { host: host(node), key, since: Default::default() };
                self.session.write(|tx| tx.put(enrolment)).unwrap();
            }
            Step::PlaceAppliances(node) => drop(self.session.write(|tx| {
                let all = Vec::from_iter(tx.model().all::<Appliance>().map(|it| Appliance::id_of(it.owner)));
                all.into_iter().try_for_each(|id| appliances::relocate(tx, id, Node::id_of(&host(node))))
            })),
            Step::SetServers(count) => {
                self.servers = (0..count).map(|n| format!("http://server{n}")).collect()
            }
            Step::Advance => {}
        }
    }

    fn planner(&self) -> Planner {
        Planner::new(
            self.session.registry.hooks().to_vec(),
            self.session.registry.hooks().to_vec(),
            "cloud".into(),
            Default::default(),
            2,
        )
    }

    fn advance(&self, planner: &mut Planner, agents: &mut [Agent; NODES as usize]) -> Vec<AgentState> {
        planner.set_servers(Vec::new(), self.servers.clone());
        planner.advance(self.session.model.clone());
        for (node, agent) in (0..NODES).zip(&mut *agents) {
            agent.catch_up(planner.subscribe(Node::id_of(&host(node))).borrow().clone());
        }
        agents.iter().map(|agent| agent.state.clone()).collect()
    }

    /// What agents learn that connect to a server that has just started.
    fn fresh_states(&self) -> Vec<AgentState> {
        self.advance(&mut self.planner(), &mut Default::default())
    }
}

thread_local!(static START: Cloud = Cloud::new());

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn incremental_plans_equal_those_from_nothing(steps in prop::collection::vec(step(), 0..50)) {
        let mut cloud = START.with(Cloud::clone);
        let (mut planner, mut agents) = (cloud.planner(), Default::default());
        for step in [Step::Advance].into_iter().chain(steps).chain([Step::Advance]) {
            match step {
                Step::Advance => prop_assert_eq!(cloud.advance(&mut planner, &mut agents), cloud.fresh_states()),
                change => cloud.apply(change),
            }
        }
    }
}

/// Otherwise the property could hold only because its requests are refused, or reach no agent.
#[test]
fn each_request_that_changes_a_record_can_change_what_an_agent_is_told() {
    let start = Cloud::new();
    let before = start.fresh_states();
    let has_effect = |line| {
        (0..NODES).flat_map(|n| (0..3).map(move |age| (n, age))).any(|(n, age)| {
            let mut cloud = start.clone();
            cloud.request(line, n, age).is_ok() && cloud.fresh_states() != before
        })
    };
    let idle = requests().into_iter().filter(|line| line.starts_with('~') && !has_effect(*line));
    assert_eq!(Vec::from_iter(idle), [""; 0]);
}

#[test]
fn a_configuration_reaches_only_the_agents_that_have_its_feature() {
    struct Later;

    impl Feature for Later {
        fn name(&self) -> &'static str {
            "later"
        }
    }

    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Host(String);

    impl FeatureConfig for Host {
        const FEATURE: &'static dyn Feature = &Later;
    }

    let (mut cloud, id) = (Cloud::new(), Node::id_of(&host(0)));
    let config = NodeConfig::new(|_, node| Host(node.host().into()));
    let mut planner = Planner::new(vec![config], Vec::new(), "cloud".into(), Default::default(), 2);
    let mut received = |cloud: &Cloud| {
        planner.advance(cloud.session.model.clone());
        planner.subscribe(id).borrow().plan.as_ref().unwrap().features.get::<Host>().unwrap()
    };
    assert_eq!(received(&cloud), None);
    let upgrade = |node: &mut Node| _ = node.facts.capabilities.features.insert("later".into());
    cloud.session.write(|tx| tx.change(id, upgrade)).unwrap();
    assert_eq!(received(&cloud), Some(Host(host(0))));
}
