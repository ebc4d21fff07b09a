//! `deuteron agent`

use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use deuteron_agent::{Endpoint, ServerUrl};
use deuteron_tls::JoinToken;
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
    /// Open vSwitch's database, as unix:PATH or tcp:HOST:PORT [default: db.sock in $OVS_RUNDIR or /var/run/openvswitch]
    #[arg(long, value_name = "ENDPOINT")]
    pub ovsdb: Option<Endpoint>,
    /// This node's end of every tunnel
    #[arg(long, value_name = "IP", value_parser = config::agent::tunnel_address)]
    pub local_ip: Option<IpAddr>,
    /// Offer this node as a gateway for routers
    #[arg(long)]
    pub gateway: bool,
    /// Join the cloud with a token from `deuteron node token`; DEUTERON_JOIN_TOKEN may hold it instead
    #[arg(long, value_name = "FILE")]
    pub join_token_file: Option<PathBuf>,
    /// Where this node's key and certificate are kept [default: /var/lib/deuteron-agent]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub logging: logging::Flags,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load_with_defaults(&args.config_file, None)?;
    logging::start(&args.logging, &config)?;
    let token_file = args.join_token_file.clone().or(config.get("deuteron", "join_token_file")?);
    let mut settings = config::agent::settings(&config, args)?;
    let has_joined = settings.keys.as_ref().map_or(Ok(false), |keys| keys.has_joined())?;
    let token = join_token(token_file, has_joined)?;
    settings.keys.take_if(|_| !has_joined && token.is_none());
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
    let running = async {
        if let Some((keys, token)) = settings.keys.as_ref().zip(token.as_ref()) {
            deuteron_agent::join(&settings, keys, token).await?;
        }
        deuteron_agent::run(settings).await
    };
    tokio::select! {
        ended = running => match ended? {},
        () = stop => {}
    }
    tracing::info!("stopping; the bridges, ports and flows stay in place");
    Ok(())
}

/// There is no flag for the token itself, since every user can read a command line.
fn join_token(file: Option<PathBuf>, has_joined: bool) -> Result<Option<JoinToken>> {
    const VARIABLE: &str = "DEUTERON_JOIN_TOKEN";
    let (text, source) = match (file, std::env::var(VARIABLE)) {
        (Some(file), _) if !has_joined || file.exists() => {
            let text = std::fs::read_to_string(&file);
            (text.with_context(|| format!("cannot read {}", file.display()))?, file.display().to_string())
        }
        (_, Ok(text)) if !text.is_empty() => (text, VARIABLE.into()),
        _ => return Ok(None),
    };
    text.parse().map(Some).map_err(|reason| anyhow!("{source}: {reason}"))
}
