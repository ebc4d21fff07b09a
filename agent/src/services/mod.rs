//! The node's service namespace, and what guests reach in it.
//!
//! Only the listening sockets are in the namespace. The agent's own runtime serves them, so its
//! connections to Nova and to resolvers leave from the node.

mod advertiser;
mod callers;
mod discovery;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod metadata;
mod packet_socket;
mod quota;
mod requests;
mod responder;
#[cfg(any(test, fuzzing))]
pub mod sample;
mod veth;

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_topology::{Family, service};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::ServiceSettings;
use crate::linux::namespace::Namespace;
use crate::state::Shared;
use callers::Callers;
use packet_socket::PacketSocket;
use quota::Quota;
use responder::Responder;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// After an error on a listening socket, such as a lack of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// The switch meters each project, and a socket must hold the bursts of several.
const RECEIVE_BUFFER: usize = 16 << 20;
const BACKLOG: i32 = 4096;

pub struct Services {
    settings: Arc<ServiceSettings>,
    shared: Arc<Shared>,
    /// The name of the interface that leads into the namespace.
    link: watch::Sender<Option<String>>,
    namespace: Option<Namespace>,
    tasks: JoinSet<Infallible>,
    last_problem: Option<String>,
}

impl Services {
    /// Returns after a first attempt, so that a restarted agent never takes its link for unwanted.
    pub async fn start(
        settings: ServiceSettings,
        shared: Arc<Shared>,
        link: watch::Sender<Option<String>>,
    ) -> Self {
        let (settings, tasks) = (Arc::new(settings), JoinSet::new());
        let mut services = Self { settings, shared, link, namespace: None, tasks, last_problem: None };
        services.check().await;
        services
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            sleep(CHECK_INTERVAL).await;
            self.check().await;
        }
    }

    async fn check(&mut self) {
        let problem = self.reconcile().await.err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.last_problem) {
            tracing::error!(
                "guests have no DHCP, metadata, DNS or IPv6 router: in the namespace {}: {problem}; trying again each second",
                self.settings.namespace
            );
        }
        self.shared.set_health(|health| health.services.clone_from(&problem));
        self.last_problem = problem;
    }

    async fn reconcile(&mut self) -> Result<()> {
        let namespace = Namespace::named(&self.settings.namespace, self.namespace.as_ref())?;
        let namespace = &*self.namespace.insert(namespace);
        let is_serving = !self.tasks.is_empty() && self.tasks.try_join_next().is_none();
        let intact_link = veth::intact_link(namespace)?;
        if is_serving && intact_link == *self.link.borrow() {
            return Ok(());
        }
        self.tasks.shutdown().await;
        let link = match intact_link {
            Some(link) => link,
            None => veth::create(namespace).await?,
        };
        self.link.send_replace(Some(link.clone()));
        self.tasks = namespace.enter(|| serve(&link, &self.settings, &self.shared))?;
        tracing::info!("serving guests in the namespace {}, by {link}", self.settings.namespace);
        Ok(())
    }
}

/// Opens the sockets in the calling thread's namespace.
fn serve(link: &str, settings: &Arc<ServiceSettings>, shared: &Arc<Shared>) -> Result<JoinSet<Infallible>> {
    let mut tasks = JoinSet::new();
    let open = |frames| PacketSocket::open(link, frames);
    tasks.spawn(discovery::serve(open(discovery::FRAMES)?));
    let callers = Arc::new(Callers::new(open(callers::FRAMES)?, shared.clone()));
    tasks.spawn(callers.clone().receive_answers());
    let responder = Arc::new(Responder::new(open(responder::FRAMES)?, callers.clone()));
    tasks.spawn(responder.clone().serve(shared.clone()));
    tasks.spawn(advertiser::run(responder, callers.clone(), shared.clone()));
    let relay = Arc::new(metadata::Relay::new(settings.clone(), shared.clone(), callers.clone()));
    tasks.spawn(relay.clone().watch_nova());
    let resolver = Arc::new(dns::Resolver::new(settings.clone(), shared.clone(), callers));
    for address in Family::BOTH.map(service::inner_address) {
        let failed = || format!("cannot listen on {address}");
        tasks.spawn(relay.clone().serve(listen(address, service::METADATA_PORT).with_context(failed)?));
        tasks.spawn(resolver.clone().serve_tcp(listen(address, service::DNS_PORT).with_context(failed)?));
        let socket = std::net::UdpSocket::bind((address, service::DNS_PORT)).with_context(failed)?;
        socket.set_nonblocking(true)?;
        enlarge_buffer(&socket)?;
        tasks.spawn(resolver.clone().serve_udp(UdpSocket::from_std(socket)?));
    }
    Ok(tasks)
}

fn listen(address: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::from((address, port));
    let listener = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    listener.set_reuse_address(true)?;
    listener.bind(&address.into())?;
    listener.listen(BACKLOG)?;
    TcpListener::from_std(listener.into())
}

/// In a user namespace, only `net.core.rmem_max` is to be had.
fn enlarge_buffer(socket: &impl AsFd) -> nix::Result<()> {
    setsockopt(socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &RECEIVE_BUFFER))
}

/// Runs `serve_connection` on each connection for at most `lifetime`. One beyond the quota is closed.
async fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: TcpListener,
    shared: &Shared,
    quota: &Quota,
    lifetime: Duration,
    serve_connection: impl Fn(TcpStream, SocketAddr, u16) -> F,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let Some(slot) = service::caller_slot(from.ip()) else { continue };
        let permit = quota.take(&shared.directory.borrow(), slot);
        if let Some(permit) = permit {
            let connection = timeout(lifetime, serve_connection(stream, from, slot));
            connections.spawn(async move { drop((connection.await, permit)) });
        }
    }
}
