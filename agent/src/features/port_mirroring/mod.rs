//! The GRE and ERSPAN ports through which tap mirrors send.

use deuteron_protocol::features::port_mirroring::{self as protocol, MirrorPort, MirrorPorts};
use deuteron_protocol::{Bridge, DecodeError, FeatureConfigs};
use deuteron_topology::RESERVED_TUNNEL_IDS;
use deuteron_topology::features::port_mirroring::MirrorType;

use crate::feature::{Feature, VirtualPort};
use crate::settings::Settings;
use crate::switch::map;

/// A GRE port takes the packets with its `in_key` away from the node's own tunnels, and with no `in_key` it
/// would take BFD, whose key is zero. This is the reserved id of the router with key zero, which never exists.
const UNUSED_KEY: u32 = *RESERVED_TUNNEL_IDS.start() | 1 << 20;

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        &protocol::PortMirroring
    }

    fn ports(&self, _: &Settings, configs: &FeatureConfigs) -> Result<Option<Vec<VirtualPort>>, DecodeError> {
        Ok(configs.get()?.map(|MirrorPorts(ports)| ports.into_iter().map(tunnel_port).collect()))
    }
}

fn tunnel_port(port: MirrorPort) -> VirtualPort {
    let mut options = map([("remote_ip", "flow"), ("out_key", "flow")]);
    options.extend(match port.mirror_type {
        MirrorType::Gre => map([("in_key", &*UNUSED_KEY.to_string())]),
        MirrorType::Erspanv1 => map([("erspan_ver", "1"), ("erspan_idx", "0")]),
    });
    let interface_type = String::from(port.interface_type());
    VirtualPort { bridge: Bridge::Integration, label: interface_type.clone(), interface_type, options }
}
