//! A rule's protocol, and what its port range means for each.
//!
//! Tempest looks for certain phrases in these errors, so they are part of the API.

use deuteron_topology::{Family, Protocol, SecurityRule};
use serde_json::Value as Json;

use crate::ApiError;
use crate::resource::{Result, parse};

const ICMP: u8 = 1;
const ICMP_V6: u8 = 58;
/// TCP, UDP and SCTP. Neutron adds DCCP and UDP-Lite, whose ports Open vSwitch cannot match.
const WITH_PORTS: [u8; 3] = [6, 17, 132];
const IPV6_ONLY: [u8; 6] = [41, 43, 44, ICMP_V6, 59, 60];

const NAMES: [(&str, u8); 25] = [
    ("ah", 51),
    ("dccp", 33),
    ("egp", 8),
    ("esp", 50),
    ("gre", 47),
    ("hopopt", 0),
    ("icmp", ICMP),
    ("icmpv6", ICMP_V6),
    ("igmp", 2),
    ("ip", 0),
    ("ipip", 4),
    ("ipv6-encap", 41),
    ("ipv6-frag", 44),
    ("ipv6-icmp", ICMP_V6),
    ("ipv6-nonxt", 59),
    ("ipv6-opts", 60),
    ("ipv6-route", 43),
    ("ospf", 89),
    ("pgm", 113),
    ("rsvp", 46),
    ("sctp", 132),
    ("tcp", 6),
    ("udp", 17),
    ("udplite", 136),
    ("vrrp", 112),
];

pub(super) fn parse_protocol(json: &Json) -> Result<Option<Protocol>> {
    let name = json.as_str().map_or_else(|| json.to_string(), str::to_ascii_lowercase);
    if json.is_null() || name == "any" {
        return Ok(None);
    }
    if let Ok(number) = name.parse::<u8>() {
        return Ok(Some(Protocol { name: number.to_string(), number }));
    }
    let Some(&(_, number)) = NAMES.iter().find(|(known, _)| *known == name) else {
        let names = NAMES.map(|(name, _)| name).join(", ");
        let message = format_args!("expected a number from 0 to 255, any, {names}, but got {json}.");
        return Err(ApiError::bad_request("SecurityGroupRuleInvalidProtocol", message));
    };
    Ok(Some(Protocol { name, number }))
}

pub(super) fn parse_port(json: &Json) -> Result<Option<u16>> {
    parse::nullable(json, |json| parse::within(json, 0..=u16::MAX).map_err(|_| invalid_port(json)))
}

fn invalid_port(port: &Json) -> ApiError {
    let port = port.as_str().map_or_else(|| port.to_string(), str::to_owned);
    let message = format_args!("Invalid value for port {port}: ports run from 1 to 65535.");
    ApiError::bad_request("SecurityGroupInvalidPortValue", message)
}

/// Rewrites the rule as Neutron would store it.
pub(super) fn normalize(rule: &mut SecurityRule) {
    if (rule.port_range_min, rule.port_range_max) == (Some(1), Some(u16::MAX)) {
        (rule.port_range_min, rule.port_range_max) = (None, None);
    }
    if let Some(protocol) = &mut rule.protocol
        && rule.family == Family::V6
        && [ICMP, ICMP_V6].contains(&protocol.number)
    {
        let is_number = protocol.name.parse::<u8>().is_ok();
        let name = if is_number { ICMP_V6.to_string() } else { "ipv6-icmp".into() };
        *protocol = Protocol { name, number: ICMP_V6 };
    }
}

pub(super) fn check(rule: &SecurityRule) -> Result<()> {
    check_range(rule.protocol.as_ref(), rule.port_range_min, rule.port_range_max)?;
    match &rule.protocol {
        Some(Protocol { name, number }) if rule.family == Family::V4 && IPV6_ONLY.contains(number) => {
            let message = format_args!("Protocol {name} needs the ethertype IPv6.");
            Err(ApiError::bad_request("SecurityGroupEthertypeConflictWithProtocol", message))
        }
        _ => Ok(()),
    }
}

fn check_range(protocol: Option<&Protocol>, min: Option<u16>, max: Option<u16>) -> Result<()> {
    let refuse = |kind, message: &str| Err(ApiError::bad_request(kind, message));
    match (protocol.map(|protocol| protocol.number), min, max) {
        (_, None, None) => Ok(()),
        (None, ..) => refuse("SecurityGroupProtocolRequiredWithPorts", "A port range needs a protocol."),
        (Some(ICMP | ICMP_V6), Some(256..), _) => {
            refuse("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP type: use 0 to 255.")
        }
        (Some(ICMP | ICMP_V6), _, Some(256..)) => {
            refuse("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP code: use 0 to 255.")
        }
        (Some(ICMP | ICMP_V6), None, _) => refuse(
            "SecurityGroupMissingIcmpType",
            "The rule has a code, so it needs a type, but the ICMP type (port-range-min) is missing.",
        ),
        (Some(ICMP | ICMP_V6), ..) => Ok(()),
        (Some(number), ..) if !WITH_PORTS.contains(&number) => {
            refuse("SecurityGroupInvalidProtocolForPort", "Only TCP, UDP and SCTP rules can name ports.")
        }
        (_, Some(0), _) | (_, _, Some(0)) => Err(invalid_port(&0.into())),
        (_, Some(min), Some(max)) if min <= max => Ok(()),
        _ => refuse(
            "SecurityGroupInvalidPortRange",
            "Give both ends of the range; port_range_min must be <= port_range_max.",
        ),
    }
}
