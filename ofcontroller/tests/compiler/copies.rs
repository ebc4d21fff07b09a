//! A feature of the test's own copies a port's frames, using only the public stages. Open vSwitch says where they go.

use deuteron_ofcontroller::compiler::{Compiler, Item, Output, Rules, View};
use deuteron_ofcontroller::feature::{Feature, FeatureSet};
use deuteron_ofcontroller::pipeline::layout::{Bits, BitsKind, Hook, Stage};
use deuteron_ofcontroller::pipeline::matching::{MatchExt, at_slot};
use deuteron_ofcontroller::pipeline::ports::LivePort;
use deuteron_ofcontroller::pipeline::{Declarations, PortPredicate, copies, stages};
use deuteron_openflow::{Action, Field, Subfield};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Id, Key, Port, Scope, Settings};

use crate::deployment::{Deployment, PATCH_PORT, TUNNEL_PORT};
use crate::ovs::{BRIDGE_OPTIONS, Ovs};

const KEY: Key = Key(0xabcde);
const COPYING_OUT: Subfield = Subfield::bit(Field::Metadata, 61);
const COPYING_IN: Subfield = Subfield::bit(Field::Metadata, 62);
const REWRITTEN: Subfield = Subfield::bit(Field::Metadata, 63);
const COPY_OUT: Hook = hook("COPY_OUT", stages::PORT_EGRESS, 1);
const COPY_IN: Hook = hook("COPY_IN", stages::PORT_INGRESS, 1);
/// It has the lower rank, so the copy must not show its change.
const REWRITE: Hook = hook("REWRITE", stages::PORT_EGRESS, 0);

const fn hook(name: &'static str, stage: Stage, rank: u16) -> Hook {
    Hook { name, purpose: "", stage, first_rank: rank, last_rank: rank }
}

const fn flag(name: &'static str, bits: Subfield) -> Bits {
    Bits { name, bits, purpose: "", kind: BitsKind::Field }
}

fn own_port() -> Attachment {
    Attachment::of_feature("copier", "out")
}

/// A port's `device_id` says where its copies go: to the port with that id, or else to the feature's own port.
struct Copier;

impl Feature for Copier {
    fn name(&self) -> &'static str {
        "copier"
    }

    fn declarations(&self) -> Declarations {
        const BITS: &[Bits] =
            &[flag("COPYING_OUT", COPYING_OUT), flag("COPYING_IN", COPYING_IN), flag("REWRITTEN", REWRITTEN)];
        Declarations { bits: BITS, hooks: &[COPY_OUT, COPY_IN, REWRITE], ..Declarations::default() }
    }

    fn add_rules(&self, rules: &mut Rules) {
        rules.each(port);
    }

    fn observed_ports(&self) -> Option<PortPredicate> {
        Some(|_, port| !port.device_id.is_empty())
    }
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port).filter(|_| !port.device_id.is_empty())?;
    let copy = match port.device_id.parse::<Id<Port>>() {
        Ok(to) => copies::to_port(view, out, &live, view.get(to)?, KEY, |_| own_port())?,
        Err(_) => copies::to_switch_port(view, live.node, &own_port())?,
    };
    let mut flows = out.br_int(Scope::of(live.node));
    COPY_OUT.run_always(&mut flows, COPYING_OUT, at_slot(live.slot), vec![copy.clone()]);
    COPY_IN.run_always(&mut flows, COPYING_IN, at_slot(live.slot), vec![copy]);
    let rewrite = vec![Action::set(Field::NwTtl, 9u8)];
    REWRITE.run_once(&mut flows, REWRITTEN, at_slot(live.slot).ip(Family::V4), rewrite);
    Some(())
}

/// The guests `a`, `b` and `c` share a network on the first node. `near` is on another network there, and `far` is on
/// that network on the second node. No port has port security.
struct Lab {
    deployment: Deployment,
    ovs: Ovs,
    guests: [Port; 5],
}

impl Lab {
    /// The ports of br-int from number 3 on. The second node has `far` in the place of `a`.
    const NAMES: [&str; 5] = ["a", "b", "c", "near", "own"];

    fn new() -> Self {
        let (mut deployment, features) = (Deployment::new(3), FeatureSet::new(&[&Copier]));
        assert_eq!(features.clashes(), []);
        deployment.compiler = Compiler::new(features.rules(), Settings::default());
        let (network, other) = (deployment.overlay(false), deployment.overlay(false));
        let places = [(network, 0), (network, 0), (network, 0), (other, 0), (other, 1)];
        let guests = places.map(|(network, node)| deployment.guest(network, node, None));
        deployment.attach((deployment.nodes[0], Bridge::Integration), [own_port()]);

        let ovs = Ovs::start();
        let add = |(name, number)| {
            format!("-- add-port int {name} -- set interface {name} type=dummy ofport_request={number} ")
        };
        let ports: String = Self::NAMES.into_iter().zip(3..).map(add).collect();
        ovs.run(&format!(
            "ovs-vsctl --timeout=60 add-br int -- set bridge int {BRIDGE_OPTIONS} {ports} \
             -- add-br tun -- set bridge tun {BRIDGE_OPTIONS} \
             -- add-port int to-tun -- set interface to-tun type=patch options:peer=to-int ofport_request=1 \
             -- add-port tun to-int -- set interface to-int type=patch options:peer=to-tun ofport_request={PATCH_PORT} \
             -- add-port tun vxlan -- set interface vxlan type=vxlan ofport_request={TUNNEL_PORT} \
                options:remote_ip=flow options:key=flow"
        ));
        Self { deployment, ovs, guests }
    }

    fn copy(&mut self, guest: usize, to: impl ToString) {
        self.deployment.model.put(Port { device_id: to.to_string(), ..self.guests[guest].clone() }).unwrap();
        self.deployment.compile();
        self.load(0);
    }

    /// No packet here meets a meter, so the flows that have one are left out.
    fn load(&self, node: usize) {
        for (name, bridge) in [("int", Bridge::Integration), ("tun", Bridge::Tunnel)] {
            let program = self.deployment.compiler.program(&(self.deployment.nodes[node], bridge));
            let flows = program.items().filter(|item| matches!(item, Item::Flow(_)));
            let lines = flows.map(|flow| format!("add {flow}\n")).filter(|line| !line.contains("meter"));
            self.ovs.run(&format!("ovs-ofctl -O OpenFlow13 del-flows {name}"));
            self.ovs.change_flows(name, &lines.collect::<String>());
        }
    }

    fn trace(&self, bridge: &str, frame: &str) -> String {
        let trace = self.ovs.run(&format!("ovs-appctl ofproto/trace --names {bridge} {frame}"));
        trace.lines().find_map(|line| line.strip_prefix("Datapath actions: ")).unwrap().into()
    }

    /// The datapath's actions for a frame that is not IP.
    fn send(&self, from: &str, mac: impl std::fmt::Display) -> String {
        self.trace("int", &format!("in_port={from},dl_dst={mac},dl_type=0x88b5"))
    }

    /// Who gets the frame, in alphabetical order.
    fn receivers(&self, from: &str, mac: impl std::fmt::Display) -> String {
        let actions = self.send(from, mac);
        let mut names = Vec::from_iter(actions.split(','));
        names.sort_unstable();
        names.join(",")
    }
}

#[test]
fn each_frame_that_a_port_sends_or_gets_is_copied_once() {
    const BROADCAST: &str = "ff:ff:ff:ff:ff:ff";
    const UNKNOWN: &str = "02:00:00:00:00:09";
    let mut lab = Lab::new();
    let [a, b, c, near, _] = lab.guests.clone();
    lab.copy(0, near.id);
    assert_eq!(lab.receivers("a", b.mac), "b,near");
    assert_eq!(lab.receivers("b", a.mac), "a,near");
    assert_eq!(lab.receivers("b", c.mac), "c");
    for mac in [BROADCAST, UNKNOWN] {
        assert_eq!(lab.receivers("a", mac), "b,c,near");
        assert_eq!(lab.receivers("b", mac), "a,c,near");
    }
    assert_eq!(
        lab.trace("int", &format!("in_port=a,dl_dst={},udp,nw_ttl=64", b.mac)),
        "near,set(ipv4(ttl=9)),b"
    );

    lab.copy(2, "the feature's own port");
    assert_eq!(lab.receivers("a", c.mac), "c,near,own");
    for mac in [BROADCAST, UNKNOWN] {
        assert_eq!(lab.receivers("b", mac), "a,c,near,own");
    }
    assert_eq!(lab.send("own", a.mac), "drop");
}

#[test]
fn a_copy_reaches_a_port_on_another_node_from_its_source_node_alone() {
    let mut lab = Lab::new();
    let [_, b, _, _, far] = lab.guests.clone();
    lab.copy(0, far.id);
    let [source, destination, other] =
        [0, 1, 2].map(|node| lab.deployment.tunnel_address(lab.deployment.nodes[node]));
    let sent = lab.send("a", b.mac);
    assert_eq!(sent.matches("tnl_push").count(), 1, "{sent}");
    assert!(sent.contains(&format!("dst={destination},")) && sent.contains("vni=0xeabcde)"), "{sent}");
    assert!(sent.ends_with("uplink),b") && !sent.contains("set("), "{sent}");

    lab.load(1);
    let arrive = |from| {
        let tunnel = format!("in_port={TUNNEL_PORT},tun_id=0xeabcde,tun_src={from},tun_dst={destination}");
        lab.trace("tun", &format!("{tunnel},dl_dst={}", b.mac))
    };
    assert_eq!([arrive(source), arrive(other)], ["a", "drop"]);
}
