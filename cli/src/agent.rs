//! `deuteron agent`

use std::net::UdpSocket;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use deuteron_agent::Settings;
use deuteron_tls::JoinToken;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::agent::Flags;
use crate::config::{self, Config};
use crate::logging;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file such as openvswitch_agent.ini, or a folder of *.conf; later files win
    #[arg(long, visible_alias = "config-dir", value_name = "FILE")]
    pub config_file: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub logging: logging::Flags,
}

/// With the file that holds the join token, if one is named.
pub fn settings(config: &Config, flags: Flags) -> Result<(Settings, Option<PathBuf>)> {
    let token_file = flags.join_token_file.clone().or(config.get("deuteron", "join_token_file")?);
    let mut settings = config::agent::settings(config, flags)?;
    crate::features::ALL.iter().try_for_each(|feature| feature.read_agent(config, &mut settings))?;
    Ok((settings, token_file))
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load_with_defaults(&args.config_file, None)?;
    logging::start(&args.logging, &config)?;
    let (mut settings, token_file) = settings(&config, args.flags)?;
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
