//! Firewall groups, on guests' ports and on routers' interfaces.

use std::net::IpAddr;

use deuteron_tests::calls::CallResult::{Answered, Ignored, Refused};
use deuteron_tests::calls::Responder;
use deuteron_tests::calls::Transport::{self, Tcp, Udp};
use deuteron_tests::frame::{Arp, Station, parse_mac, with_vlan};
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Api, Guest, Host, Lab, Record, Repeater, Value, json, merged};

use crate::support::{apply, assert_exported, dual_stack, trace_delivers, trace_drops, v6};

const ALLOWED: u16 = 80;
const DENIED: u16 = 81;
const REJECTED: u16 = 82;
const UNMATCHED: u16 = 84;

pub fn rule(action: &str, transport: Transport, ports: &str) -> Value {
    json!({"action": action, "protocol": transport.name(), "destination_port": ports})
}

pub fn policy(api: &Api, rules: impl IntoIterator<Item = Value>) -> (Record, Vec<Record>) {
    let rules = Vec::from_iter(rules.into_iter().map(|fields| api.create("firewall_rule", fields)));
    let ids = Vec::from_iter(rules.iter().map(Record::id));
    (api.create("firewall_policy", json!({"firewall_rules": ids})), rules)
}

fn listen(host: &Host) -> [Responder; 4] {
    [ALLOWED, DENIED, REJECTED, UNMATCHED].map(|port| host.respond(port))
}

/// A group with an ingress policy alone, whose allowing rules also cover the ports that earlier ones refuse.
struct Firewall<'a> {
    lab: &'a Lab,
    group: Record,
    policy: Record,
    /// The first three deny, reject and allow TCP over IPv4.
    rules: Vec<Record>,
}

impl<'a> Firewall<'a> {
    fn on(lab: &'a Lab, ports: &[&str]) -> Self {
        let mut rules = Vec::new();
        for (version, transport) in [(4, Tcp), (4, Udp), (6, Tcp), (6, Udp)] {
            for (action, ports) in [("deny", "81"), ("reject", "82"), ("allow", "80:83")] {
                rules.push(merged(rule(action, transport, ports), json!({"ip_version": version})));
            }
        }
        rules.push(merged(rule("allow", Tcp, "84"), json!({"enabled": false})));
        rules.push(merged(rule("allow", Udp, "84"), json!({"source_ip_address": "10.99.0.0/16"})));
        let (policy, rules) = policy(&lab.api, rules);
        let group = lab
            .api
            .create("firewall_group", json!({"ingress_firewall_policy_id": policy.id(), "ports": ports}));
        lab.api.wait_for_status(&group, "ACTIVE");
        apply(lab);
        Self { lab, group, policy, rules }
    }

    fn change(&self, fields: Value) {
        self.lab.api.update(&self.group, fields);
        apply(self.lab);
    }

    #[track_caller]
    fn assert_filters(&self, client: &Host, address: impl Into<IpAddr>) {
        let address = address.into();
        for transport in Transport::BOTH {
            for (port, result) in
                [(ALLOWED, Answered), (DENIED, Ignored), (REJECTED, Refused), (UNMATCHED, Ignored)]
            {
                client.assert_call(transport, (address, port), result);
            }
        }
    }

    /// What holds wherever the group is, if it lies between the two. It ends with no ports.
    fn guards(&self, server: &Guest, client: &Guest) {
        let (lab, api, open) = (self.lab, &self.lab.api, (server.ip(), ALLOWED));
        self.assert_filters(client, server.ip());
        self.assert_filters(client, v6(server));
        let ends = format!("{} {}", client.port.id(), server.port.id());
        trace_delivers(lab, &format!("{ends} --tcp {ALLOWED}"));
        let loss = trace_drops(lab, &format!("{ends} --tcp {DENIED}"), "firewall");
        assert!(loss["records"].to_string().contains(self.rules[0].id()), "{loss}");

        // Replies have left with no egress policy, but nothing new does.
        let _responder = client.respond(ALLOWED);
        server.assert_call(Udp, (client.ip(), ALLOWED), Ignored);
        self.change(json!({"egress_firewall_policy_id": self.policy.id()}));
        server.assert_call(Udp, (client.ip(), ALLOWED), Answered);
        server.assert_call(Tcp, (client.ip(), REJECTED), Refused);
        self.change(json!({"admin_state_up": false}));
        client.assert_call(Tcp, open, Ignored);
        self.change(json!({"admin_state_up": true, "egress_firewall_policy_id": null}));

        let [cut, spared] = Transport::BOTH.map(|transport| client.call(transport, open));
        assert_eq!(cut.ask(), spared.ask());
        let allowing = json!({"firewall_rule_id": self.rules[2].id()});
        api.act(&self.policy, "remove_rule", allowing.clone());
        apply(lab);
        assert_eq!(cut.try_ask(), None);
        spared.ask();
        api.act(&self.policy, "insert_rule", merged(allowing, json!({"insert_before": self.rules[0].id()})));
        apply(lab);
        client.assert_call(Tcp, (server.ip(), DENIED), Answered);

        self.change(json!({"ports": []}));
        client.assert_call(Tcp, (server.ip(), UNMATCHED), Answered);
    }
}

#[test]
fn on_a_guests_port_it_must_agree_with_the_security_groups() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    api.subnet(&network, "2001:db8:1::/64", json!({"enable_dhcp": false}));
    let (server, client) = (lab.guest("server", "node1", &network), lab.guest("client", "node2", &network));
    let bare = lab.boot("bare", "node2", &api.port(&network, json!({"port_security_enabled": false})));
    let _responders = [listen(&server), listen(&bare)];
    let firewall = Firewall::on(&lab, &[server.port.id(), bare.port.id()]);
    assert_exported(&lab, "firewall_group", &firewall.group);
    firewall.assert_filters(&client, bare.ip());
    lab.control("lease server --renew");

    let narrow = api.create("security_group", json!({}));
    api.rule(&narrow, json!({"protocol": "udp"}));
    api.update(&server.port, json!({"security_groups": [narrow.id()]}));
    apply(&lab);
    for (transport, port, result) in
        [(Udp, ALLOWED, Answered), (Tcp, ALLOWED, Ignored), (Udp, DENIED, Ignored)]
    {
        client.assert_call(transport, (server.ip(), port), result);
    }
    api.update(&server.port, json!({"security_groups": [api.open_group().id()]}));
    apply(&lab);
    firewall.guards(&server, &client);
}

fn on_interfaces<'a>(lab: &'a Lab, router: &Record, network: &Record) -> Firewall<'a> {
    let mut ports = lab.api.list("port");
    ports.retain(|port| port["device_id"] == router.id() && port["network_id"] == network.id());
    Firewall::on(lab, &Vec::from_iter(ports.iter().map(Record::id)))
}

#[test]
fn on_a_router_with_no_gateway_it_judges_what_is_routed_and_nothing_else() {
    let site = Site::on(Lab::up("--nodes 2"), json!({}));
    let router = site.api.create("router", json!({}));
    let [back, front] = [1, 2].map(|n| dual_stack(&site, &router, "vlan", n).0);
    let (server, client) = (site.guest("server", "node1", &back), site.guest("client", "node2", &front));
    let neighbour = site.guest("neighbour", "node2", &back);
    let _responders = listen(&server);
    let firewall = on_interfaces(&site, &router, &back);
    neighbour.assert_call(Tcp, (server.ip(), DENIED), Answered);
    server.ping([10, 1, 0, 1]);
    client.ping([10, 1, 0, 1]);
    assert!(!client.reaches(server.ip()));
    firewall.guards(&server, &client);
}

#[test]
fn on_a_router_with_a_gateway_it_also_judges_floating_ips_and_snat() {
    let site = Site::up();
    let [back, front] = [1, 2].map(|n| dual_stack(&site, &site.router, "vxlan", n).0);
    let (server, client) = (site.guest("server", "node3", &back), site.guest("client", "node2", &front));
    let (local, outside) = (site.guest("local", "node1", &back), site.outside());
    let _inside = [listen(&server), listen(&local)];
    let _outside = [ALLOWED, DENIED, REJECTED, UNMATCHED].map(|port| outside.respond_at((INTERNET, port)));
    site.settle();
    let firewall = on_interfaces(&site, &site.router, &back);

    server.assert_call(Tcp, (INTERNET, ALLOWED), Ignored);
    firewall.change(
        json!({"ingress_firewall_policy_id": null, "egress_firewall_policy_id": firewall.policy.id()}),
    );
    firewall.assert_filters(&server, INTERNET);
    firewall.change(
        json!({"ingress_firewall_policy_id": firewall.policy.id(), "egress_firewall_policy_id": null}),
    );
    for guest in [&server, &local] {
        let address = site.floating_ip(&guest.port).1;
        apply(&site);
        firewall.assert_filters(&outside, address);
        guest.assert_call(Udp, (INTERNET, ALLOWED), Ignored);
    }
    firewall.guards(&server, &client);
}

#[test]
fn a_guarded_interface_routes_nothing_to_a_host_that_has_no_port() {
    let site = Site::on(Lab::up("--nodes 2"), json!({}));
    let [back, front] = [1, 2].map(|n| site.inside("vlan", &format!("10.{n}.0.0/24")));
    let client = site.guest("client", "node2", &front);
    let mut ports = site.api.list("port");
    ports.retain(|port| port["device_id"] == site.router.id() && port["network_id"] == back.id());
    let router = Station { mac: parse_mac(ports[0].text("mac_address")), ip: [10, 1, 0, 1].into() };
    let stranger = Station { mac: [2, 0, 0, 0, 0, 200], ip: [10, 1, 0, 200].into() };
    let vlan = site.api.show(&back)["provider:segmentation_id"].as_u64().unwrap() as u16;
    let answer = with_vlan(&Arp { is_reply: true, sender: stranger, target: router }.to_frame(), vlan);
    let (at_outside, socket) = (site.outside().eth0(), client.udp((client.ip(), 0)));
    let stream = Repeater::start(move |_| {
        at_outside.send(&answer);
        drop(socket.send_to(b"<stream>", (stranger.ip, ALLOWED)));
    });
    site.outside().eth0().expect_mark("stream");

    on_interfaces(&site, &site.router, &back);
    let mut at_outside = site.outside().eth0();
    stream.let_run();
    stream.finish();
    assert_eq!(at_outside.count("stream"), 0);
}
