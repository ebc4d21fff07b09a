//! Packets that the records would let through, and that are lost all the same or cannot be followed.

use std::net::IpAddr;

use deuteron_tests::site::INTERNET;
use deuteron_tests::{Repeater, Value, json};

use super::settings::pair;
use super::stage::Traffic::{Ping, Tcp, Udp};
use super::stage::{Request, Stage};

fn is_in_doubt(trace: &Value) -> bool {
    trace["outcome"] == "unknown" && trace["delivered"] == false
}

/// A rule lets in only what is sent from one of them.
pub fn every_address_of_a_port(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(78));
    let v6 = api.subnet(&network, "2001:db8:78::/64", json!({}));
    let v4 = json!({"subnet_id": network["subnets"][0]});
    let addresses = json!([v4, v4, {"subnet_id": v6.id()}]);
    let group = api.create("security_group", json!({}));
    let a = stage.guest("node1", &network, json!({"fixed_ips": addresses}));
    let b = stage.guest("node3", &network, json!({"fixed_ips": addresses, "security_groups": [group.id()]}));
    api.rule(&group, json!({"remote_ip_prefix": format!("{}/32", a.ip())}));
    for source in a.addresses() {
        let to = b.addresses().find(|it| it.is_ipv4() == source.is_ipv4()).unwrap();
        let request = Request { from: source.to_string(), ..Request::new(&a, to, Udp(80)) };
        let traces =
            if source == a.ip() { stage.passes(&request) } else { stage.drops(&request, "no_ingress_rule") };
        assert!(traces.iter().all(|trace| trace["from"]["address"] == source.to_string()));
    }
    let link_local = stage.site.exec(&a.name, "ip -o -6 address show dev eth0 scope link");
    let link_local: IpAddr = link_local.split([' ', '/']).find_map(|word| word.parse().ok()).unwrap();
    for to in a.addresses().chain([link_local]) {
        for trace in stage.passes(&Request::new(&b, to, Udp(80))) {
            assert_eq!((&trace["to"]["address"], &trace["outcome"]), (&json!(to), &json!("delivered")));
        }
    }
}

pub fn beyond_the_project(stage: &Stage) {
    let site = stage.site;
    let shared = site.api.update(&site.api.network("vxlan", "10.79.0.0/24"), json!({"shared": true}));
    let visitor = stage.guest("node1", &shared, json!({}));
    let [open, shut] = [json!({"name": "secret"}), json!({"name": "secret", "security_groups": []})]
        .map(|fields| stage.boot("node3", &site.api.port(&shared, fields)));
    let outcomes = [(open.ip(), "delivered"), (shut.ip(), "dropped"), ([10, 79, 0, 250].into(), "dropped")];
    let told = outcomes.map(|(address, outcome)| {
        let [_, member, _] =
            stage.observe(&Request::new(&visitor, address, Tcp(80)), |it| it["outcome"] == outcome);
        assert!(is_in_doubt(&member), "{member}");
        member.to_string().replace(&address.to_string(), "IT")
    });
    assert!(told.iter().all(|it| *it == told[0]), "{told:#?}");

    // Nor can it tell whether the network's owner has a router that would bring a packet in.
    let (inward, own) = (stage.inbound(visitor.ip(), Tcp(80)), stage.network(2));
    stage.router(&[&own]);
    let around = Request::new(&stage.guest("node3", &own, json!({})), visitor.ip(), Tcp(80));
    let told = || [&inward, &around].map(|request| stage.observe(request, |_| true)[1].take());
    let before = told();
    site.api.act(
        &site.router,
        "add_router_interface",
        json!({"subnet_id": site.api.show(&shared)["subnets"][0]}),
    );
    assert!(before.iter().all(is_in_doubt) && told() == before, "{before:#?}");

    // On a VLAN, a host that is no guest could have an address that no port has.
    let fields = json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1", "project_id": stage.project});
    let vlan = site.api.create("network", fields);
    stage.api().subnet(&vlan, "10.80.0.0/24", json!({}));
    let wired = stage.guest("node1", &vlan, json!({}));
    assert!(stage.observe(&Request::new(&wired, "10.80.0.250", Ping), is_in_doubt).iter().all(is_in_doubt));
}

pub fn a_link_that_is_down(stage: &Stage) {
    let [a, b] = pair(stage, &stage.network(1));
    stage.passes(&Request::new(&a, b.port.id(), Ping));
    stage.site.exec(&b.name, "ip link set eth0 down");
    for (from, to) in [(&a, &b), (&b, &a)] {
        stage.drops(&Request::new(from, to.port.id(), Tcp(80)), "port_unplugged");
    }
}

/// The bridge's own interface is up, as where the host's address is on it.
pub fn an_uplink_without_carrier(stage: &Stage) {
    let (site, network) = (stage.site, stage.network(1));
    stage.router(&[&network]);
    let a = stage.guest("node1", &network, json!({}));
    stage
        .api()
        .create("floatingip", json!({"floating_network_id": site.external.id(), "port_id": a.port.id()}));
    let requests = [Request::new(&a, INTERNET, Ping), stage.inbound(a.port.id(), Tcp(80))];
    requests.iter().for_each(|request| drop(stage.passes(request)));
    for node in ["node1", "node2"] {
        site.exec(node, "ip link set br-ex up");
        site.set_carrier(node, false);
    }
    let is_lost = |trace: &Value| trace["outcome"] == "dropped";
    requests.iter().for_each(|request| drop(stage.observe(request, is_lost)));
    ["node1", "node2"].into_iter().for_each(|node| site.set_carrier(node, true));
    requests.iter().for_each(|request| drop(stage.passes(request)));
}

/// Neither node is a gateway, so no BFD runs between them.
pub fn a_node_without_tunnels(stage: &Stage) {
    let network = stage.network(1);
    let [a, b] = ["node3", "node4"].map(|node| stage.guest(node, &network, json!({})));
    let request = Request::new(&a, b.port.id(), Tcp(80));
    stage.passes(&request);
    stage.site.settle();
    stage.site.set_tunnel_carrier("node4", false);
    a.wait_to_lose(b.ip());
    assert!(stage.observe(&request, is_in_doubt).iter().all(is_in_doubt));
    stage.site.set_tunnel_carrier("node4", true);
    stage.passes(&request);
}

pub fn a_full_conntrack_zone(stage: &Stage) {
    let [a, b] = pair(stage, &stage.network(1));
    let request = Request::new(&a, b.port.id(), Tcp(80));
    stage.passes(&request);
    let (socket, to) = (a.udp((a.ip(), 0)), b.ip());
    let flood = Repeater::start(move |round| {
        (0..20).for_each(|step| drop(socket.send_to(b"", (to, (1000 + (round * 20 + step) % 5000) as u16))))
    });
    let traces = stage.observe(&request, is_in_doubt);
    flood.finish();
    assert!(
        traces.iter().all(|it| it["summary"].as_str().unwrap().contains("all the connections")),
        "{traces:?}"
    );
}

/// The switch still hands the packet to the agent's namespace.
pub fn a_dead_agent(stage: &Stage) {
    let a = stage.guest("node3", &stage.network(1), json!({}));
    stage.site.control("kill node3/agent");
    let traces = stage.observe(&Request::new(&a, "198.51.100.254", Tcp(80)), is_in_doubt);
    assert!(
        traces.iter().all(is_in_doubt) && traces[0]["summary"].as_str().unwrap().contains("agent on node3")
    );
}
