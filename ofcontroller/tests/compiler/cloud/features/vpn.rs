//! Random VPNs. A router's service has the router's number.

use deuteron_topology::features::vpn::*;

use super::super::*;
use super::load_balancer::BALANCERS;

const FIRST_APPLIANCE_PORT: u8 = 50;

pub struct Vpn;

impl Feature for Vpn {
    fn makers(&self) -> &[(u8, Maker)] {
        &[(ROUTERS, Cloud::vpn_service), (2 * ROUTERS, Cloud::site_connection)]
    }
}

impl Cloud {
    fn inside_of(&mut self, router: u8, turn: u8) -> Option<u8> {
        let has_interface =
            |&inside: &u8| self.model.get::<Port>(id(interface_port(router, inside))).is_some();
        let insides: Vec<_> = (1..NETWORKS).filter(has_interface).collect();
        self.pick(turn, &insides)
    }

    fn vpn_service(&mut self, number: u8) -> Option<()> {
        let (router, network, admin_state_up) =
            (id::<Router>(number), self.inside_of(number, 1)?, self.mostly());
        self.put(VpnService { id: id(number), meta: Meta::default(), admin_state_up, router, subnet: None })?;
        let mut port = self.port(FIRST_APPLIANCE_PORT + number, network);
        let gateways = self.model.get(router)?.gateway_nodes().to_vec();
        if let Some(gateway) = self.pick(0, &gateways) {
            Self::bind(&mut port, FIRST_APPLIANCE_PORT + number, gateway.node);
        }
        let (key, owner) = (key(BALANCERS + number), router.uuid());
        self.put_appliance(Appliance::new(key, owner, STRONGSWAN, port.id), port)
    }

    fn site_connection(&mut self, number: u8) -> Option<()> {
        let (router, family) = (number % ROUTERS, self.pick(number / ROUTERS, &Family::BOTH)?);
        let (meta, suite) = (Meta::default, Suite::default());
        let subnets = vec![subnet_id(self.inside_of(router, 0)?, family)];
        let prefixes = vec![IpNet::new(address(20 + number, family, 0), family.pick(24, 64)).unwrap()];
        let (local, far) = (id(2 * number), id(2 * number + 1));
        self.put(IkePolicy { id: id(0), meta: meta(), version: IkeVersion::V2, suite })?;
        self.put(IpsecPolicy { id: id(0), meta: meta(), suite })?;
        self.put(EndpointGroup { id: local, meta: meta(), subnets: subnets.clone(), prefixes: vec![] })?;
        self.put(EndpointGroup { id: far, meta: meta(), subnets: vec![], prefixes: prefixes.clone() })?;
        let peer = VpnPeer {
            // Two connections of a router may have one peer.
            address: Ipv4Addr::new(198, 51, 100, 1 + self.below(2)).into(),
            id: "peer".into(),
            local_id: String::new(),
            psk: Secret::default(),
            psk_serial: 0,
            prefixes,
            initiator: Initiator::BiDirectional,
            dpd: DeadPeerDetection::default(),
            mtu: 1500,
        };
        let (admin_state_up, is_up) = (self.mostly(), self.mostly());
        self.put(SiteConnection {
            id: id(number),
            meta: meta(),
            key: key(number),
            admin_state_up,
            service: id(router),
            router: id(router),
            ike_policy: id(0),
            ipsec_policy: id(0),
            local_group: Some(local),
            peer_group: Some(far),
            subnets,
            peer,
            is_up,
        })
    }
}
