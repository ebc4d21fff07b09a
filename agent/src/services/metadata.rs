//! Relays a guest's request to Nova's metadata service, with signed headers that say who sent it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use deuteron_protocol::LocalPort;
use hmac::{Hmac, KeyInit, Mac};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use sha2::Sha256;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::callers::Callers;
use super::quota::Quota;
use crate::state::Shared;
use crate::{Nova, ServiceSettings};

const CONNECTIONS_PER_PORT: usize = 16;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(45);
const NOVA_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST_HEAD: usize = 16 << 10;
const MAX_REQUEST_BODY: usize = 64 << 10;
const MAX_ANSWER_BODY: usize = 2 << 20;
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// Nova is checked at most this often, whatever guests do.
const MIN_CHECK_PAUSE: Duration = Duration::from_secs(5);
/// Every node that has guests asks, so while all is well it does so seldom.
const MAX_CHECK_PAUSE: Duration = Duration::from_secs(300);

type Body = Full<Bytes>;

pub struct Relay {
    settings: Arc<ServiceSettings>,
    shared: Arc<Shared>,
    callers: Arc<Callers>,
    connections: Quota,
    /// A guest's request has failed, which may be the guest's own doing.
    doubt: Notify,
}

impl Relay {
    pub fn new(settings: Arc<ServiceSettings>, shared: Arc<Shared>, callers: Arc<Callers>) -> Self {
        Self {
            settings,
            shared,
            callers,
            connections: Quota::new(CONNECTIONS_PER_PORT),
            doubt: Notify::new(),
        }
    }

    /// Tells the doctor whether Nova answers. An address that nobody has named is asked only after a guest has.
    pub async fn watch_nova(self: Arc<Self>) -> Infallible {
        let (nova, mut directory) = (&self.settings.nova, self.shared.directory.subscribe());
        if !nova.is_named {
            self.doubt.notified().await;
        }
        let mut is_doubted = true;
        loop {
            drop(directory.wait_for(|it| !it.local_ports.is_empty()).await);
            let problem = check(nova, is_doubted).await.err();
            let problem = problem.map(|error| format!("{}: {error:#}", authority(nova)));
            is_doubted = problem.is_some();
            self.shared.set_health(|health| health.metadata = problem);
            sleep(MIN_CHECK_PAUSE).await;
            if !is_doubted {
                let pause = MAX_CHECK_PAUSE.mul_f64(rand::random_range(0.8..1.0));
                is_doubted = timeout(pause, self.doubt.notified()).await.is_ok();
            }
        }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let serve_connection = |stream, from, slot| self.clone().serve_connection(stream, from, slot);
        super::accept(listener, &self.shared, &self.connections, CONNECTION_LIFETIME, serve_connection).await
    }

    async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        from: SocketAddr,
        slot: u16,
    ) -> hyper::Result<()> {
        let first = self.shared.directory.borrow().local_ports.get(&slot).map(|it| it.port);
        // Nova may have only just given the port to its instance.
        self.shared.catch_up().await;
        // Settled before the request is read: holding a connection open wins no later port's identity.
        let local_port =
            self.callers.identify(slot).await.filter(|it| first.is_none_or(|port| port == it.port));
        let answer =
            async |request| Ok::<_, Infallible>(self.answer(request, local_port.as_deref(), from).await);
        let mut http = server::conn::http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_HEAD);
        http.serve_connection(TokioIo::new(stream), service_fn(&answer)).await
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        local_port: Option<&LocalPort>,
        from: SocketAddr,
    ) -> Response<Body> {
        let Some(local_port) = local_port else {
            return error_response(
                StatusCode::SERVICE_UNAVAILABLE,
                "This node cannot tell yet who you are. Try again.",
            );
        };
        if local_port.device_id.is_empty() {
            return error_response(StatusCode::NOT_FOUND, "This port belongs to no instance.");
        }
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, MAX_REQUEST_BODY).collect().await else {
            return error_response(
                StatusCode::PAYLOAD_TOO_LARGE,
                "The request's body is cut short, or over 64 KiB.",
            );
        };
        let nova = &self.settings.nova;
        let Ok(request) = signed_request(nova, local_port, from, &head, body.to_bytes()) else {
            return error_response(
                StatusCode::BAD_REQUEST,
                "The path, or the port's device_id, cannot be passed on.",
            );
        };
        let answer = timeout(NOVA_TIMEOUT, ask(nova, request)).await.context("it is silent").flatten();
        if answer.as_ref().ok().is_none_or(|it| verdict(it.status()).is_err()) {
            self.doubt.notify_one();
        }
        answer.unwrap_or_else(|error| {
            // Guests can cause any number of these.
            tracing::debug!("no metadata from {}:{}: {error:#}", nova.host, nova.port);
            error_response(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("Nova's metadata service failed: {error}"),
            )
        })
    }
}

/// Only a question about an instance tries the shared secret, but Nova logs that there is no such instance.
async fn check(nova: &Nova, tries_secret: bool) -> Result<()> {
    let nobody = uuid::Uuid::nil().to_string();
    let request = Request::get(if tries_secret { "/openstack" } else { "/" })
        .header(HOST, authority(nova))
        .header("X-Instance-ID-Signature", signature(&nova.shared_secret, &nobody)?)
        .header("X-Instance-ID", &nobody)
        .header("X-Tenant-ID", &nobody)
        .body(Body::default())?;
    verdict(timeout(CHECK_TIMEOUT, ask(nova, request)).await.context("it is silent")??.status())
}

fn verdict(status: StatusCode) -> Result<()> {
    ensure!(
        status != StatusCode::FORBIDDEN,
        "it refuses the signature, so metadata_proxy_shared_secret differs"
    );
    ensure!(!status.is_server_error(), "it answers {status}");
    Ok(())
}

fn authority(Nova { host, port, .. }: &Nova) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Takes the method and the path from the guest, and none of its headers.
fn signed_request(
    nova: &Nova,
    local_port: &LocalPort,
    from: SocketAddr,
    guest: &hyper::http::request::Parts,
    body: Bytes,
) -> Result<Request<Body>> {
    let path = guest.uri.path_and_query().filter(|path| path.as_str().starts_with('/')).context("no path")?;
    let address = local_port.addresses.iter().min_by_key(|address| address.is_ipv4() != from.is_ipv4());
    let mut request = Request::builder()
        .method(&guest.method)
        .uri(path.clone())
        .header(HOST, authority(nova))
        .header("X-Instance-ID", &local_port.device_id)
        .header("X-Tenant-ID", &*local_port.project_id)
        .header("X-Instance-ID-Signature", signature(&nova.shared_secret, &local_port.device_id)?);
    if let Some(address) = address {
        request = request.header("X-Forwarded-For", address.to_string());
    }
    Ok(request.body(body.into())?)
}

fn signature(secret: &str, instance: &str) -> Result<String> {
    let digest = Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(instance).finalize();
    Ok(hex::encode(digest.into_bytes()))
}

async fn ask(nova: &Nova, request: Request<Body>) -> Result<Response<Body>> {
    let stream = TcpStream::connect((nova.host.as_str(), nova.port)).await?;
    let stream = nova.tls.secure(&nova.host, stream).await?;
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BODY).collect().await.map_err(|error| anyhow!(error))?;
        let mut answer = Response::new(Body::new(body.to_bytes()));
        *answer.status_mut() = head.status;
        answer.headers_mut().extend(head.headers.get(CONTENT_TYPE).map(|kind| (CONTENT_TYPE, kind.clone())));
        Ok(answer)
    };
    // The connection ends when the exchange drops its sender, and its errors show there too.
    tokio::join!(exchange, connection).0
}

fn error_response(status: StatusCode, reason: &str) -> Response<Body> {
    let mut response = Response::new(format!("{reason}\n").into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signature_is_that_of_rfc_4231() {
        assert_eq!(
            super::signature("Jefe", "what do ya want for nothing?").unwrap(),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
