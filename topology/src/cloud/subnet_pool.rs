//! The pools that subnets are cut from, and the address scopes that pools belong to.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Family, Id, Link, Meta, Record, RecordRef, standard_record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubnetPool {
    pub id: Id<SubnetPool>,
    pub meta: Meta,
    /// Sorted, merged, of one family, and never empty.
    pub prefixes: Vec<IpNet>,
    pub min_prefixlen: u8,
    pub default_prefixlen: u8,
    pub max_prefixlen: u8,
    pub default_quota: Option<u64>,
    pub is_default: bool,
    pub shared: bool,
    pub address_scope: Option<Id<AddressScope>>,
}

impl Record for SubnetPool {
    standard_record!(4, "subnetpool");
    const DISPLAY_NAME: Option<&str> = Some("subnet pool");

    fn references(&self) -> Vec<RecordRef> {
        self.address_scope.map(RecordRef::from).into_iter().collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.address_scope.take_if(|id| missing.is(*id));
    }

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }

    fn summary(&self) -> String {
        self.prefixes.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressScope {
    pub id: Id<AddressScope>,
    pub meta: Meta,
    pub family: Family,
    pub shared: bool,
}

impl Record for AddressScope {
    standard_record!(11, "address_scope");

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }
}
