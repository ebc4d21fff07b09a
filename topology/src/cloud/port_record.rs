//! How a port relates to the other records: its links, claims, dependencies and flows.

use std::net::IpAddr;

use crate::{
    Claim, Dependency, FixedIp, Flows, Link, Network, Node, NodeBinding, ParentPort, Port, PortRole,
    PortStatus, Record, RecordRef, Router, Scope, Subnet, address_number, standard_record,
};

/// A port gets an address from each such subnet without asking.
const SLAAC_SUBNETS: usize = 16;
/// The free flows for addresses and pairs: what an ordinary port needs, so that Nova can always make one.
const ORDINARY_PORT: usize = 64;

impl Record for Port {
    standard_record!(5, "port", keyed);
    const COUNTED_FLOWS: Option<&str> =
        Some("the addresses and pairs of ports, counted for each of a port's security groups");

    fn flows(&self) -> Flows {
        let groups = self.security.groups.len();
        let is_routers = matches!(self.role(), PortRole::RouterInterface | PortRole::RouterGateway);
        let for_address = groups + if is_routers { 12 } else { 4 };
        let is_slaac =
            |address: &IpAddr| matches!(*address, IpAddr::V6(it) if self.mac.slaac_address(it) == it);
        let slaac = self.addresses().filter(is_slaac).count().min(SLAAC_SUBNETS);
        let pairs = self.security.address_pairs.len() * (groups + 10);
        // On an external network, an open port is kept from posing as the gateway of each subnet.
        let open =
            if self.security.enabled || self.role().is_distributed() { 0 } else { 2 * Network::MAX_SUBNETS };
        let extra = Flows::ANY_RECORD + slaac * for_address + open;
        Flows::new(extra, (self.fixed_ips.len() - slaac) * for_address + pairs, ORDINARY_PORT)
    }

    fn references(&self) -> Vec<RecordRef> {
        let subnets = self.fixed_ips.iter().map(|fixed| RecordRef::from(fixed.subnet_id));
        let groups = self.security.groups.iter().map(|&group| group.into());
        let others =
            self.attached.records().chain(self.parent_port.map(|parent_port| parent_port.port.into()));
        subnets.chain(groups).chain(others).chain([self.network.into()]).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.fixed_ips.retain(|fixed| !missing.is(fixed.subnet_id));
        self.security.groups.retain(|&group| !missing.is(group));
        self.parent_port.take_if(|parent| missing.is(parent.port));
        self.attached.detach(missing);
    }

    /// A port links to the host that was asked for even when binding failed, so that it can be tried again.
    fn links(&self) -> Vec<Link> {
        let hosts = self.bindings().map(|binding| &binding.host).filter(|host| !host.is_empty());
        let mut links = Vec::from_iter(hosts.map(|host| Link::from(Node::id_of(host))));
        links.extend((!self.device_id.is_empty()).then(|| Link::device(&self.device_id)));
        links.extend(self.device().map(Link::from));
        links.extend(self.interface_of().map(|_| Router::interfaces_on(self.network)));
        links.extend(self.serves_dhcp().then(|| Network::dhcp_ports(self.network)));
        links
    }

    fn claims(&self) -> Vec<Claim> {
        let address = |ip: &FixedIp| Subnet::addresses(ip.subnet_id).claim(address_number(ip.ip_address));
        let mut claims = vec![Network::macs(self.network).claim(self.mac)];
        claims.extend(self.fixed_ips.iter().map(address));
        claims.extend(self.node_bindings().map(NodeBinding::claim));
        claims.extend(self.parent_port.map(ParentPort::claim));
        claims
    }

    fn dependencies(&self) -> Vec<Dependency> {
        let network = Scope::of(self.network);
        if let Some(router) = self.interface_of().map(Scope::of) {
            let of_network =
                self.attached.scopes().chain([router]).map(|needed| Dependency { holder: network, needed });
            return of_network.chain([Dependency { holder: router, needed: network }]).collect();
        }
        let on_node = |node_binding: NodeBinding| {
            let holder = Scope::of(node_binding.node);
            let unknown = self.takes_unknown_unicast().then(|| Network::unknown_unicast(self.network));
            let groups = self.security.groups.iter().map(|&group| Scope::of(group));
            groups
                .chain([network])
                .chain(unknown)
                .chain(self.attached.scopes())
                .map(move |needed| Dependency { holder, needed })
        };
        self.node_bindings().flat_map(on_node).collect()
    }

    fn forget_status(&mut self) {
        (self.status, self.ofport) = (PortStatus::Down, None);
        self.inactive_bindings.iter_mut().for_each(|inactive| inactive.is_programmed = false);
    }

    fn summary(&self) -> String {
        self.addresses().fold(self.mac.to_string(), |text, address| format!("{text} {address}"))
    }
}
