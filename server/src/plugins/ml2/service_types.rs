//! Subnets that are kept for ports with certain owners.

use deuteron_topology::{Port, PortRole, Subnet};
use serde_json::Value as Json;

use crate::ApiError;
use crate::resource::{Attribute, Field, Registry, Result, Value, parse};

const SERVICE_TYPES: Field<Vec<String>> =
    Field::new("service_types", |json| parse::distinct(json, parse_owner));
const PREFIXES: [&str; 3] = ["network:", "neutron:", "compute:"];

fn parse_owner(json: &Json) -> Result<String> {
    let owner = parse::text(json)?;
    let is_owner = |text: &str| PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    // Several owners joined in one string would match no port.
    if !is_owner(&owner) || owner.split(',').skip(1).any(|part| is_owner(part.trim())) {
        let message = format_args!("expected one device_owner that starts with {}.", PREFIXES.join(" or "));
        return Err(ApiError::bad_request("InvalidSubnetServiceType", message));
    }
    Ok(owner)
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "subnet-service-types",
            "Subnet service types",
            "A subnet can be kept for ports with certain owners.",
        )
        .extend::<Subnet>()
        .attributes([Attribute::<Subnet>::stored(SERVICE_TYPES, |subnet, owners| {
            subnet.service_types = owners
        })
        .shown(|subnet, _| Value::json(&subnet.service_types))]);
}

/// Whether a port that names no subnet may get an address in this one.
pub(crate) fn serves(subnet: &Subnet, port: &Port) -> bool {
    subnet.service_types.is_empty()
        || subnet.service_types.contains(&port.device_owner)
        || subnet.enable_dhcp && port.role() == PortRole::Dhcp
}
