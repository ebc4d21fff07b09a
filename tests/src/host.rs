//! Sockets inside the lab's namespaces.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Deref;

use deuteron_lab::Namespace;

use crate::frame::{Station, parse_mac};
use crate::traffic::Pinger;
use crate::{Link, PingCount, Pings, QUIET, Record, TIMEOUT};

/// A guest, a node, `outside` or `wire`.
#[derive(Clone)]
pub struct Host {
    pub name: String,
    namespace: Namespace,
}

impl Host {
    pub(crate) fn new(name: &str, namespace: Namespace) -> Self {
        Self { name: name.into(), namespace }
    }

    /// Runs `job` inside the host. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        self.namespace.enter(job).unwrap()
    }

    pub fn link(&self, interface: &str) -> Link {
        self.enter(|| Link::open(&self.name, interface))
    }

    pub fn eth0(&self) -> Link {
        self.link("eth0")
    }

    fn pinger(&self, target: IpAddr) -> Pinger {
        self.enter(|| Pinger::new(target))
    }

    /// Asserts that a single ping is answered.
    #[track_caller]
    pub fn ping(&self, target: impl Into<IpAddr>) {
        let target = target.into();
        assert!(self.pinger(target).once(TIMEOUT), "{} has no answer from {target}", self.name);
    }

    /// Whether a single ping is answered promptly.
    pub fn reaches(&self, target: impl Into<IpAddr>) -> bool {
        self.pinger(target.into()).once(QUIET)
    }

    /// Pings until there is an answer.
    #[track_caller]
    pub fn wait_to_reach(&self, target: impl Into<IpAddr>) {
        let target = target.into();
        crate::wait_until(&format!("{} reaches {target}", self.name), || self.reaches(target));
    }

    /// Pings until three in a row go unanswered.
    #[track_caller]
    pub fn wait_to_lose(&self, target: impl Into<IpAddr>) {
        let target = target.into();
        let lost = || (0..3).all(|_| !self.reaches(target));
        crate::wait_until(&format!("{} no longer reaches {target}", self.name), lost);
    }

    /// Pings every 10 ms from before `disturbance` until after it.
    pub fn ping_during(&self, target: impl Into<IpAddr>, disturbance: impl FnOnce()) -> PingCount {
        let pings = self.start_pings(target);
        disturbance();
        pings.finish()
    }

    pub fn start_pings(&self, target: impl Into<IpAddr>) -> Pings {
        self.pinger(target.into()).repeat()
    }

    pub fn udp(&self, local: impl Into<SocketAddr>) -> UdpSocket {
        let local = local.into();
        let socket = self.enter(|| UdpSocket::bind(local)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    /// Connects to a new listener at `address` in `server`, and returns both ends.
    #[track_caller]
    pub fn connect(&self, server: &Host, address: impl Into<IpAddr>) -> (TcpStream, TcpStream) {
        let address = address.into();
        let listener = server.enter(|| TcpListener::bind((address, 0))).unwrap();
        let client = self.enter(|| TcpStream::connect_timeout(&listener.local_addr()?, TIMEOUT)).unwrap();
        let accepted = listener.accept().unwrap().0;
        for stream in [&client, &accepted] {
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        }
        (client, accepted)
    }

    /// Asserts that TCP carries many segments of full size, in each direction.
    #[track_caller]
    pub fn exchange_tcp(&self, server: &Host, address: impl Into<IpAddr>) {
        let (client, accepted) = self.connect(server, address);
        let sent: Vec<u8> = (0..50_000u32).flat_map(u32::to_be_bytes).collect();
        for (mut from, mut to) in [(&client, &accepted), (&accepted, &client)] {
            let mut received = Vec::new();
            std::thread::scope(|scope| {
                scope.spawn(|| from.write_all(&sent).and_then(|()| from.shutdown(Shutdown::Write)).unwrap());
                to.read_to_end(&mut received).unwrap();
            });
            assert!(received == sent, "TCP between {} and {} changed the data", self.name, server.name);
        }
    }
}

/// A host on a port.
pub struct Guest {
    host: Host,
    pub port: Record,
}

impl Guest {
    pub(crate) fn new(host: Host, port: Record) -> Self {
        Self { host, port }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let fixed_ips = self.port["fixed_ips"].as_array().unwrap().iter();
        fixed_ips.map(|fixed| fixed["ip_address"].as_str().unwrap().parse().unwrap())
    }

    /// Its first IPv4 address.
    pub fn ip(&self) -> Ipv4Addr {
        let v4 = |address| if let IpAddr::V4(ip) = address { Some(ip) } else { None };
        self.addresses().find_map(v4).expect("the port has no IPv4 address")
    }

    pub fn station(&self) -> Station {
        Station { mac: parse_mac(self.port.text("mac_address")), ip: self.ip() }
    }
}

impl Deref for Guest {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
