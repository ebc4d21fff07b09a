//! Prints actions.

use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;

use super::value::{hex_bytes, hex_number, ipv6_text, port_text, value_text};
use crate::{
    Action, BundleLoad, Controller, Ct, FieldMatch, Flow, Learn, LearnSource, LearnSpec, Multipath, Nat,
    Zone, port,
};

/// A list of actions, where an empty one is `drop`.
pub fn list_text(actions: impl IntoIterator<Item: Display>) -> String {
    let actions: Vec<String> = actions.into_iter().map(|action| action.to_string()).collect();
    if actions.is_empty() { "drop".into() } else { actions.join(",") }
}

/// `name(a,b)`, with the arguments that are present.
fn call(name: &str, arguments: impl IntoIterator<Item = Option<String>>) -> String {
    format!("{name}({})", arguments.into_iter().flatten().collect::<Vec<_>>().join(","))
}

fn flag(name: &str, set: bool) -> Option<String> {
    set.then(|| name.into())
}

fn option<T: Display + PartialEq>(name: &str, value: T, default: T) -> Option<String> {
    (value != default).then(|| format!("{name}={value}"))
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Output(port::CONTROLLER) => write!(f, "CONTROLLER:{}", u16::MAX),
            Self::Output(to @ ..port::IN_PORT) => write!(f, "output:{to}"),
            Self::Output(to) => f.write_str(&port_text(*to)),
            Self::OutputTruncated { port, max_len } => {
                write!(f, "output(port={},max_len={max_len})", port_text(*port))
            }
            Self::OutputReg(src) => write!(f, "output:{src}"),
            Self::Group(id) => write!(f, "group:{id}"),
            &Self::SetField { field, value, mask } => {
                write!(f, "set_field:{}->{}", value_text(FieldMatch { field, value, mask }), field.name())
            }
            Self::Move { src, dst } => write!(f, "move:{src}->{dst}"),
            Self::StackPush(src) => write!(f, "push:{src}"),
            Self::StackPop(dst) => write!(f, "pop:{dst}"),
            Self::PushVlan(ethertype) => write!(f, "push_vlan:{}", hex_number(*ethertype)),
            Self::PopVlan => f.write_str("pop_vlan"),
            Self::DecTtl => f.write_str("dec_ttl"),
            Self::Resubmit(table) => write!(f, "resubmit(,{table})"),
            Self::ResubmitCt(table) => write!(f, "resubmit(,{table},ct)"),
            Self::Clone(actions) => write!(f, "clone({})", list_text(actions)),
            Self::Ct(ct) => f.write_str(&ct_text(ct)),
            Self::Nat(nat) => f.write_str(&nat_text(nat)),
            Self::CtClear => f.write_str("ct_clear"),
            Self::Controller(controller) => f.write_str(&controller_text(controller)),
            Self::CheckPktLarger { length, dst } => write!(f, "check_pkt_larger({length})->{dst}"),
            Self::Multipath(Multipath { fields, basis, algorithm, links, arg, dst }) => {
                write!(f, "multipath({fields},{basis},{algorithm},{links},{arg},{dst})")
            }
            Self::BundleLoad(BundleLoad { fields, basis, algorithm, dst, members }) => {
                let members = members.iter().map(|&member| port_text(member)).collect::<Vec<_>>().join(",");
                write!(f, "bundle_load({fields},{basis},{algorithm},ofport,{dst},members:{members})")
            }
            Self::Learn(learn) => f.write_str(&learn_text(learn)),
            Self::Conjunction { id, clause, clauses } => write!(f, "conjunction({id},{clause}/{clauses})"),
            Self::SetQueue(id) => write!(f, "set_queue:{id}"),
            Self::Note(data) => write!(f, "note:{}", hex_bytes(data, ".")),
            Self::Exit => f.write_str("exit"),
            Self::Unknown(bytes) => write!(f, "unknown_action:{}", hex::encode(bytes)),
        }
    }
}

fn controller_text(controller: &Controller) -> String {
    let Controller { max_len, userdata, meter_id, pause } = controller;
    if userdata.is_empty() && meter_id.is_none() && !pause {
        return format!("CONTROLLER:{max_len}");
    }
    call(
        "controller",
        [
            option("max_len", *max_len, u16::MAX),
            option("userdata", hex_bytes(userdata, ".").as_str(), ""),
            flag("pause", *pause),
            meter_id.map(|id| format!("meter_id={id}")),
        ],
    )
}

fn ct_text(ct: &Ct) -> String {
    let (nat, rest) = match ct.actions.as_slice() {
        [Action::Nat(nat), rest @ ..] => (Some(nat_text(nat)), rest),
        all => (None, all),
    };
    call(
        "ct",
        [
            flag("commit", ct.commit),
            flag("force", ct.force),
            ct.table.map(|table| format!("table={table}")),
            match ct.zone {
                Zone::Immediate(zone) => option("zone", zone, 0),
                Zone::Field(src) => Some(format!("zone={src}")),
            },
            nat,
            (!rest.is_empty()).then(|| format!("exec({})", list_text(rest))),
            ct.alg.map(|alg| format!("alg={alg}")),
        ],
    )
}

fn range_text<T: PartialEq>((first, last): (T, T), text: impl Fn(T) -> String) -> String {
    if first == last { text(first) } else { format!("{}-{}", text(first), text(last)) }
}

fn nat_text(nat: &Nat) -> String {
    let Some(direction) = nat.direction else { return "nat".into() };
    let Some(addresses) = nat.addresses else { return format!("nat({direction})") };
    let addresses = range_text(addresses, |address| match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) if nat.ports.is_some() => format!("[{}]", ipv6_text(address.into())),
        IpAddr::V6(address) => ipv6_text(address.into()),
    });
    let ports = nat.ports.map(|ports| format!(":{}", range_text(ports, |port| port.to_string())));
    call(
        "nat",
        [
            Some(format!("{direction}={addresses}{}", ports.unwrap_or_default())),
            flag("persistent", nat.persistent),
            flag("hash", nat.hash),
            flag("random", nat.random),
        ],
    )
}

fn learn_text(learn: &Learn) -> String {
    let options = [
        Some(format!("table={}", learn.table)),
        option("idle_timeout", learn.idle_timeout, 0),
        option("hard_timeout", learn.hard_timeout, 0),
        option("priority", learn.priority, Flow::DEFAULT_PRIORITY),
        flag("send_flow_rem", learn.send_flow_removed),
        flag("delete_learned", learn.delete_learned),
        option("cookie", hex_number(learn.cookie).as_str(), "0"),
        option("limit", learn.limit, 0),
        learn.result.map(|dst| format!("result_dst={dst}")),
    ];
    call("learn", options.into_iter().chain(learn.specs.iter().map(|&spec| Some(spec_text(spec)))))
}

fn spec_text(spec: LearnSpec) -> String {
    match spec {
        LearnSpec::Match { src: LearnSource::Field(src), dst } if src == dst => dst.to_string(),
        LearnSpec::Match { src: LearnSource::Field(src), dst } => format!("{dst}={src}"),
        LearnSpec::Match { src: LearnSource::Value(value), dst } => match (dst.field, dst.place(value)) {
            (field, Some((value, _))) if dst == field.into() => {
                format!(
                    "{}={}",
                    field.name(),
                    value_text(FieldMatch { field, value, mask: field.full_mask() })
                )
            }
            _ => format!("{dst}={}", hex_number(value)),
        },
        LearnSpec::Load { src: LearnSource::Field(src), dst } => format!("load:{src}->{dst}"),
        LearnSpec::Load { src: LearnSource::Value(value), dst } => {
            format!("load:{}->{dst}", hex_number(value))
        }
        LearnSpec::Output(src) => format!("output:{src}"),
    }
}
