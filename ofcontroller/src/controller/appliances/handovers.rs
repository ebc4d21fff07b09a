//! Decides when a handover takes its next step, and when it is given up.

use std::collections::BTreeSet;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{
    Appliance, HandoverProgress, HandoverStep, Id, Model, Node, Port, PortStatus, Record,
};
use tokio::time::Instant;

use super::liveness::Health;
use crate::controller::since::Since;

/// For the new instance to reach all that the old one does, and for an agent to report at all.
const PATIENCE: Duration = Duration::from_secs(10);
/// After this, a new instance that does not work is removed, and the move starts afresh.
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Handovers {
    /// The appliances that may have one.
    pub appliances: BTreeSet<Id<Appliance>>,
    steps: Since<(Id<Port>, HandoverStep)>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Wait,
    Switch,
    End,
}

impl Handovers {
    pub fn updates(
        &mut self,
        model: &Model,
        health: impl Fn(Id<Node>) -> Health,
        drain_timeout: Duration,
        now: Instant,
    ) -> Vec<StatusUpdate> {
        let handover = |&id: &Id<Appliance>| model.get(id).and_then(|it| Some((it, it.handover.as_ref()?)));
        self.appliances.retain(|id| handover(id).is_some());
        let all = || self.appliances.iter().filter_map(handover);
        self.steps.refresh(all().map(|(_, it)| (it.port, it.step)), now);
        let update = all().filter_map(|(appliance, second)| {
            let (port, step) = (model.get(second.port)?, second.step);
            let has_lasted = |duration| self.steps.has_held(&(port.id, step), duration, now);
            let is_alive = |node: Option<_>| node.is_some_and(|node| health(node) != Health::Down);
            let is_wanted = || port.node().is_some_and(|node| appliance.candidates(model).contains(&node));
            let verdict = match step {
                _ if !is_alive(port.node()) || !is_alive(appliance.node(model)) => Verdict::End,
                HandoverStep::Starting if !is_wanted() => Verdict::End,
                HandoverStep::Starting => starting(&second.progress, port.status, has_lasted),
                HandoverStep::Finishing => finishing(&second.progress, drain_timeout, has_lasted),
            };
            let (appliance, port) = (appliance.id(), port.id);
            match verdict {
                Verdict::Wait => None,
                Verdict::Switch => Some(StatusUpdate::SuccessorReady { appliance, port }),
                Verdict::End => Some(StatusUpdate::HandoverOver { appliance, port }),
            }
        });
        update.collect()
    }
}

fn starting(progress: &HandoverProgress, port: PortStatus, has_lasted: impl Fn(Duration) -> bool) -> Verdict {
    let is_ready = match progress {
        HandoverProgress::Done => true,
        HandoverProgress::Unreported | HandoverProgress::Busy => has_lasted(PATIENCE),
        HandoverProgress::Failed(_) => false,
    };
    if is_ready && port == PortStatus::Active {
        Verdict::Switch
    } else if has_lasted(START_TIMEOUT) {
        Verdict::End
    } else {
        Verdict::Wait
    }
}

fn finishing(
    progress: &HandoverProgress,
    timeout: Duration,
    has_lasted: impl Fn(Duration) -> bool,
) -> Verdict {
    let is_over = match progress {
        HandoverProgress::Done => true,
        HandoverProgress::Unreported => has_lasted(PATIENCE),
        HandoverProgress::Busy | HandoverProgress::Failed(_) => has_lasted(timeout),
    };
    if is_over { Verdict::End } else { Verdict::Wait }
}

#[cfg(test)]
mod tests {
    use HandoverProgress::*;
    use Verdict::*;

    use super::*;

    fn for_seconds(seconds: u64) -> impl Fn(Duration) -> bool {
        move |duration| duration.as_secs() <= seconds
    }

    #[test]
    fn traffic_never_goes_to_an_instance_that_is_unplugged_or_has_failed() {
        for (progress, port, seconds, verdict) in [
            (Done, PortStatus::Active, 0, Switch),
            (Done, PortStatus::Down, 59, Wait),
            (Busy, PortStatus::Active, 9, Wait),
            (Busy, PortStatus::Active, 10, Switch),
            (Failed(String::new()), PortStatus::Active, 59, Wait),
            (Failed(String::new()), PortStatus::Active, 60, End),
        ] {
            assert_eq!(starting(&progress, port, for_seconds(seconds)), verdict, "{progress:?} {seconds}");
        }
    }

    #[test]
    fn no_tenant_keeps_an_old_instance_for_ever() {
        for (progress, seconds, verdict) in
            [(Done, 0, End), (Busy, 99, Wait), (Busy, 100, End), (Unreported, 9, Wait), (Unreported, 10, End)]
        {
            let found = finishing(&progress, Duration::from_secs(100), for_seconds(seconds));
            assert_eq!(found, verdict, "{progress:?} {seconds}");
        }
    }
}
