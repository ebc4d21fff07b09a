//! The physical side of a lab: the underlay, the physical networks, and the veth pairs that join nodes to
//! them.

use anyhow::Result;

use crate::plan::Physnet;
use crate::{Datapath, Lab, Node, OUTSIDE, WIRE};

const UNDERLAY: &str = "underlay";
/// The interface by which a node is on the underlay.
pub(crate) const UNDERLAY_UPLINK: &str = "eth0";

/// For a namespace that only bridges frames, whose kernel must not answer or filter them.
pub(crate) const BRIDGE_SYSCTLS: [(&str, &str); 5] = [
    ("ipv6/conf/default/disable_ipv6", "1"),
    ("ipv4/conf/all/arp_ignore", "1"),
    ("bridge/bridge-nf-call-iptables", "0"),
    ("bridge/bridge-nf-call-ip6tables", "0"),
    ("bridge/bridge-nf-call-arptables", "0"),
];

/// For guests and `outside`: addresses are usable at once, and predictable.
pub(crate) const HOST_SYSCTLS: [(&str, &str); 4] = [
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/default/addr_gen_mode", "0"),
    ("ipv6/conf/default/use_tempaddr", "0"),
    ("ipv4/ping_group_range", "0 0"),
];

/// A veth pair from a host's interface to one of the bridges in the namespace `wire`.
struct Veth<'a> {
    host: &'a str,
    interface: String,
    network: String,
}

impl Veth<'_> {
    fn fabric_end(&self) -> String {
        format!("{}-{}", self.host, self.interface)
    }
}

fn veths(node: &Node) -> impl Iterator<Item = Veth<'_>> {
    let underlay = Veth { host: &node.name, interface: UNDERLAY_UPLINK.into(), network: UNDERLAY.into() };
    let physical =
        |physnet: Physnet| Veth { host: &node.name, interface: physnet.uplink(), network: physnet.name() };
    std::iter::once(underlay).chain(node.physnets().map(physical))
}

impl Lab {
    /// Creates the namespaces of the wire, the nodes and `outside`, and joins them.
    pub(crate) fn build_fabric(&self) -> Result<()> {
        let (wire, outside) = (self.namespace(WIRE), self.namespace(OUTSIDE));
        wire.create(&BRIDGE_SYSCTLS)?;
        outside.create(&HOST_SYSCTLS)?;
        crate::in_parallel(self.nodes(), |node| self.namespace(&node.name).create(&[]))?;

        let mut lines = vec![format!("link add {UNDERLAY} up type bridge mcast_snooping 0")];
        // A bridge that knows no VLANs would confuse one MAC on two of them, so it learns nothing.
        let hub = |physnet: Physnet| {
            format!("link add {} up type bridge mcast_snooping 0 ageing_time 0", physnet.name())
        };
        lines.extend(self.plan.physnets().map(hub));
        let to_outside = Veth { host: OUTSIDE, interface: "eth0".into(), network: Physnet(1).name() };
        let veths = Vec::from_iter(self.nodes().iter().flat_map(veths).chain([to_outside]));
        lines.extend(veths.iter().map(|veth| {
            format!(
                "link add {} up master {} type veth peer name {} netns {}",
                veth.fabric_end(),
                veth.network,
                veth.interface,
                self.namespace(veth.host).name()
            )
        }));
        wire.ip(lines)?;
        // A real cable carries only finished frames. The kernel's datapath cannot tell the difference.
        if self.datapath() == Datapath::Userspace {
            veths.iter().try_for_each(|veth| wire.disable_offload(&veth.fabric_end()))?;
        }

        outside.ip([
            "address add 203.0.113.1/24 dev eth0".into(),
            "address add 2001:db8:ffff::1/64 dev eth0".into(),
            "link set eth0 up".into(),
        ])
    }

    /// Sets all of a node's links up or down. The kernel datapath forwards without its daemon, so only this
    /// makes a node dead to the others.
    pub(crate) fn set_links(&self, node: &Node, plugged: bool) -> Result<()> {
        let state = if plugged { "up" } else { "down" };
        let lines = veths(node).map(|veth| format!("link set {} {state}", veth.interface));
        self.namespace(&node.name).ip(lines)
    }
}
