//! Sockets for whole frames on the service link.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, ETH_P_ALL, ETH_P_IPV6};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::net::UdpSocket;

use super::{PAUSE_AFTER_ERROR, veth};

pub const MAX_FRAME: usize = 1514;
const NEXT_HEADER_OFFSET: u32 = 20;

/// Which frames a socket gets. No other traffic can fill its buffer.
pub enum Filter {
    Ipv6NextHeader(u8),
    /// The first four bytes of the destination MAC.
    Destination([u8; 4]),
}

/// Tokio has no type for packet sockets, but the one for datagrams serves.
pub struct PacketSocket(UdpSocket);

impl PacketSocket {
    pub fn open(link: &str, filter: Filter) -> Result<Self> {
        let (protocol, size, offset, wanted) = match filter {
            Filter::Ipv6NextHeader(header) => (ETH_P_IPV6, BPF_B, NEXT_HEADER_OFFSET, header.into()),
            Filter::Destination(prefix) => (ETH_P_ALL, BPF_W, 0, u32::from_be_bytes(prefix)),
        };
        let protocol = i32::from((protocol as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol.into()))
            .context("cannot open a packet socket")?;
        socket.attach_filter(&[
            SockFilter::new((BPF_LD | size | BPF_ABS) as u16, 0, 0, offset),
            SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, wanted),
            SockFilter::new(BPF_RET as u16, 0, 0, MAX_FRAME as u32),
            SockFilter::new(BPF_RET as u16, 0, 0, 0),
        ])?;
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
