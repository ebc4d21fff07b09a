//! Uses that weigh on the API's memory, threads and validations.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use deuteron_tests::{TIMEOUT, json, merged};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrIn, bind, connect, setsockopt, socket, sockopt,
};
use reqwest::Method;

use crate::heavy::{Heavy, Load, SPELL, Statuses, TOKEN, repeat, repeat_by};

/// 490 ports with 128 addresses and 50 long tags each, which make a list of 11 MiB. They take a raised quota.
fn make_large_ports(heavy: &Heavy) {
    let quota = json!({"quota": {"flow": 500_000}});
    assert_eq!(heavy.site.api.request(Method::PUT, "/v2.0/quotas/heavy", Some(quota)).0, 200);
    let tags: Vec<_> = (0..50).map(|number| format!("{number:t<255}")).collect();
    for _ in 0..10 {
        heavy.api.create_all("port", vec![merged(heavy.large_port(), json!({"tags": tags})); 49]);
    }
}

/// Sends a request, and reads nothing yet.
fn ask(heavy: &Heavy, token: &str, path: &str) -> TcpStream {
    let server: SocketAddrV4 = heavy.api.url.trim_start_matches("http://").parse().unwrap();
    let socket = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
    // Only a request tells projects apart. Before it, the server has just its client's address to go by.
    setsockopt(&socket, sockopt::IpBindAddressNoPort, &true).unwrap();
    bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 0))).unwrap();
    connect(socket.as_raw_fd(), &SockaddrIn::from(server)).unwrap();
    let mut stream = TcpStream::from(socket);
    setsockopt(&stream, sockopt::RcvBuf, &(64 << 10)).unwrap();
    let request = format!("GET /v2.0/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Auth-Token: {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// 0 if no answer begins within `wait`.
fn status(mut stream: &TcpStream, wait: Duration) -> u16 {
    let mut head = [0; 12];
    stream.set_read_timeout(Some(wait)).unwrap();
    stream.read_exact(&mut head).map_or(0, |()| str::from_utf8(&head[9..]).unwrap().parse().unwrap())
}

/// 150 clients ask for that list, take none of it, and leave. Then 150 more come.
pub fn slow_readers<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    make_large_ports(heavy);
    let round = |statuses: &mut Statuses| {
        let streams: Vec<_> = (0..150).map(|_| ask(heavy, TOKEN, "ports")).collect();
        std::thread::sleep(SPELL / 3);
        streams.iter().for_each(|stream| statuses.count(status(stream, Duration::from_millis(1))));
    };
    Box::new(move || repeat(round).to_string())
}

/// A list of those ports by 1,000 parts of addresses.
fn filtered_list() -> String {
    let filters = (0..1000).map(|number| format!("fixed_ips=ip_address_substr=9.9.9.{number}"));
    format!("ports?{}", Vec::from_iter(filters).join("&"))
}

/// 16 clients ask for that, and leave if they have no answer in 0.3 s.
pub fn long_filters<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    make_large_ports(heavy);
    let path = filtered_list();
    let round = move |statuses: &mut Statuses| {
        statuses.count(status(&ask(heavy, TOKEN, &path), Duration::from_millis(300)))
    };
    Box::new(|| repeat_by(16, round).to_string())
}

/// 2,000 clients ask for it at once, and leave after a while. Then 2,000 more come.
pub fn many_readers<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    make_large_ports(heavy);
    let path = filtered_list();
    let round = move |statuses: &mut Statuses| {
        let streams: Vec<_> = (0..2000).map(|_| ask(heavy, TOKEN, &path)).collect();
        std::thread::sleep(SPELL / 3);
        streams.iter().for_each(|stream| statuses.count(status(stream, Duration::from_micros(1))));
    };
    Box::new(move || repeat(round).to_string())
}

/// 1,200 requests at a time, each time with another token that Keystone does not know.
pub fn bad_token<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let round = |statuses: &mut Statuses| {
        let token = format!("bad-{}", rand::random::<u64>());
        let streams: Vec<_> = (0..1200).map(|_| ask(heavy, &token, "ports")).collect();
        streams.iter().for_each(|stream| statuses.count(status(stream, TIMEOUT)));
    };
    Box::new(move || repeat(round).to_string())
}
