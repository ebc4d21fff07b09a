//! The names of floating IPs, which the guests of the same project can resolve.

use std::net::Ipv4Addr;

use deuteron_topology::dns::{Host, ZoneId};
use deuteron_topology::{FloatingIp, Id, Kind, KindInfo, Model, Record};
use serde::{Deserialize, Serialize};

use super::{DNS_DOMAIN, DNS_NAME, names};
use crate::ApiError;
use crate::resource::{Attribute, Input, Registry, Result, Transaction, Value};

/// Has its floating IP's id. Nothing in it can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FloatingName {
    id: Id<Self>,
    project_id: String,
    address: Ipv4Addr,
    name: String,
    domain: String,
}

impl Record for FloatingName {
    const KIND: Kind = &KindInfo::of::<Self>(110, "floating_name");

    fn id(&self) -> Id<Self> {
        self.id
    }
}

impl FloatingName {
    fn id_of(ip: &FloatingIp) -> Id<Self> {
        Id::new(ip.id.uuid())
    }

    pub fn host(&self) -> (ZoneId, Host) {
        let name = format!("{}.{}", self.name, self.domain);
        (
            ZoneId::of_project(&self.project_id),
            Host { name, addresses: vec![self.address.into()], project_id: None },
        )
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extend::<FloatingIp>()
        .attributes([
            Attribute::input(DNS_NAME).shown(|ip, model| show(ip, model, |it| &it.name)).create_only(),
            Attribute::input(DNS_DOMAIN).shown(|ip, model| show(ip, model, |it| &it.domain)).create_only(),
        ])
        .before_create(|tx, ip, input| create(tx, ip, input))
        .deleted(|tx, ip| {
            tx.remove(FloatingName::id_of(ip));
            Ok(())
        });
}

fn show<'a>(ip: &FloatingIp, model: &'a Model, part: fn(&FloatingName) -> &str) -> Value<'a> {
    model.get(FloatingName::id_of(ip)).map_or("", part).into()
}

fn create(tx: &mut Transaction, ip: &FloatingIp, input: &Input) -> Result<()> {
    let [name, domain] = [DNS_NAME, DNS_DOMAIN].map(|field| input.get(field).cloned().unwrap_or_default());
    match (name.is_empty(), domain.is_empty()) {
        (true, true) => return Ok(()),
        (false, false) => {}
        _ => {
            return Err(ApiError::bad_request(
                "BadRequest",
                "Give both dns_name and dns_domain, or neither.",
            ));
        }
    }
    if name.ends_with('.') {
        return Err(ApiError::malformed("A floating IP's dns_name is relative: leave out the final dot."));
    }
    names::check_length(&format!("{name}.{domain}"))?;
    let (id, project_id) = (FloatingName::id_of(ip), ip.meta.project_id.clone());
    tx.put(FloatingName { id, project_id, address: ip.address, name, domain })
}
