//! A switch that takes no more flows.

use deuteron_tests::calls::CallResult::{Answered, Ignored};
use deuteron_tests::calls::Transport::Udp;
use deuteron_tests::site::{Site, UPSTREAM};
use deuteron_tests::{Guest, Lab, Record, json, merged, wait_for};

use crate::features::firewall::{policy, rule};
use crate::features::load_balancer::{Balancer, MEMBER_PORT};
use crate::support::{apply, doctor_finds, trace_drops};

/// Two guests of another project, on the same node.
struct Strangers<'a> {
    lab: &'a Lab,
    guests: [Guest; 2],
}

impl<'a> Strangers<'a> {
    fn on(lab: &'a Lab, node: &str) -> Self {
        let api = lab.api.in_project("stranger");
        let network = api.network("vxlan", "10.9.0.0/24");
        Self { lab, guests: ["x", "y"].map(|name| lab.boot(name, node, &api.port(&network, json!({})))) }
    }

    /// Makes a change while no table of any br-int takes a new flow, checks what is `stopped`, and lifts the limits.
    /// The change returns the records that must show `ERROR` until then.
    #[track_caller]
    fn while_full(&self, change: impl FnOnce() -> Vec<Record>, stopped: impl FnOnce()) {
        let lab = self.lab;
        lab.settle();
        lab.parts.nodes().iter().for_each(|node| lab.refuse_flows(&node.name));
        let is_failed = |record: &Record| {
            let shown = lab.api.show(record);
            shown["status"] == "ERROR" || shown["operating_status"] == "ERROR"
        };
        let records = change();
        records.iter().for_each(|record| wait_for(|| is_failed(record), true));
        lab.wait_for_caches();
        stopped();
        self.guests[0].ping(self.guests[1].ip());
        assert!(self.guests.iter().all(|guest| !is_failed(&guest.port)));

        for node in lab.parts.nodes() {
            lab.exec(&node.name, "ovs-vsctl clear Bridge br-int flow_tables");
        }
        records.iter().for_each(|record| wait_for(|| is_failed(record), false));
        wait_for(|| lab.deuteron("ofctl switches").succeeds().contains("refused"), false);
        apply(lab);
    }
}

#[test]
fn a_firewall_or_a_limit_that_finds_no_room_stops_its_traffic_until_it_does() {
    let lab = Lab::up("--nodes 1");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    let [server, client] = ["server", "client"].map(|name| lab.guest(name, "node1", &network));
    let (strangers, _responders) =
        (Strangers::on(&lab, "node1"), [80, 81, 82].map(|port| server.respond(port)));
    let result = |port: u16, result| client.assert_call(Udp, (server.ip(), port), result);
    let later = merged(rule("deny", Udp, "82"), json!({"enabled": false}));
    let (ingress, rules) = policy(api, [rule("deny", Udp, "81"), later, rule("allow", Udp, "80:82")]);
    let group = api.create("firewall_group", json!({"ingress_firewall_policy_id": ingress.id()}));

    // The node's first firewall lacks even the flows that ask it.
    let guarded = || vec![group.clone(), server.port.clone()];
    let attach = || {
        api.update(&group, json!({"ports": [server.port.id()]}));
        guarded()
    };
    strangers.while_full(attach, || result(81, Ignored));
    result(82, Answered);

    let deny = || {
        api.update(&rules[1], json!({"enabled": true}));
        guarded()
    };
    strangers.while_full(deny, || {
        result(82, Ignored);
        trace_drops(&lab, &format!("{} {} --udp 80", client.port.id(), server.port.id()), "missing_flow");
        // A server that starts finds the same.
        lab.control("stop server1");
        lab.control("start server1");
        wait_for(|| lab.deuteron("ofctl switches").stdout.contains("TABLE_FULL"), true);
        result(82, Ignored);
    });
    result(80, Answered);
    result(82, Ignored);

    let qos = api.create("policy", json!({"name": "limits"}));
    api.create_in(&qos, "bandwidth_limit_rule", json!({"max_kbps": 1000}));
    let limit = || vec![api.update(&client.port, json!({"qos_policy_id": qos.id()}))];
    strangers.while_full(limit, || {
        result(80, Ignored);
        assert!(doctor_finds(&lab, "refused-flows") && !doctor_finds(&lab, "drift"));
    });
    result(80, Answered);

    // A switch refuses a meter whose id is in use. The flows must not pass packets through the other one.
    // On the kernel datapath, fragments have meters in kbps too.
    let meter_at = |rate: u32| {
        let has_rate = |meter: &String| meter.split(' ').any(|word| word == format!("rate={rate}"));
        lab.meters("node1", "br-int").into_iter().filter(|meter| meter.contains("kbps")).find(has_rate)
    };
    let held = meter_at(1000).unwrap();
    let id = held.split_once(' ').unwrap().0;
    api.update(&client.port, json!({"qos_policy_id": null}));
    lab.settle();
    lab.ovs_ofctl("node1", &format!("add-meter br-int {id},kbps,band=type=drop,rate=999999"));
    limit();
    wait_for(|| lab.log("server1/server.log").contains("METER_EXISTS"), true);
    lab.settle();
    assert_eq!((meter_at(1000), meter_at(999_999)), (Some(held), None));
    api.wait_for_status(&client.port, "ACTIVE");
}

#[test]
fn a_route_a_floating_ip_or_a_listener_that_finds_no_room_stops_its_traffic_until_it_does() {
    let site = Site::up();
    let (api, network) = (&site.api, site.api.show(&site.inside("vxlan", "10.1.0.0/24")));
    let [member, client] = ["member", "client"].map(|name| site.guest(name, "node1", &network));
    let (strangers, outside) = (Strangers::on(&site, "node1"), site.outside());
    let _responders = [member.respond(MEMBER_PORT), outside.respond(80)];
    let leaves = |result| client.assert_call(Udp, (UPSTREAM, 80), result);
    site.settle();
    leaves(Answered);

    let routes = json!({"routes": [{"destination": "172.16.0.0/24", "nexthop": member.ip()}]});
    strangers.while_full(|| vec![api.update(&site.router, routes)], || leaves(Ignored));
    leaves(Answered);

    // It must not leave by SNAT instead.
    strangers.while_full(|| vec![site.floating_ip(&client.port).0], || leaves(Ignored));
    leaves(Answered);

    let balancer = Balancer::on(api, &network["subnets"][0]);
    let service = balancer.serve("udp", 80, &[member.ip()]);
    let narrow = || {
        api.update(&service.listener, json!({"allowed_cidrs": ["10.1.0.0/24"]}));
        vec![balancer.record.clone(), service.listener.clone()]
    };
    strangers.while_full(narrow, || client.assert_call(Udp, service.address, Ignored));
    client.assert_call(Udp, service.address, Answered);
}
