//! Packets that arrive.

use deuteron_tests::json;
use deuteron_tests::site::{INTERNET, Site, gateway_ip};

use super::{delivered, guest, in_group, kinds, says, trace};

#[test]
fn a_story_names_each_part_of_the_path() {
    let site = Site::up();
    let (front, back) = (site.inside("vxlan", "10.1.0.0/24"), site.inside("geneve", "10.2.0.0/24"));
    let names = [(&site.router, "edge"), (&site.external, "public"), (&front, "front"), (&back, "back")];
    names.into_iter().for_each(|(record, name)| drop(site.api.update(record, json!({"name": name}))));
    for (network, cidr) in [(&front, "2001:db8:1::/64"), (&back, "2001:db8:2::/64")] {
        let subnet =
            site.api.subnet(network, cidr, json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}));
        site.interface(&site.router, "add", json!({"subnet_id": subnet.id()}));
    }
    let [web, db] = ["web", "db"].map(|name| site.api.create("security_group", json!({"name": name})));
    let tcp = |port: u16| json!({"protocol": "tcp", "port_range_min": port, "port_range_max": port});
    site.api.rule(&web, tcp(443));
    let mut from_web = tcp(5432);
    from_web["remote_group_id"] = web.id().into();
    let rule = site.api.rule(&db, from_web);
    site.api.rule(&db, json!({"ethertype": "IPv6", "protocol": "ipv6-icmp"}));
    let alice = guest(&site, "alice", "node2", &front, in_group(&web));
    let bob = guest(&site, "bob", "node3", &back, in_group(&db));
    guest(&site, "open", "node1", &front, json!({"port_security_enabled": false}));
    let (_, floating) = site.floating_ip(&alice.port);
    site.settle();

    let phrases = [
        "security group web lets it out by its rule: all IPv4 to anywhere",
        "router edge routes it to network back",
        "carries it from node2 to node3",
        "security group db lets it in by its rule: TCP port 5432 from members of security group web",
        "as the reply to a connection that it allows",
    ];
    let answer = delivered(&site, "alice bob --tcp 5432", &phrases);
    for direction in ["request", "reply"] {
        assert_eq!(kinds(&answer[direction]), "send resolve security route tunnel security deliver");
    }
    let admission = &answer["request"][5];
    assert_eq!(
        (&admission["records"][1]["id"], &admission["node"]["name"]),
        (&json!(rule.id()), &json!("node3"))
    );
    assert_eq!(admission["flows"], json!([]));
    let by_id = format!("{} {} --tcp 5432 --flows", alice.port.id(), bob.ip());
    delivered(&site, &by_id, &["node3 br-int table RemoteRules", rule.id(), "tp_dst=5432"]);

    delivered(&site, "alice bob -6", &["neighbour discovery finds 2001:db8:1:: at router edge", "ICMPv6"]);
    delivered(&site, "alice open --udp 9", &["ARP finds", "port open has port security off"]);
    delivered(&site, "alice open -6", &["neighbour discovery finds", "at port open"]);
    delivered(&site, "bob 10.1.0.1", &["router edge receives it", "router edge replies"]);
    delivered(&site, "bob 198.51.100.254 --tcp 80", &["metadata", "port bob receives 198.51.100.254:80"]);
    delivered(&site, "alice fe80::c633:64fe --udp 53", &["metadata"]);

    let snat =
        format!("SNAT on router edge changes the source from {} to {}", bob.ip(), gateway_ip(&site.router));
    let answer = delivered(
        &site,
        &format!("bob {INTERNET} --udp 53"),
        &[&snat, "undoes its SNAT", "Outcome unknown: the packet leaves the cloud on network public"],
    );
    assert!(kinds(&answer["request"]).starts_with("send resolve security route tunnel gateway nat"));
    let inward = format!("floating IP {floating} changes the destination from {floating} to {}", alice.ip());
    for to in ["alice".into(), floating.to_string()] {
        delivered(&site, &format!("{INTERNET} {to} --tcp 443"), &[&inward, "node2 takes it from physnet1"]);
    }
    delivered(&site, &format!("bob {floating} --tcp 443"), &[&snat, &inward]);
    delivered(&site, &format!("{floating} {INTERNET}"), &["port alice sends"]);
    delivered(&site, &format!("{INTERNET} {}", gateway_ip(&site.router)), &["router edge replies"]);

    let (_, central) = site.floating_ip(&bob.port);
    delivered(
        &site,
        &format!("{central} {INTERNET}"),
        &["as the gateway", &format!("floating IP {central} changes")],
    );

    let vlan = site.inside("vlan", "10.3.0.0/24");
    let pairs =
        json!({"allowed_address_pairs": [{"ip_address": "10.3.0.100", "mac_address": "00:00:5e:00:01:01"}]});
    site.api.port(&vlan, json!({"name": "shared", "fixed_ips": [{"ip_address": "10.3.0.100"}]}));
    guest(&site, "wired", "node1", &vlan, pairs);
    site.settle();
    delivered(&site, "alice wired", &["node1 takes it from VLAN"]);
    delivered(&site, "bob wired", &["from node3 to node1"]);
    delivered(&site, "alice shared", &["finds it at port wired", "not its fixed address"]);
    let (text, _) = trace(&site, "wired 10.3.0.200", 3);
    says(&text, &["ARP asks the provider network", "is known to have 10.3.0.200"]);
    delivered(&site, "10.3.0.200 10.1.0.1", &["as the gateway of router edge", "router edge replies"]);

    site.api.port(&back, json!({"name": "open"}));
    site.deuteron("trace alcie bob").fails_with(&["alcie", "port alice", "port bob"]);
    site.deuteron("trace alice open").fails_with(&["more than one", "10.1.0.", "10.2.0."]);
    site.deuteron("trace alice alice").fails_with(&["the same port"]);
    site.deuteron("trace alice 224.0.0.1").fails_with(&["224.0.0.1 is not the address of one host"]);
    site.deuteron("trace 192.0.2.1 192.0.2.2").fails_with(&["neither FROM nor TO"]);
    site.deuteron("trace alice 10.2.0.9 -6").fails_with(&["in IPv6"]);
    site.deuteron("trace alice bob --tcp 1 --udp 1").fails_with(&["cannot be used with"]);
}
