//! Floods to 1,000 nodes. One real Open vSwitch, with a dummy datapath, takes each node's br-tun flows in
//! turn, and says what it would do with a frame. No packet is sent.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use deuteron_ofcontroller::compiler::{Item, Program};
use deuteron_ofcontroller::pipeline::TunnelTable;
use deuteron_openflow::{Action, Field, Flow};
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Node, RESERVED_TUNNEL_IDS, address_number};

use crate::deployment::{Deployment, Net, PATCH_PORT, TUNNEL_PORT};
use crate::ovs::{BRIDGE_OPTIONS, Ovs};

const NODES: usize = 1000;

fn network_everywhere(is_open: bool) -> (Deployment, Net) {
    let mut deployment = Deployment::new(NODES + 1);
    let (network, group) = (deployment.overlay(false), deployment.group());
    (0..NODES).for_each(|node| drop(deployment.guest(network, node, (!is_open).then_some(group))));
    // The last node only routes to it.
    let router = deployment.router(network);
    let outside = deployment.overlay(true);
    deployment.gateway(router, outside);
    let other = deployment.overlay(false);
    deployment.interface(router, other);
    deployment.guest(other, NODES, Some(group));
    deployment.compile();
    (deployment, network)
}

fn flows(items: &[Item]) -> impl Iterator<Item = Flow> {
    items.iter().filter_map(|item| if let Item::Flow(flow) = item { Some(flow.decode()) } else { None })
}

struct Switch {
    held: RefCell<Program>,
    ovs: Ovs,
}

/// What one node does with a frame.
struct Outcome {
    is_delivered: bool,
    /// Each with its tunnel id.
    copies: Vec<(IpAddr, u32)>,
}

impl Switch {
    fn start() -> Self {
        let ovs = Ovs::start();
        ovs.run(&format!(
            "ovs-vsctl --timeout=60 add-br tun -- set bridge tun {BRIDGE_OPTIONS} \
             -- add-port tun patch -- set interface patch type=dummy ofport_request={PATCH_PORT} \
             -- add-port tun vxlan -- set interface vxlan type=vxlan ofport_request={TUNNEL_PORT} \
                options:remote_ip=flow options:key=flow"
        ));
        Self { held: RefCell::default(), ovs }
    }

    /// Sends only the difference from the node before.
    fn load(&self, deployment: &Deployment, node: Id<Node>) {
        let program = deployment.compiler.program(&(node, Bridge::Tunnel));
        let edits = program.edits_since(&self.held.replace(program.clone()));
        let gone = flows(&edits.remove)
            .map(|it| format!("delete_strict table={},priority={},{}\n", it.table, it.priority, it.matches));
        let lines: String = gone.chain(flows(&edits.add).map(|flow| format!("add {flow}\n"))).collect();
        self.ovs.change_flows("tun", &lines);
    }

    fn trace(&self, frame: &str) -> Outcome {
        let trace = self.ovs.run(&format!("ovs-appctl ofproto/trace --names tun {frame}"));
        assert!(!trace.contains("Translation failed"), "{trace}");
        let actions = trace.lines().find_map(|line| line.strip_prefix("Datapath actions: ")).unwrap();
        let copy = |push: &str| {
            let value = |before, end| push.split_once(before).unwrap().1.split_once(end).unwrap().0;
            let address = value("ipv4(src=192.0.2.1,dst=", ',').parse().unwrap();
            (address, u32::from_str_radix(value("vni=0x", ')'), 16).unwrap())
        };
        let copies: Vec<_> = actions.split("tnl_push").skip(1).map(copy).collect();
        Outcome { is_delivered: actions.split([',', '(', ')']).any(|action| action == "patch"), copies }
    }

    /// How many copies each node's br-int gets. The ordinary tunnel id is followed on one node only.
    fn flood(
        &self,
        deployment: &Deployment,
        network: Net,
        sender: Id<Node>,
        mac: &str,
    ) -> BTreeMap<Id<Node>, usize> {
        let nodes: BTreeMap<_, _> =
            deployment.nodes.iter().map(|&it| (deployment.tunnel_address(it), it)).collect();
        let arrive = |from: Id<Node>, (to, id): (IpAddr, u32)| {
            self.load(deployment, nodes[&to]);
            let tunnel = format!("tun_id={id},tun_src={},tun_dst={to}", deployment.tunnel_address(from));
            self.trace(&format!("in_port={TUNNEL_PORT},{tunnel},dl_dst={mac}"))
        };
        self.load(deployment, sender);
        let sent = self.trace(&format!("in_port={PATCH_PORT},pkt_mark={},dl_dst={mac}", network.key.0));
        assert!(!sent.is_delivered && sent.copies.len() < 80);
        let (mut plain, relayed): (Vec<_>, Vec<_>) = sent.copies.iter().partition(|it| it.1 == network.key.0);
        let mut receivers = Vec::new();
        for copy in relayed {
            let outcome = arrive(sender, copy);
            receivers.extend(outcome.is_delivered.then_some(copy.0));
            plain.extend(outcome.copies);
        }
        assert!(plain.iter().all(|&(_, id)| id == network.key.0), "a relay has sent to a relay");
        let last = arrive(sender, plain[plain.len() - 1]);
        assert!(last.is_delivered && last.copies.is_empty());

        let mut counts = BTreeMap::new();
        for address in receivers.into_iter().chain(plain.into_iter().map(|(address, _)| address)) {
            *counts.entry(nodes[&address]).or_default() += 1;
        }
        counts
    }
}

#[test]
fn a_flood_reaches_each_of_a_thousand_nodes_once() {
    let ((deployment, network), switch) = (network_everywhere(true), Switch::start());
    let (broadcast, unknown) = ("ff:ff:ff:ff:ff:ff", "02:00:00:00:00:09");
    for (sender, mac) in [(500, broadcast), (501, unknown), (NODES, unknown)] {
        let sender = deployment.nodes[sender];
        let others = deployment.nodes[..NODES].iter().filter(|&&node| node != sender);
        let (expected, counts): (BTreeMap<_, _>, _) =
            (others.map(|&node| (node, 1)).collect(), switch.flood(&deployment, network, sender, mac));
        assert!(counts == expected, "{} nodes get {} copies", counts.len(), counts.values().sum::<usize>());
    }
}

/// For each relay's address, how many nodes' broadcasts it carries.
fn burdens(deployment: &Deployment, network: Net) -> BTreeMap<u128, usize> {
    let mut burdens = BTreeMap::new();
    for &node in &deployment.nodes[..NODES] {
        let program = deployment.compiler.program(&(node, Bridge::Tunnel));
        let flows =
            program.items().filter_map(|it| if let Item::Flow(flow) = it { Some(flow) } else { None });
        let cookie = 2 << 32 | u64::from(network.key.0);
        let lists = flows.filter(|flow| flow.table() == TunnelTable::Locate as u8 && flow.cookie() == cookie);
        let (mut id, mut relays) = (0, BTreeSet::new());
        for action in lists.map(|flow| flow.decode()).max_by_key(|flow| flow.priority).unwrap().actions {
            match action {
                Action::SetField { field: Field::TunId, value, .. } => id = value as u32,
                Action::SetField { field: Field::TunDst, value, .. } if RESERVED_TUNNEL_IDS.contains(&id) => {
                    relays.insert(value);
                }
                _ => {}
            }
        }
        assert_eq!(relays.len(), 31);
        relays.into_iter().for_each(|relay| *burdens.entry(relay).or_default() += 1);
    }
    burdens
}

#[test]
fn a_node_relays_for_few_senders_and_once_disabled_for_none() {
    let (mut deployment, network) = network_everywhere(false);
    let (address, most) =
        burdens(&deployment, network).into_iter().max_by_key(|&(_, senders)| senders).unwrap();
    assert!(most < NODES / 12, "one node relays for {most}");

    let is_busiest = |node: &&Node| node.facts.local_ip.map(address_number) == Some(address);
    let busiest = deployment.model.all::<Node>().find(is_busiest).unwrap().clone();
    deployment.model.put(Node { admin_state_up: false, ..busiest }).unwrap();
    deployment.compile();
    assert!(!burdens(&deployment, network).contains_key(&address));
}
