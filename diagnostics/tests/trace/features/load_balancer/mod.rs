//! Load balancers in traces.

use deuteron_topology::features::load_balancer::*;
use deuteron_topology::*;

use crate::fixture::{
    Fixture, INTERNET, address, assert_delivered, assert_dropped, assert_unknown, json, named, sample,
};

struct Balancer {
    id: Id<LoadBalancer>,
    port: Port,
    listener: Id<Listener>,
    members: [Id<Member>; 2],
}

/// `lb`, whose TCP port 80 leads to port 8080 of the last two guests.
fn balancer(fixture: &mut Fixture) -> Balancer {
    let (port, inside) = (fixture.deployment.port(fixture.inside, "Octavia", String::new()), fixture.inside);
    let (admin_state_up, protocol) = (true, BalancedProtocol::Tcp);
    let balancer = fixture.put(|id, key| LoadBalancer {
        id,
        meta: named("lb"),
        key,
        admin_state_up,
        network: inside.id,
        subnet: inside.subnet,
        address: address(&port),
        port: port.id,
        ..sample()
    });
    fixture.attach(port.id, balancer);
    let (meta, algorithm) = (named("farm"), Algorithm::RoundRobin);
    let pool = fixture.put(|id, _| Pool {
        id,
        meta,
        balancer,
        admin_state_up,
        protocol,
        algorithm,
        persistence: None,
    });
    let listener = fixture.put(|id, key| Listener {
        id,
        meta: named("www"),
        key,
        balancer,
        admin_state_up,
        protocol,
        port: 80,
        default_pool: Some(pool),
        allowed_cidrs: None,
        proxying: ProxyOptions::default(),
    });
    let members = [1, 2].map(|guest| {
        let (address, port, weight, backup) = (address(&fixture.guests[guest]), 8080, 1, false);
        let sample = Member { admin_state_up, is_healthy: None, ..sample() };
        fixture.put(|id, _| Member { id, balancer, pool, address, port, weight, backup, ..sample })
    });
    Balancer { id: balancer, port, listener, members }
}

#[test]
fn a_balancer_is_followed_to_its_first_member_and_back() {
    let mut fixture = Fixture::new();
    let (Balancer { port, members, .. }, [client, member, _]) =
        (balancer(&mut fixture), fixture.guests.clone());
    let public = fixture.deployment.floating_ip(fixture.router, fixture.outside, &port);
    let phrases =
        ["listener www of load balancer lb picks member", "lb changes the source back", "only the first"];
    for hidden in [Some(vec![]), None] {
        fixture.hidden = hidden;
        assert_delivered(&fixture.trace(client.id, "lb", 80), &phrases);
        assert_eq!(fixture.trace(client.id, "lb", 80).reached[0].id.uuid(), member.id.uuid());
        assert_delivered(&fixture.trace(INTERNET, address(&public), 80), &phrases);
        assert_delivered(&fixture.trace(client.id, address(&public), 80), &phrases);
    }
    fixture.change(members[1], |it| it.weight = 0);
    let trace = fixture.trace(member.id, address(&port), 80);
    assert_delivered(&trace, &["the member is the sender"]);
    assert_eq!(trace.caveats, [""; 0]);
}

#[test]
fn a_balancer_says_what_it_lacks() {
    let mut fixture = Fixture::new();
    let (Balancer { id, listener, members, .. }, client) = (balancer(&mut fixture), fixture.guests[0].id);
    let report =
        assert_dropped(fixture.trace(client, "lb", 81), "no_listener", "no listener for TCP port 81");
    assert_eq!(
        report.commands,
        ["openstack loadbalancer listener create --protocol TCP --protocol-port 81 --default-pool farm lb"]
    );
    fixture.change(members[0], |it| it.admin_state_up = false);
    fixture.change(members[1], |it| it.is_healthy = Some(false));
    assert_dropped(fixture.trace(client, "lb", 80), "no_member", "1 disabled and 1 unhealthy");
    fixture.change(listener, |it| it.default_pool = None);
    assert_dropped(fixture.trace(client, "lb", 80), "no_member", "has no pool");
    fixture.change(listener, |it| it.allowed_cidrs = Some(vec!["192.0.2.0/24".parse().unwrap()]));
    assert_dropped(fixture.trace(client, "lb", 80), "no_listener", "takes no connection from");
    fixture.change(id, |it| it.admin_state_up = false);
    assert_dropped(fixture.trace(client, "lb", 80), "no_listener", "load balancer lb is disabled");
}

#[test]
fn a_tenant_learns_nothing_of_another_projects_balancer_or_member() {
    let mut fixture = Fixture::new();
    let (Balancer { id, port, .. }, [client, one, other]) = (balancer(&mut fixture), fixture.guests.clone());
    fixture.hidden = Some(vec![one.id.into(), other.id.into()]);
    let trace = fixture.trace(client.id, "lb", 80);
    assert_unknown(&trace, false, "leaves your project");
    assert!([one.id, other.id].iter().all(|id| !json(&trace).contains(&id.to_string())), "{trace:#?}");

    fixture.hidden = Some(vec![id.into(), port.id.into()]);
    for to in [80, 81] {
        let trace = fixture.trace(client.id, address(&port), to);
        assert_unknown(&trace, false, "leaves your project");
        assert!(!json(&trace).contains("balancer"), "{trace:#?}");
    }
}

#[test]
fn a_trace_ends_at_haproxy_if_that_listens() {
    let mut fixture = Fixture::new();
    let (Balancer { id, port, listener, .. }, client) = (balancer(&mut fixture), fixture.guests[0].id);
    fixture.change(listener, |it| it.protocol = BalancedProtocol::Http);
    let haproxy = fixture.appliance(id.into(), HAPROXY, fixture.inside, &format!("{}/32", address(&port)));
    for hidden in [None, Some(vec![haproxy.id.into()])] {
        fixture.hidden = hidden;
        let trace = fixture.trace(client, "lb", 80);
        assert_unknown(&trace, true, "reaches the HAProxy of load balancer lb");
        assert_eq!(trace.reached[0].name, "lb");
        assert!(trace.reply.is_empty());
        assert_dropped(fixture.trace(client, "lb", 81), "no_listener", "no listener for TCP port 81");
    }
    let members = Vec::from_iter(fixture.deployment.model.all::<Member>().map(|it| it.id));
    members.into_iter().for_each(|member| fixture.change(member, |it| it.admin_state_up = false));
    assert_dropped(fixture.trace(client, "lb", 80), "no_member", "disabled");
    fixture.change(haproxy.id, |it| it.binding.node_binding = None);
    assert_dropped(fixture.trace(client, "lb", 80), "no_appliance", "no node runs the HAProxy");
}
