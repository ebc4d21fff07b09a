//! Random packets through random clouds: real Open vSwitch must agree with a small model, and `trace`
//! with both.
//!
//! A failure does not shrink, as it would with `proptest`: each attempt would need a new lab and a minute.

mod cloud;
mod coverage;
mod deployment;
mod endpoints;
mod feature;
mod features;
mod frames;
mod generator;
mod live;
mod model;
mod prober;
mod requests;
mod tracer;

use cloud::{Cloud, Host, Packet, Station, Transport};
use coverage::Uncovered;
use deployment::Deployment;
use deuteron_lab::Datapath;
use deuteron_tests::Lab;
use generator::Generator;
use model::{DropReason, Model};
use prober::{Probe, Prober};
use tracer::Tracer;

const SEEDS_VARIABLE: &str = "DEUTERON_SEEDS";
const ROUNDS_VARIABLE: &str = "DEUTERON_ROUNDS";
const LIVE_TRACES_VARIABLE: &str = "DEUTERON_LIVE_TRACES";
const LIVE_TRACES_PER_ROUND: usize = 6;
const FIRST_CHANGES: usize = 350;
/// A run has further rounds until it has covered every case.
const ROUNDS: usize = 8;
const CHANGES_PER_ROUND: usize = 50;
const CONNECTIONS_PER_ROUND: usize = 500;
/// How many more a round may draw, in search of the cases that are not covered yet.
const DRAWS_PER_ROUND: usize = 2_000;
/// Only a case that the generator cannot make at all takes this many tries.
const MAX_TRIES: usize = 1_000;

fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is no number"))
}

/// From a list such as `1,5-9`.
fn seeds(default: &str) -> Vec<usize> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        number(first)..=number(last)
    };
    let seeds = Vec::from_iter(
        std::env::var(SEEDS_VARIABLE).as_deref().unwrap_or(default).split(',').flat_map(range),
    );
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} names no seed");
    seeds
}

#[test]
fn the_switches_agree_with_the_model() {
    let rounds = std::env::var(ROUNDS_VARIABLE).map_or(ROUNDS, |text| number(&text));
    for seed in seeds("1") {
        println!("{SEEDS_VARIABLE}={seed}");
        let lab = Lab::up("--nodes 3 --compute-only 1");
        outlast_a_round(&lab);
        let mut generator = Generator::new(seed as u64);
        let deployment = Deployment::new(&lab, generator.bare_cloud());
        let prober = Prober::new(&deployment);
        run(generator, rounds, &mut Switches { seed, deployment, prober, tracer: Tracer::default() });
    }
}

#[test]
fn every_seed_covers_every_case() {
    for seed in seeds("1-10") {
        let mut generator = Generator::new(seed as u64);
        let mut cloud = generator.bare_cloud();
        println!("seed {seed} takes {} rounds", run(generator, 1, &mut cloud));
    }
}

/// Where a run takes place.
trait Subject {
    fn cloud(&self) -> &Cloud;
    fn change(&mut self, change: impl FnOnce(&mut Cloud));
    fn begin_round(&mut self) {}
    fn settle(&self) {}
    fn check(&mut self, _what: &str, _probes: Vec<Probe>) {}
    fn trace_live(&self, _what: &str) {}
}

impl Subject for Cloud {
    fn cloud(&self) -> &Cloud {
        self
    }

    fn change(&mut self, change: impl FnOnce(&mut Cloud)) {
        change(self);
    }
}

struct Switches<'a> {
    seed: usize,
    deployment: Deployment<'a>,
    prober: Prober,
    tracer: Tracer,
}

impl Subject for Switches<'_> {
    fn cloud(&self) -> &Cloud {
        &self.deployment.cloud
    }

    fn change(&mut self, change: impl FnOnce(&mut Cloud)) {
        self.deployment.change(change);
        self.prober.endpoints.follow(&self.deployment);
    }

    fn begin_round(&mut self) {
        self.settle();
        self.prober.begin_round(&self.deployment);
        self.tracer = Tracer::default();
    }

    fn settle(&self) {
        self.deployment.settle();
    }

    fn check(&mut self, what: &str, probes: Vec<Probe>) {
        let Self { seed, deployment, prober, tracer } = self;
        let first = prober.probes.len();
        let mut found = prober.check(deployment, probes);
        if found.is_empty() {
            found = tracer.check(deployment, prober, &prober.probes[first..]);
        }
        assert!(
            found.is_empty(),
            "{SEEDS_VARIABLE}={seed}, {what}: {} disagree\n{}\n\n{}",
            found.len(),
            found[..found.len().min(10)].join("\n"),
            deployment.cloud.describe()
        );
        println!("{what}: {} packets so far agree", prober.probes.len());
    }

    fn trace_live(&self, what: &str) {
        let count = std::env::var(LIVE_TRACES_VARIABLE).map_or(LIVE_TRACES_PER_ROUND, |text| number(&text));
        let found = live::check(&self.deployment, &self.prober.probes, count).join("\n");
        assert!(
            found.is_empty(),
            "{SEEDS_VARIABLE}={}, {what}:\n{found}\n\n{}",
            self.seed,
            self.cloud().describe()
        );
    }
}

/// Returns how many rounds it took.
fn run(mut generator: Generator, min_rounds: usize, subject: &mut impl Subject) -> usize {
    let mut uncovered = Uncovered::all(subject.cloud());
    let mut round = 0;
    while round < min_rounds || !uncovered.is_empty() {
        let changes = if round == 0 { FIRST_CHANGES } else { CHANGES_PER_ROUND };
        let (mut changer, rare) = plan_round(&mut generator, subject.cloud(), changes, &uncovered);
        (0..changes).for_each(|_| subject.change(|cloud| changer.change(cloud)));
        subject.begin_round();
        let (mut model, cloud) = (Model::default(), subject.cloud());
        let packets = std::iter::repeat_with(|| generator.packet(cloud)).flatten();
        let mut firsts: Vec<_> =
            packets.filter_map(|it| predict(&mut model, cloud, it)).take(CONNECTIONS_PER_ROUND).collect();
        firsts.extend(rare.into_iter().filter_map(|it| predict(&mut model, cloud, it)));
        let answers: Vec<_> = firsts.iter().filter_map(|probe| answer(cloud, probe)).collect();
        let predicted: Vec<_> = answers.iter().filter_map(|&it| predict(&mut model, cloud, it)).collect();
        firsts.iter().chain(&predicted).for_each(|probe| _ = uncovered.count(probe));
        subject.check(&format!("round {round}, first packets"), firsts);
        subject.check(&format!("round {round}, answers"), predicted);

        for _ in 0..CHANGES_PER_ROUND / 2 {
            subject.change(|cloud| generator.change_policy(cloud));
        }
        subject.settle();
        let again = answers.iter().filter(|it| matches!(it.flow.transport, Transport::Udp { .. }));
        let again: Vec<_> = again.filter_map(|&it| predict(&mut model, subject.cloud(), it)).collect();
        again.iter().for_each(|probe| _ = uncovered.count(probe));
        subject.check(&format!("round {round}, answers after a change of rules"), again);
        subject.trace_live(&format!("round {round}, live traces"));
        round += 1;
    }
    round
}

/// Tries series of changes on the model alone, until one allows a case that is not covered yet. Returns
/// the generator that makes those changes, and the packets for such cases. So every seed's run comes to an end.
fn plan_round(
    generator: &mut Generator,
    cloud: &Cloud,
    changes: usize,
    uncovered: &Uncovered,
) -> (Generator, Vec<Packet>) {
    for _ in 0..MAX_TRIES {
        let changer = generator.fork();
        let (mut rehearsal, mut changed) = (changer.clone(), cloud.clone());
        (0..changes).for_each(|_| rehearsal.change(&mut changed));
        let rare = rare_packets(generator, &changed, uncovered.clone());
        if uncovered.is_empty() || !rare.is_empty() {
            return (changer, rare);
        }
    }
    panic!("the generator makes no packets for {uncovered:?}");
}

fn predict(model: &mut Model, cloud: &Cloud, packet: Packet) -> Option<Probe> {
    Some(Probe::new(packet, model.send(cloud, packet)))
        .filter(|it| it.verdict.delivery != Err(DropReason::Unspecified))
}

/// Draws on, and keeps the packets that are of a case that is not covered yet, or whose answers are.
fn rare_packets(generator: &mut Generator, cloud: &Cloud, mut uncovered: Uncovered) -> Vec<Packet> {
    let mut kept = Vec::new();
    for _ in 0..DRAWS_PER_ROUND {
        if uncovered.is_empty() {
            break;
        }
        kept.extend(generator.packet_if(cloud, |packet| {
            let mut model = Model::default();
            let Some(first) = predict(&mut model, cloud, packet) else { return false };
            let reply = answer(cloud, &first).and_then(|it| predict(&mut model, cloud, it));
            uncovered.count(&first) | reply.is_some_and(|it| uncovered.count(&it))
        }));
    }
    kept
}

/// The kernel forgets an unanswered datagram after 30 s, and on an emulated machine a round takes longer.
fn outlast_a_round(lab: &Lab) {
    for node in lab.parts.nodes().iter().filter(|_| lab.parts.datapath() == Datapath::Kernel) {
        for timeout in ["udp_timeout", "icmp_timeout", "icmpv6_timeout"] {
            lab.exec(&node.name, &format!("echo 600 >/proc/sys/net/netfilter/nf_conntrack_{timeout}"));
        }
    }
}

/// What the first receiver of a packet sends back.
fn answer(cloud: &Cloud, probe: &Probe) -> Option<Packet> {
    let &(host, heard) = probe.due().first()?;
    let flow = heard.answer()?;
    let Host::Port(port) = host else { return Packet::from_outside(cloud, probe.verdict.exit?, flow) };
    let is_spare = flow.source == cloud.spare_ip(port, flow.family());
    Packet::from_guest(cloud, if is_spare { Station::spare(port) } else { Station::own(port) }, flow)
}
