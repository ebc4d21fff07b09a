//! Keeps an appliance's HAProxy running with the planned configuration.
//!
//! It runs as a master with workers. A reload starts a new worker and lets the old ones finish their
//! connections, and the master's socket reaches them all.

mod backends;
mod checks;
mod config;
mod connections;
mod master;
mod policies;
#[cfg(test)]
mod tests;
mod text;
mod traffic;

use std::fs;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use deuteron_protocol::appliance::{ApplianceNetwork, ApplianceStatus};

use deuteron_protocol::features::load_balancer::{ListenerStatistics, Proxy};
use deuteron_topology::InstanceRole;
use nix::unistd::User;
use tokio::time::{Instant, sleep};

use crate::appliances::{Daemon, POLL_INTERVAL, Sandbox, TIMEOUT};
use checks::Checks;
use config::{Account, Config};
use connections::Connections;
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
    /// Watched only while it is finishing.
    connections: Option<Connections>,
}

struct Attempt {
    digest: String,
    ended: Instant,
    refusal: Option<String>,
}

impl Haproxy {
    pub fn new(daemon: Daemon) -> Self {
        Self {
            daemon,
            wanted: None,
            attempt: None,
            checks: None,
            traffic: Traffic::default(),
            connections: None,
        }
    }

    pub fn configure(&mut self, proxy: Option<&Proxy>, network: &ApplianceNetwork, role: InstanceRole) {
        let is_finishing = role == InstanceRole::Finishing;
        self.wanted = proxy.and_then(|proxy| config::render(proxy, network, account(), is_finishing));
        self.connections = is_finishing.then(|| self.connections.take().unwrap_or_default());
    }

    pub async fn reconcile(
        &mut self,
        sandbox: &Sandbox,
        proxy: Option<&Proxy>,
        status: &mut ApplianceStatus,
    ) -> Result<()> {
        self.daemon.output();
        let outcome = match proxy.zip(self.wanted.clone()) {
            Some((proxy, config)) => self.ensure_running(sandbox, proxy, &config).await,
            None => {
                self.checks = None;
                self.traffic.retire(sandbox, &[]);
                self.daemon.stop(sandbox).await
            }
        };
        if let Some(proxy) = proxy {
            status.health.extend(self.checks.iter().flat_map(|checks| checks.results(proxy)));
            status.features.set(&ListenerStatistics(self.traffic.totals(sandbox, &proxy.listeners)));
            if let Some(connections) = &mut self.connections {
                status.is_busy = !connections.are_over(sandbox, proxy).await?;
            }
        }
        outcome
    }

    async fn ensure_running(&mut self, sandbox: &Sandbox, proxy: &Proxy, config: &Config) -> Result<()> {
        let is_running = self.daemon.is_running(sandbox).await?;
        if is_running {
            let loaded = self.read(sandbox).await;
            if self.daemon.check_response(sandbox, loaded).await? == config.digest {
                return Ok(());
            }
        } else {
            self.traffic.retire(sandbox, &[]);
        }
        if let Some(Attempt { digest, ended, refusal }) = &self.attempt {
            match refusal.as_ref().filter(|_| *digest == config.digest) {
                Some(refusal) if ended.elapsed() < PAUSE_AFTER_REFUSAL => bail!("{refusal}"),
                _ if ended.elapsed() < PAUSE_AFTER_LOAD => return Ok(()),
                _ => {}
            }
        }
        let outcome = self.load(sandbox, proxy, config, is_running).await;
        let refusal = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.attempt = Some(Attempt { digest: config.digest.clone(), ended: Instant::now(), refusal });
        outcome
    }

    /// Returns the digest of the configuration in use.
    async fn read(&mut self, sandbox: &Sandbox) -> Result<String> {
        let workers = master::workers(sandbox).await?;
        self.traffic.retire(sandbox, &workers);
        for &worker in &workers {
            // An old worker may end at any moment.
            if let Ok(table) = master::frontends(sandbox, worker).await {
                self.traffic.note(worker, &table);
            }
        }
        for &worker in workers.iter().skip(1 + MAX_OLD_WORKERS) {
            self.daemon.stop_worker(sandbox, worker).await?;
        }
        self.checks = Some(Checks::parse(&master::servers(sandbox).await?)?);
        master::digest(sandbox).await
    }

    /// If HAProxy refuses a reload, its worker carries on with the previous configuration.
    async fn load(
        &mut self,
        sandbox: &Sandbox,
        proxy: &Proxy,
        config: &Config,
        is_running: bool,
    ) -> Result<()> {
        fs::create_dir_all(sandbox.folder.join(JAIL))?;
        sandbox.write(STATE_FILE, &checks::state_file(proxy, self.checks.as_ref()))?;
        sandbox.write(CONFIG_FILE, &config.text)?;
        if is_running {
            master::reload(sandbox).await?;
        } else {
            let (socket, file) = (format!("/run/{}", master::SOCKET), format!("/run/{CONFIG_FILE}"));
            self.daemon
                .start(sandbox, &["-W", "-db", "-m", MAX_MEGABYTES, "-S", &socket, "-f", &file], &[])
                .await?;
        }
        let deadline = Instant::now() + TIMEOUT;
        loop {
            sleep(POLL_INTERVAL).await;
            if master::digest(sandbox).await.is_ok_and(|digest| digest == config.digest) {
                tracing::info!("HAProxy has loaded {} for the appliance {}", config.digest, sandbox.id);
                return Ok(());
            }
            let has_ended = !self.daemon.is_running(sandbox).await?;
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
