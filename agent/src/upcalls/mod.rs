//! Finds the guests that keep `ovs-vswitchd` too busy, so that the server can meter them for a while.
//!
//! The switch counts upcalls only for the whole node. When they are many, two dumps of its cached flows show
//! whose they are.

mod census;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use census::{Census, Guests, Totals};
use deuteron_topology::{Attachment, Id, Metered, NodeReport, Port, Throttle};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::control::Control;
use crate::link::Reports;
use crate::services::Shared;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The userspace datapath forwards nothing during a dump, so each earns this much more rest.
const REST_FACTOR: u32 = 10;
/// After this long unused, the switch forgets a flow.
const FLOW_IDLE_TIME: Duration = Duration::from_secs(10);
const THROTTLE_TIME: Duration = Duration::from_secs(60);
/// Until the server's flows have shown whether they are enough.
const TRIAL_TIME: Duration = Duration::from_secs(2);
/// A packet causes an upcall in each pass of the datapath.
const UPCALLS_A_PACKET: u32 = 4;

/// Since when each throttle holds.
#[derive(Default)]
struct Throttles(BTreeMap<(Id<Port>, Metered), Instant>);

impl Throttles {
    fn impose(&mut self, port: Id<Port>, mut metered: Metered, now: Instant) {
        let since = |metered| self.0.get(&(port, metered)).copied();
        if metered == Metered::UnmatchedReceived && since(metered).is_some_and(|it| now - it >= TRIAL_TIME) {
            metered = Metered::NewReceived;
        }
        let is_rival = |&(other, it): &(_, Metered)| other == port && it.direction() == metered.direction();
        if !self.0.keys().any(|key| is_rival(key) && key.1 >= metered) {
            self.0.retain(|key, _| !is_rival(key));
            self.0.insert((port, metered), now);
            tracing::warn!(%port, "the guest causes too many upcalls; metering {metered} for a minute");
        }
    }

    fn expire(&mut self, now: Instant) {
        self.0.retain(|_, since| now - *since < THROTTLE_TIME);
    }

    fn list(&self, limit: u32) -> Vec<Throttle> {
        let rate = limit.div_ceil(UPCALLS_A_PACKET);
        self.0.keys().map(|&(port, metered)| Throttle { port, metered, rate }).collect()
    }
}

pub async fn run(
    settings: &Settings,
    mut reports: Reports,
    published: watch::Sender<Vec<Throttle>>,
    shared: &Shared,
) -> Infallible {
    if settings.upcalls_per_port == 0 {
        return std::future::pending().await;
    }
    let (mut logged, mut throttles) = (None, Throttles::default());
    loop {
        drop(reports.wait_for(Option::is_some).await);
        // Another loop says so if there is no socket.
        if let Ok(control) = Control::connect(&settings.ovs_run_dir).await {
            let problem = tokio::select! {
                biased;
                () = control.closed() => None,
                failure = attend(&control, settings, (&reports, shared), &mut throttles, &published) => {
                    failure.err().map(|error| format!("{error:#}"))
                }
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot count the guests' upcalls: {problem}; trying again each second");
            }
            logged = problem;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn attend(
    control: &Control,
    settings: &Settings,
    (reports, shared): (&Reports, &Shared),
    throttles: &mut Throttles,
    published: &watch::Sender<Vec<Throttle>>,
) -> Result<Infallible> {
    let limit = settings.upcalls_per_port;
    let (mut polled, mut counted) = (None::<Totals>, None::<Census>);
    let (mut next_dump, mut known_flows) = (Instant::now(), 0);
    loop {
        throttles.expire(Instant::now());
        let list = throttles.list(limit);
        published.send_if_modified(|old| std::mem::replace(old, list.clone()) != list);
        sleep(POLL_INTERVAL).await;

        let Some(report) = reports.borrow().clone() else { continue };
        let datapath = format!("{0}@ovs-{0}", report.facts.datapath.name());
        let (shown, translations) = tokio::try_join!(
            control.ask("dpctl/show", [datapath.as_str()]),
            control.ask("coverage/read-counter", ["xlate_actions"])
        )?;
        let totals =
            Totals::read(&shown, &translations, Instant::now()).context("its counters are unknown")?;
        counted.take_if(|census| totals.time - census.totals.time > FLOW_IDLE_TIME);
        known_flows = totals.flows.min(known_flows);

        // Each guest that is metered may go on using its share.
        let usual = f64::from(limit) * (1 + list.len()) as f64;
        let is_busy = polled.replace(totals).is_some_and(|before| totals.rate_since(before) > usual);
        let has_grown =
            totals.flows > census::max_flows(limit).max(known_flows + census::max_flows(limit) / 4);
        if !(is_busy || has_grown) || totals.time < next_dump {
            continue;
        }
        let dump = control.ask("dpctl/dump-flows", ["--names", datapath.as_str()]).await?;
        let mut census = Census::take(&dump, totals, &guests(&report, shared));
        for (port, metered) in census.excesses(counted.as_ref(), limit) {
            throttles.impose(port, metered, totals.time);
        }
        (counted, known_flows) = (Some(census), totals.flows);
        next_dump = totals.time + (totals.time.elapsed() * REST_FACTOR).min(FLOW_IDLE_TIME / 2);
    }
}

fn guests<'a>(report: &'a NodeReport, shared: &Shared) -> Guests<'a> {
    let ports = report.bridges.iter().flat_map(|bridge| &bridge.ports);
    let by_name = ports.filter_map(|port| match port.attachment {
        Attachment::Guest(id) => Some((port.name.as_str(), id)),
        _ => None,
    });
    let by_zone =
        shared.directory.borrow().callers.iter().map(|(&slot, caller)| (slot, caller.port)).collect();
    Guests { by_name: by_name.collect(), by_zone }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_widens_if_it_is_not_enough_and_ends_by_itself() {
        let (mut throttles, port, start) = (Throttles::default(), Id::random(), Instant::now());
        let mut after = |seconds, metered| {
            let now = start + Duration::from_secs(seconds);
            throttles.expire(now);
            throttles.impose(port, metered, now);
            Vec::from_iter(throttles.list(2000).iter().map(|it| it.metered))
        };
        assert_eq!(after(0, Metered::UnmatchedReceived), [Metered::UnmatchedReceived]);
        assert_eq!(after(1, Metered::UnmatchedReceived), [Metered::UnmatchedReceived]);
        assert_eq!(after(3, Metered::UnmatchedReceived), [Metered::NewReceived]);
        assert_eq!(after(10, Metered::AllSent), [Metered::AllSent, Metered::NewReceived]);
        assert_eq!(after(11, Metered::NewSent), [Metered::AllSent, Metered::NewReceived]);
        assert_eq!(after(70, Metered::NewSent), [Metered::NewSent]);
    }
}
