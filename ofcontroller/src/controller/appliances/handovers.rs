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

/// For the old instance's port to come back, if it is down.
const PORT_TIMEOUT: Duration = Duration::from_secs(10);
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
        is_connected: impl Fn(Id<Node>) -> bool,
        drain_timeout: Duration,
        now: Instant,
    ) -> Vec<StatusUpdate> {
        let handover = |&id: &Id<Appliance>| model.get(id).and_then(|it| Some((it, it.handover.as_ref()?)));
        self.appliances.retain(|id| handover(id).is_some());
        let all = || self.appliances.iter().filter_map(handover);
        self.steps.refresh(all().map(|(_, it)| (it.port, it.step)), now);
        // A server that hears none may be the one that is cut off.
        let hears_a_gateway = model.referrers::<Node>(Node::GATEWAYS).any(|node| is_connected(node.id));
        let update = all().filter_map(|(appliance, second)| {
            let (port, step) = (model.get(second.port)?, second.step);
            let has_lasted = |duration| self.steps.has_held(&(port.id, step), duration, now);
            let active = model.get(appliance.port)?;
            let has_died =
                |it: &Port| it.node().is_none_or(|node| health(node) == Health::Down && hears_a_gateway);
            let is_wanted = || port.node().is_some_and(|node| appliance.candidates(model).contains(&node));
            let verdict = match step {
                _ if has_died(port) => Verdict::End,
                HandoverStep::Starting if has_died(active) => Verdict::Switch,
                HandoverStep::Finishing if has_died(active) => Verdict::End,
                HandoverStep::Starting if !is_wanted() => Verdict::End,
                HandoverStep::Starting => {
                    let is_retry = appliance.failed_successor.is_some();
                    starting(&second.progress, [active.status, port.status], is_retry, has_lasted)
                }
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

fn starting(
    progress: &HandoverProgress,
    [old, new]: [PortStatus; 2],
    is_retry: bool,
    has_lasted: impl Fn(Duration) -> bool,
) -> Verdict {
    let is_ready = match progress {
        HandoverProgress::Done => true,
        // A tenant's peer or member that only ever answers the old instance must not hold the node.
        HandoverProgress::Busy => is_retry && has_lasted(START_TIMEOUT),
        HandoverProgress::Unreported | HandoverProgress::Failed(_) => false,
    };
    // Nor must a disabled network, on which neither port works.
    let has_nothing_to_lose = old != PortStatus::Active
        && matches!(progress, HandoverProgress::Done | HandoverProgress::Busy)
        && has_lasted(PORT_TIMEOUT);
    if is_ready && new == PortStatus::Active || has_nothing_to_lose {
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
    // An instance may have connections while its agent is slow or away.
    let is_over = *progress == HandoverProgress::Done || has_lasted(timeout);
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
    fn traffic_never_goes_to_an_instance_that_is_unplugged_lags_or_has_failed() {
        for (progress, port, seconds, verdict) in [
            (Done, PortStatus::Active, 0, Switch),
            (Done, PortStatus::Down, 59, Wait),
            (Busy, PortStatus::Active, 59, Wait),
            (Busy, PortStatus::Active, 60, End),
            (Unreported, PortStatus::Active, 59, Wait),
            (Unreported, PortStatus::Active, 60, End),
            (Failed(String::new()), PortStatus::Active, 59, Wait),
            (Failed(String::new()), PortStatus::Active, 60, End),
        ] {
            assert_eq!(
                starting(&progress, [PortStatus::Active, port], false, for_seconds(seconds)),
                verdict,
                "{progress:?} {seconds}"
            );
        }
    }

    #[test]
    fn no_tenant_keeps_a_new_instance_from_starting_for_ever() {
        assert_eq!(
            starting(&Busy, [PortStatus::Down; 2], false, for_seconds(10)),
            Switch,
            "a disabled network"
        );
        assert_eq!(starting(&Busy, [PortStatus::Active; 2], true, for_seconds(59)), Wait);
        assert_eq!(starting(&Busy, [PortStatus::Active; 2], true, for_seconds(60)), Switch);
    }

    #[test]
    fn no_tenant_keeps_an_old_instance_for_ever() {
        for (progress, seconds, verdict) in [
            (Done, 0, End),
            (Busy, 99, Wait),
            (Busy, 100, End),
            (Unreported, 99, Wait),
            (Unreported, 100, End),
        ] {
            let found = finishing(&progress, Duration::from_secs(100), for_seconds(seconds));
            assert_eq!(found, verdict, "{progress:?} {seconds}");
        }
    }
}
