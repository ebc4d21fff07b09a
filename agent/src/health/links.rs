//! The state of each uplink and of each guest's interface.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;

use anyhow::Result;
use deuteron_protocol::health::{GuestInterface, LinkState, UplinkHealth};
use deuteron_topology::{Id, Port};
use futures_util::TryStreamExt;
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use tokio::time::{Instant, sleep};

use super::INTERVAL;
use super::counters::{Counters, History};
use crate::Settings;
use crate::linux::netdev::{has_address, link_with_address, netlink};
use crate::state::Shared;
use crate::wiring::Plug;

/// On a crowded node a round is long, and a pause of this many times its length follows.
const PAUSE_FACTOR: u32 = 20;

/// By the links' names.
type States = HashMap<String, LinkState>;
type Mtus = HashMap<String, u16>;

pub async fn watch(settings: &Settings, shared: &Shared) -> Infallible {
    let (mut histories, mut suspects, mut logged) = (BTreeMap::new(), Vec::new(), None);
    let mut last_mtus = BTreeMap::new();
    loop {
        let start = Instant::now();
        // Taken first, so that it names no device that is newer than the kernel's list.
        let plugs = shared.wiring.borrow().plugs.clone();
        let kernel = read_links(&mut histories).await;
        let problem = kernel.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
            tracing::warn!(
                "cannot read the links' counters: {problem}; the doctor sees only what OVSDB says"
            );
        }
        logged = problem;
        let (kernel, link_mtus) = kernel.ok().unzip();
        let state = |plug: &Plug| match kernel.as_ref().filter(|_| plug.is_device) {
            Some(kernel) if plug.state != LinkState::Missing => {
                kernel.get(&plug.name).copied().unwrap_or(LinkState::Missing)
            }
            _ => plug.state,
        };
        let uplinks = uplinks(settings, &plugs, kernel.as_ref(), state);
        let faulty = plugs.iter().filter_map(|plug| {
            let (port, state) = (plug.port?, state(plug));
            let interface =
                || GuestInterface { name: plug.name.clone(), bridge: plug.bridge.clone(), port, state };
            (state != LinkState::Up || plug.bridge != settings.integration_bridge).then(interface)
        });
        // Every interface is faulty for a moment as its guest starts or stops.
        let earlier = std::mem::replace(&mut suspects, faulty.collect());
        let is_lasting = |it: &&GuestInterface| {
            earlier.binary_search_by_key(&&it.name, |it: &GuestInterface| &it.name).is_ok()
        };
        let interfaces = suspects.iter().filter(is_lasting).cloned().collect();
        let earlier = std::mem::replace(&mut last_mtus, guests_mtus(&plugs, &link_mtus.unwrap_or_default()));
        let mut mtus = Vec::from_iter(
            last_mtus.iter().filter_map(|(&port, &mtu)| Some((mtu.max(*earlier.get(&port)?), port))),
        );
        mtus.sort_unstable();
        let unrouted = settings.bridge_mappings.iter().filter(|&(physnet, bridge)| {
            uplinks.iter().all(|it| it.physnet.as_ref() != Some(physnet))
                && has_address(bridge) == Some(false)
        });
        let unrouted = unrouted.map(|(physnet, _)| physnet.clone()).collect();
        shared.set_health(|health| {
            (health.mtus, health.unrouted_physnets) = (mtus, unrouted);
            (health.uplinks, health.interfaces, health.unlisted_interfaces) = (uplinks, interfaces, 0);
        });
        sleep((start.elapsed() * PAUSE_FACTOR).clamp(INTERVAL, INTERVAL * 10)).await;
    }
}

/// A port with several devices has the largest.
fn guests_mtus(plugs: &[Plug], links: &Mtus) -> BTreeMap<Id<Port>, u16> {
    let devices = plugs.iter().filter(|plug| plug.is_device);
    let mut mtus = BTreeMap::new();
    for (port, &mtu) in devices.filter_map(|plug| plug.port.zip(links.get(&plug.name))) {
        mtus.entry(port).and_modify(|known| *known = mtu.max(*known)).or_insert(mtu);
    }
    mtus
}

fn uplinks(
    settings: &Settings,
    plugs: &[Plug],
    kernel: Option<&States>,
    state: impl Fn(&Plug) -> LinkState,
) -> Vec<UplinkHealth> {
    let of_bridge = |bridge: &str, physnet: Option<&String>| {
        let members = plugs.iter().filter(|plug| plug.may_be_uplink && plug.bridge == bridge);
        Vec::from_iter(members.map(|plug| UplinkHealth {
            name: plug.name.clone(),
            physnet: physnet.cloned(),
            state: state(plug),
        }))
    };
    let mut uplinks = Vec::new();
    if let Some(name) = settings.tunnels.as_ref().and_then(|tunnels| link_with_address(tunnels.local_ip)) {
        uplinks = of_bridge(&name, None);
        // A bridge's own interface has a carrier whatever its cables do.
        let own = kernel.and_then(|kernel| kernel.get(&name).copied());
        if let Some(state) = own.filter(|&state| uplinks.is_empty() || state == LinkState::Down) {
            uplinks = vec![UplinkHealth { name, physnet: None, state }];
        }
    }
    uplinks.extend(
        settings.bridge_mappings.iter().flat_map(|(physnet, bridge)| of_bridge(bridge, Some(physnet))),
    );
    // A busy uplink drops frames, and so does one that is tried with too large a probe.
    for uplink in uplinks.iter_mut().filter(|it| matches!(it.state, LinkState::Dropping | LinkState::Unread))
    {
        uplink.state = LinkState::Up;
    }
    uplinks
}

/// `histories` are by the links' indexes.
async fn read_links(histories: &mut BTreeMap<u32, History>) -> Result<(States, Mtus)> {
    let links: Vec<LinkMessage> = netlink()?.link().get().execute().try_collect().await?;
    let (now, mut earlier, mut states) = (Instant::now(), std::mem::take(histories), States::new());
    let mut mtus = Mtus::new();
    for link in links {
        let (mut name, mut mtu, mut counters) = (String::new(), u16::MAX, Counters::default());
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(text) => name = text,
                LinkAttribute::Mtu(bytes) => mtu = bytes.try_into().unwrap_or(u16::MAX),
                LinkAttribute::Stats64(it) => {
                    let errors = it.rx_errors.saturating_add(it.tx_errors);
                    counters = Counters {
                        sent: it.tx_packets,
                        received: it.rx_packets,
                        dropped: it.tx_dropped,
                        errors,
                    };
                }
                _ => {}
            }
        }
        // What a link drops while it is down is not held against it afterwards.
        let state = if !link.header.flags.contains(LinkFlags::Up) {
            LinkState::Down
        } else if !link.header.flags.contains(LinkFlags::LowerUp) {
            LinkState::NoCarrier
        } else {
            let history = earlier.remove(&link.header.index).unwrap_or(History::starting_at(counters, now));
            histories.entry(link.header.index).or_insert(history).read(counters, now)
        };
        mtus.insert(name.clone(), mtu);
        states.insert(name, state);
    }
    Ok((states, mtus))
}
