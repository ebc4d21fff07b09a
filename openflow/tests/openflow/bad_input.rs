//! Bad bytes, text and values get errors, never panics.

use bytes::{Bytes, BytesMut};
use deuteron_openflow::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::generate::{self, frame};
use crate::switch::ofp_parse;

/// One or more of every known message.
fn samples() -> Vec<Message> {
    let flows: Vec<EncodedFlow> = generate::flows(5, 60).iter().map(|flow| flow.encode().unwrap()).collect();
    let matches = Match::new().with(Field::InPort, 1u8).with(Field::Reg2, 5u8);
    let filter = FlowFilter { table: Some(2), cookie: 1, cookie_mask: 3, matches: matches.clone() };
    let group = Group { id: 1, kind: GroupKind::All, buckets: vec![Bucket::new(vec![Action::Output(1)])] };
    let meter = Meter::new(1, MeterUnit::Kbps, 5, Some(6));
    let port = PortDesc { number: 1, name: "p1".into(), state: PortDesc::LIVE, ..PortDesc::default() };
    let packet =
        PacketIn { packet: frame(), total_length: 61, metadata: matches.clone(), ..PacketIn::default() };
    let packet2 = PacketIn { format: PacketInFormat::Nxt2, userdata: "abc".into(), ..packet.clone() };
    let tuple = CtTuple {
        src: "2001:db8::1".parse().ok(),
        icmp: Some(IcmpTuple { id: 1, kind: 128, code: 0 }),
        ..CtTuple::default()
    };
    let stats = FlowStats { flow: flows[0].clone(), duration: Default::default(), packets: 1, bytes: 2 };
    let mut messages = vec![
        Message::Hello(Hello::OPENFLOW_13),
        Message::Error(SwitchError { code: ErrorCode::HELLO_INCOMPATIBLE, data: "no".into() }),
        Message::EchoRequest("a".into()),
        Message::EchoReply("a".into()),
        Message::FeaturesRequest,
        Message::FeaturesReply(Features { datapath_id: 1, tables: 254, ..Features::default() }),
        Message::SetConfig { flags: 0, miss_send_len: 128 },
        Message::FlowMod(FlowMod::Delete(filter.clone())),
        Message::FlowMod(FlowMod::DeleteStrict(Flow::new(1, 2, matches.clone()).encode().unwrap())),
        Message::MeterMod(MeterMod::Add(meter.clone())),
        Message::MeterMod(MeterMod::Delete(1)),
        Message::GroupMod(GroupMod::Delete(1)),
        Message::BundleAdd { id: 1, message: Box::new(Message::GroupMod(GroupMod::Add(group.clone()))) },
        Message::BundleControl { id: 1, op: BundleOp::Close },
        Message::BarrierRequest,
        Message::BarrierReply,
        Message::RoleRequest { role: Role::Master, generation_id: 1 },
        Message::RoleReply { role: Role::Equal, generation_id: 2 },
        Message::RoleStatus { role: Role::Slave, reason: 1, generation_id: 3 },
        Message::SetPacketInFormat(PacketInFormat::Nxt2),
        Message::PacketIn(packet),
        Message::PacketIn(packet2.clone()),
        Message::Resume(packet2),
        Message::PacketOut(PacketOut {
            in_port: port::CONTROLLER,
            actions: vec![Action::Output(1)],
            packet: frame(),
        }),
        Message::PortStatus { reason: PortReason::Modify, port: port.clone() },
        Message::FlowRemoved(FlowRemoved { matches, ..FlowRemoved::default() }),
        Message::CtFlushZone(3),
        Message::CtFlush(CtFlush { zone: Some(1), ip_proto: 58, original: tuple.clone(), reply: tuple }),
    ];
    let usage = Usage { id: 1, flows: 2, packets: 3, bytes: 4, parts: vec![(5, 6)], ..Usage::default() };
    let update = FlowUpdate::Other(FlowChange::Deleted, Flow::new(1, 2, Match::new()).encode().unwrap());
    use MultipartRequest as Request;
    let requests = [
        Request::Desc,
        Request::Flow(filter),
        Request::TableStats,
        Request::PortStats,
        Request::GroupDesc,
        Request::MeterConfig,
        Request::PortDesc,
    ];
    let replies = [
        MultipartReply::Desc(Description { datapath: "node1".into(), ..Description::default() }),
        MultipartReply::Flow(vec![stats.clone(), stats]),
        MultipartReply::TableStats(vec![TableStats { table: 1, flows: 2, lookups: 3, matches: 4 }]),
        MultipartReply::PortStats(vec![PortStats { number: 1, collisions: 2, ..PortStats::default() }]),
        MultipartReply::GroupDesc(vec![group]),
        MultipartReply::MeterConfig(vec![meter]),
        MultipartReply::PortDesc(vec![port]),
        MultipartReply::GroupStats(vec![usage.clone()]),
        MultipartReply::MeterStats(vec![usage]),
        MultipartReply::FlowUpdates(vec![FlowUpdate::Own { xid: 7 }, update]),
    ];
    let further = [Request::GroupStats, Request::MeterStats, Request::FlowMonitor(vec![0, 9])];
    messages.extend(further.map(Message::MultipartRequest));
    messages.extend(requests.map(Message::MultipartRequest));
    messages.extend(replies.map(|body| Message::MultipartReply { more: true, body }));
    messages.extend(flows.into_iter().map(|flow| Message::FlowMod(FlowMod::Add(flow))));
    messages
}

fn bytes_of(message: &Message) -> BytesMut {
    let mut bytes = BytesMut::new();
    message.encode(7, &mut bytes).unwrap();
    bytes
}

#[test]
fn every_message_survives_arriving_a_byte_at_a_time() {
    let mut input = BytesMut::new();
    for message in samples() {
        for byte in bytes_of(&message) {
            assert_eq!(Message::decode(&mut input), Ok(None));
            input.extend_from_slice(&[byte]);
        }
        assert_eq!(Message::decode(&mut input), Ok(Some((7, message))));
    }
}

#[test]
fn ovs_ofctl_finds_no_fault_in_any_message() {
    let samples = samples();
    let printed = ofp_parse(&samples);
    assert!(!printed.contains("***"), "{printed}");
    // The bundle holds one more.
    assert_eq!(printed.matches("(xid=0x1)").count(), samples.len() + 1);
}

#[test]
fn only_broken_framing_is_fatal() {
    let decode = |bytes: &[u8]| Message::decode(&mut BytesMut::from(bytes));
    assert_eq!(decode(b"GET / HTTP/1.1\r\n"), Err(FramingError::Version(b'G')));
    assert_eq!(decode(&[4, 2, 0, 7, 0, 0, 0, 1]), Err(FramingError::Length(7)));
    for kind in [6, 200] {
        let bytes = [4, kind, 0, 9, 0, 0, 0, 7, 0xee];
        let Ok(Some((7, unknown @ Message::Unknown { .. }))) = decode(&bytes) else { panic!() };
        assert_eq!(bytes_of(&unknown)[..], bytes);
    }
    for (version, speaks) in [(1, false), (4, true), (6, true)] {
        let Ok(Some((_, Message::Hello(hello)))) = decode(&[version, 0, 0, 8, 0, 0, 0, 1]) else { panic!() };
        assert_eq!(hello.speaks_openflow_13(), speaks);
    }
}

#[derive(Clone, Debug)]
enum Mutation {
    FlipBit(Index, u8),
    SetByte(Index, u8),
    Shorten(Index),
    /// Overwrites what follows the length.
    Overwrite(Vec<u8>),
}

impl Mutation {
    fn any() -> impl Strategy<Value = Self> {
        let byte = prop_oneof![Just(0), Just(0xff), any::<u8>()];
        prop_oneof![
            2 => (any::<Index>(), 0..8u8).prop_map(|(at, bit)| Self::FlipBit(at, bit)),
            6 => (any::<Index>(), byte).prop_map(|(at, byte)| Self::SetByte(at, byte)),
            1 => any::<Index>().prop_map(Self::Shorten),
            1 => vec(any::<u8>(), 0..200).prop_map(Self::Overwrite),
        ]
    }

    fn apply(self, bytes: &mut [u8]) {
        match self {
            Self::FlipBit(at, bit) => *at.get_mut(bytes) ^= 1 << bit,
            Self::SetByte(at, byte) => *at.get_mut(bytes) = byte,
            Self::Shorten(to) => {
                let length = 8 + to.index(bytes.len() - 7) as u16;
                bytes[2..4].copy_from_slice(&length.to_be_bytes());
            }
            Self::Overwrite(new) => bytes[4..].iter_mut().zip(new).for_each(|(old, new)| *old = new),
        }
    }
}

#[test]
fn mutated_messages_never_panic() {
    let samples: Vec<BytesMut> = samples().iter().map(bytes_of).collect();
    proptest!(generate::config(20_000), |(mut bytes in select(samples), mutations in vec(Mutation::any(), 1..4))| {
        mutations.into_iter().for_each(|mutation| mutation.apply(&mut bytes));
        while let Ok(Some((xid, message))) = Message::decode(&mut bytes) {
            // The debug form of a flow decodes and prints it.
            std::hint::black_box((format!("{message:?}"), message.encode(xid, &mut BytesMut::new()).is_ok()));
        }
    });
}

#[test]
fn mutated_text_parses_or_points_into_itself() {
    let alphabet: Vec<char> = "()[],:=/->.+| 09xé".chars().collect();
    proptest!(generate::config(5_000), |(flow in generate::flow(), at in any::<Index>(), new in select(alphabet))| {
        let mut text: Vec<char> = flow.to_string().chars().collect();
        *at.get_mut(&mut text) = new;
        let mutated = String::from_iter(text);
        match mutated.parse::<Flow>() {
            Ok(flow) => prop_assert_eq!(flow.encode().unwrap().decode(), flow),
            Err(error) => prop_assert!(mutated[error.offset..].starts_with(&error.token), "{error}: {mutated}"),
        }
    });
}

#[test]
fn deep_nesting_does_not_exhaust_the_stack() {
    let text = format!("actions={}exit{}", "clone(".repeat(4000), ")".repeat(4000));
    assert!(text.parse::<Flow>().unwrap_err().reason.contains("nest"));

    let header = |depth: u16| {
        [&[0xff, 0xff][..], &(16 * depth).to_be_bytes(), &[0, 0, 0x23, 0x20, 0, 42], &[0; 6]].concat()
    };
    let nested: Bytes = (1..=4000).rev().flat_map(header).collect();
    let flow = Flow { actions: vec![Action::Unknown(nested)], ..Flow::default() }.encode().unwrap();
    assert_eq!(flow.decode().encode().unwrap(), flow);
}

#[test]
fn values_that_cannot_be_sent_are_refused() {
    const KEY: Subfield = Subfield::new(Field::Reg0, 8, 8);
    let matching = |matches| Flow::new(0, 1, matches);
    let doing = |action| Flow { actions: vec![action], ..Flow::default() };
    for (flow, reason) in [
        (matching(Match::new().bits(KEY, 256u16)), "does not fit"),
        (matching(Match::new().with(Field::CtZone, 65_536u32)), "does not fit"),
        (matching(Match::new().vlan(4096)), "does not fit"),
        (matching(Match::new().masked(Field::CtZone, 1u8, 1u8)), "cannot be masked"),
        (matching(Match::new().with(Field::VlanVid, 5u8)), "present bit"),
        (matching(Match::new().with(Field::TcpDst, 80u8)), "also match tcp"),
        (doing(Action::load(KEY, 256u16)), "does not fit"),
        (doing(Action::set_vlan(4096)), "does not fit"),
        (doing(Action::Output(70_000)), "out of range"),
        (doing(Action::StackPush(Subfield { offset: 250, ..KEY })), "no range"),
        (Flow { goto: Some(0), ..Flow::default() }, "later"),
    ] {
        let error = flow.encode().unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }

    let group =
        Group { id: 1, kind: GroupKind::All, buckets: vec![Bucket::new(vec![Action::Output(1)]); 2048] };
    let mut out = BytesMut::from("kept");
    let result = Message::GroupMod(GroupMod::Add(group)).encode(1, &mut out);
    assert_eq!(
        (result, &out[..]),
        (Err(EncodeError::TooLong { length: 65_552, limit: 65_535 }), &b"kept"[..])
    );
}
