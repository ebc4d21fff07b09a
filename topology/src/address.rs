//! IP addresses of either family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Self::V4 => v4,
            Self::V6 => v6,
        }
    }
}

impl From<IpAddr> for Family {
    fn from(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl From<IpNet> for Family {
    fn from(prefix: IpNet) -> Self {
        prefix.addr().into()
    }
}

pub fn address_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address with this number, in the family of `like`.
pub fn number_address(number: u128, like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

/// The fewest prefixes that cover the same addresses, in order.
pub fn merge_prefixes(prefixes: impl IntoIterator<Item = IpNet>) -> Vec<IpNet> {
    let mut all = Vec::from_iter(prefixes.into_iter().map(|prefix| prefix.trunc()));
    all.sort_unstable();
    let mut merged: Vec<IpNet> = Vec::with_capacity(all.len());
    for mut prefix in all {
        if merged.last().is_some_and(|last| last.contains(&prefix)) {
            continue;
        }
        while let Some(both) = merged.last().filter(|it| it.is_sibling(&prefix)).and_then(IpNet::supernet) {
            merged.pop();
            prefix = both;
        }
        merged.push(prefix);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_prefixes_cover_the_same_addresses_and_are_the_fewest() {
        // Every set of the prefixes within the last eight addresses.
        let host = |last: u8| IpAddr::from([255, 255, 255, last]);
        let of_length =
            |bits: u8| (248..=255).step_by(1 << bits).map(move |it| IpNet::new(host(it), 32 - bits));
        let all = Vec::from_iter((0..3).flat_map(of_length).map(Result::unwrap));
        let covered =
            |by: &[IpNet]| Vec::from_iter((247..=255).map(|it| by.iter().any(|by| by.contains(&host(it)))));
        for set in 0..1 << all.len() {
            let given = Vec::from_iter((0..all.len()).filter(|bit| set >> bit & 1 == 1).map(|bit| all[bit]));
            let merged = merge_prefixes(given.clone());
            assert_eq!(covered(&merged), covered(&given), "{given:?}");
            assert!(
                merged.windows(2).all(|it| !it[0].is_sibling(&it[1]) && !it[0].contains(&it[1])),
                "{merged:?}"
            );
        }
    }
}
