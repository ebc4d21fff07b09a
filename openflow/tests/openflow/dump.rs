//! What a real switch dumps decodes to what was sent.

use bytes::BytesMut;
use deuteron_openflow::*;

use crate::generate::{self, SHARED_ID};
use crate::switch::{Connection, Switch};

fn prepared(switch: &Switch) -> Connection {
    let mut connection = switch.connect();
    connection.apply(Message::GroupMod(GroupMod::Add(Group {
        id: SHARED_ID,
        kind: GroupKind::All,
        buckets: vec![],
    })));
    connection.apply(Message::MeterMod(MeterMod::Add(Meter::new(SHARED_ID, MeterUnit::Pktps, 100, None))));
    connection
}

fn delete_all(connection: &mut Connection, flows: &[EncodedFlow]) {
    let mut bytes = BytesMut::new();
    flows.iter().for_each(|flow| flow.put_delete(1, None, &mut bytes).unwrap());
    connection.write(&bytes);
    assert_eq!(connection.dump(), []);
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.collect();
    lines.sort();
    lines
}

#[test]
fn random_flows_come_back_unchanged_and_print_alike() {
    let switch = Switch::start();
    let mut connection = prepared(&switch);
    let flows = generate::flows(1, 3000);
    let encoded: Vec<EncodedFlow> = flows.iter().map(|flow| flow.encode().unwrap()).collect();
    for (batch, flows) in encoded.chunks(100).enumerate() {
        let mut bytes = BytesMut::new();
        (0..).zip(flows).for_each(|(xid, flow)| flow.put_add(xid, None, &mut bytes).unwrap());
        connection.write(&bytes);
        connection.send(Message::BarrierRequest);
        if let (xid, Message::Error(error)) = connection.receive_with_xid() {
            panic!("{error} in batch {batch} for {}", flows[xid as usize]);
        }
    }

    let dumped = connection.dump();
    assert_eq!(dumped.len(), flows.len());
    for ((dumped, encoded), flow) in dumped.iter().zip(&encoded).zip(&flows) {
        assert_eq!(dumped, encoded);
        assert_eq!(&dumped.decode(), flow);
    }

    let theirs = sorted(switch.ofctl("--no-stats dump-flows br0").lines().map(|line| line.trim().into()));
    let ours = sorted(flows.iter().map(Flow::to_string));
    assert_eq!(theirs.len(), ours.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }

    delete_all(&mut connection, &dumped);
}

#[test]
fn ovs_ofctl_reads_our_matches_as_we_mean_them() {
    let switch = Switch::start();
    let mut flows: Vec<Flow> = generate::flows(2, 1000)
        .into_iter()
        .map(|flow| Flow::new(flow.table, flow.priority, flow.matches))
        .collect();
    // ovs-ofctl prints any IPv6 mask, but mistakes one that starts with a digit for a prefix length.
    let is_prefix = |entry: &FieldMatch| entry.mask.leading_ones() == entry.mask.count_ones();
    let is_ipv6 = |field: Field| field.bits() == 128 && field != Field::CtLabel;
    flows.retain(|flow| flow.matches.entries().iter().all(|entry| !is_ipv6(entry.field) || is_prefix(entry)));
    switch.add_by_hand(&flows.iter().map(|flow| format!("{flow}\n")).collect::<String>());
    let dumped = switch.connect().dump();
    assert_eq!(dumped.len(), flows.len());
    for (dumped, flow) in dumped.iter().zip(&flows) {
        assert_eq!(dumped, &flow.encode().unwrap());
    }
}

#[test]
fn foreign_flows_are_carried_and_can_be_deleted() {
    let switch = Switch::start();
    switch.ofctl("add-tlv-map br0 {class=0xffff,type=0x80,len=32}->tun_metadata0");
    switch.add_by_hand(
        "priority=1,mpls,mpls_label=5,reg0=1 actions=dec_mpls_ttl,output:1
         priority=2,tun_metadata0=0x1234,in_port=1 actions=write_actions(output:2),write_metadata:1,goto_table:3
         priority=3,packet_type=(1,0x800),nw_dst=192.0.2.1 actions=resubmit:2
         priority=4,ipv6,ipv6_label=5 actions=clone(controller(id=3)),move:ipv6_label->reg0[0..19]
         priority=5,packet_type=(1,0x894f),nsh_spi=3 actions=learn(table=9,fin_idle_timeout=5)",
    );
    let listing = || switch.ofctl("--no-stats --sort dump-flows br0");
    let before = listing();
    let mut connection = switch.connect();
    let dumped = connection.dump();
    assert_eq!(dumped.len(), 5);
    for flow in &dumped {
        let text = flow.to_string();
        assert!(text.contains("unknown_field="), "{text}");
        assert!(text.contains("unknown_action:") || text.contains("unknown_instruction:"), "{text}");
        assert_eq!(&flow.decode().encode().unwrap(), flow);
    }
    delete_all(&mut connection, &dumped);
    dumped.into_iter().for_each(|flow| connection.apply(Message::FlowMod(FlowMod::Add(flow))));
    assert_eq!(listing(), before);
}

#[test]
fn a_load_by_hand_equals_our_set_field() {
    let switch = Switch::start();
    let text = "actions=load:5->NXM_NX_REG0[8..15],load:0xfffe->NXM_OF_IN_PORT[],CONTROLLER:128";
    switch.add_by_hand(text);
    assert_eq!(switch.connect().dump(), [text.parse::<Flow>().unwrap().encode().unwrap()]);
}

#[test]
fn the_longest_flow_fits_a_bundle_and_a_dump() {
    let mut flow = Flow { actions: vec![Action::Output(1); 4090], ..Flow::default() };
    let longest = flow.encode().unwrap();
    flow.actions.push(Action::PopVlan);
    assert_eq!(flow.encode(), Err(EncodeError::TooLong { length: 65_512, limit: Flow::MAX_LENGTH }));

    let switch = Switch::start();
    let mut connection = switch.connect();
    connection.ask(Message::BundleControl { id: 1, op: BundleOp::Open });
    let mut bytes = BytesMut::new();
    longest.put_add(1, Some(1), &mut bytes).unwrap();
    connection.write(&bytes);
    connection.ask(Message::BundleControl { id: 1, op: BundleOp::Commit });
    assert_eq!(connection.dump(), [longest]);
}

#[test]
fn groups_and_meters_come_back_unchanged_and_print_alike() {
    let switch = Switch::start();
    let mut connection = switch.connect();
    let bucket = || Bucket::new(vec![Action::load(Subfield::new(Field::Reg1, 4, 8), 9u8), Action::Output(1)]);
    let groups = [
        (GroupKind::All, vec![bucket(), Bucket::default()]),
        (
            GroupKind::Select,
            vec![Bucket { weight: 1, ..bucket() }, Bucket { weight: 9, ..bucket() }, bucket()],
        ),
        (GroupKind::Indirect, vec![bucket()]),
        (
            GroupKind::FastFailover,
            vec![Bucket { watch_port: Some(2), ..bucket() }, Bucket { watch_group: Some(9), ..bucket() }],
        ),
        (GroupKind::All, vec![]),
    ];
    for (kind, buckets) in groups {
        let group = Group { id: 1, kind, buckets };
        connection.apply(Message::GroupMod(GroupMod::AddOrModify(group.clone())));
        connection.apply(Message::GroupMod(GroupMod::Modify(group.clone())));
        assert_eq!(switch.ofctl("dump-groups br0").lines().nth(1).unwrap().trim(), group.to_string());
        assert_eq!(
            connection.multipart(MultipartRequest::GroupDesc),
            [MultipartReply::GroupDesc(vec![group])]
        );
    }
    connection.apply(Message::GroupMod(GroupMod::Delete(Group::ALL)));
    assert_eq!(connection.multipart(MultipartRequest::GroupDesc), [MultipartReply::GroupDesc(vec![])]);

    connection.apply(Message::MeterMod(MeterMod::Add(Meter::new(1, MeterUnit::Kbps, 1, None))));
    for meter in [
        Meter::new(1, MeterUnit::Kbps, 10_000, Some(1000)),
        Meter { stats: false, ..Meter::new(1, MeterUnit::Pktps, 100, None) },
    ] {
        connection.apply(Message::MeterMod(MeterMod::Modify(meter.clone())));
        assert_eq!(switch.ofctl("dump-meters br0").split_once('\n').unwrap().1.trim(), meter.to_string());
        assert_eq!(
            connection.multipart(MultipartRequest::MeterConfig),
            [MultipartReply::MeterConfig(vec![meter])]
        );
    }
    connection.apply(Message::MeterMod(MeterMod::Delete(1)));
    assert_eq!(connection.multipart(MultipartRequest::MeterConfig), [MultipartReply::MeterConfig(vec![])]);
}
