//! The userspace datapath's faults do no harm. The kernel's has none of them, and must pass all the same.

use deuteron_lab::Datapath;
use deuteron_tests::packet::End;
use deuteron_tests::{Guest, Lab, Link, json, wait_until};

/// Open ports take frames for it, on any network.
const UNKNOWN: [u8; 6] = [2, 0, 0, 0, 0, 9];

fn end(guest: &Guest) -> End {
    End { mac: guest.station().mac, ip: guest.ip().into() }
}

fn settle(lab: &Lab) {
    lab.settle();
    lab.wait_for_caches();
}

/// Two networks, each with a guest whose packets are tracked and one on an open port.
struct Scene {
    lab: Lab,
    stranger: Guest,
    friend: Guest,
    sender: Guest,
    receiver: Guest,
    heard: Link,
    last_port: u16,
}

impl Scene {
    fn up() -> Self {
        let lab = Lab::up("--nodes 1");
        let [ours, theirs] = ["10.0.0.0/24", "10.9.0.0/24"].map(|cidr| lab.api.network("vxlan", cidr));
        let open = |name, network| {
            lab.boot(name, "node1", &lab.api.port(network, json!({"port_security_enabled": false})))
        };
        let (stranger, friend) = (lab.guest("stranger", "node1", &theirs), open("friend", &theirs));
        let sender = lab.guest("sender", "node1", &ours);
        let receiver = open("receiver", &ours);
        settle(&lab);
        // The stranger's fragments will answer this, and so need no commit.
        let (mut at_stranger, question) = (stranger.eth0(), end(&friend).to(end(&stranger)).udp(2000, 2000));
        friend.eth0().send(&question);
        at_stranger.expect("its friend", |heard| heard == question);
        Self { heard: receiver.eth0(), lab, stranger, friend, sender, receiver, last_port: 3000 }
    }

    fn send_strange(&self, id: u16, count: usize, sent: usize) {
        let (path, link) =
            (end(&self.stranger).to(end(&self.friend).with_mac(UNKNOWN)), self.stranger.eth0());
        path.fragments(id, count).iter().take(sent).for_each(|frame| link.send(frame));
    }

    fn open_a_connection(&mut self) {
        self.last_port += 1;
        let frame = end(&self.sender).to(end(&self.receiver)).udp(self.last_port, 9);
        self.sender.eth0().send(&frame);
        self.heard.expect("the sender", |heard| heard == frame);
    }

    fn holds_fragments(&self) -> bool {
        self.lab.parts.datapath() == Datapath::Userspace
            && !self.lab.exec("node1", "ovs-appctl dpctl/ipf-get-status").contains("num frag: 0\n")
    }

    #[track_caller]
    fn assert_no_leak(&mut self) {
        self.open_a_connection();
        let mac = self.stranger.station().mac;
        let leaked = self.heard.received().iter().filter(|frame| frame[6..12] == mac).count();
        assert_eq!(leaked, 0, "fragments have reached another network");
    }
}

#[test]
fn a_datagram_of_more_fragments_than_a_batch_holds_stays_on_its_network() {
    let mut scene = Scene::up();
    for id in 1..=5 {
        scene.send_strange(id, 45, 45);
        scene.lab.wait_for_caches();
        scene.open_a_connection();
    }
    scene.assert_no_leak();
    scene.sender.echo(scene.receiver.ip(), &scene.receiver, scene.receiver.ip(), 40_000);
}

#[test]
fn an_unfinished_datagram_stays_on_its_network() {
    let mut scene = Scene::up();
    (1..=20).for_each(|id| scene.send_strange(id, 2, 1));
    scene.lab.wait_for_caches();
    assert_eq!(scene.holds_fragments(), scene.lab.parts.datapath() == Datapath::Userspace);
    wait_until("the switch has given the fragments up", || {
        (0..5).for_each(|_| scene.open_a_connection());
        !scene.holds_fragments()
    });
    scene.assert_no_leak();
}

/// The flow that was cached under the first rule lies within one that was cached under the second.
#[test]
fn what_is_denied_stops_though_the_agent_is_away() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let sender =
        lab.boot("sender", "node1", &lab.api.port(&network, json!({"port_security_enabled": false})));
    let guarded = |name| {
        let guest = lab.guest(name, "node1", &network);
        let rule = lab.api.create("firewall_rule", json!({"action": "allow", "protocol": "udp"}));
        let policy = lab.api.create("firewall_policy", json!({"firewall_rules": [rule.id()]}));
        lab.api.create(
            "firewall_group",
            json!({"ingress_firewall_policy_id": policy.id(), "ports": [guest.port.id()]}),
        );
        (guest, rule)
    };
    let ((other, _), (subject, rule)) = (guarded("other"), guarded("subject"));
    lab.api.update(&rule, json!({"destination_port": "5000"}));
    settle(&lab);
    lab.control("stop node1/agent");

    let (link, mut at_other, mut at_subject) = (sender.eth0(), other.eth0(), subject.eth0());
    let mut markers = 0u32..;
    // Returns how many of 1,000 datagrams arrive. So many get a place in the datapath's exact-match cache.
    let mut send = |port| {
        let frame = end(&sender).to(end(&subject)).udp(4000, port);
        let before = at_subject.received().iter().filter(|heard| **heard == frame).count();
        for number in markers.by_ref().take(20) {
            let marker = end(&sender).to(end(&other)).udp_with(4000, 9, &number.to_be_bytes());
            link.send(&marker);
            (0..50).for_each(|_| link.send(&frame));
            at_other.expect("a marker", |heard| heard == marker);
        }
        at_subject.received().iter().filter(|heard| **heard == frame).count() - before
    };
    let change = |fields| {
        lab.api.update(&rule, fields);
        settle(&lab);
    };
    // The second time, the flows that allow have taken the place of flows that denied.
    for _ in 0..2 {
        assert!(send(5000) > 0);
        change(json!({"destination_port": null}));
        assert!(send(5001) > 0 && send(5000) > 0);
        change(json!({"action": "deny"}));
        assert_eq!((send(5000), send(5001)), (0, 0));
        change(json!({"action": "allow", "destination_port": "5000"}));
    }
}
