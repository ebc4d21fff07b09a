//! The floor: how long the switches take to accept Deuteron's flows and meters from files that hold
//! ready-made OpenFlow, one bundle a bridge.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use bytes::BytesMut;
use deuteron_openflow::{
    BundleOp, Flow, FlowFilter, GroupMod, Hello, Match, Message, MeterMod, MultipartReply, MultipartRequest,
};
use deuteron_tests::TIMEOUT;

use crate::round::{Cost, Meter};
use crate::switch::Switch;

const BUNDLE: u32 = 1;
const UNUSED_TABLE: u8 = 200;

pub struct Floor {
    pub cold: Cost,
    /// Of adding one flow to every br-int afterwards.
    pub flows: Vec<Cost>,
}

pub fn measure(switches: Vec<Switch>, changes: usize) -> Floor {
    let flows = Vec::from_iter(switches.iter().map(Switch::flows));
    let mut files = Vec::new();
    for switch in &switches {
        for bridge in switch.bridges() {
            let [socket, file] = ["mgmt", "openflow"].map(|kind| switch.dir.join(format!("{bridge}.{kind}")));
            std::fs::write(&file, bundle(|out| Bridge::connect(&socket).record(out))).unwrap();
            files.push((socket, file));
        }
    }
    let switches = Vec::from_iter(switches.into_iter().map(Switch::restart));
    assert!(switches.iter().all(|switch| switch.flows() == 0), "a new switch has flows");
    let mut bridges = Vec::from_iter(files.iter().map(|(socket, file)| (Bridge::connect(socket), file)));
    let meter =
        Meter { plane: Vec::new(), switches: switches.iter().map(|switch| switch.daemon.pid()).collect() };
    meter.wait_for_rest();
    let cold = meter.cost(|| {
        std::thread::scope(|scope| {
            for (bridge, file) in &mut bridges {
                scope.spawn(move || {
                    bridge.stream.write_all(&std::fs::read(file).unwrap()).unwrap();
                    bridge.wait_for_commit();
                });
            }
        });
    });
    assert_eq!(Vec::from_iter(switches.iter().map(Switch::flows)), flows, "the flows that were fed");

    let mut bridges =
        Vec::from_iter(switches.iter().map(|switch| Bridge::connect(&switch.dir.join("br-int.mgmt"))));
    meter.wait_for_rest();
    let one_more = |number: usize| {
        let flow = Flow::new(UNUSED_TABLE, number as u16, Match::new()).encode().unwrap();
        let bundle = bundle(|out| flow.put_add(1, Some(BUNDLE), out).unwrap());
        meter.cost(|| {
            bridges.iter_mut().for_each(|bridge| bridge.stream.write_all(&bundle).unwrap());
            bridges.iter_mut().for_each(Bridge::wait_for_commit);
        })
    };
    Floor { cold, flows: (0..changes).map(one_more).collect() }
}

fn bundle(fill: impl FnOnce(&mut BytesMut)) -> BytesMut {
    let mut out = BytesMut::new();
    Message::BundleControl { id: BUNDLE, op: BundleOp::Open }.encode(1, &mut out).unwrap();
    fill(&mut out);
    Message::BundleControl { id: BUNDLE, op: BundleOp::Commit }.encode(1, &mut out).unwrap();
    out
}

struct Bridge {
    stream: UnixStream,
    input: BytesMut,
}

impl Bridge {
    fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        let mut bridge = Self { stream, input: BytesMut::new() };
        bridge.send(&Message::Hello(Hello::OPENFLOW_13));
        assert!(matches!(bridge.receive(), Message::Hello(_)));
        bridge
    }

    /// Writes the messages that would give an empty bridge all that this one holds.
    fn record(mut self, out: &mut BytesMut) {
        let flows = MultipartRequest::Flow(FlowFilter::default());
        for request in [MultipartRequest::MeterConfig, MultipartRequest::GroupDesc, flows] {
            self.send(&Message::MultipartRequest(request));
            loop {
                let Message::MultipartReply { more, body } = self.receive() else { panic!("a dump failed") };
                put_additions(body, out);
                if !more {
                    break;
                }
            }
        }
    }

    fn wait_for_commit(&mut self) {
        for op in [BundleOp::OpenReply, BundleOp::CommitReply] {
            assert_eq!(self.receive(), Message::BundleControl { id: BUNDLE, op });
        }
    }

    fn send(&mut self, message: &Message) {
        let mut bytes = BytesMut::new();
        message.encode(1, &mut bytes).unwrap();
        self.stream.write_all(&bytes).unwrap();
    }

    fn receive(&mut self) -> Message {
        loop {
            if let Some((_, message)) = Message::decode(&mut self.input).unwrap() {
                return message;
            }
            let mut chunk = [0; 1 << 16];
            let length = self.stream.read(&mut chunk).unwrap();
            assert!(length > 0, "the switch hung up");
            self.input.extend_from_slice(&chunk[..length]);
        }
    }
}

fn put_additions(dumped: MultipartReply, out: &mut BytesMut) {
    let written = match dumped {
        MultipartReply::Flow(flows) => {
            flows.iter().try_for_each(|stats| stats.flow.put_add(1, Some(BUNDLE), out))
        }
        MultipartReply::MeterConfig(meters) => {
            meters.into_iter().try_for_each(|meter| Message::MeterMod(MeterMod::Add(meter)).encode(1, out))
        }
        MultipartReply::GroupDesc(groups) => groups
            .into_iter()
            .try_for_each(|group| Message::GroupMod(GroupMod::AddOrModify(group)).encode(1, out)),
        other => panic!("a dump gave {other:?}"),
    };
    written.unwrap();
}
