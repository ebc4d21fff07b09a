//! A node's certificate, and connections that show it.

use std::net::SocketAddr;
use std::path::Path;

use deuteron_protocol::JoinRequest;
use deuteron_tls::{ClientTls, Connector, JoinToken, PublicKey, SERVER_NAME, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The node's key goes into a file beside `authority`.
pub async fn join(token: String, host: &str, server: SocketAddr, authority: &Path) -> ClientTls {
    let (key, private_key) = PublicKey::generate().unwrap();
    let secret = token.parse::<JoinToken>().unwrap().secret().into();
    let body =
        serde_json::to_string(&JoinRequest { host: host.into(), key: key.to_string(), secret }).unwrap();
    let request = format!("POST /deuteron/v1/join HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len());

    let stranger = ClientTls { cafile: Some(authority.into()), ..ClientTls::default() };
    let mut stream = connect(server, stranger.connector().unwrap().for_agent()).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, certificate) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 "), "{host} could not join: {answer}");

    let file = authority.with_file_name(format!("{host}.pem"));
    std::fs::write(&file, format!("{certificate}\n{private_key}")).unwrap();
    ClientTls { certfile: Some(file), ..stranger }
}

/// Each connection has a connector of its own, so no TLS session is resumed.
pub async fn connect(server: SocketAddr, tls: Connector) -> std::io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(server).await?;
    stream.set_nodelay(true)?;
    tls.secure(SERVER_NAME, stream).await
}
