//! Tap services, whose port receives copies, and the tap flows that feed them.

use deuteron_topology::features::port_mirroring::{MtuMismatch, TapDirection, TapFlow, TapService};
use deuteron_topology::{Id, Meta, Model, Network, Node, Port, PortStatus};
use serde_json::Value as Json;

use super::ports::{guest_port, require_project, require_room_for_a_copy};
use crate::ApiError;
use crate::plugins::Quotas;
use crate::resource::{Attribute, Names, Registry, Result, Scalar, Transaction, fields, parse};

pub fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("taas", "Neutron Tap as a Service", "A port's frames can be copied to another port.")
        .declare(Names {
            path: "taas/tap_services",
            singular: "tap_service",
            plural: "tap_services",
            not_found: "TapServiceNotFound",
        })
        .with_defaults(|tx, meta| {
            Ok(TapService { id: Id::random(), meta, port: Id::NIL, network_key: tx.free_key::<Network>()? })
        })
        .with_name()
        .with_description()
        .with_project()
        .attributes(fields! { TapService:
            "port_id" => port: Id = parse::id, create_only, required, reference<Port>;
        })
        .attributes([Attribute::derived("status", |service: &TapService, model| {
            if is_active(model, service.port) { "ACTIVE" } else { "DOWN" }.into()
        })
        .searchable(Scalar::Text)])
        .before_create(|tx, service, _| {
            require_project(guest_port(tx, service.port)?, &service.meta.project_id)
        })
        .before_delete(|tx, service| tx.delete_referrers::<TapFlow>(service.id));
    registry
        .declare(Names {
            path: "taas/tap_flows",
            singular: "tap_flow",
            plural: "tap_flows",
            not_found: "TapFlowNotFound",
        })
        .with_defaults(blank_flow)
        .with_name()
        .with_description()
        .with_project()
        .attributes(fields! { TapFlow:
            "tap_service_id" => service: Id = parse::id, create_only, required, reference<TapService>;
            "source_port" => port: Id = parse::id, create_only, required, reference<Port>;
            "direction" => direction: Text = parse::choice, create_only, required;
        })
        .attributes([
            Attribute::derived("status", |flow, model| flow_status(flow, model).into())
                .searchable(Scalar::Text),
            Attribute::fixed("vlan_filter", Json::Null, "only SR-IOV ports are filtered by VLAN"),
        ])
        .before_create(|tx, flow, _| check_flow(tx, flow));
    quotas.count::<TapService>(registry, "tap_service");
    quotas.count::<TapFlow>(registry, "tap_flow");
    registry.extend::<Port>().deleted(|tx, port| {
        tx.delete_referrers::<TapFlow>(port.id)?;
        tx.delete_referrers::<TapService>(port.id)
    });
}

fn blank_flow(tx: &Transaction, meta: Meta) -> Result<TapFlow> {
    let (id, key, direction) = (Id::random(), tx.free_key::<TapFlow>()?, TapDirection::Both);
    Ok(TapFlow { id, meta, key, service: Id::NIL, port: Id::NIL, direction })
}

/// The source may be another project's, but only an admin can name such a port.
fn check_flow(tx: &Transaction, flow: &TapFlow) -> Result<()> {
    let (service, source) = (tx.find(flow.service)?, guest_port(tx, flow.port)?);
    if service.meta.project_id != flow.meta.project_id {
        return Err(ApiError::forbidden(format_args!(
            "A tap flow's project must be its tap service's. Give {} as the project_id.",
            service.meta.project_id
        )));
    }
    if service.port == source.id {
        return Err(ApiError::invalid("A tap service's own port cannot be its source. Choose another port."));
    }
    // Neutron accepts such a tap flow, so an import must. The doctor then reports it.
    if let Some(MtuMismatch { source, service }) =
        flow.mtu_mismatch(tx.model()).filter(|_| !tx.is_importing())
    {
        return Err(ApiError::invalid(format_args!(
            "The source port's network has an MTU of {source}, and the tap service's has {service}, so large \
             frames would be lost. Use a tap service on a network with an MTU of at least {source}."
        )));
    }
    require_room_for_a_copy(tx, source)
}

fn is_active(model: &Model, port: Id<Port>) -> bool {
    model.get(port).is_some_and(|port| port.status == PortStatus::Active)
}

fn flow_status(flow: &TapFlow, model: &Model) -> &'static str {
    let is_received = model.get(flow.service).is_some_and(|service| is_active(model, service.port));
    match (Node::any_fails(model, flow.id), is_received && is_active(model, flow.port)) {
        (true, _) => "ERROR",
        (false, true) => "ACTIVE",
        (false, false) => "DOWN",
    }
}
