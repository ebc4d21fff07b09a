//! How the values of two hashes are dealt out to the members of a pool. The first picks a weight, and
//! the second one of the members that have it. So a change of one member moves few others.

use std::collections::BTreeMap;

use deuteron_topology::PortRange;
use deuteron_topology::features::load_balancer::Member;

/// As many as the register for the hash has values.
const MAX_BUCKETS: u64 = 4096;
const BUCKETS_FOR_SOURCES: u64 = 256;
/// Members draw their places from this many, so that what they draw does not depend on the pool's size.
const DRAWN_PLACES: usize = 1024;

pub struct Distribution<'a> {
    /// The values of the first hash.
    pub buckets: u16,
    pub classes: Vec<Class<'a>>,
}

/// Members that are picked equally often.
pub struct Class<'a> {
    pub weight: u16,
    /// The classes cover each bucket once. One whose share is less than a bucket may have none.
    pub buckets: Option<PortRange>,
    /// One for each value of the second hash.
    pub places: Vec<&'a Member>,
}

/// Those that get new connections.
pub fn eligible_members<'a>(members: &[&'a Member]) -> Vec<&'a Member> {
    let able = || members.iter().copied().filter(|member| member.is_in_service() && member.weight > 0);
    let needs_backups = able().all(|member| member.backup);
    able().filter(|member| member.backup == needs_backups).collect()
}

impl<'a> Distribution<'a> {
    /// In proportion, with as few buckets as that takes.
    pub fn by_weight(members: &[&'a Member]) -> Self {
        let mut alike = BTreeMap::<u16, Vec<_>>::new();
        members.iter().for_each(|&member| alike.entry(member.weight).or_default().push(member));
        let shares = || alike.iter().map(|(&weight, members)| u64::from(weight) * members.len() as u64);
        let total: u64 = shares().sum();
        let buckets = (total / shares().fold(0, gcd).max(1)).min(MAX_BUCKETS);
        let (mut classes, mut dealt) = (Vec::new(), 0);
        for (share, (&weight, members)) in shares().zip(&alike) {
            let first = (dealt * buckets / total) as u16;
            dealt += share;
            let last = ((dealt * buckets / total) as u16).checked_sub(1).filter(|&last| first <= last);
            let buckets = last.map(|last| PortRange { first, last });
            classes.push(Class { weight, buckets, places: place(members.clone()) });
        }
        Self { buckets: buckets as u16, classes }
    }

    /// By rendezvous hashing: when a member comes or goes, no client moves between two others.
    pub fn stable(members: &[&'a Member]) -> Self {
        if members.len() < 2 {
            return Self::by_weight(members);
        }
        let winner = |bucket| {
            let scored = members.iter().map(|&member| (score(member, bucket), member));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, member)| member)
        };
        let places = (0..BUCKETS_FOR_SOURCES).filter_map(winner).collect();
        Self { buckets: 1, classes: vec![Class { weight: 0, buckets: Some(PortRange::one(0)), places }] }
    }
}

/// Gives each member one place, with no gaps. They draw in rounds until each has found a free one.
/// When one comes or goes, about the logarithm of their number move. In a sorted list half of them would.
fn place(mut waiting: Vec<&Member>) -> Vec<&Member> {
    let (mut places, drawn) = (vec![None; waiting.len()], waiting.len().max(DRAWN_PLACES));
    let mut round = 0;
    while !waiting.is_empty() {
        waiting.retain(|&member| {
            let free = places.get_mut(hash(member, round) as usize % drawn).filter(|place| place.is_none());
            free.map(|place| *place = Some(member)).is_none()
        });
        round += 1;
    }
    places.into_iter().flatten().collect()
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn hash(member: &Member, number: u64) -> u32 {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    let mix = |bits: u128| (bits ^ bits >> 64).wrapping_mul(ODD);
    (mix(mix(mix(member.id.uuid().as_u128()) ^ u128::from(number))) >> 96) as u32
}

fn score(member: &Member, bucket: u64) -> f64 {
    let uniform = (f64::from(hash(member, bucket)) + 0.5) / 2f64.powi(32);
    f64::from(member.weight) / -uniform.ln()
}

#[cfg(test)]
mod tests {
    use deuteron_topology::Id;

    use super::*;

    fn members(weights: &[u16]) -> Vec<Member> {
        let member = |(number, &weight)| Member {
            id: Id::new(uuid::Uuid::from_u128(number)),
            meta: Default::default(),
            balancer: Id::NIL,
            pool: Id::NIL,
            admin_state_up: true,
            address: [10, 0, 0, 1].into(),
            port: 80,
            subnet: None,
            weight,
            backup: false,
            monitor_address: None,
            monitor_port: None,
            is_healthy: None,
        };
        (1..).zip(weights).map(member).collect()
    }

    /// Of a pool with one class.
    fn owners(shares: &Distribution) -> Vec<Id<Member>> {
        let [class] = &shares.classes[..] else { panic!("{} classes", shares.classes.len()) };
        class.places.iter().map(|member| member.id).collect()
    }

    #[test]
    fn weights_are_met_exactly_or_to_one_bucket() {
        for (weights, buckets) in [
            (&[7][..], 1),
            (&[30, 10], 4),
            (&[1, 2, 1, 1], 5),
            (&[255; 20], 1),
            (&[256, 255, 255].repeat(9), 383),
            (&Vec::from_iter(200..=256), 4096),
        ] {
            let (members, total) = (members(weights), f64::from(weights.iter().sum::<u16>()));
            let shares = Distribution::by_weight(&Vec::from_iter(&members));
            assert_eq!(shares.buckets, buckets);
            let ranges = shares.classes.iter().filter_map(|class| class.buckets);
            assert!(ranges.flat_map(|range| range.first..=range.last).eq(0..buckets));
            for member in &members {
                let class = shares.classes.iter().find(|class| class.places.contains(&member)).unwrap();
                let range = class.buckets.unwrap();
                let got = f64::from(range.last - range.first + 1) / class.places.len() as f64;
                assert!((got - f64::from(member.weight) * f64::from(buckets) / total).abs() < 1.0);
            }
        }
    }

    #[test]
    fn a_member_that_leaves_a_thousand_moves_few_to_another_place() {
        let members = members(&[1; 1000]);
        let before = owners(&Distribution::by_weight(&Vec::from_iter(&members)));
        for gone in members.iter().step_by(50) {
            let after =
                owners(&Distribution::by_weight(&Vec::from_iter(members.iter().filter(|&it| it != gone))));
            let moved = before.iter().zip(&after).filter(|(old, new)| old != new).count();
            assert!(after.len() == 999 && moved < 30, "{moved} moved");
        }
    }

    #[test]
    fn only_the_clients_of_a_member_that_leaves_move() {
        let members = members(&[4, 2, 1, 1]);
        let [before, after] =
            [4, 3].map(|count| owners(&Distribution::stable(&Vec::from_iter(&members[..count]))));
        assert!(before.iter().zip(&after).all(|(old, new)| old == new || *old == members[3].id));
        assert!((96..=160).contains(&before.iter().filter(|&&id| id == members[0].id).count()));
    }

    #[test]
    fn backups_serve_only_when_nobody_else_can() {
        let mut members = members(&[1, 0, 1]);
        members[2].backup = true;
        assert_eq!(eligible_members(&Vec::from_iter(&members)), [&members[0]]);
        members[0].is_healthy = Some(false);
        assert_eq!(eligible_members(&Vec::from_iter(&members)), [&members[2]]);
    }
}
