//! Prints matches, flows, groups and meters.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::print_action::list_text;
use super::value::{port_text, value_text};
use super::{FLOW_FLAGS, PROTOCOLS};
use crate::field::Format;
use crate::{EncodedFlow, Field, FieldMatch, Flow, FlowStats, Group, GroupKind, Match, Meter};

/// Fields in the order that they print, as inclusive runs of [`Field`].
const BEFORE_PROTOCOL: &[(Field, Field)] =
    &[(Field::PktMark, Field::DpHash), (Field::ConjId, Field::ConjId), (Field::CtState, Field::CtTpDst)];
const BEFORE_VLAN: &[(Field, Field)] = &[
    (Field::Reg0, Field::Reg15),
    (Field::TunId, Field::TunIpv6Dst),
    (Field::Metadata, Field::Metadata),
    (Field::InPort, Field::InPort),
];
const AFTER_VLAN: &[(Field, Field)] = &[
    (Field::EthSrc, Field::EthType),
    (Field::Ipv4Src, Field::Ipv6Dst),
    (Field::ArpSpa, Field::ArpTpa),
    (Field::ArpOp, Field::ArpOp),
    (Field::IpProto, Field::IpProto),
    (Field::ArpSha, Field::ArpTha),
    (Field::IpDscp, Field::NwTtl),
    (Field::IpFrag, Field::IpFrag),
    (Field::TcpSrc, Field::NdTll),
];

/// Matches print with the names of OpenFlow 1.0, and with their own style of number.
fn entry_text(entry: FieldMatch) -> String {
    let FieldMatch { field, value, mask } = entry;
    let name = match field {
        Field::EthType => return format!("dl_type={value:#06x}"),
        Field::IpDscp => return format!("nw_tos={}", value << 2),
        Field::CtZone => return format!("ct_zone={value}"),
        Field::EthSrc => "dl_src",
        Field::EthDst => "dl_dst",
        Field::Ipv4Src => "nw_src",
        Field::Ipv4Dst => "nw_dst",
        Field::IpFrag => "nw_frag",
        Field::TcpSrc | Field::UdpSrc | Field::SctpSrc => "tp_src",
        Field::TcpDst | Field::UdpDst | Field::SctpDst => "tp_dst",
        Field::Icmpv6Type => "icmp_type",
        Field::Icmpv6Code => "icmp_code",
        _ => field.name(),
    };
    match field.spec().format {
        Format::Decimal if !entry.is_exact() => format!("{name}={value:#x}/{mask:#x}"),
        _ => format!("{name}={}", value_text(entry)),
    }
}

fn vlan_text(FieldMatch { value, mask, .. }: FieldMatch) -> String {
    let (id, priority) = (value & 0xfff, value >> 13);
    match (mask, value & 0x1000 != 0) {
        (0x1fff, true) => format!("dl_vlan={id}"),
        (0xf000, true) => format!("dl_vlan_pcp={priority}"),
        (0xffff, true) => format!("dl_vlan={id},dl_vlan_pcp={priority}"),
        _ => format!("vlan_tci={value:#06x}/{mask:#06x}"),
    }
}

impl Display for Match {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let protocol = PROTOCOLS.iter().find(|&&(_, ethertype, number)| {
            self.get(Field::EthType) == Some(ethertype)
                && (number.is_none() || number == self.get(Field::IpProto))
        });
        let implied = |field| match field {
            Field::EthType => protocol.is_some(),
            Field::IpProto => protocol.is_some_and(|protocol| protocol.2.is_some()),
            _ => false,
        };
        let fields = |runs: &'static [(Field, Field)]| {
            runs.iter()
                .flat_map(|&(first, last)| {
                    self.entries().iter().filter(move |entry| (first..=last).contains(&entry.field))
                })
                .filter(|entry| !implied(entry.field))
                .map(|&entry| entry_text(entry))
        };
        let parts: Vec<String> = fields(BEFORE_PROTOCOL)
            .chain(protocol.map(|protocol| protocol.0.into()))
            .chain(fields(BEFORE_VLAN))
            .chain(self.entry(Field::VlanTci).map(vlan_text))
            .chain(fields(AFTER_VLAN))
            .chain(self.unknown().iter().map(|entry| format!("unknown_field={}", hex::encode(entry))))
            .collect();
        f.write_str(&parts.join(","))
    }
}

/// What follows the cookie, the table and the counters.
fn write_rest(flow: &Flow, f: &mut Formatter) -> fmt::Result {
    for (name, seconds) in [("idle_timeout", flow.idle_timeout), ("hard_timeout", flow.hard_timeout)] {
        if seconds != 0 {
            write!(f, "{name}={seconds}, ")?;
        }
    }
    for (bit, name) in FLOW_FLAGS.iter().enumerate() {
        if flow.flags >> bit & 1 != 0 {
            write!(f, "{name} ")?;
        }
    }
    match (flow.priority, flow.matches.to_string().as_str()) {
        (Flow::DEFAULT_PRIORITY, "") => {}
        (Flow::DEFAULT_PRIORITY, matches) => write!(f, "{matches} ")?,
        (priority, "") => write!(f, "priority={priority} ")?,
        (priority, matches) => write!(f, "priority={priority},{matches} ")?,
    }
    let steps = (flow.meter.iter().map(|id| format!("meter:{id}")))
        .chain(flow.actions.iter().map(ToString::to_string))
        .chain(
            flow.unknown_instructions
                .iter()
                .map(|bytes| format!("unknown_instruction:{}", hex::encode(bytes))),
        )
        .chain(flow.goto.map(|table| format!("goto_table:{table}")));
    write!(f, "actions={}", list_text(steps))
}

/// A line of `dump-flows --no-stats`, without its leading space.
impl Display for Flow {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.cookie != 0 {
            write!(f, "cookie={:#x}, ", self.cookie)?;
        }
        if self.table != 0 {
            write!(f, "table={}, ", self.table)?;
        }
        write_rest(self, f)
    }
}

impl Display for EncodedFlow {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.decode().fmt(f)
    }
}

pub fn duration_text(duration: Duration) -> String {
    match (duration.as_secs(), duration.subsec_nanos()) {
        (seconds, 0) => seconds.to_string(),
        (seconds, nanos) if nanos % 1_000_000 == 0 => format!("{seconds}.{:03}", duration.subsec_millis()),
        (seconds, nanos) => format!("{seconds}.{nanos:09}").trim_end_matches('0').into(),
    }
}

/// A line of `dump-flows`, without its leading space.
impl Display for FlowStats {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let flow = self.flow.decode();
        write!(
            f,
            "cookie={:#x}, duration={}s, table={}, ",
            flow.cookie,
            duration_text(self.duration),
            flow.table
        )?;
        for (name, count) in [("n_packets", self.packets), ("n_bytes", self.bytes)] {
            match count {
                u64::MAX => write!(f, "{name}=?, ")?,
                _ => write!(f, "{name}={count}, ")?,
            }
        }
        write_rest(&flow, f)
    }
}

/// A line of `dump-groups`, without its leading space.
impl Display for Group {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "group_id={},type={}", self.id, self.kind)?;
        for bucket in &self.buckets {
            f.write_str(",bucket=")?;
            if bucket.weight != u16::from(self.kind == GroupKind::Select) {
                write!(f, "weight:{},", bucket.weight)?;
            }
            if let Some(port) = bucket.watch_port {
                write!(f, "watch_port:{},", port_text(port))?;
            }
            if let Some(group) = bucket.watch_group {
                write!(f, "watch_group:{group},")?;
            }
            write!(f, "actions={}", list_text(&bucket.actions))?;
        }
        Ok(())
    }
}

/// An entry of `dump-meters`, which has a line for each band.
impl Display for Meter {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (burst, stats) = (if self.burst { "burst " } else { "" }, if self.stats { "stats " } else { "" });
        write!(f, "meter={} {} {burst}{stats}bands=", self.id, self.unit)?;
        for band in &self.bands {
            write!(f, "\ntype=drop rate={}", band.rate)?;
            if self.burst {
                write!(f, " burst_size={}", band.burst_size)?;
            }
        }
        Ok(())
    }
}
