//! Ports plugged by the real os-vif, which runs inside a node. The tests do libvirt's part.

use deuteron_tests::{Guest, Lab, json, run};

struct Rig {
    lab: Lab,
    guest: Guest,
    peer: Guest,
    /// What follows `tap` or `qbr` in the names of the guest's devices.
    suffix: String,
    style: &'static str,
}

impl Rig {
    /// The guest is on node1, with its tap out of the switch and under another name.
    fn new(style: &'static str) -> Self {
        let lab = Lab::up("--nodes 2");
        let network = lab.api.network("vxlan", "10.0.0.0/24");
        let (guest, peer) = (lab.guest("guest", "node1", &network), lab.guest("peer", "node2", &network));
        let suffix = guest.port.id()[..11].to_owned();
        let tap = format!("tap{suffix}");
        lab.exec(
            "node1",
            &format!("ovs-vsctl del-port {tap}; ip link set {tap} down; ip link set {tap} name spare"),
        );
        lab.api.wait_for_status(&guest.port, "DOWN");
        Self { lab, guest, peer, suffix, style }
    }

    fn os_vif(&self, verb: &str) {
        let Self { lab, guest, .. } = self;
        let python = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("os-vif/bin/python");
        assert!(python.exists(), "{} is missing: run scripts/install-os-vif", python.display());
        let port = &lab.api.get(&format!("/v2.0/ports/{}", guest.port.id()))["port"];
        let network = &lab.api.get(&format!("/v2.0/networks/{}", guest.port.text("network_id")))["network"];
        let mut command = lab.parts.command("node1", python).unwrap();
        command.current_dir(lab.dir()).args(["-c", include_str!("../os-vif/vif.py"), verb, self.style]);
        run(command.args([port.to_string(), network["mtu"].to_string()])).succeeds();
    }

    fn make_tap(&self, settings: &str) {
        let tap = format!("tap{}", self.suffix);
        self.lab.exec("node1", &format!("ip link set spare name {tap}; ip link set {tap} up {settings}"));
    }

    fn assert_works_until_unplugged(&self) {
        let Self { lab, guest, peer, .. } = self;
        lab.api.wait_for_status(&guest.port, "ACTIVE");
        let datapath = lab.exec("node1", "ovs-vsctl get bridge br-int datapath_type");
        assert_eq!(datapath.trim(), lab.parts.datapath().ovs_name());
        lab.control("lease guest --renew");
        guest.exchange_tcp(peer, peer.ip());
        peer.ping(guest.ip());

        let closed = lab.api.create("security_group", json!({}));
        lab.api.update(&guest.port, json!({"security_groups": [closed.id()]}));
        peer.wait_to_lose(guest.ip());
        guest.ping(peer.ip());

        self.os_vif("unplug");
        lab.api.wait_for_status(&guest.port, "DOWN");
        assert!(!guest.reaches(peer.ip()));
    }
}

#[test]
fn a_direct_plug_works_once_the_tap_exists() {
    let rig = Rig::new("direct");
    rig.os_vif("plug");
    rig.lab.settle();
    assert_eq!(rig.lab.api.show(&rig.guest.port)["status"], "DOWN");
    rig.make_tap("");
    rig.assert_works_until_unplugged();
}

#[test]
fn a_hybrid_plug_works() {
    let rig = Rig::new("hybrid");
    rig.os_vif("plug");
    rig.make_tap(&format!("master qbr{}", rig.suffix));
    rig.assert_works_until_unplugged();
}
