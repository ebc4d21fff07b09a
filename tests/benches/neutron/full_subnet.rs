//! Whether a port costs more to create in a nearly full /16 than in an empty one.

use std::time::Duration;

use deuteron_tests::measure::{Samples, Scoreboard, Target};

use crate::client::Client;
use crate::rounds::ROUNDS;
use crate::work::Network;

/// Of the 65,533 addresses in the pool.
const FILLED: usize = 65_500;
const BULK: usize = 500;
const PER_ROUND: usize = 100;

pub fn measure(client: &Client, board: &mut Scoreboard) {
    println!("Filling a /16 on Deuteron");
    let [mut empty, mut full] = [(); 2].map(|()| Network::create(client.twin()));
    let ports: Vec<_> = (0..FILLED / BULK).flat_map(|_| full.create_ports_in_bulk(BULK)).collect();
    // The free addresses are scattered, as in a subnet that has been in use for long.
    ports.iter().step_by(FILLED / (ROUNDS * PER_ROUND)).for_each(|port| full.delete_port(port));

    let round = |_| {
        let times = (0..PER_ROUND).map(|_| (empty.create_port(), full.create_port()));
        let times: (Vec<Duration>, Vec<Duration>) = times.unzip();
        [times.0, times.1].map(|times| Samples::from_iter(times).median())
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let medians = Samples::from_iter(rounds.iter().map(|&[_, full]| full));
    board.note("one creation in a nearly full /16, ms: Deuteron", medians);
    let ratios = rounds.iter().map(|[empty, full]| full / empty);
    board.check("one creation in a nearly full /16: times that in an empty one", ratios, Target::AtMost(1.2));
}
