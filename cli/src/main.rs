//! The `deuteron` binary: configuration, wiring, and operator commands.

mod agent;
mod capture;
mod client;
mod config;
mod db;
mod doctor;
mod drain;
mod feature;
mod features;
mod import;
mod lab;
mod logging;
mod manuals;
mod node;
mod ofctl;
mod reference;
mod serve;
mod topology;
mod trace;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// The system's allocator took a fifth of a busy server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// OpenStack networking in one binary.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the Neutron API and the OpenFlow controller
    Serve(serve::Args),
    /// Run a node's agent
    Agent(agent::Args),
    /// Let nodes join, and revoke them
    Node(node::Args),
    /// Look at the switches
    Ofctl(ofctl::Args),
    /// Find what is wrong, and say what to do; exit 1 if anything is
    Doctor(doctor::Args),
    /// Follow a packet and its reply through the switches' flows; exit 1 if either is dropped
    Trace(trace::Args),
    /// Write the frames of a guest's port as pcap, for Wireshark or `tcpdump -r -`
    Capture(capture::Args),
    /// Look at the cloud's records as a graph
    Topology(topology::Args),
    /// Copy a running Neutron into this server
    Import(import::Args),
    /// Back up, restore or check the database
    Db(db::Args),
    /// Run a whole cloud on this machine
    Lab(lab::Args),
    /// Print a script that completes commands in a shell
    Completions(manuals::CompletionArgs),
    /// Write a man page for each command
    ManPages(manuals::ManArgs),
    /// Write the manual's pages on commands and configuration keys
    Reference(reference::Args),
}

fn main() -> ExitCode {
    deuteron_server::tls::install_provider();
    run(Command::parse()).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        logging::report_failure(&error);
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    // The services start theirs once they have read their files.
    if !matches!(command, Command::Serve(_) | Command::Agent(_)) {
        logging::start(&logging::Flags::default(), &config::Config::default())?;
    }
    match command {
        Command::Serve(args) => run_service(Builder::new_multi_thread(), serve::run(args)),
        // A thread for each core would only take memory from the guests.
        Command::Agent(args) => run_service(Builder::new_current_thread(), agent::run(args)),
        Command::Node(args) => node::run(args),
        Command::Ofctl(args) => ofctl::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Capture(args) => capture::run(args),
        Command::Topology(args) => topology::run(args),
        Command::Import(args) => import::run(args),
        Command::Db(args) => db::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Completions(args) => manuals::completions(args),
        Command::ManPages(args) => manuals::man_pages(args),
        Command::Reference(args) => reference::run(args),
    }
}

fn run_service(mut runtime: Builder, service: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    runtime.enable_all().build()?.block_on(service).map(|()| ExitCode::SUCCESS)
}

/// Ends at SIGTERM or SIGINT.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
