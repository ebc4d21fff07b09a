//! Uses that weigh on a node: its conntrack table, its datapath, its services and its way to the controller.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use deuteron_lab::{Datapath, METADATA_ADDRESS};
use deuteron_tests::frame::{Arp, BROADCAST, parse_mac};
use deuteron_tests::packet::End;
use deuteron_tests::site::UPSTREAM;
use deuteron_tests::{Guest, dhcp, json};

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

/// Each datagram opens a connection, with ports that are spread over all values.
fn scan<'a>(rate: u32, guest: &Guest, next_hop: End) -> Load<'a> {
    let (link, station) = (guest.eth0(), guest.station());
    let path = End { mac: station.mac, ip: station.ip.into() }.to(next_hop);
    flood(rate, move |number| {
        let ports = number.wrapping_mul(0x9e37_79b1);
        link.send(&path.udp(((ports >> 16) as u16).max(1), (ports as u16).max(1)));
    })
}

/// One guest opens three times as many connections through SNAT as the node's table holds.
pub fn snat<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    // A tenth of Linux's usual size. The kernel's table is the whole machine's, so it stays as it is.
    if heavy.site.parts.datapath() == Datapath::Userspace {
        heavy.site.exec(NODE, "ovs-appctl dpctl/ct-set-maxconns 26214");
    }
    let group = heavy.api.create("security_group", json!({"name": "stateless", "stateful": false}));
    let guest = heavy.guest("heavy", json!({"security_groups": [group.id()]}));
    let ports = heavy.api.list("port");
    let interface = ports
        .iter()
        .find(|port| port["device_id"] == heavy.router.id() && port["network_id"] == heavy.network.id());
    let mac = parse_mac(interface.unwrap().text("mac_address"));
    scan(FLOOD, &guest, End { mac, ip: UPSTREAM.into() })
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
    scan(1000, &guest, End { mac: target.station().mac, ip: target.ip().into() })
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
