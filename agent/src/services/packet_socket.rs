//! Sockets for whole frames on the service link.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use etherparse::IpNumber;
use nix::libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, ETH_P_ALL, ETH_P_IPV6};
use nix::libc::{PACKET_OUTGOING, SKF_AD_OFF, SKF_AD_PKTTYPE};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::net::UdpSocket;

use super::{PAUSE_AFTER_ERROR, veth};

pub const MAX_FRAME: usize = 1514;
const NEXT_HEADER_OFFSET: u32 = 20;

/// Which incoming frames a socket gets. No other traffic can fill its buffer.
pub struct Filter {
    /// The first four bytes of the destination MAC.
    pub destination: Option<[u8; 4]>,
    pub ipv6_next_header: Option<IpNumber>,
}

impl Filter {
    fn program(&self) -> Vec<SockFilter> {
        let keep = |bytes: usize| SockFilter::new(BPF_RET as u16, 0, 0, bytes as u32);
        let require = |size: u32, offset: u32, is_equal: bool, value: u32| {
            let load = SockFilter::new((BPF_LD | size | BPF_ABS) as u16, 0, 0, offset);
            [
                load,
                SockFilter::new((BPF_JMP | BPF_JEQ) as u16, is_equal.into(), (!is_equal).into(), value),
                keep(0),
            ]
        };
        let checks = [
            // The agent's answers go to MACs that tenants choose, so they may look like any request.
            Some(require(BPF_W, (SKF_AD_OFF + SKF_AD_PKTTYPE) as u32, false, PACKET_OUTGOING.into())),
            self.destination.map(|prefix| require(BPF_W, 0, true, u32::from_be_bytes(prefix))),
            self.ipv6_next_header.map(|header| require(BPF_B, NEXT_HEADER_OFFSET, true, header.0.into())),
        ];
        checks.into_iter().flatten().flatten().chain([keep(MAX_FRAME)]).collect()
    }
}

/// Tokio has no type for packet sockets, but the one for datagrams serves.
pub struct PacketSocket(UdpSocket);

impl PacketSocket {
    pub fn open(link: &str, filter: Filter) -> Result<Self> {
        let protocol = if filter.ipv6_next_header.is_some() { ETH_P_IPV6 } else { ETH_P_ALL };
        let protocol = i32::from((protocol as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol.into()))
            .context("cannot open a packet socket")?;
        socket.attach_filter(&filter.program())?;
        super::enlarge_buffer(&socket)?;
        let mut entries = veth::link_entries()?.into_iter().filter(|entry| entry.interface_name == link);
        let address = entries.find_map(|entry| entry.address?.as_link_addr().copied());
        nix::sys::socket::bind(socket.as_raw_fd(), &address.context("the veth is gone")?)?;
        Ok(Self(UdpSocket::from_std(socket.into())?))
    }

    /// Safe to cancel.
    pub async fn receive<'a>(&self, buffer: &'a mut [u8; MAX_FRAME]) -> &'a [u8] {
        loop {
            match self.0.recv(buffer).await {
                Ok(length) => return &buffer[..length],
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }

    /// A frame that is lost here is asked for again.
    pub async fn send(&self, frame: &[u8]) {
        drop(self.0.send(frame).await);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use etherparse::PacketBuilder;
    use nix::sched::{CloneFlags, unshare};

    use super::*;

    #[tokio::test]
    async fn a_socket_gets_only_incoming_frames_that_meet_its_whole_filter() {
        unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root");
        let [own, peer] = ["a", "b"].map(|end| format!("{}{end}", veth::PREFIX));
        for words in
            [format!("add {own} type veth peer {peer}"), format!("set {own} up"), format!("set {peer} up")]
        {
            assert!(Command::new("ip").arg("link").args(words.split(' ')).status().unwrap().success());
        }
        let frame = |mac: u8, header: u8, payload: u8| {
            let (builder, mut frame) = (PacketBuilder::ethernet2([8; 6], [mac; 6]), Vec::new());
            builder.ipv6([1; 16], [2; 16], 1).write(&mut frame, IpNumber(header), &[payload]).unwrap();
            frame
        };
        let open = |link, ipv6_next_header| {
            PacketSocket::open(link, Filter { destination: Some([2; 4]), ipv6_next_header }).unwrap()
        };
        let (wide, narrow) = (open(&own, None), open(&own, Some(IpNumber(253))));
        let switch = open(&peer, None);

        narrow.send(&frame(2, 253, 0)).await;
        for sent in [frame(4, 253, 1), frame(2, 254, 2), frame(2, 253, 3)] {
            switch.send(&sent).await;
        }
        assert_eq!(wide.receive(&mut [0; MAX_FRAME]).await, frame(2, 254, 2));
        assert_eq!(narrow.receive(&mut [0; MAX_FRAME]).await, frame(2, 253, 3));
    }
}
