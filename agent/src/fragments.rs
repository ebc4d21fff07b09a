//! Keeps room in the store where conntrack holds the fragments of unfinished datagrams.
//!
//! The controller meters what each project adds. The kernel's store is made large and brief enough for that
//! rate. The userspace datapath's cannot be, so there a project that fills it is throttled.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_protocol::{Throttle, ThrottleKind};
use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::fragments::{KERNEL_BYTES, KERNEL_SECONDS, USERSPACE_FRAGMENTS};
use deuteron_topology::{Datapath, Id, Port, SLOTS};
use nix::sys::sysinfo::sysinfo;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::directory::Directory;
use crate::linux::sysctl;
use crate::state::Reports;
use crate::state::Shared;
use crate::vswitchd::Control;

const USERSPACE: &str = "netdev@ovs-netdev";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A datapath that is made anew loses its settings, with no other sign.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const THROTTLE_TIME: Duration = Duration::from_secs(60);
/// A large node has many projects, so the kernel's store may take one part in this many.
const PARTS_OF_MEMORY: u64 = 32;
/// The least that Open vSwitch takes. By default, conntrack refuses the halves of a packet that a router
/// has cut.
const SMALLEST_FRAGMENT: &str = "400";
/// The ports that are not throttled may hold this part of what is free. The rest is for the time that a throttle takes.
const UNTHROTTLED_PARTS: u64 = 4;
/// Fragments a second, for all throttled projects together. They then hold about 1,000.
const THROTTLED_RATE: u32 = 40;

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    let (mut logged, mut throttled) = (None, Throttled::default());
    loop {
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        // Another loop logs it if there is no socket.
        if let Some(report) = report
            && let Ok(control) = Control::connect(&settings.ovs_run_dir).await
        {
            let maintain = async {
                match report.facts.datapath {
                    Datapath::System => size_kernel_store().await,
                    Datapath::Netdev => watch_userspace_store(&control, shared, &mut throttled).await,
                }
            };
            let problem = tokio::select! {
                biased;
                () = control.closed() => None,
                failure = maintain => failure.err().map(|error| format!("{error:#}")),
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot keep room for the guests' fragments: {problem}; trying again");
            }
            logged = problem;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn size_kernel_store() -> Result<Infallible> {
    let bytes = KERNEL_BYTES.max(sysinfo()?.ram_total() / PARTS_OF_MEMORY);
    loop {
        for (time, size) in [
            ("ipv4/ipfrag_time", "ipv4/ipfrag_high_thresh"),
            ("netfilter/nf_conntrack_frag6_timeout", "netfilter/nf_conntrack_frag6_high_thresh"),
        ] {
            sysctl::lower(time, KERNEL_SECONDS)?;
            sysctl::raise(size, bytes)?;
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn watch_userspace_store(
    control: &Control,
    shared: &Shared,
    throttled: &mut Throttled,
) -> Result<Infallible> {
    loop {
        control.ask("dpctl/ipf-set-min-frag", [USERSPACE, "v4", SMALLEST_FRAGMENT]).await?;
        control.ask("dpctl/ipf-set-max-nfrags", [USERSPACE, &USERSPACE_FRAGMENTS.to_string()]).await?;
        let next_check = Instant::now() + CHECK_INTERVAL;
        while Instant::now() < next_check {
            throttled.expire(Instant::now());
            let evaluated = evaluate(control, shared, throttled).await;
            let list = throttled.list(&shared.directory.borrow());
            shared.set_throttles(|it| it.metered.is_of_fragments(), list);
            evaluated?;
            sleep(POLL_INTERVAL).await;
        }
    }
}

async fn evaluate(control: &Control, shared: &Shared, throttled: &mut Throttled) -> Result<()> {
    let status = control.ask("dpctl/ipf-get-status", [USERSPACE]).await?;
    let total = number(&status, "num frag: ").context("its count is unknown")?;
    let allowed = USERSPACE_FRAGMENTS.saturating_sub(total).max(USERSPACE_FRAGMENTS / 5) / UNTHROTTLED_PARTS;
    if total > allowed {
        // Some releases take only one argument, which does if the node has only this datapath.
        let datagrams = match control.ask("dpctl/ipf-get-status", ["-m"]).await {
            Ok(datagrams) => datagrams,
            Err(_) => control.ask("dpctl/ipf-get-status", ["-m", USERSPACE]).await?,
        };
        throttled.evaluate(held(&datagrams, &shared.directory.borrow()), allowed, Instant::now());
    }
    Ok(())
}

fn number(text: &str, label: &str) -> Option<u64> {
    text.split_once(label)?.1.split([',', '\n']).next()?.parse().ok()
}

/// A project, and which of its two meters.
type Account = (String, ThrottleKind);
/// How many fragments each port holds.
type Held = BTreeMap<Account, BTreeMap<Id<Port>, u64>>;

fn held(datagrams: &str, directory: &Directory) -> Held {
    let slot_owners =
        BTreeMap::from_iter(directory.slot_owners().map(|(slot, port, project)| (slot, (port, project))));
    let read = |line| {
        let zone = number(line, ",zone=")? as u16;
        let slot = zone & *SLOTS.end() as u16;
        let is_outside = zone == ZoneUse::FloatingIps.zone(slot) || directory.gateways.contains_key(&slot);
        let metered = if is_outside { ThrottleKind::OutsideFragments } else { ThrottleKind::Fragments };
        Some((slot_owners.get(&slot)?, metered, number(line, ",num_fragments=")?))
    };
    let mut held = Held::new();
    for (&(port, project), metered, count) in datagrams.lines().filter_map(read) {
        *held.entry((project.into(), metered)).or_default().entry(port).or_default() += count;
    }
    held
}

#[derive(Default)]
struct Throttled(BTreeMap<Account, ThrottleScope>);

struct ThrottleScope {
    since: Instant,
    /// `None` is all of the project's.
    ports: Option<BTreeSet<Id<Port>>>,
}

impl Throttled {
    fn covers(&self, account: &Account, port: Id<Port>) -> bool {
        self.0.get(account).is_some_and(|it| it.ports.as_ref().is_none_or(|ports| ports.contains(&port)))
    }

    /// Adds those that hold the most, until the others hold no more than `allowed`. Others can send a port
    /// fragments, so at first only the ports that hold them are throttled. The store would not outlast a third try.
    fn evaluate(&mut self, mut held: Held, allowed: u64, now: Instant) {
        held.iter_mut().for_each(|(account, ports)| ports.retain(|&port, _| !self.covers(account, port)));
        let counted = held.into_iter().map(|(account, ports)| (ports.values().sum::<u64>(), account, ports));
        let mut total = 0;
        for (count, account, mut ports) in BTreeSet::from_iter(counted) {
            total += count;
            if total > allowed {
                let parts = 2 * ports.len() as u64;
                ports.retain(|_, own| *own * parts > count);
                let ports = (!self.0.contains_key(&account)).then(|| ports.into_keys().collect());
                let whose =
                    if ports.is_some() { "the ports that hold them" } else { "all of the project's ports" };
                tracing::warn!(
                    project = account.0,
                    "{count} fragments are unfinished; for a minute, {whose} get few; `deuteron doctor` names them"
                );
                self.0.insert(account, ThrottleScope { since: now, ports });
            }
        }
    }

    fn expire(&mut self, now: Instant) {
        for ((project, _), _) in self.0.extract_if(.., |_, it| now - it.since >= THROTTLE_TIME) {
            tracing::info!(project, "a throttle of fragments has ended");
        }
    }

    fn list(&self, directory: &Directory) -> Vec<Throttle> {
        let rate = THROTTLED_RATE.div_ceil(self.0.len().max(1) as u32);
        let mut list = Vec::new();
        for account @ (project, metered) in self.0.keys() {
            let ports = directory
                .slot_owners()
                .filter(|&(_, port, own)| own == project && self.covers(account, port));
            list.extend(ports.map(|(_, port, _)| Throttle { port, metered: *metered, rate }));
        }
        list
    }
}

#[test]
fn the_ports_that_hold_the_most_are_throttled_and_then_their_project() {
    let (mut throttled, start) = (Throttled::default(), Instant::now());
    let ports =
        ["a", "a", "a", "b"].map(|project| ((project.to_owned(), ThrottleKind::Fragments), Id::random()));
    let mut after = |seconds, counts: [u64; 4]| {
        let (now, mut held) = (start + Duration::from_secs(seconds), Held::new());
        for ((account, port), count) in ports.iter().cloned().zip(counts) {
            held.entry(account).or_default().insert(port, count);
        }
        throttled.expire(now);
        throttled.evaluate(held, 1000, now);
        ports.each_ref().map(|(account, port)| throttled.covers(account, *port))
    };
    assert_eq!(after(0, [690, 10, 0, 300]), [false; 4]);
    assert_eq!(after(1, [700, 10, 0, 300]), [true, false, false, false]);
    assert_eq!(after(2, [2000, 10, 0, 900]), [true, false, false, false]);
    assert_eq!(after(3, [2000, 1000, 0, 20]), [true, true, true, false]);
    assert_eq!(after(63, [20, 0, 0, 1500]), [false, false, false, true]);
}
