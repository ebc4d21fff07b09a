//! Reads a datapath's counters and cached flows, and says which guest caused what.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use deuteron_topology::{Direction, Id, Metered, Port};
use tokio::time::Instant;

/// A guest may hold the flows that it may cause in this many seconds.
const SECONDS_OF_FLOWS: u64 = 20;
/// It may cause those of this many seconds at once.
const SECONDS_OF_BURST: f64 = 2.0;

pub fn max_flows(limit: u32) -> u64 {
    u64::from(limit) * SECONDS_OF_FLOWS
}

#[derive(Clone, Copy)]
pub struct Totals {
    pub time: Instant,
    pub flows: u64,
    misses: u64,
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

/// The port of each guest's interface, by the interface's name and by the conntrack zones of its ports.
pub struct Guests<'a> {
    pub by_name: HashMap<&'a str, Id<Port>>,
    pub by_zone: HashMap<u16, Id<Port>>,
}

type Cause = (Id<Port>, Direction);

struct Flow {
    cause: Option<Cause>,
    /// A hash of the MACs that it matches.
    macs: u64,
    /// The packets that it has sent to `ovs-vswitchd`.
    slow_packets: u64,
}

pub struct Census {
    pub totals: Totals,
    /// By a hash of the match.
    flows: HashMap<u64, Flow>,
    /// The upcalls that each guest has lately caused beyond its share.
    debts: BTreeMap<Cause, f64>,
}

#[derive(Default)]
struct Usage {
    flows: u64,
    new_flows: u64,
    slow_packets: u64,
    macs: HashSet<u64>,
}

impl Census {
    /// From `dpctl/dump-flows --names`. A flow is the sender's if that is a guest of this node. Otherwise it
    /// is the receiver's, if its rules have judged a new connection.
    pub fn take(dump: &str, totals: Totals, guests: &Guests) -> Self {
        let lines = || dump.lines().filter_map(|line| line.split_once(", packets:"));
        let mut receivers = HashMap::new();
        for after in lines().flat_map(|(_, rest)| rest.split("ct(zone=").skip(1)) {
            let Some((zone, pass)) = after.split_once("),recirc(") else { continue };
            let port = zone.parse::<u16>().ok().and_then(|zone| guests.by_zone.get(&zone));
            receivers.extend(pass.split(')').next().zip(port.copied()));
        }
        let flow = |(matches, rest): (&str, &str)| {
            let value = |field| between(matches, field, &[')']);
            let sender = value("in_port(").and_then(|name| guests.by_name.get(name.trim_matches('"')));
            let receiver = value("recirc_id(").and_then(|pass| receivers.get(pass));
            let is_new =
                value("ct_state(").is_some_and(|state| !state.contains("-new") && !state.contains("+rpl"));
            let cause = sender.map(|&port| (port, Direction::Egress));
            let cause = cause.or(receiver.filter(|_| is_new).map(|&port| (port, Direction::Ingress)));
            let packets = rest.split(',').next().and_then(|count| count.parse().ok());
            let slow_packets = packets.filter(|_| rest.contains("slow_path(")).unwrap_or(0);
            (hash(matches), Flow { cause, macs: hash(value(",eth(")), slow_packets })
        };
        Self { totals, flows: lines().map(flow).collect(), debts: BTreeMap::new() }
    }

    /// The guests that hold too many flows, or have caused more than `limit` upcalls a second since `before`.
    pub fn excesses(&mut self, before: Option<&Self>, limit: u32) -> Vec<(Id<Port>, Metered)> {
        let (mut usages, mut new_flows) = (BTreeMap::<_, Usage>::new(), 0);
        for (id, flow) in &self.flows {
            let earlier = before.map_or(Some(flow), |before| before.flows.get(id));
            new_flows += u64::from(earlier.is_none());
            let Some(cause) = flow.cause else { continue };
            let usage = usages.entry(cause).or_default();
            usage.flows += 1;
            usage.new_flows += u64::from(earlier.is_none());
            usage.slow_packets += flow.slow_packets.saturating_sub(earlier.map_or(0, |it| it.slow_packets));
            usage.macs.insert(flow.macs);
        }
        let since = before.map_or(self.totals, |before| before.totals);
        let allowed = f64::from(limit) * (self.totals.time - since.time).as_secs_f64();
        // A switch that is overloaded caches only some of its misses, so the new flows are taken as a sample.
        let misses_a_flow = self.totals.misses.saturating_sub(since.misses) as f64 / new_flows.max(1) as f64;

        let mut excesses = Vec::new();
        for (cause @ (port, direction), usage) in usages {
            let is_sample = usage.new_flows > u64::from(limit / 4);
            let misses = usage.new_flows as f64 * if is_sample { misses_a_flow } else { 1.0 };
            let owed = before.and_then(|before| before.debts.get(&cause)).unwrap_or(&0.0);
            let debt = (owed + misses + usage.slow_packets as f64 - allowed).max(0.0);
            if debt <= f64::from(limit) * SECONDS_OF_BURST && usage.flows <= max_flows(limit) {
                self.debts.insert(cause, debt);
                continue;
            }
            let metered = match direction {
                Direction::Ingress => Metered::UnmatchedReceived,
                // Conntrack does not see MACs, so one connection can have any number of them.
                Direction::Egress if usage.macs.len() as u64 > max_flows(limit) / 4 => Metered::AllSent,
                Direction::Egress => Metered::NewSent,
            };
            excesses.push((port, metered));
        }
        excesses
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LIMIT: u32 = 100;
    const FROM_TUNNEL: &str = "recirc_id(0),in_port(vxlan_sys_4789),eth(dst=fa:16:3e:00:00:01), packets:9, bytes:0, \
                               used:never, actions:ct(zone=7),recirc(0x2a)\n";

    /// What is metered once `count` flows have come in a second.
    fn after(count: u64, line: impl Fn(u64) -> String) -> Vec<Metered> {
        let (port, start) = (Id::random(), Instant::now());
        let guests = Guests { by_name: [("tap1", port)].into(), by_zone: [(7, port)].into() };
        let census = |count, seconds| {
            let shown =
                format!("netdev@ovs-netdev:\n  lookups: hit:5 missed:{count} lost:0\n  flows: {count}\n");
            let totals = Totals::read(&shown, "0\n", start + Duration::from_secs(seconds)).unwrap();
            Census::take(
                &(FROM_TUNNEL.to_owned() + &String::from_iter((0..count).map(&line))),
                totals,
                &guests,
            )
        };
        census(count, 1)
            .excesses(Some(&census(0, 0)), LIMIT)
            .into_iter()
            .map(|(_, metered)| metered)
            .collect()
    }

    fn dropping(matches: String) -> String {
        format!("{matches}, packets:0, bytes:0, used:never, actions:drop\n")
    }

    #[test]
    fn what_is_metered_follows_from_what_varies() {
        let scan = |n| dropping(format!("recirc_id(0),in_port(tap1),eth(),ipv4(dst=10.0.0.{n})"));
        assert_eq!(after(300, scan), []);
        assert_eq!(after(301, scan), [Metered::NewSent]);
        let macs = |n| dropping(format!("recirc_id(0),in_port(tap1),eth(src=02:00:00:00:00:{n:02x})"));
        assert_eq!(after(600, macs), [Metered::AllSent]);
        let received = |state: &'static str| {
            move |n| {
                dropping(format!("recirc_id(0x2a),in_port(vxlan_sys_4789),ct_state({state}),ct_tuple4({n})"))
            }
        };
        assert_eq!(after(600, received("+new-rpl+trk")), [Metered::UnmatchedReceived]);
        assert_eq!(after(600, received("-new-rpl+trk")), []);
    }

    #[test]
    fn one_flow_counts_for_each_packet_that_it_sends_up() {
        let flow = |actions: &'static str| {
            move |_| {
                format!("recirc_id(0),in_port(tap1), packets:500, bytes:0, used:0.1s, actions:{actions}\n")
            }
        };
        assert_eq!(after(1, flow("userspace(pid=0,slow_path(action))")), [Metered::NewSent]);
        assert_eq!(after(1, flow("tap2")), []);
    }
}
