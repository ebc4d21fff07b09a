//! What a trace says of each service plugin.

use deuteron_diagnostics::trace::frames::{self, Batch, Frame, Headers, Place, Transport};
use deuteron_diagnostics::trace::{Cause, Trace};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::{FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::features::load_balancer::HAPROXY;
use deuteron_topology::features::load_balancer::*;
use deuteron_topology::features::packet_log::{Log, LogEvent, LoggedResource};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::features::qos::{BandwidthLimit, DscpMarking, QosPolicy, QosRule};
use deuteron_topology::features::trunk::Trunk;
use deuteron_topology::features::vpn::STRONGSWAN;
use deuteron_topology::features::vpn::{SiteConnection, VpnService};
use deuteron_topology::*;

use super::stage::{INTERNET, Stage, address, assert_delivered, assert_dropped, named};
use crate::cloud::Cloud;
use crate::estate::GATEWAYS;

/// For the fields that no flow reads.
fn sample<T: Record>() -> T {
    Cloud::orderly(0).model.all().next().cloned().unwrap()
}

fn json(trace: &Trace) -> String {
    serde_json::to_string(trace).unwrap()
}

#[test]
fn a_subport_sends_and_receives_by_its_own_id() {
    let mut stage = Stage::new();
    let (parent, network) = (stage.guests[0].id, stage.estate.overlay(false));
    let [subport, other] = [0, 1].map(|node| stage.estate.guest(network, GATEWAYS + node, None));
    let trunk = stage.put(|id, _| Trunk { id, meta: named("trunk"), port: parent, admin_state_up: true });
    stage.attach(parent, trunk);
    stage.change(subport.id, |it| it.parent_port = Some(ParentPort { port: parent, vlan: 101 }));
    let trace = stage.trace(subport.id, other.id, 80);
    assert!(trace.delivered, "{trace:#?}");
    for step in [trace.request.first().unwrap(), trace.reply.last().unwrap()] {
        assert!(
            step.records[0].id.uuid() == subport.id.uuid() && step.text.contains("as VLAN 101"),
            "{step:?}"
        );
    }

    let transport = Transport::Udp { from: 1, to: 2 };
    for (from, to) in [(&subport, &other), (&other, &subport)] {
        let headers = Headers { source: address(from), destination: address(to), transport };
        let frame =
            Frame { at: Place::Port(from.id), source_mac: from.mac, destination_mac: to.mac, headers };
        let answer =
            frames::follow(&stage.scene(), &Batch { frames: vec![frame], connections: vec![] }).unwrap();
        assert!(matches!(answer.outcomes[0].copies[..], [Frame { at: Place::Port(at), .. }] if at == to.id));
    }
}

#[test]
fn limits_and_marks_are_told_where_they_apply() {
    let mut stage = Stage::new();
    let [client, server, _] = stage.guests.clone();
    let policy = stage.put(|id, _| QosPolicy { id, meta: named("gold"), shared: false, is_default: false });
    for (max_kbps, direction) in [(5000, Direction::Egress), (3000, Direction::Ingress)] {
        let terms = BandwidthLimit { max_kbps, direction, max_burst_kbps: 0 };
        stage.put(|id, _| QosRule { id, meta: named(""), policy, terms });
    }
    stage.put(|id, _| QosRule { id, meta: named(""), policy, terms: DscpMarking { dscp_mark: 26 } });
    let public = stage.estate.floating_ip(stage.router, stage.outside, &server);
    stage.change::<FloatingIp>(public.device_id.parse().unwrap(), |it| it.attached.set(Some(policy)));
    stage.attach(client.id, policy);
    let phrases = ["limits it to 5000 kbit/s, and marks it with DSCP 26", "limits it to 3000 kbit/s"];
    assert_delivered(&stage.trace(client.id, server.id, 80), &phrases);
    assert_delivered(&stage.trace(INTERNET, server.id, 80), &phrases);

    stage.hidden = Some(vec![policy.into()]);
    let told = json(&stage.trace(client.id, server.id, 80));
    assert!(
        told.contains("another project's QoS policy") && !told.contains("gold") && !told.contains("kbit")
    );
}

/// It lets in TCP port 80 and rejects port 81.
fn firewall(stage: &mut Stage, name: &str, port: Id<Port>) -> Id<FirewallGroup> {
    let rules = [("web", 80, FirewallAction::Allow), ("shut", 81, FirewallAction::Reject)];
    let rules = rules.map(|(name, port, action)| {
        stage.put(|id, key| FirewallRule {
            id,
            meta: named(name),
            key,
            shared: false,
            enabled: true,
            action,
            family: Family::V4,
            protocol: Some(IpProtocol::Tcp),
            source: None,
            destination: None,
            source_port: None,
            destination_port: Some(PortRange::one(port)),
        })
    });
    let (meta, shared, rules) = (named("inward"), false, rules.into());
    let ingress = Some(stage.put(|id, key| FirewallPolicy { id, meta, key, shared, audited: false, rules }));
    let (meta, admin_state_up) = (named(name), true);
    let group =
        stage.put(|id, key| FirewallGroup { id, meta, key, admin_state_up, shared, ingress, egress: None });
    stage.attach(port, group);
    group
}

#[test]
fn a_firewall_names_its_rule_or_says_why_it_has_none() {
    let mut stage = Stage::new();
    let [client, server, _] = stage.guests.each_ref().map(|guest| guest.id);
    let group = firewall(&mut stage, "wall", server);
    let (logged, watched, event) = (LoggedResource::FirewallGroup, Some(group.uuid()), LogEvent::All);
    stage.put(|id, key| Log {
        id,
        key,
        enabled: true,
        logged,
        group: watched,
        port: None,
        event,
        meta: named(""),
    });
    let phrases = ["wall lets it in by firewall rule web: allow TCP", "wall lets it out, as the reply"];
    assert_delivered(&stage.trace(client, server, 80), &phrases);

    let loss = assert_dropped(stage.trace(client, server, 81), Cause::Firewall, "wall rejects TCP port 81");
    assert_eq!([&loss.records[0].name, &loss.records[1].name], ["wall", "shut"]);
    assert!(loss.commands[1].contains("add rule --insert-before shut inward allow-tcp-81"), "{loss:?}");
    assert_dropped(
        stage.trace(client, server, 82),
        Cause::Firewall,
        "no rule of firewall policy inward matches",
    );
    assert_dropped(stage.trace(server, client, 80), Cause::Firewall, "no egress policy is set");
    stage.change(group, |group| group.admin_state_up = false);
    assert_dropped(stage.trace(client, server, 80), Cause::Firewall, "the group is down");
}

#[test]
fn of_two_firewalls_the_one_that_refused_is_named_to_those_who_may_read_it() {
    let mut stage = Stage::new();
    let (server, interface) = (stage.guests[0].clone(), stage.interface(stage.inside).id);
    stage.estate.floating_ip(stage.router, stage.outside, &server);
    let own = firewall(&mut stage, "wall", server.id);
    firewall(&mut stage, "moat", interface);
    assert_delivered(&stage.trace(INTERNET, server.id, 80), &["wall lets it in", "moat lets it in"]);
    assert_dropped(stage.trace(INTERNET, server.id, 81), Cause::Firewall, "wall rejects");

    stage.hidden = Some(vec![own.into()]);
    let trace = stage.trace(INTERNET, server.id, 81);
    assert!(
        ["wall", "shut", "inward"].iter().all(|name| !json(&trace).contains(&format!("\"name\":\"{name}")))
    );
    let loss = assert_dropped(trace, Cause::Firewall, "another project's firewall group rejects");
    assert!(loss.commands.is_empty() && !loss.text.contains("shut"), "{loss:?}");
}

#[test]
fn a_forwarded_port_leads_to_its_guest_and_back() {
    let mut stage = Stage::new();
    let ([client, server, _], router) = (stage.guests.clone(), stage.router);
    let public = stage.estate.floating_ip(router, stage.outside, &server);
    let floating: Id<FloatingIp> = public.device_id.parse().unwrap();
    let fixed = stage.estate.model.get(floating).unwrap().target.unwrap().address;
    stage.change(floating, |it| it.target = None);
    stage.change(floating, |it| it.attached.set(Some(router)));
    stage.put(|id, key| PortForwarding {
        id,
        meta: named(""),
        key,
        floating,
        protocol: IpProtocol::Tcp,
        external: PortRange::one(2080),
        port: server.id,
        address: fixed,
        internal: PortRange::one(80),
    });
    let phrases = [&*format!(":2080 to {fixed}:80"), &format!("back from {fixed}:80")];
    for hidden in [None, Some(vec![])] {
        stage.hidden = hidden;
        assert_delivered(&stage.trace(INTERNET, address(&public), 2080), &phrases);
        assert_delivered(&stage.trace(client.id, address(&public), 2080), &phrases);
        assert_dropped(stage.trace(INTERNET, address(&public), 80), Cause::NoListener, "no port forwarding");
        let loss = stage.trace(INTERNET, server.id, 80).drop.unwrap();
        assert!(loss.advice.contains("forwards TCP port 2080 to 80") && loss.commands.is_empty(), "{loss:?}");
    }
}

struct Balancer {
    id: Id<LoadBalancer>,
    port: Port,
    listener: Id<Listener>,
    members: [Id<Member>; 2],
}

/// `lb`, whose TCP port 80 leads to port 8080 of the last two guests.
fn balancer(stage: &mut Stage) -> Balancer {
    let (port, inside) = (stage.estate.port(stage.inside, "Octavia", String::new()), stage.inside);
    let (admin_state_up, protocol) = (true, BalancedProtocol::Tcp);
    let balancer = stage.put(|id, key| LoadBalancer {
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
    stage.attach(port.id, balancer);
    let (meta, algorithm) = (named("farm"), Algorithm::RoundRobin);
    let pool = stage.put(|id, _| Pool {
        id,
        meta,
        balancer,
        admin_state_up,
        protocol,
        algorithm,
        persistence: None,
    });
    let listener = stage.put(|id, key| Listener {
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
        let (address, port, weight, backup) = (address(&stage.guests[guest]), 8080, 1, false);
        let sample = Member { admin_state_up, is_healthy: None, ..sample() };
        stage.put(|id, _| Member { id, balancer, pool, address, port, weight, backup, ..sample })
    });
    Balancer { id: balancer, port, listener, members }
}

#[test]
fn a_balancer_is_followed_to_its_first_member_and_back() {
    let mut stage = Stage::new();
    let (Balancer { port, members, .. }, [client, member, _]) = (balancer(&mut stage), stage.guests.clone());
    let public = stage.estate.floating_ip(stage.router, stage.outside, &port);
    let phrases =
        ["listener www of load balancer lb picks member", "lb changes the source back", "only the first"];
    for hidden in [Some(vec![]), None] {
        stage.hidden = hidden;
        assert_delivered(&stage.trace(client.id, "lb", 80), &phrases);
        assert_delivered(&stage.trace(INTERNET, address(&public), 80), &phrases);
        assert_delivered(&stage.trace(client.id, address(&public), 80), &phrases);
    }
    stage.change(members[1], |it| it.weight = 0);
    let trace = stage.trace(member.id, address(&port), 80);
    assert_delivered(&trace, &["the member is the sender"]);
    assert_eq!(trace.caveats, [""; 0]);
}

#[test]
fn a_balancer_says_what_it_lacks() {
    let mut stage = Stage::new();
    let (Balancer { id, listener, members, .. }, client) = (balancer(&mut stage), stage.guests[0].id);
    let loss =
        assert_dropped(stage.trace(client, "lb", 81), Cause::NoListener, "no listener for TCP port 81");
    assert_eq!(
        loss.commands,
        ["openstack loadbalancer listener create --protocol TCP --protocol-port 81 lb"]
    );
    stage.change(members[0], |it| it.admin_state_up = false);
    stage.change(members[1], |it| it.is_healthy = Some(false));
    assert_dropped(stage.trace(client, "lb", 80), Cause::NoMember, "1 disabled and 1 unhealthy");
    stage.change(listener, |it| it.default_pool = None);
    assert_dropped(stage.trace(client, "lb", 80), Cause::NoMember, "has no pool");
    stage.change(listener, |it| it.allowed_cidrs = Some(vec!["192.0.2.0/24".parse().unwrap()]));
    assert_dropped(stage.trace(client, "lb", 80), Cause::NoListener, "takes no connection from");
    stage.change(id, |it| it.admin_state_up = false);
    assert_dropped(stage.trace(client, "lb", 80), Cause::NoListener, "load balancer lb is disabled");
}

#[test]
fn a_tenant_learns_nothing_of_a_strangers_balancer_or_of_a_member_that_is_a_strangers() {
    let mut stage = Stage::new();
    let (Balancer { id, port, .. }, [client, one, other]) = (balancer(&mut stage), stage.guests.clone());
    stage.hidden = Some(vec![one.id.into(), other.id.into()]);
    let trace = stage.trace(client.id, "lb", 80);
    assert_delivered(&trace, &["leaves your project"]);
    assert!([one.id, other.id].iter().all(|id| !json(&trace).contains(&id.to_string())), "{trace:#?}");

    stage.hidden = Some(vec![id.into(), port.id.into()]);
    for to in [80, 81] {
        let trace = stage.trace(client.id, address(&port), to);
        assert_delivered(&trace, &["leaves your project"]);
        assert!(!json(&trace).contains("balancer"), "{trace:#?}");
    }
}

#[test]
fn a_trace_ends_at_haproxy_if_that_listens() {
    let mut stage = Stage::new();
    let (Balancer { id, port, listener, .. }, client) = (balancer(&mut stage), stage.guests[0].id);
    stage.change(listener, |it| it.protocol = BalancedProtocol::Http);
    let haproxy = stage.appliance(id.into(), HAPROXY, stage.inside, &format!("{}/32", address(&port)));
    for hidden in [None, Some(vec![haproxy.id.into()])] {
        stage.hidden = hidden;
        let trace = stage.trace(client, "lb", 80);
        assert_delivered(&trace, &["the HAProxy of load balancer lb receives", "The trace ends at"]);
        assert!(trace.reply.is_empty());
        assert_dropped(stage.trace(client, "lb", 81), Cause::NoListener, "no listener for TCP port 81");
    }
    stage.change(haproxy.id, |it| it.binding.node_binding = None);
    assert_dropped(stage.trace(client, "lb", 80), Cause::NoAppliance, "no node runs the HAProxy");
}

#[test]
fn a_vpn_is_followed_to_strongswan_and_from_it() {
    const FAR: &str = "172.16.0.1";
    let mut stage = Stage::new();
    let (guest, router, transit) = (stage.guests[0].id, stage.router, stage.estate.overlay(false));
    stage.change(transit.subnet, |it| it.cidr = "169.254.0.0/24".parse().unwrap());
    stage.estate.interface(router, transit);
    let gateway = address(stage.interface(transit));
    stage.change(transit.subnet, |it| it.gateway_ip = Some(gateway));
    let strongswan = stage.appliance(router.into(), STRONGSWAN, transit, "0.0.0.0/0");
    let service =
        stage.put(|id, _| VpnService { id, meta: named(""), admin_state_up: true, router, subnet: None });
    let (meta, subnets) = (named("branch"), vec![stage.inside.subnet]);
    let mut sample = SiteConnection { admin_state_up: true, is_up: false, ..sample() };
    (sample.peer.prefixes, sample.peer.psk.0) = (vec!["172.16.0.0/24".parse().unwrap()], "Swordfish".into());
    stage.put(|id, key| SiteConnection { id, key, meta, service, router, subnets, ..sample });

    let phrases =
        ["to encrypt for VPN connection branch", "The trace ends at the strongSwan", "as it is down"];
    for hidden in [None, Some(vec![strongswan.id.into(), transit.id.into()])] {
        stage.hidden = hidden;
        for trace in [stage.trace(guest, FAR, 80), stage.trace(FAR, guest, 80)] {
            assert_delivered(&trace, &phrases);
            let told = json(&trace);
            assert_eq!(told.contains(&strongswan.id.to_string()), stage.hidden.is_none());
            assert!(!told.contains("Swordfish") && !told.contains("another project"), "{trace:#?}");
        }
    }
}
