//! Causes each fault of the catalogue, alone and in seeded pairs, and holds the doctor to the guests' traffic.

mod catalogue;
mod nova;
mod world;

use std::collections::BTreeSet;
use std::time::Instant;

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Lab, Postgres, Value, json, wait_for};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::{findings, findings_of, finds, mend, name_of, says};
use crate::chaos::backend::Backend;
use catalogue::{Fault, Loss};
use world::World;

const PAIRS_PER_SEED: usize = 8;

struct Trial {
    world: World,
    /// The warnings that earlier faults have left.
    aftermath: BTreeSet<&'static str>,
}

impl Trial {
    fn new() -> Self {
        Self::on(Backend::Single(Postgres::install()))
    }

    fn on(backend: Backend) -> Self {
        let trial = Self { world: World::up(backend), aftermath: BTreeSet::new() };
        trial.expect(&[]);
        assert_eq!(trial.world.deuteron("doctor").succeeds(), "Nothing is wrong.\n");
        wait_for(|| trial.world.api.get("/deuteron/v1/health")["findings"].take(), json!([]));
        trial
    }

    fn suffer(&mut self, faults: &[&Fault]) {
        let start = Instant::now();
        println!("{:?}", Vec::from_iter(faults.iter().map(|fault| &fault.name)));
        self.aftermath.extend(faults.iter().map(|fault| fault.aftermath));
        let undos = Vec::from_iter(faults.iter().map(|fault| (fault.cause)(&self.world)));
        let told = self.expect(faults);
        for finding in &told {
            println!("  {}: {}", name_of(finding), finding["problem"]);
        }
        for (fault, undo) in faults.iter().zip(undos).rev() {
            for finding in told.iter().filter(|it| fault.is_mended_by_commands && is_of(fault, it)) {
                mend(&self.world, finding);
            }
            undo();
        }
        self.expect(&[]);
        println!("  {:.0?}", start.elapsed());
    }

    /// Waits until the doctor is right twice in a row, so that no passing state counts.
    #[track_caller]
    fn expect(&self, faults: &[&Fault]) -> Vec<Value> {
        let mut told = Vec::new();
        let mut complaint = || {
            told = findings(&self.world);
            for fault in faults {
                if let Some(witness) = fault.witness.filter(|_| !told.iter().any(|it| is_of(fault, it))) {
                    let own = findings_of(&self.world, &self.world.parts.servers()[witness].url());
                    told.extend(own.into_iter().filter(|it| is_of(fault, it)));
                }
            }
            told.retain(|finding| !self.aftermath.contains(name_of(finding).as_str()));
            let complaint = judge(faults, &told, self.world.loses_traffic()).err()?;
            Some((
                complaint,
                Vec::from_iter(told.iter().map(|it| format!("{}: {}", name_of(it), it["problem"]))),
            ))
        };
        wait_for(|| complaint().or_else(&mut complaint), None);
        told
    }
}

fn is_of(fault: &Fault, finding: &Value) -> bool {
    fault.findings.iter().chain(fault.vaguer).any(|&name| name == name_of(finding))
}

fn judge(faults: &[&Fault], told: &[Value], loses_traffic: bool) -> Result<(), &'static str> {
    let require = |holds: bool, complaint| holds.then_some(()).ok_or(complaint);
    if let [fault] = faults {
        require(told.iter().map(name_of).eq(fault.findings.iter().copied()), "other findings were expected")?;
        let says_all =
            |it: &Value| fault.words.iter().all(|word| it["problem"].as_str().unwrap().contains(word));
        require(told.iter().all(says_all), "a finding lacks words")?;
    }
    let is_named = |fault: &&Fault| fault.findings.is_empty() || told.iter().any(|it| is_of(fault, it));
    require(faults.iter().all(is_named), "a fault is not named")?;
    require(told.iter().all(|it| faults.iter().any(|fault| is_of(fault, it))), "a finding has no fault")?;
    let mut harmful = faults.iter().filter(|fault| fault.loss != Loss::None);
    if loses_traffic {
        let first = told.first().filter(|first| first["loses_traffic"] == true);
        require(
            first.is_some_and(|first| harmful.any(|fault| is_of(fault, first))),
            "the loss's cause is not first",
        )
    } else {
        require(harmful.all(|fault| fault.loss != Loss::Seen), "the traffic should fail")
    }
}

fn each_alone(faults: fn(deuteron_lab::Datapath) -> Vec<Fault>) {
    let (mut trial, only) = (Trial::new(), std::env::var("DEUTERON_FAULT").unwrap_or_default());
    for fault in faults(trial.world.parts.datapath()).iter().filter(|fault| fault.name.contains(&only)) {
        trial.suffer(&[fault]);
    }
}

#[test]
fn each_fault_of_a_process() {
    each_alone(catalogue::of_processes);
}

#[test]
fn each_fault_of_a_neighbour() {
    each_alone(|_| catalogue::of_neighbours());
}

#[test]
fn each_fault_of_a_link() {
    each_alone(|_| catalogue::of_links());
}

#[test]
fn each_fault_of_a_guest_or_a_record() {
    each_alone(catalogue::of_guests);
}

#[test]
fn seeded_pairs() {
    let seeds = std::env::var("DEUTERON_SEEDS").unwrap_or("1".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    for seed in first.parse::<u64>().unwrap()..=last.parse().unwrap() {
        println!("seed {seed}");
        let (mut trial, mut random) = (Trial::new(), StdRng::seed_from_u64(seed));
        let datapath = trial.world.parts.datapath();
        let groups = [
            catalogue::of_guests(datapath),
            catalogue::of_links(),
            catalogue::of_processes(datapath),
            catalogue::of_neighbours(),
        ];
        // In this order, a fault whose cause needs the API comes before any that takes the API away.
        let all = Vec::from_iter(groups.iter().flatten().enumerate());
        let pairs = std::iter::repeat_with(|| {
            let mut pair = [(); 2].map(|()| *all.choose(&mut random).unwrap());
            pair.sort_by_key(|&(place, _)| place);
            pair.map(|(_, fault)| fault)
        });
        let overlap = |one: &Fault, other: &Fault| {
            one.victims.iter().any(|it| other.victims.iter().any(|victim| victim.starts_with(it)))
        };
        for pair in pairs.filter(|[a, b]| !overlap(a, b) && !overlap(b, a)).take(PAIRS_PER_SEED) {
            trial.suffer(&pair);
        }
    }
}

#[test]
fn a_server_without_the_database_removes_no_guest_that_its_peer_has_made() {
    let Trial { world, .. } = Trial::new();
    let apis = deuteron_tests::cluster::apis(&world);
    world.relay.set_shut(0, true);
    let port = apis[1].port(&world.inside, json!({"binding:host_id": "node3"}));
    let settings = format!("type=internal external_ids:iface-id={}", port.id());
    world.exec("node3", &format!("ovs-vsctl add-port br-int new -- set interface new {settings}"));
    let is_right = || {
        let told = findings(&world);
        assert!(told.iter().all(|it| it["commands"] == json!([])), "{told:?}");
        told.iter().any(|it| it["check"] == "database")
    };
    wait_for(|| is_right() && is_right(), true);
}

#[test]
fn an_upstream_router_may_ignore_probes() {
    let site = Site::up();
    let guest = site.guest("a", "node1", &site.inside("vxlan", "10.0.0.0/24"));
    guest.wait_to_reach(INTERNET);
    let from_no_address = "protocol arp u32 match u16 0 0xffff at 14 match u16 0 0xffff at 16";
    let elsewhere = "action mirred egress redirect dev lo";
    site.exec(
        "outside",
        &format!(
            "tc qdisc add dev eth0 ingress; tc filter add dev eth0 ingress {from_no_address} {elsewhere}"
        ),
    );
    let mut at_outside = site.outside().eth0();
    let is_probe = |frame: &[u8]| frame[12..14] == [8, 6] && frame[28..32] == [0; 4];
    wait_for(|| at_outside.received().iter().filter(|it| is_probe(it)).count() > 16, true);
    finds(&site, &[]);
    guest.ping(INTERNET);
    site.exec("outside", "ip link set eth0 arp off");
    assert_eq!(finds(&site, &["silent-upstream"])[0]["severity"], "error");
}

#[test]
fn a_full_table_is_found_without_limits_for_ports() {
    let site = Site::on(Lab::up_with("--nodes 1", "[deuteron]\nconntrack_per_port = 0"), json!({}));
    let inside = site.inside("vxlan", "10.0.0.0/24");
    let [a, b] = ["a", "b"].map(|name| site.guest(name, "node1", &inside));
    site.settle();
    let socket = a.udp((a.ip(), 0));
    let scan = || (1024..1224).for_each(|port| drop(socket.send_to(b"x", (b.ip(), port))));
    // The kernel has one size for the tables of all namespaces.
    if site.parts.datapath() == deuteron_lab::Datapath::Userspace {
        site.exec("node1", "ovs-appctl dpctl/ct-set-maxconns 100");
        wait_for(
            || (scan(), findings(&site).iter().map(name_of).collect::<Vec<_>>()).1,
            ["full-conntrack-table node1"],
        );
        let full = &finds(&site, &["full-conntrack-table node1"])[0];
        says(full, &a.port.id()[..8]);
        mend(&site, full);
    }
    finds(&site, &[]);
}

#[test]
fn a_dead_host_is_evacuated_and_then_deleted() {
    let Trial { world, .. } = Trial::new();
    world.control("kill node3");
    says(&finds(&world, &["dead-node node3"])[0], "port a");
    world.api.update(&world.a.port, json!({"binding:host_id": "node2"}));
    let settings = format!("type=internal external_ids:iface-id={}", world.a.port.id());
    world.exec("node2", &format!("ovs-vsctl add-port br-int rebuilt -- set interface rebuilt {settings}"));
    assert_eq!(finds(&world, &["dead-node node3"])[0]["loses_traffic"], false);

    world.control("start node3");
    mend(&world, &finds(&world, &["plugged-twice node2"])[0]);
    finds(&world, &[]);
    world.control("kill node3");
    mend(&world, &finds(&world, &["dead-node node3"])[0]);
    finds(&world, &[]);
}

#[test]
fn a_router_is_given_another_gateway_and_a_revoked_node_is_deleted() {
    let Trial { world, .. } = Trial::new();
    world.api.update(&world.router, json!({"admin_state_up": false}));
    world.api.update(&world.router, json!({"ha": false}));
    world.api.update(&world.router, json!({"admin_state_up": true}));
    let [gateway] = &world.gateways()[..] else { panic!("the router has several gateways") };
    world.control(&format!("kill {gateway}"));
    let dead = format!("dead-node {gateway}");
    mend(&world, &finds(&world, &[&dead, "no-gateway"])[1]);
    finds(&world, &[&dead]);
    world.a.wait_to_reach(INTERNET);
    world.control(&format!("start {gateway}"));

    world.deuteron("node revoke node3").succeeds();
    mend(&world, &finds(&world, &["revoked node3"])[0]);
    // Its guest's port is left.
    finds(&world, &["failed-binding node3"]);
}

/// A database that fails over takes writes again, and nothing else is blamed meanwhile.
mod replicated {
    use deuteron_tests::databases::{Galera, Pair};

    use super::*;

    fn fails_over(backend: Backend) {
        let trial = Trial::on(backend);
        for fault in trial.world.backend.database_faults().into_iter().take(2) {
            trial.world.backend.inject(fault, || {
                let names = || {
                    let names = Vec::from_iter(findings(&trial.world).iter().map(name_of));
                    assert!(
                        names.iter().all(|name| name == "database" || name == "dead-server"),
                        "{names:?}"
                    );
                    names.len()
                };
                wait_for(names, 0);
            });
            trial.expect(&[]);
        }
    }

    #[test]
    fn on_galera() {
        fails_over(Backend::Galera(Galera::install().into()));
    }

    #[test]
    fn through_a_switchover() {
        fails_over(Backend::Pair(Pair::of_postgres().into()));
    }
}
