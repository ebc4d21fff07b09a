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
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// How long requests in progress get to finish when the server stops.
const GRACE: Duration = Duration::from_secs(3);
/// How long a connection may go without a whole request head. Neutron's figure outlasts what
/// balancers allow, so they never reuse a connection just as it closes.
const IDLE: Duration = Duration::from_secs(900);

pub(crate) async fn serve(
    mut listener: TcpListener,
    tls: Option<Acceptor>,
    routes: Router,
    shutdown: impl Future<Output = ()>,
) {
    let (stop, mut shutdown) = (watch::Sender::new(()), pin!(shutdown));
    loop {
        let (stream, peer) = tokio::select! {
            // Unlike the listener's own method, this one outlasts a shortage of file descriptors.
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut shutdown => break,
        };
        let conversation = converse(stream, peer, tls.clone(), routes.clone(), stop.subscribe());
        tokio::spawn(async move {
            if let Err(error) = conversation.await {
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
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<Acceptor>,
    routes: Router,
    mut stop: watch::Receiver<()>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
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
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    tokio::select! {
        ended = &mut connection => return ended.map_err(io::Error::other),
        _ = stop.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
