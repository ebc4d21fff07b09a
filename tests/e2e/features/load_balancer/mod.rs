//! TCP and UDP, balanced in the flows.

mod haproxy;
mod kubernetes;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use deuteron_tests::calls::Transport::{self, Tcp, Udp};
use deuteron_tests::calls::{Answer, CallResult};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Api, Host, Lab, Record, Value, json, merged, wait_for, wait_until};
use reqwest::Method;

use crate::appliance::appliance_namespaces;
use crate::support::{apply, assert_exported, dual_stack, floating_ip, trace_delivers, trace_drops, v6};

/// Where every member listens.
pub const MEMBER_PORT: u16 = 8080;

pub struct Balancer<'a> {
    api: &'a Api,
    pub record: Record,
    pub vip: IpAddr,
}

/// A listener with its default pool.
pub struct Service {
    pub address: SocketAddr,
    pub listener: Record,
    pub pool: Record,
    pub members: Vec<Record>,
}

impl<'a> Balancer<'a> {
    pub fn on(api: &'a Api, subnet: &Value) -> Self {
        let record = api.create("loadbalancer", json!({"vip_subnet_id": subnet}));
        assert_eq!(record["provisioning_status"], "ACTIVE");
        Self { api, vip: record.text("vip_address").parse().unwrap(), record }
    }

    pub fn pool(&self, protocol: &str) -> Record {
        let fields =
            json!({"loadbalancer_id": self.record.id(), "protocol": protocol, "lb_algorithm": "ROUND_ROBIN"});
        self.api.create("pool", fields)
    }

    pub fn member(&self, pool: &Record, address: impl Into<IpAddr>) -> Record {
        self.api.create_in(pool, "member", json!({"address": address.into(), "protocol_port": MEMBER_PORT}))
    }

    pub fn serve(&self, protocol: &str, port: u16, members: &[impl Into<IpAddr> + Copy]) -> Service {
        let protocol = protocol.to_uppercase();
        let pool = self.pool(&protocol);
        let fields = json!({"loadbalancer_id": self.record.id(), "default_pool_id": pool.id()});
        let listener =
            self.api.create("listener", merged(fields, json!({"protocol": protocol, "protocol_port": port})));
        let members = members.iter().map(|&address| self.member(&pool, address)).collect();
        Service { address: (self.vip, port).into(), listener, pool, members }
    }

    #[track_caller]
    pub fn wait_to_count(&self, connections: u64) {
        let stats = || self.api.get(&format!("{}/stats", self.record.path()))["stats"].take();
        let wanted =
            [("total_connections", connections), ("bytes_in", connections), ("bytes_out", connections)];
        let is_short = |stats: &Value| wanted.iter().any(|&(name, least)| stats[name].as_u64() < Some(least));
        wait_for(|| Some(stats()).filter(is_short), None);
    }

    /// A member's `operating_status` in the status tree.
    pub fn status_of(&self, member: &Record) -> Value {
        let tree = self.api.get(&format!("{}/status", self.record.path()));
        let under = |parent: &Value, name: &str| parent[name].as_array().unwrap().clone();
        let listeners = under(&tree["statuses"]["loadbalancer"], "listeners");
        let mut members =
            listeners.iter().flat_map(|it| under(it, "pools")).flat_map(|it| under(&it, "members"));
        members.find(|it| it["id"] == member.id()).unwrap()["operating_status"].take()
    }

    pub fn delete(self) {
        let path = format!("{}?cascade=true", self.record.path());
        assert_eq!(self.api.request(Method::DELETE, &path, None), (204, Value::Null));
    }
}

/// How many of some new connections each host answers.
#[track_caller]
pub fn shares(
    client: &Host,
    transport: Transport,
    target: SocketAddr,
    count: usize,
) -> BTreeMap<String, usize> {
    let mut shares = BTreeMap::new();
    for _ in 0..count {
        *shares.entry(client.ask(transport, target).host).or_default() += 1;
    }
    shares
}

#[test]
fn clients_anywhere_reach_members_anywhere_under_their_own_address() {
    let site = Site::up();
    let api = &site.api;
    let [(front, front_v6), (back, _)] = [1, 2].map(|n| dual_stack(&site, &site.router, "vxlan", n));
    let [a, b, near, far] =
        [("a", "node1", &front), ("b", "node3", &back), ("near", "node3", &front), ("far", "node2", &back)]
            .map(|(name, node, network)| site.guest(name, node, network));
    let (_responders, outside) = ([&a, &b].map(|it| it.respond(MEMBER_PORT)), site.outside());
    let own = site.floating_ip(&a.port).1;
    let (balancer, balancer_v6) =
        (Balancer::on(api, &front["subnets"][0]), Balancer::on(api, &front_v6["id"]));
    let public = floating_ip(&site, &balancer.record["vip_port_id"]).1;
    let services = Transport::BOTH.map(|transport| {
        balancer_v6.serve(transport.name(), 80, &[v6(&a), v6(&b)]);
        balancer.serve(transport.name(), 80, &[a.ip(), b.ip()])
    });
    site.settle();

    let cases: [(&Host, IpAddr, IpAddr); 6] = [
        (&near, near.ip().into(), balancer.vip),
        (&far, far.ip().into(), balancer.vip),
        (&outside, UPSTREAM.into(), public.into()),
        (&far, gateway_ip(&site.router).into(), public.into()),
        (&near, v6(&near), balancer_v6.vip),
        (&far, v6(&far), balancer_v6.vip),
    ];
    for transport in Transport::BOTH {
        for (client, caller, vip) in cases {
            let answers = Vec::from_iter((0..30).map(|_| client.ask(transport, (vip, 80))));
            let from = |host: &str| Answer { host: host.into(), port: MEMBER_PORT, caller };
            assert!(answers.contains(&from("a")) && answers.contains(&from("b")), "{vip}: {answers:?}");
            assert!(answers.iter().all(|answer| answer.caller == caller), "{vip}: {answers:?}");
        }
        for member in [&a, &b] {
            let answers = Vec::from_iter((0..30).map(|_| member.ask(transport, (balancer.vip, 80))));
            let caller =
                |answer: &Answer| if answer.host == member.name { balancer.vip } else { member.ip().into() };
            assert!(answers.iter().any(|answer| answer.host == member.name), "{answers:?}");
            assert!(answers.iter().all(|answer| answer.caller == caller(answer)), "{answers:?}");
        }
        assert_eq!(outside.ask(transport, (own, MEMBER_PORT)).host, "a");
    }
    assert!(site.parts.nodes().iter().all(|node| appliance_namespaces(&site, &node.name).is_empty()));
    assert_exported(&site, "loadbalancer", &balancer.record);
    trace_delivers(&site, &format!("{} {} --tcp 80", far.port.id(), balancer.vip));
    trace_delivers(&site, &format!("{INTERNET} {public} --udp 80"));

    api.update(&services[0].listener, json!({"allowed_cidrs": ["10.2.0.0/24"]}));
    apply(&site);
    far.assert_call(Tcp, (balancer.vip, 80), CallResult::Answered);
    near.assert_call(Tcp, (balancer.vip, 80), CallResult::Ignored);
    outside.assert_call(Tcp, (public, 80), CallResult::Ignored);
    near.assert_call(Udp, (balancer.vip, 80), CallResult::Answered);
}

#[test]
fn weights_and_persistence_show_and_connections_outlive_changes() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.show(&lab.api.network("vxlan", "10.1.0.0/24")));
    let [a, b, c, client] = [("a", "node1"), ("b", "node2"), ("c", "node1"), ("client", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    let _responders = [&a, &b, &c].map(|it| it.respond(MEMBER_PORT));
    let balancer = Balancer::on(api, &network["subnets"][0]);
    let [tcp, udp] = Transport::BOTH.map(|it| balancer.serve(it.name(), 80, &[a.ip(), b.ip()]));
    let change = |record: &Record, fields| {
        api.update(record, fields);
        apply(&lab);
    };

    for (transport, service) in [(Tcp, &tcp), (Udp, &udp)] {
        change(&service.members[0], json!({"weight": 3}));
        let split = shares(&client, transport, service.address, 400);
        eprintln!("{transport:?} at 3:1: {split:?}");
        // Four standard deviations either way.
        assert!((263..=337).contains(&split["a"]), "{split:?}");
        change(&service.pool, json!({"session_persistence": {"type": "SOURCE_IP"}}));
        assert_eq!(shares(&client, transport, service.address, 60).len(), 1);
        change(&service.pool, json!({"session_persistence": null}));
    }
    balancer.wait_to_count(800);
    assert_eq!(balancer.status_of(&tcp.members[0]), "NO_MONITOR");

    let calls = Vec::from_iter((0..20).flat_map(|_| Transport::BOTH).map(|it| client.call(it, tcp.address)));
    let answers = || Vec::from_iter(calls.iter().map(|call| call.ask()));
    let before = answers();
    for (transport, service) in [(Tcp, &tcp), (Udp, &udp)] {
        let newcomer = balancer.member(&service.pool, c.ip());
        change(&service.members[0], json!({"weight": 0}));
        assert_eq!(Vec::from_iter(shares(&client, transport, service.address, 40).into_keys()), ["b", "c"]);
        assert_eq!(answers(), before);
        api.delete(&newcomer);
        change(&service.members[0], json!({"weight": 1}));
        assert_eq!(answers(), before);
    }

    let stream = client.call(Udp, udp.address);
    let (gone, heir) = if stream.ask().host == "a" { (0, "b") } else { (1, "a") };
    api.delete(&udp.members[gone]);
    wait_until("the stream moves", || stream.try_ask().is_some_and(|answer| answer.host == heir));
    // TCP's pool has the same addresses, and has lost nothing.
    calls.iter().zip(&before).step_by(2).for_each(|(call, answer)| assert_eq!(&call.ask(), answer));

    tcp.members.iter().for_each(|member| change(member, json!({"admin_state_up": false})));
    trace_drops(&lab, &format!("{} {} --tcp 80", client.port.id(), balancer.vip), "no_member");
    balancer.delete();
    apply(&lab);
    assert_eq!(client.call(Udp, udp.address).try_ask(), None);
}
