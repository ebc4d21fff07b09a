//! A router's tunnel to an independent strongSwan on `outside`.

use std::process::Command;

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::vpn::{HERE, KEY, PROTECTED, Peer, connect};
use deuteron_tests::{Guest, Link, Record, Repeater, TIMEOUT, json, run, wait_until};

use crate::appliance::Appliance;
use crate::support::{apply, assert_exported, doctor_finds, trace_delivers};

/// How the key begins: as it is, in hexadecimal and in Base64.
const KEY_TRACES: [&str; 3] = ["Swordfish", "53776f726466697368", "U3dvcmRmaXNo"];

/// All the while, the guest sends the other site what must never show on the physical network.
struct Tunnel<'a> {
    site: &'a Site,
    guest: Guest,
    service: Record,
    connection: Record,
    stream: Repeater,
    links: Vec<Link>,
    _peer: Peer,
}

impl<'a> Tunnel<'a> {
    fn up(site: &'a Site, version: u8) -> Self {
        let (api, network) = (&site.api, site.inside("vxlan", HERE));
        let guest = site.guest("guest", "node3", &network);
        let (service, connection) = connect(site, &network, version);
        site.settle();
        apply(site);

        let uplinks = site.uplinks().into_iter().map(|uplink| uplink.1);
        let mut links = Vec::from_iter([site.outside().eth0()].into_iter().chain(uplinks));
        let socket = guest.udp((guest.ip(), 0));
        socket.send_to(b"<public>", (INTERNET, 9)).unwrap();
        links[0].expect_mark("public");
        let stream = Repeater::start(move |_| drop(socket.send_to(b"<private>", (PROTECTED, 9))));
        api.wait_for_status(&connection, "DOWN");
        wait_until("the doctor sees it down", || doctor_finds(site, "vpn-down"));

        let tunnel =
            Self { site, guest, service, connection, stream, links, _peer: Peer::start(site, version) };
        tunnel.carries();
        wait_until("the doctor sees it up", || !doctor_finds(site, "vpn-down"));
        assert!(!doctor_finds(site, "full-subnet"));
        tunnel
    }

    fn carries(&self) {
        let (guest, outside) = (&self.guest, self.site.outside());
        guest.wait_to_reach(PROTECTED);
        self.site.api.wait_for_status(&self.connection, "ACTIVE");
        self.site.api.wait_for_status(&self.service, "ACTIVE");
        outside.wait_to_reach(guest.ip());
        let (socket, mut heard) = (outside.udp((PROTECTED, 9)), [0; 9]);
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.recv(&mut heard).unwrap();
        assert_eq!(&heard, b"<private>");
        assert_eq!(guest.echo(PROTECTED, &outside, PROTECTED, 100), guest.ip());
        guest.exchange_tcp(&outside, PROTECTED);
        outside.exchange_tcp(guest, guest.ip());
    }

    fn assert_nothing_leaked(self) {
        let Self { site, service, stream, mut links, .. } = self;
        stream.finish();
        for link in &mut links {
            assert_eq!(link.count("private"), 0);
            let is_clear = |frame: &&Vec<u8>| frame[12..14] == [8, 0] && frame[30..34] == PROTECTED.octets();
            assert_eq!(link.received().iter().find(is_clear), None);
        }
        let export = assert_exported(site, "vpnservice", &service).to_lowercase();
        for trace in KEY_TRACES {
            assert!(!export.contains(&trace.to_lowercase()), "{export}");
            run(Command::new("grep").args(["-ri", "--include=*.log", trace]).arg(site.dir())).exits(1);
        }
    }
}

#[test]
fn ikev1_carries_traffic_only_while_the_key_is_right() {
    let site = Site::up();
    let tunnel = Tunnel::up(&site, 1);
    site.api.update(&tunnel.connection, json!({"psk": format!("{KEY}!")}));
    site.api.wait_for_status(&tunnel.connection, "DOWN");
    tunnel.guest.wait_to_lose(PROTECTED);
    assert_eq!(site.api.show(&tunnel.connection)["status"], "DOWN");
    site.api.update(&tunnel.connection, json!({"psk": KEY}));
    tunnel.carries();

    // Nobody outside may speak for the other site in the clear.
    let (public, outside, mut link) =
        (site.floating_ip(&tunnel.guest.port).1, site.outside(), tunnel.guest.eth0());
    outside.wait_to_reach(public);
    for (source, mark) in [(PROTECTED, "<forged>"), (INTERNET, "<honest>")] {
        outside.udp((source, 0)).send_to(mark.as_bytes(), (public, 9)).unwrap();
    }
    link.expect_mark("honest");
    assert_eq!(link.count("forged"), 0);
    tunnel.carries();
    tunnel.assert_nothing_leaked();
}

#[test]
fn ikev2_outlives_its_daemon_its_agent_and_its_gateway() {
    let site = Site::up();
    let tunnel = Tunnel::up(&site, 2);
    let charon = Appliance { lab: &site, device_owner: "network:vpn_namespace", process: "charon" };
    assert_eq!(charon.node(), site.exit_of(&tunnel.guest));
    let story = trace_delivers(&site, &format!("{} {PROTECTED}", tunnel.guest.port.id()));
    assert!(story.contains(charon.port().id()), "{story}");

    charon.restart_agent(|| tunnel.guest.ping(PROTECTED));
    charon.crash();
    tunnel.carries();
    charon.lose_node();
    tunnel.carries();
    assert_eq!(charon.node(), site.exit_of(&tunnel.guest));
    tunnel.assert_nothing_leaked();
}
