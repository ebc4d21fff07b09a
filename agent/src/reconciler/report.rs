//! Builds the node's report from the switch's database.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_protocol::{Attachment, Bridge, BridgeReport, NodeReport, SwitchPort};
use deuteron_topology::{Capabilities, NodeFacts};

use super::bfd::Sessions;
use super::layout::{self, WantedBridge};
use super::{datapath, feature_ports};
use crate::Settings;
use crate::feature::Features;
use crate::switch::{Interface, NotReady, Switch};

/// Higher numbers are reserved, and -1 stands for an interface that could not be opened.
const USABLE_OFPORTS: std::ops::Range<u32> = 1..0xff00;

/// There is no report while `ovs-vswitchd` has yet to act on one of our bridges or ports, for the
/// server would take it as gone.
pub fn report(
    switch: &Switch,
    settings: &Settings,
    features: Features,
    service_link: Option<&str>,
) -> Result<NodeReport, NotReady> {
    let datapath = datapath::choose(switch, settings)?.ok_or(NotReady::Probing)?;
    let mut capabilities = Capabilities {
        features: features.iter().map(|feature| feature.protocol().name().into()).collect(),
        programs: settings.appliances.iter().flat_map(|own| own.programs.keys().copied()).collect(),
        serves_dhcp: true,
        answers_echoes: true,
        takes_handovers: true,
        ..Capabilities::default()
    };
    features.iter().for_each(|feature| feature.capabilities(settings, datapath, &mut capabilities));
    let facts = NodeFacts {
        local_ip: settings.tunnels.as_ref().map(|tunnels| tunnels.local_ip),
        tunnel_types: settings.tunnels.iter().flat_map(|tunnels| tunnels.types.clone()).collect(),
        vxlan_udp_port: settings
            .tunnels
            .as_ref()
            .map_or(NodeFacts::default_vxlan_port(), |it| it.vxlan_udp_port),
        bridge_mappings: settings.bridge_mappings.clone(),
        integration_bridge: settings.integration_bridge.clone(),
        datapath,
        gateway: settings.gateway,
        availability_zone: settings.availability_zone.clone(),
        capabilities,
    };
    let mut wanted = layout::bridges(settings, Sessions::present(switch).ports(settings), service_link);
    feature_ports::add_present(&mut wanted, switch);
    let bridges = wanted.into_iter().map(|wanted| bridge_report(switch, wanted));
    let bridges = bridges.collect::<Result<_, _>>()?;
    Ok(NodeReport {
        host: settings.host.clone(),
        facts,
        bridges,
        log_position: switch.log_position(),
        throttles: Vec::new(),
        full_slots: Default::default(),
    })
}

/// Takes out the guests' interfaces that have these names.
pub fn without(mut report: NodeReport, names: &BTreeSet<String>) -> NodeReport {
    for bridge in &mut report.bridges {
        bridge
            .ports
            .retain(|it| !(matches!(it.attachment, Attachment::Guest(_)) && names.contains(&it.name)));
    }
    report
}

/// Why Open vSwitch refused any of our ports.
pub fn port_errors(switch: &Switch) -> Vec<String> {
    let ours = switch.ports.values().filter(|port| port.is_ours());
    let port_errors =
        ours.flat_map(|port| switch.interfaces_of(port)).filter_map(|Interface { name, error, .. }| {
            Some(format!("Open vSwitch refused the port {name}: {}", error.as_ref()?))
        });
    port_errors.collect()
}

fn bridge_report(switch: &Switch, wanted: WantedBridge) -> Result<BridgeReport, NotReady> {
    let missing = || NotReady::Missing(wanted.name.clone());
    let (_, bridge) = switch.bridge(&wanted.name).ok_or_else(missing)?;
    let datapath_id = bridge.running_id().filter(|&id| bridge.pinned_id() == Some(id)).ok_or_else(missing)?;

    let ours: BTreeMap<_, _> = wanted.ports.iter().map(|port| (&port.name, port)).collect();
    let mut found = BTreeSet::new();
    let interfaces = || switch.ports_of(bridge).flat_map(|(_, port)| switch.interfaces_of(port));
    let linked = BTreeSet::from_iter(interfaces().filter(|it| !it.is_link_down()).filter_map(guest));
    for interface in interfaces() {
        let attachment = match ours.get(&interface.name) {
            Some(port) if interface.ofport.is_none() => return Err(NotReady::Missing(port.name.clone())),
            Some(port) => Some(port.attachment.clone()),
            // A link that is down counts if it is the only one: that of vhost-user stays so until the guest
            // runs, and Nova lets it run only when the port is active.
            None if wanted.role == Bridge::Integration => {
                guest(interface).filter(|guest| !(interface.is_link_down() && linked.contains(guest)))
            }
            None if wanted.role != Bridge::Tunnel && interface.r#type != "internal" => {
                Some(Attachment::UplinkPort(interface.name.as_str().into()))
            }
            None => None,
        };
        if let Some((attachment, ofport)) = attachment.zip(usable_ofport(interface)) {
            found.insert((attachment, ofport, &interface.name));
        }
    }
    let ports = found.into_iter().map(|(attachment, ofport, name)| SwitchPort {
        name: name.to_owned(),
        ofport,
        attachment,
    });
    Ok(BridgeReport { role: wanted.role, name: wanted.name, datapath_id, ports: ports.collect() })
}

fn guest(interface: &Interface) -> Option<Attachment> {
    usable_ofport(interface).filter(|_| !interface.is_dead())?;
    interface.external_ids.get("iface-id")?.parse().ok().map(Attachment::Guest)
}

fn usable_ofport(interface: &Interface) -> Option<u32> {
    u32::try_from(interface.ofport?).ok().filter(|ofport| USABLE_OFPORTS.contains(ofport))
}
