//! Deuteron beside a real Neutron, both on MariaDB and behind Keystone. Fails when a figure misses its
//! target. With `NEUTRON=off` it leaves Neutron out, and so has only Deuteron's own figures.

mod client;
mod full_subnet;
mod rounds;
mod server;
mod services;
mod work;

use std::process::ExitCode;

use deuteron_tests::measure::{Samples, Scoreboard, Target};
use deuteron_tests::{deuteron, run};
use tempfile::TempDir;

use rounds::{Contender, Figures, ROUNDS, STARTS};
use server::Server;
use services::{Keystone, MariaDb, script};
use work::CLIENTS;

struct Row {
    what: &'static str,
    unit: &'static str,
    samples: fn(&Figures) -> &[f64],
    is_more_better: bool,
    /// How many times better than Neutron.
    target: f64,
}

fn rows() -> [Row; 6] {
    let row = |what, unit, samples, target| Row { what, unit, samples, is_more_better: false, target };
    [
        Row { is_more_better: true, ..row("port creations, 8 clients", "a second", |it| &it.rate, 300.0) },
        row("one port creation", "ms", |it| &it.creation, 100.0),
        row("listing 1,000 ports", "ms", |it| &it.listing, 100.0),
        row("showing one port", "ms", |it| &it.showing, 50.0),
        row("memory", "MiB", |it| &it.memory, 10.0),
        row("time to first answer", "ms", |it| &it.start, 20.0),
    ]
}

fn main() -> ExitCode {
    let with_neutron = std::env::var_os("NEUTRON").is_none_or(|value| value != "off");
    // Neutron's own default is a worker for each core. More than the clients would only take memory.
    let workers = std::thread::available_parallelism().unwrap().get().min(CLIENTS);
    // It is on disk, where /tmp may be in memory, and its path is short enough for a socket.
    let folder = TempDir::new_in("/var/tmp").unwrap();
    let folder = folder.path();

    println!("Starting MariaDB, Keystone and the servers");
    let (database, keystone) = (MariaDb::start(folder), Keystone::start(folder));
    server::write_settings(folder, &keystone);
    let token = keystone.log_in();
    let mut servers = vec![Server::deuteron(folder, &database)];
    servers.extend(with_neutron.then(|| Server::neutron(folder, &database, workers)));
    let mut contenders: Vec<_> =
        servers.into_iter().map(|server| Contender::warm_up(server, &token)).collect();

    let mut in_turns = |what, rounds, step: &dyn Fn(&mut Contender, usize)| {
        for round in 0..rounds {
            println!("{what}, round {} of {rounds}", round + 1);
            contenders.iter_mut().for_each(|contender| step(contender, round));
        }
    };
    in_turns("Creating ports", ROUNDS, &|contender, _| contender.create());
    in_turns("Reading ports", ROUNDS, &Contender::read);
    in_turns("Restarting", STARTS, &|contender, _| contender.restart());
    // What was answered must have been stored.
    contenders.iter_mut().for_each(|contender| contender.check_ports(&token));

    let mut board = Scoreboard::default();
    let version = |name| run(script(name).arg("version")).succeeds().trim().to_owned();
    board.note("Deuteron", run(deuteron().arg("--version")).succeeds().trim());
    if with_neutron {
        board.note("Neutron", format_args!("{}, {workers} workers", version("neutron")));
    }
    board.note("Keystone", version("keystone"));
    board.note("MariaDB", database.query("SELECT VERSION()"));
    compare(&contenders, &mut board);
    contenders.truncate(1);
    full_subnet::measure(&contenders[0].server.client(&token), &mut board);
    board.print("Against Neutron: the median of the rounds, and their range")
}

/// Deuteron comes first.
fn compare(contenders: &[Contender], board: &mut Scoreboard) {
    for Row { what, unit, samples, is_more_better, target } in rows() {
        for Contender { server, figures, .. } in contenders {
            let own = Samples::from_iter(samples(figures).to_vec());
            board.note(&format!("{what}, {unit}: {}", server.name), own);
        }
        let [ours, theirs] = contenders else { continue };
        let pairs = samples(&ours.figures).iter().zip(samples(&theirs.figures));
        let ratios = pairs.map(|(ours, theirs)| if is_more_better { ours / theirs } else { theirs / ours });
        board.check(&format!("{what}: times better"), ratios, Target::AtLeast(target));
    }
}
