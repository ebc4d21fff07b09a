//! Random tap services, tap flows and tap mirrors.

use deuteron_protocol::features::port_mirroring::{MirrorPort, tap_flow_tunnel};
use deuteron_topology::features::port_mirroring::*;

use super::super::*;

const SERVICES: u8 = 2;
const DIRECTIONS: [TapDirection; 3] = [TapDirection::Both, TapDirection::In, TapDirection::Out];

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn makers(&self) -> &[(u8, Maker)] {
        &[(SERVICES, Cloud::tap_service), (4, Cloud::tap_flow), (3, Cloud::tap_mirror)]
    }

    fn switch_ports(&self, model: &Model, bridge: &Bridge) -> Vec<Attachment> {
        let to_collectors = std::collections::BTreeSet::from_iter(model.all().map(MirrorPort::of));
        match bridge {
            Bridge::Integration => to_collectors.into_iter().map(MirrorPort::attachment).collect(),
            Bridge::Tunnel => TunnelType::ALL.map(tap_flow_tunnel).into(),
            Bridge::Physical(_) => Vec::new(),
        }
    }
}

impl Cloud {
    fn tap_service(&mut self, number: u8) -> Option<()> {
        let (port, network_key) = (self.any_guest(4 + number)?.id, key(200 + number));
        self.put(TapService { id: id(number), meta: Meta::default(), port, network_key })
    }

    fn tap_flow(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?.id;
        let (service, direction) = (id(number % SERVICES), self.pick(number, &DIRECTIONS)?);
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(TapFlow { id, meta, key, service, port, direction })
    }

    fn tap_mirror(&mut self, number: u8) -> Option<()> {
        let port = self.any_guest(number)?.id;
        let remote_ip =
            self.pick(number, &[tunnel_address(99), address(9, Family::V6, 9), tunnel_address(1)])?;
        let mirror_type = self.pick(number, &[MirrorType::Gre, MirrorType::Erspanv1])?;
        let tunnel_ids = [(self.pick(number, &DIRECTIONS)?, number.into())].into();
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(TapMirror { id, meta, key, port, tunnel_ids, remote_ip, mirror_type })
    }
}
