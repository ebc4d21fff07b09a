//! Reads a datapath's counters and cached flows, and says who caused each flow.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use deuteron_protocol::SegmentId;
use deuteron_topology::{Id, Mac, Port, TunnelType};
use tokio::time::Instant;

use super::owners::Owners;

#[derive(Clone, Copy)]
pub struct Totals {
    pub time: Instant,
    pub flows: u64,
    pub misses: u64,
    /// Also counts the packets that only `ovs-vswitchd` can handle, and flows that are checked after a change.
    translations: u64,
}

impl Totals {
    /// From `dpctl/show`, and the counter `xlate_actions`.
    pub fn read(shown: &str, translations: &str, time: Instant) -> Option<Self> {
        let number = |label| between(shown, label, &[' ', '\n'])?.parse().ok();
        let translations = translations.trim().parse().ok()?;
        Some(Self { time, flows: number("flows: ")?, misses: number("missed:")?, translations })
    }

    pub fn rate_since(self, before: Self) -> f64 {
        let (misses, translations) = (
            self.misses.saturating_sub(before.misses),
            self.translations.saturating_sub(before.translations),
        );
        misses.max(translations) as f64 / (self.time - before.time).as_secs_f64()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Sent(Id<Port>),
    Received(Id<Port>),
    /// IP for a group address, from another node or a provider network.
    Flooded(SegmentId),
}

pub struct Flow {
    pub cause: Option<Cause>,
    /// A hash of the MACs and the VLAN that it matches.
    pub addresses: u64,
    /// A hash too.
    pub ethertype: u64,
    /// The packets that it has sent to `ovs-vswitchd`.
    pub slow_packets: u64,
}

/// From `dpctl/dump-flows --names`, by a hash of the match. A flow is the sender's if that is a guest of this
/// node. Otherwise it is the receiver's, unless it is for established connections.
pub fn flows(dump: &str, owners: &Owners) -> HashMap<u64, Flow> {
    let lines = || dump.lines().filter_map(|line| line.split_once(", packets:"));
    let passes = lines().flat_map(|(_, actions)| passes(actions));
    let receivers: HashMap<_, _> =
        passes.filter_map(|(pass, zone)| Some((pass, *owners.by_zone.get(&zone)?))).collect();
    let flow = |(matches, rest): (&str, &str)| {
        let value = |field| between(matches, field, &[')']);
        let sender = value("in_port(").and_then(|name| owners.by_name.get(name.trim_matches('"')));
        let received = || match value("recirc_id(")? {
            "0" => arrival(matches, owners),
            _ if value("ct_state(").is_some_and(|it| it.contains("-new") || it.contains("+rpl")) => None,
            pass => receivers.get(pass).map(|&port| Cause::Received(port)),
        };
        let packets = rest.split(',').next().and_then(|count| count.parse().ok());
        let flow = Flow {
            cause: sender.map(|&port| Cause::Sent(port)).or_else(received),
            addresses: hash((value(",eth("), value(",vlan("))),
            ethertype: hash(matches.rsplit("eth_type(").next().and_then(|rest| rest.split(')').next())),
            slow_packets: packets.filter(|_| rest.contains("slow_path(")).unwrap_or(0),
        };
        (hash(matches), flow)
    };
    lines().map(flow).collect()
}

/// The id of each pass that follows conntrack, with the zone.
fn passes(actions: &str) -> impl Iterator<Item = (&str, u16)> {
    let parts = || actions.split("),recirc(");
    parts().zip(parts().skip(1)).filter_map(|(before, after)| {
        let (_, ct) = before.rsplit_once("zone=").filter(|(_, ct)| !ct.contains("hash("))?;
        Some((after.split(')').next()?, ct.split(',').next()?.parse().ok()?))
    })
}

/// Any project may give a port any MAC, so only the segment tells whose this one is.
fn arrival(matches: &str, owners: &Owners) -> Option<Cause> {
    let value = |field| between(matches, field, &[',', ')']);
    let segment = match (value("tun_id=0x"), value("vlan(vid=")) {
        (Some(id), _) => {
            SegmentId::Tunnel(tunnel_type(value("in_port(")?), u32::from_str_radix(id, 16).ok()?)
        }
        (None, Some(id)) => SegmentId::Vlan(id.parse().ok()?),
        (None, None) => SegmentId::Flat,
    };
    let (_, destination) = between(matches, ",eth(", &[')'])?.split_once("dst=")?;
    let mac: Mac = destination.split('/').next()?.parse().ok()?;
    if mac.is_multicast() {
        let is_filtered =
            (matches.contains(",ipv4(") || matches.contains(",ipv6(")) && !matches.contains(",nd(");
        return is_filtered.then_some(Cause::Flooded(segment));
    }
    owners.by_destination.get(&(segment, mac)).map(|&port| Cause::Received(port))
}

/// From the name of the datapath's port.
fn tunnel_type(port: &str) -> TunnelType {
    match port.split('_').next() {
        Some("vxlan") => TunnelType::Vxlan,
        Some("genev") => TunnelType::Geneve,
        _ => TunnelType::Gre,
    }
}

fn between<'a>(text: &'a str, start: &str, ends: &[char]) -> Option<&'a str> {
    text.split_once(start)?.1.split(ends).next()
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
