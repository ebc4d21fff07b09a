//! Decides which servers are alive, and which leases this server should take or give up.
//!
//! Servers detect failures by counting missed heartbeats, and never read a clock. So neither a jump in time
//! nor a pause of this server can make another look dead.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use deuteron_topology::{Id, Node};

use crate::leases::{Confirmed, ControllerStatus, Epoch};

/// A server is dead once it has missed this many of our heartbeats.
pub const DEAD_AFTER: u32 = 6;
/// How many heartbeats a node with no holder waits for its preferred server, before any other may take it.
const TAKEOVER_DELAY: u32 = 2;

/// A server, known by the address of its OpenFlow listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterMember {
    pub address: SocketAddr,
    /// Where agents connect.
    pub url: String,
    /// Tells apart two processes that give the same address.
    pub token: i64,
    /// The codes of the kinds of record that it can read.
    pub kinds: Vec<u8>,
    /// A counter whose only meaning is that it changes. It is `None` once the server has stopped.
    pub heartbeat: Option<i64>,
    pub confirmed: Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub server: SocketAddr,
    pub epoch: Epoch,
    /// The holder cannot reach the node. It keeps the lease until another takes it.
    pub is_offered: bool,
}

pub type LeaseTable = BTreeMap<Id<Node>, Lease>;

/// Takes effect only if the lease still has the epoch `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseChange {
    pub node: Id<Node>,
    pub from: Option<Epoch>,
    pub to: Option<Lease>,
}

#[derive(Default)]
pub struct Election {
    /// Each member's last token and heartbeat, and how many heartbeats it has missed since.
    liveness: BTreeMap<SocketAddr, ((i64, Option<i64>), u32)>,
    /// For how many heartbeats each reachable node has had no working holder.
    unowned: BTreeMap<Id<Node>, u32>,
}

impl Election {
    /// Call it once for each of our heartbeats that reached the database.
    pub fn count_heartbeat(&mut self) {
        let liveness = self.liveness.values_mut().map(|(_, missed_heartbeats)| missed_heartbeats);
        liveness.chain(self.unowned.values_mut()).for_each(|count| *count = count.saturating_add(1));
    }

    pub fn observe(&mut self, members: &[ClusterMember]) {
        let observed = members.iter().map(|member| {
            let state = (member.token, member.heartbeat);
            let earlier = self.liveness.get(&member.address).filter(|(last, _)| *last == state);
            (member.address, earlier.copied().unwrap_or((state, 0)))
        });
        self.liveness = observed.collect();
    }

    pub fn missed_heartbeats(&self, server: SocketAddr) -> u32 {
        self.liveness.get(&server).map_or(u32::MAX, |&(_, missed_heartbeats)| missed_heartbeats)
    }

    pub fn is_live(&self, server: SocketAddr) -> bool {
        self.liveness.get(&server).is_some_and(|&((_, heartbeat), missed_heartbeats)| {
            heartbeat.is_some() && missed_heartbeats < DEAD_AFTER
        })
    }

    /// The changes that the server `me` should make, in the order of their nodes.
    pub fn changes(
        &mut self,
        me: SocketAddr,
        leases: &LeaseTable,
        status: &ControllerStatus,
        exists: impl Fn(Id<Node>) -> bool,
    ) -> Vec<LeaseChange> {
        let own = leases.iter().filter(|(_, lease)| lease.server == me).map(|(&node, _)| node);
        let nodes: BTreeSet<_> = own.chain(status.reachable.iter().copied()).collect();
        let (mut unowned, mut changes) = (BTreeMap::new(), Vec::new());
        for node in nodes {
            let held = leases.get(&node).copied();
            let is_offered = !status.reachable.contains(&node);
            let at_least = |epoch: Epoch| match status.newer_epochs.get(&node) {
                Some(&seen) if !epoch.is_after(seen) => seen.next(),
                _ => epoch,
            };
            let wanted = match held {
                // Only a holder raises its epoch past a switch's, as after a restore. A stale one cannot.
                Some(lease) if lease.server == me => {
                    exists(node).then(|| Lease { epoch: at_least(lease.epoch), is_offered, ..lease })
                }
                _ => {
                    let is_unowned = held.is_none_or(|lease| lease.is_offered || !self.is_live(lease.server));
                    let waited = is_unowned.then(|| self.unowned.get(&node).copied().unwrap_or(0));
                    unowned.extend(waited.map(|waited| (node, waited)));
                    let takes =
                        exists(node) && (self.preferred(node) == Some(me) || waited >= Some(TAKEOVER_DELAY));
                    let epoch = at_least(held.map(|lease| lease.epoch).unwrap_or_default().next());
                    if takes { Some(Lease { server: me, epoch, is_offered }) } else { held }
                }
            };
            if wanted != held {
                changes.push(LeaseChange { node, from: held.map(|lease| lease.epoch), to: wanted });
            }
        }
        self.unowned = unowned;
        changes
    }

    /// Rendezvous hashing: a server that comes or goes moves only its own share.
    fn preferred(&self, node: Id<Node>) -> Option<SocketAddr> {
        let live = self.liveness.keys().copied().filter(|&server| self.is_live(server));
        live.max_by_key(|server| Id::<()>::derived("preference", &format!("{node} {server}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(port: u16, heartbeat: i64) -> ClusterMember {
        let address = ([127, 0, 0, 1], port).into();
        ClusterMember {
            address,
            url: String::new(),
            token: 0,
            kinds: Vec::new(),
            heartbeat: Some(heartbeat),
            confirmed: Default::default(),
        }
    }

    /// Servers 1 to 3, with one table of leases.
    struct World {
        elections: [Election; 3],
        statuses: [ControllerStatus; 3],
        heartbeats: [i64; 3],
        leases: LeaseTable,
    }

    impl World {
        fn new() -> Self {
            let reachable = (0..90).map(|number| Node::id_of(&format!("node{number}"))).collect();
            let status = ControllerStatus { reachable, ..ControllerStatus::default() };
            let statuses = [status.clone(), status.clone(), status];
            Self { elections: Default::default(), statuses, heartbeats: [0; 3], leases: LeaseTable::new() }
        }

        fn run(&mut self, running: &[usize], heartbeats: u32) {
            for &index in (0..heartbeats).flat_map(|_| running) {
                self.heartbeats[index] += 1;
                let members = [0, 1, 2].map(|index| member(index as u16 + 1, self.heartbeats[index]));
                let election = &mut self.elections[index];
                election.count_heartbeat();
                election.observe(&members);
                for each in
                    election.changes(members[index].address, &self.leases, &self.statuses[index], |_| true)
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
        let reachable = world.statuses.each_mut().map(|status| std::mem::take(&mut status.reachable));
        let shares = world.shares();
        world.run(&[0, 1, 2], 10);
        assert_eq!(world.shares(), shares);
        world.statuses[1].reachable = reachable[1].clone();
        world.run(&[0, 1, 2], TAKEOVER_DELAY + 1);
        assert_eq!(world.shares(), [0, 90, 0]);
    }

    #[test]
    fn only_the_holder_outbids_a_switch() {
        let mut world = World::new();
        world.run(&[0, 1, 2], 3);
        let (&node, lease) = world.leases.iter().find(|(_, lease)| lease.server.port() == 1).unwrap();
        let epoch = lease.epoch;
        world.statuses[1].newer_epochs.insert(node, Epoch(50));
        world.run(&[0, 1, 2], 2);
        assert_eq!(world.leases[&node].epoch, epoch);
        world.statuses[0].newer_epochs.insert(node, Epoch(50));
        world.run(&[0, 1, 2], 2);
        assert_eq!(world.leases[&node].epoch, Epoch(51));
    }
}
