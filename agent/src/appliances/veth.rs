//! The veth between an appliance's namespace and the node. Both ends have the same name.

use anyhow::{Context, Result};
use deuteron_protocol::appliance::ApplianceNetwork;
use deuteron_topology::{HIGH_PORTS, LOW_PORTS, PortRange};
use futures_util::TryStreamExt;
use nix::net::if_::if_nametoindex;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::{Handle, LinkUnspec, LinkVeth};

use crate::linux::namespace::Namespace;
use crate::linux::netdev::{finish_checksums_in_software, fresh_name, netlink};
use crate::linux::sysctl::{set, set_if_present};

const PREFIX: &str = "apl-";

/// The inner end.
pub struct InnerLink {
    pub netlink: Handle,
    pub index: u32,
    pub name: String,
}

#[derive(Default)]
pub struct Veth {
    /// The link that was last set up, whether to forward, and whether to use the low ports.
    configured: Option<(String, bool, bool)>,
}

impl Veth {
    pub async fn reconcile(
        &mut self,
        namespace: &Namespace,
        network: &ApplianceNetwork,
    ) -> Result<InnerLink> {
        let inside = namespace.enter(netlink)?;
        let (name, message) = match find(&inside).await? {
            Some((name, message)) if if_nametoindex(name.as_str()).is_ok() => (name, message),
            _ => {
                remove(namespace).await?;
                add(namespace).await?;
                find(&inside).await?.context("the new veth is gone")?
            }
        };
        let is_correct = message.header.flags.contains(LinkFlags::LowerUp)
            && message.attributes.contains(&LinkAttribute::Mtu(network.mtu.into()))
            && message.attributes.contains(&LinkAttribute::Address(network.mac.0.into()));
        let link = InnerLink { netlink: inside, index: message.header.index, name };
        let wanted = Some((link.name.clone(), network.forwards, network.uses_low_ports));
        if !is_correct || self.configured != wanted {
            self.configured = None;
            configure(namespace, &link, network).await.context("cannot set up the veth")?;
            self.configured = wanted;
        }
        Ok(link)
    }
}

/// At once, whereas the kernel takes its time over the links of a namespace that has ended.
pub async fn remove(namespace: &Namespace) -> Result<()> {
    let inside = namespace.enter(netlink)?;
    if let Some((_, link)) = find(&inside).await? {
        inside.link().del(link.header.index).execute().await.context("cannot remove the veth")?;
    }
    Ok(())
}

async fn find(inside: &Handle) -> Result<Option<(String, LinkMessage)>> {
    let links: Vec<_> = inside.link().get().execute().try_collect().await.context("cannot list links")?;
    Ok(links.into_iter().find_map(|link| {
        let name = link.attributes.iter().find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) if name.starts_with(PREFIX) => Some(name.clone()),
            _ => None,
        });
        Some((name?, link))
    }))
}

async fn add(namespace: &Namespace) -> Result<()> {
    let name = fresh_name(PREFIX);
    let inner_end = LinkUnspec::new_with_name(&name).setns_by_fd(namespace.descriptor());
    let pair = LinkVeth::new(&name, &name).set_info_data(InfoData::Veth(InfoVeth::Peer(inner_end.build())));
    netlink()?.link().add(pair.arp(false).down().build()).execute().await.context("cannot add a veth")
}

/// Does no harm to a link that is in use.
async fn configure(namespace: &Namespace, link: &InnerLink, network: &ApplianceNetwork) -> Result<()> {
    let (outside, inside, name) = (netlink()?, &link.netlink, &link.name);
    let named = || LinkUnspec::new_with_name(name);
    let sized = || named().mtu(network.mtu.into());
    outside.link().set(sized().build()).execute().await?;
    inside.link().set(sized().address(network.mac.0.into()).build()).execute().await?;
    set_if_present(&format!("ipv6/conf/{name}/disable_ipv6"), "1")?;
    namespace.enter(|| {
        tune(name, network)?;
        finish_checksums_in_software(name).context("cannot turn checksum offload off")
    })?;
    inside.link().set(LinkUnspec::new_with_name("lo").up().build()).execute().await?;
    for side in [&outside, inside] {
        side.link().set(named().up().build()).execute().await?;
    }
    Ok(())
}

/// A new namespace starts with the machine's IPv4 settings, whatever those are.
fn tune(link: &str, network: &ApplianceNetwork) -> Result<()> {
    let PortRange { first, last } = if network.uses_low_ports { LOW_PORTS } else { HIGH_PORTS };
    set("ipv4/ip_local_port_range", &format!("{first} {last}"))?;
    let forwarding = if network.forwards { "1" } else { "0" };
    set("ipv4/ip_forward", forwarding)?;
    set_if_present("ipv6/conf/all/forwarding", forwarding)?;
    for scope in ["all", "default", link] {
        // ARP asks in the name of the port's own address, and never of one that is only routed here.
        for (key, value) in
            [("send_redirects", "0"), ("rp_filter", "0"), ("arp_announce", "2"), ("promote_secondaries", "1")]
        {
            set(&format!("ipv4/conf/{scope}/{key}"), value)?;
        }
        for key in ["accept_ra", "accept_dad", "disable_ipv6"] {
            set_if_present(&format!("ipv6/conf/{scope}/{key}"), "0")?;
        }
    }
    Ok(())
}
