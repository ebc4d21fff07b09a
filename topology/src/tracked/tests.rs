use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{Claim, Id, Link, Meta, Model, Record, Space, standard_record};

const THINGS: u8 = 4;
const NUMBERS: Space = Space::global("number");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Thing {
    id: Id<Thing>,
    meta: Meta,
    parent: Id<Thing>,
    number: u8,
}

impl Record for Thing {
    standard_record!(200, "thing");

    fn links(&self) -> Vec<Link> {
        vec![self.parent.into()]
    }

    fn claims(&self) -> Vec<Claim> {
        vec![NUMBERS.claim(self.number)]
    }
}

fn id(number: u8) -> Id<Thing> {
    Id::new(uuid::Uuid::from_u128(number.into()))
}

fn thing(own: u8, parent: u8, number: u8, project: u8) -> Thing {
    Thing {
        id: id(own),
        meta: Meta { project_id: project.to_string(), ..Meta::default() },
        parent: id(parent),
        number,
    }
}

type Query = fn(&View, u8) -> String;

const QUERIES: [Query; 13] = [
    |view, n| format!("{:?}", view.get(id(n))),
    |view, n| format!("{:?}", view.get(id(n)).and_then(|it| view.get(it.parent))),
    |view, n| format!("{:?}", view.referrers::<Thing>(id(n))),
    |view, n| format!("{:?}", view.first_referrer::<Thing>(id(n))),
    |view, _| format!("{:?}", Vec::from_iter(view.all::<Thing>())),
    |view, n| view.with_model(|it| format!("{:?}", it.get(id(n)))),
    |view, n| view.with_model(|it| format!("{:?}", Vec::from_iter(it.referrers::<Thing>(id(n))))),
    |view, n| view.with_model(|it| format!("{:?}", Vec::from_iter(it.any_referrers(id(n).into())))),
    |view, _| view.with_model(|it| format!("{:?}", Vec::from_iter(it.iter()))),
    |view, _| view.with_model(|it| format!("{:?}", Vec::from_iter(it.all::<Thing>()))),
    |view, n| view.with_model(|it| format!("{:?}", it.holder(NUMBERS.claim(n)))),
    |view, n| view.with_model(|it| format!("{:?}", it.first_free(NUMBERS, n.into()..=9))),
    |view, n| view.with_model(|it| format!("{:?}", it.owned_by(Thing::KIND, &n.to_string()))),
];

#[derive(Clone, Debug)]
enum Step {
    Put {
        own: u8,
        parent: u8,
        number: u8,
        project: u8,
    },
    Remove(u8),
    /// Changes a value outside the model.
    Increment(u8),
    AddKey(usize, u8),
    RemoveKey(usize, u8),
    Refresh,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || (0..QUERIES.len(), 0..THINGS);
    prop_oneof![
        3 => Just(Step::Refresh),
        4 => (0..THINGS, 0..THINGS, 0..THINGS + 2, 0..2u8)
            .prop_map(|(own, parent, number, project)| Step::Put { own, parent, number, project }),
        1 => (0..THINGS).prop_map(Step::Remove),
        1 => (0..THINGS).prop_map(Step::Increment),
        3 => key().prop_map(|(query, n)| Step::AddKey(query, n)),
        1 => key().prop_map(|(query, n)| Step::RemoveKey(query, n)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn derived_values_equal_those_computed_from_nothing(steps in prop::collection::vec(step(), 0..80)) {
        let (mut model, mut refreshed, mut outside) = (Model::default(), Model::default(), [0; THINGS as usize]);
        let (mut derived, mut keys, mut mirror) = (Derived::default(), BTreeSet::new(), BTreeMap::new());
        for step in steps.into_iter().chain([Step::Refresh]) {
            match step {
                Step::Put { own, parent, number, project } => _ = model.put(thing(own, parent, number, project)),
                Step::Remove(own) => drop(model.remove(id(own))),
                Step::Increment(n) => {
                    outside[usize::from(n)] += 1;
                    derived.invalidate_external(n);
                }
                Step::AddKey(query, n) => {
                    keys.insert((query, n));
                    derived.mark_stale((query, n));
                }
                Step::RemoveKey(query, n) => {
                    keys.remove(&(query, n));
                    prop_assert_eq!(derived.remove(&(query, n)), mirror.remove(&(query, n)));
                }
                Step::Refresh => {
                    let compute = |view: &View, &(query, n): &(usize, u8)| {
                        view.note(n);
                        (QUERIES[query](view, n), outside[usize::from(n)])
                    };
                    derived.invalidate(&Changes::between(&refreshed, &model));
                    for Update { key, before, after } in derived.refresh(&model, |view, key| Some(compute(view, key))) {
                        prop_assert_ne!(&before, &after);
                        prop_assert_eq!(mirror.insert(key, after.unwrap()), before);
                    }
                    refreshed = model.clone();
                    let fresh = BTreeMap::from_iter(keys.iter().map(|key| (*key, compute(&View::new(&model), key))));
                    prop_assert_eq!(&mirror, &fresh);
                    prop_assert_eq!(BTreeMap::from_iter(derived.iter().map(|(key, it)| (*key, it.clone()))), fresh);
                }
            }
        }
    }
}

#[test]
fn only_the_readers_of_a_change_are_recomputed_and_a_removed_key_is_not() {
    let (mut model, mut derived) = (Model::default(), Derived::default());
    for own in 0..THINGS {
        model.put(thing(own, 0, own, 0)).unwrap();
        derived.mark_stale(own);
    }
    let mut recomputed_after = |change: &dyn Fn(&mut Model)| {
        let (older, mut recomputed) = (model.clone(), Vec::new());
        change(&mut model);
        derived.invalidate(&Changes::between(&older, &model));
        derived.refresh(&model, |view, &own| {
            recomputed.push(own);
            view.get(id(own)).map(|it| it.number)
        });
        recomputed
    };
    assert_eq!(recomputed_after(&|_| {}), [0, 1, 2, 3]);
    assert_eq!(recomputed_after(&|model| model.put(thing(1, 0, 9, 0)).unwrap()), [1]);
    assert_eq!(recomputed_after(&|model| drop(model.remove(id(2)))), [2]);
    assert_eq!(recomputed_after(&|model| model.put(thing(2, 0, 2, 0)).unwrap()), [0; 0]);
}
