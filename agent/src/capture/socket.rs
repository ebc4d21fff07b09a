//! A packet socket that hears both directions of one interface.

use std::io::IoSliceMut;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use deuteron_protocol::capture::{Capture, Frame};
use nix::errno::Errno;
use nix::libc::{self, ETH_P_ALL, SOL_PACKET, TP_STATUS_VLAN_VALID, tpacket_auxdata, tpacket_stats};
use nix::sys::socket::sockopt::{GetStruct, RcvBufForce, ReceiveTimestamp, SetBool};
use nix::sys::socket::{ControlMessageOwned, LinkAddr, MsgFlags, bind, getsockopt, recvmsg, setsockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use socket2::{Domain, Socket, Type};

use super::bpf;

const BUFFER_BYTES: usize = 4 << 20;
const MACS: usize = 12;
const TAG: usize = 4;

#[derive(Clone, Copy)]
struct AuxiliaryData;
nix::setsockopt_impl!(AuxiliaryData, SOL_PACKET, libc::PACKET_AUXDATA, bool, SetBool);

/// Reading them sets them to zero.
#[derive(Clone, Copy)]
struct Statistics;
nix::getsockopt_impl!(
    Statistics,
    SOL_PACKET,
    libc::PACKET_STATISTICS,
    tpacket_stats,
    GetStruct<tpacket_stats>
);

pub struct CaptureSocket {
    socket: Socket,
    index: usize,
    buffer: Vec<u8>,
    snaplen: usize,
    is_untagging: bool,
}

impl CaptureSocket {
    pub fn open(interface: &str, capture: &Capture) -> Result<Self> {
        let mut entries = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == interface);
        let address = entries.find_map(|entry| entry.address?.as_link_addr().copied());
        let address = address.context("the interface is no device of the kernel")?;
        let protocol = i32::from((ETH_P_ALL as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol.into()))?;
        bind(socket.as_raw_fd(), &address)?;
        let (snaplen, is_untagging) = (usize::from(capture.snaplen), capture.source.vlan.is_some());
        let buffer = vec![0; snaplen + MACS + TAG];
        let mut own = Self { socket, index: address.ifindex(), buffer, snaplen, is_untagging };
        // Until now it has heard every interface, with no filter.
        own.close()?;
        while own.receive()?.is_some() {}
        own.take_missed()?;
        setsockopt(&own.socket, RcvBufForce, &BUFFER_BYTES)?;
        setsockopt(&own.socket, ReceiveTimestamp, &true)?;
        setsockopt(&own.socket, AuxiliaryData, &true)?;
        own.socket
            .attach_filter(&bpf::program(capture, own.index))
            .context("the kernel refuses the filter")?;
        Ok(own)
    }

    /// Takes no new frames. Those in the buffer can still be read.
    pub fn close(&self) -> Result<()> {
        Ok(self.socket.attach_filter(&[bpf::REJECT])?)
    }

    /// How many frames have found the buffer full since the last call.
    pub fn take_missed(&self) -> Result<u64> {
        Ok(getsockopt(&self.socket, Statistics)?.tp_drops.into())
    }

    /// `None` if no frame waits.
    pub fn receive(&mut self) -> Result<Option<Frame>> {
        loop {
            let mut control = nix::cmsg_space!(TimeVal, tpacket_auxdata);
            let mut parts = [IoSliceMut::new(&mut self.buffer)];
            let fd = self.socket.as_raw_fd();
            let message = match recvmsg::<LinkAddr>(fd, &mut parts, Some(&mut control), MsgFlags::MSG_TRUNC) {
                Err(Errno::EAGAIN) => return Ok(None),
                // A link that goes down says so once, and may come up again.
                Err(Errno::ENETDOWN) => continue,
                other => other?,
            };
            let (mut microseconds, mut tag) = (0, None);
            for control in message.cmsgs()? {
                match control {
                    ControlMessageOwned::ScmTimestamp(time) => microseconds = time.num_microseconds() as u64,
                    ControlMessageOwned::Unknown(auxiliary) => tag = removed_tag(&auxiliary.data_bytes),
                    _ => {}
                }
            }
            if message.address.is_some_and(|from| from.ifindex() == self.index) {
                let length = message.bytes;
                return Ok(Some(self.frame(microseconds, length, tag)));
            }
        }
    }

    fn frame(&self, microseconds: u64, whole: usize, removed_tag: Option<[u8; TAG]>) -> Frame {
        let read = &self.buffer[..whole.min(self.buffer.len())];
        let (macs, rest) = read.split_at(MACS.min(read.len()));
        let mut bytes = match (removed_tag, self.is_untagging) {
            (Some(tag), false) => [macs, &tag, rest].concat(),
            (None, true) => [macs, rest.get(TAG..).unwrap_or_default()].concat(),
            _ => read.to_vec(),
        };
        let length = (whole + bytes.len() - read.len()) as u32;
        bytes.truncate(self.snaplen);
        Frame { microseconds, length, bytes }
    }
}

/// The VLAN tag that the kernel has taken off a frame, out of a `tpacket_auxdata`.
fn removed_tag(auxiliary: &[u8]) -> Option<[u8; TAG]> {
    let number =
        |offset: usize| Some(u16::from_ne_bytes(*auxiliary.get(offset..)?.first_chunk()?).to_be_bytes());
    let status = u32::from_ne_bytes(*auxiliary.first_chunk()?);
    let [kind, control] = [
        std::mem::offset_of!(tpacket_auxdata, tp_vlan_tpid),
        std::mem::offset_of!(tpacket_auxdata, tp_vlan_tci),
    ]
    .map(number);
    let ([a, b], [c, d]) = kind.zip(control)?;
    (status & TP_STATUS_VLAN_VALID != 0).then_some([a, b, c, d])
}
