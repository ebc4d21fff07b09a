//! One server with 1,000 nodes, of which three are real. `DEUTERON_BENCH_NODES` sets another size.
//! Fails when a figure misses its target.

mod changes;
mod cloud;
mod restarts;
mod simulator;
mod tenants;

use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deuteron_tests::measure::Target::AtMost;
use deuteron_tests::measure::{Samples, Scoreboard, cpu_time, figure, peak_mebibytes};
use deuteron_tests::wait_until;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use cloud::{Cloud, REAL_NODES};
use tenants::Tenants;

const CLIENTS: usize = 32;

fn main() -> ExitCode {
    let nodes: usize = std::env::var("DEUTERON_BENCH_NODES").map_or(1000, |nodes| nodes.parse().unwrap());
    assert!(nodes >= 100, "a tenth of the cloud must have room for its gateways, so use at least 100 nodes");
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let board = &mut Scoreboard::default();

    let in_a_tenth = {
        let (mut cloud, tenants) = build(nodes / 10, board);
        changes::bind_steadily(&mut cloud, &tenants, board)
    };
    let (mut cloud, tenants) = build(nodes, board);
    let cloud = &mut cloud;
    note_flows(cloud, board);
    let mut peaks = vec![note_peak(cloud, "as the cloud is built", board)];
    restarts::with_empty_switches(cloud, board);
    let bindings = changes::bind_steadily(cloud, &tenants, board);
    board.check("Port bound to every switch confirmed, median, ms", [bindings.median()], AtMost(10.0));
    board.check("  99th percentile, ms", [bindings.percentile(99)], AtMost(100.0));
    board.note("  median in a tenth of the cloud, ms", figure(in_a_tenth.median()));
    board.check("  ratio of the medians", [bindings.median() / in_a_tenth.median()], AtMost(1.5));
    changes::boot_at_once(cloud, &tenants, board);
    changes::add_routers(cloud, &tenants, board);
    peaks.push(note_peak(cloud, "in a start and those changes", board));
    restarts::with_nothing_changed(cloud, board);
    restarts::reconnect(cloud, board);
    peaks.push(note_peak(cloud, "in a restart", board));
    board.check("Server's memory at its peak, MiB", [Samples::from_iter(peaks).max()], AtMost(2048.0));

    changes::add_wide_network(cloud, board);
    note_peak(cloud, "with that network too", board);
    wait_until("the simulated agents know their guests", || cloud.simulator.agents_know_their_guests());
    check_real_nodes(cloud);
    std::mem::take(board).print(&format!("{nodes} nodes, {} of them real", REAL_NODES.len()))
}

fn build(nodes: usize, board: &mut Scoreboard) -> (Cloud, Tenants) {
    println!("Joining {nodes} nodes");
    let mut cloud = Cloud::start(nodes);
    let costs = Costs::start(&cloud);
    let tenants = Tenants::move_in(&mut cloud);
    cloud.wait_for_every_switch();
    costs.note(&cloud, &format!("Building the cloud of {nodes} nodes through the API"), board);
    (cloud, tenants)
}

fn note_peak(cloud: &Cloud, when: &str, board: &mut Scoreboard) -> f64 {
    let peak = peak_mebibytes(cloud.server_pid());
    board.note(&format!("Server's peak memory {when}, MiB"), figure(peak));
    peak
}

fn note_flows(cloud: &Cloud, board: &mut Scoreboard) {
    for (what, gateway) in [("Flows on a compute node", false), ("Flows on a gateway", true)] {
        let counts = cloud.simulator.flow_counts().filter(|&(_, is_gateway)| is_gateway == gateway);
        board.note(what, counts.map(|(flows, _)| flows as f64).collect::<Samples>());
    }
}

/// They hold exactly what is wanted, and still carry packets.
fn check_real_nodes(cloud: &Cloud) {
    println!("Checking the real switches");
    for node in REAL_NODES {
        cloud.lab.deuteron(&format!("ofctl diff {node}")).succeeds();
    }
    let network = cloud.lab.api.network("vxlan", "10.2.0.0/24");
    let [a, b] = [("a", REAL_NODES[0]), ("b", REAL_NODES[1])]
        .map(|(name, node)| cloud.lab.guest(name, node, &network));
    a.wait_to_reach(b.ip());
}

/// The processor time of the server, and of this process, which is the simulator and the clients.
pub struct Costs {
    began: std::time::Instant,
    server: Duration,
    simulator: Duration,
}

impl Costs {
    pub fn before_the_server() -> Self {
        Self {
            began: std::time::Instant::now(),
            server: Duration::ZERO,
            simulator: cpu_time(std::process::id()),
        }
    }

    pub fn start(cloud: &Cloud) -> Self {
        Self { server: cpu_time(cloud.server_pid()), ..Self::before_the_server() }
    }

    pub fn note(self, cloud: &Cloud, what: &str, board: &mut Scoreboard) {
        let now = Self::start(cloud);
        let [wall, server, simulator] =
            [self.began.elapsed(), now.server - self.server, now.simulator - self.simulator]
                .map(|time| figure(time.as_secs_f64()));
        board.note(what, format!("{wall} s; CPU of server {server} s, of simulator {simulator} s"));
    }
}

/// The results are in order.
pub fn in_parallel<T: Send>(numbers: Range<usize>, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(numbers.start);
    let client = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        taken
            .take_while(|number| numbers.contains(number))
            .map(|number| (number, job(number)))
            .collect::<Vec<_>>()
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    results.sort_by_key(|&(number, _)| number);
    results.into_iter().map(|(_, result)| result).collect()
}
