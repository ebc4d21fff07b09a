//! Which servers are alive, and which leases this one should take or give up. It counts its own beats,
//! and never reads a clock: neither a jump of time nor its own pause can make another look dead.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use deuteron_protocol::{ControllerStatus, Epoch};
use deuteron_topology::{Id, Node};

use crate::store::{Lease, LeaseTable, Member, Move};

/// A server is dead once this many of our beats have passed with none of its own.
pub const DEAD_AFTER: u32 = 6;
/// How many beats a node with no holder waits for the server that it prefers.
const COURTESY: u32 = 2;

#[derive(Default)]
pub struct Election {
    /// What each member last said, and for how many beats it has said nothing new.
    silences: BTreeMap<SocketAddr, ((i64, Option<i64>), u32)>,
    /// For how many beats each node that we reach has had no working holder.
    orphans: BTreeMap<Id<Node>, u32>,
}

impl Election {
    /// Call it once for each of our beats that reached the database.
    pub fn count_beat(&mut self) {
        let silences = self.silences.values_mut().map(|(_, silence)| silence);
        silences.chain(self.orphans.values_mut()).for_each(|count| *count = count.saturating_add(1));
    }

    pub fn hear(&mut self, members: &[Member]) {
        let heard = members.iter().map(|member| {
            let word = (member.token, member.beat);
            let earlier = self.silences.get(&member.address).filter(|(last, _)| *last == word);
            (member.address, earlier.copied().unwrap_or((word, 0)))
        });
        self.silences = heard.collect();
    }

    pub fn silence(&self, server: SocketAddr) -> u32 {
        self.silences.get(&server).map_or(u32::MAX, |&(_, silence)| silence)
    }

    pub fn is_live(&self, server: SocketAddr) -> bool {
        self.silences.get(&server).is_some_and(|&((_, beat), silence)| beat.is_some() && silence < DEAD_AFTER)
    }

    /// In the order of their nodes.
    pub fn moves(
        &mut self,
        me: SocketAddr,
        leases: &LeaseTable,
        standing: &ControllerStatus,
        exists: impl Fn(Id<Node>) -> bool,
    ) -> Vec<Move> {
        let own = leases.iter().filter(|(_, lease)| lease.server == me).map(|(&node, _)| node);
        let nodes: BTreeSet<_> = own.chain(standing.reachable.iter().copied()).collect();
        let (mut orphans, mut moves) = (BTreeMap::new(), Vec::new());
        for node in nodes {
            let held = leases.get(&node).copied();
            let is_offered = !standing.reachable.contains(&node);
            let at_least = |epoch: Epoch| match standing.outranked.get(&node) {
                Some(&seen) if !epoch.is_after(seen) => seen.next(),
                _ => epoch,
            };
            let wanted = match held {
                // Only a holder raises its epoch past a switch's, as after a restore. A stale one cannot.
                Some(lease) if lease.server == me => {
                    exists(node).then(|| Lease { epoch: at_least(lease.epoch), is_offered, ..lease })
                }
                _ => {
                    let is_orphan = held.is_none_or(|lease| lease.is_offered || !self.is_live(lease.server));
                    let waited = is_orphan.then(|| self.orphans.get(&node).copied().unwrap_or(0));
                    orphans.extend(waited.map(|waited| (node, waited)));
                    let takes =
                        exists(node) && (self.preferred(node) == Some(me) || waited >= Some(COURTESY));
                    let epoch = at_least(held.map(|lease| lease.epoch).unwrap_or_default().next());
                    if takes { Some(Lease { server: me, epoch, is_offered }) } else { held }
                }
            };
            if wanted != held {
                moves.push(Move { node, from: held.map(|lease| lease.epoch), to: wanted });
            }
        }
        self.orphans = orphans;
        moves
    }

    /// Rendezvous hashing: a server that comes or goes moves only its own share.
    fn preferred(&self, node: Id<Node>) -> Option<SocketAddr> {
        let live = self.silences.keys().copied().filter(|&server| self.is_live(server));
        live.max_by_key(|server| Id::<()>::derived("preference", &format!("{node} {server}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(port: u16, beat: i64) -> Member {
        let address = ([127, 0, 0, 1], port).into();
        Member { address, url: String::new(), token: 0, beat: Some(beat), confirmed: Default::default() }
    }

    /// Servers 1 to 3, with one table of leases.
    struct World {
        elections: [Election; 3],
        standings: [ControllerStatus; 3],
        beats: [i64; 3],
        leases: LeaseTable,
    }

    impl World {
        fn new() -> Self {
            let reachable = (0..90).map(|number| Node::id_of(&format!("node{number}"))).collect();
            let standing = ControllerStatus { reachable, ..ControllerStatus::default() };
            let standings = [standing.clone(), standing.clone(), standing];
            Self { elections: Default::default(), standings, beats: [0; 3], leases: LeaseTable::new() }
        }

        fn run(&mut self, running: &[usize], beats: u32) {
            for &index in (0..beats).flat_map(|_| running) {
                self.beats[index] += 1;
                let members = [0, 1, 2].map(|index| member(index as u16 + 1, self.beats[index]));
                let election = &mut self.elections[index];
                election.count_beat();
                election.hear(&members);
                for each in
                    election.moves(members[index].address, &self.leases, &self.standings[index], |_| true)
                {
                    self.leases.insert(each.node, each.to.unwrap());
                }
            }
        }

        fn shares(&self) -> [usize; 3] {
            [1, 2, 3].map(|port| self.leases.values().filter(|lease| lease.server.port() == port).count())
        }
    }

    #[test]
    fn only_a_dead_servers_nodes_move_and_they_return() {
        let mut world = World::new();
        world.run(&[0, 1, 2], 3);
        let (first, shares) = (world.leases.clone(), world.shares());
        assert!(shares.iter().all(|&share| share > 15), "{shares:?}");
        world.run(&[0, 1], DEAD_AFTER - 1);
        assert_eq!(world.leases, first);
        world.run(&[0, 1], 2);
        assert_eq!(world.shares()[2], 0);
        for (node, before) in &first {
            let now = world.leases[node];
            assert!(if before.server.port() == 3 {
                now.epoch.is_after(before.epoch)
            } else {
                now == *before
            });
        }
        world.run(&[2, 0, 1], 2);
        assert_eq!(world.shares(), shares);
    }

    #[test]
    fn a_server_that_cannot_reach_a_node_keeps_it_only_until_another_can() {
        let mut world = World::new();
        world.run(&[0, 1, 2], 3);
        let reachable = world.standings.each_mut().map(|standing| std::mem::take(&mut standing.reachable));
        let shares = world.shares();
        world.run(&[0, 1, 2], 10);
        assert_eq!(world.shares(), shares);
        world.standings[1].reachable = reachable[1].clone();
        world.run(&[0, 1, 2], COURTESY + 1);
        assert_eq!(world.shares(), [0, 90, 0]);
    }

    #[test]
    fn only_the_holder_outbids_a_switch() {
        let mut world = World::new();
        world.run(&[0, 1, 2], 3);
        let (&node, lease) = world.leases.iter().find(|(_, lease)| lease.server.port() == 1).unwrap();
        let epoch = lease.epoch;
        world.standings[1].outranked.insert(node, Epoch(50));
        world.run(&[0, 1, 2], 2);
        assert_eq!(world.leases[&node].epoch, epoch);
        world.standings[0].outranked.insert(node, Epoch(50));
        world.run(&[0, 1, 2], 2);
        assert_eq!(world.leases[&node].epoch, Epoch(51));
    }
}
