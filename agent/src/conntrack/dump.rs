//! Reads the lines of `dpctl/dump-conntrack -m`.

use std::net::SocketAddr;

use deuteron_protocol::connections::{Connection, ConnectionState, Tuple};
use deuteron_topology::conntrack::ZoneUse;

/// A TCP or UDP connection that can carry data, and the slot whose zone has it.
pub fn parse(line: &str) -> Option<(u16, Connection)> {
    let (protocol, rest) = line.split_once(",orig=(")?;
    let (original, rest) = rest.split_once("),reply=(")?;
    let (reply, rest) = rest.split_once(')')?;
    let (zone, slot) = ZoneUse::of(value(rest, "zone")?.parse().ok()?);
    let state = match protocol {
        "udp" => ConnectionState::Udp,
        "tcp" if is_open(rest.split_once("protoinfo=(")?.1)? => ConnectionState::TcpOpen,
        _ => return None,
    };
    let mark = value(rest, "mark").unwrap_or("0").parse().ok()?;
    let label =
        u128::from_str_radix(value(rest, "labels").unwrap_or("0").trim_start_matches("0x"), 16).ok()?;
    Some((slot, Connection { zone, state, original: tuple(original)?, reply: tuple(reply)?, mark, label }))
}

/// One that is still opening needs no copy, because its next packet makes an entry.
fn is_open(fields: &str) -> Option<bool> {
    let fields = fields.trim_end_matches(')');
    let states = [value(fields, "state_orig")?, value(fields, "state_reply")?];
    let has = |names: &[&str]| states.iter().any(|state| names.contains(state));
    Some(has(&["ESTABLISHED", "FIN_WAIT_1", "CLOSE_WAIT"]) && !has(&["SYN_SENT", "CLOSED"]))
}

fn tuple(fields: &str) -> Option<Tuple> {
    let end = |address, port| {
        Some(SocketAddr::new(value(fields, address)?.parse().ok()?, value(fields, port)?.parse().ok()?))
    };
    Some(Tuple { source: end("src", "sport")?, destination: end("dst", "dport")? })
}

fn value<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    fields.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

#[test]
fn a_line_gives_its_zone_translation_and_marks() {
    let line = "tcp,orig=(src=2001:db8::1,dst=2001:db8::2,sport=7,dport=80),\
                reply=(src=2001:db8::3,dst=2001:db8::1,sport=8080,dport=7),\
                id=1,zone=49157,status=SEEN_REPLY,mark=9,labels=0xa0000000000000001,\
                protoinfo=(state_orig=FIN_WAIT_2,state_reply=ESTABLISHED)";
    let (slot, Connection { zone, state, reply, mark, label, .. }) = parse(line).unwrap();
    assert_eq!(
        (slot, zone, state, mark, label),
        (5, ZoneUse::Dnat, ConnectionState::TcpOpen, 9, 10 << 64 | 1)
    );
    assert_eq!(reply.source.to_string(), "[2001:db8::3]:8080");
    for other in [
        line.replace("ESTABLISHED", "TIME_WAIT"),
        line.replace("FIN_WAIT_2", "SYN_SENT"),
        line.replace("zone=49157,", ""),
        line.replace("tcp", "sctp"),
    ] {
        assert_eq!(parse(&other), None, "{other}");
    }
}
