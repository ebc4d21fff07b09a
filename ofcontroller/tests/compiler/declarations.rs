//! The declarations of the core and the features do not clash, and their flows keep to them.

use std::collections::BTreeSet;

use deuteron_ofcontroller::compiler::{Compiler, Item, Rules};
use deuteron_ofcontroller::feature::{Feature, FeatureSet};
use deuteron_ofcontroller::pipeline::layout::{Bits, BitsKind, Hook, IdRange, Named, Stage};
use deuteron_ofcontroller::pipeline::{self, Declarations, Layout, Table, register, stages};
use deuteron_ofcontroller::{FEATURES, features};
use deuteron_openflow::{Action, Field, Flow, Match, Subfield};
use deuteron_protocol::Bridge;
use deuteron_topology::Settings;

use crate::cloud::{Cloud, bridges};

#[test]
fn the_built_in_features_do_not_clash() {
    assert_eq!(Vec::from_iter(FEATURES.clashes().iter().map(ToString::to_string)), [""; 0]);
}

fn one<T>(item: T) -> &'static [T] {
    vec![item].leak()
}

fn named(number: u8, name: &'static str) -> &'static [Named] {
    one(Named { number, name, purpose: "" })
}

fn bits(bits: Subfield, kind: BitsKind) -> &'static [Bits] {
    one(Bits { name: "NEW", bits, purpose: "", kind })
}

fn hook(name: &'static str, stage: Stage, first_rank: u16, last_rank: u16) -> Hook {
    Hook { name, purpose: "", stage, first_rank, last_rank }
}

/// The clashes of the core with one feature.
fn clashes(declare: impl FnOnce(&mut Declarations)) -> Vec<String> {
    let mut declared = Declarations::default();
    declare(&mut declared);
    let layout = Layout { owners: vec![("core", pipeline::declarations()), ("new", declared)] };
    layout.clashes().iter().map(ToString::to_string).collect()
}

#[test]
fn a_number_or_a_name_that_is_taken_is_a_clash() {
    assert_eq!(clashes(|it| it.tables = named(200, "New")), [""; 0]);
    assert_eq!(clashes(|it| it.tables = named(42, "New")), ["the tables core::Route and new::New overlap"]);
    assert_eq!(
        clashes(|it| it.tables = named(200, "Route")),
        ["the tables core::Route and new::Route have the same name"]
    );
    assert_eq!(
        clashes(|it| it.tunnel_tables = named(10, "New")),
        ["the tables of br-tun core::Locate and new::New overlap"]
    );
    assert_eq!(
        clashes(|it| it.physical_tables = named(2, "New")),
        ["the tables of physical bridges core::Output and new::New overlap"]
    );
    assert_eq!(
        clashes(|it| it.drop_reasons = named(8, "New")),
        ["the drop reasons core::NoRule and new::New overlap"]
    );
    assert_eq!(
        clashes(|it| it.punt_reasons = named(1, "New")),
        ["the punt reasons core::Dhcp4 and new::New overlap"]
    );
}

#[test]
fn a_bit_that_is_taken_is_a_clash_even_under_another_register() {
    let field = |field, offset| bits(Subfield::bit(field, offset), BitsKind::Field);
    assert_eq!(clashes(|it| it.bits = field(Field::Reg0, 14)), [""; 0]);
    assert_eq!(clashes(|it| it.bits = field(Field::Reg4, 16)), [""; 0]);
    assert_eq!(
        clashes(|it| it.bits = field(Field::Reg4, 15)),
        ["the register bits core::MAC and new::NEW overlap"]
    );
    assert_eq!(
        clashes(|it| it.bits = field(Field::Xreg0, 32)),
        ["the register bits core::REMOTE and new::NEW overlap"]
    );
    assert_eq!(
        clashes(|it| it.tunnel_bits = field(Field::Reg0, 2)),
        ["the register bits of br-tun core::IS_GATEWAY and new::NEW overlap"]
    );
    assert_eq!(
        clashes(|it| it.mark_bits = field(Field::PktMark, 20)),
        ["the bits of the mark core::MARKED_ROUTER and new::NEW overlap"]
    );
    let overlay = |field| bits(Subfield::whole(field), BitsKind::Overlay);
    assert_eq!(clashes(|it| it.bits = overlay(Field::Reg9)), [""; 0]);
    assert_eq!(clashes(|it| it.bits = overlay(Field::Reg4)), ["the overlay new::NEW is not within a field"]);
}

#[test]
fn an_id_that_is_taken_is_a_clash() {
    let id = |id| vec![IdRange::block(id, 0, "New.")];
    assert_eq!(clashes(|it| it.meters = id(0x4000)), [""; 0]);
    assert_eq!(clashes(|it| it.meters = id(0x3fff)), ["the meters core::0x1 and new::0x3fff overlap"]);
    assert_eq!(
        clashes(|it| it.groups = id(0xffff_fe00)),
        ["the groups core::0xfffffe00 and new::0xfffffe00 overlap"]
    );
}

#[test]
fn stages_and_hooks_must_have_places_of_their_own() {
    let stage = stages::ACL_DROP;
    let two = |rank| vec![hook("ONE", stage, 0, 3), hook("TWO", stage, rank, 8)].leak();
    assert_eq!(clashes(|it| it.hooks = two(4)), [""; 0]);
    assert_eq!(clashes(|it| it.hooks = two(3)), ["the hooks new::ONE and new::TWO overlap"]);
    let stray = ["the hook new::NEW is not within a declared stage"];
    assert_eq!(clashes(|it| it.hooks = one(hook("NEW", stage, 9, 9))), stray);
    let new = Stage { name: "NEW", ..stage };
    assert_eq!(clashes(|it| it.hooks = one(hook("NEW", new, 0, 0))), stray);
    assert_eq!(clashes(|it| it.stages = one(new)), ["the stages core::ACL_DROP and new::NEW overlap"]);
    assert_eq!(
        clashes(|it| it.stages = one(Stage { table: 200, ..new })),
        ["the stage new::NEW is in no declared table"]
    );
}

#[test]
fn a_seventh_recirculation_is_a_clash() {
    assert_eq!(clashes(|it| it.recirculations = 2), [""; 0]);
    assert_eq!(
        clashes(|it| it.recirculations = 3),
        ["the longest path has 7 recirculations, and the userspace datapath allows 6"]
    );
}

#[test]
fn a_punt_reason_without_a_handler_is_a_clash() {
    struct Unhandled;
    impl Feature for Unhandled {
        fn name(&self) -> &'static str {
            "new"
        }

        fn declarations(&self) -> Declarations {
            Declarations { punt_reasons: named(200, "New"), ..Declarations::default() }
        }

        fn add_rules(&self, _: &mut Rules) {}
    }
    assert_eq!(FeatureSet::new(&[&Unhandled]).clashes(), [pipeline::layout::Clash::Handlers("new")]);
}

/// What these rules put on br-int, in clouds that use every feature.
fn items_of(rules: impl Fn() -> Rules) -> BTreeSet<Item> {
    let mut items = BTreeSet::new();
    for seed in 0..4 {
        let (mut cloud, mut compiler) = (Cloud::orderly(seed), Compiler::new(rules(), Settings::default()));
        compiler.set_model(cloud.model.clone());
        cloud
            .port_maps
            .iter()
            .for_each(|(bridge, ports)| compiler.set_port_map(bridge.clone(), ports.clone()));
        for _ in 0..5 {
            compiler.compile();
            for bridge in bridges().filter(|bridge| bridge.1 == Bridge::Integration) {
                items.extend(compiler.program(&bridge).items().cloned());
            }
            (0..40).for_each(|_| cloud.change_feature());
            (0..20).for_each(|_| drop(cloud.change()));
            compiler.set_model(cloud.model.clone());
        }
    }
    items
}

/// The register bits that a flow matches or sets, and that nobody has declared.
fn undeclared_bits(flow: &Flow) -> Vec<Field> {
    let fields = FEATURES.layout.bits(&Bridge::Integration).filter(|it| it.kind == BitsKind::Field);
    let declared = fields.fold(Match::new(), |all, it| all.bits(it.bits, 0u8));
    let set = flow.actions.iter().filter_map(|action| match *action {
        Action::SetField { field, value: 1.., mask } if mask.count_ones() == 1 => Some((field, mask)),
        _ => None,
    });
    let used = flow.matches.entries().iter().map(|entry| (entry.field, entry.mask)).chain(set);
    let is_register =
        |field| field == register::NETWORK.field || (Field::Reg0..=Field::Reg15).contains(&field);
    let is_undeclared = |field, mask: u128| mask & !declared.entry(field).map_or(0, |it| it.mask) != 0;
    used.filter(|&(field, mask)| is_register(field) && is_undeclared(field, mask)).map(|it| it.0).collect()
}

fn assert_keeps_to(owner: &str, declared: &Declarations, items: &BTreeSet<Item>) {
    assert!(!items.is_empty(), "the random clouds must use {owner}");
    for item in items {
        let is_declared = match item {
            Item::Meter(meter) => declared.meters.iter().any(|range| range.contains(meter.id)),
            Item::Group(group) => declared.groups.iter().any(|range| range.contains(group.id)),
            Item::Flow(flow) => {
                let flow = flow.decode();
                assert_eq!(undeclared_bits(&flow), [], "{owner} uses undeclared bits in {item}");

                if FEATURES.layout.declared(|all| all.stages).any(|(_, stage)| stage.contains(&flow)) {
                    declared.hooks.iter().any(|hook| hook.owns(&flow))
                } else {
                    // The core's functions write into the core's tables for a feature.
                    Table::from_number(flow.table).is_some()
                        || declared.tables.iter().any(|it| it.number == flow.table)
                }
            }
        };
        assert!(is_declared, "{owner} has not declared the place of {item}");
    }
}

#[test]
fn the_core_leaves_its_stages_free_and_keeps_to_its_declarations() {
    assert_keeps_to("the core", &pipeline::declarations(), &items_of(|| FeatureSet::new(&[]).rules()));
}

#[test]
fn each_feature_keeps_to_its_declarations() {
    for feature in features::ALL {
        let rules = || {
            let mut rules = Rules::default();
            feature.add_rules(&mut rules);
            rules
        };
        assert_keeps_to(feature.name(), &feature.declarations(), &items_of(rules));
    }
}
