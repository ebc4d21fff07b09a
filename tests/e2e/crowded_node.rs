//! A flood to a thousand filtered ports on one node stays inside the switch's limits.

use std::collections::BTreeMap;

use deuteron_tests::frame::BROADCAST;
use deuteron_tests::packet::End;
use deuteron_tests::{QUIET, Value, json, wait_for};
use reqwest::Method;

use crate::filtering::{Site, ends};

const PORTS: usize = 1_000;
const PAYLOAD: [u8; 1_300] = [0; 1_300];

/// Every tenth port has no rule for the flood.
fn admits(number: usize) -> bool {
    !number.is_multiple_of(10)
}

/// Plugs each port as a bare veth, whose far end only counts what arrives.
fn plug(site: &Site, ports: &[Value]) {
    let (mut links, mut switch) = (String::new(), String::new());
    for (n, port) in ports.iter().enumerate() {
        links += &format!("link add vif{n} up type veth peer name far{n}\nlink set far{n} up\n");
        let id = port["id"].as_str().unwrap();
        switch += &format!("-- add-port br-int vif{n} -- set interface vif{n} external_ids:iface-id={id}\n");
    }
    let dir = site.lab.dir();
    std::fs::write(dir.join("links"), links).unwrap();
    std::fs::write(dir.join("switch"), switch).unwrap();
    let script =
        "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6; ip -batch links; ovs-vsctl $(cat switch)";
    site.lab.exec("node2", &format!("cd {}; {script}", dir.display()));
}

fn bytes_received(site: &Site) -> BTreeMap<usize, usize> {
    let counter = |line: &str| {
        let (number, counters) = line.trim().strip_prefix("far")?.split_once(':')?;
        Some((number.parse().ok()?, counters.split_whitespace().next()?.parse().ok()?))
    };
    site.lab.exec("node2", "cat /proc/net/dev").lines().filter_map(counter).collect()
}

#[test]
fn a_broadcast_reaches_each_of_a_thousand_ports_that_admits_it() {
    let mut site = Site::up();
    site.network = site.lab.api.network("vxlan", "10.0.0.0/20");
    let api = &site.lab.api;
    api.subnet(&site.network, "2001:db8::/64", json!({"enable_dhcp": false}));
    let senders = [site.guest("near", "node2", 11, json!({})), site.guest("far", "node1", 12, json!({}))];
    let [hearing, deaf] = [(); 2].map(|()| api.create("security_group", json!({})));
    let rule = json!({"protocol": "udp", "port_range_min": 9, "port_range_max": 9, "remote_group_id": api.open_group().id()});
    site.rules(&hearing, rule);
    let port = |number| {
        let group = if admits(number) { &hearing } else { &deaf };
        // The switch judges a flood once for each set of groups, so half of the ports get a set of their own.
        let own = (number % 2 == 1).then(|| api.create("security_group", json!({})));
        let groups: Vec<_> = own.iter().chain([group]).map(|group| group.id()).collect();
        json!({"network_id": site.network.id(), "security_groups": groups, "binding:host_id": "node2"})
    };
    let ports: Vec<_> = (0..PORTS).map(port).collect();
    let (_, created) = api.request(Method::POST, "/v2.0/ports", Some(json!({"ports": ports})));
    plug(&site, created["ports"].as_array().unwrap());
    let active = || api.get("/v2.0/ports?status=ACTIVE&binding:host_id=node2&fields=id")["ports"].take();
    wait_for(|| active().as_array().unwrap().len(), PORTS + 1);
    site.settle();

    for sender in &senders {
        let [v4, v6] = ends(sender);
        for path in [v4.to(v4.at("255.255.255.255").with_mac(BROADCAST)), v6.to(End::ALL_NODES)] {
            let before = bytes_received(&site);
            assert_eq!(before.len(), PORTS);
            sender.eth0().send(&path.udp_with(9, 9, &PAYLOAD));
            // The guests' own chatter adds up to far less than one payload.
            let wrong = || {
                let copies = bytes_received(&site)
                    .into_iter()
                    .map(|(n, bytes)| (n, (bytes - before[&n]) / PAYLOAD.len()));
                copies.filter(|&(n, copies)| copies != usize::from(admits(n))).count()
            };
            wait_for(wrong, 0);
            std::thread::sleep(QUIET);
            assert_eq!(wrong(), 0);
        }
    }
    let log = site.lab.log("node2/ovs-vswitchd.log");
    assert!(!log.contains("resubmit") && !log.contains("too many"), "{log}");
}
