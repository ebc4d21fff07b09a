//! Keeps an appliance's HAProxy running with the planned configuration.
//!
//! It runs as a master with workers. A reload starts a new worker and lets the old ones finish their
//! connections, and the master's socket reaches them all.

mod backends;
mod checks;
mod config;
mod master;
mod policies;
#[cfg(test)]
mod tests;
mod text;
mod traffic;

use std::fs;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus, Work};
use deuteron_topology::features::load_balancer::HAPROXY;

use deuteron_protocol::features::load_balancer::Proxy;
use nix::unistd::User;
use tokio::time::{Instant, sleep};

use super::daemon::{Daemon, POLL_INTERVAL, TIMEOUT};
use super::site::Site;
use crate::ApplianceSettings;
use checks::Checks;
use config::{Account, Config};
use traffic::Traffic;

const CONFIG_FILE: &str = "haproxy.cfg";
const STATE_FILE: &str = "haproxy.state";
/// The empty folder that workers have for a root.
const JAIL: &str = "haproxy.jail";
const PAUSE_AFTER_LOAD: Duration = Duration::from_secs(1);
/// Before the same configuration is tried again.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
const MAX_OLD_WORKERS: usize = 8;
/// For each process. It holds the most members that the API admits, and the buffers of all connections.
const MAX_MEGABYTES: &str = "1024";
const NOBODY: Account = Account { user: 65534, group: 65534 };

pub struct Haproxy {
    pub daemon: Daemon,
    /// `None` while there is nothing for it to do.
    wanted: Option<Config>,
    attempt: Option<Attempt>,
    /// The last reading, which the next process starts from if this one dies.
    checks: Option<Checks>,
    traffic: Traffic,
}

struct Attempt {
    digest: String,
    ended: Instant,
    refusal: Option<String>,
}

impl Haproxy {
    pub fn new(settings: &ApplianceSettings) -> Self {
        let daemon = Daemon::new(HAPROXY, settings);
        Self { daemon, wanted: None, attempt: None, checks: None, traffic: Traffic::default() }
    }

    pub fn follow(&mut self, plan: &AppliancePlan) {
        self.wanted = match &plan.work {
            Work::Proxy(proxy) => config::render(proxy, &plan.network, account()),
            Work::Tunnels(_) => None,
        };
    }

    pub async fn reconcile(
        &mut self,
        site: &Site,
        proxy: Option<&Proxy>,
        status: &mut ApplianceStatus,
    ) -> Result<()> {
        self.daemon.output();
        let outcome = match proxy.zip(self.wanted.clone()) {
            Some((proxy, config)) => self.keep(site, proxy, &config).await,
            None => {
                self.checks = None;
                self.traffic.retire(site, &[]);
                self.daemon.stop(site).await
            }
        };
        if let Some(proxy) = proxy {
            status.health.extend(self.checks.iter().flat_map(|checks| checks.verdicts(proxy)));
            status.traffic = self.traffic.totals(site, &proxy.listeners);
        }
        outcome
    }

    async fn keep(&mut self, site: &Site, proxy: &Proxy, config: &Config) -> Result<()> {
        let is_running = self.daemon.is_running(site).await?;
        if is_running {
            let loaded = self.read(site).await;
            if self.daemon.expect_answer(site, loaded).await? == config.digest {
                return Ok(());
            }
        } else {
            self.traffic.retire(site, &[]);
        }
        if let Some(Attempt { digest, ended, refusal }) = &self.attempt {
            match refusal.as_ref().filter(|_| *digest == config.digest) {
                Some(refusal) if ended.elapsed() < PAUSE_AFTER_REFUSAL => bail!("{refusal}"),
                _ if ended.elapsed() < PAUSE_AFTER_LOAD => return Ok(()),
                _ => {}
            }
        }
        let outcome = self.load(site, proxy, config, is_running).await;
        let refusal = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.attempt = Some(Attempt { digest: config.digest.clone(), ended: Instant::now(), refusal });
        outcome
    }

    /// Returns the digest of the configuration in use.
    async fn read(&mut self, site: &Site) -> Result<String> {
        let workers = master::workers(site).await?;
        self.traffic.retire(site, &workers);
        for &worker in &workers {
            // An old worker may end at any moment.
            if let Ok(table) = master::frontends(site, worker).await {
                self.traffic.note(worker, &table);
            }
        }
        for &worker in workers.iter().skip(1 + MAX_OLD_WORKERS) {
            self.daemon.dismiss(site, worker).await?;
        }
        self.checks = Some(Checks::parse(&master::servers(site).await?)?);
        master::digest(site).await
    }

    /// If HAProxy refuses a reload, its worker carries on with the former configuration.
    async fn load(&mut self, site: &Site, proxy: &Proxy, config: &Config, is_running: bool) -> Result<()> {
        fs::create_dir_all(site.folder.join(JAIL))?;
        site.write(STATE_FILE, &checks::state_file(proxy, self.checks.as_ref()))?;
        site.write(CONFIG_FILE, &config.text)?;
        if is_running {
            master::reload(site).await?;
        } else {
            let (socket, file) = (format!("/run/{}", master::SOCKET), format!("/run/{CONFIG_FILE}"));
            self.daemon
                .start(site, &["-W", "-db", "-m", MAX_MEGABYTES, "-S", &socket, "-f", &file], &[])
                .await?;
        }
        let deadline = Instant::now() + TIMEOUT;
        loop {
            sleep(POLL_INTERVAL).await;
            if master::digest(site).await.is_ok_and(|digest| digest == config.digest) {
                tracing::info!("HAProxy has loaded {} for the appliance {}", config.digest, site.id);
                return Ok(());
            }
            let has_ended = !self.daemon.is_running(site).await?;
            match master::alert(&self.daemon.output()) {
                Some(alert) => return Err(anyhow!("HAProxy refuses its configuration: {alert}")),
                None if has_ended => bail!("HAProxy ended as it started"),
                None if Instant::now() > deadline => bail!("HAProxy is slow to load its configuration"),
                None => {}
            }
        }
    }
}

fn account() -> Account {
    let user = User::from_name("haproxy").ok().flatten().filter(|user| !user.uid.is_root());
    user.map_or(NOBODY, |user| Account { user: user.uid.as_raw(), group: user.gid.as_raw() })
}
