//! This server's place among those that share its database. `docs/operators/availability.md` tells the story.

mod election;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{Confirmed, ControllerStatus, LeaseHolder, Leases};
use deuteron_topology::{Id, Node, Revision};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Config;
use crate::error::{ApiError, Result};
use crate::store::{Fallible, Lease, LeaseTable, Member, Roster, Store};
use election::Election;

const BEAT: Duration = Duration::from_millis(250);
/// How often a server with company looks for the others' commits and confirmations.
const GLANCE: Duration = Duration::from_millis(25);
/// Ten minutes. Until then, agents and switches keep trying a dead server's address.
const FORGOTTEN_AFTER: u32 = 2400;
/// Longer than a frozen server can hold up the writer.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_BEATS_TO_BE_HEARD: usize = 8;
const PATIENCE_WHEN_ALONE: Duration = Duration::from_secs(1);

/// What the rest of the server needs to know of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Company {
    /// Every server's OpenFlow address and URL, if there are several. Some may be dead.
    pub servers: Vec<(SocketAddr, String)>,
    pub has_live_peer: bool,
    /// Another server delivers the outbox.
    pub is_follower: bool,
}

impl Company {
    fn is_alone(&self) -> bool {
        self.servers.is_empty() && !self.has_live_peer
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    store: Store,
    pub company: watch::Receiver<Company>,
    pub duties: watch::Receiver<Leases>,
}

/// The task that keeps a [`Cluster`] current.
pub(crate) struct Membership {
    roster: Roster,
    store: Store,
    me: Member,
    election: Election,
    leases: LeaseTable,
    /// A count of the controller's claims, and the head as it was after them.
    awaited: Option<(u64, Revision)>,
    claims_caught_up: u64,
    company: watch::Sender<Company>,
    duties: watch::Sender<Leases>,
}

impl Cluster {
    /// There is no membership where there can be no other server.
    pub async fn join(config: &Config, store: Store) -> Fallible<(Self, Option<Membership>)> {
        let (company, duties) = (watch::Sender::default(), watch::Sender::default());
        let cluster = Self { store: store.clone(), company: company.subscribe(), duties: duties.subscribe() };
        let Some(mut roster) = Roster::of(&config.database) else { return Ok((cluster, None)) };
        let (address, url) = (config.openflow, config.agent_url.clone());
        let me = Member { address, url, token: rand::random(), beat: Some(0), confirmed: Default::default() };
        let is_new = roster.members().await?.0.iter().all(|member| member.address != address);
        roster.join(&me).await?;
        let (election, leases, awaited, claims_caught_up) = Default::default();
        let mut membership =
            Membership { roster, store, me, election, leases, awaited, claims_caught_up, company, duties };
        if is_new {
            membership.wait_until_heard().await?;
        }
        membership.attend(true, &ControllerStatus::default()).await?;
        Ok((cluster, Some(membership)))
    }

    /// Returns once the model holds every write that any server has answered. A server that knew of no
    /// other when it lost the database goes on from memory. One that seemed dead may be back, and writing.
    pub async fn catch_up(&self) -> Result<()> {
        if *self.duties.borrow() == Leases::Sole {
            return Ok(());
        }
        let is_alone = self.company.borrow().is_alone();
        let patience = if is_alone { PATIENCE_WHEN_ALONE } else { CATCH_UP_TIMEOUT };
        match timeout(patience, self.store.refresh()).await {
            Ok(Ok(())) => Ok(()),
            _ if is_alone => Ok(()),
            _ => Err(ApiError::unavailable(
                "This server cannot read the database, and may be behind the others. Try again.",
            )),
        }
    }
}

impl Membership {
    /// Without the database it changes nothing, so each server keeps the nodes that it has.
    pub async fn keep(
        &mut self,
        mut standings: watch::Receiver<ControllerStatus>,
    ) -> std::convert::Infallible {
        let (mut next_beat, mut trouble, mut last) = (Instant::now(), None, ControllerStatus::default());
        loop {
            let standing = standings.borrow_and_update().clone();
            let is_beat = Instant::now() >= next_beat;
            let is_news = (&standing.reachable, &standing.outranked) != (&last.reachable, &last.outranked);
            let attended = async {
                if is_beat || standing.confirmed != self.me.confirmed {
                    self.me.beat = self.me.beat.map(|beat| beat + 1);
                    self.me.confirmed = standing.confirmed;
                    self.roster.announce(&self.me).await?;
                }
                if is_beat {
                    self.election.count_beat();
                }
                self.attend(is_beat || is_news, &standing).await
            };
            let problem = attended.await.err().map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != trouble) {
                tracing::error!("cannot keep this server's place among the others: {problem}");
            }
            (trouble, last) = (problem, standing);
            if is_beat {
                next_beat = Instant::now() + BEAT;
            }
            let glances = self.company.borrow().has_live_peer && trouble.is_none();
            sleep_until(if glances { next_beat.min(Instant::now() + GLANCE) } else { next_beat }).await;
        }
    }

    /// A server that believes it is alone serves reads from memory, so a new one must not write before the
    /// others know of it. Each reads the roster between two of its beats. A dead one is not waited out.
    async fn wait_until_heard(&mut self) -> Fallible<()> {
        let first = self.roster.members().await?.0;
        let others = || first.iter().filter(|it| it.address != self.me.address);
        let awaited: Vec<_> = others().filter_map(|it| Some((it.address, it.beat? + 2))).collect();
        for _ in 0..MAX_BEATS_TO_BE_HEARD {
            let members = self.roster.members().await?.0;
            let is_behind = |member: &Member| {
                let is_short = |wanted| member.beat.is_some_and(|beat| beat < wanted);
                awaited.iter().any(|&(address, wanted)| address == member.address && is_short(wanted))
            };
            if !members.iter().any(is_behind) {
                break;
            }
            tokio::time::sleep(BEAT).await;
            self.me.beat = self.me.beat.map(|beat| beat + 1);
            self.roster.announce(&self.me).await?;
        }
        Ok(())
    }

    /// Lets the others take its nodes at once.
    pub async fn leave(mut self) {
        self.me.beat = None;
        drop(timeout(PATIENCE_WHEN_ALONE, self.roster.announce(&self.me)).await);
    }

    async fn attend(&mut self, with_leases: bool, standing: &ControllerStatus) -> Fallible<()> {
        let (members, head) = self.roster.members().await?;
        self.election.hear(&members);
        match members.iter().find(|member| member.address == self.me.address) {
            None => return self.roster.join(&self.me).await,
            Some(member) if member.token != self.me.token => return self.give_way(),
            Some(_) => {}
        }
        if head != self.store.snapshot().revision() {
            self.store.refresh_soon();
        }
        self.follow_claims(standing.claims, head);
        if with_leases {
            self.renew_leases(standing).await?;
            let is_forgotten = |member: &&Member| self.election.silence(member.address) > FORGOTTEN_AFTER;
            if let Some(member) = members.iter().find(is_forgotten) {
                self.roster.strike_off(member).await?;
            }
        }
        self.publish(&members);
        Ok(())
    }

    /// No earlier master can have programmed more than `head`, as that was read after the claims.
    fn follow_claims(&mut self, claims: u64, head: Revision) {
        if claims != self.claims_caught_up {
            let (claims, head) = *self.awaited.get_or_insert((claims, head));
            if self.store.snapshot().revision() >= head {
                (self.claims_caught_up, self.awaited) = (claims, None);
            }
        }
    }

    fn give_way(&mut self) -> Fallible<()> {
        self.leases.clear();
        self.duties.send_replace(Leases::Shared {
            holders: Default::default(),
            others_confirmed: None,
            claims_caught_up: self.claims_caught_up,
        });
        self.company.send_modify(|company| (company.has_live_peer, company.is_follower) = (true, true));
        let reason = "so this one programs no switch; give each its own [deuteron] server_address";
        Err(format!("a newer server also calls itself {}, {reason}", self.me.address).into())
    }

    async fn renew_leases(&mut self, standing: &ControllerStatus) -> Fallible<()> {
        let (me, model) = (self.me.address, self.store.snapshot());
        let mut leases = self.roster.leases().await?;
        let moves = self.election.moves(me, &leases, standing, |node| model.get(node).is_some());
        if !moves.is_empty() {
            self.roster.apply(&moves).await?;
            leases = self.roster.leases().await?;
        }
        let is_gained = |node: &Id<Node>, lease: &Lease| {
            lease.server == me && self.leases.get(node).is_none_or(|old| old.epoch != lease.epoch)
        };
        let gained = leases.iter().filter(|(node, lease)| is_gained(node, lease)).count();
        if gained > 0 {
            tracing::info!("this server takes over {gained} nodes");
        }
        self.leases = leases;
        Ok(())
    }

    fn publish(&self, members: &[Member]) {
        let me = self.me.address;
        let peers = || members.iter().filter(|it| it.address != me && self.election.is_live(it.address));
        let urls: BTreeMap<_, Arc<str>> =
            peers().map(|peer| (peer.address, peer.url.as_str().into())).collect();
        let holder = |lease: &Lease| match lease.server == me {
            true => Some(LeaseHolder::This(lease.epoch)),
            false => urls.get(&lease.server).filter(|_| !lease.is_offered).cloned().map(LeaseHolder::Other),
        };
        let duties = Leases::Shared {
            holders: self.leases.iter().filter_map(|(&node, lease)| Some((node, holder(lease)?))).collect(),
            others_confirmed: peers().map(|peer| peer.confirmed).reduce(Confirmed::least),
            claims_caught_up: self.claims_caught_up,
        };
        self.duties.send_if_modified(|old| std::mem::replace(old, duties) != *old);
        let listed = members.iter().filter(|_| members.len() > 1);
        let company = Company {
            servers: listed.map(|member| (member.address, member.url.clone())).collect(),
            has_live_peer: peers().next().is_some(),
            is_follower: peers().any(|peer| peer.address < me),
        };
        self.company.send_if_modified(|old| std::mem::replace(old, company) != *old);
    }
}
