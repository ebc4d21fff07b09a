//! A port's `allowed_address_pairs`: what it may send from, besides its own addresses.

use std::collections::BTreeSet;

use deuteron_topology::{AddressPair, Mac, Port};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::prefix_or_address;
use crate::ApiError;
use crate::plugins::ml2::port::parse_mac;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Input, Registry, Result, Value};

const PAIRS: Field<Vec<WantedPair>> =
    Field::new("allowed_address_pairs", |json| parse::list(json, parse_pair));

struct WantedPair {
    prefix: IpNet,
    is_bare: bool,
    /// `None` is the port's own.
    mac: Option<Mac>,
}

fn parse_pair(json: &Json) -> Result<WantedPair> {
    let pair = Object::new(json, &["ip_address", "mac_address"])?;
    let text = pair.optional("ip_address", parse::text)?;
    let text = text.ok_or_else(|| {
        ApiError::bad_request("AllowedAddressPairsMissingIP", "a pair needs an ip_address.")
    })?;
    let prefix = prefix_or_address(&text).filter(|prefix| !prefix.network().is_multicast());
    let prefix = prefix.ok_or_else(|| {
        ApiError::malformed(format_args!("expected a unicast address or CIDR, but got {text}."))
    })?;
    Ok(WantedPair { prefix, is_bare: !text.contains('/'), mac: pair.optional("mac_address", parse_mac)? })
}

fn show(pair: &AddressPair) -> Json {
    let address = if pair.is_bare { json!(pair.prefix.addr()) } else { json!(pair.prefix) };
    json!({"ip_address": address, "mac_address": pair.mac})
}

pub(super) fn register(registry: &mut Registry, limit: usize) {
    registry
        .extension(
            "allowed-address-pairs",
            "Allowed Address Pairs",
            "A port can be allowed more addresses and MACs.",
        )
        .extend::<Port>()
        .attributes([Attribute::<Port>::input(PAIRS)
            .shown(|port, _| Value::json(&port.security.address_pairs.iter().map(show).collect::<Vec<_>>()))])
        .before_create(move |_, port, input| apply(port, input, limit))
        .before_update(move |_, _, port, input| apply(port, input, limit));
}

fn apply(port: &mut Port, input: &Input, limit: usize) -> Result<()> {
    let Some(wanted) = input.get(PAIRS) else { return Ok(()) };
    if wanted.len() > limit {
        let message = format_args!("A port can have at most {limit} allowed address pairs.");
        return Err(ApiError::bad_request("AllowedAddressPairExhausted", message));
    }
    let (mut pairs, mut seen) = (Vec::new(), BTreeSet::new());
    for &WantedPair { prefix, is_bare, mac } in wanted {
        let mac = mac.unwrap_or(port.mac);
        if !seen.insert((prefix, mac)) {
            let message = format_args!("The pair of {prefix} and {mac} is given twice.");
            return Err(ApiError::bad_request("DuplicateAddressPairInRequest", message));
        }
        pairs.push(AddressPair { prefix, is_bare, mac });
    }
    port.security.address_pairs = pairs;
    Ok(())
}
