//! The tunnel ports through which tap flows and tap mirrors send.

use deuteron_protocol::features::port_mirroring::{self as protocol, MirrorPort, MirrorPorts};
use deuteron_protocol::{Bridge, DecodeError, FeatureConfigs, FeaturePort};
use deuteron_topology::features::port_mirroring::MirrorType;
use deuteron_topology::{RESERVED_TUNNEL_IDS, TunnelType};

use crate::feature::{FEATURE_OFPORTS, Feature, VirtualPort};
use crate::settings::{Settings, Tunnels};
use crate::switch::{Map, map};
use crate::tunnel_port;

/// A tunnel port takes the packets with its `in_key` away from the node's own tunnels, and with no `in_key` it
/// would take BFD, whose key is zero. This is the reserved id of the router with key zero, which never exists.
const UNUSED_KEY: u32 = *RESERVED_TUNNEL_IDS.start() | 1 << 20;

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        &protocol::PortMirroring
    }

    fn ports(
        &self,
        settings: &Settings,
        configs: &FeatureConfigs,
    ) -> Result<Option<Vec<VirtualPort>>, DecodeError> {
        Ok(configs.get()?.map(|MirrorPorts { mut to_collectors, has_tap_flows }| {
            // The userspace datapath gives all GRE packets to the GRE or ERSPAN port that it opens first. If that
            // were of another type than the node's own GRE tunnel, the node's GRE networks would stop.
            let tunnels = settings.tunnels.as_ref();
            let first =
                tunnels.map(|it| MirrorPort { mirror_type: MirrorType::Gre, family: it.local_ip.into() });
            to_collectors.extend(first.filter(|_| !to_collectors.is_empty()));
            let to_collectors = to_collectors.into_iter().map(|port| to_collector(port, Some(port) == first));
            let tunnels = tunnels.into_iter().filter(|_| has_tap_flows);
            to_collectors
                .chain(tunnels.flat_map(|it| it.types.iter().map(|&kind| to_node(it, kind))))
                .collect()
        }))
    }
}

/// A copy of a full-sized frame exceeds the underlay's MTU, so it must be allowed to be fragmented.
fn sending() -> Map {
    map([("remote_ip", "flow"), ("out_key", "flow"), ("df_default", "false")])
}

fn receiving_nothing() -> Map {
    map([("in_key", &*UNUSED_KEY.to_string())])
}

fn to_collector(port: MirrorPort, opens_first: bool) -> VirtualPort {
    let mut options = sending();
    options.extend(match port.mirror_type {
        MirrorType::Gre => receiving_nothing(),
        MirrorType::Erspanv1 => map([("erspan_ver", "1"), ("erspan_idx", "0")]),
    });
    let interface_type = String::from(port.interface_type());
    VirtualPort {
        bridge: Bridge::Integration,
        label: interface_type.clone(),
        interface_type,
        options,
        ofport_request: opens_first.then_some(FEATURE_OFPORTS.start),
    }
}

fn to_node(tunnels: &Tunnels, kind: TunnelType) -> VirtualPort {
    VirtualPort {
        bridge: Bridge::Tunnel,
        label: FeaturePort::tunnel_label(kind),
        interface_type: tunnel_port::interface_type(tunnels, kind).into(),
        options: [tunnel_port::options(tunnels, kind), sending(), receiving_nothing()]
            .into_iter()
            .flatten()
            .collect(),
        ofport_request: None,
    }
}
