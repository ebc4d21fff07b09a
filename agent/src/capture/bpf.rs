//! Compiles a capture's filter to classic BPF, so that the kernel copies only the frames that are wanted.

use std::net::IpAddr;

use deuteron_protocol::capture::{Capture, Filter, Side};
use ipnet::IpNet;
use nix::libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP,
    BPF_LD, BPF_LDX, BPF_LSH, BPF_MEM, BPF_RET, BPF_ST, BPF_STX, BPF_W, BPF_X, SKF_AD_IFINDEX, SKF_AD_OFF,
    SKF_AD_VLAN_TAG, SKF_AD_VLAN_TAG_PRESENT,
};
use socket2::SockFilter;

pub const REJECT: SockFilter = op(BPF_RET, 0);

const ETHER_TYPE: u32 = 12;
const VLAN: u32 = 0x8100;
const IPV4: u32 = 0x0800;
const ARP: u32 = 0x0806;
const IPV6: u32 = 0x86dd;
const IPV6_FRAGMENT: u32 = 44;
const IPV6_HEADER: u32 = 40;
const WITH_PORTS: [u32; 3] = [6, 17, 132];

/// What an offset counts from. All but the first are kept in the scratch cell of their number.
#[derive(Clone, Copy)]
enum Base {
    Frame,
    /// The EtherType, past a VLAN tag if the frame still has one. The payload follows two bytes later.
    EtherType = 1,
    /// What follows an IPv4 header.
    Ipv4Payload = 2,
}

enum Test {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    /// `jump` compares the masked field with the value.
    Field {
        at: (Base, u32),
        size: u32,
        mask: Option<u32>,
        jump: u32,
        value: u32,
    },
}

const fn op(code: u32, argument: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, argument)
}

pub fn program(capture: &Capture, interface: usize) -> Vec<SockFilter> {
    let ancillary = |offset: i32| (Base::Frame, (SKF_AD_OFF + offset) as u32);
    let tagged = |id: u16| {
        let has_id = |at| masked(at, BPF_H, 0xfff, id.into());
        let is_removed = || equal(ancillary(SKF_AD_VLAN_TAG_PRESENT), BPF_W, 1);
        let in_frame = [
            Test::Not(is_removed().into()),
            equal((Base::Frame, ETHER_TYPE), BPF_H, VLAN),
            has_id((Base::Frame, 14)),
        ];
        Test::Any(vec![
            Test::All(vec![is_removed(), has_id(ancillary(SKF_AD_VLAN_TAG))]),
            Test::All(in_frame.into()),
        ])
    };
    let own = equal(ancillary(SKF_AD_IFINDEX), BPF_W, interface as u32);
    let tests = [Some(own), capture.source.vlan.map(tagged), capture.filter.as_ref().map(test)];

    // Jumps go forward, so the program is written from its end, and a label is a distance from there.
    let mut reversed = vec![REJECT, op(BPF_RET, u32::MAX)];
    emit(&Test::All(tests.into_iter().flatten().collect()), (2, 1), &mut reversed);
    let bases = [
        op(BPF_LDX | BPF_IMM, ETHER_TYPE),
        op(BPF_LD | BPF_H | BPF_IND, 0),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, VLAN),
        op(BPF_LDX | BPF_IMM, ETHER_TYPE + 4),
        op(BPF_STX, Base::EtherType as u32),
        op(BPF_LD | BPF_B | BPF_IND, 2),
        op(BPF_ALU | BPF_AND, 0xf),
        op(BPF_ALU | BPF_LSH, 2),
        op(BPF_ALU | BPF_ADD | BPF_X, 0),
        op(BPF_ALU | BPF_ADD, 2),
        op(BPF_ST, Base::Ipv4Payload as u32),
    ];
    bases.into_iter().chain(reversed.into_iter().rev()).collect()
}

/// Writes code that goes on at one of the two labels, and returns its own.
fn emit(test: &Test, (if_true, if_false): (usize, usize), out: &mut Vec<SockFilter>) -> usize {
    match *test {
        Test::All(ref all) => all.iter().rfold(if_true, |next, test| emit(test, (next, if_false), out)),
        Test::Any(ref any) => any.iter().rfold(if_false, |next, test| emit(test, (if_true, next), out)),
        Test::Not(ref test) => emit(test, (if_false, if_true), out),
        Test::Field { at: (base, offset), size, mask, jump, value } => {
            // A conditional jump has only eight bits.
            let targets = [if_true, if_false].map(|label| {
                if out.len() - label < usize::from(u8::MAX) {
                    return label;
                }
                out.push(op(BPF_JMP | BPF_JA, (out.len() - label) as u32));
                out.len()
            });
            let [yes, no] = targets.map(|label| (out.len() - label) as u8);
            out.push(SockFilter::new((BPF_JMP | jump) as u16, yes, no, value));
            out.extend(mask.map(|mask| op(BPF_ALU | BPF_AND, mask)));
            match base {
                Base::Frame => out.push(op(BPF_LD | size | BPF_ABS, offset)),
                _ => out.extend([op(BPF_LD | size | BPF_IND, offset), op(BPF_LDX | BPF_MEM, base as u32)]),
            }
            out.len()
        }
    }
}

fn equal(at: (Base, u32), size: u32, value: u32) -> Test {
    Test::Field { at, size, mask: None, jump: BPF_JEQ, value }
}

fn masked(at: (Base, u32), size: u32, mask: u32, value: u32) -> Test {
    Test::Field { at, size, mask: Some(mask), jump: BPF_JEQ, value }
}

/// An offset in the IP or ARP header.
fn header(offset: u32) -> (Base, u32) {
    (Base::EtherType, 2 + offset)
}

fn of_type(ether_type: u32, tests: impl IntoIterator<Item = Test>) -> Test {
    Test::All([equal((Base::EtherType, 0), BPF_H, ether_type)].into_iter().chain(tests).collect())
}

fn on_side(side: Side, [source, destination]: [u32; 2], at: impl Fn(u32) -> Test) -> Test {
    match side {
        Side::Source => at(source),
        Side::Destination => at(destination),
        Side::Either => Test::Any(vec![at(source), at(destination)]),
    }
}

fn test(filter: &Filter) -> Test {
    let byte_is = |offset, value| equal(header(offset), BPF_B, value);
    match *filter {
        Filter::And(ref one, ref other) => Test::All(vec![test(one), test(other)]),
        Filter::Or(ref one, ref other) => Test::Any(vec![test(one), test(other)]),
        Filter::Not(ref inner) => Test::Not(test(inner).into()),
        Filter::EtherType(ether_type) => of_type(ether_type.into(), []),
        Filter::Protocol(number) => {
            let fragment = Test::All(vec![byte_is(6, IPV6_FRAGMENT), byte_is(IPV6_HEADER, number.into())]);
            let v6 = Test::Any(vec![byte_is(6, number.into()), fragment]);
            Test::Any(vec![of_type(IPV4, [byte_is(9, number.into())]), of_type(IPV6, [v6])])
        }
        Filter::Mac(side, mac) => on_side(side, [6, 0], |offset| {
            let number = u128::from(mac);
            let high = equal((Base::Frame, offset), BPF_H, (number >> 32) as u32);
            Test::All(vec![equal((Base::Frame, offset + 2), BPF_W, number as u32), high])
        }),
        Filter::Net(side, prefix) => {
            let within = |ether_type, offsets| {
                of_type(ether_type, [on_side(side, offsets, |at| has_prefix(at, prefix))])
            };
            match prefix {
                IpNet::V4(_) => Test::Any(vec![within(IPV4, [12, 16]), within(ARP, [14, 24])]),
                IpNet::V6(_) => within(IPV6, [8, 24]),
            }
        }
        Filter::Ports(side, first, last) => {
            let has_ports = |offset| Test::Any(WITH_PORTS.map(|protocol| byte_is(offset, protocol)).into());
            let ports = |(base, start): (Base, u32)| {
                on_side(side, [start, start + 2], |offset| {
                    let at_least = |value| Test::Field {
                        at: (base, offset),
                        size: BPF_H,
                        mask: None,
                        jump: BPF_JGE,
                        value,
                    };
                    match first == last {
                        true => equal((base, offset), BPF_H, first.into()),
                        false => Test::All(vec![
                            at_least(first.into()),
                            Test::Not(at_least(u32::from(last) + 1).into()),
                        ]),
                    }
                })
            };
            let is_first_fragment = masked(header(6), BPF_H, 0x1fff, 0);
            Test::Any(vec![
                of_type(IPV4, [has_ports(9), is_first_fragment, ports((Base::Ipv4Payload, 0))]),
                of_type(IPV6, [has_ports(6), ports(header(IPV6_HEADER))]),
            ])
        }
    }
}

fn has_prefix(offset: u32, prefix: IpNet) -> Test {
    let words = |address| match address {
        IpAddr::V4(address) => vec![address.to_bits()],
        IpAddr::V6(address) => [96, 64, 32, 0].map(|shift| (address.to_bits() >> shift) as u32).into(),
    };
    let pairs = words(prefix.netmask()).into_iter().zip(words(prefix.network()));
    let tests =
        pairs.zip((offset..).step_by(4)).map(|((mask, value), at)| masked(header(at), BPF_W, mask, value));
    Test::All(tests.collect())
}
