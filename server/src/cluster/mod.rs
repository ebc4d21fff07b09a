//! This server's membership of the cluster that shares its database. See `docs/operators/availability.md`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{Confirmed, ControllerStatus, Epoch, LeaseHolder, Leases};
use deuteron_topology::{Id, Kind, Model, Node, Revision};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Config;
use crate::error::{ApiError, Result};
use deuteron_protocol::{ClusterMember, Election, Lease, LeaseTable};
use deuteron_store::{ClusterTables, Fallible, Store};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// How often a server that has peers polls for their commits and confirmations.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A dead server is removed after this many heartbeats, which is ten minutes. Until then, agents and switches
/// keep trying its address.
const REMOVE_AFTER: u32 = 2400;
/// Longer than a frozen server can hold up the writer.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_HEARTBEATS_TO_BE_SEEN: usize = 8;
const PATIENCE_WHEN_ALONE: Duration = Duration::from_secs(1);

pub(crate) type Epochs = BTreeMap<Id<Node>, Epoch>;

/// What the rest of the server needs to know of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterView {
    /// Every server's OpenFlow address and URL, if there are several. Some may be dead.
    pub servers: Vec<(SocketAddr, String)>,
    /// The URLs of those that have stopped their heartbeats without leaving.
    pub dead_servers: Vec<String>,
    /// Those of the leases that this server holds.
    pub epochs: Arc<Epochs>,
    pub has_live_peer: bool,
    /// Another server delivers the outbox.
    pub is_follower: bool,
    /// The codes of the kinds of record that some other server cannot read, each with that server's URL.
    unreadable_kinds: BTreeMap<u8, String>,
}

impl ClusterView {
    fn is_alone(&self) -> bool {
        self.servers.is_empty() && !self.has_live_peer
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    store: Store,
    pub view: watch::Receiver<ClusterView>,
    pub leases: watch::Receiver<Leases>,
}

/// The task that keeps a [`Cluster`] current.
pub(crate) struct Membership {
    tables: ClusterTables,
    store: Store,
    me: ClusterMember,
    election: Election,
    leases: LeaseTable,
    /// Replaced only when it changes, so that it is cheap to compare.
    epochs: Arc<Epochs>,
    /// A count of the controller's claims, and the head as it was after them.
    awaited: Option<(u64, Revision)>,
    claims_caught_up: u64,
    view: watch::Sender<ClusterView>,
    published_leases: watch::Sender<Leases>,
}

impl Cluster {
    /// There is no membership where there can be no other server.
    pub async fn join(config: &Config, store: Store, kinds: &[Kind]) -> Fallible<(Self, Option<Membership>)> {
        let (view, published_leases) = (watch::Sender::default(), watch::Sender::default());
        let cluster =
            Self { store: store.clone(), view: view.subscribe(), leases: published_leases.subscribe() };
        let Some(mut tables) = ClusterTables::of(&config.database) else { return Ok((cluster, None)) };
        let (address, url) = (config.openflow, config.agent_url.clone());
        let me = ClusterMember {
            address,
            url,
            token: rand::random(),
            kinds: kinds.iter().map(|kind| kind.code).collect(),
            heartbeat: Some(0),
            confirmed: Default::default(),
        };
        let is_new = tables.members().await?.0.iter().all(|member| member.address != address);
        tables.join(&me).await?;
        let (election, leases, epochs, awaited, claims_caught_up) = Default::default();
        let mut membership = Membership {
            tables,
            store,
            me,
            election,
            leases,
            epochs,
            awaited,
            claims_caught_up,
            view,
            published_leases,
        };
        if is_new {
            membership.wait_until_seen().await?;
        }
        membership.refresh(true, &ControllerStatus::default()).await?;
        Ok((cluster, Some(membership)))
    }

    /// Returns once the model holds every write that any server has acknowledged. If the database cannot be
    /// read, only a server that knows of no other serves from memory, because a peer that seemed dead may be
    /// back and writing.
    pub async fn catch_up(&self) -> Result<()> {
        if *self.leases.borrow() == Leases::Sole {
            return Ok(());
        }
        let is_alone = self.view.borrow().is_alone();
        let limit = if is_alone { PATIENCE_WHEN_ALONE } else { CATCH_UP_TIMEOUT };
        match timeout(limit, self.store.refresh()).await {
            Ok(Ok(())) => Ok(()),
            _ if is_alone => Ok(()),
            _ => Err(ApiError::unavailable(
                "This server cannot read the database, and may be behind the others. Try again.",
            )),
        }
    }

    /// Refuses while some server cannot read this kind of record. One such record would stop that server.
    pub fn require_readable(&self, kind: Kind) -> Result<()> {
        let Some(url) = self.view.borrow().unreadable_kinds.get(&kind.code).cloned() else { return Ok(()) };
        let message = format_args!(
            "The server at {url} runs an older version, which cannot read records of the kind {}. Upgrade \
             every server first.",
            kind.name
        );
        Err(ApiError::conflict("UpgradeInProgress", message))
    }

    /// Whether some server cannot read every kind of record that this one can write.
    pub fn has_older_server(&self) -> bool {
        !self.view.borrow().unreadable_kinds.is_empty()
    }

    pub fn require_readable_changes(&self, before: &Model, after: &Model) -> Result<()> {
        after.changes_since(before).try_for_each(|change| self.require_readable(change.record.kind))
    }
}

impl Membership {
    /// Sends heartbeats and renews leases. While the database is down nothing changes, so each server keeps
    /// its nodes.
    pub async fn run(&mut self, mut statuses: watch::Receiver<ControllerStatus>) -> std::convert::Infallible {
        let (mut next_heartbeat, mut last_error, mut last) =
            (Instant::now(), None, ControllerStatus::default());
        loop {
            let status = statuses.borrow_and_update().clone();
            let is_heartbeat_due = Instant::now() >= next_heartbeat;
            let has_changed =
                (&status.reachable, &status.newer_epochs) != (&last.reachable, &last.newer_epochs);
            let refreshed = async {
                if is_heartbeat_due || status.confirmed != self.me.confirmed {
                    self.me.heartbeat = self.me.heartbeat.map(|heartbeat| heartbeat + 1);
                    self.me.confirmed = status.confirmed;
                    self.tables.heartbeat(&self.me).await?;
                }
                if is_heartbeat_due {
                    self.election.count_heartbeat();
                }
                self.refresh(is_heartbeat_due || has_changed, &status).await
            };
            let problem = refreshed.await.err().map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != last_error) {
                tracing::error!("cannot renew this server's membership of the cluster: {problem}");
            }
            if problem.is_some() && self.view.borrow().is_alone() {
                self.trust_claims(status.claims);
            }
            (last_error, last) = (problem, status);
            if is_heartbeat_due {
                next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            }
            let polls = self.view.borrow().has_live_peer && last_error.is_none();
            let due = if polls { next_heartbeat.min(Instant::now() + POLL_INTERVAL) } else { next_heartbeat };
            tokio::select! {
                () = sleep_until(due) => {}
                // A switch is waiting for its flows.
                true = async { statuses.wait_for(|status| status.claims != last.claims).await.is_ok() } => {}
            }
        }
    }

    /// A server that believes it is alone serves reads from memory, so a new server must not write before the
    /// others know of it. Each of them reads the members between two of its heartbeats. The wait is bounded,
    /// in case one is dead.
    async fn wait_until_seen(&mut self) -> Fallible<()> {
        let first = self.tables.members().await?.0;
        let others = || first.iter().filter(|it| it.address != self.me.address);
        let awaited: Vec<_> = others().filter_map(|it| Some((it.address, it.heartbeat? + 2))).collect();
        for _ in 0..MAX_HEARTBEATS_TO_BE_SEEN {
            let members = self.tables.members().await?.0;
            let is_behind = |member: &ClusterMember| {
                let is_short = |wanted| member.heartbeat.is_some_and(|heartbeat| heartbeat < wanted);
                awaited.iter().any(|&(address, wanted)| address == member.address && is_short(wanted))
            };
            if !members.iter().any(is_behind) {
                break;
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            self.me.heartbeat = self.me.heartbeat.map(|heartbeat| heartbeat + 1);
            self.tables.heartbeat(&self.me).await?;
        }
        Ok(())
    }

    /// Lets the others take its nodes at once.
    pub async fn leave(mut self) {
        self.me.heartbeat = None;
        drop(timeout(PATIENCE_WHEN_ALONE, self.tables.heartbeat(&self.me)).await);
    }

    async fn refresh(&mut self, with_leases: bool, status: &ControllerStatus) -> Fallible<()> {
        let (members, head) = self.tables.members().await?;
        self.election.observe(&members);
        match members.iter().find(|member| member.address == self.me.address) {
            None => return self.tables.join(&self.me).await,
            Some(member) if member.token != self.me.token => return self.step_down(),
            Some(_) => {}
        }
        if head != self.store.snapshot().revision() {
            self.store.refresh_soon();
        }
        if with_leases || status.claims != self.claims_caught_up {
            self.renew_leases(status).await?;
            let is_expired =
                |member: &&ClusterMember| self.election.missed_heartbeats(member.address) > REMOVE_AFTER;
            if let Some(member) = members.iter().find(is_expired) {
                self.tables.remove(member).await?;
            }
        }
        self.follow_claims(status.claims, head);
        self.publish(&members);
        Ok(())
    }

    /// No earlier master can have programmed more than `head`, as that was read after the claims. So were the
    /// leases, which shows that none of the claims was made under a lease that is lost.
    fn follow_claims(&mut self, claims: u64, head: Revision) {
        if claims != self.claims_caught_up {
            let (claims, head) = *self.awaited.get_or_insert((claims, head));
            if self.store.snapshot().revision() >= head {
                (self.claims_caught_up, self.awaited) = (claims, None);
            }
        }
    }

    /// A server that knows of no other programs a restarted switch while the database is down.
    fn trust_claims(&mut self, claims: u64) {
        (self.claims_caught_up, self.awaited) = (claims, None);
        self.published_leases.send_if_modified(|leases| match leases {
            Leases::Shared { claims_caught_up, .. } => std::mem::replace(claims_caught_up, claims) != claims,
            Leases::Sole => false,
        });
    }

    fn step_down(&mut self) -> Fallible<()> {
        self.leases.clear();
        self.published_leases.send_replace(Leases::Shared {
            holders: Default::default(),
            others_confirmed: None,
            claims_caught_up: self.claims_caught_up,
        });
        self.view.send_modify(|view| (view.has_live_peer, view.is_follower) = (true, true));
        let reason = "so this one programs no switch; give each its own [deuteron] server_address";
        Err(format!("a newer server also calls itself {}, {reason}", self.me.address).into())
    }

    async fn renew_leases(&mut self, status: &ControllerStatus) -> Fallible<()> {
        let (me, model) = (self.me.address, self.store.snapshot());
        let mut leases = self.tables.leases().await?;
        let changes = self.election.changes(me, &leases, status, |node| model.get(node).is_some());
        if !changes.is_empty() {
            self.tables.apply(&changes).await?;
            leases = self.tables.leases().await?;
        }
        let is_gained = |node: &Id<Node>, lease: &Lease| {
            lease.server == me && self.leases.get(node).is_none_or(|old| old.epoch != lease.epoch)
        };
        let gained = leases.iter().filter(|(node, lease)| is_gained(node, lease)).count();
        if gained > 0 {
            tracing::info!("this server takes over {gained} nodes");
        }
        let own = leases.iter().filter(|(_, lease)| lease.server == me);
        let epochs = Epochs::from_iter(own.map(|(&node, lease)| (node, lease.epoch)));
        if epochs != *self.epochs {
            self.epochs = epochs.into();
        }
        self.leases = leases;
        Ok(())
    }

    fn publish(&self, members: &[ClusterMember]) {
        let me = self.me.address;
        let peers = || members.iter().filter(|it| it.address != me && self.election.is_live(it.address));
        let urls: BTreeMap<_, Arc<str>> =
            peers().map(|peer| (peer.address, peer.url.as_str().into())).collect();
        let holder = |lease: &Lease| match lease.server == me {
            true => Some(LeaseHolder::This(lease.epoch)),
            false => urls.get(&lease.server).filter(|_| !lease.is_offered).cloned().map(LeaseHolder::Other),
        };
        let published_leases = Leases::Shared {
            holders: self.leases.iter().filter_map(|(&node, lease)| Some((node, holder(lease)?))).collect(),
            others_confirmed: peers().map(|peer| peer.confirmed).reduce(Confirmed::min),
            claims_caught_up: self.claims_caught_up,
        };
        self.published_leases.send_if_modified(|old| std::mem::replace(old, published_leases) != *old);
        let listed = members.iter().filter(|_| members.len() > 1);
        let is_dead = |it: &&ClusterMember| {
            it.address != me && it.heartbeat.is_some() && !self.election.is_live(it.address)
        };
        let view = ClusterView {
            dead_servers: members.iter().filter(is_dead).map(|member| member.url.clone()).collect(),
            servers: listed.map(|member| (member.address, member.url.clone())).collect(),
            epochs: self.epochs.clone(),
            has_live_peer: peers().next().is_some(),
            is_follower: peers().any(|peer| peer.address < me),
            unreadable_kinds: self.unreadable_kinds(members),
        };
        self.view.send_if_modified(|old| std::mem::replace(old, view) != *old);
    }

    /// A server that seems dead counts until it is removed, because it may only be frozen.
    fn unreadable_kinds(&self, members: &[ClusterMember]) -> BTreeMap<u8, String> {
        let differing = members.iter().filter(|it| it.heartbeat.is_some() && it.kinds != self.me.kinds);
        let unreadable = differing.flat_map(|member| {
            let codes = self.me.kinds.iter().filter(|code| !member.kinds.contains(code));
            codes.map(|&code| (code, member.url.clone()))
        });
        unreadable.collect()
    }
}
