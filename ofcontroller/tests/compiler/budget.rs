//! What the API counts for a record is never less than what is compiled for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use deuteron_ofcontroller::compiler::{Compiler, Cookie, Item};
use deuteron_topology::*;
use deuteron_topology::{KINDS, Kind};
use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::cloud::enlarge::enlarge;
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
