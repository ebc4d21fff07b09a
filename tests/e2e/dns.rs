//! Guests resolve the names that they should see, and no others.

use deuteron_tests::services::{Services, Upstreams};
use deuteron_tests::site::Site;
use deuteron_tests::{Lab, json, wait_for};

/// Asserts the answer over UDP and TCP.
#[track_caller]
fn resolves(services: Services, name: &str, kind: &str, wanted: &str) {
    wait_for(|| services.dns_by_udp(name, kind), wanted);
    assert_eq!(services.dns_by_tcp(name, kind), wanted, "{name} by TCP");
}

#[test]
fn names_follow_networks_and_routers_and_outlast_the_server() {
    let upstreams = Upstreams::start();
    let site = Site::on(Lab::up(&format!("--nodes 2 --compute-only 1 {}", upstreams.argument())), json!({}));
    let other = site.api.in_project("other");
    let (front, back) = (site.inside("vxlan", "10.0.0.0/24"), site.api.network("vxlan", "10.1.0.0/24"));
    let isolated = other.network("vxlan", "10.0.0.0/24");
    site.api.subnet(&front, "fd00::/64", json!({"enable_dhcp": false}));
    let named = |name: &str, addresses: &[&str]| {
        let fixed_ips = Vec::from_iter(addresses.iter().map(|address| json!({"ip_address": address})));
        json!({"dns_name": name, "fixed_ips": fixed_ips, "security_groups": []})
    };
    let web = site.boot("web", "node1", &site.api.port(&front, named("web", &["10.0.0.5", "fd00::5"])));
    let client = site.boot("client", "node2", &site.api.port(&front, named("", &["10.0.0.6", "fd00::6"])));
    let stranger = site.boot("stranger", "node2", &other.port(&isolated, named("web", &["10.0.0.6"])));
    site.api.port(&back, named("db", &["10.1.0.7"]));
    let (ours, theirs) = (client.services_v4(), stranger.services_v4());

    for services in [ours, client.services_v6(), web.services_v4()] {
        resolves(services, "WEB.cloud.test.", "A", "10.0.0.5");
        resolves(services, "web.", "AAAA", "fd00::5");
        resolves(services, "web.cloud.test.", "MX", "NoError");
        resolves(services, "host-10-0-0-6.cloud.test.", "A", "10.0.0.6");
        resolves(services, "10.0.0.5", "PTR", "web.cloud.test.");
        resolves(services, "fd00::6", "PTR", "host-fd00--6.cloud.test.");
        resolves(services, "db.cloud.test.", "A", "NXDomain");
    }
    resolves(theirs, "web.cloud.test.", "A", "10.0.0.6");
    resolves(theirs, "host-10-0-0-5.cloud.test.", "A", "NXDomain");
    assert!(site.exec("client", "getent ahostsv4 web").starts_with("10.0.0.5 "));
    assert_eq!(site.lease(&web)["hostname"], "web");

    assert_eq!(ours.dns_by_udp("example.test.", "A"), "192.0.2.17");
    assert_eq!(ours.dns_by_tcp("example.test.", "A"), "192.0.2.6");
    assert_eq!(ours.dns_by_tcp("example.test.", "AXFR"), "Refused");
    for garbage in [&[][..], &[0; 5], &[0x7f; 1200]] {
        ours.dns_socket().send(garbage).unwrap();
    }

    let interface = json!({"subnet_id": site.api.show(&back)["subnets"][0]});
    site.interface(&site.router, "add", interface.clone());
    resolves(ours, "db.cloud.test.", "A", "10.1.0.7");
    resolves(theirs, "db.cloud.test.", "A", "NXDomain");
    site.api.update(&back, json!({"dns_domain": "shop.test."}));
    resolves(ours, "10.1.0.7", "PTR", "db.shop.test.");
    resolves(ours, "db.shop.test.", "A", "10.1.0.7");
    site.interface(&site.router, "remove", interface);
    resolves(ours, "db.cloud.test.", "A", "NXDomain");

    let fields =
        json!({"floating_network_id": site.external.id(), "dns_name": "www", "dns_domain": "cloud.test."});
    let floating = site.api.create("floatingip", fields);
    resolves(ours, "www.cloud.test.", "A", floating.text("floating_ip_address"));
    resolves(theirs, "www.cloud.test.", "A", "NXDomain");

    let many = Vec::from_iter((100..140).map(|last| format!("10.0.0.{last}")));
    for addresses in many.chunks(5) {
        site.api.port(&front, named("many", &Vec::from_iter(addresses.iter().map(String::as_str))));
    }
    wait_for(|| ours.dns_by_tcp("many.", "A"), many.join(" "));
    assert_eq!(ours.dns_by_udp("many.", "A"), "Truncated");

    site.api.update(&web.port, json!({"dns_name": "renamed"}));
    resolves(ours, "web.cloud.test.", "A", "NXDomain");
    site.control("stop server1");
    site.exec("client", "ip neighbour flush all");
    for services in [ours, client.services_v6()] {
        resolves(services, "renamed.cloud.test.", "A", "10.0.0.5");
        assert_eq!(services.dns_by_tcp("example.test.", "A"), "192.0.2.6");
    }
}
