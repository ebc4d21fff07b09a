//! Makes the lists in records longer.

use std::ops::Range;

use super::*;

const COUNT: Range<usize> = 20..100;

/// No two are neighbours, so none merge.
fn scattered(rng: &mut StdRng, like: IpAddr) -> IpAddr {
    number_address(address_number(like) ^ rng.random_range(1..1 << 15) << 9, like)
}

pub fn scattered_prefixes(rng: &mut StdRng) -> Vec<IpNet> {
    (0..rng.random_range(COUNT)).map(|_| scattered(rng, [11, 0, 0, 1].into()).into()).collect()
}

/// `None` if the record lists nothing.
pub fn enlarge(model: &mut Model, record: &Stored, rng: &mut StdRng) -> Option<()> {
    if let Some(mut port) = record.downcast::<Port>().cloned() {
        if port.security.enabled && rng.random_bool(0.4) {
            let pair =
                |(prefix, last)| AddressPair { prefix, is_bare: true, mac: Mac([2, 9, 0, 0, 0, last]) };
            port.security.address_pairs.extend(scattered_prefixes(rng).into_iter().zip(0..).map(pair));
        } else {
            let like = *port.fixed_ips.choose(rng)?;
            let count = rng.random_range(COUNT);
            let fixed = |_| FixedIp { ip_address: scattered(rng, like.ip_address), ..like };
            port.fixed_ips.extend((0..count).map(fixed));
        }
        model.put(port).ok()
    } else if let Some(mut group) = record.downcast::<AddressGroup>().cloned() {
        group.addresses.extend(scattered_prefixes(rng));
        model.put(group).ok()
    } else if let Some(mut router) = record.downcast::<Router>().cloned() {
        for destination in scattered_prefixes(rng) {
            router
                .routes
                .extend([10, 11].map(|host| Route { destination, nexthop: [10, 0, 1, host].into() }));
        }
        model.put(router).ok()
    } else {
        features::ALL.iter().find_map(|feature| feature.enlarge(model, record, rng))
    }
}
