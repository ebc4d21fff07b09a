//! Parses actions.

use std::net::IpAddr;

use bytes::BytesMut;

use super::token::{Item, Parsed, bad, blame, choice, items, number, split};
use super::value::{parse_field, parse_hex_bytes, parse_port, parse_subfield, parse_value};
use crate::action::{MAX_NESTING, put_actions};
use crate::{
    Action, BundleLoad, Controller, Ct, Field, FieldMatch, Learn, LearnSource, LearnSpec, Multipath, Nat,
    Zone, port,
};

pub fn parse_action(item: Item<'_>, depth: usize) -> Parsed<'_, Action> {
    if depth > MAX_NESTING {
        return bad(item.key, format!("actions nest at most {MAX_NESTING} deep"));
    }
    let action = interpret(item, depth)?;
    blame(item.text, put_actions(std::slice::from_ref(&action), &mut BytesMut::new()))?;
    Ok(action)
}

fn nested(text: &str, depth: usize) -> Parsed<'_, Vec<Action>> {
    if text == "drop" {
        return Ok(Vec::new());
    }
    items(text)?.into_iter().map(|item| parse_action(item, depth + 1)).collect()
}

fn interpret(item: Item<'_>, depth: usize) -> Parsed<'_, Action> {
    let value = item.value;
    Ok(match item.key.to_ascii_lowercase().as_str() {
        "output" if value.starts_with("port=") => {
            let (port, max_len) = split(&value["port=".len()..], ",max_len=")?;
            Action::OutputTruncated { port: parse_port(port)?, max_len: number(max_len)? }
        }
        "output" => match (parse_port(value), parse_subfield(value)) {
            (Ok(to), _) => Action::Output(to),
            (_, Ok(src)) => Action::OutputReg(src),
            (Err(port), Err(subfield)) => return Err(if value.contains('[') { subfield } else { port }),
        },
        "group" => Action::Group(number(value)?),
        "set_field" => {
            let (value, field) = split(value, "->")?;
            let FieldMatch { field, value, mask } = parse_value(parse_field(field)?, value)?;
            Action::SetField { field, value, mask }
        }
        "load" => {
            let (value, dst) = split(value, "->")?;
            Action::load(parse_subfield(dst)?, number::<u128>(value)?)
        }
        "move" => {
            let (src, dst) = split(value, "->")?;
            Action::Move { src: parse_subfield(src)?, dst: parse_subfield(dst)? }
        }
        "push" => Action::StackPush(parse_subfield(value)?),
        "pop" => Action::StackPop(parse_subfield(value)?),
        "push_vlan" => Action::PushVlan(number(value)?),
        "pop_vlan" | "strip_vlan" => item.bare(Action::PopVlan)?,
        "dec_ttl" => item.bare(Action::DecTtl)?,
        "resubmit" => match arguments(value)[..] {
            ["", table] => Action::Resubmit(number(table)?),
            ["", table, "ct"] => Action::ResubmitCt(number(table)?),
            _ => return bad(item.text, "expected resubmit(,TABLE) or resubmit(,TABLE,ct)"),
        },
        "clone" => Action::Clone(nested(value, depth)?),
        "ct" => Action::Ct(ct(value, depth)?),
        "nat" => Action::Nat(nat(value)?),
        "ct_clear" => item.bare(Action::CtClear)?,
        "controller" => match controller(value)? {
            plain if plain == Controller::default() => Action::Output(port::CONTROLLER),
            controller => Action::Controller(controller),
        },
        "check_pkt_larger" => {
            let (length, dst) = split(value, ")->")?;
            Action::CheckPktLarger { length: number(length)?, dst: parse_subfield(dst)? }
        }
        "multipath" => Action::Multipath(multipath(item)?),
        "bundle_load" => Action::BundleLoad(bundle_load(item)?),
        "learn" => Action::Learn(learn(value)?),
        "conjunction" => {
            let (id, position) = split(value, ",")?;
            let (clause, clauses) = split(position.trim(), "/")?;
            Action::Conjunction { id: number(id.trim())?, clause: number(clause)?, clauses: number(clauses)? }
        }
        "set_queue" => Action::SetQueue(number(value)?),
        "note" => Action::note(parse_hex_bytes(value)?),
        "exit" => item.bare(Action::Exit)?,
        "drop" => return bad(item.text, "drop must be the only action"),
        "meter" => return bad(item.text, "meter must come first among a flow's own actions"),
        "goto_table" => return bad(item.text, "goto_table must come last among a flow's own actions"),
        _ => Action::Output(parse_port(item.text).or_else(|_| bad(item.key, "no such action"))?),
    })
}

/// Arguments that are known by position, and so may be empty.
fn arguments(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).collect()
}

fn controller(text: &str) -> Parsed<'_, Controller> {
    let mut controller = Controller::default();
    for item in items(text)? {
        match item.key {
            "max_len" => controller.max_len = number(item.value)?,
            "userdata" => controller.userdata = parse_hex_bytes(item.value)?,
            "meter_id" => controller.meter_id = Some(number(item.value)?),
            "pause" => controller.pause = item.bare(true)?,
            _ => {
                controller.max_len = number(item.text)
                    .or_else(|_| bad(item.text, "expected a length, max_len, userdata, meter_id or pause"))?
            }
        }
    }
    Ok(controller)
}

fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

fn ct(text: &str, depth: usize) -> Parsed<'_, Ct> {
    let mut ct = Ct::default();
    for item in items(text)? {
        match item.key {
            "commit" => ct.commit = item.bare(true)?,
            "force" => ct.force = item.bare(true)?,
            "table" => ct.table = Some(number(item.value)?),
            "zone" if is_number(item.value) => ct.zone = Zone::Immediate(number(item.value)?),
            "zone" => ct.zone = Zone::Field(parse_subfield(item.value)?),
            "alg" => ct.alg = Some(choice(item.value)?),
            "nat" => ct.actions.push(parse_action(item, depth + 1)?),
            "exec" => ct.actions.extend(nested(item.value, depth)?),
            _ => return bad(item.key, "expected commit, force, table, zone, alg, nat or exec"),
        }
    }
    Ok(ct)
}

fn range<'a, T>(text: &'a str, parse: fn(&'a str) -> Parsed<'a, T>) -> Parsed<'a, (T, T)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Ok((parse(first)?, parse(last)?))
}

fn address(text: &str) -> Parsed<'_, IpAddr> {
    text.trim_matches(['[', ']']).parse().or_else(|_| bad(text, "expected an IP address"))
}

fn nat(text: &str) -> Parsed<'_, Nat> {
    let mut nat = Nat::default();
    for item in items(text)? {
        match item.key {
            "persistent" => nat.persistent = item.bare(true)?,
            "hash" => nat.hash = item.bare(true)?,
            "random" => nat.random = item.bare(true)?,
            "src" | "dst" => {
                nat.direction = Some(choice(item.key)?);
                // An IPv6 address that ports follow is in brackets.
                let (addresses, ports) = match item.value.rsplit_once(':') {
                    Some((addresses, ports)) if addresses.ends_with(']') || !addresses.contains(':') => {
                        (addresses, Some(ports))
                    }
                    _ => (item.value, None),
                };
                nat.addresses = (!addresses.is_empty()).then(|| range(addresses, address)).transpose()?;
                nat.ports = ports.map(|ports| range(ports, number)).transpose()?;
            }
            _ => return bad(item.key, "expected src, dst, persistent, hash or random"),
        }
    }
    Ok(nat)
}

fn multipath(item: Item<'_>) -> Parsed<'_, Multipath> {
    let [fields, basis, algorithm, links, arg, dst] = arguments(item.value)[..] else {
        return bad(item.text, "expected multipath(FIELDS,BASIS,ALGORITHM,LINKS,ARG,DST)");
    };
    Ok(Multipath {
        fields: choice(fields)?,
        basis: number(basis)?,
        algorithm: choice(algorithm)?,
        links: number(links)?,
        arg: number(arg)?,
        dst: parse_subfield(dst)?,
    })
}

fn bundle_load(item: Item<'_>) -> Parsed<'_, BundleLoad> {
    let (head, members) = split(item.value, "members:")?;
    let [fields, basis, algorithm, "ofport", dst, ""] = arguments(head)[..] else {
        return bad(item.text, "expected bundle_load(FIELDS,BASIS,ALGORITHM,ofport,DST,members:PORTS)");
    };
    Ok(BundleLoad {
        fields: choice(fields)?,
        basis: number(basis)?,
        algorithm: choice(algorithm)?,
        dst: parse_subfield(dst)?,
        members: items(members)?.into_iter().map(|member| parse_port(member.text)).collect::<Parsed<_>>()?,
    })
}

fn learn(text: &str) -> Parsed<'_, Learn> {
    let mut learn = Learn::default();
    for item in items(text)? {
        match item.key {
            "table" => learn.table = number(item.value)?,
            "priority" => learn.priority = number(item.value)?,
            "cookie" => learn.cookie = number(item.value)?,
            "idle_timeout" => learn.idle_timeout = number(item.value)?,
            "hard_timeout" => learn.hard_timeout = number(item.value)?,
            "limit" => learn.limit = number(item.value)?,
            "result_dst" => learn.result = Some(parse_subfield(item.value)?),
            "send_flow_rem" => learn.send_flow_removed = item.bare(true)?,
            "delete_learned" => learn.delete_learned = item.bare(true)?,
            "output" => learn.specs.push(LearnSpec::Output(parse_subfield(item.value)?)),
            "load" => {
                let (src, dst) = split(item.value, "->")?;
                let src = if is_number(src) {
                    LearnSource::Value(number(src)?)
                } else {
                    LearnSource::Field(parse_subfield(src)?)
                };
                learn.specs.push(LearnSpec::Load { src, dst: parse_subfield(dst)? });
            }
            _ => learn.specs.push(learn_match(item)?),
        }
    }
    Ok(learn)
}

fn learn_match(item: Item<'_>) -> Parsed<'_, LearnSpec> {
    let dst = parse_subfield(item.key)?;
    let src = match parse_subfield(item.value) {
        _ if item.value.is_empty() => LearnSource::Field(dst),
        Ok(src) => LearnSource::Field(src),
        Err(_) if dst != dst.field.into() => LearnSource::Value(number(item.value)?),
        Err(_) => match parse_value(dst.field, item.value)? {
            entry if !entry.is_exact() => {
                return bad(item.value, "learn takes no mask; name a range of bits instead");
            }
            entry if dst.field == Field::InPort => {
                LearnSource::Value(blame(item.value, port::narrow(entry.value as u32))?.into())
            }
            entry => LearnSource::Value(entry.value),
        },
    };
    Ok(LearnSpec::Match { src, dst })
}
