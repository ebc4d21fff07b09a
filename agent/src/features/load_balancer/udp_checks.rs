//! Checks members by UDP, which HAProxy cannot do.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::appliance::{ApplianceNetwork, ApplianceStatus};
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{HealthCheck, Member};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::appliances::source_address;
use crate::linux::namespace::Namespace;

/// Some servers take an empty datagram for the end of their input.
const PAYLOAD: &[u8] = b"\n";

#[derive(Default)]
pub struct Probes(BTreeMap<Id<Member>, Probe>);

struct Probe {
    settings: ProbeSettings,
    result: watch::Receiver<Option<bool>>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, PartialEq)]
struct ProbeSettings {
    source: IpAddr,
    target: SocketAddr,
    delay: Duration,
    timeout: Duration,
    rise: u8,
    fall: u8,
}

struct Health {
    result: Option<bool>,
    /// The results in a row that went against it.
    streak: u8,
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Probes {
    pub fn reconcile(
        &mut self,
        namespace: &Arc<Namespace>,
        network: &ApplianceNetwork,
        proxy: Option<&Proxy>,
        status: &mut ApplianceStatus,
    ) {
        let mut previous = std::mem::take(&mut self.0);
        for (member, settings) in proxy.into_iter().flat_map(|proxy| wanted(proxy, network)) {
            let probe =
                previous.remove(&member.id).filter(|probe| probe.settings == settings).unwrap_or_else(|| {
                    let (results, result) = watch::channel(member.is_healthy);
                    Probe { settings, result, task: tokio::spawn(run(namespace.clone(), settings, results)) }
                });
            status.health.extend(probe.result.borrow().map(|is_up| (member.id.uuid(), is_up)));
            self.0.insert(member.id, probe);
        }
    }
}

fn wanted<'a>(
    proxy: &'a Proxy,
    network: &'a ApplianceNetwork,
) -> impl Iterator<Item = (&'a Member, ProbeSettings)> {
    let seconds = |seconds: u32| Duration::from_secs(seconds.max(1).into());
    proxy.members.iter().filter_map(move |member| {
        let monitor = proxy.monitors.iter().find(|monitor| monitor.pool == member.pool)?;
        let settings = ProbeSettings {
            source: source_address(network, member.checked_at().ip())?,
            target: member.checked_at(),
            delay: seconds(monitor.delay),
            timeout: seconds(monitor.timeout),
            rise: monitor.max_retries,
            fall: monitor.max_retries_down,
        };
        (monitor.check == HealthCheck::UdpConnect).then_some((member, settings))
    })
}

async fn run(namespace: Arc<Namespace>, settings: ProbeSettings, results: watch::Sender<Option<bool>>) {
    let mut health = Health { result: *results.borrow(), streak: 0 };
    // Spreads a large pool's probes.
    sleep(Duration::from_secs(1).mul_f64(rand::random())).await;
    let mut ticks = interval(settings.delay);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        // Entering waits for a thread, which would hold up all else on the runtime.
        let namespace = namespace.clone();
        let opened = spawn_blocking(move || namespace.enter(|| open(settings.source)));
        // A failure of our own says nothing about the member.
        if let Ok(Ok(socket)) = opened.await {
            health.note(passes(&socket, &settings).await, settings.rise, settings.fall);
            results.send_replace(health.result);
        }
    }
}

/// Without the option, only an unreachable port would count as an error, and no unreachable host.
fn open(source: IpAddr) -> Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind((source, 0))?;
    match source {
        IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
        IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
    }
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket)?)
}

async fn passes(socket: &UdpSocket, settings: &ProbeSettings) -> bool {
    let exchange = async {
        socket.connect(settings.target).await?;
        socket.send(PAYLOAD).await?;
        socket.recv(&mut [0]).await
    };
    match timeout(settings.timeout, exchange).await {
        Ok(answer) => answer.is_ok(),
        Err(_) => matches!(socket.take_error(), Ok(None)),
    }
}

impl Health {
    /// A member that is not known yet is in service, so one pass confirms it.
    fn note(&mut self, has_passed: bool, rise: u8, fall: u8) {
        self.streak = self.streak.saturating_add(1);
        let needed = match (self.result, has_passed) {
            (Some(false), true) => rise,
            (None | Some(true), false) => fall,
            _ => 0,
        };
        if self.streak >= needed {
            *self = Self { result: Some(has_passed), streak: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_results_in_a_row_change_a_verdict() {
        let mut health = Health { result: None, streak: 0 };
        let results = "-+--+---+-++".chars().map(|result| {
            health.note(result == '+', 2, 3);
            health.result.map_or('?', |is_up| if is_up { 'U' } else { 'D' })
        });
        assert_eq!(String::from_iter(results), "?UUUUUUDDDDU");
    }
}
