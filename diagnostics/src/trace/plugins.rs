//! What the service plugins' ports and networks stand for.

use std::net::IpAddr;

use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::features::vpn::{SiteConnection, VpnService};
use deuteron_topology::{Appliance, Id, ParentPort, Port, Record, RecordRef, Router};

use super::scene::Scene;
use super::walk::Headers;
use deuteron_ofcontroller::pipeline::register::Tag;

impl Scene {
    /// The record that a register or a connection's mark names.
    pub fn tagged<T: Record>(&self, tag: u128) -> Option<&T> {
        self.model.get(Tag(tag as u32).record(&self.model)?.id()?)
    }

    /// The balancer whose address the port holds.
    pub fn balancer_of(&self, port: &Port) -> Option<&LoadBalancer> {
        self.model.get(port.attached.get()?)
    }

    pub fn appliance_of(&self, port: &Port) -> Option<&Appliance> {
        self.model.get(port.attached.get()?)
    }

    pub fn appliance_port<T>(&self, owner: Id<T>) -> Option<&Port> {
        self.model.get(self.model.get(Appliance::id_of(owner))?.port)
    }

    /// The balancer or router that the appliance works for.
    pub fn employer(&self, appliance: &Appliance) -> RecordRef {
        let router = appliance.router(&self.model).map(|router| router.id.into());
        router.unwrap_or(Id::<LoadBalancer>::new(appliance.owner).into())
    }

    /// Whether the viewer may learn what the port does with a packet, if it is a balancer's or an appliance's.
    pub fn knows_service(&self, port: &Port) -> Option<bool> {
        let owner = self
            .appliance_of(port)
            .map(|it| self.employer(it))
            .or(self.balancer_of(port).map(|it| it.id.into()))?;
        Some(self.sees(owner))
    }

    /// An appliance's port and a VPN's hidden network are no project's, and go by what they serve.
    pub fn service_name(&self, record: RecordRef) -> Option<String> {
        let (part, owner) = match record.id::<Port>() {
            Some(port) => {
                let appliance = self.appliance_of(self.model.get(port)?)?;
                (appliance.program.name, self.employer(appliance))
            }
            None => {
                let network = record.id()?;
                let mut routers = self
                    .model
                    .referrers::<Port>(Router::interfaces_on(network))
                    .filter_map(Port::interface_of);
                (
                    "VPN link",
                    routers
                        .find(|&it| self.appliance_port(it).is_some_and(|port| port.network == network))?
                        .into(),
                )
            }
        };
        self.sees(owner).then(|| format!("the {part} of {}", self.name(owner)))
    }

    pub fn subport(&self, parent: Id<Port>, vlan: u16) -> Option<Id<Port>> {
        self.model.holder(ParentPort { port: parent, vlan }.claim())?.id()
    }

    pub fn listener_for(&self, balancer: &LoadBalancer, headers: Headers) -> Option<&Listener> {
        self.model.referrers::<Listener>(balancer.id).find(|listener| {
            let protocol = listener.protocol.transport().number(headers.family());
            (protocol, listener.port) == (headers.protocol(), headers.ports().1)
        })
    }

    /// Whether a balancer or a forwarding may send what is for `front` on to `address`.
    pub fn steers_to(&self, front: &Port, address: IpAddr) -> bool {
        let floating = self.floating_of(front);
        let mut forwardings =
            floating.into_iter().flat_map(|it| self.model.referrers::<PortForwarding>(it.id));
        let inner = floating.and_then(|floating| self.model.get(floating.target?.port)).unwrap_or(front);
        let mut members =
            self.balancer_of(inner).into_iter().flat_map(|it| self.model.referrers::<Member>(it.id));
        forwardings.any(|it| it.address == address) || members.any(|it| it.address == address)
    }

    /// The VPN connection of the router that joins an address here to one at the other site.
    pub fn site_connection(&self, router: Id<Router>, near: IpAddr, far: IpAddr) -> Option<&SiteConnection> {
        self.model.referrers::<SiteConnection>(router).find(|connection| {
            let mut subnets = connection.subnets.iter().filter_map(|&subnet| self.model.get(subnet));
            subnets.any(|subnet| subnet.cidr.contains(&near))
                && connection.peer.prefixes.iter().any(|prefix| prefix.contains(&far))
        })
    }

    /// The strongSwan from which `port` gets what a host at another site sends from `far`.
    pub fn vpn_entrance(&self, port: &Port, far: IpAddr) -> Option<&Port> {
        let interfaces = self.model.referrers::<Port>(Router::interfaces_on(port.network));
        let mut routers = interfaces.filter_map(Port::interface_of).filter(|&router| self.sees(router));
        let joins = |&router: &Id<Router>| {
            port.addresses()
                .any(|near| self.site_connection(router, near, far).is_some_and(|it| self.sees(it.id)))
        };
        self.appliance_port(routers.find(joins)?)
    }

    /// Why the connection carries nothing now, in one word.
    pub fn outage(&self, connection: &SiteConnection) -> Option<&'static str> {
        let service: Option<&VpnService> = self.model.get(connection.service);
        match connection.admin_state_up && service.is_some_and(|service| service.admin_state_up) {
            false => Some("disabled"),
            true => (!connection.is_up).then_some("down"),
        }
    }
}
