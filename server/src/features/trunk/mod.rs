//! Trunks, and their subports, which are bound wherever their parent's guest is.

#[cfg(test)]
mod cost;

use std::collections::BTreeSet;

use axum::http::Method;
use deuteron_topology::features::trunk::Trunk;
use deuteron_topology::{Id, Model, Node, ParentPort, Port, PortRole, PortStatus, Segment};
use serde_json::{Value as Json, json};

use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::plugins::ml2::port::HOST_ID;
use crate::plugins::quotas::UNLIMITED;
use crate::policy::Defaults;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Names, Registry, Result, Scalar, Step, Transaction, Value, fields};
use crate::{ApiError, Ml2Config};

const SUBPORT_OWNER: &str = "trunk:subport";
const SUBPORTS: Field<Vec<Wanted>> = Field::new("sub_ports", parse_subports);

struct Wanted {
    port: Id<Port>,
    /// `None` inherits that of the port's network.
    vlan: Option<u16>,
}

pub(super) struct Trunks;

impl Feature for Trunks {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "trunk",
            classes: &["neutron.services.trunk.plugin.TrunkPlugin"],
            router: RouterDependency::None,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        register(registry, quotas);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("trunk", UNLIMITED)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            deprecated: &[("rule:regular_user", "create_trunk get_subports")],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules { reported_paths: &["trunks"], ..ImportRules::default() }
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("trunk", "Trunk Extension", "A port can carry other ports, each under a VLAN tag.")
        .extension("trunk-details", "Trunk port details", "A trunk's parent port shows the subports.")
        .route(Method::GET, "trunks/*/get_subports", |request, named, model| {
            let trunk: &Trunk = request.record(model, named[0])?;
            request.enforce("get_subports", &trunk.meta.project_id)?;
            Step::ok(&json!({"sub_ports": subports(model, trunk.port, false)}))
        })
        .declare(Names { path: "trunks", singular: "trunk", plural: "trunks", not_found: "TrunkNotFound" })
        .with_defaults(|_, meta| Ok(Trunk { id: Id::random(), meta, port: Id::NIL, admin_state_up: true }))
        .with_name()
        .with_standard_attributes()
        .attributes(fields! { Trunk:
            "port_id" => port: Id = parse::id, create_only, required, reference<Port>;
            "admin_state_up" => admin_state_up: Bool = parse::boolean;
        })
        .attributes([
            Attribute::<Trunk>::input(SUBPORTS)
                .shown(|trunk, model| Value::json(&subports(model, trunk.port, false)))
                .create_only(),
            Attribute::derived("status", |trunk, model| status(trunk, model).into()).searchable(Scalar::Text),
        ])
        .action(Method::PUT, "add_subports", |tx, id, body| {
            let wanted = Object::new(body, &[SUBPORTS.name])?.required(SUBPORTS.name, parse_subports)?;
            edit(tx, id, "subports.create.end", |tx, trunk| {
                wanted.iter().try_for_each(|it| add(tx, trunk, it))
            })
        })
        .action(Method::PUT, "remove_subports", |tx, id, body| {
            let port = |json: &Json| subport_object(json)?.required("port_id", parse::id);
            let ports = Object::new(body, &[SUBPORTS.name])?
                .required(SUBPORTS.name, |json| parse::list(json, port))?;
            edit(tx, id, "subports.delete.end", |tx, trunk| {
                ports.into_iter().try_for_each(|it| remove(tx, trunk, it))
            })
        })
        .created(|tx, trunk| {
            free_port(tx, trunk.port)?;
            tx.change(trunk.port, |port| port.attached.set(Some(trunk.id)))
        })
        .written(|tx, id, input| {
            let trunk = tx.get(id)?.clone();
            input.get(SUBPORTS).into_iter().flatten().try_for_each(|wanted| add(tx, &trunk, wanted))
        })
        .before_delete(|tx, trunk| {
            require_unlocked(trunk)?;
            subport_ids(tx.model(), trunk.port).into_iter().try_for_each(|port| remove(tx, trunk, port))?;
            tx.change(trunk.port, |port| port.attached.set::<Trunk>(None))
        });
    quotas.count::<Trunk>(registry, "trunk");
    let details = Attribute::derived("trunk_details", |port: &Port, model| {
        let trunk = port.attached.get::<Trunk>();
        Value::json(&trunk.map(|id| json!({"trunk_id": id, "sub_ports": subports(model, port.id, true)})))
    });
    registry
        .extend::<Port>()
        .attributes([details.absent_for(|port| port.attached.get::<Trunk>().is_none())])
        .before_update(|_, old, new, input| {
            let is_rebound = input.has(HOST_ID) && old.binding.host != new.binding.host;
            let is_invalid = new.role() != PortRole::Guest || old.parent_port.is_some() && is_rebound;
            if new.shares_interface() && is_invalid { Err(in_use(old)) } else { Ok(()) }
        })
        .updated(|tx, old, new| {
            if old.node() == new.node() || !new.shares_interface() {
                return Ok(());
            }
            let host = host_of(tx.model(), new);
            let mut subports = subport_ids(tx.model(), new.id).into_iter();
            subports.try_for_each(|port| tx.change(port, |port| port.binding.host.clone_from(&host)))
        })
        .before_delete(|_, port| if port.shares_interface() { Err(in_use(port)) } else { Ok(()) });
}

fn subport_object(json: &Json) -> Result<Object<'_>> {
    Object::new(json, &["port_id", "segmentation_type", "segmentation_id"])
}

fn parse_subports(json: &Json) -> Result<Vec<Wanted>> {
    let all = parse::list(json, |json| {
        let subport = subport_object(json)?;
        let vlan = |json: &Json| parse::within(json, Ml2Config::VLAN_IDS).map(|id| id as u16);
        let vlan = match subport.required("segmentation_type", parse::text)?.as_str() {
            "vlan" => Some(subport.required("segmentation_id", vlan)?),
            "inherit" => None,
            _ => return Err(ApiError::invalid("segmentation_type is vlan or inherit.")),
        };
        Ok(Wanted { port: subport.required("port_id", parse::id)?, vlan })
    })?;
    let mut seen = BTreeSet::new();
    if !all.iter().filter_map(|wanted| wanted.vlan).all(|vlan| seen.insert(vlan)) {
        return Err(ApiError::invalid("two subports have the same segmentation_id."));
    }
    Ok(all)
}

fn subport_ids(model: &Model, parent: Id<Port>) -> Vec<Id<Port>> {
    ParentPort::children(model, parent).map(|(_, port)| port.id).collect()
}

fn subports(model: &Model, parent: Id<Port>, with_macs: bool) -> Vec<Json> {
    let show = |(vlan, port): (u16, &Port)| {
        let mut shown = json!({"port_id": port.id, "segmentation_type": "vlan", "segmentation_id": vlan});
        if with_macs {
            shown["mac_address"] = json!(port.mac);
        }
        shown
    };
    ParentPort::children(model, parent).map(show).collect()
}

fn status(trunk: &Trunk, model: &Model) -> &'static str {
    let is_active = |port: &Port| port.status == PortStatus::Active;
    let mut enabled = ParentPort::children(model, trunk.port).filter(|(_, port)| port.admin_state_up);
    match (model.get(trunk.port).is_some_and(is_active), enabled.all(|(_, port)| is_active(port))) {
        (false, _) => "DOWN",
        (true, false) => "DEGRADED",
        (true, true) => "ACTIVE",
    }
}

fn in_use(port: &Port) -> ApiError {
    let (kind, role) = match port.parent_port {
        Some(_) => ("PortInUseAsSubPort", "subport"),
        None => ("PortInUseAsTrunkParent", "parent"),
    };
    ApiError::conflict(kind, format_args!("Port {} is a trunk's {role}. Change the trunk first.", port.id))
}

fn require_unlocked(trunk: &Trunk) -> Result<()> {
    let locked = || ApiError::conflict("TrunkDisabled", "The trunk is disabled. Enable it to change it.");
    trunk.admin_state_up.then_some(()).ok_or_else(locked)
}

fn host_of(model: &Model, port: &Port) -> String {
    port.node().and_then(|node| model.get(node)).map(Node::host).unwrap_or_default().into()
}

fn free_port<'t>(tx: &'t Transaction, id: Id<Port>) -> Result<&'t Port> {
    let port = tx.find(id)?;
    tx.caller().require_owner(port, "put it in a trunk")?;
    if port.shares_interface() {
        return Err(in_use(port));
    }
    if port.role() != PortRole::Guest {
        return Err(ApiError::conflict("PortInUse", format_args!("Port {id} is a {}.", port.device_owner)));
    }
    Ok(port)
}

fn edit(
    tx: &mut Transaction,
    id: Id<Trunk>,
    event_type: &str,
    change: impl FnOnce(&mut Transaction, &Trunk) -> Result<()>,
) -> Result<Json> {
    let trunk = tx.get(id)?.clone();
    require_unlocked(&trunk)?;
    change(tx, &trunk)?;
    tx.touch(id)?;
    let shown = tx.shown(id)?;
    tx.notify(event_type, || json!({"trunk": shown}))?;
    Ok(shown)
}

fn add(tx: &mut Transaction, trunk: &Trunk, wanted: &Wanted) -> Result<()> {
    let (port, parent, id) = (free_port(tx, wanted.port)?, tx.get(trunk.port)?, wanted.port);
    let network = tx.get(port.network)?;
    if !tx.is_importing() && (!port.device_id.is_empty() || port.node().is_some()) {
        return Err(ApiError::conflict(
            "PortInUse",
            format_args!("Port {id} is in use by a device. Detach it first."),
        ));
    }
    let vlan = match (wanted.vlan, &network.segment) {
        (Some(vlan), _) | (None, &Segment::Vlan { id: vlan, .. }) => vlan,
        _ => return Err(ApiError::invalid("Only a port of a VLAN network can inherit its segmentation_id.")),
    };
    if network.mtu > tx.get(parent.network)?.mtu {
        let message = format_args!("The network of port {id} has a higher MTU than the trunk's.");
        return Err(ApiError::conflict("SubPortMtuGreaterThanTrunkPortMtu", message));
    }
    let (parent_port, host) = (ParentPort { port: trunk.port, vlan }, host_of(tx.model(), parent));
    if tx.model().holder(parent_port.claim()).is_some() {
        return Err(ApiError::conflict(
            "DuplicateSubPort",
            format_args!("The trunk has a subport on VLAN {vlan}."),
        ));
    }
    tx.change(id, |port| {
        (port.device_owner, port.device_id) = (SUBPORT_OWNER.into(), trunk.id.to_string());
        // An imported parent is bound only once its node has joined.
        if port.binding.host.is_empty() {
            port.binding.host = host;
        }
        port.parent_port = Some(parent_port);
    })
}

fn remove(tx: &mut Transaction, trunk: &Trunk, id: Id<Port>) -> Result<()> {
    if tx
        .model()
        .get(id)
        .and_then(|port| port.parent_port)
        .is_none_or(|parent_port| parent_port.port != trunk.port)
    {
        return Err(ApiError::not_found("SubPortNotFound", format_args!("The trunk has no subport {id}.")));
    }
    tx.change(id, |port| {
        (port.parent_port, port.device_owner, port.device_id, port.binding.host) = Default::default()
    })
}
