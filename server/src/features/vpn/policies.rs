//! The records that connections refer to: IKE policies, IPsec policies and endpoint groups.

use deuteron_topology::features::vpn::{
    EndpointGroup, IkePolicy, IkeVersion, IpsecPolicy, SiteConnection, Suite,
};
use deuteron_topology::{Family, Id, Record, Subnet};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{Quotas, invalid};
use crate::resource::parse::{self, Object};
use crate::resource::{
    Attribute, Field, Input, Names, Registry, Resource, Result, Scalar, Transaction, Value, fields,
};

/// IKEv1 needs a tunnel for each pair of a local and a remote one.
pub(super) const MAX_ENDPOINTS: usize = 32;
const LIFETIME: Field<Lifetime> = Field::new("lifetime", parse_lifetime);
const KIND: Field<String> = Field::new("type", |json| {
    parse::text_like(json, "subnet or cidr", |kind| ["subnet", "cidr"].contains(&kind))
});
const ENDPOINTS: Field<Vec<String>> = Field::new("endpoints", |json| match json {
    Json::String(one) => Ok(vec![one.clone()]),
    _ => parse::distinct(json, parse::text),
});

#[derive(Clone)]
struct Lifetime {
    seconds: u32,
    /// Neutron answers a write with the value as it was sent, and a read with a number.
    sent_as_text: Option<String>,
}

macro_rules! suite {
    ($resource:expr, $policy:ty) => {
        $resource
            .attributes(fields! { $policy:
                "encryption_algorithm" => suite.encryption: Text = parse::choice;
                "auth_algorithm" => suite.integrity: Text = parse::choice;
                "pfs" => suite.key_exchange: Text = parse::choice;
            })
            .attributes([Attribute::<$policy>::stored(LIFETIME, |it, sent| {
                it.suite.lifetime_seconds = sent.seconds
            })
            .shown(|it, _| show_lifetime(it.suite.lifetime_seconds))
            .echoed(|input| input.get(LIFETIME)?.sent_as_text.as_deref().map(show_lifetime))])
    };
}

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    let names = |path, singular, plural, not_found| Names { path, singular, plural, not_found };
    let ike = declare(registry, names("vpn/ikepolicies", "ikepolicy", "ikepolicies", "IKEPolicyNotFound"));
    suite!(ike, IkePolicy)
        .with_defaults(|_, meta| {
            Ok(IkePolicy { id: Id::random(), meta, version: IkeVersion::V1, suite: Suite::default() })
        })
        .attributes(fields! { IkePolicy: "ike_version" => version: Text = parse::choice; })
        .attributes([Attribute::fixed(
            "phase1_negotiation_mode",
            "main",
            "aggressive mode gives away a hash of the key",
        )])
        .before_create(|_, policy, _| check_version(policy))
        .before_update(|tx, old, new, _| {
            check_version(new)?;
            require_unused(tx, old.id, (old.version, old.suite) == (new.version, new.suite), "IKEPolicyInUse")
        })
        .before_delete(|tx, policy| require_unused(tx, policy.id, false, "IKEPolicyInUse"));

    let esp =
        declare(registry, names("vpn/ipsecpolicies", "ipsecpolicy", "ipsecpolicies", "IPsecPolicyNotFound"));
    suite!(esp, IpsecPolicy)
        .with_defaults(|_, meta| Ok(IpsecPolicy { id: Id::random(), meta, suite: Suite::default() }))
        .attributes([
            Attribute::fixed("transform_protocol", "esp", "AH encrypts nothing"),
            Attribute::fixed("encapsulation_mode", "tunnel", "transport mode cannot join subnets"),
        ])
        .before_update(|tx, old, new, _| {
            require_unused(tx, old.id, old.suite == new.suite, "IPsecPolicyInUse")
        })
        .before_delete(|tx, policy| require_unused(tx, policy.id, false, "IPsecPolicyInUse"));

    declare(
        registry,
        names("vpn/endpoint-groups", "endpoint_group", "endpoint_groups", "VPNEndpointGroupNotFound"),
    )
    .with_defaults(|_, meta| {
        Ok(EndpointGroup { id: Id::random(), meta, subnets: Vec::new(), prefixes: Vec::new() })
    })
    .attributes(
        [
            Attribute::<EndpointGroup>::input(KIND)
                .shown(|group, _| if group.subnets.is_empty() { "cidr" } else { "subnet" }.into())
                .searchable(Scalar::Text),
            Attribute::<EndpointGroup>::input(ENDPOINTS).shown(|group, _| match group.subnets.is_empty() {
                true => Value::json(&group.prefixes),
                false => Value::json(&group.subnets),
            }),
        ]
        .map(|attribute| attribute.create_only().required()),
    )
    .before_create(fill_group)
    .before_delete(|tx, group| require_unused(tx, group.id, false, "EndpointGroupInUse"));
    registry
        .extend::<Subnet>()
        .before_delete(|tx, it| tx.require_no::<EndpointGroup>(it.id, "SubnetInUseByEndpointGroup"));
    quotas.count::<IkePolicy>(registry, "ikepolicy");
    quotas.count::<IpsecPolicy>(registry, "ipsecpolicy");
    quotas.count::<EndpointGroup>(registry, "endpoint_group");
}

pub(super) fn declare<R: Record>(registry: &mut Registry, names: Names) -> &mut Resource<R> {
    registry.declare(names).with_name().with_description().with_project()
}

fn require_unused<R: Record>(tx: &Transaction, id: Id<R>, stays_the_same: bool, kind: &str) -> Result<()> {
    if stays_the_same { Ok(()) } else { tx.require_no::<SiteConnection>(id, kind) }
}

fn show_lifetime(value: impl Serialize) -> Value<'static> {
    Value::json(&json!({"units": "seconds", "value": value}))
}

fn parse_lifetime(json: &Json) -> Result<Lifetime> {
    let sent = parse::nullable(json, |json| {
        let lifetime = Object::new(json, &["units", "value"])?;
        lifetime.optional("units", |json| parse::text_like(json, "seconds", |units| units == "seconds"))?;
        lifetime.optional("value", |json| parse::within(json, 60..=i32::MAX as u32))
    });
    let seconds = sent?.flatten().unwrap_or(Suite::default().lifetime_seconds);
    Ok(Lifetime { seconds, sent_as_text: json["value"].as_str().map(String::from) })
}

fn check_version(policy: &IkePolicy) -> Result<()> {
    if policy.version == IkeVersion::V1 && policy.suite.is_combined() {
        return invalid("IKEv1 cannot use GCM or CCM. Give ike_version v2.");
    }
    Ok(())
}

fn fill_group(tx: &mut Transaction, group: &mut EndpointGroup, input: &Input) -> Result<()> {
    let mut prefixes = Vec::new();
    for endpoint in input.get(ENDPOINTS).into_iter().flatten().map(|text| Json::from(&**text)) {
        if input.get(KIND).is_some_and(|kind| kind == "subnet") {
            let subnet: &Subnet = tx.find(parse::id(&endpoint)?)?;
            tx.caller().require_owner(subnet, "put it in an endpoint group")?;
            group.subnets.push(subnet.id);
            prefixes.push(subnet.cidr);
        } else {
            group.prefixes.push(parse::cidr(&endpoint)?);
            prefixes.extend(group.prefixes.last());
        }
    }
    let is_mixed = prefixes.windows(2).any(|pair| Family::from(pair[0]) != pair[1].into());
    if is_mixed || !(1..=MAX_ENDPOINTS).contains(&prefixes.len()) {
        return invalid(format_args!("A group needs 1 to {MAX_ENDPOINTS} endpoints, all of one IP version."));
    }
    Ok(())
}
