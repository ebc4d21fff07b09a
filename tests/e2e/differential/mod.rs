//! Random packets through random clouds: real Open vSwitch must agree with a small model, and `trace`
//! with both.

mod cloud;
mod deployment;
mod endpoints;
mod generator;
mod model;
mod plugins;
mod prober;
mod tracer;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use cloud::{Cloud, Direction, Host, Packet, Station, Transport};
use deployment::Deployment;
use deuteron_lab::Datapath;
use deuteron_tests::Lab;
use generator::Generator;
use model::{Loss, Model, Step};
use prober::{Probe, Prober};
use tracer::Tracer;

const SEEDS_VARIABLE: &str = "DEUTERON_SEEDS";
const FIRST_CHANGES: usize = 350;
const ROUNDS: usize = 10;
const CHANGES_PER_ROUND: usize = 50;
const CONNECTIONS_PER_ROUND: usize = 500;
/// Of each kind, in a run.
const FEWEST_PACKETS: usize = 5;

#[test]
fn the_switches_agree_with_the_model() {
    for seed in std::env::var(SEEDS_VARIABLE).as_deref().unwrap_or("1").split(',') {
        run(seed.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} takes numbers, such as 1,2,3")));
    }
}

fn run(seed: u64) {
    println!("{SEEDS_VARIABLE}={seed}");
    let lab = Lab::up("--nodes 3 --compute-only 1");
    outlast_a_round(&lab);
    let mut generator = Generator::new(seed);
    let mut deployment = Deployment::new(&lab, generator.bare_cloud());
    let mut prober = Prober::new(&deployment);
    for round in 0..ROUNDS {
        for _ in 0..if round == 0 { FIRST_CHANGES } else { CHANGES_PER_ROUND } {
            deployment.change(|cloud| generator.change(cloud));
            prober.endpoints.follow(&deployment);
        }
        deployment.settle();
        prober.begin_round(&deployment);
        let (mut model, mut tracer) = (Model::default(), Tracer::default());
        let mut judge = |cloud: &Cloud, packet| {
            Some(Probe::new(packet, model.send(cloud, packet)))
                .filter(|it| it.verdict.fate != Err(Loss::Unspecified))
        };
        let mut check = |deployment: &Deployment, what: &str, probes| {
            let first = prober.probes.len();
            let mut found = prober.check(deployment, probes);
            if found.is_empty() {
                found = tracer.check(deployment, &prober, &prober.probes[first..]);
            }
            assert!(
                found.is_empty(),
                "{SEEDS_VARIABLE}={seed}, round {round}, {what}: {} disagree\n{}\n\n{}",
                found.len(),
                found[..found.len().min(10)].join("\n"),
                deployment.cloud.describe()
            );
        };

        let cloud = &deployment.cloud;
        let packets = std::iter::repeat_with(|| generator.packet(cloud)).flatten();
        let firsts: Vec<_> = packets.filter_map(|it| judge(cloud, it)).take(CONNECTIONS_PER_ROUND).collect();
        let answers: Vec<_> = firsts.iter().filter_map(|probe| answer(cloud, probe)).collect();
        check(&deployment, "first packets", firsts);
        check(&deployment, "answers", answers.iter().filter_map(|&it| judge(cloud, it)).collect());

        for _ in 0..CHANGES_PER_ROUND / 2 {
            deployment.change(|cloud| generator.change_policy(cloud));
        }
        deployment.settle();
        let again = answers.iter().filter(|it| matches!(it.flow.transport, Transport::Udp { .. }));
        let again = again.filter_map(|&it| judge(&deployment.cloud, it)).collect();
        check(&deployment, "answers after a change of rules", again);
        println!("round {round}: {} packets so far agree", prober.probes.len());
    }
    assert_variety(&prober.probes);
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

/// Agreement means little unless packets of every kind were both delivered and dropped.
fn assert_variety(probes: &[Probe]) {
    use Step::*;
    let mut counts = BTreeMap::<String, usize>::new();
    for Probe { packet, verdict, .. } in probes {
        let outcome = if verdict.fate.is_ok() { "delivered" } else { "dropped" };
        let steps = verdict.steps.iter().map(|step| format!("{step:?} {outcome}"));
        let protocol = format!("{:?} protocol {} {outcome}", packet.flow.family(), packet.flow.protocol());
        let loss = verdict.fate.as_ref().err().map(|loss| format!("{loss:?}"));
        for kind in steps.chain([protocol]).chain(loss).collect::<BTreeSet<_>>() {
            *counts.entry(kind).or_default() += 1;
        }
    }
    println!("{counts:#?}");
    let paths = [Switched, Routed, ExtraRoute, EnteredUntranslated, ToFloatingIp, Hairpin];
    let ports = [OpenPort, AddressPair, Stateful, Stateless, Tracked];
    let rules = [PortRule, IcmpRule, PrefixRule, GroupRule, AddressGroupRule];
    let plugins = [Subport, PortFirewall, InterfaceFirewall, Forwarded, Balanced, BalancedAcrossRouter];
    let steps = [&paths[..], &ports, &rules, &plugins].concat().into_iter().map(|step| format!("{step:?}"));
    let protocols = [("V4", [1, 6, 17]), ("V6", [58, 6, 17])]
        .into_iter()
        .flat_map(|(family, numbers)| numbers.map(|number| format!("{family} protocol {number}")));
    let both =
        steps.chain(protocols).flat_map(|kind| ["delivered", "dropped"].map(|it| format!("{kind} {it}")));
    // Little can stop a packet that has come this far.
    let translated =
        [Snat, SnatUndone, FromFloatingIp, LeftUntranslated, ForwardedToOtherPort, ServiceUndone];
    let served = [FirewallTracked, BalancedFromOutside, BalancedToItself, BalancingUndone];
    let delivered = translated.into_iter().chain(served).map(|step| format!("{step:?} delivered"));
    let unruled = [Direction::Ingress, Direction::Egress].map(Loss::NoRule);
    let losses = [Loss::Forged, Loss::Invalid, Loss::RouterDown, Loss::NoRoute, Loss::HiddenBySnat];
    let losses = losses
        .into_iter()
        .chain(unruled)
        .chain([Loss::Firewall, Loss::NotForwarded])
        .map(|loss| format!("{loss:?}"));
    let is_rare = |kind: &String| counts.get(kind).is_none_or(|&count| count < FEWEST_PACKETS);
    let rare: Vec<_> = both.chain(delivered).chain(losses).filter(is_rare).collect();
    assert!(rare.is_empty(), "all packets agree, but this seed has too few of {rare:?}");
}
