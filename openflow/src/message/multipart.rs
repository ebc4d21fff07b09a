//! Reading a switch's state.

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::{FlowFilter, FlowUpdate, PortDesc, PortStats, Usage, monitor};
use crate::wire::{Decoded, Encoded, ONF, Reader, Writer, put_duration, read_duration};
use crate::{EncodedFlow, Flow, Group, Meter, port};

const DESC: u16 = 0;
const FLOW: u16 = 1;
const TABLE: u16 = 3;
const PORT_STATS: u16 = 4;
const GROUP_STATS: u16 = 6;
const GROUP_DESC: u16 = 7;
const METER_STATS: u16 = 9;
const METER_CONFIG: u16 = 10;
const PORT_DESC: u16 = 13;
const EXPERIMENTER: u16 = 0xffff;
/// By vendor and subtype.
const FLOW_MONITOR: u64 = (ONF as u64) << 32 | 1870;
const MORE: u16 = 1;

/// Apart from `Flow` and `FlowMonitor`, each asks about everything of its kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MultipartRequest {
    Desc,
    Flow(FlowFilter),
    TableStats,
    PortStats,
    GroupDesc,
    MeterConfig,
    PortDesc,
    GroupStats,
    MeterStats,
    /// Starts to monitor these tables, where 255 is all. An empty reply confirms it.
    FlowMonitor(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MultipartReply {
    Desc(Description),
    Flow(Vec<FlowStats>),
    TableStats(Vec<TableStats>),
    PortStats(Vec<PortStats>),
    GroupDesc(Vec<Group>),
    MeterConfig(Vec<Meter>),
    PortDesc(Vec<PortDesc>),
    GroupStats(Vec<Usage>),
    MeterStats(Vec<Usage>),
    /// Comes unasked, with xid 0.
    FlowUpdates(Vec<FlowUpdate>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub manufacturer: String,
    pub hardware: String,
    pub software: String,
    pub serial: String,
    /// Open vSwitch takes it from the bridge's `other_config:dp-desc`.
    pub datapath: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlowStats {
    pub flow: EncodedFlow,
    pub duration: Duration,
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableStats {
    pub table: u8,
    pub flows: u32,
    pub lookups: u64,
    pub matches: u64,
}

fn put_start(kind: u16, more: bool, out: &mut BytesMut) {
    out.put_u16(kind);
    out.put_u16(u16::from(more) * MORE);
    out.zeros(4);
}

impl MultipartRequest {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        let kind = match self {
            Self::Desc => DESC,
            Self::Flow(_) => FLOW,
            Self::TableStats => TABLE,
            Self::PortStats => PORT_STATS,
            Self::GroupDesc => GROUP_DESC,
            Self::MeterConfig => METER_CONFIG,
            Self::PortDesc => PORT_DESC,
            Self::GroupStats => GROUP_STATS,
            Self::MeterStats => METER_STATS,
            Self::FlowMonitor(_) => EXPERIMENTER,
        };
        put_start(kind, false, out);
        match self {
            Self::Flow(filter) => filter.put_request(out)?,
            Self::PortStats => out.put_u64(u64::from(port::ANY) << 32),
            Self::MeterConfig | Self::MeterStats => out.put_u64(u64::from(Meter::ALL) << 32),
            Self::GroupStats => out.put_u64(u64::from(Group::ALL) << 32),
            Self::FlowMonitor(tables) => {
                out.put_u64(FLOW_MONITOR);
                monitor::put_request(tables, out)?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let kind = body.u16()?;
        body.skip(6)?;
        Ok(match kind {
            DESC => Self::Desc,
            FLOW => Self::Flow(FlowFilter::read_request(body)?),
            TABLE => Self::TableStats,
            PORT_STATS if body.u32()? == port::ANY => Self::PortStats,
            GROUP_DESC => Self::GroupDesc,
            METER_CONFIG if body.u32()? == Meter::ALL => Self::MeterConfig,
            PORT_DESC => Self::PortDesc,
            GROUP_STATS if body.u32()? == Group::ALL => Self::GroupStats,
            METER_STATS if body.u32()? == Meter::ALL => Self::MeterStats,
            EXPERIMENTER if body.u64()? == FLOW_MONITOR => Self::FlowMonitor(monitor::read_request(body)?),
            _ => return Err("its multipart request is unknown"),
        })
    }
}

impl MultipartReply {
    pub(super) fn put(&self, more: bool, out: &mut BytesMut) -> Encoded {
        match self {
            Self::Desc(description) => {
                put_start(DESC, more, out);
                description.put(out);
            }
            Self::Flow(flows) => {
                put_start(FLOW, more, out);
                put_records(flows, FlowStats::put, out)?;
            }
            Self::TableStats(tables) => {
                put_start(TABLE, more, out);
                tables.iter().for_each(|table| table.put(out));
            }
            Self::PortStats(ports) => {
                put_start(PORT_STATS, more, out);
                ports.iter().for_each(|port| port.put(out));
            }
            Self::GroupDesc(groups) => {
                put_start(GROUP_DESC, more, out);
                put_records(groups, Group::put, out)?;
            }
            Self::MeterConfig(meters) => {
                put_start(METER_CONFIG, more, out);
                put_records(meters, Meter::put, out)?;
            }
            Self::PortDesc(ports) => {
                put_start(PORT_DESC, more, out);
                ports.iter().for_each(|port| port.put(out));
            }
            Self::GroupStats(groups) => {
                put_start(GROUP_STATS, more, out);
                put_records(groups, Usage::put_group, out)?;
            }
            Self::MeterStats(meters) => {
                put_start(METER_STATS, more, out);
                meters.iter().try_for_each(|meter| meter.put_meter(out))?;
            }
            Self::FlowUpdates(updates) => {
                put_start(EXPERIMENTER, more, out);
                out.put_u64(FLOW_MONITOR);
                put_records(updates, FlowUpdate::put, out)?;
            }
        }
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<(bool, Self)> {
        let (kind, flags) = (body.u16()?, body.u16()?);
        body.skip(4)?;
        let reply = match kind {
            DESC => Self::Desc(Description::read(body)?),
            FLOW => Self::Flow(read_records(body, FlowStats::read)?),
            TABLE => Self::TableStats(body.list(TableStats::read)?),
            PORT_STATS => Self::PortStats(body.list(PortStats::read)?),
            GROUP_DESC => Self::GroupDesc(read_records(body, Group::read)?),
            METER_CONFIG => Self::MeterConfig(read_records(body, Meter::read)?),
            PORT_DESC => Self::PortDesc(body.list(PortDesc::read)?),
            GROUP_STATS => Self::GroupStats(read_records(body, Usage::read_group)?),
            METER_STATS => Self::MeterStats(body.list(Usage::read_meter)?),
            EXPERIMENTER if body.u64()? == FLOW_MONITOR => {
                Self::FlowUpdates(read_records(body, FlowUpdate::read)?)
            }
            _ => return Err("its multipart reply is unknown"),
        };
        Ok((flags & MORE != 0, reply))
    }
}

/// Writes each item after its length.
fn put_records<T>(items: &[T], put: fn(&T, &mut BytesMut) -> Encoded, out: &mut BytesMut) -> Encoded {
    items.iter().try_for_each(|item| {
        let start = out.len();
        out.zeros(2);
        put(item, out)?;
        out.set_length(start, 0)
    })
}

fn read_records<T>(mut body: Reader, read: fn(Reader) -> Decoded<T>) -> Decoded<Vec<T>> {
    body.list(|body| read(*body.record(0)?.skip(2)?))
}

impl Description {
    fn put(&self, out: &mut BytesMut) {
        out.text(&self.manufacturer, 256);
        out.text(&self.hardware, 256);
        out.text(&self.software, 256);
        out.text(&self.serial, 32);
        out.text(&self.datapath, 256);
    }

    fn read(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            manufacturer: body.text(256)?,
            hardware: body.text(256)?,
            software: body.text(256)?,
            serial: body.text(32)?,
            datapath: body.text(256)?,
        })
    }
}

impl FlowStats {
    fn put(&self, out: &mut BytesMut) -> Encoded {
        let flow = &self.flow;
        out.put_slice(&[flow.table(), 0]);
        put_duration(self.duration, out);
        for number in [flow.priority(), flow.idle_timeout(), flow.hard_timeout(), flow.flags(), 0, 0] {
            out.put_u16(number);
        }
        for number in [flow.cookie(), self.packets, self.bytes] {
            out.put_u64(number);
        }
        out.put_slice(flow.tail());
        Ok(())
    }

    fn read(mut body: Reader) -> Decoded<Self> {
        let table = body.u8()?;
        let duration = read_duration(body.skip(1)?)?;
        let flow = Flow {
            table,
            priority: body.u16()?,
            idle_timeout: body.u16()?,
            hard_timeout: body.u16()?,
            flags: body.u16()?,
            cookie: body.skip(4)?.u64()?,
            ..Flow::default()
        };
        Ok(Self { duration, packets: body.u64()?, bytes: body.u64()?, flow: EncodedFlow::read(flow, body)? })
    }
}

impl TableStats {
    fn put(&self, out: &mut BytesMut) {
        out.put_slice(&[self.table, 0, 0, 0]);
        out.put_u32(self.flows);
        out.put_u64(self.lookups);
        out.put_u64(self.matches);
    }

    fn read(body: &mut Reader) -> Decoded<Self> {
        Ok(Self {
            table: body.u8()?,
            flows: body.skip(3)?.u32()?,
            lookups: body.u64()?,
            matches: body.u64()?,
        })
    }
}
