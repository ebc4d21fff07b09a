//! IPsec site connections.

use std::net::Ipv4Addr;

use deuteron_topology::features::vpn::{
    DeadPeerDetection, EndpointGroup, IkePolicy, Initiator, IpsecPolicy, Secret, SiteConnection, VpnPeer,
    VpnService,
};
use deuteron_topology::{Family, Id, Meta, Model, Port, Router};
use ipnet::IpNet;
use serde_json::Value as Json;

use super::peers::Peers;
use super::policies::{MAX_ENDPOINTS, declare};
use super::router::{external_address, require_on_router};
use super::{Quotas, invalid};
use crate::ApiError;
use crate::plugins::appliances;
use crate::resource::parse::{self, Object};
use crate::resource::{
    self, Field, Index, Input, Names, Registry, Result, Scalar, Transaction, Value, fields,
};

type Attribute = resource::Attribute<SiteConnection>;

const PSK: Field<Secret> = Field::new("psk", |json| match json.as_str() {
    Some(key) if (1..=255).contains(&key.len()) => Ok(Secret(key.into())),
    _ => invalid("expected a string of 1 to 255 bytes."),
});
const PEER_CIDRS: Field<Vec<IpNet>> = Field::new("peer_cidrs", |json| match json {
    Json::String(_) => Ok(vec![parse::cidr(json)?]),
    _ => parse::distinct(json, parse::cidr),
});
const DPD: Field<DeadPeerDetection> = Field::new("dpd", parse_dpd);

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    let names = Names {
        path: "vpn/ipsec-site-connections",
        singular: "ipsec_site_connection",
        plural: "ipsec_site_connections",
        not_found: "IPsecSiteConnectionNotFound",
    };
    declare(registry, names)
        .with_defaults(blank)
        .attributes(fields! { SiteConnection:
            "vpnservice_id" => service: Id = parse::id, create_only, required, reference<VpnService>;
            "ikepolicy_id" => ike_policy: Id = parse::id, create_only, required, reference<IkePolicy>;
            "ipsecpolicy_id" => ipsec_policy: Id = parse::id, create_only, required, reference<IpsecPolicy>;
            "local_ep_group_id" => local_group: Id = parse::optional_id, reference<EndpointGroup>;
            "peer_ep_group_id" => peer_group: Id = parse::optional_id, reference<EndpointGroup>;
            "admin_state_up" => admin_state_up: Bool = parse::boolean;
            "peer_address" => peer.address: Address = parse::host, required;
            "peer_id" => peer.id: Text = parse_identity, required;
            "local_id" => peer.local_id: Text = parse_identity;
            "initiator" => peer.initiator: Text = parse::choice;
            "mtu" => peer.mtu: Number = |json| parse::within(json, 576..=u16::MAX);
        })
        .attributes([
            Attribute::stored(PSK, |it, key| it.peer.psk = key)
                .shown(|it, _| (&it.peer.psk.0).into())
                .required()
                .secret(),
            Attribute::input(PEER_CIDRS)
                .shown(|it, _| Value::list(it.peer.prefixes.iter().filter(|_| it.peer_group.is_none()))),
            Attribute::stored(DPD, |it, dpd| it.peer.dpd = dpd).shown(|it, _| Value::json(&it.peer.dpd)),
            Attribute::derived("route_mode", |_, _| "static".into()).searchable(Scalar::Text),
            Attribute::derived("auth_mode", |_, _| "psk".into()).searchable(Scalar::Text),
            Attribute::derived("status", |it, model| {
                if is_active(it, model) { "ACTIVE" } else { "DOWN" }.into()
            })
            .searchable(Scalar::Text),
        ])
        .before_create(|tx, it, input| {
            (_, _, it.router) =
                (tx.find(it.ike_policy)?, tx.find(it.ipsec_policy)?, tx.find(it.service)?.router);
            complete(tx, it, input)
        })
        .before_update(|tx, old, new, input| {
            if input.is_from_client() {
                complete(tx, new, input)?;
                new.peer.psk_serial = old.peer.psk_serial.wrapping_add((old.peer.psk != new.peer.psk).into());
                new.is_up &= new.admin_state_up && (&old.peer, &old.subnets) == (&new.peer, &new.subnets);
            }
            Ok(())
        });
    quotas.count::<SiteConnection>(registry, "ipsec_site_connection");
}

fn blank(tx: &Transaction, meta: Meta) -> Result<SiteConnection> {
    let peer = VpnPeer {
        address: Ipv4Addr::UNSPECIFIED.into(),
        id: String::new(),
        local_id: String::new(),
        psk: Secret::default(),
        psk_serial: 0,
        prefixes: Vec::new(),
        initiator: Initiator::BiDirectional,
        dpd: DeadPeerDetection::default(),
        mtu: 1500,
    };
    Ok(SiteConnection {
        id: Id::random(),
        meta,
        key: tx.free_key::<SiteConnection>()?,
        admin_state_up: true,
        service: Id::NIL,
        router: Id::NIL,
        ike_policy: Id::NIL,
        ipsec_policy: Id::NIL,
        local_group: None,
        peer_group: None,
        subnets: Vec::new(),
        peer,
        is_up: false,
    })
}

pub(super) fn is_enabled(connection: &SiteConnection, model: &Model) -> bool {
    connection.admin_state_up && model.get(connection.service).is_some_and(|service| service.admin_state_up)
}

pub(super) fn is_active(connection: &SiteConnection, model: &Model) -> bool {
    connection.is_up && appliances::works(model, connection.router)
}

fn parse_identity(json: &Json) -> Result<String> {
    let is_plain = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || ".@_:/-".contains(it));
    let identity = parse::nullable(json, |json| {
        parse::text_like(json, "an address, a host name or an e-mail address", is_plain)
    });
    Ok(identity?.unwrap_or_default())
}

fn parse_dpd(json: &Json) -> Result<DeadPeerDetection> {
    let default = DeadPeerDetection::default();
    if json.is_null() {
        return Ok(default);
    }
    let (sent, seconds) = (Object::new(json, &["action", "interval", "timeout"])?, |json: &Json| {
        parse::within(json, 1..=86_400)
    });
    let dpd = DeadPeerDetection {
        action: sent.optional("action", parse::choice)?.unwrap_or(default.action),
        interval: sent.optional("interval", seconds)?.unwrap_or(default.interval),
        timeout: sent.optional("timeout", seconds)?.unwrap_or(default.timeout),
    };
    if dpd.timeout <= dpd.interval {
        invalid("the timeout must be longer than the interval.")
    } else {
        Ok(dpd)
    }
}

/// Finds what lies at each end, by the service's subnet or by endpoint groups.
fn complete(tx: &Transaction, it: &mut SiteConnection, input: &Input) -> Result<()> {
    let cidrs = input.get(PEER_CIDRS);
    (it.subnets, it.peer.prefixes) = match (tx.get(it.service)?.subnet, it.local_group, it.peer_group) {
        (Some(subnet), None, None) => (vec![subnet], cidrs.unwrap_or(&it.peer.prefixes).clone()),
        (None, Some(local), Some(peer)) if cidrs.is_none_or(Vec::is_empty) => {
            (tx.find(local)?.subnets.clone(), tx.find(peer)?.prefixes.clone())
        }
        (Some(_), ..) => {
            return invalid("The service has a subnet, so give peer_cidrs and no endpoint groups.");
        }
        (None, ..) => {
            return invalid("The service has no subnet, so give both endpoint groups and no peer_cidrs.");
        }
    };
    if it.subnets.is_empty() || !(1..=MAX_ENDPOINTS).contains(&it.peer.prefixes.len()) {
        return invalid(format_args!(
            "The local end needs subnets, and the peer's 1 to {MAX_ENDPOINTS} CIDRs."
        ));
    }
    it.subnets.iter().try_for_each(|&subnet| require_on_router(tx, subnet, it.router))?;
    tx.indexed(it.router, |peers: &mut Peers| find_conflict(tx.model(), it, peers)).map_or(Ok(()), invalid)
}

/// After a change to the router's gateway or interfaces.
pub(super) fn check_connections(model: &Model, router: Id<Router>) -> Result<()> {
    let mut peers = Peers::default();
    model.referrers(router).for_each(|it| peers.add(it));
    let mut connections = model.referrers::<SiteConnection>(router);
    let Some((id, reason)) = connections.find_map(|it| Some((it.id, find_conflict(model, it, &peers)?)))
    else {
        return Ok(());
    };
    let message = format_args!("That would break the site connection {id}. {reason}");
    Err(ApiError::conflict("RouterInUseByVPNService", message))
}

fn find_conflict(model: &Model, it: &SiteConnection, peers: &Peers) -> Option<&'static str> {
    let (peer, family) = (&it.peer, Family::from(model.get(*it.subnets.first()?)?.cidr));
    let overlaps = |other: &IpNet| peer.prefixes.iter().any(|own| own.contains(other) || other.contains(own));
    let mut attached = model.referrers::<Port>(it.router).flat_map(|port| &port.fixed_ips);
    let near = peers.near(it);
    let others = || near.iter().filter_map(|&id| model.get(id));
    let conflicts = |other: &SiteConnection| {
        // charon picks a key by identities, whatever their case, and not by addresses.
        let same_peer = other.peer.id.eq_ignore_ascii_case(&peer.id);
        other.peer.prefixes.iter().any(overlaps)
            && other.subnets.iter().any(|subnet| it.subnets.contains(subnet))
            || same_peer && other.peer.psk != peer.psk
    };
    let routes_through_tunnel =
        |near: &VpnPeer, far: &VpnPeer| near.prefixes.iter().any(|prefix| prefix.contains(&far.address));
    if peer.id.is_empty() {
        Some("peer_id cannot be empty.")
    } else if peer.prefixes.iter().any(|&prefix| Family::from(prefix) != family) {
        Some("Both ends' endpoints must be of one IP version.")
    } else if peer.address.is_ipv6() && peer.mtu < 1280 {
        Some("IPv6 needs an mtu of at least 1280.")
    } else if external_address(model, it.router, peer.address.into()).is_none() {
        Some("The router's gateway has no address of the IP version of peer_address.")
    } else if attached.any(|ip| model.get(ip.subnet_id).is_some_and(|subnet| overlaps(&subnet.cidr))) {
        Some("The peer's CIDRs overlap with a subnet of the router.")
    } else if routes_through_tunnel(peer, peer)
        || others()
            .any(|other| routes_through_tunnel(peer, &other.peer) || routes_through_tunnel(&other.peer, peer))
    {
        Some("A peer's address lies in CIDRs that are reached through a tunnel.")
    } else if others().any(conflicts) {
        Some("Another connection of the router has the same endpoints, or the same peer_id with another key.")
    } else {
        None
    }
}
