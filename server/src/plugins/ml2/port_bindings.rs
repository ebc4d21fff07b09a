//! `ports/ID/bindings`: a port's bindings on several hosts, by which Nova moves a guest.

use std::mem;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Binding, Id, InactiveBinding, Model, Node, Port};
use serde_json::{Map, Value as Json, json};

use super::binding::{bind_to_node, parse_profile, parse_vnic_type, vif_details, vif_type};
use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{Registry, Reply, Request, Result, Row, Step, Transaction, Value};

type IsDead = Arc<dyn Fn(Id<Node>) -> bool + Send + Sync>;

const MAX_INACTIVE: usize = 16;
const MOVABLE_OWNERS: [&str; 2] = ["compute:", "manila:"];

pub(super) fn register(registry: &mut Registry, is_dead: IsDead) {
    let [creating, updating] = [is_dead.clone(), is_dead];
    registry
        .extension(
            "binding-extended",
            "Port Bindings Extended",
            "A port can be bound on further hosts, for live migration.",
        )
        .notify_for_route("ports/*/bindings", "binding")
        .route(Method::GET, "ports/*/bindings", list)
        .route(Method::POST, "ports/*/bindings", move |request, named, model| {
            create(request, named, model, creating.clone())
        })
        .route(Method::GET, "ports/*/bindings/*", show)
        .route(Method::PUT, "ports/*/bindings/*", move |request, named, model| {
            update(request, named, model, updating.clone())
        })
        .route(Method::DELETE, "ports/*/bindings/*", delete)
        .route(Method::PUT, "ports/*/bindings/*/activate", activate);
}

/// What a request sets. The rest stays as it is.
struct Wanted {
    host: Option<String>,
    vnic_type: Option<String>,
    profile: Option<Map<String, Json>>,
}

impl Wanted {
    fn of(request: &Request) -> Result<Self> {
        let body = request.json()?;
        Object::new(&body, &["binding"])?.required("binding", |binding| {
            let fields = Object::new(binding, &["host", "vnic_type", "profile", "project_id", "tenant_id"])?;
            Ok(Self {
                host: fields.optional("host", parse::text).map_err(|error| error.about("host"))?,
                vnic_type: (fields.optional("vnic_type", parse_vnic_type))
                    .map_err(|error| error.about("vnic_type"))?,
                profile: fields.optional("profile", parse_profile).map_err(|error| error.about("profile"))?,
            })
        })
    }

    fn applied_to(self, binding: Binding) -> Binding {
        Binding {
            vnic_type: self.vnic_type.unwrap_or(binding.vnic_type),
            profile: self.profile.unwrap_or(binding.profile),
            ..binding
        }
    }
}

fn allowed<'m>(request: &Request, model: &'m Model, id: &str, rule: &str) -> Result<&'m Port> {
    let port: &Port = request.record(model, id)?;
    request.enforce(rule, &port.meta.project_id)?;
    Ok(port)
}

fn movable(port: &Port) -> Result<&Port> {
    if MOVABLE_OWNERS.iter().any(|prefix| port.device_owner.starts_with(prefix)) {
        return Ok(port);
    }
    let message = format_args!("Port {} has no device_owner that starts with compute: or manila:.", port.id);
    Err(ApiError::bad_request("BadRequest", message))
}

fn find<'p>(port: &'p Port, host: &str) -> Result<&'p Binding> {
    port.bindings().find(|binding| binding.host == host).ok_or_else(|| {
        let message = format_args!("Port {} has no binding on host {host}.", port.id);
        ApiError::not_found("PortBindingNotFound", message)
    })
}

fn cannot_bind(port: Id<Port>, host: &str, reason: &str) -> ApiError {
    let message = format_args!("Port {port} cannot be bound on host {host}: {reason}.");
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "PortBindingError", message)
}

fn state(port: &Port, binding: &Binding) -> (&'static str, &'static str) {
    match binding.node_binding {
        _ if binding.host == port.binding.host => ("ACTIVE", vif_type(binding)),
        Some(_) => ("INACTIVE", vif_type(binding)),
        None => ("INACTIVE", "unbound"),
    }
}

fn row<'a>(port: &Port, binding: &'a Binding, model: &'a Model) -> Row<'a> {
    let (status, vif_type) = state(port, binding);
    vec![
        ("host", (&binding.host).into()),
        ("status", status.into()),
        ("vif_type", vif_type.into()),
        ("vif_details", vif_details(binding, model)),
        ("vnic_type", (&binding.vnic_type).into()),
        ("profile", Value::json(&binding.profile)),
    ]
}

/// The response to a write. It fails, and so rolls the write back, if the binding failed.
fn outcome(tx: &Transaction, id: Id<Port>, host: &str) -> Result<Json> {
    let port = tx.get(id)?;
    let binding = find(port, host)?;
    binding.node_binding.ok_or_else(|| cannot_bind(id, host, "the server's log has the reason"))?;
    Ok(row(port, binding, tx.model()).into_iter().map(|(name, value)| (name, value.to_json())).collect())
}

fn list(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    let port = movable(allowed(request, model, named[0], "get_port_binding")?)?;
    request.allow_filters(&["host", "status", "vif_type", "vnic_type"])?;
    let admitted = port.bindings().filter(|binding| {
        let (status, vif_type) = state(port, binding);
        request.admits("host", &binding.host)
            && request.admits("status", status)
            && request.admits("vif_type", vif_type)
            && request.admits("vnic_type", &binding.vnic_type)
    });
    request.answer_rows("bindings", admitted.map(|binding| row(port, binding, model)))
}

fn show(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    let port = movable(allowed(request, model, named[0], "get_port_binding")?)?;
    request.answer_row("binding", &row(port, find(port, named[1])?, model))
}

fn inactive_binding(
    tx: &Transaction,
    port: &Port,
    binding: Binding,
    is_dead: &IsDead,
) -> Result<InactiveBinding> {
    let there = Port { binding, ..port.clone() };
    let node_binding = bind_to_node(tx.model(), &there, &|node| is_dead(node))
        .map_err(|reason| cannot_bind(port.id, &there.binding.host, reason))?;
    Ok(Binding { node_binding: Some(node_binding), ..there.binding }.into())
}

fn check_room(port: &Port) -> Result<()> {
    if port.inactive_bindings.len() < MAX_INACTIVE {
        return Ok(());
    }
    let message = format_args!("A port can have {MAX_INACTIVE} inactive bindings. Delete some first.");
    Err(ApiError::conflict("OverQuota", message))
}

fn create(request: &Request, named: &[&str], model: &Model, is_dead: IsDead) -> Result<Step> {
    let id = allowed(request, model, named[0], "create_port_binding")?.id;
    let wanted = Wanted::of(request)?;
    let host = wanted.host.clone().filter(|host| !host.is_empty());
    let host = host.ok_or_else(|| ApiError::malformed("A binding needs a host."))?;
    Step::write(move |tx| {
        let port = movable(tx.get(id)?)?;
        if find(port, &host).is_ok() {
            let message = format_args!("Port {id} has a binding on host {host} already.");
            return Err(ApiError::conflict("PortBindingAlreadyExists", message));
        }
        check_room(port)?;
        let binding = wanted.applied_to(Binding { host: host.clone(), ..Binding::default() });
        let inactive = inactive_binding(tx, port, binding, &is_dead)?;
        tx.change(id, |port| {
            // Left by a migration that was cut short. Nova is not waiting yet, and will set it anew.
            if port.migrating_to() == Some(&host) {
                port.binding.profile.remove("migrating_to");
            }
            port.inactive_bindings.push(inactive);
        })?;
        Ok(Reply::json(StatusCode::CREATED, &json!({"binding": outcome(tx, id, &host)?})))
    })
}

fn update(request: &Request, named: &[&str], model: &Model, is_dead: IsDead) -> Result<Step> {
    let (id, host) = (allowed(request, model, named[0], "update_port_binding")?.id, named[1].to_owned());
    let wanted = Wanted::of(request)?;
    if wanted.host.as_ref().is_some_and(|wanted| *wanted != host) {
        return Err(ApiError::invalid("A binding cannot change its host. Create one on the other host."));
    }
    Step::write(move |tx| {
        let port = movable(tx.get(id)?)?;
        let old = find(port, &host)?;
        let new = wanted.applied_to(old.clone());
        match port.inactive_bindings.iter().position(|inactive| inactive.binding.host == host) {
            None => tx.change(id, |port| port.binding = new)?,
            Some(index) if old.node_binding.is_some() && old.vnic_type == new.vnic_type => {
                tx.change(id, |port| port.inactive_bindings[index].binding = new)?
            }
            Some(index) => {
                let inactive = inactive_binding(tx, port, new, &is_dead)?;
                tx.change(id, |port| port.inactive_bindings[index] = inactive)?
            }
        }
        Ok(Reply::json(StatusCode::OK, &json!({"binding": outcome(tx, id, &host)?})))
    })
}

fn activate(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    let (id, host) = (allowed(request, model, named[0], "activate")?.id, named[1].to_owned());
    Step::write(move |tx| {
        let port = movable(tx.get(id)?)?;
        if port.binding.host == host {
            let message = format_args!("The binding of port {id} on host {host} is active already.");
            return Err(ApiError::conflict("PortBindingAlreadyActive", message));
        }
        // The port's update callback finds the new host's inactive binding, and takes over its slot.
        let binding = find(port, &host)?.clone();
        tx.change(id, |port| {
            let former = Binding { node_binding: None, ..mem::replace(&mut port.binding, binding) };
            port.inactive_bindings.extend((!former.host.is_empty()).then(|| former.into()));
        })?;
        // Neutron leaves this one answer unwrapped.
        Ok(Reply::json(StatusCode::OK, &outcome(tx, id, &host)?))
    })
}

fn delete(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    let (id, host) = (allowed(request, model, named[0], "delete_port_binding")?.id, named[1].to_owned());
    Step::write(move |tx| {
        find(tx.get(id)?, &host)?;
        tx.change(id, |port| {
            port.inactive_bindings.retain(|inactive| inactive.binding.host != host);
            if port.binding.host == host {
                port.binding = Binding::default();
            }
        })?;
        Ok(Reply::empty(StatusCode::NO_CONTENT))
    })
}
