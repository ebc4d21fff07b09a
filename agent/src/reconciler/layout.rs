//! The bridges that the settings call for, and the ports that join them to each other and to other nodes.

use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::TunnelType;

use crate::switch::{Map, map};
use crate::{Settings, Tunnels, tunnel_port};

/// OpenFlow cuts a port's name to this length.
const MAX_NAME: usize = 15;

pub struct WantedBridge {
    pub role: Bridge,
    pub name: String,
    pub ports: Vec<WantedPort>,
}

pub struct WantedPort {
    pub name: String,
    pub interface_type: String,
    pub options: Map,
    pub bfd: Map,
    pub ofport_request: Option<i64>,
    pub attachment: Attachment,
}

/// `service_link` is the interface that leads to the service namespace.
pub fn bridges(
    settings: &Settings,
    bfd_ports: Vec<WantedPort>,
    service_link: Option<&str>,
) -> Vec<WantedBridge> {
    let shared = settings.tunnels.iter().flat_map(|it| it.types.iter().map(|&kind| tunnel(it, kind, "flow")));
    let tunnel_ports = shared.chain(bfd_ports);
    let service = service_link.map(|name| WantedPort {
        name: name.to_owned(),
        interface_type: String::new(),
        options: Map::new(),
        bfd: Map::new(),
        ofport_request: None,
        attachment: Attachment::Service,
    });
    let mut integration = WantedBridge {
        role: Bridge::Integration,
        name: settings.integration_bridge.clone(),
        ports: Vec::from_iter(service),
    };
    let mut tunnel = WantedBridge {
        role: Bridge::Tunnel,
        name: settings.tunnel_bridge.clone(),
        ports: tunnel_ports.collect(),
    };
    join((&mut integration, "patch-tun"), (&mut tunnel, "patch-int"));
    let mut others = vec![tunnel];
    for (physnet, name) in &settings.bridge_mappings {
        let mut physical =
            WantedBridge { role: Bridge::Physical(physnet.clone()), name: name.clone(), ports: Vec::new() };
        join((&mut integration, &patch_name("int-", name)), (&mut physical, &patch_name("phy-", name)));
        others.push(physical);
    }
    std::iter::once(integration).chain(others).collect()
}

fn join((near, near_port): (&mut WantedBridge, &str), (far, far_port): (&mut WantedBridge, &str)) {
    near.ports.push(patch(near_port, far_port, Attachment::Patch(far.role.clone())));
    far.ports.push(patch(far_port, near_port, Attachment::Patch(near.role.clone())));
}

pub fn patch(name: &str, peer: &str, attachment: Attachment) -> WantedPort {
    WantedPort {
        name: name.to_owned(),
        interface_type: "patch".into(),
        options: map([("peer", peer)]),
        bfd: Map::new(),
        ofport_request: None,
        attachment,
    }
}

/// A name that would be too long ends in a digest, so that it still differs from the others.
fn patch_name(prefix: &str, bridge: &str) -> String {
    let name = format!("{prefix}{bridge}");
    if name.len() <= MAX_NAME {
        return name;
    }
    let digest = sha1_smol::Sha1::from(bridge).digest().to_string();
    format!("{}{digest:.6}", &name[..name.floor_char_boundary(MAX_NAME - 6)])
}

pub fn tunnel(tunnels: &Tunnels, kind: TunnelType, remote_ip: &str) -> WantedPort {
    let mut options = tunnel_port::options(tunnels, kind);
    options.extend(map([("remote_ip", remote_ip), ("key", "flow")]));
    WantedPort {
        name: format!("tun-{}", kind.name()),
        interface_type: tunnel_port::interface_type(tunnels, kind).into(),
        options,
        bfd: Map::new(),
        ofport_request: None,
        attachment: Attachment::Tunnel(kind),
    }
}
