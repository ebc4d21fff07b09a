//! Divides a node's conntrack table among its projects, and each project's part among its zones. No I/O.
//!
//! Fixed parts would be tiny on a crowded node, so these are dynamic thresholds, as in a switch's packet
//! buffer. Two things hold whatever guests do until the next division:
//!
//! - A project holds no more entries than it leaves free.
//! - All zones together can grow by no more than is free.
//!
//! So room for a project's burst shrinks with their number, and a crowded node needs a larger table.

use std::collections::BTreeMap;

/// Added to each zone's count, so that a few connections more or less move no limit.
const IDLE_WEIGHT: u64 = 64;
/// Linux's usual table has [`ENTRIES_PER_PROJECT`] for this many. With no more, any size is left as it is.
const FEW_PROJECTS: usize = 32;
const ENTRIES_PER_PROJECT: u64 = 8192;
/// An entry takes about 320 bytes, and a full table may take a sixteenth of the node's memory.
const MEMORY_PER_ENTRY: u64 = 320 * 16;
/// This many zones with no limit of their own fit into the host's quarter.
const UNKNOWN_ZONES: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub size: u64,
    /// With the host's own, and any others that no zone's count shows.
    pub entries: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Zone<'a> {
    pub project: &'a str,
    /// As the switch counts, which may include entries that have ended.
    pub count: u64,
    pub limit: Option<u64>,
    /// The operator's bound.
    pub max: u64,
}

/// The size that the table should have for so many projects, if it is smaller.
pub fn larger_size(table: Table, projects: usize, memory_bytes: u64) -> Option<u64> {
    let size =
        (projects as u64 * ENTRIES_PER_PROJECT).next_power_of_two().min(memory_bytes / MEMORY_PER_ENTRY);
    (projects > FEW_PROJECTS && size > table.size).then_some(size)
}

/// For a zone that has yet to get its own.
pub fn default_limit(table: Table) -> u64 {
    (table.size / 4 / UNKNOWN_ZONES).max(2)
}

/// The last quarter is the host's alone.
pub fn for_guests(table: Table) -> u64 {
    table.size - table.size / 4
}

/// The limit that each of `zones` should have.
pub fn divide(table: Table, zones: &[Zone]) -> Vec<u64> {
    let free = for_guests(table).saturating_sub(table.entries);
    let mut projects = BTreeMap::<_, Vec<_>>::new();
    zones.iter().enumerate().for_each(|(index, zone)| projects.entry(zone.project).or_default().push(index));
    let held_by = |own: &[usize]| own.iter().map(|&index| zones[index].count).sum::<u64>().min(table.entries);
    let counts = Vec::from_iter(projects.values().map(|own| held_by(own)));
    // What each may still take.
    let rooms = Vec::from_iter(counts.iter().map(|&held| free.saturating_sub(held) / 2));
    // Room also follows use, so growth is geometric.
    let uses = Vec::from_iter(counts.iter().zip(&rooms).map(|(&held, &room)| (held + IDLE_WEIGHT).min(room)));

    // A quarter is held back, or projects that grow together would overshoot and leave a latecomer little.
    let half = (free - free / 4) / 2;
    let headrooms = by_weight(half, &rooms).zip(by_weight(half, &uses)).map(|(even, used)| even + used);

    let mut limits = vec![0; zones.len()];
    for (((own, &held), &room), headroom) in projects.values().zip(&counts).zip(&rooms).zip(headrooms) {
        let headroom = headroom.min(room);
        let weights = Vec::from_iter(own.iter().map(|&index| zones[index].count + IDLE_WEIGHT));
        let parts = split(headroom, 2, &weights).zip(split((free + held) / 2, 4, &weights));
        for (&index, (headroom, threshold)) in own.iter().zip(parts) {
            let limit = zones[index].settle(threshold.min(zones[index].count + headroom));
            // The switch shows a zone with that limit as one with none.
            limits[index] = limit - u64::from(limit == default_limit(table));
        }
    }
    limits
}

/// One part in `evenly` is split evenly, and the rest by weight.
fn split(total: u64, evenly: u64, weights: &[u64]) -> impl Iterator<Item = u64> {
    let even = total / evenly;
    by_weight(total - even, weights).map(move |part| even / weights.len() as u64 + part)
}

fn by_weight(total: u64, weights: &[u64]) -> impl Iterator<Item = u64> {
    let sum = u128::from(weights.iter().sum::<u64>().max(1));
    weights.iter().map(move |&weight| (u128::from(total) * u128::from(weight) / sum) as u64)
}

impl Zone<'_> {
    /// Whether it is near its limit, and `next` gives it much more. One that stays full hurries nobody.
    pub fn is_growing(&self, next: u64) -> bool {
        self.limit.is_some_and(|limit| self.count >= limit - limit / 4 && next > limit + limit / 4)
    }

    /// Whether it refuses connections, and `next` will not end that.
    pub fn is_full(&self, next: u64) -> bool {
        self.limit.is_some_and(|limit| self.count >= limit) && !self.is_growing(next)
    }

    /// A limit of at most `allowed`. The switch logs each change, so one that is near enough stays.
    fn settle(&self, allowed: u64) -> u64 {
        let slack = allowed.abs_diff(self.count).min(allowed);
        // To the kernel, zero is no limit.
        let bounded = |limit: u64| limit.min(self.max).max(1);
        let near = bounded(allowed - slack / 2)..=bounded(allowed);
        self.limit.filter(|limit| near.contains(limit)).unwrap_or(bounded(allowed - slack / 4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 262_144;
    const FOR_GUESTS: u64 = SIZE / 4 * 3;

    fn node(projects: &[(&'static str, usize)]) -> Vec<Zone<'static>> {
        let idle = |project| Zone { project, count: 0, limit: None, max: 100_000 };
        projects.iter().flat_map(|&(project, zones)| vec![idle(project); zones]).collect()
    }

    /// Divides again and again, while the greedy zones take all that they may.
    fn flood(zones: &mut [Zone], rounds: usize, is_greedy: impl Fn(usize, &Zone) -> bool) {
        flood_table(SIZE, zones, rounds, is_greedy);
    }

    fn flood_table(size: u64, zones: &mut [Zone], rounds: usize, is_greedy: impl Fn(usize, &Zone) -> bool) {
        for _ in 0..rounds {
            let table = Table { size, entries: zones.iter().map(|zone| zone.count).sum() };
            for (index, limit) in divide(table, zones).into_iter().enumerate() {
                let zone = &mut zones[index];
                zone.limit = Some(limit);
                if is_greedy(index, zone) {
                    zone.count = zone.count.max(limit);
                }
            }
        }
    }

    fn held(zones: &[Zone], project: &str) -> u64 {
        zones.iter().filter(|zone| zone.project == project).map(|zone| zone.count).sum()
    }

    #[test]
    fn a_project_gets_half_however_many_zones_it_has() {
        for count in [4, 400, 16_000] {
            let mut zones = node(&[("greedy", count), ("quiet", 4)]);
            flood(&mut zones, 20, |_, zone| zone.project == "greedy");
            assert!((FOR_GUESTS / 3..=FOR_GUESTS / 2).contains(&held(&zones, "greedy")), "{count}");
            assert!(zones[count].limit > Some(3_000), "{:?}", zones[count]);
            flood(&mut zones, 20, |index, _| index == count);
            assert!(held(&zones, "quiet") > FOR_GUESTS / 6, "{count}");
        }
    }

    #[test]
    fn many_greedy_projects_leave_the_host_its_quarter_and_a_quiet_one_room() {
        let mut zones = node(&["a", "b", "c", "d", "e", "f", "g", "h", "quiet"].map(|name| (name, 40)));
        flood(&mut zones, 30, |_, zone| zone.project != "quiet");
        assert!(zones.iter().map(|zone| zone.limit.unwrap().max(zone.count)).sum::<u64>() <= FOR_GUESTS);
        flood(&mut zones, 30, |index, _| index == 359);
        assert!(held(&zones, "quiet") > 4_000);
    }

    #[test]
    fn one_busy_port_of_a_crowded_node_can_grow_and_leaves_its_project_room() {
        let mut zones = node(&[("busy", 40), ("others", 2_000)]);
        flood(&mut zones, 10, |index, _| index == 0);
        assert!(zones[0].count > 60_000 && zones[1].limit > Some(200), "{:?}", &zones[..2]);
    }

    fn gateway(projects: &[String]) -> Vec<Zone<'_>> {
        let idle = |project| Zone { project, count: 0, limit: None, max: u64::MAX };
        projects.iter().flat_map(|project| [idle(project.as_str()); 2]).collect()
    }

    #[test]
    fn any_number_of_projects_that_burst_at_once_leave_the_host_its_quarter_and_a_quiet_one_room() {
        for count in [2, 33, 43, 1000] {
            let projects = Vec::from_iter((0..count).map(|number| number.to_string()));
            let mut zones = gateway(&projects);
            let size = larger_size(Table { size: SIZE, entries: 0 }, count, u64::MAX).unwrap_or(SIZE);
            for _ in 0..20 {
                flood_table(size, &mut zones, 1, |_, zone| zone.project != "0");
                assert!(
                    zones.iter().map(|zone| zone.limit.unwrap().max(zone.count)).sum::<u64>() <= size / 4 * 3
                );
            }
            assert!(zones[0].limit > Some(100), "{count} projects: {:?}", zones[0]);
        }
    }

    #[test]
    fn a_crowded_nodes_table_grows_within_its_memory() {
        let size = |size, projects, gibibytes: u64| {
            larger_size(Table { size, entries: 0 }, projects, gibibytes << 30)
        };
        assert_eq!(size(1600, 32, 64), None);
        assert_eq!(size(SIZE, 33, 64), Some(2 * SIZE));
        assert_eq!(size(2 * SIZE, 64, 64), None);
        assert_eq!(size(SIZE, 1000, 64), Some(32 * SIZE));
        assert_eq!(size(SIZE, 1000, 5), Some(4 * SIZE));
    }

    #[test]
    fn one_router_of_a_thousand_has_room_for_a_burst_and_grows_geometrically() {
        let projects = Vec::from_iter((0..1000).map(|number| number.to_string()));
        let (mut zones, size) = (gateway(&projects), 32 * SIZE);
        flood_table(size, &mut zones, 1, |index, _| index == 0);
        assert!(zones[0].count > 1_500 && zones[0].is_growing(2 * zones[0].count), "{:?}", zones[0]);
        flood_table(size, &mut zones, 2, |index, _| index == 0);
        assert!(zones[0].count > 100_000, "{:?}", zones[0]);
        flood_table(size, &mut zones, 20, |index, _| index < 2);
        assert!(held(&zones, "0") < size / 4 * 3 / 100 * 51);
        let table = Table { size, entries: held(&zones, "0") };
        assert!(!zones[0].is_growing(divide(table, &zones)[0]));
    }

    #[test]
    fn a_limit_stays_while_it_is_near_enough_and_is_never_zero() {
        let mut zones = node(&[("a", 8), ("b", 8)]);
        flood(&mut zones, 1, |_, _| false);
        let limits = Vec::from_iter(zones.iter().filter_map(|zone| zone.limit));
        zones[0].count = 10;
        assert_eq!(divide(Table { size: SIZE, entries: 500 }, &zones), limits);
        assert_eq!(divide(Table { size: SIZE, entries: SIZE }, &zones), [1; 16]);
    }
}
