//! What goes wrong, when, and for how long. The seed fixes all of that.

use std::collections::{BTreeMap, HashMap};
use std::thread::{ScopedJoinHandle, sleep};
use std::time::Duration;

use deuteron_tests::wait_for;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::backend::DatabaseFault;
use super::{Cluster, FAULTY, SERVERS};

const DATABASE_FAULT_EVERY: usize = 6;

#[derive(Clone, Debug)]
pub enum Fault {
    /// A verb of `deuteron lab`, and a part.
    Lab(&'static str, String),
    CutUplink(&'static str),
    /// The uplink keeps its carrier.
    SilenceUpstream(&'static str),
    CutTunnels(&'static str),
    RestartOvs(&'static str),
    /// It is undone at any stage.
    Drain(&'static str),
    CutFromDatabase(usize),
    Database(DatabaseFault),
    /// No server hears from it.
    StallDatabase,
}

impl Fault {
    fn random(random: &mut StdRng) -> Self {
        let server = random.random_range(0..SERVERS);
        let node = *FAULTY.choose(random).unwrap();
        let (verbs, part): (&[_], _) = match random.random_range(0..32) {
            0..8 => {
                (&["kill", "kill", "stop", "freeze", "freeze", "cut", "cut"], format!("server{}", server + 1))
            }
            8..11 => (&["kill", "freeze"], format!("{node}/agent")),
            11..13 => (&["kill", "freeze"], format!("{node}/vswitchd")),
            13 => (&["kill"], format!("{node}/ovs")),
            14 => (&["cut"], node.into()),
            20..22 => (&["kill"], node.into()),
            22..25 => return Self::CutUplink(node),
            25 => return Self::SilenceUpstream(node),
            26..28 => return Self::RestartOvs(node),
            28 => return Self::CutTunnels(node),
            29..32 => return Self::Drain(node),
            15..18 => return Self::CutFromDatabase(server),
            18 => return Self::Database(DatabaseFault::Crash),
            _ => return Self::StallDatabase,
        };
        Self::Lab(verbs.choose(random).unwrap(), part)
    }

    /// Two faults of one victim take turns, as the end of one would end the other.
    fn victims(&self) -> Vec<String> {
        match self {
            Self::Lab(_, node) if FAULTY.contains(&node.as_str()) => {
                vec![format!("{node}/agent"), format!("{node}/ovs")]
            }
            Self::Lab(_, part) if part.ends_with("/vswitchd") => vec![part.replace("vswitchd", "ovs")],
            Self::RestartOvs(node) => vec![format!("{node}/ovs")],
            Self::CutUplink(node) | Self::SilenceUpstream(node) => vec![format!("{node}/uplink")],
            Self::CutTunnels(node) => vec![format!("{node}/tunnels")],
            Self::Drain(node) => vec![format!("{node}/drain")],
            Self::Lab(_, part) => vec![part.clone()],
            Self::CutFromDatabase(server) => vec![format!("gate {server}")],
            Self::Database(_) | Self::StallDatabase => vec!["database".into()],
        }
    }

    pub fn during(&self, cluster: &Cluster, meanwhile: impl FnOnce()) {
        let shut = |servers: std::ops::Range<usize>, meanwhile: Box<dyn FnOnce() + '_>| {
            servers.clone().for_each(|server| cluster.relay.set_shut(server, true));
            meanwhile();
            servers.for_each(|server| cluster.relay.set_shut(server, false));
        };
        match self {
            Self::Lab(verb, part) => {
                cluster.lab.control(&format!("{verb} {part}"));
                meanwhile();
                // A server does not start while the database is away. Try again, as systemd would.
                let start = || cluster.lab.deuteron(&format!("lab start --no-wait {part}"));
                wait_for(|| Some(start()).filter(|it| it.code != Some(0)).map(|it| it.stderr), None);
            }
            Self::CutUplink(node) => {
                cluster.lab.set_carrier(node, false);
                meanwhile();
                cluster.lab.set_carrier(node, true);
            }
            Self::SilenceUpstream(node) => {
                cluster.lab.set_upstream(node, false);
                meanwhile();
                cluster.lab.set_upstream(node, true);
            }
            Self::CutTunnels(node) => {
                cluster.lab.set_tunnel_carrier(node, false);
                meanwhile();
                cluster.lab.set_tunnel_carrier(node, true);
            }
            Self::Drain(node) => {
                drop(cluster.lab.deuteron(&format!("node drain --timeout 1 {node}")));
                meanwhile();
                wait_for(|| cluster.lab.deuteron(&format!("node undrain {node}")).code, Some(0));
            }
            Self::RestartOvs(node) => cluster.lab.control(&format!("restart-ovs {node}")),
            &Self::CutFromDatabase(server) => shut(server..server + 1, Box::new(meanwhile)),
            Self::StallDatabase => shut(0..SERVERS, Box::new(meanwhile)),
            &Self::Database(fault) => cluster.backend.inject(fault, meanwhile),
        }
    }
}

#[derive(Debug)]
pub struct ScheduledFault {
    fault: Fault,
    /// On either side of the time after which a server is taken for dead.
    lasts: Duration,
    next_after: Duration,
}

impl ScheduledFault {
    /// Any `database_faults` take the place of the database's crashes, and of every sixth fault.
    pub fn schedule(seed: u64, count: u64, database_faults: &[DatabaseFault]) -> Vec<Self> {
        let (mut random, mut schedule) = (StdRng::seed_from_u64(seed), Vec::<Self>::new());
        while schedule.len() < count as usize {
            let fault = match Fault::random(&mut random) {
                fault if database_faults.is_empty() => fault,
                _ if schedule.len() % DATABASE_FAULT_EVERY == 0 => Fault::Database(
                    database_faults[schedule.len() / DATABASE_FAULT_EVERY % database_faults.len()],
                ),
                Fault::Database(_) => continue,
                // It must have its distance from the next database fault.
                Fault::StallDatabase if schedule.len() % DATABASE_FAULT_EVERY + 2 >= DATABASE_FAULT_EVERY => {
                    continue;
                }
                fault => fault,
            };
            let mut recent = schedule.iter().rev().take(2).flat_map(|next| next.fault.victims());
            if !recent.any(|victim| fault.victims().contains(&victim)) {
                let [lasts, next_after] =
                    [100..3500, 200..1600].map(|range| Duration::from_millis(random.random_range(range)));
                // Long enough, at times, for the routers to be moved.
                let lasts = if matches!(fault, Fault::SilenceUpstream(_) | Fault::CutTunnels(_)) {
                    3 * lasts
                } else {
                    lasts
                };
                schedule.push(Self { fault, lasts, next_after });
            }
        }
        schedule
    }

    pub fn count_by_kind(schedule: &[Self]) -> BTreeMap<String, u32> {
        let mut counts = BTreeMap::new();
        for next in schedule {
            let kind = format!("{:?}", next.fault).replace(|c: char| c.is_ascii_digit() || c == '"', "");
            *counts.entry(kind).or_default() += 1;
        }
        counts
    }
}

/// Returns when every fault has ended.
pub fn inject<'a>(cluster: &Cluster, schedule: impl Iterator<Item = &'a ScheduledFault>) {
    std::thread::scope(|scope| {
        let (mut threads, mut latest) = (Vec::<Option<ScopedJoinHandle<()>>>::new(), HashMap::new());
        for (number, next) in schedule.enumerate() {
            for earlier in next.fault.victims().into_iter().filter_map(|victim| latest.insert(victim, number))
            {
                threads[earlier].take().into_iter().for_each(|thread| thread.join().unwrap());
            }
            let clock = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            println!(
                "{:02}:{:02} fault {number}: {:?} for {:?}",
                clock / 60 % 60,
                clock % 60,
                next.fault,
                next.lasts
            );
            threads.push(Some(scope.spawn(|| next.fault.during(cluster, || sleep(next.lasts)))));
            sleep(next.next_after);
        }
    });
}
