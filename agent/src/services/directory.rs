//! What the services know of their callers. It stays as it was while the server is away.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::{
    Attachment, HostedGateway, LocalPort, NodeReport, ServiceUpdate, Throttle, ZoneUpdate,
};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Id, LogPosition, Port};
use tokio::sync::watch;

use crate::appliances::Board;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// Written by the link and the keeper, and read by the services.
#[derive(Default)]
pub struct Shared {
    /// The slots that have lately had a full conntrack zone.
    pub full_slots: watch::Sender<BTreeSet<u16>>,
    pub throttles: watch::Sender<BTreeSet<Throttle>>,
    pub directory: watch::Sender<Directory>,
    /// Counts the wishes to hear from the server that the directory is current.
    pub asked: watch::Sender<u64>,
    /// The last of those that the server has granted. `None` while it is away.
    pub confirmed: watch::Sender<Option<u64>>,
    /// The last that the server told.
    pub mark: watch::Sender<Option<LogPosition>>,
    pub appliances: Board,
}

#[derive(Default)]
pub struct Directory {
    pub dns_domain: String,
    pub callers: BTreeMap<u16, LocalPort>,
    pub gateways: BTreeMap<u16, HostedGateway>,
    zones: HashMap<ZoneId, Zone>,
    pub(super) plugged: HashSet<Id<Port>>,
}

#[derive(Default)]
pub struct Zone {
    domain: String,
    hosts: HashMap<HostId, Host>,
    by_name: BTreeSet<(String, HostId)>,
    by_address: BTreeSet<(IpAddr, HostId)>,
}

impl Shared {
    /// Replaces the throttles of one kind.
    pub fn set_throttles(&self, is_of_kind: impl Fn(&Throttle) -> bool, new: Vec<Throttle>) {
        self.throttles.send_if_modified(|all| {
            let new = all.iter().copied().filter(|it| !is_of_kind(it)).chain(new).collect();
            std::mem::replace(all, new) != *all
        });
    }

    /// Who has the slot now. Flows may give a slot to another port before the server says so, so this
    /// asks the server first, and without its word answers only if no unknown port could have the slot.
    pub async fn identify(&self, slot: u16) -> Option<LocalPort> {
        let is_current = self.confirm().await;
        let directory = self.directory.borrow();
        directory.caller(slot).filter(|_| is_current || directory.knows_every_guest()).cloned()
    }

    async fn confirm(&self) -> bool {
        self.asked.send_modify(|asked| *asked += 1);
        let (wish, mut confirmed) = (*self.asked.borrow(), self.confirmed.subscribe());
        let answer = confirmed.wait_for(|confirmed| confirmed.is_none_or(|granted| granted >= wish));
        matches!(tokio::time::timeout(CONFIRM_TIMEOUT, answer).await, Ok(Ok(granted)) if granted.is_some())
    }
}

impl Directory {
    pub fn follow_services(&mut self, update: ServiceUpdate) {
        let ServiceUpdate { is_whole, dns_domain, callers, gateways, zones, .. } = update;
        if let Some(domain) = dns_domain {
            self.dns_domain = domain;
        }
        if is_whole {
            let listed: HashSet<_> = zones.iter().map(|&(zone, _)| zone).collect();
            self.zones.retain(|zone, _| listed.contains(zone));
            self.callers.clear();
            self.gateways.clear();
        }
        for (zone, domain) in zones {
            match domain {
                Some(domain) => self.zones.entry(zone).or_default().domain = domain,
                None => drop(self.zones.remove(&zone)),
            }
        }
        for (slot, caller) in callers {
            match caller {
                Some(caller) => self.callers.insert(slot, caller),
                None => self.callers.remove(&slot),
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
    pub fn occupants(&self) -> impl Iterator<Item = (u16, Id<Port>, &str)> {
        let guests = self.callers.iter().map(|(&slot, it)| (slot, it.port, it.project_id.as_str()));
        guests.chain(self.gateways.iter().map(|(&slot, it)| (slot, it.port, it.project_id.as_str())))
    }

    pub fn follow_names(&mut self, ZoneUpdate { zone, is_whole, hosts }: ZoneUpdate) {
        let zone = self.zones.entry(zone).or_default();
        if is_whole {
            *zone = Zone { domain: std::mem::take(&mut zone.domain), ..Zone::default() };
        }
        hosts.into_iter().for_each(|(id, host)| zone.replace(id, host));
    }

    pub fn follow_report(&mut self, report: &NodeReport) {
        let ports = report.bridges.iter().flat_map(|bridge| &bridge.ports);
        let guest = |attachment: &Attachment| match *attachment {
            Attachment::Guest(port) => Some(port),
            _ => None,
        };
        self.plugged = ports.filter_map(|port| guest(&port.attachment)).collect();
    }

    /// A port that is not plugged in cannot be the one that calls.
    pub fn caller(&self, slot: u16) -> Option<&LocalPort> {
        self.callers.get(&slot).filter(|caller| self.plugged.contains(&caller.port))
    }

    /// The caller's zones in order, each with its own domain, which may be empty.
    pub fn zones_of<'a>(&'a self, caller: &'a LocalPort) -> impl Iterator<Item = (&'a Zone, &'a str)> {
        caller.zones.iter().filter_map(|id| self.zones.get(id)).map(|zone| (zone, zone.domain.as_str()))
    }

    fn knows_every_guest(&self) -> bool {
        let known = self.callers.values().filter(|caller| self.plugged.contains(&caller.port));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn slot_7_to(port: Id<Port>) -> ServiceUpdate {
        let (device_id, project_id, addresses, zones) = Default::default();
        let callers =
            vec![(7, Some(LocalPort { port, device_id, project_id, addresses, zones, destination: None }))];
        ServiceUpdate { callers, ..ServiceUpdate::default() }
    }

    #[tokio::test]
    async fn a_slot_that_may_have_changed_hands_never_gives_the_old_identity() {
        let (shared, old, new) = (Shared::default(), Id::random(), Id::random());
        let plug =
            |ports: &[_]| shared.directory.send_modify(|all| all.plugged = ports.iter().copied().collect());
        let identify = async || shared.identify(7).await.map(|caller| caller.port);
        shared.directory.send_modify(|directory| directory.follow_services(slot_7_to(old)));
        plug(&[old]);
        assert_eq!(identify().await, Some(old));
        plug(&[new]);
        assert_eq!(identify().await, None);
        plug(&[old, new]);
        assert_eq!(identify().await, None);

        shared.confirmed.send_replace(Some(0));
        let mut asked = shared.asked.subscribe();
        let server = async {
            asked.changed().await.unwrap();
            shared.directory.send_modify(|directory| directory.follow_services(slot_7_to(new)));
            shared.confirmed.send_replace(Some(*asked.borrow()));
        };
        assert_eq!(tokio::join!(identify(), server).0, Some(new));
    }
}
