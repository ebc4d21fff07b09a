//! What is administratively down carries nothing.

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Lab, Link, json};

#[test]
fn a_disabled_port_neither_sends_nor_receives() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let [a, near, far] = [("a", "node1"), ("near", "node1"), ("far", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    far.wait_to_reach(a.ip());

    lab.api.update(&a.port, json!({"admin_state_up": false}));
    lab.api.wait_for_status(&a.port, "DOWN");
    far.wait_to_lose(a.ip());
    let (mut at_a, mut at_near, mut at_far) = (a.eth0(), near.eth0(), far.eth0());
    at_a.send(&frame::marked(a.station(), Station::EVERYONE, "out"));
    at_a.send(&frame::marked(a.station(), near.station(), "out"));
    Link::assert_delivered("out", &mut [], &mut [&mut at_near, &mut at_far]);
    at_near.send(&frame::marked(near.station(), a.station(), "for a"));
    at_near.send(&frame::marked(near.station(), Station::EVERYONE, "for all"));
    Link::assert_delivered("for all", &mut [&mut at_far], &mut [&mut at_a]);
    assert_eq!(at_a.count("for a"), 0);

    lab.api.update(&a.port, json!({"admin_state_up": true}));
    lab.api.wait_for_status(&a.port, "ACTIVE");
    far.wait_to_reach(a.ip());
}

#[test]
fn a_port_that_boots_disabled_gets_its_lease_when_enabled() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let a = lab.boot("a", "node1", &lab.api.port(&network, json!({"admin_state_up": false})));
    let b = lab.guest("b", "node1", &network);
    assert_eq!(lab.api.show(&a.port)["status"], "DOWN");
    assert!(lab.parts.lease("a").is_err());

    lab.api.update(&a.port, json!({"admin_state_up": true}));
    b.wait_to_reach(a.ip());
}

#[test]
fn a_disabled_network_carries_nothing_and_harms_no_other() {
    let lab = Lab::up("--nodes 2");
    let (network, [red1, red2]) = crate::isolation::project(&lab, "red", "vxlan");
    let (_, [blue1, blue2]) = crate::isolation::project(&lab, "blue", "vxlan");
    let near = lab.guest("near", "node1", &network);
    lab.settle();
    red1.ping(red2.ip());
    red1.ping(near.ip());

    let pings = blue1.ping_during(blue2.ip(), || {
        lab.api.update(&network, json!({"admin_state_up": false}));
        red1.wait_to_lose(red2.ip());
        red1.wait_to_lose(near.ip());
        lab.api.update(&network, json!({"admin_state_up": true}));
        red1.wait_to_reach(red2.ip());
        red1.wait_to_reach(near.ip());
    });
    pings.assert_none_lost();
}
