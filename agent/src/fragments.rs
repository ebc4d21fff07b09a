//! Keeps room in the store where conntrack holds the fragments of unfinished datagrams.
//!
//! The controller meters what each project adds. The kernel's store is made large and brief enough for that
//! rate. The userspace datapath's cannot be, so there a project that fills it is throttled.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_topology::fragments::{KERNEL_BYTES, KERNEL_SECONDS, USERSPACE_FRAGMENTS};
use deuteron_topology::{Datapath, Metered, SLOTS, Throttle};
use nix::sys::sysinfo::sysinfo;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::control::Control;
use crate::link::Reports;
use crate::services::{Directory, Shared};
use crate::sysctl;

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
/// What the projects that are not throttled may hold together. The rest is for the time that a throttle takes.
const UNTHROTTLED: u64 = USERSPACE_FRAGMENTS / 5;
/// Fragments a second, at which a project holds about 250.
const THROTTLED_RATE: u32 = 10;

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    let (mut logged, mut throttled) = (None, Throttled::default());
    loop {
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        // Another loop says so if there is no socket.
        if let Some(report) = report
            && let Ok(control) = Control::connect(&settings.ovs_run_dir).await
        {
            let keep = async {
                match report.facts.datapath {
                    Datapath::System => keep_kernel().await,
                    Datapath::Netdev => keep_userspace(&control, shared, &mut throttled).await,
                }
            };
            let problem = tokio::select! {
                biased;
                () = control.closed() => None,
                failure = keep => failure.err().map(|error| format!("{error:#}")),
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot keep room for the guests' fragments: {problem}; trying again");
            }
            logged = problem;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn keep_kernel() -> Result<Infallible> {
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

async fn keep_userspace(control: &Control, shared: &Shared, throttled: &mut Throttled) -> Result<Infallible> {
    loop {
        control.ask("dpctl/ipf-set-min-frag", [USERSPACE, "v4", SMALLEST_FRAGMENT]).await?;
        control.ask("dpctl/ipf-set-max-nfrags", [USERSPACE, &USERSPACE_FRAGMENTS.to_string()]).await?;
        let next_check = Instant::now() + CHECK_INTERVAL;
        while Instant::now() < next_check {
            throttled.expire(Instant::now());
            let status = control.ask("dpctl/ipf-get-status", [USERSPACE]).await?;
            if number(&status, "num frag: ").context("its count is unknown")? > UNTHROTTLED {
                // Some releases take only one argument, which does if the node has only this datapath.
                let datagrams = match control.ask("dpctl/ipf-get-status", ["-m"]).await {
                    Ok(datagrams) => datagrams,
                    Err(_) => control.ask("dpctl/ipf-get-status", ["-m", USERSPACE]).await?,
                };
                throttled.judge(held(&datagrams, &shared.directory.borrow()), Instant::now());
            }
            let list = throttled.list(&shared.directory.borrow());
            shared.set_throttles(|it| it.metered == Metered::Fragments, list);
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn number(text: &str, label: &str) -> Option<u64> {
    text.split_once(label)?.1.split([',', '\n']).next()?.parse().ok()
}

/// How many fragments each project holds.
fn held(datagrams: &str, directory: &Directory) -> BTreeMap<String, u64> {
    let projects = BTreeMap::from_iter(directory.occupants().map(|(slot, _, project)| (slot, project)));
    let mut held = BTreeMap::new();
    for line in datagrams.lines() {
        let project =
            number(line, ",zone=").and_then(|zone| projects.get(&(zone as u16 & *SLOTS.end() as u16)));
        if let Some((&project, count)) = project.zip(number(line, ",num_fragments=")) {
            *held.entry(project.to_owned()).or_default() += count;
        }
    }
    held
}

/// Since when each project is.
#[derive(Default)]
struct Throttled(BTreeMap<String, Instant>);

impl Throttled {
    /// Adds those that hold the most, until the others hold no more than they may.
    fn judge(&mut self, held: BTreeMap<String, u64>, now: Instant) {
        let mut others =
            Vec::from_iter(held.into_iter().filter(|(project, _)| !self.0.contains_key(project)));
        others.sort_by_key(|&(_, count)| count);
        let mut total = 0;
        for (project, count) in others {
            total += count;
            if total > UNTHROTTLED {
                tracing::warn!(
                    project,
                    "{count} fragments are unfinished; metering the project's for a minute"
                );
                self.0.insert(project, now);
            }
        }
    }

    fn expire(&mut self, now: Instant) {
        self.0.retain(|_, since| now - *since < THROTTLE_TIME);
    }

    fn list(&self, directory: &Directory) -> Vec<Throttle> {
        let ports = directory.occupants().filter(|&(_, _, project)| self.0.contains_key(project));
        ports
            .map(|(_, port, _)| Throttle { port, metered: Metered::Fragments, rate: THROTTLED_RATE })
            .collect()
    }
}

#[test]
fn only_those_that_hold_the_most_are_throttled_and_only_for_a_minute() {
    let (mut throttled, start) = (Throttled::default(), Instant::now());
    let mut after = |seconds, held: &[(&str, u64)]| {
        let now = start + Duration::from_secs(seconds);
        throttled.expire(now);
        throttled.judge(held.iter().map(|&(project, count)| (project.into(), count)).collect(), now);
        Vec::from_iter(throttled.0.keys().cloned())
    };
    assert_eq!(after(0, &[("a", 700), ("b", 300)]), [""; 0]);
    assert_eq!(after(1, &[("a", 700), ("b", 300), ("c", 20)]), ["a"]);
    assert_eq!(after(2, &[("a", 2000), ("b", 900), ("c", 20)]), ["a"]);
    assert_eq!(after(61, &[("b", 1500), ("c", 1500), ("d", 20)]), ["b", "c"]);
}
