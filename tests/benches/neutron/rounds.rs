//! One server's turn in each kind of round, and the figures that it leaves.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use deuteron_tests::measure::{Samples, Usage};

use crate::server::Server;
use crate::work::{CLIENTS, Network};

pub const ROUNDS: usize = 5;
pub const STARTS: usize = 3;
/// The rounds of creation make the ports that are then listed, as Neutron takes minutes over that many.
const PORTS: usize = 1_000;
/// Requests in each round.
const CREATED_SINGLY: usize = 15;
const CREATED_AT_ONCE: usize = PORTS / ROUNDS - CREATED_SINGLY;
const LISTINGS: usize = 3;
const SHOWN: usize = 50;

/// One sample for each round. Times are in milliseconds, and are the median of the round's requests.
#[derive(Default)]
pub struct Figures {
    pub rate: Vec<f64>,
    pub creation: Vec<f64>,
    pub listing: Vec<f64>,
    pub showing: Vec<f64>,
    pub memory: Vec<f64>,
    pub start: Vec<f64>,
}

pub struct Contender {
    pub server: Server,
    pub figures: Figures,
    network: Network,
    listed: Vec<String>,
}

impl Contender {
    /// On another network, so that each worker has loaded its code, prepared its queries and cached the token.
    pub fn warm_up(mut server: Server, token: &str) -> Self {
        server.restart();
        let mut other = Network::create(server.client(token));
        other.create_ports_at_once(3 * CLIENTS);
        for _ in 0..CLIENTS {
            let (_, ports) = other.list_ports();
            other.show_port(&ports[0]);
        }
        let network = Network::create(server.client(token));
        Self { server, figures: Figures::default(), network, listed: Vec::new() }
    }

    pub fn create(&mut self) {
        let Self { figures, network, .. } = self;
        figures.creation.push(median((0..CREATED_SINGLY).map(|_| network.create_port())));
        figures.rate.push(network.create_ports_at_once(CREATED_AT_ONCE));
    }

    pub fn read(&mut self, round: usize) {
        let Self { server, figures, network, listed } = self;
        figures.listing.push(median((0..LISTINGS).map(|_| {
            let took;
            (took, *listed) = network.list_ports();
            assert_eq!(BTreeSet::from_iter(&*listed).len(), PORTS);
            took
        })));
        let unseen = listed.iter().skip(round * SHOWN).take(SHOWN);
        figures.showing.push(median(unseen.map(|port| network.show_port(port))));
        figures.memory.push(usage(server.process()).mebibytes);
    }

    pub fn restart(&mut self) {
        self.figures.start.push(self.server.restart().as_secs_f64() * 1e3);
    }

    pub fn check_ports(&mut self, token: &str) {
        self.network.reconnect(self.server.client(token));
        let (_, ports) = self.network.list_ports();
        assert_eq!(BTreeSet::from_iter(&ports), BTreeSet::from_iter(&self.listed));
    }
}

fn median(times: impl Iterator<Item = Duration>) -> f64 {
    Samples::from_iter(times).median()
}

/// With its children, such as gunicorn's workers.
fn usage(process: u32) -> Usage {
    let parent_of = |other: u32| {
        let stat = fs::read_to_string(format!("/proc/{other}/stat")).ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    let all =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|&other| other == process || parent_of(other) == Some(process)).map(Usage::of).sum()
}
