//! Gives each network its segments and an MTU, through the drivers of their types.

use std::sync::Arc;

use axum::http::StatusCode;
use deuteron_topology::{Model, Network, Segment, Subnet};
use serde_json::{Value as Json, json};

use super::type_drivers::{self, TypeDriver};
use crate::resource::parse::{self, Object};
use crate::resource::{self, Field, Input, Registry, Result, Scalar, Value};
use crate::{ApiError, Ml2Config, NetworkType};

type Attribute = resource::Attribute<Network>;

const NETWORK_TYPE: Field<Option<String>> = Field::new("provider:network_type", parse_name);
const PHYSICAL_NETWORK: Field<Option<String>> = Field::new("provider:physical_network", parse_name);
const SEGMENTATION_ID: Field<Option<i64>> =
    Field::new("provider:segmentation_id", |json| parse::nullable(json, parse::integer));
/// Zero asks for the largest that the segment allows.
const MTU: Field<i64> = Field::new("mtu", |json| Ok(parse::nullable(json, parse::integer)?.unwrap_or(0)));
const SEGMENTS: Field<Vec<WantedSegment>> = Field::new("segments", |json| parse::list(json, parse_segment));

const MAX_SEGMENTS: usize = 16;
const MIN_IPV4_MTU: u16 = 68;
const MIN_IPV6_MTU: u16 = 1280;

fn parse_name(json: &Json) -> Result<Option<String>> {
    Ok(parse::nullable(json, parse::text)?.filter(|name| !name.is_empty()))
}

#[derive(Clone, Default, PartialEq)]
struct WantedSegment {
    kind: Option<String>,
    physnet: Option<String>,
    id: Option<i64>,
}

fn parse_segment(json: &Json) -> Result<WantedSegment> {
    let entry = Object::new(json, &[NETWORK_TYPE.name, PHYSICAL_NETWORK.name, SEGMENTATION_ID.name])?;
    Ok(WantedSegment {
        kind: Some(entry.required(NETWORK_TYPE.name, parse::text)?),
        physnet: entry.optional(PHYSICAL_NETWORK.name, PHYSICAL_NETWORK.parse)?.flatten(),
        id: entry.optional(SEGMENTATION_ID.name, SEGMENTATION_ID.parse)?.flatten(),
    })
}

/// One at least.
fn wanted_segments(input: &Input) -> Result<Vec<WantedSegment>> {
    let single = WantedSegment {
        kind: input.non_null(NETWORK_TYPE).cloned(),
        physnet: input.non_null(PHYSICAL_NETWORK).cloned(),
        id: input.non_null(SEGMENTATION_ID).copied(),
    };
    let Some(all) = input.get(SEGMENTS).filter(|all| !all.is_empty()) else { return Ok(vec![single]) };
    if single != WantedSegment::default() {
        let message = "Give segments or the provider attributes, not both.";
        return Err(ApiError::bad_request("SegmentsSetInConjunctionWithProviders", message));
    }
    if all.len() > MAX_SEGMENTS {
        return Err(ApiError::invalid(format_args!("A network can have {MAX_SEGMENTS} segments.")));
    }
    let is_exact = |one: &WantedSegment| one.id.is_some() || one.kind.as_deref() == Some("flat");
    if all.iter().enumerate().any(|(index, one)| is_exact(one) && all[..index].contains(one)) {
        return Err(ApiError::bad_request("SegmentsContainDuplicateEntry", "A segment is listed twice."));
    }
    Ok(all.clone())
}

fn has_several(network: &Network) -> bool {
    !network.more_segments.is_empty()
}

fn show_segment(segment: &Segment) -> Json {
    json!({
        NETWORK_TYPE.name: segment.type_name(),
        PHYSICAL_NETWORK.name: segment.physnet(),
        SEGMENTATION_ID.name: segment.id(),
    })
}

pub(super) fn register(registry: &mut Registry, config: &Ml2Config) {
    let drivers = config.type_drivers.iter().map(|&kind| (kind.name(), type_drivers::new(kind, config)));
    let provider = Arc::new(Provider {
        drivers: drivers.collect(),
        project_types: config.project_network_types.clone(),
        external_type: config.external_network_type,
    });
    let on_create = provider.clone();
    registry
        .extension(
            "provider",
            "Provider Network",
            "An admin can choose a network's type, physical network and segmentation id.",
        )
        .extension(
            "multi-provider",
            "Multi Provider Network",
            "A network can have several segments, for nodes that differ.",
        )
        .extension("net-mtu", "Network MTU", "Networks show their MTU.")
        .extension("net-mtu-writable", "Network MTU (writable)", "A network's MTU can be set.")
        .extend::<Network>()
        .attributes([
            Attribute::input(NETWORK_TYPE)
                .shown(|network, _| network.segment.type_name().into())
                .absent_for(has_several)
                .admin_only()
                .searchable(Scalar::Text),
            Attribute::input(PHYSICAL_NETWORK)
                .shown(|network, _| network.segment.physnet().into())
                .absent_for(has_several)
                .admin_only()
                .searchable(Scalar::Text),
            Attribute::input(SEGMENTATION_ID)
                .shown(|network, _| network.segment.id().into())
                .absent_for(has_several)
                .admin_only()
                .searchable(Scalar::Number),
            Attribute::input(SEGMENTS)
                .shown(|network, _| Value::json(&network.segments().map(show_segment).collect::<Vec<_>>()))
                .absent_for(|network| !has_several(network))
                .create_only()
                .admin_only(),
            Attribute::input(MTU).shown(|network, _| network.mtu.into()).searchable(Scalar::Number),
        ])
        .before_create(move |tx, network, input| {
            on_create.reserve(tx.model(), network, &wanted_segments(input)?)?;
            network.mtu = on_create.mtu(network, input.get(MTU).copied().unwrap_or(0))?;
            Ok(())
        })
        .before_update(move |tx, _, network, input| {
            require_same_segment(&network.segment, input)?;
            let Some(&wanted) = input.get(MTU) else { return Ok(()) };
            network.mtu = provider.mtu(network, wanted)?;
            tx.model().referrers(network.id).try_for_each(|subnet| check_mtu_for(network, subnet))
        });
}

struct Provider {
    drivers: Vec<(&'static str, Box<dyn TypeDriver>)>,
    project_types: Vec<NetworkType>,
    external_type: Option<NetworkType>,
}

impl Provider {
    fn driver(&self, name: &str) -> Result<&dyn TypeDriver> {
        self.drivers.iter().find(|(known, _)| *known == name).map(|(_, driver)| &**driver).ok_or_else(|| {
            let known: Vec<_> = self.drivers.iter().map(|(known, _)| *known).collect();
            ApiError::invalid(format_args!("The network type '{name}' is not one of {}.", known.join(", ")))
        })
    }

    fn reserve(&self, model: &Model, network: &mut Network, wanted: &[WantedSegment]) -> Result<()> {
        network.segment = self.segment(model, network, &wanted[0])?;
        for wanted in &wanted[1..] {
            // The segments so far must count as taken.
            let mut model = model.clone();
            model.put(network.clone()).map_err(|_| ApiError::internal("a free segment is taken"))?;
            let segment = self.segment(&model, network, wanted)?;
            network.more_segments.push(segment);
        }
        Ok(())
    }

    fn segment(&self, model: &Model, network: &Network, wanted: &WantedSegment) -> Result<Segment> {
        let (physnet, id) = (wanted.physnet.as_deref(), wanted.id);
        let types = match &wanted.kind {
            Some(name) => vec![name.as_str()],
            None if physnet.is_some() || id.is_some() => {
                return Err(ApiError::invalid("Other provider attributes need provider:network_type."));
            }
            None => match self.external_type.filter(|_| network.external) {
                Some(kind) => vec![kind.name()],
                None => self.project_types.iter().map(|kind| kind.name()).collect(),
            },
        };
        for name in types {
            if let Some(segment) = self.driver(name)?.reserve(model, physnet, id)? {
                return Ok(segment);
            }
        }
        let message = "No segmentation id is free. An operator must widen the configured ranges.";
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "NoNetworkAvailable", message))
    }

    fn mtu(&self, network: &Network, wanted: i64) -> Result<u16> {
        let mut largest = u16::MAX;
        for segment in network.segments() {
            largest = largest.min(self.driver(segment.type_name())?.max_mtu(segment.physnet()));
        }
        match u16::try_from(wanted) {
            Ok(0) => Ok(largest),
            Ok(mtu) if mtu <= largest => Ok(mtu),
            _ => Err(ApiError::invalid(format_args!("This network's MTU must be from 1 to {largest}."))),
        }
    }
}

fn require_same_segment(segment: &Segment, input: &Input) -> Result<()> {
    let is_same = input.get(NETWORK_TYPE).is_none_or(|name| name.as_deref() == Some(segment.type_name()))
        && input.get(PHYSICAL_NETWORK).is_none_or(|name| name.as_deref() == segment.physnet())
        && input.get(SEGMENTATION_ID).is_none_or(|&id| id == segment.id().map(i64::from));
    if is_same { Ok(()) } else { Err(ApiError::invalid("A network's provider attributes cannot change.")) }
}

pub(super) fn check_mtu_for(network: &Network, subnet: &Subnet) -> Result<()> {
    let minimum = if subnet.cidr.addr().is_ipv6() { MIN_IPV6_MTU } else { MIN_IPV4_MTU };
    if network.mtu < minimum {
        let message =
            format_args!("A network with the subnet {} needs an MTU of at least {minimum}.", subnet.cidr);
        return Err(ApiError::conflict("NetworkMTUSubnetConflict", message));
    }
    Ok(())
}
