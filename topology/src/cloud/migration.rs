//! A port's bindings on hosts other than its own, and how far its guest has come towards one.

use crate::{Binding, InactiveBinding, NodeBinding, Port};

/// What the controller has found out about one of a port's placements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationProgress {
    /// The new value of [`InactiveBinding::is_programmed`].
    Programmed(bool),
    Arrived,
    /// The grace after the move has ended.
    Settled,
}

impl Port {
    /// The active binding, then the others.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        [&self.binding].into_iter().chain(self.inactive_bindings.iter().map(|inactive| &inactive.binding))
    }

    /// Each node that it is bound to, actively or not.
    pub fn node_bindings(&self) -> impl Iterator<Item = NodeBinding> {
        self.bindings().filter_map(|binding| binding.node_binding)
    }

    /// Where the port sends and receives. Flows follow this, and not the active binding.
    pub fn node_binding(&self) -> Option<NodeBinding> {
        let arrived = self.inactive_bindings.iter().find(|inactive| inactive.has_guest);
        arrived.and_then(|inactive| inactive.binding.node_binding).or(self.binding.node_binding)
    }

    /// The destinations at which the guest has yet to be heard.
    pub fn awaited_at(&self) -> impl Iterator<Item = NodeBinding> {
        let empty = self.inactive_bindings.iter().filter(|inactive| !inactive.has_guest);
        empty.filter_map(|inactive| inactive.binding.node_binding)
    }

    /// The host that Nova is about to move the guest to.
    pub fn migrating_to(&self) -> Option<&str> {
        self.binding.profile.get("migrating_to")?.as_str()
    }

    /// Whether [`advance`](Self::advance) would change anything.
    pub fn lacks(&self, node_binding: NodeBinding, progress: MigrationProgress) -> bool {
        let mut advanced = self.clone();
        advanced.advance(node_binding, progress);
        advanced != *self
    }

    /// Does nothing if the port no longer has that binding.
    pub fn advance(&mut self, node_binding: NodeBinding, progress: MigrationProgress) {
        let is_there = |inactive: &InactiveBinding| inactive.binding.node_binding == Some(node_binding);
        match progress {
            MigrationProgress::Programmed(is_programmed) => {
                let there = self.inactive_bindings.iter_mut().filter(|inactive| is_there(inactive));
                there.for_each(|inactive| inactive.is_programmed = is_programmed);
            }
            MigrationProgress::Arrived if self.inactive_bindings.iter().any(is_there) => {
                self.inactive_bindings
                    .iter_mut()
                    .for_each(|inactive| inactive.has_guest = is_there(inactive));
            }
            MigrationProgress::Settled if self.node_binding() == Some(node_binding) => self.has_moved = false,
            MigrationProgress::Arrived | MigrationProgress::Settled => {}
        }
    }
}
