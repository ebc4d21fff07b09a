//! Network devices, by netlink and ethtool. Every function acts in the calling thread's namespace.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::sys::socket::SockaddrStorage;
use rtnetlink::Handle;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags};

/// Each new pair gets a new name, for `ovs-vswitchd` would take an interface with the old name for the
/// one that it has open.
pub fn fresh_name(prefix: &str) -> String {
    format!("{prefix}{:08x}", rand::random::<u32>())
}

/// The address is usable at once.
pub async fn add_address(netlink: &Handle, link: u32, address: IpAddr, length: u8) -> Result<()> {
    let mut request = netlink.address().add(link, address, length);
    request.message_mut().attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
    request.execute().await.with_context(|| format!("cannot add the address {address}"))
}

/// The links that have an address, other than a link-local one of IPv6.
pub fn addressed_links() -> Result<BTreeSet<String>> {
    let addressed = getifaddrs().context("cannot list the host's addresses")?.filter(|entry| {
        entry.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some()
                || address.as_sockaddr_in6().is_some_and(|v6| !v6.ip().is_unicast_link_local())
        })
    });
    Ok(addressed.map(|entry| entry.interface_name).collect())
}

pub fn link_with_address(wanted: IpAddr) -> Option<String> {
    let has_it = |address: SockaddrStorage| match wanted {
        IpAddr::V4(wanted) => address.as_sockaddr_in().is_some_and(|it| it.ip() == wanted),
        IpAddr::V6(wanted) => address.as_sockaddr_in6().is_some_and(|it| it.ip() == wanted),
    };
    getifaddrs().ok()?.find(|entry| entry.address.is_some_and(has_it)).map(|entry| entry.interface_name)
}

/// Whether the link, or a VLAN that is named after it, has an address beyond the link-local one. `None` if not known.
pub fn has_address(link: &str) -> Option<bool> {
    let is_routable = |address: SockaddrStorage| {
        address.as_sockaddr_in().is_some()
            || address.as_sockaddr_in6().is_some_and(|it| !it.ip().is_unicast_link_local())
    };
    let is_its =
        |name: &str| name.strip_prefix(link).is_some_and(|it| it.is_empty() || it.starts_with(['.', ':']));
    Some(getifaddrs().ok()?.any(|it| is_its(&it.interface_name) && it.address.is_some_and(is_routable)))
}

/// The connection ends with its handle.
pub fn netlink() -> Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    tokio::spawn(connection);
    Ok(handle)
}

/// The userspace datapath forwards packets as they are, so their sender must finish checksums.
pub fn finish_checksums_in_software(interface: &str) -> io::Result<()> {
    const SET_TX_CHECKSUM: u32 = 0x17;
    ethtool(interface, SET_TX_CHECKSUM, 0).map(drop)
}

/// Turns GRO and LRO off.
pub fn stop_merging_frames(interface: &str) -> io::Result<()> {
    const GET_FLAGS: u32 = 0x25;
    const SET_FLAGS: u32 = 0x26;
    const SET_GRO: u32 = 0x2c;
    const LRO: u32 = 1 << 15;
    ethtool(interface, SET_GRO, 0)?;
    match ethtool(interface, GET_FLAGS, 0)? {
        flags if flags & LRO != 0 => ethtool(interface, SET_FLAGS, flags & !LRO).map(drop),
        _ => Ok(()),
    }
}

/// For the commands that take or give one number.
#[expect(unsafe_code, reason = "no crate in use wraps this ioctl")]
fn ethtool(interface: &str, command: u32, value: u32) -> io::Result<u32> {
    let mut command_and_value = [command, value];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command_and_value.as_mut_ptr().cast() },
    };
    for (place, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *place = byte as _;
    }
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: `request` and the `ethtool_value` that it points at outlive the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
    Ok(command_and_value[1])
}
