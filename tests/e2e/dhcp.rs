//! A real DHCP client gets all that the subnet and the port say.

use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_tests::dhcp::{ask4, ask6};
use deuteron_tests::packet::End;
use deuteron_tests::{Lab, json, wait_for};

#[test]
fn a_lease_brings_the_gateway_resolvers_routes_and_mtu() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({"mtu": 1400}));
    let fields = json!({
        "gateway_ip": "10.0.0.126",
        "dns_nameservers": ["192.0.2.54", "192.0.2.53"],
        "host_routes": [{"destination": "10.7.0.0/17", "nexthop": "10.0.0.99"}],
    });
    lab.api.subnet(&network, "10.0.0.0/25", fields);
    let a = lab.guest("a", "node1", &network);

    assert_eq!(lab.lease(&a)["router"], "10.0.0.126");
    let interface = lab.exec("a", "ip address show eth0");
    assert!(
        interface.contains(&format!("inet {}/25", a.ip())) && interface.contains("mtu 1400"),
        "{interface}"
    );
    let routes = lab.exec("a", "ip route");
    assert!(
        routes.contains("default via 10.0.0.126") && routes.contains("10.7.0.0/17 via 10.0.0.99"),
        "{routes}"
    );
    assert_eq!(
        lab.exec("a", "grep nameserver /etc/resolv.conf"),
        "nameserver 192.0.2.54\nnameserver 192.0.2.53\n"
    );
}

#[test]
fn a_subnet_without_a_gateway_gives_no_default_route() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({}));
    lab.api.subnet(&network, "10.0.0.0/24", json!({"gateway_ip": null}));
    let a = lab.guest("a", "node1", &network);
    assert_eq!(lab.lease(&a).get("router"), None);
    assert_eq!(lab.exec("a", "ip route show default"), "");
}

#[test]
fn extra_options_reach_their_port_alone() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({}));
    lab.api.subnet(&network, "10.0.0.0/24", json!({"dns_nameservers": ["192.0.2.53"]}));
    // Each with the client's name for it.
    let options = [
        ("bootfile-name", "pxelinux.0", "bootfile"),
        ("tftp-server", "10.0.0.69", "tftp"),
        ("42", "10.0.0.123", "ntpsrv"),
        ("dns-server", "192.0.2.99", "dns"),
    ];
    let extra = options.map(|(name, value, _)| json!({"opt_name": name, "opt_value": value}));
    let special = lab.boot("special", "node1", &lab.api.port(&network, json!({"extra_dhcp_opts": extra})));
    let plain = lab.guest("plain", "node1", &network);

    let (special, plain) = (lab.lease(&special), lab.lease(&plain));
    for (_, value, key) in options {
        assert_eq!(special[key], value);
        assert_ne!(plain.get(key), Some(&value.to_owned()));
    }
}

#[test]
fn a_renewal_is_answered_at_the_servers_address_and_brings_changes() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({}));
    let subnet = lab.api.subnet(&network, "10.0.0.0/24", json!({"dns_nameservers": ["192.0.2.53"]}));
    let a = lab.guest("a", "node1", &network);

    // The tap hears what the guest sends.
    let mut sent = lab.host("node1").link(&format!("tap{:.11}", a.port.id()));
    let lease = lab.parts.renew("a").unwrap();
    assert_eq!((&*lease["event"], &lease["ip"]), ("renew", &a.ip().to_string()));
    let server = lease["serverid"].parse::<Ipv4Addr>().unwrap().octets();
    let requests = sent.received().iter().filter(|frame| frame.get(34..38) == Some(&[0, 68, 0, 67]));
    let destinations: Vec<_> = requests.map(|frame| &frame[30..34]).collect();
    assert!(!destinations.is_empty() && destinations.iter().all(|to| *to == server), "{destinations:?}");

    let route = json!({"destination": "10.7.0.0/16", "nexthop": "10.0.0.99"});
    lab.api.update(&subnet, json!({"dns_nameservers": ["192.0.2.54"], "host_routes": [route]}));
    wait_for(|| lab.parts.renew("a").unwrap()["dns"].clone(), "192.0.2.54");
    assert!(lab.exec("a", "ip route").contains("10.7.0.0/16 via 10.0.0.99"));
}

#[test]
fn a_guest_whose_address_changed_is_given_the_new_one() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    lab.api.update(&a.port, json!({"fixed_ips": [{"ip_address": "10.0.0.200"}]}));
    wait_for(|| lab.parts.renew("a").unwrap()["ip"].clone(), "10.0.0.200");
    b.wait_to_reach(Ipv4Addr::new(10, 0, 0, 200));
}

#[test]
fn a_subnet_without_dhcp_gets_no_answer() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.create("network", json!({}));
    lab.api.subnet(&network, "10.0.0.0/24", json!({"enable_dhcp": false}));
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    lab.settle();
    a.ping(b.ip());
    let attempt = lab.exec("a", "busybox udhcpc -i eth0 -s /bin/true -f -n -q -t 2 -T 1 2>&1 || true");
    assert!(attempt.contains("no lease"), "{attempt}");
}

#[test]
fn the_dhcp_port_is_the_server() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let port = lab.api.list("port").remove(0);
    let server: Ipv4Addr = port["fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap();
    let a = lab.guest("a", "node1", &network);
    assert_eq!(lab.lease(&a)["serverid"], server.to_string());
    a.ping(server);
    assert!(lab.exec("a", &format!("ip neighbour show {server}")).contains(port.text("mac_address")));

    lab.api.update(&port, json!({"admin_state_up": false}));
    let ask = "busybox udhcpc -i eth0 -s /bin/true -f -n -q -t 2 -T 1 2>&1 || true";
    wait_for(|| lab.exec("a", ask).contains("no lease"), true);
    lab.api.update(&port, json!({"admin_state_up": true}));
    wait_for(|| lab.exec("a", ask).contains("obtained"), true);
}

#[test]
fn the_any_address_as_a_subnets_resolver_announces_none() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({}));
    let v4 = lab.api.subnet(&network, "10.0.0.0/24", json!({"dns_nameservers": ["0.0.0.0"]}));
    let mode = "dhcpv6-stateless";
    let fields = json!({"dns_nameservers": ["::"], "ipv6_ra_mode": mode, "ipv6_address_mode": mode});
    let v6 = lab.api.subnet(&network, "fd00::/64", fields);
    let a = lab.guest("a", "node1", &network);
    assert_eq!(lab.lease(&a).get("dns"), None);

    let advertised = || {
        let (mut link, own) = (a.eth0(), End { mac: a.station().mac, ..End::ALL_NODES }.link_local());
        link.send(&own.to(End { mac: [0x33, 0x33, 0, 0, 0, 2], ..own }.at("ff02::2")).icmp(133, 0, &[0; 4]));
        let is_advertisement = |frame: &[u8]| frame.len() > 70 && (frame[20], frame[54]) == (58, 134);
        let (mut options, mut resolvers) = (&link.expect("an advertisement", is_advertisement)[70..], 0);
        while let [kind, units, ..] = *options {
            assert!(kind != 25 || units > 1, "an empty list of resolvers");
            resolvers += if kind == 25 { units / 2 } else { 0 };
            options = &options[8 * usize::from(units)..];
        }
        resolvers
    };
    assert_eq!(advertised(), 0);
    assert_eq!(ask6(&a, false).get(&23), None);

    // Among others, it stands for the node's own.
    lab.api.update(&v4, json!({"dns_nameservers": ["192.0.2.53", "0.0.0.0"]}));
    lab.api.update(&v6, json!({"dns_nameservers": ["2001:db8::53", "::"]}));
    wait_for(advertised, 2);
    assert_eq!(lab.parts.renew("a").unwrap()["dns"], "192.0.2.53 198.51.100.254");
    assert_eq!(ask6(&a, false)[&23][16..], "fe80::c633:64fe".parse::<Ipv6Addr>().unwrap().octets());
}

#[test]
fn a_host_route_for_everything_counts_only_without_a_gateway() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({}));
    let route = json!({"destination": "0.0.0.0/0", "nexthop": "10.0.0.99"});
    let subnet = lab.api.subnet(&network, "10.0.0.0/24", json!({"host_routes": [route]}));
    let siblings: Vec<_> = (1..=12).map(|number| format!("10.0.{number}.0/24")).collect();
    for cidr in &siblings {
        lab.api.subnet(&network, cidr, json!({"enable_dhcp": false}));
    }
    let a =
        lab.boot("a", "node1", &lab.api.port(&network, json!({"fixed_ips": [{"subnet_id": subnet.id()}]})));
    let routes = lab.exec("a", "ip route");
    assert!(routes.contains("default via 10.0.0.1 ") && !routes.contains("10.0.0.99"), "{routes}");
    assert!(siblings.iter().all(|cidr| routes.contains(&format!("{cidr} dev eth0"))), "{routes}");

    lab.api.update(&subnet, json!({"gateway_ip": null}));
    wait_for(|| lab.parts.renew(&a.name).unwrap()["router"].clone(), "10.0.0.99");
    assert!(lab.exec("a", "ip route").contains("default via 10.0.0.99"));
}

#[test]
fn the_agents_keys_and_a_ports_own_lease_set_the_timers() {
    let config = "[DEFAULT]\ndhcp_renewal_time = 700\ndhcp_rebinding_time = 900\ndhcp_broadcast_reply = true";
    let lab = Lab::up_with("--nodes 1", config);
    let a = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    let timers = || {
        let offer = ask4(&a, &[]);
        [51, 58, 59].map(|code| u32::from_be_bytes(offer[&code][..].try_into().unwrap()))
    };
    let mut link = a.eth0();
    assert_eq!(timers(), [86_400, 700, 900]);
    link.expect("a broadcast offer", |frame| {
        frame[..6] == [0xff; 6] && frame.get(34..38) == Some(&[0, 67, 0, 68])
    });

    let options = [("lease-time", "10m"), ("colour", "red")];
    let options = options.map(|(name, value)| json!({"opt_name": name, "opt_value": value}));
    lab.api.update(&a.port, json!({"extra_dhcp_opts": options}));
    wait_for(timers, [600, 300, 525]);
    let trace = lab.deuteron(&format!("trace {} 198.51.100.254 --udp 67", a.port.id())).succeeds();
    assert!(trace.contains("\"colour\" is not served"), "{trace}");
}
