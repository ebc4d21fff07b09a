//! A port is ACTIVE when it is plugged where it is bound. Other interfaces get nothing.

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Lab, Link, json, wait_until};

/// Adds an interface to br-int with an `iface-id`, and returns the far end of its veth.
/// Neither end gets an IPv6 address, which the host would announce.
pub fn plug(lab: &Lab, node: &str, name: &str, iface_id: &str) -> Link {
    lab.exec(
        node,
        &format!(
            "ip link add {name} type veth peer name {name}-far
             for end in {name} {name}-far; do ip link set $end addrgenmode none; ip link set $end up; done
             ovs-vsctl --may-exist add-port br-int {name} -- set interface {name} external_ids:iface-id={iface_id}"
        ),
    );
    lab.host(node).link(&format!("{name}-far"))
}

#[test]
fn status_follows_the_binding_and_the_interface() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    assert_eq!(network["status"], "ACTIVE");
    let port = lab.api.port(&network, json!({}));
    assert_eq!((port.text("status"), port.text("binding:vif_type")), ("DOWN", "unbound"));

    let bound = lab.api.update(&port, json!({"binding:host_id": "node1", "device_owner": "compute:nova"}));
    assert_eq!(bound["binding:vif_details"]["datapath_type"], lab.parts.datapath().ovs_name());
    lab.settle();
    assert_eq!(lab.api.show(&port)["status"], "DOWN");

    plug(&lab, "node1", "vif", port.id());
    lab.api.wait_for_status(&port, "ACTIVE");
    lab.api.update(&port, json!({"binding:host_id": "node2"}));
    lab.api.wait_for_status(&port, "DOWN");
    plug(&lab, "node2", "vif", port.id());
    lab.api.wait_for_status(&port, "ACTIVE");
    lab.exec("node2", "ovs-vsctl del-port vif");
    lab.api.wait_for_status(&port, "DOWN");
}

#[test]
fn a_port_plugged_while_the_server_is_dead_becomes_active() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let port = lab.api.port(&network, json!({"binding:host_id": "node1", "device_owner": "compute:nova"}));
    lab.control("kill server1");
    plug(&lab, "node1", "vif", port.id());
    lab.control("start server1");
    lab.api.wait_for_status(&port, "ACTIVE");
}

#[test]
fn strange_interfaces_get_nothing_and_delay_nobody() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let far = lab.guest("far", "node2", &network);
    let absent = lab.api.port(&network, json!({"binding:host_id": "node1", "device_owner": "compute:nova"}));
    let mut strangers = [
        plug(&lab, "node1", "unknown", "4f0c1d1e-0000-4000-8000-000000000000"),
        plug(&lab, "node1", "nonsense", "not-an-id"),
        plug(&lab, "node1", "elsewhere", far.port.id()),
    ];
    let add = format!(
        "ovs-vsctl add-port br-int absent -- set interface absent external_ids:iface-id={}",
        absent.id()
    );
    // Open vSwitch 4.0 writes the row, but exits with an error.
    assert_eq!(lab.exec("node1", &format!("{add} || true; ovs-vsctl get interface absent ofport")), "-1\n");

    let a = lab.guest("a", "node1", &network);
    lab.settle();
    let (mut at_a, mut at_far) = (a.eth0(), far.eth0());
    for stranger in &strangers {
        stranger.send(&frame::marked(far.station(), Station::EVERYONE, "forged"));
        stranger.send(&frame::marked(far.station(), a.station(), "forged"));
    }
    at_a.send(&frame::marked(a.station(), Station::EVERYONE, "for all"));
    a.ping(far.ip());
    Link::assert_delivered("for all", &mut [&mut at_far], &mut []);
    assert_eq!((at_a.count("forged"), at_far.count("forged")), (0, 0));
    for stranger in &mut strangers {
        assert_eq!(stranger.received().first(), None);
    }
    assert_eq!(lab.api.show(&absent)["status"], "DOWN");
    assert_eq!(lab.api.show(&far.port)["status"], "ACTIVE");

    // As when os-vif writes the row, and the hypervisor makes the device afterwards.
    plug(&lab, "node1", "absent", absent.id());
    lab.api.wait_for_status(&absent, "ACTIVE");
}

#[test]
fn only_a_live_interface_counts() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    let claim = |name: &str, settings: &str| {
        format!(
            "ovs-vsctl add-port br-int {name} -- set interface {name} external_ids:iface-id={} {settings}",
            a.port.id()
        )
    };
    // All are newer than the guest's own, and have higher numbers.
    let dead = [
        "ip tuntap add name unopened mode tap; ip link set unopened up".into(),
        claim("unopened", ""),
        claim("peerless", "type=patch options:peer=nowhere"),
        "ip link add deleted up type veth peer name deleted-far".into(),
        claim("deleted", ""),
        "ip link delete deleted; ip link add unlinked up type veth peer name unlinked-far".into(),
        claim("unlinked", ""),
    ];
    lab.exec("node1", &dead.join("\n"));
    // By its status, the controller has heard of all the others.
    let later = lab.api.port(&network, json!({"binding:host_id": "node1", "device_owner": "compute:nova"}));
    plug(&lab, "node1", "later", later.id());
    lab.api.wait_for_status(&later, "ACTIVE");
    a.ping(b.ip());

    lab.exec("node1", &format!("ovs-vsctl del-port unlinked; ip link delete tap{:.11}", a.port.id()));
    lab.api.wait_for_status(&a.port, "DOWN");
}

/// As a guest's hard reboot, or its suspend and resume, does to its tap. The row stays.
#[test]
fn a_device_that_is_made_again_carries_frames() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let peer = lab.boot("peer", "node1", &lab.api.port(&network, json!({"port_security_enabled": false})));
    let fields =
        json!({"binding:host_id": "node1", "device_owner": "compute:nova", "port_security_enabled": false});
    let port = lab.api.port(&network, fields);
    let own = Station { mac: frame::parse_mac(port.text("mac_address")), ..peer.station() };
    let make = "ip link add vif up type veth peer name vif-far; ip link set vif-far up";
    let assert_carries = |mark| {
        let (mut at_vif, mut at_peer) = (lab.host("node1").link("vif-far"), peer.eth0());
        wait_until("frames pass both ways", || {
            at_vif.send(&frame::marked(own, peer.station(), mark));
            at_peer.send(&frame::marked(peer.station(), own, mark));
            at_vif.count(mark) > 0 && at_peer.count(mark) > 0
        });
        lab.api.wait_for_status(&port, "ACTIVE");
    };
    drop(plug(&lab, "node1", "vif", port.id()));
    assert_carries("at first");

    lab.exec("node1", "ip link delete vif");
    lab.api.wait_for_status(&port, "DOWN");
    lab.exec("node1", make);
    assert_carries("after a while");

    lab.exec("node1", &format!("ip link delete vif; {make}"));
    assert_carries("at once");

    lab.control("stop node1/agent");
    lab.exec("node1", &format!("ip link delete vif; {make}"));
    lab.control("start node1/agent");
    assert_carries("with no agent");
}
