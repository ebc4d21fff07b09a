//! Tap flows and tap mirrors whose port is in use, and whose copies are lost.

use deuteron_protocol::Feature;
use deuteron_protocol::features::port_mirroring::{MirrorPort, PortMirroring};
use deuteron_topology::features::port_mirroring::{MtuMismatch, TapFlow, TapMirror};
use deuteron_topology::{Id, Node, Port, PortStatus, RecordRef};

use crate::doctor::{Check, CloudState, Finding};

const MIRROR_DOWN: Check = Check::feature("mirror-down");
const MIRROR_MTU: Check = Check::feature("mirror-mtu");

/// Why no copy arrives, what to do, and any command for that.
type Fault = (String, &'static str, Option<String>);

pub fn broken_mirrors(cloud: &CloudState) -> Vec<Finding> {
    let finding = |record: RecordRef, port, fault: &dyn Fn(&Node) -> Option<Fault>| {
        let node = active_on(cloud, port)?;
        let (why, remedy, command) = fault(node)?;
        let problem =
            format!("The {} copies nothing from {}: {why}.", cloud.label(record), cloud.label(port));
        let finding = MIRROR_DOWN.warning(problem, remedy).on(node.host()).about(record);
        Some(command.into_iter().fold(finding, Finding::run))
    };
    let flows = (cloud.model.all::<TapFlow>())
        .filter_map(|it| finding(it.id.into(), it.port, &|node| flow_fault(cloud, it, node)));
    let mirrors = (cloud.model.all::<TapMirror>())
        .filter_map(|it| finding(it.id.into(), it.port, &|node| mirror_fault(cloud, it, node)));
    flows.chain(mirrors).collect()
}

/// The API creates no such tap flow, but a network's MTU can change, and an import keeps Neutron's.
pub fn mtu_mismatches(cloud: &CloudState) -> Vec<Finding> {
    let finding = |flow: &TapFlow| {
        let MtuMismatch { source, service } = flow.mtu_mismatch(&cloud.model)?;
        let problem = format!(
            "The {} loses large frames: its source's network has an MTU of {source}, and its tap service's has {service}.",
            cloud.label(flow.id)
        );
        let remedy = format!("Use a tap service on a network with an MTU of at least {source}.");
        Some(MIRROR_MTU.warning(problem, remedy).about(flow.id))
    };
    cloud.model.all::<TapFlow>().filter_map(finding).collect()
}

fn active_on(cloud: &CloudState, port: Id<Port>) -> Option<&Node> {
    cloud.model.get(cloud.model.get(port).filter(|port| port.status == PortStatus::Active)?.node()?)
}

fn flow_fault(cloud: &CloudState, flow: &TapFlow, from: &Node) -> Option<Fault> {
    let port = cloud.model.get(flow.service)?.port;
    if !cloud.model.get(port)?.admin_state_up {
        let why = format!("{} of its tap service is disabled", cloud.label(port));
        return Some((
            why,
            "Delete the tap flow, or run:",
            Some(format!("openstack port set --enable {port}")),
        ));
    }
    let Some(to) = active_on(cloud, port) else {
        let why = format!("{} of its tap service is not ACTIVE", cloud.label(port));
        return Some((why, "Start the guest that has that port, or delete the tap flow.", None));
    };
    (from.id != to.id && from.facts.tunnel_types.is_disjoint(&to.facts.tunnel_types)).then(|| {
        let why = format!("{} and {} have no type of tunnel in common", from.host(), to.host());
        (why, "Give both nodes [ovs] local_ip and the same [agent] tunnel_types, or put both guests on one node.", None)
    })
}

fn mirror_fault(cloud: &CloudState, mirror: &TapMirror, node: &Node) -> Option<Fault> {
    let (remote, wanted) = (mirror.remote_ip, MirrorPort::of(mirror));
    if let Some(owner) =
        cloud.model.referrers::<Node>(Node::near(remote)).find(|it| it.facts.local_ip == Some(remote))
    {
        let why = format!("{remote} is the tunnel address of {}", owner.host());
        return Some((why, "Give the collector another address, and create the tap mirror again.", None));
    }
    if !PortMirroring.is_supported_by(&node.facts.capabilities) {
        return Some(("its node's agent is too old".into(), "Upgrade that agent.", None));
    }
    let mut ports = cloud.report(node.id)?.bridges.iter().flat_map(|bridge| &bridge.ports);
    ports.all(|port| port.attachment != wanted.attachment()).then(|| {
        let why = format!("Open vSwitch has not opened a port of the type {}", wanted.interface_type());
        (
            why,
            "Run `ovs-vsctl show` on that node to see the port's error. The kernel needs its module for GRE.",
            None,
        )
    })
}
