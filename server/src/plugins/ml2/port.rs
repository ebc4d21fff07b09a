//! Ports and their MACs. Addresses are in `ipam`, and hosts in `binding`.

use deuteron_topology::{
    Binding, Id, IpAllocation, Link, Mac, Meta, Model, Network, Port, PortRole, PortStatus,
};
use serde_json::Value as Json;

pub use super::binding::HOST_ID;
pub use super::ipam::{FIXED_IPS, set_addresses};
use super::network::{NETWORK_ID, find_for};
use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::{
    self, ADMIN_STATE_UP, Field, Input, Names, Registry, Result, Scalar, Transaction, Value, parse,
};

type Attribute = resource::Attribute<Port>;

/// Null asks for a generated one.
pub const MAC_ADDRESS: Field<Option<Mac>> =
    Field::new("mac_address", |json| parse::nullable(json, parse_mac));
pub const DEVICE_ID: Field<String> = Field::new("device_id", parse::text);
pub const DEVICE_OWNER: Field<String> = Field::new("device_owner", parse::text);

pub fn parse_mac(json: &Json) -> Result<Mac> {
    let mac: Mac = parse::from_text(json, "a MAC address such as fa:16:3e:00:00:01")?;
    if mac == Mac::ZERO || mac.is_multicast() {
        return Err(ApiError::malformed(format_args!("{mac} is not the address of a single interface.")));
    }
    Ok(mac)
}

pub(super) fn register(registry: &mut Registry, base_mac: Mac) {
    registry
        .extension(
            "port-mac-address-regenerate",
            "Neutron Port MAC address regenerate",
            "A null mac_address gives a port a new one.",
        )
        .declare(Names { path: "ports", singular: "port", plural: "ports", not_found: "PortNotFound" })
        .with_defaults(blank)
        .within(|port| port.network)
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(NETWORK_ID, |port, network| port.network = network)
                .shown(|port, _| port.network.into())
                .create_only()
                .required()
                .reference::<Network>(),
            Attribute::derived_for("shared", |port, model, project| {
                model.get(port.network).map(|network| rbac::is_shared(network, model, project)).into()
            })
            .hidden(),
            Attribute::input(MAC_ADDRESS).shown(|port, _| port.mac.into()).searchable(Scalar::Mac),
            Attribute::stored(ADMIN_STATE_UP, |port, up| port.admin_state_up = up)
                .shown(|port, _| port.admin_state_up.into())
                .searchable(Scalar::Bool),
            Attribute::derived("status", status).searchable(Scalar::Text),
            Attribute::stored(DEVICE_ID, |port, id| port.device_id = id)
                .shown(|port, _| (&port.device_id).into())
                .searchable(Scalar::Text)
                .indexed(|id| (!id.is_empty()).then(|| Link::device(id))),
            Attribute::stored(DEVICE_OWNER, |port, owner| port.device_owner = owner)
                .shown(|port, _| (&port.device_owner).into())
                .searchable(Scalar::Text),
        ])
        .before_create(move |tx, port, input| create(tx, port, input, base_mac))
        .before_update(move |tx, old, new, input| update(tx, old, new, input, base_mac));
}

/// A floating IP's own port only holds the address, so it is neither up nor down.
fn status<'a>(port: &'a Port, model: &'a Model) -> Value<'a> {
    if port.floating_ip(model).is_some() {
        return "N/A".into();
    }
    Value::name(&port.status)
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Port> {
    Ok(Port {
        id: Id::random(),
        meta,
        key: tx.free_key::<Port>()?,
        network: Id::new(Default::default()),
        mac: Mac::ZERO,
        fixed_ips: Vec::new(),
        ip_allocation: IpAllocation::Immediate,
        admin_state_up: true,
        status: PortStatus::Down,
        device_id: String::new(),
        device_owner: String::new(),
        binding: Binding::default(),
        inactive_bindings: Vec::new(),
        has_moved: false,
        ofport: None,
        parent_port: None,
        attached: Default::default(),
        extra_dhcp_opts: Vec::new(),
        security: Default::default(),
        dns_name: String::new(),
    })
}

fn create(tx: &Transaction, port: &mut Port, input: &Input, base_mac: Mac) -> Result<()> {
    find_for(tx, port.network, &port.meta.project_id)?;
    let wanted = input.non_null(MAC_ADDRESS).copied();
    port.mac = free_mac(tx.model(), port.network, wanted, base_mac)?;
    Ok(())
}

fn update(tx: &Transaction, old: &Port, new: &mut Port, input: &Input, base_mac: Mac) -> Result<()> {
    let Some(&wanted) = input.get(MAC_ADDRESS).filter(|&&wanted| wanted != Some(old.mac)) else {
        return Ok(());
    };
    if old.role() != PortRole::Guest {
        let message = format_args!("The MAC address of a {} port cannot change.", old.device_owner);
        return Err(ApiError::conflict("UnsupportedPortDeviceOwner", message));
    }
    if old.node_bindings().next().is_some() {
        return Err(ApiError::conflict("PortBound", "Unbind the port before changing its MAC address."));
    }
    new.mac = free_mac(tx.model(), new.network, wanted, base_mac)?;
    Ok(())
}

fn free_mac(model: &Model, network: Id<Network>, wanted: Option<Mac>, base: Mac) -> Result<Mac> {
    let space = Network::macs(network);
    if let Some(mac) = wanted {
        if model.holder(space.claim(mac)).is_some() {
            return Err(ApiError::conflict(
                "MacAddressInUse",
                format_args!("{mac} is in use on network {network}."),
            ));
        }
        return Ok(mac);
    }
    let range = base.range_as_base();
    let number = model.free_from(space, range.clone(), rand::random_range(range));
    number.map(Mac::from_number).ok_or_else(|| {
        ApiError::conflict(
            "MacAddressInUse",
            format_args!("Network {network} has used every MAC under base_mac."),
        )
    })
}
