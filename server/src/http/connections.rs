//! Accepts connections, and gives each a task for its handshake and its requests.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use deuteron_tls::{Acceptor, Stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::admission::Door;
use super::idle::{Connection, IdleConnections};
use super::impatient::Impatient;
use crate::config::HttpLimits;

/// How long requests in progress get to finish when the server stops.
const GRACE: Duration = Duration::from_secs(3);
/// How long a connection may go without a whole request head. Neutron's figure outlasts what
/// balancers allow, so they never reuse a connection just as it closes.
const IDLE: Duration = Duration::from_secs(900);
/// How long a connection past a limit may take to ask, and so to be told.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Leaves room for the longest path and query, of 64 KiB.
const MAX_HEAD: usize = 128 << 10;
/// The kernel would otherwise take megabytes of an answer that its client does not read.
const MAX_UNSENT: u32 = 128 << 10;

pub(crate) async fn serve(
    mut listener: TcpListener,
    tls: Option<Acceptor>,
    limits: HttpLimits,
    routes: Router,
    shutdown: impl Future<Output = ()>,
) {
    let (stop, mut shutdown) = (watch::Sender::new(()), pin!(shutdown));
    let (door, idle) = (Door::default(), IdleConnections::default());
    loop {
        let (stream, peer) = tokio::select! {
            // Unlike the listener's own method, this one outlasts a shortage of file descriptors.
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut shutdown => break,
        };
        let Some(ticket) = door.admit(&limits, peer.ip().to_canonical(), &idle) else { continue };
        let (routes, patience, (connection, closed)) = match ticket.refusal() {
            // Closing it would make no room.
            Some(refusal) => (refusal, REFUSAL_TIMEOUT, IdleConnections::default().add()),
            None => (routes.clone(), limits.patience, idle.add()),
        };
        drop(stream.set_nodelay(true));
        drop(socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT));
        let turn = ticket.turn();
        let stream = Impatient::new(stream, patience, ticket, connection.clone());
        let conversation = converse(stream, peer, connection.clone(), tls.clone(), routes, stop.subscribe());
        tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                _ = closed => Err(io::Error::other("it was idle, and another needed the room")),
                ended = async { turn.await; conversation.await } => ended,
            };
            connection.forget();
            if let Err(error) = ended {
                // Strangers can cause any number of these.
                tracing::debug!("the connection from {peer} failed: {error}");
            }
        });
    }
    drop(listener);
    stop.send_replace(());
    drop(tokio::time::timeout(GRACE, stop.closed()).await);
}

async fn converse(
    stream: Impatient,
    peer: SocketAddr,
    connection: Connection,
    tls: Option<Acceptor>,
    routes: Router,
    mut stop: watch::Receiver<()>,
) -> io::Result<()> {
    let phase = stream.phase();
    let stream: Box<dyn Stream> = match tls {
        None => Box::new(stream),
        Some(tls) => tokio::select! {
            secured = tls.accept(stream) => Box::new(secured?),
            _ = stop.changed() => return Ok(()),
        },
    };
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        request.extensions_mut().insert(connection.clone());
        connection.note_request();
        phase.begin_request();
        let (answer, phase) = (routes.call(request), phase.clone());
        async move { answer.await.inspect(|answer| phase.end_request(answer.status() == 101)) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    tokio::select! {
        ended = &mut connection => return ended.map_err(io::Error::other),
        _ = stop.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
