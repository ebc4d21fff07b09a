//! Guests whose first frame was seen on the destination of their migration, and the grace period after a move.

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Id, MigrationProgress, Node, NodeBinding, Port, RecordRef};
use tokio::time::Instant;

use super::Context;
use super::rarp::RarpSender;

#[derive(Default)]
pub struct Migrations {
    arrived: BTreeMap<Id<Port>, NodeBinding>,
    /// When the grace of each port that has moved ends.
    graces: BTreeMap<Id<Port>, (NodeBinding, Instant)>,
    settled: BTreeMap<Id<Port>, NodeBinding>,
    rarp: RarpSender,
}

impl Migrations {
    pub fn receive(&mut self, port: &Port, node: Id<Node>) -> Option<()> {
        self.arrived.insert(port.id, port.awaited_at().find(|node_binding| node_binding.node == node)?);
        Some(())
    }

    pub fn record_changed(&mut self, context: &Context, record: RecordRef) -> Option<()> {
        let port = context.model().get::<Port>(record.id()?).filter(|port| port.has_moved)?;
        let node_binding = port.node_binding()?;
        if self.graces.get(&port.id).is_none_or(|&(earlier, _)| earlier != node_binding) {
            let grace = Duration::from_secs(context.compiler.settings().migration_grace_seconds.into());
            self.graces.insert(port.id, (node_binding, context.now + grace));
            self.rarp.start(port.id, context.now);
        }
        Some(())
    }

    /// Forgets what the model has taken in or outdated, and returns when more will be due.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        let model = context.model();
        self.arrived.retain(|&port, place| {
            model.get(port).is_some_and(|port| port.awaited_at().any(|awaited| awaited == *place))
        });
        self.graces.retain(|&port, &mut (place, _)| {
            model.get(port).is_some_and(|port| port.has_moved && port.node_binding() == Some(place))
        });
        let ended = self.graces.iter().filter(|(_, (_, ends))| *ends <= context.now);
        self.settled = ended.map(|(&port, &(place, _))| (port, place)).collect();
        let rarp = self.rarp.poll(context);
        self.graces.values().map(|&(_, ends)| ends).filter(|&ends| ends > context.now).chain(rarp).min()
    }

    pub fn status_updates(&self) -> impl Iterator<Item = StatusUpdate> {
        [(&self.arrived, MigrationProgress::Arrived), (&self.settled, MigrationProgress::Settled)]
            .into_iter()
            .flat_map(|(ports, progress)| {
                ports.iter().map(move |(&port, &node_binding)| StatusUpdate::Migration {
                    port,
                    node_binding,
                    progress,
                })
            })
    }
}
