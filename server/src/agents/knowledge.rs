//! All that one agent should know, in a form that is cheap to compare with what it was last told.

use std::sync::Arc;

use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::{HostedGateway, LocalPort, NodePlan, ServerMessage, ServiceUpdate, ZoneUpdate};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Appliance, Id};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;

#[derive(Clone, Debug, Default)]
pub(super) struct Knowledge {
    /// `None` only for an agent that knows nothing yet.
    pub plan: Option<Arc<NodePlan>>,
    pub dns_domain: String,
    pub callers: OrdMap<u16, Arc<LocalPort>>,
    pub gateways: OrdMap<u16, Arc<HostedGateway>>,
    pub zones: OrdMap<ZoneId, Zone>,
    pub appliances: OrdMap<Id<Appliance>, Arc<AppliancePlan>>,
}

/// Its hosts are shared by every node that sees it.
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

impl Knowledge {
    /// The messages that bring an agent from `known` to this. Each comes before those that rely on it.
    pub fn messages_since(&self, known: &Self) -> Vec<ServerMessage> {
        let (mut messages, nobody) = (Vec::new(), OrdMap::new());
        let mut services = ServiceUpdate {
            is_full: known.plan.is_none(),
            dns_domain: (self.dns_domain != known.dns_domain).then(|| self.dns_domain.clone()),
            local_ports: updates(&known.callers, &self.callers),
            gateways: updates(&known.gateways, &self.gateways),
            zones: Vec::new(),
            appliances: updates(&known.appliances, &self.appliances),
        };
        for (zone, before, after) in changes(&known.zones, &self.zones) {
            let [old_domain, domain] = [before, after].map(|zone| zone.map(|zone| &zone.domain));
            services.zones.extend((old_domain != domain).then(|| (zone, domain.cloned())));
            let Some(after) = after else { continue };
            let hosts = updates(before.map_or(&nobody, |zone| &zone.hosts), &after.hosts);
            if before.is_none() || !hosts.is_empty() {
                messages.push(ServerMessage::Names(ZoneUpdate { zone, is_full: before.is_none(), hosts }));
            }
        }
        messages.extend((services != ServiceUpdate::default()).then_some(ServerMessage::Services(services)));
        let plan = self.plan.as_deref().filter(|_| self.plan != known.plan);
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
