//! Stand-ins for Nova and a resolver on the host's loopback, and the guests' side of both.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};

use deuteron_lab::METADATA_ADDRESS;
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tempfile::NamedTempFile;

use crate::{FreePort, Host, TIMEOUT};

pub const SHARED_SECRET: &str = "between us";

/// They serve until the test's process ends.
pub struct Upstreams {
    config: NamedTempFile,
    _ports: [FreePort; 3],
}

impl Upstreams {
    /// Nova answers with the request that it got. The first resolver is dead, and the second gives
    /// every name the address 192.0.2.17 by UDP, and 192.0.2.6 by TCP.
    pub fn start() -> Self {
        let ports: [_; 3] = std::array::from_fn(|_| FreePort::take());
        let [nova, dead, resolver] = ports.each_ref().map(|port| port.number);
        serve(nova, echo_request);
        serve(resolver, |mut stream| {
            let answer = resolved(&read_frame(&mut stream), 6);
            write_frame(&mut stream, &answer);
        });
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, resolver)).unwrap();
        std::thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, from)) = socket.recv_from(&mut query) {
                socket.send_to(&resolved(&query[..length], 17), from).unwrap();
            }
        });
        let config = config_file(&format!(
            "[DEFAULT]\nnova_metadata_port = {nova}\nmetadata_proxy_shared_secret = {SHARED_SECRET}\n\
             dnsmasq_dns_servers = 127.0.0.1#{dead}, 127.0.0.1#{resolver}\ndns_domain = cloud.test.\n"
        ));
        Self { config, _ports: ports }
    }

    /// For `lab up`.
    pub fn argument(&self) -> String {
        format!("--config-file {}", self.config.path().display())
    }
}

pub fn config_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn serve(port: u16, converse: fn(TcpStream)) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(converse));
}

/// An HTTP request, with its head and its body.
pub fn read_request(stream: &TcpStream) -> String {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).unwrap() > 0 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
    request
}

fn echo_request(stream: TcpStream) {
    let mut request = read_request(&stream);
    if request.starts_with("GET /hang-up ") {
        return;
    }
    if request.starts_with("GET /large ") {
        request = "x".repeat(100_000);
    }
    write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}", request.len()).unwrap();
}

fn resolved(query: &[u8], last_byte: u8) -> Vec<u8> {
    let mut answer = Message::from_vec(query).unwrap().into_response();
    let address = RData::from(Ipv4Addr::new(192, 0, 2, last_byte));
    answer.add_answer(Record::from_rdata(answer.queries[0].name.clone(), 60, address));
    answer.to_vec().unwrap()
}

fn read_frame(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).unwrap();
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).unwrap();
    message
}

fn write_frame(stream: &mut TcpStream, message: &[u8]) {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).unwrap();
}

/// A guest's way to its node's services, by one family.
#[derive(Clone, Copy)]
pub struct Services<'a> {
    host: &'a Host,
    address: SocketAddr,
}

impl Host {
    pub fn services_v4(&self) -> Services<'_> {
        Services { host: self, address: (METADATA_ADDRESS, 0).into() }
    }

    pub fn services_v6(&self) -> Services<'_> {
        let address = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(METADATA_ADDRESS.to_bits()));
        let scope = self.enter(|| nix::net::if_::if_nametoindex("eth0")).unwrap();
        Services { host: self, address: SocketAddrV6::new(address, 0, 0, scope).into() }
    }
}

impl Services<'_> {
    fn at(mut self, port: u16) -> SocketAddr {
        self.address.set_port(port);
        self.address
    }

    #[track_caller]
    pub fn connect(self, port: u16) -> TcpStream {
        let stream = self.host.enter(|| TcpStream::connect_timeout(&self.at(port), TIMEOUT)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// The status and the body, or 0 if the connection ends without an answer.
    #[track_caller]
    pub fn http(self, request: &str) -> (u16, String) {
        let (mut stream, mut answer) = (self.connect(80), String::new());
        // A refusal may reset the connection before all is sent or read.
        drop(stream.write_all(request.as_bytes()));
        drop(stream.read_to_string(&mut answer));
        let Some((head, body)) = answer.split_once("\r\n\r\n") else { return (0, answer) };
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    #[track_caller]
    pub fn get(self, path: &str) -> (u16, String) {
        self.http(&format!("GET {path} HTTP/1.1\r\nHost: metadata\r\n\r\n"))
    }

    /// A socket that is connected to the DNS service.
    pub fn dns_socket(self) -> UdpSocket {
        let any: SocketAddr = if self.address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }.parse().unwrap();
        let socket = self.host.udp(any);
        socket.connect(self.at(53)).unwrap();
        socket
    }

    /// The records' data in order, or else `Truncated` or the response code.
    #[track_caller]
    pub fn dns_by_udp(self, name: &str, kind: &str) -> String {
        let (socket, mut answer) = (self.dns_socket(), [0; 2000]);
        socket.send(&query(name, kind)).unwrap();
        let length = socket.recv(&mut answer).unwrap();
        summary(&answer[..length])
    }

    #[track_caller]
    pub fn dns_by_tcp(self, name: &str, kind: &str) -> String {
        let mut stream = self.connect(53);
        write_frame(&mut stream, &query(name, kind));
        summary(&read_frame(&mut stream))
    }
}

const QUERY_ID: u16 = 4242;

fn query(name: &str, kind: &str) -> Vec<u8> {
    let kind: RecordType = kind.parse().unwrap();
    let name = name.parse::<std::net::IpAddr>().map_or_else(|_| Name::from_ascii(name).unwrap(), Name::from);
    let mut query = Message::query();
    query.metadata.id = QUERY_ID;
    query.add_query(Query::query(name, kind)).to_vec().unwrap()
}

fn summary(answer: &[u8]) -> String {
    let answer = Message::from_vec(answer).unwrap();
    assert_eq!(answer.metadata.id, QUERY_ID);
    let mut data: Vec<_> = answer.answers.iter().map(|record| record.data.to_string()).collect();
    data.sort();
    match data.is_empty() {
        _ if answer.metadata.truncation => "Truncated".into(),
        true => format!("{:?}", answer.metadata.response_code),
        false => data.join(" "),
    }
}
