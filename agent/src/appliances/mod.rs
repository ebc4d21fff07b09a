//! The programs that this node runs for tenants, each in a namespace of its own.
//!
//! Each appliance has a task, so that none delays another. Nothing is touched until the server has
//! listed them all, and nothing ends with the agent.

mod addressing;
mod appliance;
mod charon;
mod daemon;
mod haproxy;
mod log;
mod probe;
mod programs;
mod site;
mod wiring;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus, ApplianceStatuses};
use deuteron_topology::{Appliance, Id, Port};
use tokio::sync::watch;
use tokio::task::{self, JoinSet};

use crate::ApplianceSettings;
pub use programs::installed_programs;

/// Every message holds all statuses, so changes that come together should leave together.
const PAUSE_AFTER_NEWS: Duration = Duration::from_millis(200);

type Plans = BTreeMap<Id<Appliance>, Arc<AppliancePlan>>;
/// An appliance with `None` is wanted, but its link is not known yet.
pub type Plugs = BTreeMap<Id<Appliance>, Option<Plug>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plug {
    pub link: String,
    pub port: Id<Port>,
}

/// Where appliances meet the agent's other loops. Plans and plugs are `None` until the first whole update.
#[derive(Default)]
pub struct Board {
    plans: watch::Sender<Option<Plans>>,
    pub plugs: watch::Sender<Option<Plugs>>,
    pub statuses: watch::Sender<ApplianceStatuses>,
}

/// What an appliance's task has found.
#[derive(Clone, Default, PartialEq)]
struct News {
    plug: Option<Plug>,
    status: ApplianceStatus,
}

type AllNews = watch::Sender<BTreeMap<Id<Appliance>, News>>;

struct Task {
    id: task::Id,
    /// With `None`, the task removes its appliance and ends.
    plan: watch::Sender<Option<Arc<AppliancePlan>>>,
}

impl Board {
    pub fn follow(&self, is_whole: bool, changes: Vec<(Id<Appliance>, Option<AppliancePlan>)>) {
        self.plans.send_if_modified(|plans| {
            if is_whole {
                *plans = Some(Plans::new());
            }
            let Some(plans) = plans else { return false };
            let is_news = is_whole || !changes.is_empty();
            for (id, plan) in changes {
                match plan {
                    Some(plan) => plans.insert(id, Arc::new(plan)),
                    None => plans.remove(&id),
                };
            }
            is_news
        });
    }
}

pub async fn run(settings: &ApplianceSettings, board: &Board) -> Infallible {
    let news = AllNews::default();
    // The board outlives this, so the wait cannot fail.
    _ = board.plans.subscribe().wait_for(Option::is_some).await;
    tokio::select! {
        never = supervise(Arc::new(settings.clone()), board, &news) => never,
        never = publish(board, &news) => never,
    }
}

async fn supervise(settings: Arc<ApplianceSettings>, board: &Board, news: &AllNews) -> Infallible {
    let mut followed = board.plans.subscribe();
    let mut leftovers = site::leftovers(&settings);
    let (mut tasks, mut running) = (BTreeMap::<_, Task>::new(), JoinSet::new());
    loop {
        let plans = followed.borrow_and_update().clone().unwrap_or_default();
        for (id, task) in &tasks {
            replace(&task.plan, plans.get(id).cloned());
        }
        for id in plans.keys().copied().chain(std::mem::take(&mut leftovers)) {
            tasks.entry(id).or_insert_with(|| {
                let (plan, own_plans) = watch::channel(plans.get(&id).cloned());
                let task = running.spawn(appliance::run(id, settings.clone(), own_plans, news.clone()));
                Task { id: task.id(), plan }
            });
        }
        tokio::select! {
            _ = followed.changed() => {}
            Some(ended) = running.join_next_with_id() => {
                let ended = ended.map_or_else(|error| error.id(), |(id, ())| id);
                tasks.retain(|_, task| task.id != ended);
            }
        }
    }
}

async fn publish(board: &Board, news: &AllNews) -> Infallible {
    let (mut plans, mut news) = (board.plans.subscribe(), news.subscribe());
    loop {
        let (mut plugs, mut statuses) = (Plugs::new(), ApplianceStatuses::new());
        let all = news.borrow_and_update().clone();
        for &id in plans.borrow_and_update().iter().flat_map(Plans::keys) {
            plugs.insert(id, all.get(&id).and_then(|news| news.plug.clone()));
            statuses.extend(all.get(&id).map(|news| (id, news.status.clone())));
        }
        replace(&board.plugs, Some(plugs));
        replace(&board.statuses, statuses);
        tokio::time::sleep(PAUSE_AFTER_NEWS).await;
        tokio::select! {
            _ = plans.changed() => {}
            _ = news.changed() => {}
        }
    }
}

/// Wakes nobody if the value is the same.
fn replace<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|known| std::mem::replace(known, value) != *known);
}

/// Tells versions of a configuration apart. It is shown, so it must cover no secret.
fn digest(text: &[u8]) -> String {
    format!("{:.16}", sha1_smol::Sha1::from(text).digest().to_string())
}
