//! The contract between the flows and a node's service namespace, which hangs on br-int by one
//! interface with the MAC [`MAC`]. Nothing here depends on a tenant's addresses.
//!
//! **Metadata and DNS.** Flows give a guest's packet the destination [`inner_address`] and, from
//! its switch port alone, the source [`caller_address`]. They undo both on the way back, where
//! the frame's destination MAC does not matter.
//!
//! **Neighbour advertisements**, which the kernel datapath cannot build. A solicitation arrives
//! with the MAC to advertise as its Ethernet destination, and an address in [`DISCOVERY`] as its
//! IPv6 destination. The answer comes from that MAC and that address, which flows then replace
//! by the target.
//!
//! **DHCP and router solicitations.** A request arrives as the guest sent it, but with the [`caller_mac`] of its
//! slot as its destination. An answer is the frame for the guest, with the slot in a VLAN tag ([`slot_tci`]).
//!
//! **Packets that are too big.** The start of one arrives with its sender's [`caller_mac`] as its destination, and
//! with the [`too_big_mac`] of the MTU as its source. The error goes back as an answer to DHCP does. All else in
//! such a packet is the guest's choice, so no other service may take it.
//!
//! **Identity.** Slots are reused, and the agent's plan may be stale. So before it answers a slot, the agent sends
//! an IPv6 packet to the slot's address in [`IDENTITY`]. It comes back with the port's [`Identity`] as its source.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::{Family, Id, Mac, Node, Port, address_number, number_address};

/// Also the sender of DHCP answers. It never leaves a node.
pub const MAC: Mac = Mac([0xfa, 0x16, 0x3f, 0, 0, 0]);
pub const METADATA_PORT: u16 = 80;
pub const DNS_PORT: u16 = 53;
pub const DISCOVERY: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0xde07, 1, 0, 0, 0, 0, 0), 64);
pub const IDENTITY: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0xde07, 2, 0, 0, 0, 0, 0), 112);
/// The first four bytes of every [`caller_mac`].
pub const CALLER_MACS: [u8; 4] = [0xfa, 0x16, 0x3f, 0xff];

/// A digest of what makes a port's answers its own: its id, its instance, its project and its addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(uuid::Uuid);

impl Identity {
    pub fn of(port: &Port) -> Self {
        let addresses = String::from_iter(port.addresses().map(|address| format!("{address} ")));
        let (device, project) = (&port.device_id, &port.meta.project_id);
        let text = format!("{} {addresses}{} {device}{project}", port.id, device.len());
        Self(Id::<Self>::derived("identity", &text).uuid())
    }
}

impl From<Identity> for Ipv6Addr {
    fn from(identity: Identity) -> Self {
        identity.0.into_bytes().into()
    }
}

impl From<Ipv6Addr> for Identity {
    fn from(address: Ipv6Addr) -> Self {
        Self(uuid::Uuid::from_bytes(address.octets()))
    }
}

pub fn caller_mac(slot: u16) -> Mac {
    Mac::from_number(u128::from(u32::from_be_bytes(CALLER_MACS)) << 16 | u128::from(slot))
}

/// A group address, so that it is no port's own.
pub fn too_big_mac(mtu: u16) -> Mac {
    let [high, low] = mtu.to_be_bytes();
    Mac([0xfb, 0x16, 0x3f, 0, high, low])
}

/// The MTU in a [`too_big_mac`].
pub fn exceeded_mtu(mac: Mac) -> Option<u16> {
    let Mac([.., high, low]) = mac;
    Some(u16::from_be_bytes([high, low])).filter(|&mtu| too_big_mac(mtu) == mac)
}

/// The slot's low 12 bits are the VLAN id, and the others the priority.
pub fn slot_tci(slot: u16) -> u16 {
    slot & 0xfff | slot >> 12 << 13
}

/// The last 16 bits of a caller's address are its port's slot.
pub fn callers(family: Family) -> IpNet {
    match family {
        Family::V4 => Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 16).into(),
        Family::V6 => Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0xde07, 0, 0, 0, 0, 0, 0), 112).into(),
    }
}

pub fn caller_address(family: Family, slot: u16) -> IpAddr {
    let first = callers(family).network();
    number_address(address_number(first) | u128::from(slot), first)
}

pub fn caller_slot(address: IpAddr) -> Option<u16> {
    callers(address.into()).contains(&address).then(|| address_number(address) as u16)
}

/// Where the services listen. No port has a slot this high.
pub fn inner_address(family: Family) -> IpAddr {
    caller_address(family, 0xfffe)
}

/// The services' IPv6 address as guests see it: `fe80::` and the IPv4 one, as in OpenStack.
pub fn link_local(service_address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(service_address.to_bits()))
}

/// The source of the frames that a node sends to a physical network in its own name.
pub fn node_mac(node: &Node) -> Mac {
    Mac::from_number(u128::from(MAC) | u128::from(node.key))
}
