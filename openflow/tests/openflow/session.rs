//! Conversations with a real switch.

use bytes::{Bytes, BytesMut};
use deuteron_openflow::*;

use crate::generate::frame;
use crate::switch::{Connection, Switch};

fn encoded(text: &str) -> EncodedFlow {
    text.parse::<Flow>().unwrap().encode().unwrap()
}

fn listening(switch: &Switch) -> Connection {
    let mut connection = switch.connect();
    connection.apply(Message::SetConfig { flags: 0, miss_send_len: u16::MAX });
    connection
}

fn inject(packet: Bytes) -> Message {
    Message::PacketOut(PacketOut { in_port: 1, actions: vec![Action::Resubmit(0)], packet })
}

fn packet_in(message: Message) -> PacketIn {
    let Message::PacketIn(packet) = message else { panic!("got {message:?}") };
    packet
}

#[test]
fn a_switch_describes_itself() {
    let switch = Switch::start();
    let mut connection = switch.connect();
    assert_eq!(connection.ask(Message::EchoRequest("ping".into())), Message::EchoReply("ping".into()));
    let Message::FeaturesReply(features) = connection.ask(Message::FeaturesRequest) else { panic!() };
    assert_eq!((features.datapath_id, features.tables), (0xab, 254));
    let [MultipartReply::Desc(description)] = &connection.multipart(MultipartRequest::Desc)[..] else {
        panic!()
    };
    assert_eq!((description.hardware.as_str(), description.datapath.as_str()), ("Open vSwitch", "node1"));

    let [MultipartReply::PortDesc(ports)] = &connection.multipart(MultipartRequest::PortDesc)[..] else {
        panic!()
    };
    let mut names: Vec<_> = ports.iter().map(|port| (port.number, port.name.as_str())).collect();
    names.sort();
    assert_eq!(names, [(1, "p1"), (2, "p2"), (port::LOCAL, "br0")]);

    connection.add("actions=output:2");
    connection.apply(inject(frame()));
    let [MultipartReply::PortStats(ports)] = &connection.multipart(MultipartRequest::PortStats)[..] else {
        panic!()
    };
    let port = ports.iter().find(|port| port.number == 2).unwrap();
    assert_eq!((port.rx_packets, port.tx_packets, port.tx_bytes), (0, 1, 61));
    let [MultipartReply::TableStats(tables)] = &connection.multipart(MultipartRequest::TableStats)[..] else {
        panic!()
    };
    assert_eq!((tables[0].flows, tables[1].table, tables[1].flows), (1, 1, 0));
}

#[test]
fn a_bundle_applies_all_or_nothing() {
    let switch = Switch::start();
    let mut connection = switch.connect();
    let control = |op| Message::BundleControl { id: 9, op };
    let (old, new) = (encoded("priority=1 actions=drop"), encoded("priority=2 actions=group:4"));
    connection.apply(Message::FlowMod(FlowMod::Add(old.clone())));
    let mut change = BytesMut::new();
    old.put_delete(5, Some(9), &mut change).unwrap();
    new.put_add(6, Some(9), &mut change).unwrap();

    assert_eq!(connection.ask(control(BundleOp::Open)), control(BundleOp::OpenReply));
    connection.write(&change);
    connection.send(control(BundleOp::Commit));
    for expected in [(6, "OFPBAC_BAD_OUT_GROUP"), (1, "OFPBFC_MSG_FAILED")] {
        let (xid, Message::Error(error)) = connection.receive_with_xid() else { panic!() };
        assert_eq!((xid, error.to_string().as_str()), expected);
    }
    assert_eq!(connection.dump(), [old]);

    assert_eq!(connection.ask(control(BundleOp::Open)), control(BundleOp::OpenReply));
    let group = Group { id: 4, kind: GroupKind::All, buckets: vec![] };
    connection
        .apply(Message::BundleAdd { id: 9, message: Box::new(Message::GroupMod(GroupMod::Add(group))) });
    connection.write(&change);
    assert_eq!(connection.ask(control(BundleOp::Commit)), control(BundleOp::CommitReply));
    assert_eq!(connection.dump(), [new]);
    assert_eq!(connection.refusal(control(BundleOp::Discard)).to_string(), "OFPBFC_BAD_ID");
}

#[test]
fn a_new_master_demotes_the_old() {
    let switch = Switch::start();
    let (mut old, mut new) = (listening(&switch), listening(&switch));
    let request = |generation_id| Message::RoleRequest { role: Role::Master, generation_id };
    assert_eq!(old.ask(request(5)), Message::RoleReply { role: Role::Master, generation_id: 5 });
    assert_eq!(new.ask(request(6)), Message::RoleReply { role: Role::Master, generation_id: 6 });
    assert_eq!(old.receive(), Message::RoleStatus { role: Role::Slave, reason: 0, generation_id: 6 });
    assert_eq!(old.refusal(request(5)), ErrorCode::ROLE_STALE);
}

#[test]
fn packets_reach_the_controller_in_both_formats_and_resume() {
    let switch = Switch::start();
    let mut connection = listening(&switch);
    connection.add("actions=load:0xabc->reg3[4..15],goto_table:4");
    connection.add("table=4,cookie=0x77 actions=controller(userdata=01.02.03)");
    let standard = packet_in(connection.ask(inject(frame())));
    assert_eq!((&standard.packet, standard.total_length), (&frame(), 61));
    assert_eq!((standard.in_port(), standard.table, standard.cookie, standard.reason), (Some(1), 4, 0x77, 1));
    assert_eq!(standard.metadata.get_bits(Subfield::new(Field::Reg3, 4, 12)), 0xabc);

    connection.apply(Message::SetPacketInFormat(PacketInFormat::Nxt2));
    let expected = PacketIn { format: PacketInFormat::Nxt2, userdata: vec![1, 2, 3].into(), ..standard };
    assert_eq!(packet_in(connection.ask(inject(frame()))), expected);

    connection.add("table=4 actions=controller(pause),controller(userdata=09)");
    let paused = packet_in(connection.ask(inject(frame())));
    let resumed = packet_in(connection.ask(Message::Resume(paused)));
    assert_eq!((&resumed.userdata[..], resumed.packet, resumed.total_length), (&[9][..], frame(), 61));
}

#[test]
fn the_switch_reports_ports_and_removed_flows() {
    let switch = Switch::start();
    let mut connection = listening(&switch);
    connection.add("table=3,cookie=0x15,priority=7,send_flow_rem,reg0=1 actions=drop");
    connection.add("cookie=0x25 actions=drop");
    let filter = FlowFilter { cookie: 0x10, cookie_mask: 0xf0, ..FlowFilter::default() };
    let Message::FlowRemoved(removed) = connection.ask(Message::FlowMod(FlowMod::Delete(filter))) else {
        panic!()
    };
    assert_eq!((removed.table, removed.cookie, removed.priority, removed.reason), (3, 0x15, 7, 2));
    assert_eq!(removed.matches, Match::new().with(Field::Reg0, 1u8));
    assert_eq!(connection.dump(), [encoded("cookie=0x25 actions=drop")]);

    switch.run("ovs-vsctl --timeout=60 del-port p2");
    loop {
        let Message::PortStatus { reason, port } = connection.receive() else { panic!() };
        if reason == PortReason::Delete {
            return assert_eq!((port.number, port.name.as_str()), (2, "p2"));
        }
    }
}

/// UDP from 192.0.2.`host` to 192.0.2.9, with no checksum of its own.
fn datagram(host: u8) -> Bytes {
    let mut ip = [0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, host, 192, 0, 2, 9];
    let sum: u32 = ip.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16)) as u16).to_be_bytes());
    [&frame()[..12], &[8, 0], &ip, &[0, 10, 0, 20, 0, 8, 0, 0]].concat().into()
}

#[test]
fn connections_are_flushed_by_tuple_and_by_zone() {
    let switch = Switch::start();
    let mut connection = switch.connect();
    connection.add("ip actions=ct(commit,zone=5),ct(commit,zone=6)");
    connection.apply(inject(datagram(1)));
    connection.apply(inject(datagram(2)));
    let counts = || {
        let listing = switch.run("ovs-appctl dpctl/dump-conntrack");
        ["zone=5", "zone=6", "orig=(src=192.0.2.1,"].map(|text| listing.matches(text).count())
    };
    assert_eq!(counts(), [2, 2, 2]);
    let original = CtTuple { src: Some([192, 0, 2, 1].into()), dst_port: Some(20), ..CtTuple::default() };
    connection.apply(Message::CtFlush(CtFlush {
        zone: Some(5),
        ip_proto: 17,
        original,
        ..CtFlush::default()
    }));
    assert_eq!(counts(), [1, 2, 1]);
    connection.apply(Message::CtFlushZone(6));
    assert_eq!(counts(), [1, 0, 0]);
}
