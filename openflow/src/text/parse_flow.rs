//! Parses matches and flows.

use std::str::FromStr;

use super::parse_action::parse_action;
use super::token::{Item, ParseError, Parsed, bad, blame, items, number};
use super::value::{parse_field, parse_port, parse_subfield, parse_value};
use super::{FLOW_FLAGS, PROTOCOLS};
use crate::{Field, Flow, Match, Selector, VLAN_PRESENT};

impl FromStr for Match {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        items(text).and_then(|items| parse_match(&items)).map_err(|bad| bad.within(text))
    }
}

/// What parses also encodes. The counters in a line of `dump-flows` are skipped.
impl FromStr for Flow {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_flow(text).map_err(|bad| bad.within(text))
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_selector(text).map_err(|bad| bad.within(text))
    }
}

fn parse_selector(text: &str) -> Parsed<'_, Selector> {
    let (mut selector, mut matches) = (Selector::default(), Vec::new());
    for item in items(text)? {
        match item.key {
            "table" => selector.filter.table = Some(number(item.value)?).filter(|&table| table != u8::MAX),
            "priority" => selector.priority = Some(number(item.value)?),
            "out_port" => selector.out_port = Some(parse_port(item.value)?),
            "out_group" => selector.out_group = Some(number(item.value)?),
            "cookie" => {
                let (cookie, mask) = item.value.split_once('/').unwrap_or((item.value, "-1"));
                selector.filter.cookie = number(cookie)?;
                selector.filter.cookie_mask = if mask == "-1" { u64::MAX } else { number(mask)? };
            }
            "actions" => return bad(item.text, "a filter takes no actions"),
            _ => matches.push(item),
        }
    }
    selector.filter.matches = parse_match(&matches)?;
    Ok(selector)
}

fn parse_flow(text: &str) -> Parsed<'_, Flow> {
    let Some((head, actions)) = text.split_once("actions=") else {
        return bad(text, "a flow needs `actions=`; write `actions=drop` for none");
    };
    let mut flow = Flow::new(0, Flow::DEFAULT_PRIORITY, Match::new());
    let mut matches = Vec::new();
    for item in items(head)? {
        match item.key {
            "table" => flow.table = number(item.value)?,
            "priority" => flow.priority = number(item.value)?,
            "cookie" => flow.cookie = number(item.value)?,
            "idle_timeout" => flow.idle_timeout = number(item.value)?,
            "hard_timeout" => flow.hard_timeout = number(item.value)?,
            "duration" | "n_packets" | "n_bytes" | "idle_age" | "hard_age" => {}
            key => match FLOW_FLAGS.iter().position(|&flag| flag == key) {
                Some(bit) => flow.flags |= item.bare(1 << bit)?,
                None => matches.push(item),
            },
        }
    }
    flow.matches = parse_match(&matches)?;

    let steps = items(actions)?;
    for (index, &item) in steps.iter().enumerate() {
        match item.key {
            "drop" if steps.len() == 1 => item.bare(())?,
            "meter" if index == 0 => flow.meter = Some(number(item.value)?),
            "goto_table" if index == steps.len() - 1 => flow.goto = Some(number(item.value)?),
            _ => flow.actions.push(parse_action(item, 0)?),
        }
    }
    blame(text, flow.encode())?;
    Ok(flow)
}

fn parse_match<'a>(items: &[Item<'a>]) -> Parsed<'a, Match> {
    // Names such as `tp_src` depend on the protocol, wherever in the text that is stated.
    let mut items = items.to_vec();
    items.sort_by_key(|item| {
        !(item.value.is_empty() || matches!(item.key, "dl_type" | "eth_type" | "nw_proto" | "ip_proto"))
    });

    let (mut matches, mut sources) = (Match::new(), Vec::new());
    for item in items {
        if let Some(&(_, ethertype, protocol)) = PROTOCOLS.iter().find(|protocol| protocol.0 == item.text) {
            matches = matches.with(Field::EthType, ethertype);
            if let Some(protocol) = protocol {
                matches = matches.with(Field::IpProto, protocol);
            }
            continue;
        }
        let field;
        (matches, field) = add_field(matches, item)?;
        blame(item.text, matches.check_overflow())?;
        sources.push((field, item.text));
    }
    for entry in matches.entries() {
        // Only the parts of `vlan_tci` can be at fault without an item of their own.
        let source = |field| sources.iter().rfind(|source| source.0 == field);
        if let Some(&(_, text)) = source(entry.field).or(source(Field::VlanTci)) {
            blame(text, matches.check_entry(entry))?;
        }
    }
    Ok(matches)
}

fn add_field<'a>(matches: Match, item: Item<'a>) -> Parsed<'a, (Match, Field)> {
    let is_arp = matches!(matches.get(Field::EthType), Some(0x0806 | 0x8035));
    let field = match (item.key, matches.get(Field::IpProto)) {
        ("dl_vlan", _) => {
            let id = number(item.value)?;
            return Ok((if id == u16::MAX { matches.untagged() } else { matches.vlan(id) }, Field::VlanVid));
        }
        ("dl_vlan_pcp", _) => {
            let tagged = matches.masked(Field::VlanVid, VLAN_PRESENT, VLAN_PRESENT);
            return Ok((tagged.with(Field::VlanPcp, number::<u8>(item.value)?), Field::VlanPcp));
        }
        ("nw_tos", _) => {
            return match number::<u8>(item.value)? {
                tos if tos % 4 == 0 => Ok((matches.with(Field::IpDscp, tos >> 2), Field::IpDscp)),
                _ => bad(item.value, "nw_tos must be a multiple of 4; match its low bits with nw_ecn"),
            };
        }
        (key, _) if key.ends_with(']') => {
            let subfield = parse_subfield(key)?;
            return Ok((matches.bits(subfield, number::<u128>(item.value)?), subfield.field));
        }
        ("nw_src", _) if is_arp => Field::ArpSpa,
        ("nw_dst", _) if is_arp => Field::ArpTpa,
        ("tp_src", Some(17)) => Field::UdpSrc,
        ("tp_dst", Some(17)) => Field::UdpDst,
        ("tp_src", Some(132)) => Field::SctpSrc,
        ("tp_dst", Some(132)) => Field::SctpDst,
        ("icmp_type", Some(58)) => Field::Icmpv6Type,
        ("icmp_code", Some(58)) => Field::Icmpv6Code,
        (key, _) => parse_field(key)?,
    };
    if item.value.is_empty() {
        return bad(item.text, "this field needs a value");
    }
    let entry = parse_value(field, item.value)?;
    Ok((matches.masked(field, entry.value, entry.mask), field))
}
