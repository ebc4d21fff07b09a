//! The members of pools.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use axum::http::{Method, StatusCode};
use deuteron_topology::features::load_balancer::{BalancedProtocol, Member, Pool};
use deuteron_topology::{Family, Id, Meta, Port, Router};
use serde_json::{Value as Json, json};

use super::declaration::{create_nested, declare, nested};
use super::{Quotas, invalid, reachability};
use crate::ApiError;
use crate::plugins::l3::interface::is_on_router;
use crate::resource::{Attribute, Index, Object, Registry, Reply, Result, Step, Transaction, fields, parse};

const MAX_IN_POOL: usize = 1000;
/// Port security keeps guests from sending to these, and a balancer must not do it for them.
const DHCP_CLIENT_PORTS: [u16; 2] = [68, 546];

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    declare::<Member>((registry, quotas), ["lbaas/pools/*/members", "member", "members"], |it| {
        it.with_defaults(blank)
            .below("pool_id", |member| member.pool, |member, pool| member.pool = pool)
            .with_name()
            .attributes(fields! { Member:
                "address" => address: Address = parse::host, create_only, required;
                "protocol_port" => port: Number = parse::port, create_only, required;
                "subnet_id" => subnet: Id = parse::optional_id, create_only;
                "weight" => weight: Number =
                    |json| Ok(parse::nullable(json, |it| parse::within(it, 0..=256))?.unwrap_or(1));
                "backup" => backup: Bool = parse::boolean;
                "monitor_address" => monitor_address: Address = |json| parse::nullable(json, parse::host);
                "monitor_port" => monitor_port: Number = |json| parse::nullable(json, parse::port);
            })
            .attributes([
                Attribute::fixed("vnic_type", "normal", "members are reached through the switch"),
                Attribute::fixed("request_sriov", false, "members are reached through the switch").hidden(),
            ])
            .before_create(|tx, member, _| place(tx, member).and_then(|()| check(tx, member)))
            .before_update(|tx, _, member, _| check(tx, member))
    });
    registry.route(Method::PUT, "lbaas/pools/*/members", |request, named, model| {
        let pool: &Pool = request.record(model, named[0])?;
        ["create_member", "delete_member"]
            .iter()
            .try_for_each(|rule| request.enforce(rule, &pool.meta.project_id))?;
        let (pool, body) = (pool.id, request.json()?);
        let wanted = parse::Object::new(&body, &["members"])?.required("members", nested("members").parse)?;
        let only_adds = request.query.all("additive_only").last().map(|flag| parse::boolean(&flag.into()));
        let only_adds = only_adds.transpose()?.unwrap_or(false);
        Step::write(move |tx| {
            replace(tx, pool, wanted, only_adds).map(|()| Reply::empty(StatusCode::ACCEPTED))
        })
    });
}

fn blank(_: &Transaction, meta: Meta) -> Result<Member> {
    Ok(Member {
        id: Id::random(),
        meta,
        balancer: Id::NIL,
        pool: Id::NIL,
        admin_state_up: true,
        address: Ipv4Addr::UNSPECIFIED.into(),
        port: 0,
        subnet: None,
        weight: 1,
        backup: false,
        monitor_address: None,
        monitor_port: None,
        is_healthy: None,
    })
}

/// A pool's members, by address and port.
#[derive(Default)]
struct MemberAddresses(HashMap<(IpAddr, u16), Id<Member>>);

impl Index for MemberAddresses {
    type Record = Member;

    fn add(&mut self, member: &Member) {
        self.0.insert((member.address, member.port), member.id);
    }
}

fn place(tx: &Transaction, member: &mut Member) -> Result<()> {
    member.balancer = tx.get(member.pool)?.balancer;
    let (model, balancer) = (tx.model(), tx.get(member.balancer)?);
    let (has_duplicate, count) = tx.indexed(member.pool, |MemberAddresses(all): &mut MemberAddresses| {
        (all.contains_key(&(member.address, member.port)), all.len())
    });
    if has_duplicate {
        return Err(ApiError::conflict("Conflict", "The pool has a member with that address and port."));
    }
    if count >= MAX_IN_POOL {
        return invalid(format_args!("A pool can have at most {MAX_IN_POOL} members."));
    }
    if tx.get(member.pool)?.protocol == BalancedProtocol::Udp && DHCP_CLIENT_PORTS.contains(&member.port) {
        return invalid(format_args!(
            "UDP port {} is that of DHCP clients, and cannot be a member's.",
            member.port
        ));
    }
    reachability::check_member(model, balancer, member)?;
    let Some(subnet) = member.subnet else { return Ok(()) };
    let mut routers =
        model.referrers::<Port>(Router::interfaces_on(balancer.network)).filter_map(Port::interface_of);
    if tx.find(subnet)?.network != balancer.network
        && !routers.any(|router| is_on_router(model, subnet, router))
    {
        return invalid(format_args!(
            "No router joins subnet {subnet} to the load balancer's network. Add one first."
        ));
    }
    Ok(())
}

fn check(tx: &Transaction, member: &Member) -> Result<()> {
    let own = tx.get(member.balancer)?.address;
    let is_invalid = |address: IpAddr| address == own || Family::from(address) != own.into();
    if is_invalid(member.address) || member.monitor_address.is_some_and(is_invalid) {
        return invalid(format_args!("A member needs another address than {own}, of the same IP version."));
    }
    Ok(())
}

/// Members are the same if they have the same address and port.
fn replace(tx: &mut Transaction, pool: Id<Pool>, wanted: Vec<Object>, only_adds: bool) -> Result<()> {
    let (mut left, mut new) =
        (tx.indexed(tx.get(pool)?.id, |all: &mut MemberAddresses| all.0.clone()), Vec::new());
    for mut sent in wanted {
        let [address, port] = ["address", "protocol_port"].map(|key| sent.get(key).unwrap_or(&Json::Null));
        let place = (parse::host(address)?, parse::port(port)?);
        match left.remove(&place) {
            Some(id) => {
                sent.retain(|key, _| {
                    !["address", "protocol_port", "subnet_id", "project_id"].contains(&&**key)
                });
                tx.update_as_sent(id, &sent.into())?;
            }
            None => new.push(sent),
        }
    }
    left.into_values().filter(|_| !only_adds).try_for_each(|id| tx.delete(id))?;
    new.iter().try_for_each(|sent| create_nested::<Member, _>(tx, sent, "pool_id", pool).map(drop))?;
    let members = tx.referrers::<Member>(pool).into_iter().map(|id| tx.shown(id));
    let members = members.collect::<Result<Vec<_>>>()?;
    tx.notify("members.update.end", || json!({"pool_id": pool, "members": members}))
}
