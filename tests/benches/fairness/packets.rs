//! Uses that weigh on a node: its conntrack table, its datapath, its services and its way to the controller.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use deuteron_lab::{Datapath, METADATA_ADDRESS};
use deuteron_tests::frame::{Arp, BROADCAST, parse_mac};
use deuteron_tests::packet::End;
use deuteron_tests::site::{UPSTREAM, gateway_ip};
use deuteron_tests::{Guest, Mac, Record, dhcp, json};

use crate::heavy::{Heavy, Load, NODE, SPELL};

/// Packets a second. The userspace datapath forwards on one thread, which a much faster flood of any kind fills.
const FLOOD: u32 = 5000;
const TICK: Duration = Duration::from_millis(2);

/// Calls `send` with each packet's number, `rate` times a second.
fn flood<'a>(rate: u32, mut send: impl FnMut(u32) + 'a) -> Load<'a> {
    Box::new(move || {
        let (start, mut sent) = (Instant::now(), 0);
        while start.elapsed() < SPELL {
            let due = (start.elapsed().as_secs_f64() * f64::from(rate)) as u32;
            (sent..due).for_each(&mut send);
            sent = due;
            std::thread::sleep(TICK);
        }
        format!("{sent} packets")
    })
}

fn end(guest: &Guest) -> End {
    End { mac: guest.station().mac, ip: guest.ip().into() }
}

/// Each datagram opens a connection, with ports that are spread over all values.
fn scan<'a>(rate: u32, guest: &Guest, next_hop: End) -> Load<'a> {
    let (link, path) = (guest.eth0(), end(guest).to(next_hop));
    flood(rate, move |number| {
        let ports = number.wrapping_mul(0x9e37_79b1);
        link.send(&path.udp(((ports >> 16) as u16).max(1), (ports as u16).max(1)));
    })
}

/// To a tenth of Linux's usual size. The kernel's table is the whole machine's, so it stays as it is.
fn shrink_conntrack(heavy: &Heavy) {
    if heavy.site.parts.datapath() == Datapath::Userspace {
        heavy.site.exec(NODE, "ovs-appctl dpctl/ct-set-maxconns 26214");
    }
}

/// One guest opens three times as many connections through SNAT as the node's table holds.
pub fn snat<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    shrink_conntrack(heavy);
    let group = heavy.api.create("security_group", json!({"name": "stateless", "stateful": false}));
    let guest = heavy.guest("heavy", json!({"security_groups": [group.id()]}));
    scan(FLOOD, &guest, End { mac: router_mac(heavy, &heavy.network), ip: UPSTREAM.into() })
}

fn router_mac(heavy: &Heavy, network: &Record) -> Mac {
    let is_own = |port: &Record| port["device_id"] == heavy.router.id() && port["network_id"] == network.id();
    parse_mac(heavy.site.api.list("port").into_iter().find(is_own).unwrap().text("mac_address"))
}

/// The guests of 50 projects open as many connections together, all from the same moment.
pub fn many_projects<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let sender = |number| {
        let api = heavy.api.with_token(&format!("member@heavy{number}"));
        let network = api.create("network", json!({}));
        api.subnet(&network, "10.0.0.0/24", json!({}));
        let guest = heavy.site.boot(&format!("heavy{number}"), NODE, &api.port(&network, json!({})));
        (guest.eth0(), end(&guest).to(End { mac: [2, 0, 0, 0, 0, 1], ip: UPSTREAM.into() }))
    };
    let senders = Vec::from_iter((0..50).map(sender));
    shrink_conntrack(heavy);
    flood(FLOOD, move |number| {
        let (link, path) = &senders[number as usize % senders.len()];
        link.send(&path.udp(1 + (number / 50) as u16, 9));
    })
}

/// One guest opens 1,000 connections a second to another, behind 95 firewall rules with two port ranges each.
pub fn firewall_scan<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let [guest, target] = ["heavy", "target"].map(|name| heavy.guest(name, json!({})));
    let deny = |number: usize| {
        json!({
            "protocol": "udp", "action": "deny", "source_port": "1:2047", "destination_port": "1:2047",
            "source_ip_address": format!("10.0.0.0/{}", 1 + number % 24),
            "destination_ip_address": format!("10.0.0.0/{}", 8 + number / 24),
        })
    };
    let rules = (0..95).map(deny).chain([json!({"action": "allow"})]);
    let rules: Vec<_> = rules.map(|rule| heavy.api.create("firewall_rule", rule)["id"].clone()).collect();
    let policy = heavy.api.create("firewall_policy", json!({"firewall_rules": rules}));
    let ports = [guest.port.id(), target.port.id()];
    let group = json!({"ingress_firewall_policy_id": policy.id(), "egress_firewall_policy_id": policy.id(), "ports": ports});
    heavy.api.create("firewall_group", group);
    scan(1000, &guest, end(&target))
}

/// An open port on a VLAN broadcasts, from a new MAC each time.
pub fn changing_macs<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let fields = json!({"project_id": "heavy", "provider:network_type": "vlan", "provider:physical_network": "physnet1"});
    let network = heavy.site.api.create("network", fields);
    heavy.api.subnet(&network, "10.5.0.0/24", json!({}));
    let link = heavy
        .site
        .boot("heavy", NODE, &heavy.api.port(&network, json!({"port_security_enabled": false})))
        .eth0();
    flood(FLOOD, move |number| {
        link.send(&[&BROADCAST[..], &[2, 0], &number.to_be_bytes(), &[0x88, 0xb5], &[0; 46]].concat())
    })
}

/// Eight guests send DHCP discoveries.
pub fn dhcp_flood<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let guests = (0..8).map(|number| heavy.guest(&format!("heavy{number}"), json!({})));
    let senders: Vec<_> = guests.map(|guest| (guest.eth0(), guest.station().mac)).collect();
    flood(FLOOD, move |number| {
        let (link, mac) = &senders[number as usize % senders.len()];
        link.send(&dhcp::discover(*mac, number));
    })
}

/// One guest asks the node's DNS service for a name.
pub fn dns_flood<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let socket = heavy.guest("heavy", json!({})).udp((Ipv4Addr::UNSPECIFIED, 0));
    let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01x\x05cloud\x04test\0\0\x01\0\x01";
    flood(FLOOD, move |_| _ = socket.send_to(query, (METADATA_ADDRESS, 53)).unwrap())
}

/// One guest asks by ARP for a new address each time.
pub fn arp_flood<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let guest = heavy.guest("heavy", json!({}));
    let (link, station) = (guest.eth0(), guest.station());
    flood(FLOOD, move |number| {
        link.send(&Arp::request(station, Ipv4Addr::from_bits(0x0a00_0100 + number)).to_frame())
    })
}

/// One guest sends a new ethertype each time.
pub fn ethertypes<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let guest = heavy.guest("heavy", json!({}));
    let (link, path) = (guest.eth0(), end(&guest).to(End::ALL_NODES));
    flood(FLOOD, move |number| link.offer(&path.ethernet(0x1000 + (number % 0xe000) as u16, &[0; 46])))
}

/// An open port on another node sends from a new address each time, to a port whose group is stateless.
pub fn stateless_scan<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let group = heavy.api.create("security_group", json!({"name": "stateless", "stateful": false}));
    heavy.api.rule(&group, json!({"remote_group_id": group.id()}));
    let target = end(&heavy.guest("target", json!({"security_groups": [group.id()]})));
    let open = heavy.api.port(&heavy.network, json!({"port_security_enabled": false}));
    let guest = heavy.site.boot("heavy", "node2", &open);
    let (link, own) = (guest.eth0(), end(&guest));
    flood(FLOOD, move |number| {
        link.send(
            &End { ip: Ipv4Addr::from_bits(0x0b00_0000 + number).into(), ..own }.to(target).udp(2000, 9),
        )
    })
}

/// A host outside pings a router's gateway, three times as fast as the other floods: a gateway may cause more upcalls.
pub fn gateway_pings<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let upstream = parse_mac(heavy.site.exec("outside", "cat /sys/class/net/eth0/address").trim());
    let gateway = End { mac: router_mac(heavy, &heavy.site.external), ip: gateway_ip(&heavy.router).into() };
    let (link, ping) =
        (heavy.site.outside().eth0(), End { mac: upstream, ip: UPSTREAM.into() }.to(gateway).echo_request());
    flood(3 * FLOOD, move |_| link.send(&ping))
}

/// One guest sends only the first fragment of each datagram.
pub fn fragments<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let [guest, target] = ["heavy", "target"].map(|name| heavy.guest(name, json!({})));
    let (link, path) = (guest.eth0(), end(&guest).to(end(&target)));
    flood(FLOOD, move |number| link.send(&path.fragments(number as u16, 2)[0]))
}
