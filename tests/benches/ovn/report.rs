//! The figures of all rounds, and their ratios beside the targets.

use std::time::Duration;

use deuteron_tests::measure::{Samples, Scoreboard, Target};

use crate::floor::Floor;
use crate::round::{Cost, Round};

/// How many times less than OVN Deuteron must need.
pub struct Targets {
    pub release: &'static str,
    cold: f64,
    port: f64,
    rule: f64,
    resources: f64,
    flows: f64,
}

impl Targets {
    /// Any release after 23.03 is held to the newer column.
    pub fn against(version: &str) -> Self {
        if version < "23.04" {
            Self { release: "23.03", cold: 8.0, port: 100.0, rule: 50.0, resources: 10.0, flows: 3.0 }
        } else {
            Self { release: "26.03", cold: 10.0, port: 30.0, rule: 13.0, resources: 12.0, flows: 4.0 }
        }
    }
}

/// Something to read from a round, of which less is better.
struct Figure {
    what: &'static str,
    unit: &'static str,
    read: fn(&Round) -> f64,
    target: Option<fn(&Targets) -> f64>,
}

fn median_wall(costs: &[Cost]) -> f64 {
    Samples::from_iter(costs.iter().map(|cost| cost.wall)).median()
}

/// In milliseconds. Some kernels count CPU time in ticks longer than a change, so a median could be zero.
fn mean(costs: &[Cost], part: fn(&Cost) -> Duration) -> f64 {
    costs.iter().map(part).sum::<Duration>().as_secs_f64() * 1e3 / costs.len() as f64
}

fn figures() -> Vec<Figure> {
    let judged = |what, unit, read, target| Figure { what, unit, read, target: Some(target) };
    let noted = |what, unit, read| Figure { what, unit, read, target: None };
    vec![
        judged("From nothing to every switch confirmed", "s", |it| it.cold.wall.as_secs_f64(), |it| it.cold),
        judged(
            "  control plane's CPU, with its start",
            "s",
            |it| it.cold.cpu.as_secs_f64(),
            |it| it.resources,
        ),
        noted("  switches' CPU", "s", |it| it.cold.switches_cpu.as_secs_f64()),
        judged("One port, median", "ms", |it| median_wall(&it.ports), |it| it.port),
        judged("  control plane's CPU, mean", "ms", |it| mean(&it.ports, |cost| cost.cpu), |it| it.resources),
        noted("  switches' CPU, mean", "ms", |it| mean(&it.ports, |cost| cost.switches_cpu)),
        judged("One rule, median", "ms", |it| median_wall(&it.rules), |it| it.rule),
        judged("  control plane's CPU, mean", "ms", |it| mean(&it.rules, |cost| cost.cpu), |it| it.resources),
        noted("  switches' CPU, mean", "ms", |it| mean(&it.rules, |cost| cost.switches_cpu)),
        noted("Control plane's CPU in all", "s", |it| (it.central.cpu + it.agents.cpu).as_secs_f64()),
        noted("  of which on the nodes", "s", |it| it.agents.cpu.as_secs_f64()),
        judged(
            "Control plane's memory",
            "MiB",
            |it| it.central.mebibytes + it.agents.mebibytes,
            |it| it.resources,
        ),
        noted("  of which on the nodes", "MiB", |it| it.agents.mebibytes),
        noted("Switches' memory", "MiB", |it| it.switches.mebibytes),
        judged("Flows on the fullest node", "flows", |it| it.flows as f64, |it| it.flows),
    ]
}

/// `theirs` is empty if Deuteron ran alone. Each ratio is of two rounds that ran back to back.
pub fn score(board: &mut Scoreboard, ours: &[Round], theirs: &[Round], targets: Option<&Targets>) {
    for Figure { what, unit, read, target } in figures() {
        let samples = |rounds: &[Round]| Samples::from_iter(rounds.iter().map(read));
        board.note(&format!("{what}, {unit}"), samples(ours));
        if theirs.is_empty() {
            continue;
        }
        board.note("      OVN", samples(theirs));
        let (label, ratios) =
            ("      OVN / Deuteron", theirs.iter().zip(ours).map(|(a, b)| read(a) / read(b)));
        match (target, targets) {
            (Some(target), Some(targets)) => board.check(label, ratios, Target::AtLeast(target(targets))),
            (Some(_), None) => board.note(label, Samples::from_iter(ratios)),
            (None, _) => {}
        }
    }
}

pub fn score_floor(board: &mut Scoreboard, ours: &[Round], floors: &[Floor]) {
    let mut note = |what, read: fn((&Round, &Floor)) -> f64| {
        board.note(what, Samples::from_iter(ours.iter().zip(floors).map(read)));
    };
    note("Floor: the same flows from files, s", |(_, floor)| floor.cold.wall.as_secs_f64());
    note("  switches' CPU, s", |(_, floor)| floor.cold.switches_cpu.as_secs_f64());
    note("  Deuteron from nothing / floor", |(round, floor)| {
        round.cold.wall.div_duration_f64(floor.cold.wall)
    });
    note("Floor: one more flow on every node, median, ms", |(_, floor)| median_wall(&floor.flows));
    note("  switches' CPU, mean, ms", |(_, floor)| mean(&floor.flows, |cost| cost.switches_cpu));
    note("  Deuteron's one rule / floor", |(round, floor)| {
        median_wall(&round.rules) / median_wall(&floor.flows)
    });
}
