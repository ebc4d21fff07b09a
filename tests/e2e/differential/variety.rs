//! Agreement means little unless packets of every kind were both delivered and dropped.

use std::collections::{BTreeMap, BTreeSet};

use super::cloud::Direction;
use super::model::{Loss, Step};
use super::prober::Probe;

/// Of each kind, in a run.
const FEWEST_PACKETS: usize = 5;

/// How many more packets of each kind a run needs.
#[derive(Clone, Debug)]
pub struct Lacking(BTreeMap<String, usize>);

impl Lacking {
    pub fn all() -> Self {
        Self(wanted().into_iter().map(|kind| (kind, FEWEST_PACKETS)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the packet was needed.
    pub fn count(&mut self, Probe { packet, verdict, .. }: &Probe) -> bool {
        let outcome = if verdict.fate.is_ok() { "delivered" } else { "dropped" };
        let steps = verdict.steps.iter().map(|step| format!("{step:?} {outcome}"));
        let protocol = format!("{:?} protocol {} {outcome}", packet.flow.family(), packet.flow.protocol());
        let loss = verdict.fate.as_ref().err().map(|loss| format!("{loss:?}"));
        let mut kinds: BTreeSet<_> = steps.chain([protocol]).chain(loss).collect();
        kinds.retain(|kind| self.0.contains_key(kind));
        self.0.retain(|kind, count| {
            *count -= usize::from(kinds.contains(kind));
            *count > 0
        });
        !kinds.is_empty()
    }
}

fn wanted() -> Vec<String> {
    use Step::*;
    let paths = [Switched, Routed, ExtraRoute, EnteredUntranslated, ToFloatingIp, Hairpin];
    let ports = [OpenPort, AddressPair, Stateful, Stateless, Tracked];
    let rules = [PortRule, IcmpRule, PrefixRule, GroupRule, AddressGroupRule];
    let plugins = [Subport, PortFirewall, InterfaceFirewall, Forwarded, Balanced, BalancedAcrossRouter];
    let steps = [&paths[..], &ports, &rules, &plugins].concat().into_iter().map(|step| format!("{step:?}"));
    let protocols = [("V4", [1, 6, 17]), ("V6", [58, 6, 17])]
        .into_iter()
        .flat_map(|(family, numbers)| numbers.map(|number| format!("{family} protocol {number}")));
    let both =
        steps.chain(protocols).flat_map(|kind| ["delivered", "dropped"].map(|it| format!("{kind} {it}")));
    // Little can stop a packet that has come this far.
    let translated =
        [Snat, SnatUndone, FromFloatingIp, LeftUntranslated, ForwardedToOtherPort, ServiceUndone];
    let served = [FirewallTracked, BalancedFromOutside, BalancedToItself, BalancingUndone];
    let delivered = translated.into_iter().chain(served).map(|step| format!("{step:?} delivered"));
    let unruled = [Direction::Ingress, Direction::Egress].map(Loss::NoRule);
    let losses = [Loss::Forged, Loss::Invalid, Loss::RouterDown, Loss::NoRoute, Loss::HiddenBySnat];
    let losses = losses
        .into_iter()
        .chain(unruled)
        .chain([Loss::Firewall, Loss::NotForwarded])
        .map(|loss| format!("{loss:?}"));
    both.chain(delivered).chain(losses).collect()
}
