//! The programs that this node runs for tenants, each in a namespace of its own.
//!
//! Each appliance has a task, so that none delays another. Nothing is touched until the server has
//! listed them all, and nothing ends with the agent.

mod addressing;
mod daemon;
mod log;
mod program;
mod sandbox;
mod task;
mod veth;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatuses};
use deuteron_topology::{Appliance, Id};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::ApplianceSettings;
pub use addressing::source_address;
pub use daemon::{Daemon, Executable, POLL_INTERVAL, TIMEOUT};
pub use program::{ApplianceProgram, ApplianceService};
pub use sandbox::Sandbox;
pub use task::ApplianceInterface;
use task::ObservedStates;

/// Every message holds all statuses, so changes that come together should leave together.
const PAUSE_AFTER_PUBLISH: Duration = Duration::from_millis(200);

type Plans = BTreeMap<Id<Appliance>, Arc<AppliancePlan>>;
/// An appliance with `None` is wanted, but its link is not known yet.
pub type ApplianceInterfaces = BTreeMap<Id<Appliance>, Option<ApplianceInterface>>;

/// The channels to the agent's other loops. Plans and interfaces are `None` until the first full update.
#[derive(Default)]
pub struct ApplianceChannels {
    plans: watch::Sender<Option<Plans>>,
    pub interfaces: watch::Sender<Option<ApplianceInterfaces>>,
    pub statuses: watch::Sender<ApplianceStatuses>,
}

struct Task {
    id: tokio::task::Id,
    /// With `None`, the task removes its appliance and ends.
    plan: watch::Sender<Option<Arc<AppliancePlan>>>,
}

impl ApplianceChannels {
    pub fn apply(&self, is_full: bool, changes: Vec<(Id<Appliance>, Option<AppliancePlan>)>) {
        self.plans.send_if_modified(|plans| {
            if is_full {
                *plans = Some(Plans::new());
            }
            let Some(plans) = plans else { return false };
            let has_changed = is_full || !changes.is_empty();
            for (id, plan) in changes {
                match plan {
                    Some(plan) => plans.insert(id, Arc::new(plan)),
                    None => plans.remove(&id),
                };
            }
            has_changed
        });
    }
}

pub async fn run(
    settings: &ApplianceSettings,
    programs: Vec<&'static ApplianceProgram>,
    channels: &ApplianceChannels,
) -> Infallible {
    let states = ObservedStates::default();
    // The sender outlives this, so the wait cannot fail.
    _ = channels.plans.subscribe().wait_for(Option::is_some).await;
    tokio::select! {
        never = supervise(Arc::new(settings.clone()), programs, channels, &states) => never,
        never = publish(channels, &states) => never,
    }
}

async fn supervise(
    settings: Arc<ApplianceSettings>,
    programs: Vec<&'static ApplianceProgram>,
    channels: &ApplianceChannels,
    states: &ObservedStates,
) -> Infallible {
    let mut current = channels.plans.subscribe();
    let mut leftovers = sandbox::leftovers(&settings);
    let (mut tasks, mut running) = (BTreeMap::<_, Task>::new(), JoinSet::new());
    loop {
        let plans = current.borrow_and_update().clone().unwrap_or_default();
        for (id, task) in &tasks {
            replace(&task.plan, plans.get(id).cloned());
        }
        for id in plans.keys().copied().chain(std::mem::take(&mut leftovers)) {
            tasks.entry(id).or_insert_with(|| {
                let (plan, own_plans) = watch::channel(plans.get(&id).cloned());
                let task = running.spawn(task::run(
                    id,
                    settings.clone(),
                    programs.clone(),
                    own_plans,
                    states.clone(),
                ));
                Task { id: task.id(), plan }
            });
        }
        tokio::select! {
            _ = current.changed() => {}
            Some(ended) = running.join_next_with_id() => {
                let ended = ended.map_or_else(|error| error.id(), |(id, ())| id);
                tasks.retain(|_, task| task.id != ended);
            }
        }
    }
}

async fn publish(channels: &ApplianceChannels, states: &ObservedStates) -> Infallible {
    let (mut plans, mut states) = (channels.plans.subscribe(), states.subscribe());
    loop {
        let (mut interfaces, mut statuses) = (ApplianceInterfaces::new(), ApplianceStatuses::new());
        let all = states.borrow_and_update().clone();
        for &id in plans.borrow_and_update().iter().flat_map(Plans::keys) {
            interfaces.insert(id, all.get(&id).and_then(|states| states.interface.clone()));
            statuses.extend(all.get(&id).map(|states| (id, states.status.clone())));
        }
        replace(&channels.interfaces, Some(interfaces));
        replace(&channels.statuses, statuses);
        tokio::time::sleep(PAUSE_AFTER_PUBLISH).await;
        tokio::select! {
            _ = plans.changed() => {}
            _ = states.changed() => {}
        }
    }
}

/// Wakes nobody if the value is the same.
fn replace<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|known| std::mem::replace(known, value) != *known);
}

/// Tells versions of a configuration apart. It is shown, so it must cover no secret.
pub fn digest(text: &[u8]) -> String {
    format!("{:.16}", sha1_smol::Sha1::from(text).digest().to_string())
}
