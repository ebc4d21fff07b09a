//! Compares two dumps of a datapath, and says who has caused more than their share.

use std::collections::{BTreeMap, HashMap, HashSet};

use deuteron_protocol::ThrottleKind;
use deuteron_topology::{Id, Port};

use super::dump::{self, Cause, Flow, Totals};
use super::owners::{Owner, Owners};

/// The upcalls of this many seconds may come at once.
const SECONDS_OF_BURST: f64 = 2.0;
/// A guest whose new connections are metered stays within this many times its allowance.
const SEVERE_FACTOR: f64 = 4.0;
/// The datapath caches a flow for each, ahead of any meter. Real networks have a few dozen.
const MAX_ETHERTYPES: usize = 256;

#[derive(Clone, Copy)]
pub struct Allowance {
    /// A second.
    pub upcalls: u32,
    pub flows: u64,
}

impl Allowance {
    pub fn of_guest(limit: u32) -> Self {
        Self { upcalls: limit, flows: u64::from(limit) * 20 }
    }

    /// By default, its flows are half of those that Open vSwitch caches.
    pub fn of_project(limit: u32) -> Self {
        Self { upcalls: limit.saturating_mul(5), flows: u64::from(limit) * 50 }
    }

    /// A gateway stands for many guests.
    pub fn of(owner: &Owner, limit: u32) -> Self {
        if owner.is_gateway { Self::of_project(limit) } else { Self::of_guest(limit) }
    }
}

#[derive(Clone, Copy)]
pub struct Excess {
    pub port: Id<Port>,
    pub metered: ThrottleKind,
    /// It is more than metered new connections can cause.
    pub is_severe: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Cause(Cause),
    Project(String),
}

pub struct Snapshot {
    pub totals: Totals,
    flows: HashMap<u64, Flow>,
    /// The upcalls that each has lately caused beyond its allowance.
    overruns: BTreeMap<Account, f64>,
}

#[derive(Default)]
struct Usage {
    flows: u64,
    upcalls: f64,
    addresses: HashSet<u64>,
    ethertypes: HashSet<u64>,
}

impl Snapshot {
    pub fn take(dump: &str, totals: Totals, owners: &Owners) -> Self {
        Self { totals, flows: dump::flows(dump, owners), overruns: BTreeMap::new() }
    }

    /// Those that hold too many flows, or have caused too many upcalls since `before`. `limit` is a guest's.
    pub fn excesses(&mut self, before: Option<&Self>, limit: u32, owners: &Owners) -> Vec<Excess> {
        let seconds = before.map_or(0.0, |before| (self.totals.time - before.totals.time).as_secs_f64());
        let usages = self.usages(before, limit);
        let mut is_over = |account: Account, upcalls: f64, flows: u64, allowance: Allowance| {
            let carried = before.and_then(|before| before.overruns.get(&account)).unwrap_or(&0.0);
            let overrun = (carried + upcalls - f64::from(allowance.upcalls) * seconds).max(0.0);
            let is_over =
                overrun > f64::from(allowance.upcalls) * SECONDS_OF_BURST || flows > allowance.flows;
            self.overruns.extend((!is_over).then_some((account, overrun)));
            is_over
        };
        let (mut over, mut projects) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (&cause, usage) in &usages {
            let owner = match cause {
                Cause::Sent(port) | Cause::Received(port) => owners.all.get(&port),
                Cause::Flooded(_) => None,
            };
            let allowance = owner.map_or(Allowance::of_guest(limit), |owner| Allowance::of(owner, limit));
            if is_over(Account::Cause(cause), usage.upcalls, usage.flows, allowance) {
                over.push((cause, usage));
            } else if let Some(owner) = owner {
                projects.entry(&owner.project).or_default().push((cause, usage));
            }
        }
        for (project, own) in projects {
            let upcalls = own.iter().map(|(_, usage)| usage.upcalls).sum();
            let flows = own.iter().map(|(_, usage)| usage.flows).sum();
            if is_over(Account::Project(project.clone()), upcalls, flows, Allowance::of_project(limit)) {
                // Those with at least half of the average part.
                let parts = 2 * own.len() as u64;
                over.extend(
                    own.into_iter()
                        .filter(|(_, it)| it.upcalls * parts as f64 > upcalls || it.flows * parts > flows),
                );
            }
        }
        over.into_iter().flat_map(|(cause, usage)| usage.excesses(cause, limit, seconds, owners)).collect()
    }

    fn usages(&self, before: Option<&Self>, limit: u32) -> BTreeMap<Cause, Usage> {
        let (mut usages, mut new_flows) = (BTreeMap::<_, Usage>::new(), BTreeMap::<_, u32>::new());
        for (id, flow) in &self.flows {
            let earlier = before.map_or(Some(flow), |before| before.flows.get(id));
            *new_flows.entry(flow.cause).or_default() += u32::from(earlier.is_none());
            let Some(cause) = flow.cause else { continue };
            let usage = usages.entry(cause).or_default();
            usage.flows += 1;
            usage.upcalls += flow.slow_packets.saturating_sub(earlier.map_or(0, |it| it.slow_packets)) as f64;
            usage.addresses.insert(flow.addresses);
            usage.ethertypes.insert(flow.ethertype);
        }
        // A switch that is overloaded caches only some of its misses, so the new flows are taken as a sample.
        let misses = before.map_or(0, |before| self.totals.misses.saturating_sub(before.totals.misses));
        let misses_per_flow = misses as f64 / f64::from(new_flows.values().sum::<u32>().max(1));
        for (&cause, usage) in &mut usages {
            let new = new_flows[&Some(cause)];
            usage.upcalls += f64::from(new) * if new > limit / 4 { misses_per_flow } else { 1.0 };
        }
        usages
    }
}

impl Usage {
    /// What to meter follows from what varies.
    fn excesses(&self, cause: Cause, limit: u32, seconds: f64, owners: &Owners) -> Vec<Excess> {
        let allowance = Allowance::of_guest(limit);
        let is_severe = self.upcalls > f64::from(allowance.upcalls) * seconds * SEVERE_FACTOR
            || self.flows as f64 > allowance.flows as f64 * SEVERE_FACTOR / 2.0;
        let (ports, metered) = match &cause {
            Cause::Flooded(segment) => {
                (owners.stateless.get(segment).map_or(&[][..], Vec::as_slice), ThrottleKind::Floods)
            }
            Cause::Received(port) => (std::slice::from_ref(port), ThrottleKind::UnmatchedReceived),
            Cause::Sent(port) if self.ethertypes.len() > MAX_ETHERTYPES => {
                (std::slice::from_ref(port), ThrottleKind::Suspended)
            }
            // Conntrack does not see MACs, so one connection can have any number of them.
            Cause::Sent(port) if self.addresses.len() as u64 > allowance.flows / 4 => {
                (std::slice::from_ref(port), ThrottleKind::AllSent)
            }
            Cause::Sent(port) => (std::slice::from_ref(port), ThrottleKind::NewSent),
        };
        ports.iter().map(|&port| Excess { port, metered, is_severe }).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use deuteron_protocol::SegmentId;
    use deuteron_topology::TunnelType;
    use tokio::time::Instant;

    use super::*;

    const LIMIT: u32 = 100;
    const GUESTS: u128 = 20;
    const GATEWAY: u128 = 99;
    const PASSES: &str = "\
        recirc_id(0),in_port(vxlan_sys_4789), packets:9, bytes:0, used:never, actions:ct(zone=7),recirc(0x2a)\n\
        recirc_id(0),in_port(eth1), packets:9, bytes:0, used:never, actions:clone(ct(commit,zone=8,nat(dst=10.0.0.1)),recirc(0x2b))\n\
        recirc_id(0),in_port(eth2), packets:9, bytes:0, used:never, actions:ct(commit,zone=7),meter(0),hash(l4(0)),recirc(0x2c)\n";

    fn port(number: u128) -> Id<Port> {
        Id::new(uuid::Uuid::from_u128(number))
    }

    /// All in one project. Port 1 has zone 7, port 2 is stateless, and the gateway has zone 8.
    fn owners() -> Owners {
        let owner = |number| (port(number), Owner { project: "p".into(), is_gateway: number == GATEWAY });
        Owners {
            by_name: (0..GUESTS).map(|number| (format!("tap{number}"), port(number))).collect(),
            by_zone: [(7, port(1)), (8, port(GATEWAY))].into(),
            by_destination: [(
                (SegmentId::Tunnel(TunnelType::Vxlan, 0x65), "fa:16:3e:00:00:02".parse().unwrap()),
                port(2),
            )]
            .into(),
            stateless: [(SegmentId::Vlan(5), vec![port(2)])].into(),
            all: (0..GUESTS).chain([GATEWAY]).map(owner).collect(),
        }
    }

    /// Which ports have what metered, once `count` flows have come in a second.
    fn after(count: u64, line: impl Fn(u64) -> String) -> Vec<(u128, ThrottleKind)> {
        let (owners, start) = (owners(), Instant::now());
        let snapshot = |count, seconds| {
            let shown =
                format!("netdev@ovs-netdev:\n  lookups: hit:5 missed:{count} lost:0\n  flows: {count}\n");
            let totals = Totals::read(&shown, "0\n", start + Duration::from_secs(seconds)).unwrap();
            Snapshot::take(&(PASSES.to_owned() + &String::from_iter((0..count).map(&line))), totals, &owners)
        };
        let excesses = snapshot(count, 1).excesses(Some(&snapshot(0, 0)), LIMIT, &owners);
        excesses.into_iter().map(|it| (it.port.uuid().as_u128(), it.metered)).collect()
    }

    fn dropping(matches: String) -> String {
        format!("{matches}, packets:0, bytes:0, used:never, actions:drop\n")
    }

    #[test]
    fn what_is_metered_follows_from_what_varies() {
        let scan =
            |n| dropping(format!("recirc_id(0),in_port(tap1),eth(),eth_type(0x0800),ipv4(dst=10.0.0.{n})"));
        assert_eq!(after(300, scan), []);
        assert_eq!(after(301, scan), [(1, ThrottleKind::NewSent)]);
        let macs = |n| {
            dropping(format!("recirc_id(0),in_port(tap1),eth(src=02:00:00:00:00:{n:02x}),eth_type(0x0800)"))
        };
        assert_eq!(after(600, macs), [(1, ThrottleKind::AllSent)]);
        let types = |n| {
            dropping(format!(
                "recirc_id(0),in_port(tap1),eth(),eth_type(0x8100),vlan(vid=1),encap(eth_type({n:#x}))"
            ))
        };
        assert_eq!(after(600, types), [(1, ThrottleKind::Suspended)]);
    }

    #[test]
    fn what_comes_from_elsewhere_counts_for_its_receiver() {
        let tracked = |pass: &'static str, state: &'static str| {
            move |n| {
                dropping(format!(
                    "recirc_id({pass}),in_port(vxlan_sys_4789),ct_state({state}),ct_tuple4({n})"
                ))
            }
        };
        assert_eq!(after(600, tracked("0x2a", "+new-rpl+trk")), [(1, ThrottleKind::UnmatchedReceived)]);
        assert_eq!(after(600, tracked("0x2a", "-new-rpl+trk")), []);
        assert_eq!(after(600, tracked("0x2c", "+new+trk")), []);
        assert_eq!(after(1500, tracked("0x2b", "-inv+trk")), []);
        assert_eq!(after(1600, tracked("0x2b", "-inv+trk")), [(GATEWAY, ThrottleKind::UnmatchedReceived)]);

        let tunnelled = |id: u32| {
            move |n| {
                let frame = format!("eth(dst=fa:16:3e:00:00:02),eth_type(0x0800),ipv4(src=10.0.0.{n})");
                dropping(format!(
                    "tunnel(tun_id={id:#x},src=192.0.2.1),recirc_id(0),in_port(vxlan_sys_4789),{frame}"
                ))
            }
        };
        assert_eq!(after(600, tunnelled(0x65)), [(2, ThrottleKind::UnmatchedReceived)]);
        assert_eq!(after(600, tunnelled(0x66)), [], "another network's port has the same MAC");
        let flooded = |inner: &'static str| {
            move |n| {
                let frame =
                    "eth(src=02:00:00:00:00:01,dst=ff:ff:ff:ff:ff:ff),eth_type(0x8100),vlan(vid=5,pcp=0)";
                dropping(format!("recirc_id(0),in_port(eth1),{frame},encap({inner}=10.0.0.{n}))"))
            }
        };
        assert_eq!(after(600, flooded("eth_type(0x0800),ipv4(src")), [(2, ThrottleKind::Floods)]);
        assert_eq!(after(600, flooded("eth_type(0x0806),arp(tip")), []);
    }

    #[test]
    fn a_projects_guests_have_a_share_together() {
        let scans = |n| {
            let guest = if n == 0 { 19 } else { n % 10 };
            dropping(format!("recirc_id(0),in_port(tap{guest}),eth(),eth_type(0x0800),ipv4(dst=10.0.0.{n})"))
        };
        assert_eq!(after(1500, scans), []);
        assert_eq!(after(1600, scans), Vec::from_iter((0..10).map(|guest| (guest, ThrottleKind::NewSent))));
    }

    #[test]
    fn one_flow_counts_for_each_packet_that_it_sends_up() {
        let flow = |actions: &'static str| {
            move |_| {
                format!("recirc_id(0),in_port(tap1), packets:500, bytes:0, used:0.1s, actions:{actions}\n")
            }
        };
        assert_eq!(after(1, flow("userspace(pid=0,slow_path(action))")), [(1, ThrottleKind::NewSent)]);
        assert_eq!(after(1, flow("tap2")), []);
    }
}
