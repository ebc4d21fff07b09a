//! The one port that nodes connect to. Switches speak OpenFlow on it, and agents HTTP.
//!
//! It is not the API's, since a balancer in front of that would hide the nodes' certificates.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use deuteron_protocol::{Credential, SwitchConnection};
use deuteron_tls::{AGENT_PROTOCOL, Certificate, Stream};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::log_limiter::LogLimiter;
use super::{Trust, routes};

/// Further connections wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 4096;
/// The time allowed from connecting until a switch's session or an agent's WebSocket starts.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REQUEST_HEAD: usize = 16 << 10;
/// The first byte of TLS. OpenFlow's is its version.
const HANDSHAKE: u8 = 0x16;

pub type AcceptedSwitch = SwitchConnection<Box<dyn Stream>>;

pub(crate) struct NodePort {
    pub listener: TcpListener,
    pub switches: mpsc::Sender<AcceptedSwitch>,
}

struct Admission {
    log_limiter: LogLimiter,
    trust: Arc<Trust>,
    switches: mpsc::Sender<AcceptedSwitch>,
    joining_routes: Router,
    enrolled_routes: Router,
}

impl NodePort {
    pub async fn serve(mut self, trust: Arc<Trust>, agent_routes: Router) -> Infallible {
        let nested = |routes| Router::new().nest("/deuteron/v1", routes);
        let admission = Arc::new(Admission {
            joining_routes: nested(routes::joining_routes(trust.clone())),
            enrolled_routes: nested(routes::enrolled_routes(trust.clone()).merge(agent_routes)),
            trust,
            switches: self.switches,
            log_limiter: LogLimiter::default(),
        });
        let permits = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        loop {
            let permit = permits.clone().acquire_owned().await;
            let (stream, peer) = Listener::accept(&mut self.listener).await;
            let admission = admission.clone();
            tokio::spawn(async move {
                match timeout(TIMEOUT, admission.admit(stream, peer)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) if admission.log_limiter.should_log(peer.ip(), error.to_string()) => {
                        tracing::info!(%peer, "turned away a connection to the node port: {error}")
                    }
                    Ok(Err(error)) => tracing::debug!(%peer, "turned it away again: {error}"),
                    Err(_) => tracing::debug!(%peer, "a connection to the node port was too slow"),
                }
                drop(permit);
            });
        }
    }
}

impl Admission {
    async fn admit(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 {
            return Ok(());
        }
        if first != [HANDSHAKE] {
            if !self.trust.config.admits_plain(peer.ip()) {
                return Err(io::Error::other(
                    "it has no TLS; give its agent a token from `deuteron node token`, or list its network in \
                     [deuteron] plain_node_networks",
                ));
            }
            return self.hand_to_controller(Box::new(stream), peer, Credential::Plain).await;
        }

        let stream = self.trust.acceptor().await.map_err(io::Error::other)?.accept(stream).await?;
        let (_, session) = stream.get_ref();
        let presented = session.peer_certificates().and_then(|chain| Certificate::from_der(chain.first()?));
        let credential = presented.as_ref().and_then(credential);
        let cloud = &self.trust.cloud;
        if credential.as_ref().is_some_and(|it| it.check(&cloud.store.snapshot()).is_err()) {
            // It may have joined through another server a moment ago.
            drop(cloud.cluster.catch_up().await);
        }
        let routes = match (session.alpn_protocol() == Some(AGENT_PROTOCOL), credential.zip(presented)) {
            (true, None) => self.joining_routes.clone(),
            // These check the credential, and tell the agent what is wrong with it.
            (true, Some((credential, presented))) => {
                self.enrolled_routes.clone().layer((Extension(credential), Extension(Arc::new(presented))))
            }
            (false, None) => return Err(io::Error::other("a switch must show a node's certificate")),
            (false, Some((credential, _))) => {
                credential.check(&cloud.store.snapshot()).map_err(io::Error::other)?;
                return self.hand_to_controller(Box::new(stream), peer, credential).await;
            }
        };
        let mut http = http1::Builder::new();
        http.max_buf_size(MAX_REQUEST_HEAD);
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
        // An agent hangs up as soon as it has its answer.
        drop(connection.with_upgrades().await);
        Ok(())
    }

    async fn hand_to_controller(
        &self,
        stream: Box<dyn Stream>,
        peer: SocketAddr,
        credential: Credential,
    ) -> io::Result<()> {
        let sent = self.switches.send(SwitchConnection { stream, peer, credential }).await;
        sent.map_err(|_| io::Error::other("the server is stopping"))
    }
}

fn credential(certificate: &Certificate) -> Option<Credential> {
    let (host, key) = (certificate.common_name()?.into(), certificate.key()?.to_string());
    Some(Credential::Certificate { host, key })
}
