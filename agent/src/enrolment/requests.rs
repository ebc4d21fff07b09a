//! Connections to a server's API and node port, and single requests over them.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use deuteron_protocol::NodePortInfo;
use deuteron_tls::{Connector, SERVER_NAME, Stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::HOST;
use hyper::{Request, StatusCode, client};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::{ServerUrl, Settings};

const MAX_ANSWER: usize = 256 << 10;

/// An answer that asking again will not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Also returns the address that answered.
pub async fn connect_to_api(server: &ServerUrl, settings: &Settings) -> Result<(Box<dyn Stream>, IpAddr)> {
    let stream = TcpStream::connect(server.address()).await?;
    stream.set_nodelay(true)?;
    let address = stream.peer_addr()?.ip();
    Ok((settings.server_tls.secure(server.address().0, stream).await?, address))
}

pub async fn directions(server: &ServerUrl, settings: &Settings) -> Result<NodePortInfo> {
    let (stream, api) = connect_to_api(server, settings).await?;
    let (host, path) = server.host_and_path("/deuteron/v1/directions");
    let answer = exchange(stream, Request::get(path).header(HOST, host).body(Full::default())?).await?;
    let mut directions: NodePortInfo = serde_json::from_str(&answer).context("it is no Deuteron server")?;
    if directions.address.ip().is_unspecified() {
        directions.address.set_ip(api);
    } else if directions.address.ip().is_loopback() && !api.is_loopback() {
        bail!("it takes nodes only on its own loopback; give it another --openflow-listen");
    }
    Ok(directions)
}

pub async fn connect_to_node_port(address: SocketAddr, tls: &Connector) -> Result<Box<dyn Stream>> {
    let failed = || format!("cannot use its node port, {address}");
    let stream = TcpStream::connect(address).await.with_context(failed)?;
    stream.set_nodelay(true)?;
    tls.secure(SERVER_NAME, stream).await.with_context(failed)
}

pub async fn post(stream: Box<dyn Stream>, route: &str, body: Vec<u8>) -> Result<String> {
    let request = Request::post(format!("/deuteron/v1/{route}")).header(HOST, SERVER_NAME);
    exchange(stream, request.body(body.into())?).await
}

async fn exchange(stream: Box<dyn Stream>, request: Request<Full<Bytes>>) -> Result<String> {
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let ask = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(|error| anyhow!(error))?;
        anyhow::Ok((head.status, String::from_utf8_lossy(&body.to_bytes()).into_owned()))
    };
    let (status, body) = tokio::join!(ask, connection).0?;
    if status == StatusCode::OK {
        return Ok(body);
    }
    match serde_json::from_str::<Value>(&body).unwrap_or_default()["NeutronError"]["message"].as_str() {
        Some(message) if status.is_client_error() => bail!(Refusal(message.into())),
        Some(message) => bail!("{message}"),
        None => bail!("it answered {status}"),
    }
}
