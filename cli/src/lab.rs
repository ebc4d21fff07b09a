//! `deuteron lab`: a whole cloud on this machine.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_lab::{Datapath, Lab, Lease, Options, Session, StopMode};

use crate::config::{self, Config};

#[derive(clap::Args)]
pub struct Args {
    /// The lab's folder. Labs in different folders can run at once
    #[arg(long, env = "DEUTERON_LAB", default_value = "/var/lib/deuteron-lab", global = true)]
    dir: PathBuf,
    /// How long to wait for any one step
    #[arg(long, env = "DEUTERON_LAB_TIMEOUT", default_value_t = 60, global = true, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// The cloud of clouds.yaml to sign in to, if the lab's server uses Keystone
    #[arg(long, global = true, env = "OS_CLOUD", value_name = "NAME")]
    os_cloud: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a server and nodes, and wait until every bridge is programmed
    Up(Up),
    /// Plug a new guest into a port, and wait until it has its addresses
    Boot {
        guest: String,
        #[arg(long)]
        node: String,
        /// The port's id or name
        #[arg(long)]
        port: String,
    },
    /// Move a running guest to another node, as Nova's live migration would
    Migrate {
        guest: String,
        #[arg(long)]
        node: String,
        /// Stop when the guest has resumed, with its new binding inactive. Run again to finish
        #[arg(long)]
        no_activate: bool,
    },
    /// Make a guest forget its addresses and leases, and wait until it has them again
    Reboot { guest: String },
    /// Remove a guest, and free its port
    Unplug { guest: String },
    /// Show a guest's last DHCP lease
    Lease {
        guest: String,
        /// Renew it first
        #[arg(long)]
        renew: bool,
    },
    /// Run a command in a guest, a node, `outside` or `wire`, and pass on its exit status
    Exec {
        name: String,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// End a part with SIGTERM
    Stop(PartName),
    /// End a part with SIGKILL
    Kill(PartName),
    /// Pause a part with SIGSTOP, until it is started
    Freeze(PartName),
    /// Cut a server off from the nodes, or a node from the servers, until it is started
    Cut(PartName),
    /// Start a part again, and wait until the bridges are programmed
    Start {
        #[command(flatten)]
        name: PartName,
        /// Do not wait for the bridges, as when other parts are frozen or cut off
        #[arg(long)]
        no_wait: bool,
    },
    /// Run `ovs-ctl restart` on a node, as an upgrade of Open vSwitch does
    RestartOvs { node: String },
    /// End the lab, and remove all that it made
    Down,
    #[command(hide = true)]
    Relay,
}

#[derive(clap::Args)]
struct PartName {
    /// server1, node1, node1/agent, node1/ovs, node1/ovsdb or node1/vswitchd
    part: String,
}

#[derive(clap::Args)]
struct Up {
    /// How many nodes, each with its own Open vSwitch and agent
    #[arg(long, default_value_t = 3)]
    nodes: u32,
    /// How many of the last nodes have tunnels alone
    #[arg(long, default_value_t = 0)]
    compute_only: u32,
    /// How many physical networks the other nodes are on
    #[arg(long, default_value_t = 1)]
    physnets: u32,
    /// How many servers; several need --database
    #[arg(long, default_value_t = 1)]
    servers: u32,
    /// The first server's port on loopback; the others follow it
    #[arg(long, default_value_t = 9696)]
    port: u16,
    /// The server's database [default: SQLite in the lab's folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A configuration file for the server and the agents; may be repeated
    #[arg(long = "config-file", value_name = "FILE")]
    config_files: Vec<PathBuf>,
    /// `kernel` or `userspace` [default: the kernel's, if it has the openvswitch module]
    #[arg(long, env = "DEUTERON_LAB_DATAPATH")]
    datapath: Option<Datapath>,
    /// On the userspace datapath, set userspace-tso-enable, and leave the guests' offloads on
    #[arg(long, env = "DEUTERON_LAB_TSO")]
    tso: bool,
}

pub fn run(Args { dir, timeout, os_cloud, command }: Args) -> Result<ExitCode> {
    let timeout = Duration::from_secs(timeout.into());
    let session = || {
        let cloud = os_cloud.clone();
        Session::new(move || crate::client::sign_in(cloud.as_deref()))
    };
    let open = || Lab::open(&dir, timeout).map(|lab| lab.with_session(session()));
    let end = |part: &str, mode| open().and_then(|lab| lab.end(lab.part(part)?, mode));
    match command {
        Command::Up(Up {
            nodes,
            compute_only,
            physnets,
            servers,
            port,
            database,
            config_files,
            datapath,
            tso,
        }) => {
            let loopback_services =
                config::agent::loopback_services(&Config::load_with_defaults(&config_files, None)?)?;
            let options = Options {
                nodes,
                compute_only,
                physnets,
                servers,
                port,
                database,
                config_files,
                loopback_services,
                datapath,
                tso,
            };
            eprintln!("Starting a lab in {}", dir.display());
            let lab = Lab::up(&dir, options, timeout, session())?;
            println!("The lab is up, on the {} datapath. Its API is at {}", lab.datapath(), lab.url());
        }
        Command::Boot { guest, node, port } => {
            let addresses = open()?.boot(&guest, &node, &port)?;
            let addresses: String = addresses.iter().map(|address| format!(", {address}")).collect();
            println!("{guest} is on {node}{addresses}");
        }
        Command::Migrate { guest, node, no_activate } => {
            open()?.migrate(&guest, &node, !no_activate)?;
            println!("{guest} is on {node}");
        }
        Command::Reboot { guest } => open()?.reboot(&guest)?,
        Command::Unplug { guest } => open()?.unplug(&guest)?,
        Command::Lease { guest, renew: false } => print_lease(&open()?.lease(&guest)?),
        Command::Lease { guest, renew: true } => print_lease(&open()?.renew(&guest)?),
        Command::Exec { name, command } => {
            let (program, arguments) = command.split_first().context("no command was given")?;
            let error = open()?.command(&name, program)?.args(arguments).exec();
            return Err(error).with_context(|| format!("cannot enter {name}"));
        }
        Command::Stop(PartName { part }) => end(&part, StopMode::Stop)?,
        Command::Kill(PartName { part }) => end(&part, StopMode::Kill)?,
        Command::Freeze(PartName { part }) => {
            open().and_then(|lab| lab.part(&part).map(|part| lab.freeze(part)))?
        }
        Command::Cut(PartName { part }) => open().and_then(|lab| lab.cut(lab.part(&part)?))?,
        Command::Start { name: PartName { part }, no_wait } => {
            let start = if no_wait { Lab::launch } else { Lab::start };
            open().and_then(|lab| start(&lab, lab.part(&part)?))?
        }
        Command::RestartOvs { node } => open()?.restart_ovs(&node)?,
        Command::Down => match Lab::find(&dir, timeout)? {
            Some(lab) => lab.down()?,
            None => eprintln!("There is no lab in {}", dir.display()),
        },
        Command::Relay => open()?.relay()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_lease(lease: &Lease) {
    for (key, value) in lease {
        println!("{key}={value}");
    }
}
