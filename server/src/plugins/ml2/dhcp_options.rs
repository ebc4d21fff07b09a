//! A port's `extra_dhcp_opts`. Options that cannot be served are stored too, as Neutron's clients expect:
//! Ironic gives every port the options of both IP versions, with the same server in each.

use deuteron_topology::ExtraOption;
use deuteron_topology::Port;
use serde_json::Value as Json;

use super::subnet::parse_ip_version;
use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Input, Registry, Result, Value};

const EXTRA_DHCP_OPTS: Field<Vec<Edit>> = Field::new("extra_dhcp_opts", |json| parse::list(json, parse_edit));

/// For each IP version. It leaves room in one packet for the subnet's own options.
const MAX_BYTES: usize = 768;
const OPTION_HEADER_BYTES: usize = 4;

struct Edit {
    name: String,
    ip_version: u8,
    /// Null removes the option.
    value: Option<String>,
}

fn parse_edit(json: &Json) -> Result<Edit> {
    let option = Object::new(json, &["opt_name", "opt_value", "ip_version"])?;
    Ok(Edit {
        name: option.required("opt_name", parse::text)?,
        ip_version: option.optional("ip_version", parse_ip_version)?.unwrap_or(4),
        value: option.required("opt_value", |json| parse::nullable(json, parse::text))?,
    })
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "extra_dhcp_opt",
            "Neutron Extra DHCP options",
            "Ports can have DHCP options of their own.",
        )
        .extend::<Port>()
        .attributes([
            Attribute::<Port>::input(EXTRA_DHCP_OPTS).shown(|port, _| Value::json(&port.extra_dhcp_opts))
        ])
        .before_create(|_, port, input| apply(port, input))
        .before_update(|_, _, port, input| apply(port, input));
}

/// Options that the request does not name stay as they are.
fn apply(port: &mut Port, input: &Input) -> Result<()> {
    let Some(edits) = input.get(EXTRA_DHCP_OPTS) else { return Ok(()) };
    let options = &mut port.extra_dhcp_opts;
    for &Edit { ref name, ip_version, ref value } in edits {
        if name.trim().is_empty() || value.iter().chain([name]).any(|text| text.contains(['\n', '\r'])) {
            return Err(ApiError::invalid("A DHCP option needs a name, and cannot hold a line break."));
        }
        let index =
            options.iter().position(|option| (&option.opt_name, option.ip_version) == (name, ip_version));
        let option =
            value.clone().map(|opt_value| ExtraOption { opt_name: name.clone(), opt_value, ip_version });
        if let Some(error) = option.as_ref().and_then(|option| option.size().err()) {
            tracing::info!(port = %port.id, "the DHCP option {name:?} will not be served: {error}");
        }
        options.splice(index.map_or(options.len()..options.len(), |index| index..index + 1), option);
    }
    for ip_version in [4, 6] {
        let mut bytes = 0;
        for option in options.iter().filter(|option| option.ip_version == ip_version) {
            bytes +=
                OPTION_HEADER_BYTES + option.size().unwrap_or(option.opt_name.len() + option.opt_value.len());
        }
        if bytes > MAX_BYTES {
            return Err(ApiError::invalid(format_args!(
                "A port's DHCP options can take at most {MAX_BYTES} bytes."
            )));
        }
    }
    Ok(())
}
