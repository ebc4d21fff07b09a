//! The cloud's typed records, and the graph of what each node needs. No I/O.
//!
//! A [`Model`] is one immutable snapshot of every record. Snapshots share structure, so the
//! changes between two of them cost only as much as there are changes.

mod address;
mod cloud;
pub mod conntrack;
pub mod dhcp;
mod direction;
pub mod dns;
mod feature;
pub mod features;
pub mod fragments;
mod graph;
mod hash;
mod id;
mod ip_protocol;
mod lookup;
mod mac;
mod model;
mod port_range;
mod record;
pub mod service;
mod settings;
pub mod tracked;
mod visibility;

use std::sync::LazyLock;

pub use address::{Family, address_number, merge_prefixes, number_address};
pub use cloud::*;
pub use direction::{Direction, RuleDirection};
use feature::Feature;
pub use graph::{Graph, GraphChange};
pub use hash::{FastMap, FastSet};
pub use id::Id;
pub use ip_protocol::IpProtocol;
pub use lookup::{Label, LookupError, plain};
pub use mac::{Mac, MacError};
pub use model::{
    Aborted, Change, FlowUsage, LogPosition, Model, Publication, Revision, StepCounter, Timeline,
};
pub use port_range::PortRange;
pub use record::{
    AnyRecord, Claim, ClaimTaken, Dependency, Flows, KEYS, Key, Kind, KindInfo, Link, Meta, Record,
    RecordRef, Scope, Space, Stored,
};
pub use settings::{FeatureSettings, Settings};
pub use visibility::Visibility;

/// Every kind of record that flows may depend on: the core's, and then the features'.
pub static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let of_features = features::ALL.iter().flat_map(|feature| feature.kinds()).copied();
    cloud::KINDS.into_iter().chain(of_features).collect()
});

/// Every program that an appliance can run.
pub fn programs() -> impl Iterator<Item = Program> {
    features::ALL.iter().flat_map(|feature| feature.programs()).copied()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_kinds_share_a_code_or_a_name() {
        let kinds = || KINDS.iter().copied().chain([Enrolment::KIND]);
        let codes = BTreeSet::from_iter(kinds().map(|kind| kind.code));
        let free = Vec::from_iter((20..80).filter(|code| !codes.contains(code)));
        assert_eq!(codes.len(), kinds().count(), "take one of the free codes: {free:?}");
        assert_eq!(BTreeSet::from_iter(kinds().map(|kind| kind.name)).len(), kinds().count());
    }
}
