//! Resolves the names in a request to the packet that it asks about.

use std::net::IpAddr;

use deuteron_topology::{
    Family, FloatingIp, Id, Label, LookupError, Mac, Port, PortRole, Record, Stored, Subnet,
};

use super::context::Context;
use super::packet::{Headers, Transport};
use super::{Endpoint, Error, Protocol, Request};

/// The lowest of the ports that clients pick.
const CLIENT_PORT: u16 = 49152;

#[derive(Clone)]
pub struct Plan {
    /// `None` for a host outside.
    pub sender: Option<Id<Port>>,
    /// The port that has the destination address, if it is clear which is meant.
    pub addressee: Option<Id<Port>>,
    pub headers: Headers,
    pub from: Endpoint,
    pub to: Endpoint,
    pub traffic: String,
    pub wants_flows: bool,
}

#[derive(Clone, Copy)]
struct Side<'a> {
    port: Option<&'a Port>,
    /// `None` leaves the choice among the port's.
    address: Option<IpAddr>,
}

impl Side<'_> {
    fn addresses(self, family: Family) -> Vec<IpAddr> {
        let all = self
            .address
            .map_or_else(|| self.port.iter().flat_map(|it| it.addresses()).collect(), |it| vec![it]);
        all.into_iter().filter(|&address| Family::from(address) == family).collect()
    }
}

impl Context {
    pub fn plan(&self, request: &Request) -> Result<Plan, Error> {
        if request.flows && !self.access.is_operator() {
            return Err(Error::Forbidden("only operators may see flows"));
        }
        let mut from = self.sender(&request.from)?;
        let mut to = self.addressee(&request.to, from.port)?;
        match (from.port, to.port) {
            (Some(port), _) if !self.owns(port) => {
                return Err(Error::Forbidden("FROM is another project's port"));
            }
            (None, Some(port)) if !self.can_inspect(port) => {
                return Err(Error::Forbidden("TO is another project's port"));
            }
            (None, None) => return Err(invalid("neither FROM nor TO is a port, or has the address of one")),
            (Some(one), Some(other)) if one.id == other.id => {
                return Err(invalid("FROM and TO are the same port"));
            }
            (None, _) if request.source.is_some() => {
                return Err(invalid("a source address needs a port as FROM"));
            }
            _ => from.address = request.source.or(from.address),
        }
        from.port = from
            .port
            .or_else(|| self.features.iter().find_map(|it| it.entry_port(self, to.port?, from.address?)));
        if from.port.is_none() && from.address.is_some_and(|it| it.is_ipv4()) && to.address.is_none() {
            to = self.as_seen_outside(to);
        }
        let (source, destination) = self.addresses(from, to, request.family)?;
        let (transport, traffic) = transport(request, source.into())?;
        Ok(Plan {
            sender: from.port.map(|port| port.id),
            addressee: to.port.map(|port| port.id),
            headers: Headers { source, destination, transport },
            from: self.end(from.port, source),
            to: self.end(to.port, destination),
            traffic,
            wants_flows: request.flows,
        })
    }

    /// A floating IP stands for its port.
    fn sender(&self, text: &str) -> Result<Side<'_>, Error> {
        let mut party = self.side_named(text, |_| true)?;
        if let Some(floating) = party.port.and_then(|port| self.floating_of(port)) {
            let target = floating.target.ok_or_else(|| invalid("FROM is a floating IP that has no port"))?;
            party = Side { port: self.model.get(target.port), address: Some(target.address.into()) };
        }
        let Some(port) = party.port else { return Ok(party) };
        if let Some(owner) = self.virtual_port_owner(port) {
            let kind = owner.kind.display_name();
            return Err(invalid(format!("FROM is a {kind}, which opens no connection; start at its client")));
        }
        if port.role().is_distributed() {
            return Err(invalid(
                "FROM is a router's or a DHCP server's port; start at a guest's, or outside",
            ));
        }
        Ok(party)
    }

    /// An address means whatever it means to the sender, so other projects' private ones do not count.
    fn addressee(&self, text: &str, sender: Option<&Port>) -> Result<Side<'_>, Error> {
        let Some(sender) = sender else { return self.side_named(text, |_| true) };
        let Ok(address) = text.parse() else { return self.side_named(text, |_| true) };
        let is_near = |port: &Port| port.network == sender.network;
        let is_expected = |port: &Port| {
            port.meta.project_id == sender.meta.project_id
                || self.model.get(port.network).is_some_and(|it| it.external)
        };
        match self.side_named(text, is_near)? {
            Side { port: None, .. } => {
                Ok(self.side_named(text, is_expected).unwrap_or(Side { port: None, address: Some(address) }))
            }
            near => Ok(near),
        }
    }

    fn side_named(&self, text: &str, counts: impl Fn(&Port) -> bool) -> Result<Side<'_>, Error> {
        let Ok(address) = text.parse::<IpAddr>() else {
            let is_visible = |record: &Stored| self.can_read(record.reference());
            let mut kinds = vec![Port::KIND, FloatingIp::KIND];
            kinds.extend(self.features.iter().flat_map(|feature| feature.endpoint_kinds()));
            let found = self.model.find(text, &kinds, is_visible)?;
            let floating = found.downcast::<FloatingIp>().map(|floating| floating.own_port);
            let own = floating.or(self.features.iter().find_map(|feature| feature.endpoint_port(found)));
            let port = own.map_or(found.downcast(), |port| self.model.get(port));
            return Ok(Side { port, address: None });
        };
        let subnets = self.model.all::<Subnet>().filter(|subnet| subnet.cidr.contains(&address));
        let holders = subnets.filter_map(|subnet| self.port_in_subnet(subnet, address));
        let mac = Mac::of_link_local(address);
        let by_mac = mac.into_iter().flat_map(|mac| self.model.all::<Port>().filter(move |it| it.mac == mac));
        let holders = holders.chain(by_mac.filter(|port| port.role() == PortRole::Guest));
        let holders: Vec<_> =
            holders.filter(|port| counts(port) && self.can_read(self.owner_of(port))).collect();
        if holders.len() > 1 {
            let candidates =
                holders.iter().filter_map(|port| self.model.stored(self.owner_of(port))).map(Label::of);
            return Err(LookupError::Ambiguous { text: text.into(), candidates: candidates.collect() }.into());
        }
        Ok(Side { port: holders.first().copied(), address: Some(address) })
    }

    /// A port that has a floating IP is reached by that.
    fn as_seen_outside<'a>(&'a self, party: Side<'a>) -> Side<'a> {
        let own = party.port.and_then(|port| self.floating_ip_of(port));
        Side { port: own.and_then(|floating| self.model.get(floating.own_port)).or(party.port), ..party }
    }

    fn floating_ip_of(&self, port: &Port) -> Option<&FloatingIp> {
        self.model.referrers::<FloatingIp>(port.id).find(|floating| self.can_read(floating.id))
    }

    /// Of several, a pair on one subnet is taken.
    fn addresses(&self, from: Side, to: Side, family: Option<Family>) -> Result<(IpAddr, IpAddr), Error> {
        let pair = |family| {
            let (sources, destinations) = (from.addresses(family), to.addresses(family));
            let pairs = sources.iter().flat_map(|&one| destinations.iter().map(move |&other| (one, other)));
            pairs.min_by_key(|(source, destination)| {
                let subnet = from.port.and_then(|port| self.subnet_with(port.network, *source));
                !subnet.is_some_and(|subnet| subnet.cidr.contains(destination))
            })
        };
        let pair = match (from.port, from.address, to.address) {
            (Some(port), None, Some(IpAddr::V6(near))) if near.is_unicast_link_local() => {
                Some((port.mac.link_local().into(), near.into()))
            }
            _ => Family::BOTH.into_iter().filter(|&one| family.is_none_or(|it| it == one)).find_map(pair),
        };
        let wanted = family.map_or("of the same IP version", |family| family.pick("in IPv4", "in IPv6"));
        let (source, destination) =
            pair.ok_or_else(|| invalid(format!("FROM and TO do not both have an address {wanted}")))?;
        let is_broadcast =
            |address: &IpAddr| matches!(address, IpAddr::V4(address) if address.is_broadcast());
        let is_odd =
            |it: &IpAddr| it.is_multicast() || it.is_unspecified() || it.is_loopback() || is_broadcast(it);
        match [source, destination].into_iter().find(is_odd) {
            Some(odd) => Err(invalid(format!("{odd} is not the address of one host on a network"))),
            None => Ok((source, destination)),
        }
    }

    fn end(&self, port: Option<&Port>, address: IpAddr) -> Endpoint {
        let record = port.map(|port| self.owner_of(port));
        let text = match record {
            Some(record) if port.is_some_and(|port| port.role() == PortRole::FloatingIp) => self.name(record),
            Some(record) => format!("{} ({address})", self.name(record)),
            None => address.to_string(),
        };
        let guest = port.and_then(|port| self.floating_of(port)?.target).map(|target| target.port.into());
        Endpoint {
            text,
            address,
            records: record.into_iter().chain(guest).filter_map(|it| self.link_to(it)).collect(),
        }
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::Invalid(why.into())
}

fn transport(request: &Request, family: Family) -> Result<(Transport, String), Error> {
    let client = |server| if server == CLIENT_PORT { CLIENT_PORT + 1 } else { CLIENT_PORT };
    Ok(match (request.protocol, request.port) {
        (Protocol::Icmp, None) => (Transport::Icmp { kind: family.pick(8, 128), id: 1 }, "ping".into()),
        (Protocol::Icmp, Some(_)) => return Err(invalid("ICMP has no port; choose tcp or udp")),
        (_, None | Some(0)) => return Err(invalid("TCP and UDP need a port from 1 to 65535")),
        (Protocol::Tcp, Some(to)) => {
            (Transport::Tcp { from: client(to), to, ack: false }, format!("TCP port {to}"))
        }
        (Protocol::Udp, Some(to)) => {
            // DHCP has a fixed port at each end, and the flows look at both.
            let dhcp = family.pick([(67, 68), (68, 67)], [(546, 547), (547, 546)]);
            let from = dhcp.iter().find(|ports| ports.0 == to).map_or(client(to), |ports| ports.1);
            (Transport::Udp { from, to }, format!("UDP port {to}"))
        }
    })
}
