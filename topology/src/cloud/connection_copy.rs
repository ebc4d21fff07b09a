//! A gateway that drains has its routers' tracked connections copied to their next gateway, in two rounds.

use crate::{ConnectionCopy, Id, Node, Router};

impl Node {
    /// The round that must be done before the router takes its next step away from this node.
    pub fn copy_due<'a>(
        &self,
        router: &Router,
        node: impl Fn(Id<Node>) -> Option<&'a Node>,
    ) -> Option<ConnectionCopy> {
        let can_take = |id| node(id).is_some_and(|it| !it.is_draining && !it.is_down);
        (self.is_draining && self.facts.capabilities.takes_handovers).then_some(())?;
        let (mut gateways, done) =
            (router.gateway_nodes().iter().map(|it| it.node), self.copied.get(&router.id.uuid()));
        let due = match gateways.next()? {
            active if active == self.id => {
                ConnectionCopy { to: gateways.find(|&it| can_take(it))?, is_last: false }
            }
            // A node that was only a standby has nothing of value.
            active => done.filter(|it| !it.is_last).map(|_| ConnectionCopy { to: active, is_last: true })?,
        };
        (done != Some(&due)).then_some(due)
    }
}
