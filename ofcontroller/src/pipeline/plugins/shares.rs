//! How the values of a hash are dealt out to the members of a pool.

use deuteron_topology::PortRange;
use deuteron_topology::balancer::Member;

/// As many as the register for the hash has values.
const MOST_BUCKETS: u64 = 4096;
const BUCKETS_FOR_SOURCES: u16 = 256;

pub struct Shares<'a> {
    pub buckets: u16,
    /// They cover each bucket once.
    pub ranges: Vec<(PortRange, &'a Member)>,
}

/// Those that get new connections.
pub fn takers<'a>(members: &[&'a Member]) -> Vec<&'a Member> {
    let able = || members.iter().copied().filter(|member| member.is_in_service() && member.weight > 0);
    let needs_backups = able().all(|member| member.backup);
    able().filter(|member| member.backup == needs_backups).collect()
}

impl<'a> Shares<'a> {
    /// In proportion, with as few buckets as that takes.
    pub fn by_weight(members: &[&'a Member]) -> Self {
        let weights = || members.iter().map(|member| u64::from(member.weight));
        let total: u64 = weights().sum();
        let buckets = (total / weights().fold(0, greatest_divisor).max(1)).min(MOST_BUCKETS);
        let (mut ranges, mut dealt) = (Vec::new(), 0);
        for (weight, &member) in weights().zip(members) {
            let first = (dealt * buckets / total) as u16;
            dealt += weight;
            let last = ((dealt * buckets / total) as u16).checked_sub(1).filter(|&last| first <= last);
            ranges.extend(last.map(|last| (PortRange { first, last }, member)));
        }
        Self { buckets: buckets as u16, ranges }
    }

    /// By rendezvous hashing: when a member comes or goes, no client moves between two others.
    pub fn stable(members: &[&'a Member]) -> Self {
        if members.len() < 2 {
            return Self::by_weight(members);
        }
        let winner = |bucket| {
            let best = members.iter().max_by(|a, b| score(a, bucket).total_cmp(&score(b, bucket)))?;
            Some((PortRange::one(bucket), *best))
        };
        Self { buckets: BUCKETS_FOR_SOURCES, ranges: (0..BUCKETS_FOR_SOURCES).filter_map(winner).collect() }
    }
}

fn greatest_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}

fn score(member: &Member, bucket: u16) -> f64 {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    let mix = |bits: u128| (bits ^ bits >> 64).wrapping_mul(ODD);
    let hash = mix(mix(mix(member.id.uuid().as_u128()) ^ u128::from(bucket)));
    let uniform = ((hash >> 96) as f64 + 0.5) / 2f64.powi(32);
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

    fn owners(shares: &Shares) -> Vec<Id<Member>> {
        let owner = |bucket| {
            let owning = shares.ranges.iter().filter(|(range, _)| range.overlaps(PortRange::one(bucket)));
            let [(_, member)] = owning.collect::<Vec<_>>()[..] else { panic!("bucket {bucket}") };
            member.id
        };
        (0..shares.buckets).map(owner).collect()
    }

    #[test]
    fn weights_are_met_exactly_or_to_one_bucket() {
        for (weights, buckets) in
            [(&[7][..], 1), (&[30, 10], 4), (&[1, 1, 1], 3), (&[255; 20], 20), (&[256, 255].repeat(10), 4096)]
        {
            let members = members(weights);
            let owners = owners(&Shares::by_weight(&Vec::from_iter(&members)));
            assert_eq!(owners.len(), buckets);
            for member in &members {
                let due = f64::from(member.weight) * buckets as f64 / f64::from(weights.iter().sum::<u16>());
                assert!((owners.iter().filter(|&&id| id == member.id).count() as f64 - due).abs() < 1.0);
            }
        }
    }

    #[test]
    fn only_the_clients_of_a_member_that_leaves_move() {
        let members = members(&[4, 2, 1, 1]);
        let [before, after] = [4, 3].map(|count| owners(&Shares::stable(&Vec::from_iter(&members[..count]))));
        assert!(before.iter().zip(&after).all(|(old, new)| old == new || *old == members[3].id));
        assert!((96..=160).contains(&before.iter().filter(|&&id| id == members[0].id).count()));
    }

    #[test]
    fn backups_serve_only_when_nobody_else_can() {
        let mut members = members(&[1, 0, 1]);
        members[2].backup = true;
        assert_eq!(takers(&Vec::from_iter(&members)), [&members[0]]);
        members[0].is_healthy = Some(false);
        assert_eq!(takers(&Vec::from_iter(&members)), [&members[2]]);
    }
}
