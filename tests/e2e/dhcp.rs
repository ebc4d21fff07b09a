//! A real DHCP client gets all that the subnet and the port say.

use std::net::Ipv4Addr;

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
    let requests = sent.heard().iter().filter(|frame| frame.get(34..38) == Some(&[0, 68, 0, 67]));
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
