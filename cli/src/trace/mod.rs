//! `deuteron trace`

mod live;
mod text;

use std::io::{self, IsTerminal};
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use deuteron_diagnostics::trace::marked::{Comparison, LiveTrace};
use deuteron_diagnostics::trace::{Outcome, Protocol, Request, Trace};
use deuteron_topology::Family;

use crate::client::Client;

/// The exit code of a trace that cannot tell whether the cloud does its part.
const NOT_KNOWN: u8 = 3;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("traffic").args(["tcp", "udp", "icmp"]))]
pub struct Args {
    /// A port's name, id or address, a floating IP, or an outside address
    from: String,
    /// Likewise
    to: String,
    /// Open a TCP connection to this port
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    tcp: Option<u16>,
    /// Send a datagram to this port
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    udp: Option<u16>,
    /// Ping, which is the default
    #[arg(long)]
    icmp: bool,
    /// Use IPv6 between ports that have both versions
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Have the port send from this address, as for an allowed address pair
    #[arg(long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
    /// Also print each flow that the packet meets
    #[arg(long)]
    flows: bool,
    /// Also send a real packet and its reply, and say where they were seen. No guest receives them
    #[arg(long)]
    live: bool,
    /// With --live, let the packet go on to its receiver at the end
    #[arg(long, requires = "live")]
    deliver: bool,
    #[command(flatten)]
    client: Client,
}

pub fn run(
    Args { from, to, tcp, udp, ipv6, source, flows, live, deliver, client, .. }: Args,
) -> Result<ExitCode> {
    let protocol = tcp.map(|_| Protocol::Tcp).or(udp.map(|_| Protocol::Udp)).unwrap_or_default();
    let request =
        Request { from, to, protocol, port: tcp.or(udp), family: ipv6.then_some(Family::V6), source, flows };
    let is_coloured =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let printer = text::Printer { is_coloured };
    let aim_all = |trace: &mut Trace| {
        trace.drop.iter_mut().flat_map(|it| &mut it.commands).for_each(|it| aim(it, &client))
    };
    if live {
        let mut trace: LiveTrace =
            client.post(&["trace", "live"], deliver.then_some(("deliver", "true")), &request)?;
        aim_all(&mut trace.computed);
        client.print(&trace, |trace| printer.live_lines(trace))?;
        return Ok(match trace.live.outcome {
            _ if trace.live.comparison != Comparison::Differs => exit_code(&trace.computed),
            Outcome::Delivered => ExitCode::SUCCESS,
            Outcome::Dropped => ExitCode::FAILURE,
            Outcome::Unknown => ExitCode::from(NOT_KNOWN),
        });
    }
    let mut trace: Trace = client.post(&["trace"], None, &request)?;
    aim_all(&mut trace);
    client.print(&trace, |trace| printer.lines(trace))?;
    Ok(exit_code(&trace))
}

/// Has a suggested command reach the cloud that was traced.
fn aim(command: &mut String, client: &Client) {
    for (option, value) in client.given_options() {
        // Only `deuteron` can be given a URL.
        if option != "--url" || command.starts_with("deuteron ") {
            *command += &format!(" {option}='{}'", value.replace('\'', r"'\''"));
        }
    }
}

/// A packet that the cloud hands over to a host outside succeeds, since no trace of it could do better.
fn exit_code(trace: &Trace) -> ExitCode {
    match trace.outcome {
        _ if trace.delivered => ExitCode::SUCCESS,
        Outcome::Dropped => ExitCode::FAILURE,
        _ => ExitCode::from(NOT_KNOWN),
    }
}
