//! Service profiles, which name the driver behind a flavor.

use deuteron_topology::{Id, Meta, Record, standard_record};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{ENABLED, Flavor};
use crate::ApiError;
use crate::resource::{self, Field, Names, Registry, Result, Scalar, Transaction, parse};

type Attribute = resource::Attribute<Profile>;

const DRIVER: Field<String> = Field::new("driver", parse::text_or_null);
const METAINFO: Field<String> = Field::new("metainfo", parse_metainfo);
const MAX_METAINFO: usize = 4096;

const DRIVER_PREFIX: &str = "neutron.services.l3_router.service_providers.";
const DRIVERS: [(&str, RouterDriver); 4] = [
    ("single_node.SingleNodeDriver", RouterDriver { distributed: false, ha: false }),
    ("ha.HaDriver", RouterDriver { distributed: false, ha: true }),
    ("dvr.DvrDriver", RouterDriver { distributed: true, ha: false }),
    ("dvrha.DvrHaDriver", RouterDriver { distributed: true, ha: true }),
];

/// What one of Neutron's drivers makes of a router.
#[derive(Clone, Copy)]
pub struct RouterDriver {
    pub distributed: bool,
    pub ha: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub id: Id<Profile>,
    meta: Meta,
    driver: String,
    /// For other services to read.
    metainfo: String,
    pub enabled: bool,
}

impl Record for Profile {
    standard_record!(173, "service_profile");
}

impl Profile {
    pub fn router_driver(&self) -> Result<RouterDriver> {
        let name = self.driver.strip_prefix(DRIVER_PREFIX);
        DRIVERS.iter().find(|(known, _)| Some(*known) == name).map(|&(_, driver)| driver).ok_or_else(|| {
            let known = DRIVERS.map(|(name, _)| name).join(", ");
            let message =
                format_args!("The driver '{}' is not {DRIVER_PREFIX} and one of {known}.", self.driver);
            ApiError::not_found("ServiceProfileDriverNotFound", message)
        })
    }
}

fn parse_metainfo(json: &Json) -> Result<String> {
    let text = json.as_str().or(json.is_null().then_some("")).filter(|text| text.len() <= MAX_METAINFO);
    let refusal = || ApiError::malformed(format_args!("expected a string of at most {MAX_METAINFO} bytes."));
    text.map(String::from).ok_or_else(refusal)
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .declare(Names {
            path: "service_profiles",
            singular: "service_profile",
            plural: "service_profiles",
            not_found: "ServiceProfileNotFound",
        })
        .with_defaults(|_, _| {
            let (meta, driver, metainfo) = Default::default();
            Ok(Profile { id: Id::random(), meta, driver, metainfo, enabled: true })
        })
        .with_description()
        .attributes([
            Attribute::stored(DRIVER, |profile, driver| profile.driver = driver)
                .shown(|profile, _| (&profile.driver).into())
                .searchable(Scalar::Text),
            Attribute::stored(METAINFO, |profile, text| profile.metainfo = text)
                .shown(|profile, _| (&profile.metainfo).into())
                .searchable(Scalar::Text),
            Attribute::stored(ENABLED, |profile, enabled| profile.enabled = enabled)
                .shown(|profile, _| profile.enabled.into())
                .searchable(Scalar::Bool),
        ])
        .created(|_, profile| check(profile))
        .updated(|tx, _, profile| check(profile).and_then(|()| check_unused(tx, profile)))
        .before_delete(check_unused);
}

fn check(profile: &Profile) -> Result<()> {
    match (profile.driver.is_empty(), profile.metainfo.is_empty()) {
        (true, true) => Err(ApiError::bad_request("ServiceProfileEmpty", "Give a driver or metainfo.")),
        (true, false) => Ok(()),
        (false, _) => profile.router_driver().map(drop),
    }
}

fn check_unused(tx: &mut Transaction, profile: &Profile) -> Result<()> {
    let Some(flavor) = tx.model().referrers::<Flavor>(profile.id).next() else { return Ok(()) };
    let message = format_args!("Flavor {} has the service profile. Take it off first.", flavor.id);
    Err(ApiError::conflict("ServiceProfileInUse", message))
}
