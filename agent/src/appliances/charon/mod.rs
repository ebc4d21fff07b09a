//! Keeps an appliance's strongSwan running with the planned tunnels.
//!
//! They are loaded over its control socket, so no key reaches a disk and no tenant's text a parser of files.

mod associations;
mod config;
mod connection;
mod message;
mod vici;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use deuteron_protocol::appliance::ApplianceStatus;
use deuteron_topology::features::vpn::STRONGSWAN;

use deuteron_protocol::features::vpn::Tunnel;
use tokio::time::{Instant, sleep};

use super::daemon::{Daemon, POLL_INTERVAL, TIMEOUT};
use super::site::Site;
use crate::ApplianceSettings;
use associations::Associations;
use connection::Connection;
use message::Message;
use vici::Vici;

const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(5);
/// At random, so that two ends whose attempts have collided do not collide again.
const RETRY_SECONDS: std::ops::Range<f64> = 2.0..5.0;
/// After this, an attempt makes way for the next. An IKEv1 peer with another key never says so.
const MAX_OVERDUE: Duration = Duration::from_secs(6);

pub struct Charon {
    pub daemon: Daemon,
    failed_start: Option<(Instant, String)>,
    /// By the connection's name.
    next_attempts: BTreeMap<String, Instant>,
}

/// What charon has now.
struct Reading {
    vici: Vici,
    /// With the names of their children.
    connections: BTreeMap<String, BTreeSet<String>>,
    keys: Vec<String>,
    associations: Associations,
}

impl Charon {
    pub fn new(settings: &ApplianceSettings) -> Self {
        Self { daemon: Daemon::new(STRONGSWAN, settings), failed_start: None, next_attempts: BTreeMap::new() }
    }

    /// With no tunnels, the caller has stopped it.
    pub async fn reconcile(
        &mut self,
        site: &Site,
        tunnels: &[Tunnel],
        status: &mut ApplianceStatus,
    ) -> Result<()> {
        self.daemon.output();
        if tunnels.is_empty() {
            return Ok(());
        }
        status.health.extend(tunnels.iter().map(|tunnel| (tunnel.connection.uuid(), false)));
        if !self.daemon.is_running(site).await? {
            if let Some((_, reason)) =
                self.failed_start.as_ref().filter(|it| it.0.elapsed() < PAUSE_AFTER_FAILED_START)
            {
                bail!("{reason}");
            }
            let started = self.start(site).await;
            self.failed_start = started.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
            started?;
        }
        let mut reading = self.daemon.expect_answer(site, Reading::take(site).await).await?;
        let wanted = Connection::all(tunnels);
        let shares = wanted.iter().flat_map(|connection| &connection.shares);
        status
            .health
            .extend(shares.map(|it| (it.tunnel.connection.uuid(), reading.associations.carries(it))));
        self.next_attempts.retain(|name, _| wanted.iter().any(|connection| connection.name == *name));

        let mut outcome = reading.unload_others(&wanted).await.context("strongSwan keeps an old connection");
        for connection in &wanted {
            let kept = self.keep(&mut reading, connection).await;
            let id = connection.shares[0].tunnel.connection;
            outcome = outcome.and(kept.with_context(|| format!("strongSwan refuses the connection {id}")));
        }
        outcome
    }

    async fn start(&mut self, site: &Site) -> Result<()> {
        site.write(config::FILE, &config::render(config::has_kernel_esp()))?;
        // charon would not start if another process has got the number in it since.
        _ = std::fs::remove_file(site.folder.join(config::PID_FILE));
        self.daemon.start(site, &[], &[("STRONGSWAN_CONF", &format!("/run/{}", config::FILE))]).await?;
        let deadline = Instant::now() + TIMEOUT;
        while Reading::take(site).await.is_err() && Instant::now() < deadline {
            if !self.daemon.is_running(site).await? {
                let output = self.daemon.output();
                let reason = output.lines().rev().find_map(|line| line.split_once("] "));
                bail!("strongSwan ended as it started: {}", reason.unwrap_or_default().1);
            }
            sleep(POLL_INTERVAL).await;
        }
        tracing::info!("started strongSwan for the appliance {}", site.id);
        Ok(())
    }

    async fn keep(&mut self, reading: &mut Reading, connection: &Connection<'_>) -> Result<()> {
        let (vici, name) = (&mut reading.vici, &connection.name);
        for share in connection.shares.iter().filter(|share| !reading.keys.contains(&share.name)) {
            vici.call("load-shared", &share.key()).await?;
        }
        let is_current =
            |loaded: &BTreeSet<String>| loaded.iter().eq(BTreeSet::from_iter(connection.children()));
        if !reading.connections.get(name).is_some_and(is_current) {
            vici.call("load-conn", &connection.definition()).await?;
            self.next_attempts.remove(name);
        }
        let now = Instant::now();
        let next = self.next_attempts.entry(name.clone()).or_insert_with(|| now + connection.first_delay());
        if now > *next + MAX_OVERDUE
            && let Some(request) = reading.associations.abandonment(connection)
        {
            // It may have ended by itself.
            _ = vici.call("terminate", &request).await;
        }
        let missing = reading.associations.missing(connection);
        if missing.is_empty() || now < *next {
            return Ok(());
        }
        *next = now + Duration::from_secs_f64(rand::random_range(RETRY_SECONDS));
        for child in missing {
            let request = Message::new().with("ike", name).with("child", child).with("timeout", -1);
            vici.call("initiate", &request).await?;
        }
        Ok(())
    }
}

impl Reading {
    async fn take(site: &Site) -> Result<Self> {
        let mut vici = Vici(site.connect(config::SOCKET).await?);
        let listed = vici.list("list-conns", "list-conn").await?;
        let children = |it: &Message| it.sections_in("children").map(|(name, _)| name.to_owned()).collect();
        let connections = listed.iter().flat_map(Message::sections);
        let connections = connections.map(|(name, it)| (name.to_owned(), children(it))).collect();
        let keys = vici.call("get-shared", &Message::new()).await?.list("keys").to_vec();
        let associations = Associations(vici.list("list-sas", "list-sa").await?);
        Ok(Self { vici, connections, keys, associations })
    }

    async fn unload_others(&mut self, wanted: &[Connection<'_>]) -> Result<()> {
        for name in self.connections.keys().filter(|&name| wanted.iter().all(|it| it.name != *name)) {
            self.vici.call("unload-conn", &Message::new().with("name", name)).await?;
        }
        let shares = || wanted.iter().flat_map(|connection| &connection.shares);
        for name in self.keys.iter().filter(|&name| shares().all(|share| share.name != *name)) {
            self.vici.call("unload-shared", &Message::new().with("id", name)).await?;
        }
        // Tunnels to one peer have one key. If none of them is as it was, the association may rest on another.
        let is_keyed = |it: &&Connection| it.shares.iter().any(|share| self.keys.contains(&share.name));
        for request in self.associations.terminations(&Vec::from_iter(wanted.iter().filter(is_keyed))) {
            // It may have ended by itself.
            _ = self.vici.call("terminate", &request).await;
        }
        Ok(())
    }
}
