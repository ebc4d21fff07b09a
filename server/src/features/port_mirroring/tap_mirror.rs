//! Tap mirrors, which send copies to a collector by GRE or ERSPAN.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use deuteron_topology::features::port_mirroring::{MirrorType, TapDirection, TapMirror};
use deuteron_topology::{Id, Meta, Node, Port};
use serde_json::Value as Json;

use super::ports::{guest_port, require_project, require_room_for_a_copy};
use crate::ApiError;
use crate::plugins::Quotas;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Names, Registry, Result, Transaction, Value, fields};

pub fn register(registry: &mut Registry, quotas: &mut Quotas) {
    let directions =
        Attribute::stored(Field::new("directions", parse_directions), |it: &mut TapMirror, ids| {
            it.tunnel_ids = ids;
        });
    registry
        .extension(
            "tap-mirror",
            "Tap as a Service GRE or ERSPAN mirror",
            "A port's frames can be copied into a tunnel.",
        )
        .extension(
            "tap-mirror-both-direction",
            "Tap as a Service mirror with BOTH direction support",
            "A tap mirror can use one tunnel id for both directions.",
        )
        .declare(Names {
            path: "taas/tap_mirrors",
            singular: "tap_mirror",
            plural: "tap_mirrors",
            not_found: "TapMirrorNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_description()
        .with_project()
        .attributes(fields! { TapMirror:
            "port_id" => port: Id = parse::id, create_only, required, reference<Port>;
            "remote_ip" => remote_ip: Text = parse::host, create_only, required;
            "mirror_type" => mirror_type: Text = parse::choice, create_only, required;
        })
        .attributes([directions.shown(|mirror, _| Value::json(&mirror.tunnel_ids)).create_only().required()])
        .before_create(|tx, mirror, _| check(tx, mirror));
    quotas.count::<TapMirror>(registry, "tap_mirror");
    registry.extend::<Port>().deleted(|tx, port| tx.delete_referrers::<TapMirror>(port.id));
}

fn blank(tx: &Transaction, meta: Meta) -> Result<TapMirror> {
    Ok(TapMirror {
        id: Id::random(),
        meta,
        key: tx.free_key::<TapMirror>()?,
        port: Id::NIL,
        tunnel_ids: BTreeMap::new(),
        remote_ip: Ipv4Addr::UNSPECIFIED.into(),
        mirror_type: MirrorType::Gre,
    })
}

fn parse_directions(json: &Json) -> Result<BTreeMap<TapDirection, u32>> {
    let (object, mut ids) = (Object::new(json, &["IN", "OUT", "BOTH"])?, BTreeMap::new());
    let tunnel_id = |json: &Json| parse::nullable(json, |json| parse::within(json, 0..=u32::MAX));
    for direction in [TapDirection::In, TapDirection::Out, TapDirection::Both] {
        ids.extend(object.optional(&direction.to_string(), tunnel_id)?.flatten().map(|id| (direction, id)));
    }
    if ids.is_empty() {
        return Err(ApiError::invalid("give a tunnel id for IN, for OUT or for each, or else one for BOTH."));
    }
    if ids.len() > 1 && ids.contains_key(&TapDirection::Both) {
        return Err(ApiError::invalid("BOTH cannot be combined with IN or OUT."));
    }
    Ok(ids)
}

fn check(tx: &Transaction, mirror: &TapMirror) -> Result<()> {
    let (model, port, remote) = (tx.model(), guest_port(tx, mirror.port)?, mirror.remote_ip);
    require_project(port, &mirror.meta.project_id)?;
    let (kind, max) = (mirror.mirror_type, mirror.mirror_type.max_tunnel_id());
    for &id in mirror.tunnel_ids.values() {
        if id > max {
            return Err(ApiError::invalid(format_args!("A tunnel id of {kind} is from 0 to {max}.")));
        }
        if model.holder(TapMirror::tunnel_ids_of(&mirror.meta.project_id).claim(id)).is_some() {
            let message =
                format_args!("The project has a tap mirror with the tunnel id {id}. Choose another.");
            return Err(ApiError::conflict("TapMirrorTunnelConflict", message));
        }
    }
    if model.referrers::<Node>(Node::near(remote)).any(|node| node.facts.local_ip == Some(remote)) {
        let message =
            format_args!("{remote} is a node's tunnel address. Give the collector another address.");
        return Err(ApiError::invalid(message));
    }
    require_room_for_a_copy(tx, port)
}
