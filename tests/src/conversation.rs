//! A TCP connection that a test keeps open.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use crate::{Host, Repeater, TIMEOUT};

pub struct Conversation {
    client: TcpStream,
    server: TcpStream,
}

impl Conversation {
    /// From `client` to `port` of `server`, which it knows by `address`.
    #[track_caller]
    pub fn open(client: &Host, server: &Host, address: impl Into<IpAddr>, port: u16) -> Self {
        let address = address.into();
        let anywhere = if address.is_ipv4() { "0.0.0.0" } else { "::" };
        let listener = server.enter(|| TcpListener::bind((anywhere, port))).unwrap();
        let remote = (address, listener.local_addr().unwrap().port()).into();
        let client = client.enter(|| TcpStream::connect_timeout(&remote, TIMEOUT)).unwrap();
        let server = listener.accept().unwrap().0;
        for stream in [&client, &server] {
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            stream.set_nodelay(true).unwrap();
        }
        Self { client, server }
    }

    #[track_caller]
    pub fn client_speaks(&self) {
        pass(&self.client, &self.server);
    }

    #[track_caller]
    pub fn server_speaks(&self) {
        pass(&self.server, &self.client);
    }

    /// Both ends take turns, and `finish` fails if the connection broke.
    pub fn keep_busy(self) -> Repeater {
        Repeater::start(move |_| {
            self.client_speaks();
            self.server_speaks();
        })
    }
}

#[track_caller]
fn pass(mut from: &TcpStream, mut to: &TcpStream) {
    let (sent, mut received) = (rand::random::<[u8; 16]>(), [0; 16]);
    from.write_all(&sent).unwrap();
    to.read_exact(&mut received).unwrap();
    assert_eq!(received, sent);
}
