//! Random flows that a switch accepts.
//!
//! What a flow may do depends on what it matches, so a flow is built from lists of numbers: one for its match,
//! and one for each action. A smaller number is always the simpler choice, so proptest shrinks a failing flow by
//! dropping its actions and its fields.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::Bytes;
use deuteron_openflow::Field::*;
use deuteron_openflow::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRunner};
use strum::VariantArray;

/// The group and the meter that generated flows use.
pub const SHARED_ID: u32 = 7;

/// Fields that can be matched and written in any packet, registers apart.
const GENERAL: &[Field] = &[EthSrc, EthDst, TunId, TunSrc, TunDst, TunIpv6Src, TunIpv6Dst, PktMark, Metadata];

/// The numbers that are left. Once they run out, every choice is the simplest.
struct Generator(std::vec::IntoIter<u32>);

/// What a flow's match allows its actions to do.
#[derive(Default)]
struct Context {
    writable: Vec<Field>,
    ethertype: u16,
    protocol: u8,
    connected: bool,
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 100_000,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn flow() -> impl Strategy<Value = Flow> {
    let numbers = |count| vec(any::<u32>(), count);
    (numbers(200), vec(numbers(80), 0..7))
        .prop_map(|(head, actions)| Generator(head.into_iter()).flow(actions))
}

/// Flows with distinct keys, in order of key, for the tests that show Open vSwitch many flows at once.
pub fn flows(seed: u64, count: u16) -> Vec<Flow> {
    let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(seed), ..config(0) });
    let sample = |index| Flow {
        priority: Flow::DEFAULT_PRIORITY - index,
        ..flow().new_tree(&mut runner).unwrap().current()
    };
    let mut flows: Vec<Flow> = (0..count).map(sample).collect();
    flows.sort_by_key(|flow| (flow.table, flow.priority));
    flows
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        ((u64::from(self.0.next().unwrap_or(0)) * bound as u64) >> 32) as usize
    }

    fn between(&mut self, first: u8, last: u8) -> u8 {
        first + self.below(usize::from(last - first) + 1) as u8
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    /// Favours the edges: zero, all ones, prefixes and small numbers.
    fn value(&mut self, bits: u8) -> u128 {
        let any = (0..bits.div_ceil(32)).fold(0, |any, _| any << 32 | u128::from(self.0.next().unwrap_or(0)));
        let (full, shift) = (u128::MAX >> (128 - bits), self.between(0, bits - 1));
        self.pick(&[0, full, full << shift, (any & full) >> shift, any, any]) & full
    }

    fn subfield(&mut self, fields: &[Field], bits: u8) -> Subfield {
        let wide: Vec<Field> = fields.iter().copied().filter(|field| field.bits() >= bits).collect();
        let field = self.pick(&wide);
        Subfield::new(field, self.between(0, field.bits() - bits), bits)
    }

    fn register(&mut self, bits: u8) -> Subfield {
        self.subfield(&registers(), bits)
    }

    fn some_register(&mut self) -> Subfield {
        let bits = self.between(1, 128);
        self.register(bits)
    }

    fn port(&mut self) -> u32 {
        self.pick(&[1, 2, 300, port::MAX - 1, port::LOCAL])
    }

    fn add_some(&mut self, mut matches: Match, fields: &[Field], one_in: usize) -> Match {
        for &field in fields {
            if self.one_in(one_in) {
                let bits = field.full_mask().count_ones() as u8;
                let mask = if field.is_maskable() && self.one_in(2) { self.value(bits) } else { u128::MAX };
                matches = matches.masked(field, self.value(bits), mask);
            }
        }
        matches
    }

    fn packet_headers(&mut self, context: &mut Context) -> Match {
        let mut matches = Match::new();
        context.ethertype = self.pick(&[0, 0x800, 0x800, 0x86dd, 0x86dd, 0x806, 0x8035, 0x88cc]);
        let mut fields = match context.ethertype {
            0 => return matches,
            0x800 => vec![Ipv4Src, Ipv4Dst, IpDscp, IpEcn, NwTtl],
            0x86dd => vec![Ipv6Src, Ipv6Dst, IpDscp, IpEcn, NwTtl],
            0x806 | 0x8035 => vec![ArpOp, ArpSpa, ArpTpa, ArpSha, ArpTha],
            _ => vec![],
        };
        if fields.contains(&NwTtl) {
            context.protocol = self.pick(&[0, 6, 17, 132, 47, 1, 58, 58]);
            if context.protocol != 0 {
                matches = matches.with(IpProto, context.protocol);
            }
            if self.one_in(4) {
                let (value, mask) = self.pick(&[(0u8, 3u8), (1, 3), (1, 1), (0, 2)]);
                matches =
                    matches.masked(IpFrag, if context.protocol == 0 && mask == 3 { 3 } else { value }, mask);
            }
        }
        match (context.ethertype, context.protocol) {
            (_, 6) => {
                fields.extend([TcpSrc, TcpDst]);
                matches = self.add_some(matches, &[TcpFlags], 2);
            }
            (_, 17) => fields.extend([UdpSrc, UdpDst]),
            (_, 132) => fields.extend([SctpSrc, SctpDst]),
            (0x800, 1) => fields.extend([Icmpv4Type, Icmpv4Code]),
            (0x86dd, 58) if self.one_in(3) => fields.extend([Icmpv6Type, Icmpv6Code]),
            (0x86dd, 58) => {
                let (kind, link_address) = self.pick(&[(135u8, NdSll), (136, NdTll)]);
                matches = matches.with(Icmpv6Type, kind);
                fields.extend([NdTarget, link_address]);
            }
            _ => {}
        }
        context.writable.extend(&fields);
        self.add_some(matches.with(EthType, context.ethertype), &fields, 3)
    }

    fn matches(&mut self, context: &mut Context) -> Match {
        let mut matches = self.packet_headers(context);
        matches = self.add_some(matches, &registers(), 30);
        matches = self.add_some(matches, GENERAL, 8);
        matches = self.add_some(matches, &[ConjId, CtZone, CtMark, CtLabel], 8);
        if self.one_in(3) {
            let subfield = self.some_register();
            matches = matches.with(InPort, self.port()).bits(subfield, self.value(subfield.bits));
        }
        matches = match 15 - self.below(16) {
            0 => matches.untagged(),
            1 => matches.vlan(self.value(12) as u16),
            2 => matches.with(VlanTci, self.value(16) | 0x1000),
            3 => matches.with(VlanTci, 0u8),
            4 => matches.masked(VlanTci, self.value(16) | 0x1000, self.value(12) | 0xf000),
            5 => matches.masked(VlanVid, self.value(12) | 0x1000, self.value(13)),
            _ => matches,
        };
        context.connected = context.writable.contains(&NwTtl) && self.one_in(3);
        if context.connected {
            let valid = u128::from(ct_state::TRACKED | ct_state::INVALID);
            matches = self.add_some(matches, &[CtState], 2).masked(CtState, ct_state::TRACKED, valid);
            let addresses =
                if context.ethertype == 0x800 { [CtNwSrc, CtNwDst] } else { [CtIpv6Src, CtIpv6Dst] };
            matches = self.add_some(matches, &addresses, 2);
            if self.one_in(2) {
                matches = self.add_some(matches.with(CtNwProto, 6u8), &[CtTpSrc, CtTpDst], 2);
            }
        }
        matches
    }

    fn set(&mut self, fields: &[Field]) -> Action {
        let field = self.pick(fields);
        if !field.is_maskable() || self.one_in(2) {
            return Action::set(field, self.value(field.bits()) & field.full_mask());
        }
        let bits = self.between(1, field.bits());
        Action::load(self.subfield(&[field], bits), self.value(bits))
    }

    fn nat(&mut self, context: &Context) -> Nat {
        let direction = Some(self.pick(NatDirection::VARIANTS));
        if self.one_in(5) {
            return Nat { direction, ..Nat::default() };
        }
        let mut range = |bits| {
            let (one, other) = (self.value(bits).max(1), self.value(bits).max(1));
            (one, one.max(other))
        };
        let address = |bits: u128| match context.ethertype {
            0x800 => IpAddr::from(Ipv4Addr::from(bits as u32)),
            _ => Ipv6Addr::from(bits).into(),
        };
        let (addresses, ports) = (range(if context.ethertype == 0x800 { 32 } else { 128 }), range(16));
        let (hash, random) = self.pick(&[(false, false), (true, false), (false, true)]);
        Nat {
            direction,
            addresses: Some((address(addresses.0), address(addresses.1))),
            ports: self.one_in(2).then_some((ports.0 as u16, ports.1 as u16)),
            persistent: self.one_in(2),
            hash,
            random,
        }
    }

    fn ct(&mut self, context: &Context) -> Ct {
        let commit = self.one_in(2);
        let mut actions = Vec::new();
        if self.one_in(2) {
            actions.push(Action::Nat(if commit { self.nat(context) } else { Nat::default() }));
        }
        while commit && self.one_in(2) {
            actions.push(self.set(&[CtMark, CtLabel]));
        }
        Ct {
            commit,
            force: commit && self.one_in(2),
            zone: if self.one_in(2) {
                Zone::Immediate(self.value(16) as u16)
            } else {
                Zone::Field(self.register(16))
            },
            table: self.one_in(2).then(|| self.between(0, 249)),
            alg: [(6, Alg::Ftp), (17, Alg::Tftp)]
                .iter()
                .find(|row| row.0 == context.protocol)
                .map(|row| row.1),
            actions,
        }
    }

    fn learn(&mut self) -> Learn {
        let mut specs = Vec::new();
        while self.below(4) > 0 {
            let dst = if self.one_in(2) {
                self.some_register()
            } else {
                self.pick(&[EthDst, TunDst, InPort]).into()
            };
            let value =
                if dst.field == InPort { u128::from(self.port() as u16) } else { self.value(dst.bits) };
            let sources = [
                LearnSource::Value(value),
                LearnSource::Field(dst),
                LearnSource::Field(self.register(dst.bits)),
            ];
            let src = self.pick(&sources);
            specs.push(self.pick(&[
                LearnSpec::Match { src, dst },
                LearnSpec::Load { src, dst },
                LearnSpec::Output(InPort.into()),
            ]));
        }
        Learn {
            table: 251,
            priority: self.pick(&[0, 5, Flow::DEFAULT_PRIORITY]),
            cookie: self.value(63) as u64,
            idle_timeout: self.value(16) as u16,
            hard_timeout: self.value(16) as u16,
            send_flow_removed: self.one_in(2),
            delete_learned: self.one_in(2),
            limit: self.pick(&[0, 100]),
            result: self.one_in(2).then(|| self.register(1)),
            specs,
        }
    }

    fn nested_actions(&mut self, context: &Context) -> Vec<Action> {
        (0..self.below(4)).flat_map(|_| self.action(context)).collect()
    }

    /// One action, after any that must come before it.
    fn action(&mut self, context: &Context) -> Vec<Action> {
        let is_ip = context.writable.contains(&NwTtl);
        let mut actions = Vec::new();
        let field = self.pick(&context.writable);
        let bits = self.between(1, field.bits());
        let (subfield, number) = (self.subfield(&[field], bits), self.value(32) as u32);
        let action = match self.between(0, 25) {
            0 if self.one_in(4) => {
                Action::OutputTruncated { port: self.between(1, 9).into(), max_len: 14 + number % 2000 }
            }
            0 => Action::Output(self.port()),
            1 => Action::Output(self.pick(&[
                port::IN_PORT,
                port::NORMAL,
                port::FLOOD,
                port::ALL,
                port::CONTROLLER,
            ])),
            2 => Action::OutputReg(self.register(bits.min(64))),
            3 => Action::Group(SHARED_ID),
            4 => Action::copy(subfield, self.register(bits)),
            5 => self.pick(&[Action::StackPush as fn(_) -> _, Action::StackPop])(subfield),
            6 => {
                let id = self.value(12) as u16;
                let set = [
                    Action::set_vlan(id),
                    Action::load(VlanVid.into(), id),
                    Action::set(VlanPcp, id & 7),
                    Action::set(VlanTci, id | VLAN_PRESENT),
                    Action::copy(self.register(12), VlanVid),
                ];
                actions.extend([Action::PushVlan(0x8100), self.pick(&set)]);
                Action::PopVlan
            }
            7 if is_ip => Action::DecTtl,
            8 | 9 if is_ip => Action::Ct(self.ct(context)),
            10 if context.connected => Action::ResubmitCt(3),
            10 => Action::Resubmit(self.between(0, 254)),
            11 => Action::Clone(self.nested_actions(context)),
            12 => self.pick(&[Action::CtClear, Action::Exit, Action::SetQueue(number)]),
            13 => Action::Controller(Controller { max_len: 128, ..Controller::default() }),
            14 => Action::Controller(Controller {
                max_len: self.value(16) as u16,
                userdata: vec![number as u8; usize::from(bits % 20) + 1],
                meter_id: self.one_in(2).then_some(SHARED_ID),
                pause: self.one_in(2),
            }),
            15 => Action::CheckPktLarger { length: number as u16, dst: self.register(1) },
            16 => Action::Multipath(Multipath {
                fields: self.pick(HashFields::VARIANTS),
                basis: self.value(16) as u16,
                algorithm: self.pick(MultipathAlgorithm::VARIANTS),
                links: number % 65_536 + 1,
                arg: number,
                dst: self.register(16),
            }),
            17 => Action::BundleLoad(BundleLoad {
                fields: self.pick(HashFields::VARIANTS),
                basis: self.value(16) as u16,
                algorithm: self.pick(BundleAlgorithm::VARIANTS),
                dst: self.register(16),
                members: (0..bits % 7).map(|_| self.port()).collect(),
            }),
            18 => Action::Learn(self.learn()),
            19 => Action::note(vec![number as u8; usize::from(bits % 20)]),
            20 => Action::load(InPort.into(), self.port() as u16),
            21 => self.set(&registers()),
            _ => self.set(&context.writable),
        };
        actions.push(action);
        actions
    }

    fn flow(&mut self, actions: Vec<Vec<u32>>) -> Flow {
        let mut context = Context { writable: GENERAL.to_vec(), ..Context::default() };
        let table = self.pick(&[0, 1, 100]);
        let flow = Flow {
            cookie: self.value(63) as u64,
            idle_timeout: self.pick(&[0, 0, 3600]),
            hard_timeout: self.pick(&[0, 0, u16::MAX]),
            flags: self.pick(&[0, 0, Flow::SEND_FLOW_REMOVED]),
            ..Flow::new(table, Flow::DEFAULT_PRIORITY, self.matches(&mut context))
        };
        if self.one_in(20) {
            let clause = |id| Action::Conjunction { id, clause: id as u8, clauses: 3 };
            return Flow { actions: (1..=self.between(1, 3).into()).map(clause).collect(), ..flow };
        }
        Flow {
            meter: self.one_in(5).then_some(SHARED_ID),
            actions: actions
                .into_iter()
                .flat_map(|numbers| Self(numbers.into_iter()).action(&context))
                .collect(),
            goto: self.one_in(3).then_some(table + 1),
            ..flow
        }
    }
}

fn registers() -> Vec<Field> {
    Field::ALL.iter().copied().filter(|field| (Reg0..=Xxreg3).contains(field)).collect()
}

/// An Ethernet frame of the local experimental type.
pub fn frame() -> Bytes {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5][..], &[0x5a; 47]].concat().into()
}
