//! Prints the counters of ports, tables, groups and meters.

use std::fmt::{self, Display, Formatter};

use super::print_flow::duration_text;
use super::value::port_text;
use crate::{PortStats, TableStats, Usage};

/// An entry of `dump-ports`, on three lines.
impl Display for PortStats {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let counters = |named: &[(&str, u64)]| {
            let text = |&(name, count): &(&str, u64)| match count {
                u64::MAX => format!("{name}=?"),
                _ => format!("{name}={count}"),
            };
            named.iter().map(text).collect::<Vec<_>>().join(", ")
        };
        let [received, sent] = [counters(&self.received()), counters(&self.sent())];
        writeln!(f, "  port {:>2}: rx {received}", port_text(self.number))?;
        write!(f, "           tx {sent}\n           duration={}s", duration_text(self.duration))
    }
}

impl PortStats {
    /// The counters of one direction, under the names of `ovs-ofctl`.
    pub fn received(&self) -> [(&'static str, u64); 7] {
        [
            ("pkts", self.rx_packets),
            ("bytes", self.rx_bytes),
            ("drop", self.rx_dropped),
            ("errs", self.rx_errors),
            ("frame", self.rx_frame_errors),
            ("over", self.rx_overrun_errors),
            ("crc", self.rx_crc_errors),
        ]
    }

    pub fn sent(&self) -> [(&'static str, u64); 5] {
        [
            ("pkts", self.tx_packets),
            ("bytes", self.tx_bytes),
            ("drop", self.tx_dropped),
            ("errs", self.tx_errors),
            ("coll", self.collisions),
        ]
    }
}

/// An entry of `dump-tables`, on two lines.
impl Display for TableStats {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { table, flows, lookups, matches } = self;
        write!(f, "  table {table}:\n    active={flows}, lookup={lookups}, matched={matches}")
    }
}

impl Usage {
    /// A line of `dump-group-stats`, without its leading space.
    pub fn group_text(&self) -> String {
        let Self { id, flows, packets, bytes, duration, parts } = self;
        let bucket = |(index, (packets, bytes)): (usize, &(u64, u64))| {
            format!(",bucket{index}:packet_count={packets},byte_count={bytes}")
        };
        format!(
            "group_id={id},duration={}s,ref_count={flows},packet_count={packets},byte_count={bytes}{}",
            duration_text(*duration),
            parts.iter().enumerate().map(bucket).collect::<String>()
        )
    }

    /// An entry of `meter-stats`, which has a line for each band.
    pub fn meter_text(&self) -> String {
        let Self { id, flows, packets, bytes, duration, parts } = self;
        let band = |(index, (packets, bytes)): (usize, &(u64, u64))| {
            format!("\n{index}: packet_count:{packets} byte_count:{bytes}")
        };
        format!(
            "meter:{id} flow_count:{flows} packet_in_count:{packets} byte_in_count:{bytes} duration:{}s bands:{}",
            duration_text(*duration),
            parts.iter().enumerate().map(band).collect::<String>()
        )
    }
}
