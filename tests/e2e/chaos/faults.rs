//! What goes wrong, when, and for how long. The seed fixes all of that.

use std::collections::{BTreeMap, HashMap};
use std::thread::{ScopedJoinHandle, sleep};
use std::time::Duration;

use deuteron_tests::wait_for;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::backend::Upset;
use super::{ROUGH, SERVERS, Stage};

const UPSET_EVERY: usize = 6;

#[derive(Clone, Debug)]
pub enum Fault {
    /// A verb of `deuteron lab`, and a part.
    Lab(&'static str, String),
    CutFromDatabase(usize),
    Database(Upset),
    /// No server hears from it.
    StallDatabase,
}

impl Fault {
    fn random(random: &mut StdRng) -> Self {
        let server = random.random_range(0..SERVERS);
        let (verbs, part): (&[_], _) = match random.random_range(0..20) {
            0..8 => {
                (&["kill", "kill", "stop", "freeze", "freeze", "cut", "cut"], format!("server{}", server + 1))
            }
            8..11 => (&["kill", "freeze"], format!("{ROUGH}/agent")),
            11..13 => (&["kill", "freeze"], format!("{ROUGH}/vswitchd")),
            13 => (&["kill"], format!("{ROUGH}/ovs")),
            14 => (&["cut"], ROUGH.into()),
            15..18 => return Self::CutFromDatabase(server),
            18 => return Self::Database(Upset::Crash),
            _ => return Self::StallDatabase,
        };
        Self::Lab(verbs.choose(random).unwrap(), part)
    }

    /// Two faults of one victim take turns, as the end of one would end the other.
    fn victims(&self) -> Vec<String> {
        let (agent, switch) = (format!("{ROUGH}/agent"), format!("{ROUGH}/ovs"));
        match self {
            Self::Lab(_, part) if part == ROUGH => vec![agent, switch],
            Self::Lab(_, part) if part.ends_with("/vswitchd") => vec![switch],
            Self::Lab(_, part) => vec![part.clone()],
            Self::CutFromDatabase(server) => vec![format!("gate {server}")],
            Self::Database(_) | Self::StallDatabase => vec!["database".into()],
        }
    }

    pub fn during(&self, stage: &Stage, meanwhile: impl FnOnce()) {
        let shut = |servers: std::ops::Range<usize>, meanwhile: Box<dyn FnOnce() + '_>| {
            servers.clone().for_each(|server| stage.relay.set_shut(server, true));
            meanwhile();
            servers.for_each(|server| stage.relay.set_shut(server, false));
        };
        match self {
            Self::Lab(verb, part) => {
                stage.lab.control(&format!("{verb} {part}"));
                meanwhile();
                // A server does not start while the database is away. Try again, as systemd would.
                let start = || stage.lab.deuteron(&format!("lab start --no-wait {part}"));
                wait_for(|| Some(start()).filter(|it| it.code != Some(0)).map(|it| it.stderr), None);
            }
            &Self::CutFromDatabase(server) => shut(server..server + 1, Box::new(meanwhile)),
            Self::StallDatabase => shut(0..SERVERS, Box::new(meanwhile)),
            &Self::Database(upset) => stage.backend.suffer(upset, meanwhile),
        }
    }
}

#[derive(Debug)]
pub struct Harm {
    fault: Fault,
    /// On either side of the time after which a server is taken for dead.
    lasts: Duration,
    next_after: Duration,
}

impl Harm {
    /// Any `upsets` take the place of the database's crashes, and of every sixth fault.
    pub fn schedule(seed: u64, count: u64, upsets: &[Upset]) -> Vec<Self> {
        let (mut random, mut harms) = (StdRng::seed_from_u64(seed), Vec::<Self>::new());
        while harms.len() < count as usize {
            let fault = match Fault::random(&mut random) {
                fault if upsets.is_empty() => fault,
                _ if harms.len() % UPSET_EVERY == 0 => {
                    Fault::Database(upsets[harms.len() / UPSET_EVERY % upsets.len()])
                }
                Fault::Database(_) => continue,
                // It must have its distance from the next upset.
                Fault::StallDatabase if harms.len() % UPSET_EVERY + 2 >= UPSET_EVERY => continue,
                fault => fault,
            };
            let mut recent = harms.iter().rev().take(2).flat_map(|harm| harm.fault.victims());
            if !recent.any(|victim| fault.victims().contains(&victim)) {
                let [lasts, next_after] =
                    [100..3500, 200..1600].map(|range| Duration::from_millis(random.random_range(range)));
                harms.push(Self { fault, lasts, next_after });
            }
        }
        harms
    }

    pub fn tally(harms: &[Self]) -> BTreeMap<String, u32> {
        let mut tally = BTreeMap::new();
        for harm in harms {
            let kind = format!("{:?}", harm.fault).replace(|c: char| c.is_ascii_digit() || c == '"', "");
            *tally.entry(kind).or_default() += 1;
        }
        tally
    }
}

/// Returns when every fault has ended.
pub fn inflict<'a>(stage: &Stage, harms: impl Iterator<Item = &'a Harm>) {
    std::thread::scope(|scope| {
        let (mut threads, mut latest) = (Vec::<Option<ScopedJoinHandle<()>>>::new(), HashMap::new());
        for (number, harm) in harms.enumerate() {
            for earlier in harm.fault.victims().into_iter().filter_map(|victim| latest.insert(victim, number))
            {
                threads[earlier].take().into_iter().for_each(|thread| thread.join().unwrap());
            }
            let clock = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            println!(
                "{:02}:{:02} fault {number}: {:?} for {:?}",
                clock / 60 % 60,
                clock % 60,
                harm.fault,
                harm.lasts
            );
            threads.push(Some(scope.spawn(|| harm.fault.during(stage, || sleep(harm.lasts)))));
            sleep(harm.next_after);
        }
    });
}
