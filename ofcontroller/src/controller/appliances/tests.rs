use std::net::IpAddr;

use deuteron_protocol::{Attachment, Bridge, BridgeReport, DatapathId, NodeReport, SwitchPort};
use deuteron_topology::{
    Binding, Key, Kind, Meta, Network, NodeBinding, Port, PortSecurity, Router, TunnelType,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use uuid::Uuid;

use super::*;
use crate::port_map::{BridgeId, PortState, PortStates, peer_states};

const NODES: u8 = 3;
/// The first belongs to the router.
const APPLIANCES: u8 = 2;

#[derive(Clone, Debug)]
enum Step {
    SetNode {
        node: u8,
        is_gateway: bool,
        is_enabled: bool,
    },
    SetGateways(Vec<u8>),
    Bind {
        appliance: u8,
        node: Option<u8>,
    },
    Exist {
        appliance: u8,
        exists: bool,
    },
    Connect {
        node: u8,
        is_connected: bool,
    },
    /// The peers that the node's agent reports.
    Watch {
        node: u8,
        peers: Vec<u8>,
    },
    /// For each peer, whether it answers. `None` disconnects br-tun.
    Bfd {
        node: u8,
        live: Option<[bool; NODES as usize]>,
    },
    Wait {
        seconds: u64,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let (mostly, nodes) =
        (|| prop::bool::weighted(0.8), || prop::sample::subsequence(Vec::from_iter(0..NODES), 0..=3));
    prop_oneof![
        (0..NODES, mostly(), mostly()).prop_map(|(node, is_gateway, is_enabled)| Step::SetNode {
            node,
            is_gateway,
            is_enabled
        }),
        nodes().prop_shuffle().prop_map(Step::SetGateways),
        (0..APPLIANCES, prop::option::weighted(0.8, 0..NODES))
            .prop_map(|(appliance, node)| Step::Bind { appliance, node }),
        (0..APPLIANCES, mostly()).prop_map(|(appliance, exists)| Step::Exist { appliance, exists }),
        (0..NODES, mostly()).prop_map(|(node, is_connected)| Step::Connect { node, is_connected }),
        (0..NODES, nodes()).prop_map(|(node, peers)| Step::Watch { node, peers }),
        (0..NODES, prop::option::weighted(0.8, any::<[bool; 3]>()))
            .prop_map(|(node, live)| Step::Bfd { node, live }),
        (0..16u64).prop_map(|seconds| Step::Wait { seconds }),
    ]
}

fn id<T>(number: u8) -> Id<T> {
    Id::new(Uuid::from_u128(u128::from(number) + 1))
}

fn node_id(node: u8) -> Id<Node> {
    Node::id_of(&node.to_string())
}

fn address(node: u8) -> IpAddr {
    [192, 0, 2, node].into()
}

fn program() -> deuteron_topology::Program {
    deuteron_topology::programs().next().unwrap()
}

fn facts(node: u8, is_gateway: bool) -> Value {
    json!({
        "local_ip": address(node), "tunnel_types": [TunnelType::Vxlan], "bridge_mappings": {}, "integration_bridge": "br-int",
        "datapath": "system", "gateway": is_gateway, "abilities": {"programs": [program()], "bandwidths": {}},
    })
}

struct Cloud {
    model: Model,
    reports: Model,
    switches: BTreeMap<BridgeId, PortStates>,
    sessions: BfdSessions,
    scheduler: ApplianceScheduler,
    /// The end of each failing node's timeout, for [`Self::moves_from_nothing`].
    deadlines: BTreeMap<Id<Node>, Instant>,
    now: Instant,
}

impl Cloud {
    fn new() -> Self {
        let (model, reports, switches, sessions, scheduler, deadlines) = Default::default();
        let mut cloud =
            Self { model, reports, switches, sessions, scheduler, deadlines, now: Instant::now() };
        let network = json!({
            "admin_state_up": true, "shared": false, "external": false, "mtu": 1450, "segment": "local",
            "port_security_enabled": true, "dns_domain": "",
        });
        cloud.put(Network::KIND, id::<()>(0).uuid(), 0, network);
        cloud.apply(Step::SetGateways(vec![0, 1]));
        for node in 0..NODES {
            cloud.apply(Step::SetNode { node, is_gateway: true, is_enabled: true });
            cloud.apply(Step::Connect { node, is_connected: true });
        }
        for appliance in 0..APPLIANCES {
            cloud.apply(Step::Bind { appliance, node: Some(0) });
            cloud.apply(Step::Exist { appliance, exists: true });
        }
        cloud
    }

    fn put(&mut self, kind: Kind, id: Uuid, number: u8, mut fields: Value) {
        (fields["id"], fields["key"], fields["meta"]) =
            (json!(id), json!(number + 1), json!(Meta::default()));
        self.model.put_stored(kind.decode(&fields.to_string()).unwrap()).unwrap();
    }

    fn set_switch(&mut self, bridge: BridgeId, ports: Option<PortStates>) {
        match bridge {
            (node, Bridge::Tunnel) => self.sessions.br_tun_changed(node),
            (node, _) => self.scheduler.br_int_changed(node),
        }
        match ports {
            Some(ports) => self.switches.insert(bridge, ports),
            None => self.switches.remove(&bridge),
        };
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::SetNode { node, is_gateway, is_enabled } => {
                let fields = json!({"admin_state_up": is_enabled, "facts": facts(node, is_gateway)});
                self.put(Node::KIND, node_id(node).uuid(), node, fields);
            }
            Step::SetGateways(nodes) => {
                let nodes =
                    Vec::from_iter(nodes.into_iter().map(|it| NodeBinding { node: node_id(it), slot: 9 }));
                let gateway =
                    json!({"network": id::<()>(0), "port": id::<()>(9), "enable_snat": true, "nodes": nodes});
                let fields = json!({"admin_state_up": true, "routes": [], "gateway": gateway});
                self.put(Router::KIND, id::<()>(0).uuid(), 0, fields);
            }
            Step::Bind { appliance, node } => {
                let node_binding =
                    node.map(|it| NodeBinding { node: node_id(it), slot: 1 + u16::from(appliance) });
                let fields = json!({
                    "network": id::<()>(0), "mac": format!("fa:16:3e:00:00:0{appliance}"), "ip_allocation": "immediate",
                    "admin_state_up": true, "status": "DOWN", "fixed_ips": [], "device_id": "", "device_owner": "",
                    "binding": Binding { node_binding, ..Binding::default() }, "extra_dhcp_opts": [],
                    "security": PortSecurity::default(), "dns_name": "",
                });
                self.put(Port::KIND, id::<()>(appliance).uuid(), appliance, fields);
            }
            Step::Exist { appliance: number, exists } => {
                let (key, owner, port) = (Key(u32::from(number) + 1), id::<()>(number).uuid(), id(number));
                match exists {
                    true => self.model.put(Appliance::new(key, owner, program(), port)).unwrap(),
                    false => drop(self.model.remove(Appliance::id_of(owner))),
                }
                self.scheduler.record_changed(Appliance::id_of(owner).into(), self.now);
            }
            Step::Connect { node, is_connected } => {
                self.set_switch((node_id(node), Bridge::Integration), is_connected.then(PortStates::new));
            }
            Step::Watch { node, peers } => {
                let port = |peer: u8| {
                    let attachment = Attachment::Peer { address: address(peer), kind: TunnelType::Vxlan };
                    SwitchPort { name: String::new(), ofport: peer.into(), attachment }
                };
                let (datapath_id, ports) = (DatapathId(node.into()), peers.into_iter().map(port).collect());
                let br_tun = BridgeReport { role: Bridge::Tunnel, name: String::new(), datapath_id, ports };
                let report =
                    json!({"host": node.to_string(), "facts": facts(node, true), "bridges": [br_tun]});
                self.reports.put(serde_json::from_value::<NodeReport>(report).unwrap()).unwrap();
            }
            Step::Bfd { node, live } => {
                let ports = live.map(|live| {
                    (0..).zip(live.map(|is_live| PortState {
                        name: String::new(),
                        is_live,
                        is_blocked: false,
                    }))
                });
                self.set_switch((node_id(node), Bridge::Tunnel), ports.map(Iterator::collect));
            }
            Step::Wait { seconds } => self.now += Duration::from_secs(seconds),
        }
    }

    fn moves(&mut self) -> Vec<StatusUpdate> {
        self.now += INTERVAL;
        self.sessions.refresh(&self.reports, |bridge| self.switches.get(bridge));
        let is_connected = |node| self.switches.contains_key(&(node, Bridge::Integration));
        self.scheduler.poll(&self.model, &self.sessions, &is_connected, Duration::MAX, self.now);
        self.scheduler.updates().collect()
    }

    /// Looks at every BFD session, gateway node and appliance.
    fn moves_from_nothing(&mut self) -> Vec<StatusUpdate> {
        let (model, now) = (&self.model, self.now);
        let is_connected = |node| self.switches.contains_key(&(node, Bridge::Integration));
        let sessions = self.reports.all::<NodeReport>().filter_map(|report| {
            Some(peer_states(report, self.switches.get(&(report.node(), Bridge::Tunnel))?))
        });
        let sessions = Vec::from_iter(sessions.flatten());
        let before = mem::take(&mut self.deadlines);
        for node in model.referrers::<Node>(Node::GATEWAYS) {
            let seconds =
                match sessions.iter().filter(|it| Some(it.0) == node.facts.local_ip).map(|it| it.1).max() {
                    Some(false) => 2,
                    None if !is_connected(node.id) => 15,
                    _ => continue,
                };
            let deadline = now + Duration::from_secs(seconds);
            self.deadlines.insert(node.id, before.get(&node.id).map_or(deadline, |&it| it.min(deadline)));
        }
        let is_alive = |node| self.deadlines.get(&node).is_none_or(|&deadline| now < deadline);
        let wanted = |appliance: &Appliance| {
            let (node, mut better) = (appliance.node(model), appliance.candidates(model));
            if let Some(rank) = better.iter().position(|&it| Some(it) == node && is_alive(it)) {
                better.truncate(appliance.router(model).map_or(0, |_| rank));
            }
            better.retain(|&it| is_connected(it) && (node.is_none() || !self.deadlines.contains_key(&it)));
            better.sort_by_key(|&it| !is_alive(it));
            (!better.is_empty()).then_some(StatusUpdate::Misplaced {
                appliance: appliance.id(),
                node,
                may_hand_over: node.is_some_and(|it| !self.deadlines.contains_key(&it)),
                better,
            })
        };
        model.all().filter_map(wanted).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_moves_equal_those_computed_from_nothing(steps in prop::collection::vec(step(), 0..40)) {
        let mut cloud = Cloud::new();
        for step in steps {
            cloud.apply(step);
            let is_polled = cloud.scheduler.due.is_some();
            let moves = cloud.moves();
            prop_assert_eq!(moves, if is_polled { cloud.moves_from_nothing() } else { Vec::new() });
            prop_assert_eq!(cloud.scheduler.due.is_some(), cloud.model.all::<Appliance>().next().is_some());
        }
    }
}

#[test]
fn an_appliance_leaves_a_node_two_seconds_after_its_peers_lose_it_and_follows_its_router_back() {
    let mut cloud = Cloud::new();
    cloud.apply(Step::Exist { appliance: 1, exists: false });
    cloud.apply(Step::Watch { node: 1, peers: vec![0] });
    cloud.apply(Step::Bfd { node: 1, live: Some([false; 3]) });
    let appliance = Appliance::id_of(id::<()>(0));
    let move_between = |from, to, may_hand_over| {
        vec![StatusUpdate::Misplaced {
            appliance,
            node: Some(node_id(from)),
            may_hand_over,
            better: vec![node_id(to)],
        }]
    };
    assert_eq!([cloud.moves(), cloud.moves(), cloud.moves()], [vec![], vec![], move_between(0, 1, false)]);
    cloud.apply(Step::Bind { appliance: 0, node: Some(1) });
    assert_eq!(cloud.moves(), []);
    cloud.apply(Step::Bfd { node: 1, live: Some([true; 3]) });
    assert_eq!(cloud.moves(), move_between(1, 0, true));
}
