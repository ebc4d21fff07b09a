//! The task that keeps one appliance as planned, and then removes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus, Work};
use deuteron_topology::{Appliance, Id};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::charon::Charon;
use super::haproxy::Haproxy;
use super::probe::Probes;
use super::site::Site;
use super::wiring::{self, Wiring};
use super::{AllNews, News, Plug, addressing};
use crate::ApplianceSettings;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBLEM_CHARS: usize = 300;

struct Keeper {
    id: Id<Appliance>,
    settings: Arc<ApplianceSettings>,
    all_news: AllNews,
    news: News,
    site: Option<Site>,
    wiring: Wiring,
    haproxy: Haproxy,
    probes: Probes,
    charon: Charon,
}

pub async fn run(
    id: Id<Appliance>,
    settings: Arc<ApplianceSettings>,
    mut plans: watch::Receiver<Option<Arc<AppliancePlan>>>,
    all_news: AllNews,
) {
    let mut keeper = Keeper {
        id,
        haproxy: Haproxy::new(&settings),
        charon: Charon::new(&settings),
        settings,
        all_news,
        news: News::default(),
        site: None,
        wiring: Wiring::default(),
        probes: Probes::default(),
    };
    let mut followed = None;
    loop {
        let Some(plan) = plans.borrow_and_update().clone() else { break };
        if followed.replace(plan.clone()).is_none_or(|former| !Arc::ptr_eq(&former, &plan)) {
            keeper.haproxy.follow(&plan);
        }
        let mut status = ApplianceStatus::default();
        let outcome = keeper.reconcile(&plan, &mut status).await;
        status.problem = keeper.problem(outcome);
        keeper.news.status = status;
        keeper.tell();
        if let Ok(Err(_)) = timeout(CHECK_INTERVAL, plans.changed()).await {
            return;
        }
    }
    keeper.all_news.send_modify(|all| drop(all.remove(&id)));
    while let Err(error) = keeper.remove().await {
        keeper.news.status.problem = keeper.problem(Err(error));
        sleep(CHECK_INTERVAL).await;
    }
    tracing::info!("removed the appliance {id}");
}

impl Keeper {
    fn open_site(&mut self) -> Result<Site> {
        let site = Site::open(self.id, &self.settings, self.site.as_ref())?;
        Ok(self.site.insert(site).clone())
    }

    async fn reconcile(&mut self, plan: &AppliancePlan, status: &mut ApplianceStatus) -> Result<()> {
        let (site, network) = (self.open_site()?, &plan.network);
        let link = self.wiring.repair(&site.namespace, network).await?;
        let (proxy, tunnels) = match &plan.work {
            Work::Proxy(proxy) => (Some(proxy), &[][..]),
            Work::Tunnels(tunnels) => (None, &tunnels[..]),
        };
        if tunnels.is_empty() {
            // While it has the addresses from which to tell its peers.
            self.charon.daemon.stop(&site).await?;
        }
        let sealed = Vec::from_iter(tunnels.iter().flat_map(|tunnel| &tunnel.peer.prefixes).copied());
        // One bad route is no reason to stop serving.
        let addressed = addressing::repair(&link, network, &sealed).await;
        let plug = Some(Plug { link: link.name, port: network.port });
        if self.news.plug != plug {
            self.news.plug = plug;
            self.tell();
        }
        self.probes.reconcile(&site.namespace, network, proxy, status);
        let proxying = self.haproxy.reconcile(&site, proxy, status).await;
        let tunnelling = self.charon.reconcile(&site, tunnels, status).await;
        addressed.and(proxying).and(tunnelling)
    }

    async fn remove(&mut self) -> Result<()> {
        self.probes = Probes::default();
        let site = self.open_site()?;
        self.haproxy.daemon.stop(&site).await?;
        self.charon.daemon.stop(&site).await?;
        wiring::remove(&site.namespace).await?;
        site.remove()
    }

    /// Logs it if it is new.
    fn problem(&self, outcome: Result<()>) -> Option<String> {
        let text = format!("{:#}", outcome.err()?);
        let printable = text.chars().map(|c| if c.is_control() { ' ' } else { c });
        let problem = String::from_iter(printable.take(MAX_PROBLEM_CHARS));
        if self.news.status.problem.as_ref() != Some(&problem) {
            tracing::error!("the appliance {}: {problem}; trying again", self.id);
        }
        Some(problem)
    }

    fn tell(&self) {
        self.all_news
            .send_if_modified(|all| all.insert(self.id, self.news.clone()).as_ref() != Some(&self.news));
    }
}
