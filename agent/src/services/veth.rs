//! The veth between the service namespace and the node. Both ends have the same name.

use std::net::IpAddr;

use anyhow::{Context, Result};
use deuteron_topology::{Family, service};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{LinkUnspec, LinkVeth};

use crate::linux::namespace::Namespace;
use crate::linux::netdev::{add_address, finish_checksums_in_software, fresh_name, netlink};
use crate::linux::sysctl::{set, set_if_present};

pub const PREFIX: &str = "svc-";

/// The link's name, if the veth is fully set up.
pub fn intact_link(namespace: &Namespace) -> Result<Option<String>> {
    let entries = namespace.enter(link_entries)?;
    let Some(InterfaceAddress { interface_name: name, flags, .. }) = entries.first() else { return Ok(None) };
    let addresses = || entries.iter().filter_map(|entry| entry.address);
    let ip_addresses = addresses().filter_map(|address| {
        let v6 = || Some(IpAddr::from(address.as_sockaddr_in6()?.ip()));
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(v6)
    });
    let is_intact = flags.contains(InterfaceFlags::IFF_LOWER_UP | InterfaceFlags::IFF_NOARP)
        && addresses()
            .any(|address| address.as_link_addr().and_then(|link| link.addr()) == Some(service::MAC.0))
        && ip_addresses.filter(|&address| address == service::inner_address(address.into())).count() == 2
        && if_nametoindex(name.as_str()).is_ok();
    Ok(is_intact.then(|| name.clone()))
}

/// Replaces whatever link there is. The addresses come last, so a half-made link never looks intact.
pub async fn create(namespace: &Namespace) -> Result<String> {
    let (outside, inside) = (netlink()?, namespace.enter(netlink)?);
    let index_inside = |name: &str| namespace.enter(|| Ok(if_nametoindex(name)?));
    if let Some(old) = namespace.enter(link_entries)?.first() {
        let removal = inside.link().del(index_inside(&old.interface_name)?);
        removal.execute().await.context("cannot remove the damaged veth")?;
    }

    let name = fresh_name(PREFIX);
    // Without ARP and ND, the kernel sends every frame to its own MAC, and the flows correct that.
    let inner_end = LinkUnspec::new_with_name(&name)
        .setns_by_fd(namespace.descriptor())
        .address(service::MAC.0.into())
        .arp(false);
    let pair = LinkVeth::new(&name, &name).set_info_data(InfoData::Veth(InfoVeth::Peer(inner_end.build())));
    outside.link().add(pair.arp(false).build()).execute().await.context("cannot add a veth")?;
    set_if_present(&format!("ipv6/conf/{name}/disable_ipv6"), "1")?;
    namespace.enter(|| {
        set("ipv4/ip_forward", "0")?;
        for (key, value) in
            [("forwarding", "0"), ("accept_ra", "0"), ("addr_gen_mode", "1"), ("disable_ipv6", "0")]
        {
            set(&format!("ipv6/conf/{name}/{key}"), value).context("the kernel must support IPv6")?;
        }
        finish_checksums_in_software(&name).context("cannot turn checksum offload off")
    })?;
    for side in [&outside, &inside] {
        let up = LinkUnspec::new_with_name(&name).up().build();
        side.link().set(up).execute().await.context("cannot set the veth up")?;
    }
    for family in Family::BOTH {
        let (address, length) = (service::inner_address(family), service::callers(family).prefix_len());
        add_address(&inside, index_inside(&name)?, address, length).await?;
    }
    Ok(name)
}

/// One entry for the link in the calling thread's namespace, and one for each of its addresses.
pub fn link_entries() -> Result<Vec<InterfaceAddress>> {
    Ok(getifaddrs()?.filter(|entry| entry.interface_name.starts_with(PREFIX)).collect())
}
