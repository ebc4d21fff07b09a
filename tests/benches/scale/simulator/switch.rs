//! One bridge's OpenFlow connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};
use deuteron_openflow::{
    BundleOp, Features, Hello, Message, MeterMod, MultipartReply, MultipartRequest, PortDesc, PortReason,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::table::{Table, number_at};
use super::{Node, identity};

const HEADER: usize = 8;
const EXPERIMENTER: u8 = 4;
/// The vendor and subtype that follow the header.
const BUNDLE_ADD: [u8; 8] = [0x4f, 0x4e, 0x46, 0, 0, 0, 0x08, 0xfd];
const BUNDLE_ID: usize = 16;
const BUNDLED_MESSAGE: usize = 24;
const FLOW_MOD: u8 = 14;
const PORTS_IN_A_PART: usize = 1000;
const METERS_IN_A_PART: usize = 2000;

struct Switch {
    node: Arc<Node>,
    bridge: usize,
    output: BytesMut,
    /// How many of the bridge's ports the controller knows, once it has asked.
    ports_told: Option<usize>,
    was_read: bool,
}

pub async fn run(node: Arc<Node>, bridge: usize) -> Result<()> {
    let mut stream = identity::connect(node.server, node.tls.connector()?).await?;
    let mut state = node.state.subscribe();
    let mut switch = Switch { node, bridge, output: BytesMut::new(), ports_told: None, was_read: false };
    switch.send(0, &Message::Hello(Hello::OPENFLOW_13));
    let mut input = BytesMut::new();
    loop {
        if !switch.output.is_empty() {
            stream.write_all(&std::mem::take(&mut switch.output)).await?;
            stream.flush().await?;
        }
        input.reserve(16 << 10);
        tokio::select! {
            _ = state.changed() => switch.tell_new_ports(),
            read = stream.read_buf(&mut input) => {
                ensure!(read? > 0, "the controller hung up");
                switch.take(&mut input)?;
            }
        }
    }
}

impl Switch {
    fn send(&mut self, xid: u32, message: &Message) {
        message.encode(xid, &mut self.output).unwrap();
    }

    fn take(&mut self, input: &mut BytesMut) -> Result<()> {
        let node = self.node.clone();
        let mut table = node.tables[self.bridge].lock().unwrap();
        while input.len() >= HEADER && input.len() >= number_at(input, 2) {
            let frame = &input[..number_at(input, 2)];
            if frame[1] == EXPERIMENTER && frame[HEADER..].starts_with(&BUNDLE_ADD) {
                assert_eq!(frame[BUNDLED_MESSAGE + 1], FLOW_MOD, "the simulator bundles only flow mods");
                table.add_to_bundle(
                    u32::from_be_bytes(frame[BUNDLE_ID..][..4].try_into()?),
                    &frame[BUNDLED_MESSAGE..],
                );
                input.advance(frame.len());
            } else if let Some((xid, message)) = Message::decode(input)? {
                let answer = self.answer(&mut table, xid, message);
                answer.inspect(|answer| self.send(xid, answer));
            }
        }
        Ok(())
    }

    fn answer(&mut self, table: &mut Table, xid: u32, message: Message) -> Option<Message> {
        let edits = &self.node.counts.edits;
        match message {
            Message::FeaturesRequest => {
                let datapath_id = self.node.state.borrow().bridges[self.bridge].datapath_id.0;
                Some(Message::FeaturesReply(Features { datapath_id, tables: 254, ..Features::default() }))
            }
            Message::EchoRequest(data) => Some(Message::EchoReply(data)),
            Message::BarrierRequest => Some(Message::BarrierReply),
            Message::BundleControl { id, op: BundleOp::Open } => {
                table.discard_bundle(id);
                Some(Message::BundleControl { id, op: BundleOp::OpenReply })
            }
            Message::BundleControl { id, op: BundleOp::Commit } => {
                edits.fetch_add(table.commit_bundle(id), Relaxed);
                Some(Message::BundleControl { id, op: BundleOp::CommitReply })
            }
            Message::BundleControl { id, op: BundleOp::Discard } => {
                table.discard_bundle(id);
                Some(Message::BundleControl { id, op: BundleOp::DiscardReply })
            }
            Message::MeterMod(change) => {
                edits.fetch_add(1, Relaxed);
                match change {
                    MeterMod::Add(meter) | MeterMod::Modify(meter) => table.meters.insert(meter.id, meter),
                    MeterMod::Delete(id) => table.meters.remove(&id),
                };
                None
            }
            Message::MultipartRequest(request) => {
                self.list(table, xid, request).map(|body| Message::MultipartReply { more: false, body })
            }
            Message::Hello(_)
            | Message::SetConfig { .. }
            | Message::SetPacketInFormat(_)
            | Message::PacketOut(_)
            | Message::CtFlush(_)
            | Message::CtFlushZone(_) => None,
            other => panic!("the simulator cannot answer {other:?}"),
        }
    }

    /// Returns the last part, unless it has sent all.
    fn list(&mut self, table: &Table, xid: u32, request: MultipartRequest) -> Option<MultipartReply> {
        Some(match request {
            MultipartRequest::Flow(_) => {
                table.dump(xid, &mut self.output);
                let is_first = !std::mem::replace(&mut self.was_read, true);
                self.node.counts.bridges_read.fetch_add(is_first.into(), Relaxed);
                return None;
            }
            MultipartRequest::PortDesc => {
                let ports = self.ports_from(0);
                for part in ports.chunks(PORTS_IN_A_PART) {
                    let body = MultipartReply::PortDesc(part.to_vec());
                    self.send(xid, &Message::MultipartReply { more: true, body });
                }
                MultipartReply::PortDesc(Vec::new())
            }
            MultipartRequest::FlowMonitor(_) => MultipartReply::FlowUpdates(Vec::new()),
            MultipartRequest::MeterConfig => {
                for part in Vec::from_iter(table.meters.values().cloned()).chunks(METERS_IN_A_PART) {
                    let body = MultipartReply::MeterConfig(part.to_vec());
                    self.send(xid, &Message::MultipartReply { more: true, body });
                }
                MultipartReply::MeterConfig(Vec::new())
            }
            MultipartRequest::GroupDesc => MultipartReply::GroupDesc(Vec::new()),
            other => panic!("the simulator cannot list {other:?}"),
        })
    }

    fn tell_new_ports(&mut self) {
        for port in self.ports_told.map(|told| self.ports_from(told)).unwrap_or_default() {
            self.send(0, &Message::PortStatus { reason: PortReason::Add, port });
        }
    }

    fn ports_from(&mut self, first: usize) -> Vec<PortDesc> {
        let ports = &self.node.state.borrow().bridges[self.bridge].ports;
        self.ports_told = Some(ports.len());
        let describe = |port: &deuteron_protocol::SwitchPort| PortDesc {
            number: port.ofport,
            name: port.name.clone(),
            state: PortDesc::LIVE,
            ..PortDesc::default()
        };
        ports[first..].iter().map(describe).collect()
    }
}
