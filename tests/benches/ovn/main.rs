//! Deuteron's control plane beside OVN's, back to back on real switches. Fails when a ratio misses its target.

mod cloud;
mod floor;
mod ours;
mod peer;
mod report;
mod round;
mod switch;

use std::process::{Command, ExitCode};

use deuteron_tests::measure::Scoreboard;
use deuteron_tests::ovn::{self, Ovn};
use deuteron_tests::{ovsdb, run};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use cloud::Cloud;
use ours::Deuteron;
use report::Targets;

const USAGE: &str = "options: --alone, and --rounds, --nodes, --networks, --ports or --changes with a number";
/// The targets hold for this size.
const FULL: Cloud = Cloud { nodes: 10, networks: 100, ports_a_network: 20, changes: 7 };

struct Options {
    cloud: Cloud,
    rounds: usize,
    /// Without OVN.
    is_alone: bool,
}

fn main() -> ExitCode {
    let Options { cloud, rounds, is_alone } = options();
    let version = (!is_alone).then(ovn::version);
    seal();
    let (mut ours, mut theirs, mut floors) = (Vec::new(), Vec::new(), Vec::new());
    for number in 1..=rounds {
        if !is_alone {
            println!("Round {number} of {rounds}: OVN");
            let dir = tempfile::tempdir().unwrap();
            theirs.push(round::play::<Ovn>(dir.path(), cloud).0);
        }
        println!("Round {number} of {rounds}: Deuteron, and the floor");
        let dir = tempfile::tempdir().unwrap();
        let (round, switches) = round::play::<Deuteron>(dir.path(), cloud);
        ours.push(round);
        floors.push(floor::measure(switches, cloud.changes));
    }

    let is_full = Cloud { changes: FULL.changes, ..cloud } == FULL;
    let targets = version.as_deref().filter(|_| is_full).map(Targets::against);
    let mut board = Scoreboard::default();
    report::score(&mut board, &ours, &theirs, targets.as_ref());
    report::score_floor(&mut board, &ours, &floors);
    let switch =
        run(Command::new("ovs-vswitchd").env("PATH", ovsdb::search_path()).arg("--version")).succeeds();
    board.print(&format!(
        "Deuteron {}{}: {} ports on {} nodes with {}; median and range of {rounds} rounds",
        version.map_or("alone".into(), |version| format!("beside OVN {version}")),
        targets.map_or(String::new(), |targets| format!(", with the targets for {}", targets.release)),
        cloud.networks * cloud.ports_a_network,
        cloud.nodes,
        switch.lines().next().unwrap(),
    ))
}

fn options() -> Options {
    let mut options = Options { cloud: FULL, rounds: 3, is_alone: false };
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut number = || words.next().and_then(|word| word.parse().ok()).filter(|&n| n > 0).expect(USAGE);
        match word.as_str() {
            // Cargo passes this one.
            "--bench" => {}
            "--alone" => options.is_alone = true,
            "--rounds" => options.rounds = number(),
            "--nodes" => options.cloud.nodes = number(),
            "--networks" => options.cloud.networks = number(),
            "--ports" => options.cloud.ports_a_network = number(),
            "--changes" => options.cloud.changes = number(),
            _ => panic!("{USAGE}"),
        }
    }
    options
}

/// Moves this process, and all that it will start, into a network with loopback alone. The namespaces
/// that agents name end with it.
fn seal() {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("namespaces need root");
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    std::fs::create_dir_all("/run/netns").unwrap();
    mount(Some("tmpfs"), "/run/netns", Some("tmpfs"), MsFlags::empty(), NONE).unwrap();
    run(Command::new("ip").env("PATH", ovsdb::search_path()).args(["link", "set", "lo", "up"])).succeeds();
}
