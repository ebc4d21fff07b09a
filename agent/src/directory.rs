//! The node's local ports, gateways and DNS zones. They stay as they were while no server is connected.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::{
    Attachment, HostedGateway, LocalPort, NodeReport, ServiceUpdate, SwitchPort, ZoneUpdate,
};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Id, Port};

#[derive(Default)]
pub struct Directory {
    pub dns_domain: String,
    pub local_ports: BTreeMap<u16, Arc<LocalPort>>,
    pub gateways: BTreeMap<u16, HostedGateway>,
    zones: HashMap<ZoneId, Zone>,
    /// Rises whenever a server changes the fields above.
    pub version: u64,
    /// The OpenFlow number of each port that is plugged in.
    pub ofports: HashMap<Id<Port>, u32>,
}

#[derive(Default)]
pub struct Zone {
    domain: String,
    hosts: HashMap<HostId, Host>,
    by_name: BTreeSet<(String, HostId)>,
    by_address: BTreeSet<(IpAddr, HostId)>,
}

impl Directory {
    pub fn apply_services(&mut self, update: ServiceUpdate) {
        let ServiceUpdate { is_full, dns_domain, local_ports, gateways, zones, .. } = update;
        self.version += 1;
        if let Some(domain) = dns_domain {
            self.dns_domain = domain;
        }
        if is_full {
            let listed: HashSet<_> = zones.iter().map(|&(zone, _)| zone).collect();
            self.zones.retain(|zone, _| listed.contains(zone));
            self.local_ports.clear();
            self.gateways.clear();
        }
        for (zone, domain) in zones {
            match domain {
                Some(domain) => self.zones.entry(zone).or_default().domain = domain,
                None => drop(self.zones.remove(&zone)),
            }
        }
        for (slot, local_port) in local_ports {
            match local_port {
                Some(local_port) => self.local_ports.insert(slot, local_port.into()),
                None => self.local_ports.remove(&slot),
            };
        }
        for (slot, gateway) in gateways {
            match gateway {
                Some(gateway) => self.gateways.insert(slot, gateway),
                None => self.gateways.remove(&slot),
            };
        }
    }

    /// The updates that would make an empty directory equal to this one.
    pub fn to_updates(&self) -> (ServiceUpdate, Vec<ZoneUpdate>) {
        let services = ServiceUpdate {
            is_full: true,
            dns_domain: Some(self.dns_domain.clone()),
            local_ports: self
                .local_ports
                .iter()
                .map(|(&slot, it)| (slot, Some(LocalPort::clone(it))))
                .collect(),
            gateways: self.gateways.iter().map(|(&slot, it)| (slot, Some(it.clone()))).collect(),
            zones: self.zones.iter().map(|(&id, zone)| (id, Some(zone.domain.clone()))).collect(),
            appliances: Vec::new(),
        };
        let names = self.zones.iter().map(|(&zone, Zone { hosts, .. })| ZoneUpdate {
            zone,
            is_full: true,
            hosts: hosts.iter().map(|(&id, host)| (id, Some(host.clone()))).collect(),
        });
        (services, names.collect())
    }

    /// Each slot, with the port that a throttle would name and its project.
    pub fn slot_owners(&self) -> impl Iterator<Item = (u16, Id<Port>, &str)> {
        let guests = self.local_ports.iter().map(|(&slot, it)| (slot, it.port, &*it.project_id));
        guests.chain(self.gateways.iter().map(|(&slot, it)| (slot, it.port, it.project_id.as_str())))
    }

    pub fn apply_names(&mut self, ZoneUpdate { zone, is_full, hosts }: ZoneUpdate) {
        self.version += 1;
        let zone = self.zones.entry(zone).or_default();
        if is_full {
            *zone = Zone { domain: std::mem::take(&mut zone.domain), ..Zone::default() };
        }
        hosts.into_iter().for_each(|(id, host)| zone.replace(id, host));
    }

    pub fn apply_report(&mut self, report: &NodeReport) {
        let ports = report.bridges.iter().flat_map(|bridge| &bridge.ports);
        let guest = |port: &SwitchPort| match port.attachment {
            Attachment::Guest(id) => Some((id, port.ofport)),
            _ => None,
        };
        self.ofports = ports.filter_map(guest).collect();
    }

    /// The port's zones in order, each with its own domain, which may be empty.
    pub fn zones_of<'a>(&'a self, local_port: &'a LocalPort) -> impl Iterator<Item = (&'a Zone, &'a str)> {
        local_port.zones.iter().filter_map(|id| self.zones.get(id)).map(|zone| (zone, zone.domain.as_str()))
    }
}

impl Zone {
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Host> {
        let from = self.by_name.range((name.to_owned(), Id::NIL)..);
        from.take_while(move |(each, _)| each == name).filter_map(|(_, id)| self.hosts.get(id))
    }

    pub fn at(&self, address: IpAddr) -> Option<&Host> {
        let (_, id) =
            self.by_address.range((address, Id::NIL)..).next().filter(|(each, _)| *each == address)?;
        self.hosts.get(id)
    }

    fn replace(&mut self, id: HostId, host: Option<Host>) {
        if let Some(Host { name, addresses, .. }) = self.hosts.remove(&id) {
            self.by_name.remove(&(name, id));
            addresses.into_iter().for_each(|address| _ = self.by_address.remove(&(address, id)));
        }
        if let Some(host) = host {
            self.by_name.extend((!host.name.is_empty()).then(|| (host.name.clone(), id)));
            self.by_address.extend(host.addresses.iter().map(|&address| (address, id)));
            self.hosts.insert(id, host);
        }
    }
}
