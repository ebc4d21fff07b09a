//! What the agent's loops share. Each channel holds only the newest value.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{LocalPort, NodePlan, NodeReport, Throttle};
use deuteron_topology::LogPosition;
use tokio::sync::watch;

use crate::appliances::ApplianceChannels;
use crate::directory::Directory;

/// `None` until a server has sent one.
pub type Plans = watch::Receiver<Option<NodePlan>>;
/// `None` whenever the agent does not have a complete view of the switch.
pub type Reports = watch::Receiver<Option<Arc<NodeReport>>>;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Shared {
    /// The slots that have lately had a full conntrack zone.
    pub full_slots: watch::Sender<BTreeSet<u16>>,
    pub throttles: watch::Sender<BTreeSet<Throttle>>,
    pub directory: watch::Sender<Directory>,
    /// The number of the last barrier requested. The server answers once it has sent every earlier change.
    pub barrier_requested: watch::Sender<u64>,
    /// The number of the last barrier answered. `None` while no server is connected.
    pub barrier_confirmed: watch::Sender<Option<u64>>,
    /// The last that the server sent.
    pub log_position: watch::Sender<Option<LogPosition>>,
    pub appliances: ApplianceChannels,
}

impl Shared {
    /// Replaces the throttles of one kind.
    pub fn set_throttles(&self, is_of_kind: impl Fn(&Throttle) -> bool, new: Vec<Throttle>) {
        self.throttles.send_if_modified(|all| {
            let new = all.iter().copied().filter(|it| !is_of_kind(it)).chain(new).collect();
            std::mem::replace(all, new) != *all
        });
    }

    /// Who has the slot now. Flows may give a slot to another port before the server says so, so this
    /// asks the server first, and without a reply it answers only if no unknown port could have the slot.
    pub async fn identify(&self, slot: u16) -> Option<LocalPort> {
        let is_current = self.confirm().await;
        let directory = self.directory.borrow();
        directory.local_port(slot).filter(|_| is_current || directory.knows_every_guest()).cloned()
    }

    async fn confirm(&self) -> bool {
        self.barrier_requested.send_modify(|barrier_requested| *barrier_requested += 1);
        let (barrier, mut barrier_confirmed) =
            (*self.barrier_requested.borrow(), self.barrier_confirmed.subscribe());
        let answer = barrier_confirmed
            .wait_for(|barrier_confirmed| barrier_confirmed.is_none_or(|granted| granted >= barrier));
        matches!(tokio::time::timeout(CONFIRM_TIMEOUT, answer).await, Ok(Ok(granted)) if granted.is_some())
    }
}

#[cfg(test)]
mod tests {
    use deuteron_protocol::ServiceUpdate;
    use deuteron_topology::{Id, Port};

    use super::*;

    fn slot_7_to(port: Id<Port>) -> ServiceUpdate {
        let (device_id, project_id, addresses, zones) = Default::default();
        let local_ports =
            vec![(7, Some(LocalPort { port, device_id, project_id, addresses, zones, destination: None }))];
        ServiceUpdate { local_ports, ..ServiceUpdate::default() }
    }

    #[tokio::test]
    async fn a_slot_that_may_have_changed_hands_never_gives_the_old_identity() {
        let (shared, old, new) = (Shared::default(), Id::random(), Id::random());
        let interface =
            |ports: &[_]| shared.directory.send_modify(|all| all.plugged = ports.iter().copied().collect());
        let identify = async || shared.identify(7).await.map(|local_port| local_port.port);
        shared.directory.send_modify(|directory| directory.apply_services(slot_7_to(old)));
        interface(&[old]);
        assert_eq!(identify().await, Some(old));
        interface(&[new]);
        assert_eq!(identify().await, None);
        interface(&[old, new]);
        assert_eq!(identify().await, None);

        shared.barrier_confirmed.send_replace(Some(0));
        let mut barrier_requested = shared.barrier_requested.subscribe();
        let server = async {
            barrier_requested.changed().await.unwrap();
            shared.directory.send_modify(|directory| directory.apply_services(slot_7_to(new)));
            shared.barrier_confirmed.send_replace(Some(*barrier_requested.borrow()));
        };
        assert_eq!(tokio::join!(identify(), server).0, Some(new));
    }
}
