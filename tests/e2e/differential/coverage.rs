//! Agreement means little unless packets of every kind were both delivered and dropped.

use std::collections::{BTreeMap, BTreeSet};

use super::cloud::{Cloud, Direction, FAMILIES, Family};
use super::model::{DropReason, Step};
use super::prober::Probe;

/// Of each case, in a run.
const MIN_PACKETS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Delivered(Step),
    /// After this step, for any reason.
    Dropped(Step),
    Reason(DropReason),
    Protocol {
        family: Family,
        protocol: u8,
        is_delivered: bool,
    },
}

impl Case {
    pub fn both(step: Step) -> [Self; 2] {
        [Self::Delivered(step), Self::Dropped(step)]
    }
}

/// How many more packets of each case a run needs.
#[derive(Clone, Debug)]
pub struct Uncovered(BTreeMap<Case, usize>);

impl Uncovered {
    pub fn all(cloud: &Cloud) -> Self {
        let of_features = cloud.features.iter().flat_map(|feature| feature.required_cases());
        Self(core_cases().into_iter().chain(of_features).map(|case| (case, MIN_PACKETS)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the packet was needed.
    pub fn count(&mut self, Probe { packet, verdict, .. }: &Probe) -> bool {
        let is_delivered = verdict.delivery.is_ok();
        let steps =
            verdict.steps.iter().copied().map(if is_delivered { Case::Delivered } else { Case::Dropped });
        let protocol =
            Case::Protocol { family: packet.flow.family(), protocol: packet.flow.protocol(), is_delivered };
        let reason = verdict.delivery.as_ref().err().copied().map(Case::Reason);
        let cases: BTreeSet<_> =
            steps.chain([protocol]).chain(reason).filter(|it| self.0.contains_key(it)).collect();
        self.0.retain(|case, count| {
            *count -= usize::from(cases.contains(case));
            *count > 0
        });
        !cases.is_empty()
    }
}

fn core_cases() -> Vec<Case> {
    use DropReason::*;
    use Step::*;
    let paths = [Switched, Routed, ExtraRoute, EnteredUntranslated, ToFloatingIp, Hairpin];
    let ports = [OpenPort, AddressPair, Stateful, Stateless, Tracked];
    let rules = [PortRule, IcmpRule, PrefixRule, GroupRule, AddressGroupRule];
    let mut cases = Vec::from_iter([&paths[..], &ports, &rules].concat().into_iter().flat_map(Case::both));
    // Little can stop a packet that has come this far.
    cases
        .extend([Snat, SnatUndone, FromFloatingIp, LeftUntranslated, GatewayDnatUndone].map(Case::Delivered));
    cases.extend([Spoofed, Invalid, RouterDown, NoRoute, HiddenBySnat].map(Case::Reason));
    cases.extend([Direction::Ingress, Direction::Egress].map(NoRule).map(Case::Reason));
    for family in FAMILIES {
        for protocol in [family.pick(1, 58), 6, 17] {
            cases.extend([true, false].map(|is_delivered| Case::Protocol { family, protocol, is_delivered }));
        }
    }
    cases
}
