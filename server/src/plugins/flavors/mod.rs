//! Flavors: an admin's names for kinds of router. They belong to no project, and all can read them.

mod profile;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Link, Meta, Model, Record, RecordRef, Router, standard_record};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{
    self, Field, Names, Registry, Reply, Request, Result, Scalar, Step, Transaction, Value,
};
use profile::{Profile, RouterDriver};

type Attribute = resource::Attribute<Flavor>;

const ENABLED: Field<bool> = Field::new("enabled", parse::boolean);
const SERVICE_TYPE: Field<String> = Field::new("service_type", parse_service_type);
const PROFILES: Field<Vec<Id<Profile>>> =
    Field::new("service_profiles", |json| parse::distinct(json, parse::id));

const ROUTING: &str = "L3_ROUTER_NAT";
const SERVICE_TYPES: [&str; 3] = [ROUTING, "CORE", "FLAVORS"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flavor {
    id: Id<Flavor>,
    meta: Meta,
    service_type: String,
    enabled: bool,
    /// The first one decides.
    profiles: Vec<Id<Profile>>,
}

impl Record for Flavor {
    standard_record!(172, "flavor");

    fn references(&self) -> Vec<RecordRef> {
        self.profiles.iter().map(|&profile| profile.into()).collect()
    }

    fn links(&self) -> Vec<Link> {
        vec![Link::EVERYONE]
    }
}

fn parse_service_type(json: &Json) -> Result<String> {
    Some(parse::text(json)?).filter(|name| SERVICE_TYPES.contains(&name.as_str())).ok_or_else(|| {
        let message = format_args!("expected one of {}, but got {json}.", SERVICE_TYPES.join(", "));
        ApiError::bad_request("InvalidServiceType", message)
    })
}

pub(super) fn register(registry: &mut Registry) {
    profile::register(registry);
    registry
        .extension("flavors", "Neutron Service Flavors", "Admins can name kinds of router.")
        .route(Method::POST, "flavors/*/service_profiles", associate)
        .route(Method::DELETE, "flavors/*/service_profiles/*", dissociate)
        .declare(Names {
            path: "flavors",
            singular: "flavor",
            plural: "flavors",
            not_found: "FlavorNotFound",
        })
        .with_defaults(|_, _| {
            let (meta, service_type, profiles) = Default::default();
            Ok(Flavor { id: Id::random(), meta, service_type, enabled: true, profiles })
        })
        .with_name()
        .with_description()
        .attributes([
            Attribute::stored(SERVICE_TYPE, |flavor, name| flavor.service_type = name)
                .shown(|flavor, _| (&flavor.service_type).into())
                .create_only()
                .required()
                .searchable(Scalar::Text),
            Attribute::stored(ENABLED, |flavor, enabled| flavor.enabled = enabled)
                .shown(|flavor, _| flavor.enabled.into())
                .searchable(Scalar::Bool),
            Attribute::stored(PROFILES, |flavor, profiles| flavor.profiles = profiles)
                .shown(|flavor, _| Value::json(&flavor.profiles)),
        ])
        .shared_with(|_, _, _| true, |_, _| vec![Link::EVERYONE])
        .created(check_profiles)
        .updated(|tx, _, flavor| check_profiles(tx, flavor))
        .before_delete(|tx, flavor| {
            match tx.model().referrers::<Router>(Router::of_flavor(flavor.id.uuid())).next() {
                Some(router) => Err(ApiError::conflict(
                    "FlavorInUse",
                    format_args!("Router {} has the flavor.", router.id),
                )),
                None => Ok(()),
            }
        });
}

fn check_profiles(tx: &mut Transaction, flavor: &Flavor) -> Result<()> {
    flavor.profiles.iter().try_for_each(|&profile| tx.get(profile).map(drop))
}

fn not_associated(message: &str) -> ApiError {
    ApiError::not_found("FlavorServiceProfileBindingNotFound", message)
}

/// The driver for a new router of this flavor.
pub(super) fn router_driver(tx: &Transaction, id: Id<Flavor>) -> Result<RouterDriver> {
    let flavor = tx.find(id)?;
    if flavor.service_type != ROUTING {
        let message = format_args!("A router's flavor must have the service_type {ROUTING}.");
        return Err(ApiError::bad_request("InvalidFlavorServiceType", message));
    }
    if !flavor.enabled {
        return Err(ApiError::conflict("FlavorDisabled", "The flavor is disabled."));
    }
    let first =
        flavor.profiles.first().ok_or_else(|| not_associated("The flavor has no service profile."))?;
    match tx.get(*first)? {
        profile if profile.enabled => profile.router_driver(),
        _ => Err(ApiError::conflict("ServiceProfileDisabled", "The flavor's service profile is disabled.")),
    }
}

fn associate(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("create_flavor_service_profile", "")?;
    let flavor = request.record::<Flavor>(model, named[0])?.id;
    let entry = |json: &Json| Object::new(json, &["id"])?.required("id", parse::id::<Id<Profile>>);
    let profile = Object::new(&request.json()?, &["service_profile"])?.required("service_profile", entry)?;
    Step::write(move |tx| {
        if tx.get(flavor)?.profiles.contains(&profile) {
            let message = "The flavor has that service profile already.";
            return Err(ApiError::conflict("FlavorServiceProfileBindingExists", message));
        }
        tx.change(flavor, |flavor| flavor.profiles.push(profile))?;
        Ok(Reply::json(StatusCode::CREATED, &json!({"service_profile": {"id": profile}})))
    })
}

fn dissociate(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("delete_flavor_service_profile", "")?;
    let flavor = request.record::<Flavor>(model, named[0])?.id;
    let profile = request.record::<Profile>(model, named[1])?.id;
    Step::write(move |tx| {
        if !tx.get(flavor)?.profiles.contains(&profile) {
            return Err(not_associated("The flavor does not have that service profile."));
        }
        tx.change(flavor, |flavor| flavor.profiles.retain(|&other| other != profile))?;
        Ok(Reply::empty(StatusCode::NO_CONTENT))
    })
}
