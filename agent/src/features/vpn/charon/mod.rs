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

use deuteron_protocol::features::vpn::Tunnel;
use tokio::time::{Instant, sleep};

use crate::appliances::{Daemon, POLL_INTERVAL, Sandbox, TIMEOUT};
use associations::Associations;
use connection::Connection;
use message::Message;
use vici::Vici;

const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(5);
/// At random, so that two ends whose attempts have collided do not collide again.
const RETRY_SECONDS: std::ops::Range<f64> = 2.0..5.0;
/// After this, an attempt is aborted for the next. An IKEv1 peer with another key never says so.
const MAX_OVERDUE: Duration = Duration::from_secs(6);

pub struct Charon {
    pub daemon: Daemon,
    failed_start: Option<(Instant, String)>,
    /// By the connection's name.
    next_attempts: BTreeMap<String, Instant>,
}

/// charon's current state.
struct CharonState {
    vici: Vici,
    /// With the names of their children.
    connections: BTreeMap<String, BTreeSet<String>>,
    keys: Vec<String>,
    associations: Associations,
}

impl Charon {
    pub fn new(daemon: Daemon) -> Self {
        Self { daemon, failed_start: None, next_attempts: BTreeMap::new() }
    }

    /// With no tunnels, the caller has stopped it.
    pub async fn reconcile(
        &mut self,
        sandbox: &Sandbox,
        tunnels: &[Tunnel],
        may_initiate: bool,
        status: &mut ApplianceStatus,
    ) -> Result<()> {
        self.daemon.output();
        if tunnels.is_empty() {
            return Ok(());
        }
        status.health.extend(tunnels.iter().map(|tunnel| (tunnel.connection.uuid(), false)));
        if !self.daemon.is_running(sandbox).await? {
            if let Some((_, reason)) =
                self.failed_start.as_ref().filter(|it| it.0.elapsed() < PAUSE_AFTER_FAILED_START)
            {
                bail!("{reason}");
            }
            let started = self.start(sandbox).await;
            self.failed_start = started.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
            started?;
        }
        let mut state = self.daemon.check_response(sandbox, CharonState::read(sandbox).await).await?;
        let wanted = Connection::all(tunnels);
        let members = wanted.iter().flat_map(|connection| &connection.members);
        status
            .health
            .extend(members.map(|it| (it.tunnel.connection.uuid(), state.associations.is_established(it))));
        self.next_attempts.retain(|name, _| wanted.iter().any(|connection| connection.name == *name));

        let mut outcome = state.unload_others(&wanted).await.context("strongSwan keeps an old connection");
        for connection in &wanted {
            let kept = self.reconcile_connection(&mut state, connection, may_initiate).await;
            let id = connection.members[0].tunnel.connection;
            outcome = outcome.and(kept.with_context(|| format!("strongSwan refuses the connection {id}")));
        }
        outcome
    }

    async fn start(&mut self, sandbox: &Sandbox) -> Result<()> {
        sandbox.write(config::FILE, &config::render(config::has_kernel_esp()))?;
        // charon would not start if another process has got the number in it since.
        _ = std::fs::remove_file(sandbox.folder.join(config::PID_FILE));
        self.daemon.start(sandbox, &[], &[("STRONGSWAN_CONF", &format!("/run/{}", config::FILE))]).await?;
        let deadline = Instant::now() + TIMEOUT;
        while CharonState::read(sandbox).await.is_err() && Instant::now() < deadline {
            if !self.daemon.is_running(sandbox).await? {
                let output = self.daemon.output();
                let reason = output.lines().rev().find_map(|line| line.split_once("] "));
                bail!("strongSwan ended as it started: {}", reason.unwrap_or_default().1);
            }
            sleep(POLL_INTERVAL).await;
        }
        tracing::info!("started strongSwan for the appliance {}", sandbox.id);
        Ok(())
    }

    async fn reconcile_connection(
        &mut self,
        state: &mut CharonState,
        connection: &Connection<'_>,
        may_initiate: bool,
    ) -> Result<()> {
        let (vici, name) = (&mut state.vici, &connection.name);
        for member in connection.members.iter().filter(|member| !state.keys.contains(&member.name)) {
            vici.call("load-shared", &member.key()).await?;
        }
        let is_current =
            |loaded: &BTreeSet<String>| loaded.iter().eq(BTreeSet::from_iter(connection.children()));
        if !state.connections.get(name).is_some_and(is_current) {
            vici.call("load-conn", &connection.definition()).await?;
            self.next_attempts.remove(name);
        }
        let now = Instant::now();
        let next = self.next_attempts.entry(name.clone()).or_insert_with(|| now + connection.first_delay());
        if now > *next + MAX_OVERDUE
            && let Some(request) = state.associations.abort_request(connection)
        {
            // It may have ended by itself.
            _ = vici.call("terminate", &request).await;
        }
        let missing = state.associations.missing(connection);
        if !may_initiate || missing.is_empty() || now < *next {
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

impl CharonState {
    async fn read(sandbox: &Sandbox) -> Result<Self> {
        let mut vici = Vici(sandbox.connect(config::SOCKET).await?);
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
        let members = || wanted.iter().flat_map(|connection| &connection.members);
        for name in self.keys.iter().filter(|&name| members().all(|member| member.name != *name)) {
            self.vici.call("unload-shared", &Message::new().with("id", name)).await?;
        }
        // Tunnels to one peer have one key. If none of them is as it was, the association may use an old key.
        let is_keyed = |it: &&Connection| it.members.iter().any(|member| self.keys.contains(&member.name));
        for request in self.associations.terminate_requests(&Vec::from_iter(wanted.iter().filter(is_keyed))) {
            // It may have ended by itself.
            _ = self.vici.call("terminate", &request).await;
        }
        Ok(())
    }
}
