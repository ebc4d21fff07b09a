//! Starting with every node at the door.

use std::time::Instant;

use deuteron_tests::measure::Target::AtMost;
use deuteron_tests::measure::{Scoreboard, figure};

use crate::Costs;
use crate::cloud::{Cloud, REAL_NODES};

const BRIDGES: [&str; 2] = ["br-int", "br-tun"];

pub fn with_empty_switches(cloud: &mut Cloud, board: &mut Scoreboard) {
    println!("Starting the server, with every switch empty");
    stop(cloud);
    cloud.simulator.wipe();
    for (node, bridge) in real_bridges() {
        cloud.lab.ovs_ofctl(node, &format!("del-flows {bridge}"));
    }
    let seconds = start(cloud, "Start, with empty switches", board);
    board.check("From start to every switch confirmed, s", [seconds], AtMost(30.0));
}

pub fn with_nothing_changed(cloud: &mut Cloud, board: &mut Scoreboard) {
    println!("Restarting the server, with nothing changed");
    stop(cloud);
    let (edits, stopped) = (cloud.edits(), Instant::now());
    let seconds = start(cloud, "Restart", board);
    board.note("From restart to every switch confirmed, s", figure(seconds));
    cloud.wait_until_quiet();
    let sent = cloud.edits() - edits + real_flows_since(cloud, stopped);
    board.check("Flows sent in a restart with nothing changed", [sent as f64], AtMost(0.0));
}

pub fn reconnect(cloud: &mut Cloud, board: &mut Scoreboard) {
    println!("Reconnecting every simulated node at once");
    cloud.simulator.disconnect();
    let (edits, start) = (cloud.edits(), Instant::now());
    cloud.simulator.connect();
    let seconds = (cloud.wait_for_every_switch() - start).as_secs_f64();
    board.note("From every node reconnecting to every switch confirmed, s", figure(seconds));
    cloud.wait_until_quiet();
    board.check("Flows sent as they reconnect", [(cloud.edits() - edits) as f64], AtMost(0.0));
}

fn stop(cloud: &mut Cloud) {
    cloud.wait_until_quiet();
    cloud.simulator.disconnect();
    cloud.lab.control("kill server1");
}

/// Returns the seconds until every switch has confirmed.
fn start(cloud: &mut Cloud, what: &str, board: &mut Scoreboard) -> f64 {
    let (costs, losses, start) = (Costs::before_the_server(), cloud.losses(), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| cloud.lab.control("start server1 --no-wait"));
        cloud.simulator.connect();
    });
    let seconds = (cloud.wait_for_every_switch() - start).as_secs_f64();
    costs.note(cloud, what, board);
    board.note("  connections that had to be made again", cloud.losses() - losses);
    seconds
}

fn real_bridges() -> impl Iterator<Item = (&'static str, &'static str)> {
    REAL_NODES.into_iter().flat_map(|node| BRIDGES.map(|bridge| (node, bridge)))
}

/// Counts the flows on real switches that are younger than `time`.
fn real_flows_since(cloud: &Cloud, time: Instant) -> usize {
    let count = |(node, bridge)| {
        let limit = time.elapsed().as_secs_f64();
        let dump = cloud.lab.ovs_ofctl(node, &format!("dump-flows {bridge}"));
        let ages = dump
            .split("duration=")
            .skip(1)
            .map(|rest| rest.split_once('s').unwrap().0.parse::<f64>().unwrap());
        ages.filter(|&age| age < limit).count()
    };
    real_bridges().map(count).sum()
}
