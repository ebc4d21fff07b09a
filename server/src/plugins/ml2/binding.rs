//! Binds a port to the node that its host names, within the request that asks for it.

use deuteron_topology::{Binding, Id, Model, Node, NodeBinding, Port, PortRole, PortStatus, SLOTS};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use crate::ApiError;
use crate::resource::{self, Field, Input, Registry, Result, Scalar, Transaction, Value, parse};

type Attribute = resource::Attribute<Port>;

/// Empty unbinds.
pub const HOST_ID: Field<String> = Field::new("binding:host_id", parse::text_or_null);
const VNIC_TYPE: Field<String> = Field::new("binding:vnic_type", parse_vnic_type);
const PROFILE: Field<Map<String, Json>> = Field::new("binding:profile", parse_profile);

const MAX_PROFILE_BYTES: usize = 4095;
/// Far below what the JSON reader takes, so that a stored port can always be loaded again.
const MAX_PROFILE_DEPTH: usize = 16;
/// Only the first can be bound.
const VNIC_TYPES: [&str; 11] = [
    "normal",
    "direct",
    "direct-physical",
    "macvtap",
    "baremetal",
    "virtio-forwarder",
    "smart-nic",
    "vdpa",
    "remote-managed",
    "accelerator-direct",
    "accelerator-direct-physical",
];

pub(super) fn parse_vnic_type(json: &Json) -> Result<String> {
    Some(parse::text(json)?).filter(|name| VNIC_TYPES.contains(&name.as_str())).ok_or_else(|| {
        ApiError::malformed(format_args!("expected one of {}, but got {json}.", VNIC_TYPES.join(", ")))
    })
}

pub(super) fn parse_profile(json: &Json) -> Result<Map<String, Json>> {
    fn depth(json: &Json) -> usize {
        match json {
            Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Json::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    match json {
        Json::Null => Ok(Map::new()),
        Json::Object(map)
            if json.to_string().len() <= MAX_PROFILE_BYTES && depth(json) <= MAX_PROFILE_DEPTH =>
        {
            Ok(map.clone())
        }
        Json::Object(_) => Err(ApiError::invalid(format_args!(
            "it can have at most {MAX_PROFILE_BYTES} bytes and {MAX_PROFILE_DEPTH} levels."
        ))),
        _ => Err(ApiError::malformed("expected an object.")),
    }
}

pub(super) fn register(
    registry: &mut Registry,
    is_dead: impl Fn(Id<Node>) -> bool + Clone + Send + Sync + 'static,
) {
    let is_dead_too = is_dead.clone();
    registry
        .extension("binding", "Port Binding", "Ports are bound to hosts, and say how to plug them.")
        .extend::<Port>()
        .attributes([
            Attribute::stored(HOST_ID, |port, host| port.binding.host = host)
                .shown(|port, _| (&port.binding.host).into())
                .admin_only()
                .searchable(Scalar::Text)
                .indexed(|host| (!host.is_empty()).then(|| Node::id_of(host).into())),
            Attribute::stored(VNIC_TYPE, |port, name| port.binding.vnic_type = name)
                .shown(|port, _| (&port.binding.vnic_type).into())
                .searchable(Scalar::Text),
            Attribute::stored(PROFILE, |port, profile| port.binding.profile = profile)
                .shown(|port, _| Value::json(&port.binding.profile))
                .admin_only(),
            Attribute::derived("binding:vif_type", |port, _| vif_type(&port.binding).into())
                .admin_only()
                .searchable(Scalar::Text),
            Attribute::derived("binding:vif_details", |port, model| vif_details(&port.binding, model))
                .admin_only(),
        ])
        .before_create(move |tx, port, input| bind(tx.model(), port, input, &is_dead))
        .before_update(move |tx, old, new, input| {
            rebind(tx.model(), old, new, input, &is_dead_too)?;
            let has_migrated = !old.inactive_bindings.is_empty() && old.node().is_some();
            if new.node() != old.node() {
                // A port that uses another's interface migrates with it, and has no second binding of its own.
                let parent = new.parent_port.and_then(|parent| tx.model().get(parent.port));
                let has_followed = parent.is_some_and(|parent| parent.has_moved) && old.node().is_some();
                new.has_moved = (has_migrated || has_followed) && new.node().is_some();
                new.ofport = None;
            }
            Ok(())
        });
    registry
        .extend::<Node>()
        .created(|tx, node| retry_failed_bindings(tx, node.id))
        .updated(|tx, _, node| retry_failed_bindings(tx, node.id))
        .deleted(unbind_ports);
}

pub(super) fn vif_type(binding: &Binding) -> &'static str {
    match binding.node_binding {
        Some(_) => "ovs",
        None if binding.host.is_empty() => "unbound",
        None => "binding_failed",
    }
}

#[derive(Serialize)]
struct VifDetails<'a> {
    bridge_name: &'a str,
    /// os-vif writes this to the bridge at every plug, and assumes `system` without it.
    datapath_type: &'a str,
    connectivity: &'a str,
    ovs_hybrid_plug: bool,
    port_filter: bool,
}

pub(super) fn vif_details<'a>(binding: &Binding, model: &'a Model) -> Value<'a> {
    let node = binding.node_binding.and_then(|node_binding| model.get(node_binding.node));
    let Some(node) = node else { return Value::json(&Map::new()) };
    Value::json(&VifDetails {
        bridge_name: &node.facts.integration_bridge,
        datapath_type: node.facts.datapath.name(),
        connectivity: "l2",
        ovs_hybrid_plug: false,
        port_filter: true,
    })
}

fn rebind(
    model: &Model,
    old: &Port,
    new: &mut Port,
    input: &Input,
    is_dead: &impl Fn(Id<Node>) -> bool,
) -> Result<()> {
    // A port that is unbound or distributed has no migration to wait for.
    if input.get(HOST_ID).is_some_and(String::is_empty) || new.role().is_distributed() {
        new.inactive_bindings.clear();
    }
    let stays = new.binding.host == old.binding.host && new.binding.vnic_type == old.binding.vnic_type;
    if stays && new.binding.node_binding.is_some() && !new.role().is_distributed() {
        return Ok(());
    }
    let Some(prepared) = take_inactive_binding(old, new) else { return bind(model, new, input, is_dead) };
    if old.node_binding() != Some(prepared) {
        new.status = PortStatus::Down;
    }
    new.binding.node_binding = Some(prepared);
    Ok(())
}

/// When the host changes, its inactive binding is removed, and the active binding takes over that slot.
fn take_inactive_binding(old: &Port, new: &mut Port) -> Option<NodeBinding> {
    if new.binding.host == old.binding.host || new.binding.host.is_empty() {
        return None;
    }
    new.inactive_bindings.iter_mut().for_each(|inactive| inactive.has_guest = false);
    let index =
        new.inactive_bindings.iter().position(|inactive| inactive.binding.host == new.binding.host)?;
    let prepared = new.inactive_bindings.remove(index).binding;
    prepared.node_binding.filter(|_| prepared.vnic_type == new.binding.vnic_type)
}

/// The port is DOWN until the controller has programmed it on its new node.
fn bind(model: &Model, port: &mut Port, input: &Input, is_dead: &impl Fn(Id<Node>) -> bool) -> Result<()> {
    if port.role().is_distributed() {
        return leave_unbound(port, input);
    }
    let node_binding =
        (!port.binding.host.is_empty()).then(|| bind_to_node(model, port, is_dead)).transpose();
    let node_binding = node_binding.unwrap_or_else(|reason| {
        tracing::warn!(port = %port.id, host = ?port.binding.host, "cannot bind: {reason}");
        None
    });
    let before = port.node_binding();
    port.binding.node_binding = node_binding;
    if before.is_none() || before != port.node_binding() {
        port.status = PortStatus::Down;
    }
    Ok(())
}

/// Router and DHCP ports are distributed, so they need no binding to be ACTIVE.
fn leave_unbound(port: &mut Port, input: &Input) -> Result<()> {
    if input.get(HOST_ID).is_some_and(|host| !host.is_empty()) {
        let message = format_args!("A {} port cannot be bound to a host.", port.device_owner);
        return Err(ApiError::bad_request("BadRequest", message));
    }
    port.binding.host.clear();
    port.binding.node_binding = None;
    let is_routing = port.role() != PortRole::FloatingIp && !port.device_id.is_empty() && port.admin_state_up;
    port.status = if is_routing { PortStatus::Active } else { PortStatus::Down };
    Ok(())
}

pub(super) fn bind_to_node(
    model: &Model,
    port: &Port,
    is_dead: &impl Fn(Id<Node>) -> bool,
) -> Result<NodeBinding, &'static str> {
    if port.binding.vnic_type != VNIC_TYPES[0] {
        return Err("only the vnic_type normal can be bound");
    }
    let node = model.get(Node::id_of(&port.binding.host)).ok_or("no agent has reported from that host")?;
    if !node.admin_state_up {
        return Err("the host's agent is disabled");
    }
    if is_dead(node.id) {
        return Err("the host's agent has been silent for agent_down_time");
    }
    if model.get(port.network).and_then(|network| network.segment_on(&node.facts)).is_none() {
        return Err("the host lacks the network's tunnel type or physical network");
    }
    let slot = resource::next_free(model, Node::slots(node.id), SLOTS);
    let slot =
        slot.and_then(|slot| slot.try_into().ok()).ok_or("the host has as many ports as it can hold")?;
    Ok(NodeBinding { node: node.id, slot })
}

/// Any update of a port whose binding failed tries it again.
pub(crate) fn retry_failed_bindings(tx: &mut Transaction, node: Id<Node>) -> Result<()> {
    let waiting = tx.model().referrers::<Port>(node).filter(|port| port.binding.node_binding.is_none());
    let waiting: Vec<_> = waiting.map(|port| port.id).collect();
    waiting.into_iter().try_for_each(|port| tx.change(port, |_| {}))
}

/// The ports keep their host, and are bound again if it comes back.
fn unbind_ports(tx: &mut Transaction, node: &Node) -> Result<()> {
    let is_there = |node_binding: NodeBinding| node_binding.node == node.id;
    let bound = tx.model().referrers::<Port>(node.id).filter(|port| port.node_bindings().any(is_there));
    let bound: Vec<_> = bound.map(|port| port.id).collect();
    let unbind = |port: &mut Port| {
        if port.node() == Some(node.id) {
            port.status = PortStatus::Down;
        }
        port.binding.node_binding.take_if(|node_binding| is_there(*node_binding));
        for inactive in &mut port.inactive_bindings {
            if inactive.binding.node_binding.take_if(|node_binding| is_there(*node_binding)).is_some() {
                (inactive.is_programmed, inactive.has_guest) = (false, false);
            }
        }
    };
    bound.into_iter().try_for_each(|port| tx.change(port, unbind))
}
