//! A port's bindings on hosts other than its own, and how far its guest has come towards one.

use serde::{Deserialize, Serialize};

use crate::{Binding, Placement, Port};

/// With a placement, this is the destination of a migration. Without, it is where the port once was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InactiveBinding {
    pub binding: Binding,
    /// The destination has confirmed its flows, and Nova has named it in `migrating_to`. Nova is
    /// sent `network-vif-plugged` when this turns true. It starts to wait for that event just
    /// before it names the destination, and discards one that comes earlier.
    pub is_programmed: bool,
    /// The guest was heard there, so its traffic goes there, ahead of the activation.
    pub has_guest: bool,
}

impl From<Binding> for InactiveBinding {
    fn from(binding: Binding) -> Self {
        Self { binding, is_programmed: false, has_guest: false }
    }
}

/// What the controller has found out about one of a port's placements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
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

    /// Every node that holds what the port needs.
    pub fn placements(&self) -> impl Iterator<Item = Placement> {
        self.bindings().filter_map(|binding| binding.placement)
    }

    /// Where the port sends and receives. Flows follow this, and not the active binding.
    pub fn placement(&self) -> Option<Placement> {
        let arrived = self.inactive_bindings.iter().find(|inactive| inactive.has_guest);
        arrived.and_then(|inactive| inactive.binding.placement).or(self.binding.placement)
    }

    /// The destinations at which the guest has yet to be heard.
    pub fn awaited_at(&self) -> impl Iterator<Item = Placement> {
        let empty = self.inactive_bindings.iter().filter(|inactive| !inactive.has_guest);
        empty.filter_map(|inactive| inactive.binding.placement)
    }

    /// The host that Nova is about to move the guest to.
    pub fn migrating_to(&self) -> Option<&str> {
        self.binding.profile.get("migrating_to")?.as_str()
    }

    /// Whether [`advance`](Self::advance) would change anything.
    pub fn lacks(&self, placement: Placement, progress: Progress) -> bool {
        let mut advanced = self.clone();
        advanced.advance(placement, progress);
        advanced != *self
    }

    /// Does nothing if the port no longer has that placement.
    pub fn advance(&mut self, placement: Placement, progress: Progress) {
        let is_there = |inactive: &InactiveBinding| inactive.binding.placement == Some(placement);
        match progress {
            Progress::Programmed(is_programmed) => {
                let there = self.inactive_bindings.iter_mut().filter(|inactive| is_there(inactive));
                there.for_each(|inactive| inactive.is_programmed = is_programmed);
            }
            Progress::Arrived if self.inactive_bindings.iter().any(is_there) => {
                self.inactive_bindings
                    .iter_mut()
                    .for_each(|inactive| inactive.has_guest = is_there(inactive));
            }
            Progress::Settled if self.placement() == Some(placement) => self.has_moved = false,
            Progress::Arrived | Progress::Settled => {}
        }
    }
}
