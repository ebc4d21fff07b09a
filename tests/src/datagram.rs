//! UDP and ICMP as seen across routers, where addresses change on the way.

use std::net::{IpAddr, Ipv4Addr};

use nix::sys::socket::{setsockopt, sockopt};

use crate::{Host, QUIET};

const ANY: (Ipv4Addr, u16) = (Ipv4Addr::UNSPECIFIED, 0);

impl Host {
    /// Sends `size` bytes to `dialled`, which `server` gets at `listening` and sends back.
    /// Returns the address that the server saw them come from.
    #[track_caller]
    pub fn echo(&self, dialled: Ipv4Addr, server: &Host, listening: Ipv4Addr, size: usize) -> IpAddr {
        let (client, listener) = (self.udp(ANY), server.udp((listening, 0)));
        client.connect((dialled, listener.local_addr().unwrap().port())).unwrap();
        let sent: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        let mut received = vec![0; size + 1];
        client.send(&sent).unwrap();
        let (length, source) = listener.recv_from(&mut received).expect("the request is lost");
        listener.send_to(&received[..length], source).unwrap();
        let length = client.recv(&mut received).expect("the reply is lost");
        assert!(received[..length] == sent, "the data changed between {} and {}", self.name, server.name);
        source.ip()
    }

    /// Whether a datagram to `dialled` promptly arrives in `server`, whatever would become of a reply.
    pub fn delivers(&self, dialled: Ipv4Addr, server: &Host) -> bool {
        self.delivers_bytes(dialled, server, 7)
    }

    pub fn delivers_bytes(&self, dialled: Ipv4Addr, server: &Host, size: usize) -> bool {
        let listener = server.udp(ANY);
        listener.set_read_timeout(Some(QUIET)).unwrap();
        self.udp(ANY).send_to(&vec![0; size], (dialled, listener.local_addr().unwrap().port())).unwrap();
        listener.recv(&mut [0; 16]).is_ok()
    }

    /// Sends `size` bytes to a closed port, and returns the error that comes back. DF is set if they fit the link.
    #[track_caller]
    pub fn icmp_error_for(&self, target: Ipv4Addr, ttl: i32, size: usize) -> IcmpError {
        let (mut link, socket) = (self.eth0(), self.udp(ANY));
        setsockopt(&socket, sockopt::Ipv4Ttl, &ttl).unwrap();
        socket.send_to(&vec![0; size], (target, 33_434)).unwrap();
        // The quoted packet must be the one that was sent, with any translation undone.
        let port = socket.local_addr().unwrap().port().to_be_bytes();
        let quoted = [&target.octets()[..], &port].concat();
        let frame = link.expect("an ICMP error", |frame| {
            frame[12..14] == [8, 0] && frame[23] == 1 && frame.get(58..64) == Some(&quoted)
        });
        IcmpError {
            from: Ipv4Addr::new(frame[26], frame[27], frame[28], frame[29]),
            kind: match (frame[34], frame[35]) {
                (11, 0) => IcmpKind::TtlExceeded,
                (3, 3) => IcmpKind::PortUnreachable,
                (3, 4) => IcmpKind::TooBig(u16::from_be_bytes([frame[40], frame[41]])),
                other => panic!("an ICMP error with the type and code {other:?}"),
            },
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct IcmpError {
    pub from: Ipv4Addr,
    pub kind: IcmpKind,
}

#[derive(Debug, PartialEq, Eq)]
pub enum IcmpKind {
    TtlExceeded,
    PortUnreachable,
    TooBig(u16),
}
