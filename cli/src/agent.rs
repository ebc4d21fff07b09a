//! `deuteron agent`

use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;

use anyhow::Result;
use deuteron_agent::{Endpoint, ServerUrl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::{self, Config};
use crate::logging;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The server's API, such as http://192.0.2.10:9696
    #[arg(long, value_name = "URL")]
    pub server: Option<ServerUrl>,
    /// A file such as openvswitch_agent.ini, or a folder of *.conf; later files win
    #[arg(long, visible_alias = "config-dir", value_name = "FILE")]
    pub config_file: Vec<PathBuf>,
    /// The name that ports are bound to, as Nova spells it [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub host: Option<String>,
    /// Open vSwitch's database, as unix:PATH or tcp:HOST:PORT [default: unix:/var/run/openvswitch/db.sock]
    #[arg(long, value_name = "ENDPOINT")]
    pub ovsdb: Option<Endpoint>,
    /// This node's end of every tunnel
    #[arg(long, value_name = "IP", value_parser = config::agent::tunnel_address)]
    pub local_ip: Option<IpAddr>,
    /// Offer this node as a gateway for routers
    #[arg(long)]
    pub gateway: bool,
    #[command(flatten)]
    pub logging: logging::Flags,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load(&args.config_file)?;
    logging::start(&args.logging, &config)?;
    let settings = config::agent::settings(&config, args)?;
    config.warn_of_unread();
    // Each guest may hold about a hundred sockets of the services.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Only a warning, for at boot the address may come later.
    if let Some(tunnels) = &settings.tunnels
        && let Err(error) = UdpSocket::bind((tunnels.local_ip, 0))
    {
        tracing::warn!("tunnels will not work until an interface here has {}: {error}", tunnels.local_ip);
    }
    let stop = crate::stop_signal()?;
    tokio::select! {
        never = deuteron_agent::run(settings) => match never {},
        () = stop => {}
    }
    tracing::info!("stopping; the bridges, ports and flows stay in place");
    Ok(())
}
