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

use super::admission::ConnectionLimiter;
use super::idle::{Connection, IdleConnections};
use super::timeouts::TimeoutStream;
use crate::config::HttpLimits;

/// How long requests in progress get to finish when the server stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a connection may be idle. This is Neutron's value. It is longer than the idle timeouts of
/// proxies, so they never reuse a connection just as it closes.
const IDLE: Duration = Duration::from_secs(900);
/// How long a connection over a limit has to send its request and get its 503.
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
    let (limiter, idle) = (ConnectionLimiter::default(), IdleConnections::default());
    loop {
        let (stream, peer) = tokio::select! {
            // Unlike the listener's own method, this one outlasts a shortage of file descriptors.
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut shutdown => break,
        };
        let Some(permit) = limiter.admit(&limits, peer.ip().to_canonical(), &idle) else { continue };
        let (routes, timeout, (connection, closed)) = match permit.refusal() {
            // A refused connection is not counted, so it is never closed to make room.
            Some(refusal) => (refusal, REFUSAL_TIMEOUT, IdleConnections::default().add()),
            None => (routes.clone(), limits.timeout, idle.add()),
        };
        drop(stream.set_nodelay(true));
        drop(socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT));
        let start = permit.wait_to_start();
        let stream = TimeoutStream::new(stream, timeout, permit, connection.clone());
        let serving =
            serve_connection(stream, peer, connection.clone(), tls.clone(), routes, stop.subscribe());
        tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                _ = closed => Err(io::Error::other("it was idle, and another needed the room")),
                ended = async { start.await; serving.await } => ended,
            };
            connection.forget();
            if let Err(error) = ended {
                // Unauthenticated clients can cause any number of these.
                tracing::debug!("the connection from {peer} failed: {error}");
            }
        });
    }
    drop(listener);
    stop.send_replace(());
    drop(tokio::time::timeout(SHUTDOWN_TIMEOUT, stop.closed()).await);
}

async fn serve_connection(
    stream: TimeoutStream,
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
        connection.mark_used();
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
