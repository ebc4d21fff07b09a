//! Whether a port is secured, and by which groups.

use std::collections::BTreeSet;

use deuteron_topology::{Id, Link, Network, Port, PortRole, SecurityGroup};

use super::{group, over_limit};
use crate::ApiError;
use crate::resource::{
    Attribute, Condition, Field, Input, Registry, Result, Scalar, Transaction, Value, parse,
};

/// Each one costs a packet a lookup, and a switch allows a packet only so many.
const MAX_GROUPS: usize = 32;
/// With the limit on each one's remote groups, this keeps a port to 100 of those.
const MAX_STATELESS_GROUPS: usize = 10;

const ENABLED: Field<bool> = Field::new("port_security_enabled", parse::boolean);
const GROUPS: Field<Vec<Id<SecurityGroup>>> =
    Field::new("security_groups", |json| parse::distinct(json, parse::id));

const EXTENSION: &str = "port-security";

/// Adds `port_security_enabled`. Without it, nobody can turn a port's security off.
pub(super) fn register_attribute(registry: &mut Registry) {
    registry
        .extension(EXTENSION, "Port Security", "Networks and ports have port_security_enabled.")
        .extend::<Network>()
        .attributes([Attribute::<Network>::stored(ENABLED, |network, on| {
            network.port_security_enabled = on
        })
        .shown(|network, _| network.port_security_enabled.into())
        .searchable(Scalar::Bool)]);
    let enabled = Attribute::<Port>::input(ENABLED).shown(|port, _| port.security.enabled.into());
    registry.extend::<Port>().attributes([enabled.searchable(Scalar::Bool)]);
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "port-security-groups-filtering",
            "Port filtering on security groups",
            "Ports filter by security_groups.",
        )
        .extend::<Port>()
        .attributes([Attribute::<Port>::input(GROUPS).shown(|port, _| Value::json(&port.security.groups))])
        .filter(GROUPS.name, in_any_group)
        .before_create(create)
        .before_update(|tx, _, port, input| apply(tx, port, input));
}

fn in_any_group(values: &[&str]) -> Result<Condition<Port>> {
    let groups: BTreeSet<Id<SecurityGroup>> = values.iter().filter_map(|id| id.parse().ok()).collect();
    let links = groups.iter().copied().map(Link::from).collect();
    Ok(Condition::new(move |port: &Port, _| !port.security.groups.is_disjoint(&groups)).among(Some(links)))
}

fn create(tx: &mut Transaction, port: &mut Port, input: &Input) -> Result<()> {
    if port.role() != PortRole::Guest || !tx.serves::<SecurityGroup>() {
        return set_groups(tx, port, input);
    }
    // A network's port security may have been turned off before the extension was disabled. Its new ports are
    // secured anyway, because nobody could turn that on now.
    port.security.enabled = tx.get(port.network)?.port_security_enabled || !tx.serves_extension(EXTENSION);
    apply(tx, port, input)?;
    group::ensure_default(tx, &port.meta.project_id)?;
    if port.security.enabled && !input.has(GROUPS) {
        port.security.groups.extend(group::default_of(tx.model(), &port.meta.project_id));
    }
    Ok(())
}

/// Gives a guest's port the security that it would have if it were created now.
pub(crate) fn reset_port_security(tx: &mut Transaction, id: Id<Port>) -> Result<()> {
    let mut fresh = tx.get(id)?.clone();
    create(tx, &mut fresh, &Input::default())?;
    tx.change(id, |port| port.security = fresh.security)
}

fn apply(tx: &Transaction, port: &mut Port, input: &Input) -> Result<()> {
    if let Some(&enabled) = input.get(ENABLED) {
        port.security.enabled = enabled;
    }
    set_groups(tx, port, input)
}

fn set_groups(tx: &Transaction, port: &mut Port, input: &Input) -> Result<()> {
    let (security, wanted) = (&mut port.security, input.get(GROUPS));
    if !security.enabled {
        if !security.address_pairs.is_empty() {
            let message = "A port with allowed address pairs needs port security.";
            return Err(ApiError::conflict("AddressPairAndPortSecurityRequired", message));
        }
        if wanted.is_some_and(|groups| !groups.is_empty()) {
            let message = "A port with security groups needs port security.";
            return Err(ApiError::bad_request("PortSecurityAndIPRequiredForSecurityGroups", message));
        }
        if wanted.is_none() && !security.groups.is_empty() {
            let message = "Take the security groups off the port to turn its port security off.";
            return Err(ApiError::conflict("PortSecurityPortHasSecurityGroup", message));
        }
    }
    let Some(wanted) = wanted else { return Ok(()) };
    if wanted.len() > MAX_GROUPS {
        return Err(over_limit(format_args!("{MAX_GROUPS} security groups on a port")));
    }
    // A group that an admin put on the port may stay, even if the caller cannot see it.
    let look_up = |&id| if security.groups.contains(&id) { tx.get(id) } else { tx.find(id) };
    let groups = wanted.iter().map(look_up).collect::<Result<Vec<_>>>()?;
    if groups.windows(2).any(|pair| pair[0].stateful != pair[1].stateful) {
        let message = "A port's security groups must be all stateful or all stateless.";
        return Err(ApiError::conflict("SecurityGroupConflict", message));
    }
    if groups.len() > MAX_STATELESS_GROUPS && !groups[0].stateful {
        return Err(over_limit(format_args!("{MAX_STATELESS_GROUPS} stateless security groups on a port")));
    }
    security.groups = wanted.iter().copied().collect();
    Ok(())
}
