//! What the API counts for a record is never less than what is compiled for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_ofcontroller::compiler::{Compiler, Cookie, Item};
use deuteron_topology::features::firewall::{FirewallPolicy, FirewallRule};
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::*;
use deuteron_topology::{KINDS, Kind};
use ipnet::IpNet;
use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::cloud::{Cloud, bridges, id};
use crate::fairness::owned_by;
use crate::from_nothing;
use crate::properties::{CloudChange, check, seed, steps};

/// On each node, all but those of the node itself and of its learned neighbours.
fn flows_by_node(compiler: &Compiler) -> Vec<usize> {
    let is_a_projects = |item: &&Item| {
        let Item::Flow(flow) = item else { return false };
        let kind = Cookie(flow.cookie()).record(compiler.model()).map(|record| record.kind);
        kind != Some(Node::KIND) && kind != Some(Neighbour::KIND)
    };
    let on_bridge = |bridge| compiler.program(&bridge).items().filter(is_a_projects).count();
    let nodes = BTreeSet::from_iter(bridges().map(|bridge| bridge.0));
    nodes.into_iter().map(|node| bridges().filter(|it| it.0 == node).map(on_bridge).sum()).collect()
}

fn stated(model: &Model) -> usize {
    let of_projects = model.iter().filter(|it| it.any_meta().is_some() && it.downcast::<Node>().is_none());
    of_projects.map(|record| record.any_flows().all()).sum()
}

/// No two are neighbours, so none merge.
fn scattered(rng: &mut StdRng, like: IpAddr) -> IpAddr {
    number_address(address_number(like) ^ rng.random_range(1..1 << 15) << 9, like)
}

fn range(rng: &mut StdRng) -> PortRange {
    PortRange { first: rng.random_range(0..100) * 2 + 1, last: rng.random_range(30_000..32_000) * 2 }
}

/// Makes what the record lists longer. `None` if it lists nothing.
fn enlarge(model: &mut Model, record: &Stored, rng: &mut StdRng) -> Option<()> {
    let (count, any) = (rng.random_range(20..100), IpAddr::from([11, 0, 0, 1]));
    let prefixes = |rng: &mut StdRng| Vec::from_iter((0..count).map(|_| IpNet::from(scattered(rng, any))));
    if let Some(mut port) = record.downcast::<Port>().cloned() {
        if port.security.enabled && rng.random_bool(0.4) {
            let pair =
                |(prefix, last)| AddressPair { prefix, is_bare: true, mac: Mac([2, 9, 0, 0, 0, last]) };
            port.security.address_pairs.extend(prefixes(rng).into_iter().zip(0..).map(pair));
        } else {
            let like = *port.fixed_ips.choose(rng)?;
            let fixed = |_| FixedIp { ip_address: scattered(rng, like.ip_address), ..like };
            port.fixed_ips.extend((0..count).map(fixed));
        }
        model.put(port).ok()
    } else if let Some(mut group) = record.downcast::<AddressGroup>().cloned() {
        group.addresses.extend(prefixes(rng));
        model.put(group).ok()
    } else if let Some(mut router) = record.downcast::<Router>().cloned() {
        for destination in prefixes(rng) {
            router
                .routes
                .extend([10, 11].map(|host| Route { destination, nexthop: [10, 0, 1, host].into() }));
        }
        model.put(router).ok()
    } else if let Some(mut listener) = record.downcast::<Listener>().cloned() {
        listener.allowed_cidrs.as_mut()?.extend(prefixes(rng));
        model.put(listener).ok()
    } else if let Some(forwarding) = record.downcast::<PortForwarding>().filter(|it| it.external.count() < 99)
    {
        let [external, internal] = [2001, 3003].map(|first| PortRange { first, last: first + 255 });
        model.put(PortForwarding { external, internal, ..forwarding.clone() }).ok()
    } else {
        let mut policy = record.downcast::<FirewallPolicy>()?.clone();
        let like = model.all::<FirewallRule>().next()?.clone();
        for _ in 0..8 {
            let (id, key) =
                (Id::new(uuid::Uuid::from_u128(rng.random())), Key(rng.random_range(999..999_999)));
            let (protocol, ports) = (Some(IpProtocol::Tcp), [Some(range(rng)), Some(PortRange::one(53))]);
            let [source_port, destination_port] = ports;
            let rule = FirewallRule { id, key, protocol, source_port, destination_port, ..like.clone() };
            model.put(FirewallRule { enabled: true, ..rule }).ok()?;
            policy.rules.push(id);
        }
        model.put(policy).ok()
    }
}

/// An orderly cloud has one in use only by chance.
fn use_an_address_group(model: &mut Model) {
    let addresses =
        AddressGroup { id: id(0), meta: Meta::default(), key: Key(1), addresses: Default::default() };
    let like = model.all::<SecurityRule>().next().unwrap().clone();
    for (number, group) in (200..).zip(Vec::from_iter(model.all::<SecurityGroup>().map(|it| it.id))) {
        let (key, remote) = (Key(number.into()), Remote::AddressGroup(addresses.id));
        model
            .put(SecurityRule { id: id(number), key, group, family: Family::V4, remote, ..like.clone() })
            .unwrap();
    }
    model.put(addresses).unwrap();
}

#[test]
fn no_node_gets_more_flows_than_were_counted_nor_gains_more_than_a_change_was_charged() {
    let grown = RefCell::new(BTreeSet::new());
    check(4, (seed(), steps(CloudChange::any(), 20)), |(seed, changes)| {
        let (mut cloud, mut rng) = (Cloud::orderly(seed), StdRng::seed_from_u64(seed));
        use_an_address_group(&mut cloud.model);
        changes.into_iter().for_each(|change| drop(change.apply(&mut cloud)));
        let (mut compiler, plain) = (from_nothing(&cloud), cloud.model.clone());
        let before = flows_by_node(&compiler);
        for record in plain.iter() {
            let mut model = plain.clone();
            if enlarge(&mut model, record, &mut rng).is_none() {
                continue;
            }
            compiler.set_model(model.clone());
            compiler.compile();
            let enlarged = model.stored(record.reference()).unwrap();
            let charged = enlarged.any_flows().all() - record.any_flows().all();
            for (after, before) in flows_by_node(&compiler).into_iter().zip(&before) {
                assert!(after <= stated(&model), "{after} flows, {} stated", stated(&model));
                assert!(after <= before + charged, "{before} became {after} for {charged}: {enlarged:?}");
                grown.borrow_mut().extend((after > *before).then_some(record.reference().kind));
            }
        }
    });
    assert_eq!(grown.take(), counted_kinds().collect(), "each kind that counts must have been tried");
}

#[test]
fn a_projects_running_count_equals_the_sum_over_its_records() {
    let (plain, has_counted) = (Cloud::orderly(1).model, Cell::new(false));
    let records = Vec::from_iter(plain.iter());
    let step = (0..records.len(), seed(), prop::sample::select(&["red", "blue"]), prop::bool::weighted(0.7));
    check(2, steps(step, 300), |steps| {
        let mut model = Model::default();
        for (index, seed, project, exists) in steps {
            let (record, mut enlarged) = (records[index], plain.clone());
            enlarge(&mut enlarged, record, &mut StdRng::seed_from_u64(seed));
            match exists {
                true => {
                    drop(model.put_stored(owned_by(enlarged.stored(record.reference()).unwrap(), project)))
                }
                false => drop(model.remove(record.reference())),
            }
            let sum = |kind| {
                let own = model.referrer_refs(kind, Link::project("red"));
                own.map(|it| model.stored(it).unwrap().any_flows().counted).sum::<usize>()
            };
            let expected = counted_kinds().map(|kind| (kind, sum(kind))).filter(|it| it.1 > 0);
            assert_eq!(model.flows_of("red"), expected.collect());
            has_counted.update(|it| it || !model.flows_of("red").is_empty());
        }
    });
    assert!(has_counted.get(), "no record counted for any flow");
}

fn counted_kinds() -> impl Iterator<Item = Kind> {
    KINDS.iter().copied().filter(|kind| kind.counted_flows.is_some())
}
