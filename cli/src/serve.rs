//! `deuteron serve`

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use deuteron_ofcontroller::{Controller, Operator};
use deuteron_server::{Component, Server};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::net::{TcpListener, TcpSocket};

use crate::config::server::{Flags, Settings};
use crate::config::{self, Config};
use crate::{features, logging};

/// A whole cloud connects while the server loads, and who finds no room backs off for seconds.
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file such as neutron.conf or ml2_conf.ini, or a folder of *.conf; later files win
    #[arg(long, visible_alias = "config-dir", value_name = "FILE")]
    config_file: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    logging: logging::Flags,
}

pub fn settings(config: &Config, flags: Flags) -> Result<Settings> {
    let mut settings = config::server::settings(config, flags)?;
    for feature in features::ALL {
        feature.read(config, &mut settings.guests.features)?;
    }
    Ok(settings)
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load_with_defaults(&args.config_file, args.flags.state_dir.as_deref())?;
    logging::start(&args.logging, &config)?;
    let mut settings = settings(&config, args.flags)?;
    config.warn_of_unread();
    // Each node holds four connections or more.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let api = listen(settings.listen, "--listen", settings.server.keystone.is_none())?;
    let openflow = listen(settings.server.openflow, "--openflow-listen", false)?;
    let for_nodes = |own: SocketAddr| SocketAddr::new(settings.address.unwrap_or(own.ip()), own.port());
    let scheme = settings.server.http.scheme();
    settings.server.openflow = for_nodes(openflow.local_addr()?);
    settings.server.agent_url = format!("{scheme}://{}", for_nodes(api.local_addr()?));
    let mut server = Server::open(settings.server).await?;
    let mut controller = Controller::new(server.feed(), settings.guests, &deuteron_ofcontroller::FEATURES);
    if let Some(grace) = settings.drift_grace {
        controller.set_drift_grace(grace);
    }
    server.monitor(component(controller.operator()));
    let node_port = openflow.local_addr()?;
    let switches = server.accept_nodes(openflow);
    server.store_status_updates(controller.status_updates());
    server.watch_controller_status(controller.status());
    let operator = controller.operator();
    server.copy_connections_with(move |router, to, connections| {
        let operator = operator.clone();
        async move { operator.copy_connections(router, to, connections).await.map_err(|error| error.to_string()) }
    });
    let routes = deuteron_diagnostics::attach(&server, controller.operator());

    let stop = crate::stop_signal()?;
    tracing::info!(
        "the API is at {scheme}://{}, with the web page at /ui/; nodes connect to {node_port}",
        api.local_addr()?
    );
    tell_systemd(NotifyState::Ready);
    let is_stopping = Cell::new(false);
    let stop = async {
        stop.await;
        is_stopping.set(true);
        tracing::info!("stopping, once the requests in progress have reached the switches");
        tell_systemd(NotifyState::Stopping);
    };
    // It ends by itself after the database has closed.
    let controlling = async {
        let ended = tokio::spawn(controller.run(switches)).await;
        // Without a controller, the API would acknowledge changes that never take effect.
        ensure!(ended.is_ok() && is_stopping.get(), "the controller stopped: {ended:?}");
        Ok(())
    };
    tokio::try_join!(async { Ok(server.serve(api, routes, stop).await?) }, controlling)?;
    tracing::info!("stopped; the switches keep forwarding");
    Ok(())
}

fn component(operator: Operator) -> Component {
    let scraped = operator.clone();
    let is_alive = move || {
        let operator = operator.clone();
        async move { operator.is_alive().await }
    };
    Component::new("controller", is_alive, move || {
        let operator = scraped.clone();
        async move { operator.metrics().await.ok() }
    })
}

fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
}

fn listen(address: SocketAddr, flag: &str, is_open: bool) -> Result<TcpListener> {
    if is_open && !address.ip().is_loopback() {
        tracing::warn!("whoever can reach {address} can control the cloud; keep it on a trusted network");
    }
    let listener = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listener().with_context(|| format!("cannot listen on {address}; choose another {flag}"))
}
