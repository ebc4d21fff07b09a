//! Nova learns who calls from the switch port, and from nothing that the guest says.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_tests::services::{SHARED_SECRET, Services, Upstreams, config_file};
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, json, wait_for, wait_until};
use hmac::{Hmac, KeyInit, Mac};

/// Asserts that Nova gets these headers for the guest, and no others.
#[track_caller]
fn assert_known(guest: &Guest, services: Services, address: impl Into<IpAddr>) {
    let (status, seen) = services.http(
        "GET /latest/meta-data?a=b HTTP/1.1\r\nHost: forged\r\nX-Instance-ID: forged\r\nX-Tenant-ID: forged\r\n\
         X-Forwarded-For: forged\r\nX-Instance-ID-Signature: forged\r\nX-Metadata-Provider: forged\r\n\r\n",
    );
    assert_eq!(status, 200, "{seen}");
    let instance = guest.port.text("device_id");
    let digest =
        Hmac::<sha2::Sha256>::new_from_slice(SHARED_SECRET.as_bytes()).unwrap().chain_update(instance);
    let signature = hex::encode(digest.finalize().into_bytes());
    let wanted = [
        "GET /latest/meta-data?a=b HTTP/1.1".into(),
        format!("x-instance-id: {instance}"),
        format!("x-tenant-id: {}", guest.port.text("project_id")),
        format!("x-instance-id-signature: {signature}"),
        format!("x-forwarded-for: {}", address.into()),
    ];
    let lines = seen.trim().lines().filter(|line| !line.starts_with("host: 127.0.0.1:"));
    assert_eq!(BTreeSet::from_iter(lines.map(String::from)), wanted.into());
}

/// Field cases P3 and P14.
#[test]
fn guests_with_the_same_address_are_told_apart_on_routed_and_isolated_networks() {
    let upstreams = Upstreams::start();
    let site = Site::on(Lab::up(&format!("--nodes 2 --compute-only 1 {}", upstreams.argument())), json!({}));
    let other = site.api.in_project("other");
    let (routed, isolated) = (site.inside("vxlan", "10.0.0.0/24"), other.network("vxlan", "10.0.0.0/24"));
    let fixed_ips = json!([{"ip_address": "10.0.0.5"}, {"ip_address": "fd00::5"}]);
    for (api, network) in [(&site.api, &routed), (&other, &isolated)] {
        api.subnet(network, "fd00::/64", json!({"enable_dhcp": false}));
    }
    let without_groups = json!({"fixed_ips": fixed_ips, "security_groups": []});
    let a = site.boot("a", "node1", &site.api.port(&routed, without_groups.clone()));
    let b = site.boot("b", "node1", &other.port(&isolated, without_groups));
    let open = site.boot("open", "node2", &other.port(&isolated, json!({"port_security_enabled": false})));
    for guest in [&a, &b, &open] {
        assert_known(guest, guest.services_v4(), guest.ip());
        assert_known(guest, guest.services_v6(), guest.addresses().find(IpAddr::is_ipv6).unwrap());
        for services in [guest.services_v4(), guest.services_v6()] {
            assert_eq!(services.get("/large").1.len(), 100_000);
        }
    }

    site.exec(
        "open",
        "ip address add 10.0.0.5/32 dev eth0; ip route replace 198.51.100.254 dev eth0 src 10.0.0.5",
    );
    assert_known(&open, open.services_v4(), open.ip());

    let post = |length| {
        let body = "p".repeat(length);
        a.services_v4().http(&format!("POST /password HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}"))
    };
    assert!(post(5).1.ends_with("\r\n\r\nppppp"));
    assert_eq!(post(65_537).0, 413);
    assert_eq!(a.services_v4().http("not http\r\n\r\n").0, 400);
    assert_eq!(a.services_v4().get("/hang-up").0, 503);

    let idle: Vec<_> = (0..16).map(|_| a.services_v4().connect(80)).collect();
    assert_eq!(a.services_v4().get("/").0, 0);
    assert_known(&b, b.services_v4(), b.ip());
    drop(idle);
    wait_for(|| a.services_v4().get("/").0, 200);

    site.api.update(&a.port, json!({"device_id": ""}));
    assert_eq!(a.services_v4().get("/").0, 404);
    site.control("stop server1");
    assert_known(&b, b.services_v4(), b.ip());
}

#[test]
fn the_namespace_outlasts_its_agent_is_repaired_and_goes_with_the_lab() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    let namespace = lab.parts.service_namespace("node1");
    let link = || lab.exec("node1", "ovs-vsctl list-ports br-int | grep svc- || true");
    // This lab names neither Nova nor a resolver.
    let (status, reason) = a.services_v4().get("/");
    assert!(status == 503 && reason.contains("Nova"), "{status} {reason}");
    assert_eq!(a.services_v4().dns_by_udp("example.test.", "A"), "Refused");
    let is_serving = || {
        let lookup = format!("host-{}", b.ip()).replace('.', "-");
        let script = format!("RES_OPTIONS='timeout:1 attempts:1' getent ahostsv4 {lookup} || true");
        lab.exec("a", &script).contains(&b.ip().to_string())
    };

    lab.settle();
    let (first, flows) = (link(), lab.all_flows());
    let restart = || {
        lab.control("kill node1/agent");
        lab.control("start node1/agent");
    };
    a.ping_during(b.ip(), restart).assert_none_lost();
    wait_until("the new agent serves", is_serving);
    assert_eq!((link(), lab.all_flows()), (first.clone(), flows));

    let mut deletion = std::process::Command::new("ip");
    deuteron_tests::run(deletion.args(["netns", "delete", namespace.name()])).succeeds();
    wait_until("the namespace has its name again", || namespace.exists());
    assert_eq!(link(), first);

    lab.exec("node1", &format!("ip link delete {first}"));
    wait_until("a new link serves", || link() != first && is_serving());
    drop(lab);
    assert!(!namespace.exists());
}

/// By tracing alone: the guest has no DHCP and no resolver, so it never hears of the address.
#[test]
fn the_standard_address_leads_to_the_namespace_and_nowhere_else() {
    let config = config_file("[deuteron]\nmetadata_address = 169.254.169.254\n");
    let lab = Lab::up(&format!("--nodes 1 --config-file {}", config.path().display()));
    let network = lab.api.create("network", json!({}));
    lab.api.subnet(&network, "10.0.0.0/24", json!({"enable_dhcp": false}));
    let a = lab.guest("a", "node1", &network);
    let ofport =
        lab.exec("node1", "ovs-vsctl get interface $(ovs-vsctl list-ports br-int | grep svc-) ofport");
    let link_local = lab.exec("a", "ip -6 -brief address show eth0 | grep -o 'fe80[^/]*'");
    for (addresses, inner) in [
        (format!("tcp,nw_src={},nw_dst=169.254.169.254", a.ip()), "100.64.255.254"),
        (format!("tcp6,ipv6_src={},ipv6_dst=fe80::a9fe:a9fe", link_local.trim()), "fd00:de07::fffe"),
    ] {
        let trace = |port: u16| {
            let (tap, mac) = (&a.port.id()[..11], a.port.text("mac_address"));
            let packet =
                format!("in_port=tap{tap},dl_src={mac},dl_dst=fa:16:3f:00:00:00,{addresses},tp_dst={port}");
            lab.exec("node1", &format!("ovs-appctl ofproto/trace br-int {packet}"))
        };
        let (metadata, other) = (trace(80), trace(81));
        let outputs: Vec<_> =
            metadata.lines().filter_map(|line| line.trim().strip_prefix("output:")).collect();
        assert!(outputs == [ofport.trim()] && metadata.contains(inner), "{metadata}");
        assert!(other.contains("Datapath actions: drop"), "{other}");
    }
}
