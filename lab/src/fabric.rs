//! The physical side of a lab: the underlay, the physical networks, and the cables to them.

use anyhow::Result;

use crate::plan::Physnet;
use crate::{Datapath, Lab, Node, OUTSIDE, WIRE};

const UNDERLAY: &str = "underlay";
/// The interface by which a node is on the underlay.
pub(crate) const UNDERLAY_UPLINK: &str = "eth0";

/// For a namespace that stands for cables, whose kernel must keep out of the frames.
pub(crate) const BYSTANDER: [(&str, &str); 5] = [
    ("ipv6/conf/default/disable_ipv6", "1"),
    ("ipv4/conf/all/arp_ignore", "1"),
    ("bridge/bridge-nf-call-iptables", "0"),
    ("bridge/bridge-nf-call-ip6tables", "0"),
    ("bridge/bridge-nf-call-arptables", "0"),
];

/// For guests and `outside`: addresses are usable at once, and predictable.
pub(crate) const HOST: [(&str, &str); 4] = [
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/default/addr_gen_mode", "0"),
    ("ipv6/conf/default/use_tempaddr", "0"),
    ("ipv4/ping_group_range", "0 0"),
];

/// A veth from a host's interface to one of the wire's bridges.
struct Cable<'a> {
    host: &'a str,
    interface: String,
    network: String,
}

impl Cable<'_> {
    fn wire_end(&self) -> String {
        format!("{}-{}", self.host, self.interface)
    }
}

fn cables(node: &Node) -> impl Iterator<Item = Cable<'_>> {
    let underlay = Cable { host: &node.name, interface: UNDERLAY_UPLINK.into(), network: UNDERLAY.into() };
    let physical =
        |physnet: Physnet| Cable { host: &node.name, interface: physnet.uplink(), network: physnet.name() };
    std::iter::once(underlay).chain(node.physnets().map(physical))
}

impl Lab {
    /// Creates the namespaces of the wire, the nodes and `outside`, and joins them.
    pub(crate) fn lay_wires(&self) -> Result<()> {
        let (wire, outside) = (self.namespace(WIRE), self.namespace(OUTSIDE));
        wire.create(&BYSTANDER)?;
        outside.create(&HOST)?;
        crate::in_parallel(self.nodes(), |node| self.namespace(&node.name).create(&[]))?;

        let mut lines = vec![format!("link add {UNDERLAY} up type bridge mcast_snooping 0")];
        // A bridge that knows no VLANs would confuse one MAC on two of them, so it learns nothing.
        let hub = |physnet: Physnet| {
            format!("link add {} up type bridge mcast_snooping 0 ageing_time 0", physnet.name())
        };
        lines.extend(self.plan.physnets().map(hub));
        let to_outside = Cable { host: OUTSIDE, interface: "eth0".into(), network: Physnet(1).name() };
        let cables = Vec::from_iter(self.nodes().iter().flat_map(cables).chain([to_outside]));
        lines.extend(cables.iter().map(|cable| {
            format!(
                "link add {} up master {} type veth peer name {} netns {}",
                cable.wire_end(),
                cable.network,
                cable.interface,
                self.namespace(cable.host).name()
            )
        }));
        wire.ip(lines)?;
        // A real cable carries only finished frames. The kernel's datapath cannot tell the difference.
        if self.datapath() == Datapath::Userspace {
            cables.iter().try_for_each(|cable| wire.disable_offload(&cable.wire_end()))?;
        }

        outside.ip([
            "address add 203.0.113.1/24 dev eth0".into(),
            "address add 2001:db8:ffff::1/64 dev eth0".into(),
            "link set eth0 up".into(),
        ])
    }

    /// Plugs in or pulls all of a node's cables. The kernel datapath forwards without its daemon,
    /// so this is what makes a node dead to the others.
    pub(crate) fn set_cables(&self, node: &Node, plugged: bool) -> Result<()> {
        let state = if plugged { "up" } else { "down" };
        let lines = cables(node).map(|cable| format!("link set {} {state}", cable.interface));
        self.namespace(&node.name).ip(lines)
    }
}
