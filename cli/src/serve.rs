//! `deuteron serve`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use deuteron_ofcontroller::Controller;
use deuteron_server::{GuardedRoutes, Server};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::config::{self, Config};
use crate::{operator_api, page, topology_api};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file such as neutron.conf or ml2_conf.ini, or a folder of *.conf; later files win
    #[arg(long, visible_alias = "config-dir", value_name = "FILE")]
    config_file: Vec<PathBuf>,
    #[command(flatten)]
    flags: config::server::Flags,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load(&args.config_file)?;
    let mut settings = config::server::settings(&config, args.flags)?;
    let drift_grace = config::server::drift_grace(&config)?;
    config.warn_of_unread();
    // Each node holds four connections or more.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let api = listen(settings.listen, "--listen", settings.server.keystone.is_none()).await?;
    let openflow = listen(settings.server.openflow, "--openflow-listen", true).await?;
    settings.server.openflow = openflow.local_addr()?;
    let scheme = settings.server.http.scheme();
    let server = Server::open(settings.server).await?;
    let mut controller = Controller::new(server.feed(), settings.guests);
    if let Some(grace) = drift_grace {
        controller.set_drift_grace(grace);
    }
    server.follow(controller.findings());
    let routes = operator_api::routes(controller.operator(), &server);
    let routes = GuardedRoutes::from(routes)
        .with(topology_api::RULE, topology_api::routes(server.feed()))
        .with_public(page::routes());

    let stop = crate::stop_signal()?;
    tracing::info!(
        "the API is at {scheme}://{}, with the web page at /ui/; switches connect to {}",
        api.local_addr()?,
        openflow.local_addr()?
    );
    tokio::select! {
        biased;
        served = server.serve(api, routes, stop) => served?,
        // Without a controller, the API would acknowledge changes that never take effect.
        ended = tokio::spawn(controller.run(openflow)) => bail!("the controller stopped: {ended:?}"),
    }
    tracing::info!("stopped; the switches keep forwarding");
    Ok(())
}

async fn listen(address: SocketAddr, flag: &str, is_open: bool) -> Result<TcpListener> {
    if is_open && !address.ip().is_loopback() {
        tracing::warn!("whoever can reach {address} can control the cloud; keep it on a trusted network");
    }
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another {flag}"))
}
