//! The node's local ports, gateways and DNS zones. They stay as they were while no server is connected.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use deuteron_protocol::{Attachment, HostedGateway, LocalPort, NodeReport, ServiceUpdate, ZoneUpdate};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Id, Port};

#[derive(Default)]
pub struct Directory {
    pub dns_domain: String,
    pub local_ports: BTreeMap<u16, LocalPort>,
    pub gateways: BTreeMap<u16, HostedGateway>,
    zones: HashMap<ZoneId, Zone>,
    pub plugged: HashSet<Id<Port>>,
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
                Some(local_port) => self.local_ports.insert(slot, local_port),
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

    /// Each slot, with the port that a throttle would name and its project.
    pub fn slot_owners(&self) -> impl Iterator<Item = (u16, Id<Port>, &str)> {
        let guests = self.local_ports.iter().map(|(&slot, it)| (slot, it.port, &*it.project_id));
        guests.chain(self.gateways.iter().map(|(&slot, it)| (slot, it.port, it.project_id.as_str())))
    }

    pub fn apply_names(&mut self, ZoneUpdate { zone, is_full, hosts }: ZoneUpdate) {
        let zone = self.zones.entry(zone).or_default();
        if is_full {
            *zone = Zone { domain: std::mem::take(&mut zone.domain), ..Zone::default() };
        }
        hosts.into_iter().for_each(|(id, host)| zone.replace(id, host));
    }

    pub fn apply_report(&mut self, report: &NodeReport) {
        let ports = report.bridges.iter().flat_map(|bridge| &bridge.ports);
        let guest = |attachment: &Attachment| match *attachment {
            Attachment::Guest(port) => Some(port),
            _ => None,
        };
        self.plugged = ports.filter_map(|port| guest(&port.attachment)).collect();
    }

    /// A port that is not plugged in cannot be the one that calls.
    pub fn local_port(&self, slot: u16) -> Option<&LocalPort> {
        self.local_ports.get(&slot).filter(|local_port| self.plugged.contains(&local_port.port))
    }

    /// The port's zones in order, each with its own domain, which may be empty.
    pub fn zones_of<'a>(&'a self, local_port: &'a LocalPort) -> impl Iterator<Item = (&'a Zone, &'a str)> {
        local_port.zones.iter().filter_map(|id| self.zones.get(id)).map(|zone| (zone, zone.domain.as_str()))
    }

    pub fn knows_every_guest(&self) -> bool {
        let known = self.local_ports.values().filter(|local_port| self.plugged.contains(&local_port.port));
        known.count() == self.plugged.len()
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
