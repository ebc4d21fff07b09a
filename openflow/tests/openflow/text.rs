//! Flow text, and how `ovs-ofctl` reads what we encode.

use std::time::Duration;

use bytes::Bytes;
use deuteron_openflow::*;
use proptest::prelude::*;

use crate::generate;
use crate::switch::ofp_parse;

#[test]
fn flow_stats_print_as_ovs_ofctl_prints_them() {
    let stats: Vec<FlowStats> = (0..)
        .zip(generate::flows(3, 1000))
        .map(|(index, flow): (u64, _)| FlowStats {
            flow: flow.encode().unwrap(),
            duration: Duration::new(index, [0, 20_000_000, 1200][index as usize % 3]),
            packets: index,
            bytes: index.wrapping_sub(1),
        })
        .collect();
    let reply = |stats: &[FlowStats]| Message::MultipartReply {
        more: false,
        body: MultipartReply::Flow(stats.to_vec()),
    };
    let printed = ofp_parse(&stats.chunks(10).map(reply).collect::<Vec<_>>());
    let lines: Vec<&str> = printed.lines().filter_map(|line| line.strip_prefix(' ')).collect();
    for (stats, line) in stats.iter().zip(&lines) {
        assert_eq!(&stats.to_string(), line);
        assert_eq!(line.parse::<Flow>().unwrap(), stats.flow.decode());
    }
    assert_eq!(lines.len(), stats.len());
}

#[test]
fn printed_flows_parse_back() {
    proptest!(generate::config(2000), |(flow in generate::flow())| {
        prop_assert_eq!(flow.matches.to_string().parse(), Ok(flow.matches.clone()));
        prop_assert_eq!(flow.to_string().parse(), Ok(flow));
    });
}

#[test]
fn error_codes_have_the_names_that_open_vswitch_gives_them() {
    let standard = (0..14).flat_map(|kind| (0..20).map(move |code| ErrorCode::Standard { kind, code }));
    let of =
        |vendor, codes: std::ops::Range<u16>| codes.map(move |code| ErrorCode::Experimenter { vendor, code });
    let codes = standard.chain(of(0x2320, 0..50)).chain(of(0x4f4e_4600, 2300..4300));
    let named: Vec<ErrorCode> = codes.filter(|code| !code.to_string().starts_with("error ")).collect();
    let messages: Vec<Message> =
        named.iter().map(|&code| Message::Error(SwitchError { code, data: Bytes::new() })).collect();
    let printed = ofp_parse(&messages);
    let theirs: Vec<&str> = printed
        .lines()
        .filter(|line| line.starts_with("OFPT_ERROR"))
        .filter_map(|line| line.split(' ').nth(3))
        .collect();
    assert_eq!(named.iter().map(ErrorCode::to_string).collect::<Vec<_>>(), theirs);
}

#[test]
fn spellings_of_one_match_are_equal() {
    for (one, other) in [
        ("xreg0=0x100000002", "reg1=2,reg0=1"),
        ("xxreg1[32..39]=7", "reg6=7/0xff"),
        ("reg0[0..15]=1,reg0[16..31]=2", "reg0=0x20001"),
        ("vlan_tci=0x3005", "dl_vlan=5,dl_vlan_pcp=1"),
        ("vlan_tci=0", "dl_vlan=0xffff"),
        ("tp_dst=53 udp", "eth_type=0x800,ip_proto=17,udp_dst=53/0xffff"),
        ("ip,nw_src=0.0.0.0/0,nw_dst=10.1.2.3/8", "ip,ip_dst=10.0.0.0/255.0.0.0"),
    ] {
        assert_eq!(one.parse::<Match>().unwrap(), other.parse().unwrap(), "{one}");
    }
    let built = Match::new().prefix(Field::Ipv4Dst, 0x0a01_0203u32, 8).with(Field::EthType, 0x800u16);
    assert_eq!(built.to_string(), "ip,nw_dst=10.0.0.0/8");
}

#[test]
fn parse_errors_point_at_the_bad_token() {
    for (text, token, reason) in [
        ("ip,nw_sorce=1 actions=drop", "nw_sorce", "no such field"),
        ("ip,nw_src=10.0.0.256 actions=drop", "10.0.0.256", "IPv4 address"),
        ("ip,nw_src=10.0.0.0/33 actions=drop", "33", "at most 32"),
        ("ip,tp_dst=80 actions=drop", "tp_dst=80", "also match tcp"),
        ("priority=65536 actions=drop", "65536", "16 bits"),
        ("ct_state=+trk+old actions=drop", "old", "expected one of new"),
        ("reg0[0..3]=16 actions=drop", "reg0[0..3]=16", "does not fit"),
        ("actions=clone(outptu:1)", "outptu", "no such action"),
        ("actions=ct(zone=reg0[0..40])", "0..40", "bits 0..31"),
        ("actions=exit,move:reg0->xreg1", "move:reg0->xreg1", "32 bits"),
        ("actions=goto_table:1,exit", "goto_table:1", "last"),
        ("actions=exit,ct(commit", "ct(commit", "missing"),
    ] {
        let error = text.parse::<Flow>().unwrap_err();
        assert_eq!((error.token.as_str(), Some(error.offset)), (token, text.find(token)), "{error}");
        assert!(error.reason.contains(reason), "{error}");
    }
}
