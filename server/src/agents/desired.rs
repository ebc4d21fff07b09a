//! The desired state of one node, in a form that is cheap to compare with what its agent was last sent.

use std::sync::Arc;

use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::{HostedGateway, LocalPort, NodePlan, ServerMessage, ServiceUpdate, ZoneUpdate};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Appliance, Id};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;

#[derive(Clone, Debug, Default)]
pub(super) struct DesiredState {
    /// `None` for a node that does not exist.
    pub plan: Option<Arc<NodePlan>>,
    pub dns_domain: String,
    pub local_ports: OrdMap<u16, Arc<LocalPort>>,
    pub gateways: OrdMap<u16, Arc<HostedGateway>>,
    pub zones: OrdMap<ZoneId, Arc<Zone>>,
    pub appliances: OrdMap<Id<Appliance>, Arc<AppliancePlan>>,
}

/// What holds one of a node's slots.
#[derive(Clone, PartialEq)]
pub(super) enum SlotOwner {
    Port(Arc<LocalPort>),
    Gateway(Arc<HostedGateway>),
}

/// It is shared by every node that sees it.
#[derive(Clone, Debug, Default)]
pub(super) struct Zone {
    pub domain: String,
    pub hosts: OrdMap<HostId, Arc<Host>>,
}

/// Equal hosts that are not shared count as a change, which then turns out to be empty.
impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.domain == other.domain && self.hosts.ptr_eq(&other.hosts)
    }
}

impl DesiredState {
    pub fn is_empty(&self) -> bool {
        self.plan.is_none()
            && self.local_ports.is_empty()
            && self.gateways.is_empty()
            && self.appliances.is_empty()
    }

    /// The messages that bring an agent from `sent` to this. Each comes before those that rely on it.
    /// With `None`, they hold the full state.
    pub fn messages_since(&self, sent: Option<&Self>) -> Vec<ServerMessage> {
        let (is_full, nothing) = (sent.is_none(), Self::default());
        let sent = sent.unwrap_or(&nothing);
        let (mut messages, no_hosts) = (Vec::new(), OrdMap::new());
        let mut services = ServiceUpdate {
            is_full,
            dns_domain: (self.dns_domain != sent.dns_domain).then(|| self.dns_domain.clone()),
            local_ports: updates(&sent.local_ports, &self.local_ports),
            gateways: updates(&sent.gateways, &self.gateways),
            zones: Vec::new(),
            appliances: updates(&sent.appliances, &self.appliances),
        };
        for (zone, before, after) in changes(&sent.zones, &self.zones) {
            let [old_domain, domain] = [before, after].map(|zone| zone.map(|zone| &zone.domain));
            services.zones.extend((old_domain != domain).then(|| (zone, domain.cloned())));
            let Some(after) = after else { continue };
            let hosts = updates(before.map_or(&no_hosts, |zone| &zone.hosts), &after.hosts);
            if before.is_none() || !hosts.is_empty() {
                messages.push(ServerMessage::Names(ZoneUpdate { zone, is_full: before.is_none(), hosts }));
            }
        }
        messages.extend((services != ServiceUpdate::default()).then_some(ServerMessage::Services(services)));
        let plan = self.plan.as_deref().filter(|_| self.plan != sent.plan);
        messages.extend(plan.cloned().map(ServerMessage::Plan));
        messages
    }
}

/// Each key that differs, with its old and its new value.
fn changes<'a, K: Ord + Copy, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(&key, new) => (key, None, Some(new)),
        DiffItem::Remove(&key, old) => (key, Some(old), None),
        DiffItem::Update { old: (&key, old), new: (_, new) } => (key, Some(old), Some(new)),
    })
}

fn updates<K: Ord + Copy, V: Eq + Clone>(
    old: &OrdMap<K, Arc<V>>,
    new: &OrdMap<K, Arc<V>>,
) -> Vec<(K, Option<V>)> {
    changes(old, new).map(|(key, _, value)| (key, value.map(|value| V::clone(value)))).collect()
}
