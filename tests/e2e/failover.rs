//! A router leaves its gateway node for every cause, and stays where it went.

use std::net::Ipv4Addr;
use std::ops::Deref;

use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::site::{INTERNET, Site, gateway_ip};
use deuteron_tests::{Conversation, Guest, Lab, Record, json, wait_for, wait_until};

use crate::support::doctor_finds;

/// A router with a guest on every node.
struct Routed {
    site: Site,
    /// The first is on the node that is no gateway.
    guests: [Guest; 3],
    first: String,
    standby: String,
}

impl Deref for Routed {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Routed {
    fn up() -> Self {
        let site = Site::up();
        let network = site.inside("vxlan", "10.1.0.0/24");
        Self::on(site, &network)
    }

    fn on(site: Site, network: &Record) -> Self {
        let [first, standby] = site.gateways().try_into().unwrap();
        let guests = ["node3", &standby, &first].map(|node| site.guest(&format!("on-{node}"), node, network));
        site.settle_fully();
        let routed = Self { site, guests, first, standby };
        routed.wait_for_exit(&routed.first, 3);
        routed
    }

    /// Of the first `guests`.
    #[track_caller]
    fn wait_for_exit(&self, node: &str, guests: usize) {
        for guest in &self.guests[..guests] {
            guest.wait_to_reach(INTERNET);
            wait_for(|| self.exit_of(guest), node);
            guest.exchange_tcp(&self.outside(), INTERNET);
        }
    }

    fn is_live(&self, node: &str, port: &str) -> bool {
        self.exec(node, &format!("ovs-vsctl get interface {port} bfd_status:forwarding")).contains("true")
    }

    /// node3's port to the first gateway, which is one for echoes with the prefix `evx00`.
    fn port_to_first(&self, prefix: &str) -> String {
        format!("{prefix}-c000020{}", &self.first[4..])
    }

    /// The standby's connections must survive `comeback`, and whatever the servers then do.
    fn assert_standby_keeps_serving(&self, comeback: impl FnOnce()) {
        let outside = self.outside();
        let conversation = Conversation::open(&self.guests[0], &outside, INTERNET, 0).keep_busy();
        let pings = self.guests[0].ping_during(INTERNET, || {
            comeback();
            wait_until("the first gateway's switch answers", || {
                self.is_live("node3", &self.port_to_first("pvx"))
            });
            self.control("start server1");
            wait_for(|| self.gateways(), [&*self.standby, &self.first]);
            self.settle_fully();
        });
        pings.assert_none_lost();
        conversation.finish();
        self.wait_for_exit(&self.standby, 3);
    }

    /// Waits for as long as the first gateway would need to come back, if it wanted to.
    fn let_echoes_pass(&self) {
        let count = || {
            let flows = self.ovs_ofctl(&self.first, "dump-flows br-tun table=20");
            flows.split("n_packets=").nth(1).unwrap().split(',').next().unwrap().parse::<u32>().unwrap()
        };
        let before = count();
        wait_until("each node has sent some echoes", || count() >= before + 12);
    }
}

fn is_probe(frame: &[u8]) -> bool {
    Arp::parse(frame).is_some_and(|arp| arp.sender.ip.is_unspecified())
}

/// A node also sends in its own name: its probes, and its kernel's router solicitations.
fn is_routers(frame: &[u8]) -> bool {
    frame[6..].starts_with(&[0xfa, 0x16, 0x3e])
}

#[test]
fn a_standby_is_silent_until_the_gateway_dies_with_no_server() {
    let routed = Routed::up();
    let (outside, floating) = (routed.outside(), routed.floating_ip(&routed.guests[0].port).1);
    routed.settle();
    let mut uplinks = routed.uplinks();
    routed.exec("outside", "ip neighbour flush all");
    outside.ping(gateway_ip(&routed.router));
    outside.ping(floating);
    for (node, link) in &mut uplinks {
        let has_spoken = link.received().iter().any(|it| is_routers(it));
        assert_eq!(has_spoken, *node == routed.first, "whether {node} spoke for the router");
    }

    routed.control("kill server1");
    routed.control(&format!("kill {}", routed.first));
    routed.exec("outside", "ip neighbour flush all");
    routed.wait_for_exit(&routed.standby, 2);
    outside.ping(floating);
}

#[test]
fn a_gateway_that_loses_its_carrier_is_left_with_no_server_and_does_not_preempt() {
    let routed = Routed::up();
    routed.control("kill server1");
    routed.set_carrier(&routed.first, false);
    routed.wait_for_exit(&routed.standby, 3);

    // The other way round, it is the only one left that can serve.
    routed.set_carrier(&routed.first, true);
    routed.set_carrier(&routed.standby, false);
    routed.wait_for_exit(&routed.first, 3);
    routed.set_carrier(&routed.standby, true);
    wait_until("the standby is ready", || routed.is_live(&routed.standby, "echo-0"));

    routed.set_carrier(&routed.first, false);
    routed.wait_for_exit(&routed.standby, 3);
    routed.assert_standby_keeps_serving(|| {
        routed.set_carrier(&routed.first, true);
        routed.let_echoes_pass();
        assert!(!routed.is_live("node3", &routed.port_to_first("evx00")));
    });

    routed.set_carrier(&routed.first, false);
    wait_until("the doctor names the uplink", || doctor_finds(&routed, "missing-uplink"));
}

#[test]
fn a_gateway_that_loses_its_tunnels_falls_silent_with_no_server_and_does_not_preempt() {
    let routed = Routed::up();
    routed.control("kill server1");
    routed.set_tunnel_carrier(&routed.first, false);
    routed.wait_for_exit(&routed.standby, 2);
    wait_until("it gives up", || !routed.is_live(&routed.first, "echo-0"));

    let (_, mut uplink) = routed.uplinks().into_iter().find(|it| it.0 == routed.first).unwrap();
    assert!(!routed.guests[2].reaches(INTERNET));
    routed.exec("outside", "ip neighbour flush all");
    routed.outside().ping(gateway_ip(&routed.router));
    assert!(!uplink.received().iter().any(|it| is_routers(it)));

    routed.assert_standby_keeps_serving(|| {
        drop(routed.guests[2].ping_during(INTERNET, || {
            routed.set_tunnel_carrier(&routed.first, true);
            routed.guests[2].wait_to_reach(INTERNET);
        }));
        assert!(!uplink.received().iter().any(|it| is_routers(it)), "it served while it rejoined");
        wait_until("it has rejoined", || {
            !routed.ovs_ofctl(&routed.first, "dump-flows br-tun table=34").contains("table=34")
        });
        routed.let_echoes_pass();
        assert!(!routed.is_live("node3", &routed.port_to_first("evx00")));
    });
}

#[test]
fn the_last_node_alive_serves_its_own_guests() {
    let routed = Routed::up();
    for node in ["node3", &routed.first] {
        routed.control(&format!("kill {node}"));
    }
    wait_until("it hears nobody", || !routed.is_live(&routed.standby, "pvx-c0000203"));
    routed.guests[1].wait_to_reach(INTERNET);
}

#[test]
fn a_router_leaves_a_gateway_that_refuses_its_flows() {
    let routed = Routed::up();
    routed.refuse_flows(&routed.first);
    let routes = json!([{"destination": "172.16.0.0/24", "nexthop": routed.guests[0].ip()}]);
    routed.api.update(&routed.router, json!({"routes": routes}));
    wait_for(|| routed.gateways(), [&*routed.standby, &routed.first]);
    routed.wait_for_exit(&routed.standby, 2);

    let pings = routed.guests[0].ping_during(INTERNET, || {
        routed.exec(&routed.first, "ovs-vsctl clear Bridge br-int flow_tables");
        routed.api.wait_for_status(&routed.router, "ACTIVE");
        routed.wait_for_exit(&routed.standby, 3);
    });
    pings.assert_none_lost();
}

#[test]
fn a_gateway_whose_switch_restarts_with_no_server_attracts_nothing() {
    let routed = Routed::up();
    routed.control("kill server1");
    routed.control(&format!("kill {}/vswitchd", routed.first));
    // On the kernel datapath, the cached flows go on forwarding.
    wait_until("it is missed", || !routed.is_live("node3", &routed.port_to_first("evx00")));
    routed.wait_for_exit(&routed.standby, 2);
    routed.assert_standby_keeps_serving(|| routed.control(&format!("start {}/vswitchd", routed.first)));
}

#[test]
fn routers_leave_a_gateway_that_hears_no_upstream_router_if_another_does() {
    let routed = Routed::up();
    let mut at_outside = routed.outside().eth0();
    let mut wait_for_probes = |count| {
        at_outside.take();
        wait_until("it is probed", || {
            at_outside.received().iter().filter(|it| is_probe(it)).count() >= count
        });
    };
    routed.exec("outside", "ip link set eth0 arp off");
    wait_for_probes(16);
    routed.exec("outside", "ip link set eth0 arp on");
    wait_for_probes(4);
    assert_eq!(routed.gateways()[0], routed.first, "no gateway heard it, so nothing was to be gained");

    routed.set_upstream(&routed.first, false);
    wait_for(|| routed.gateways(), [&*routed.standby, &routed.first]);
    routed.wait_for_exit(&routed.standby, 3);
    wait_until("the doctor names the gateway", || doctor_finds(&routed, "missing-uplink"));
    (0..2).for_each(|_| drop(routed.add_router()));
    assert!(routed.deuteron("node rebalance").succeeds().starts_with("0 routers"));

    // The only gateway that works must not hold back for one that is cut off.
    routed.set_carrier(&routed.standby, false);
    wait_until("it is missed", || !routed.is_live(&routed.standby, "echo-0"));
    routed.set_carrier(&routed.standby, true);
    routed.wait_for_exit(&routed.standby, 3);
}

#[test]
fn a_gateway_that_loses_an_inside_vlan_is_left_with_no_server_and_does_not_preempt() {
    let site = Site::on(Lab::up("--nodes 3 --physnets 2"), json!({}));
    site.deuteron("node drain node3").succeeds();
    let network = site.vlan_on("physnet2", "10.1.0.0/24");
    let routed = Routed::on(site, &network);
    let set_inside_carrier =
        |node: &str, state| routed.exec("wire", &format!("ip link set {node}-eth2 {state}"));

    routed.control("kill server1");
    set_inside_carrier(&routed.first, "down");
    routed.wait_for_exit(&routed.standby, 2);

    // It does not hold back for a standby that lacks another uplink.
    routed.set_carrier(&routed.standby, false);
    set_inside_carrier(&routed.first, "up");
    routed.wait_for_exit(&routed.first, 3);
    routed.set_carrier(&routed.standby, true);
    wait_until("the standby is ready", || routed.is_live(&routed.standby, "echo-0"));

    set_inside_carrier(&routed.first, "down");
    routed.wait_for_exit(&routed.standby, 2);
    routed.assert_standby_keeps_serving(|| {
        set_inside_carrier(&routed.first, "up");
        routed.let_echoes_pass();
        assert!(!routed.is_live("node3", &routed.port_to_first("evx01")));
    });
}

#[test]
fn open_vswitch_restarts_by_its_own_script_under_a_running_agent() {
    let routed = Routed::up();
    let (_, mut standby) = routed.uplinks().into_iter().find(|it| it.0 == routed.standby).unwrap();
    drop(routed.guests[0].ping_during(INTERNET, || {
        routed.control("restart-ovs node3");
        routed.wait_for_exit(&routed.first, 3);
        routed.control("lease on-node3 --renew");
        routed.settle_fully();
    }));
    assert!(!standby.received().iter().any(|it| is_routers(it)), "the standby was taken for the active one");
    routed.deuteron("ofctl diff").succeeds();

    routed.control(&format!("restart-ovs {}", routed.first));
    routed.settle_fully();
    routed.wait_for_exit(&routed.gateways()[0], 3);
    routed.deuteron("ofctl diff").succeeds();
}

#[test]
fn a_node_that_loses_its_tunnels_keeps_no_other_from_finding_a_neighbour() {
    let site = Site::on(Lab::up("--nodes 2"), json!({}));
    let [front, back] = ["10.1.0.0/24", "10.2.0.0/24"].map(|cidr| site.inside("vxlan", cidr));
    let pairs = [1, 2].map(|number| {
        let (node, address) = (format!("node{number}"), Ipv4Addr::new(10, 2, 0, 200 + number));
        let port = site.api.port(&back, json!({"port_security_enabled": false}));
        let host = site.boot(&format!("host{number}"), &node, &port);
        site.exec(&host.name, &format!("ip address add {address}/24 dev eth0"));
        (site.guest(&format!("client{number}"), &node, &front), address, host)
    });
    site.settle();
    // Whichever node asks first, one of the hosts cannot hear it.
    site.set_tunnel_carrier("node1", false);
    pairs.iter().for_each(|(client, address, _)| client.wait_to_reach(*address));
}

#[test]
fn a_guests_own_bfd_is_carried_and_never_taken_for_the_nodes() {
    let site = Site::up();
    let network = site.inside("vxlan", "10.1.0.0/24");
    let [a, b] = [("a", "node3"), ("b", "node1")].map(|(name, node)| {
        site.boot(name, node, &site.api.port(&network, json!({"port_security_enabled": false})))
    });
    site.settle();
    let mut at_b = b.eth0();
    // The MAC to which the nodes send theirs.
    let to = Station { mac: [0, 0x23, 0x20, 0, 0, 1], ip: b.ip() };
    for (to, mark) in [(b.station(), "plain"), (to, "disguised")] {
        a.eth0().send(&frame::marked_for_port(a.station(), to, 3784, mark));
        at_b.expect_mark(mark);
    }
}
