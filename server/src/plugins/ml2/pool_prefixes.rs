//! Adding prefixes to a subnet pool, and taking unused ones out.

use axum::http::Method;
use deuteron_topology::{Id, Subnet, SubnetPool};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::subnetpool::{PREFIXES, overlapping};
use crate::ApiError;
use crate::resource::parse::Object;
use crate::resource::{Registry, Result, Transaction};

const MAX_PREFIXES: usize = 1_000;

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "subnetpool-prefix-ops",
            "Subnet Pool Prefix Operations",
            "Prefixes can be added to a subnet pool, and removed.",
        )
        .extend::<SubnetPool>()
        .action(Method::PUT, "add_prefixes", add)
        .action(Method::PUT, "remove_prefixes", remove);
}

fn requested(body: &Json) -> Result<Vec<IpNet>> {
    Object::new(body, &[PREFIXES.name])?.required(PREFIXES.name, PREFIXES.parse)
}

fn add(tx: &mut Transaction, id: Id<SubnetPool>, body: &Json) -> Result<Json> {
    let prefixes = IpNet::aggregate(&[tx.get(id)?.prefixes.clone(), requested(body)?].concat());
    replace(tx, id, prefixes)
}

fn remove(tx: &mut Transaction, id: Id<SubnetPool>, body: &Json) -> Result<Json> {
    let holes = requested(body)?;
    let used = tx.model().referrers::<Subnet>(id).find_map(|subnet| overlapping(&holes, subnet.cidr).first());
    if let Some(hole) = used {
        let message = format_args!("A subnet was cut from {hole}. Delete it first.");
        return Err(ApiError::bad_request("IllegalSubnetPoolPrefixUpdate", message));
    }
    let prefixes = tx.get(id)?.prefixes.iter().flat_map(|&prefix| without(prefix, &holes));
    let prefixes = prefixes.take(MAX_PREFIXES + 1).collect();
    replace(tx, id, prefixes)
}

fn without(prefix: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    match overlapping(holes, prefix) {
        [] => vec![prefix],
        [hole, ..] if hole.contains(&prefix) => Vec::new(),
        holes => {
            let halves = prefix.subnets(prefix.prefix_len() + 1).into_iter().flatten();
            halves.flat_map(|half| without(half, holes)).collect()
        }
    }
}

fn check_count(prefixes: &[IpNet]) -> Result<()> {
    if prefixes.len() > MAX_PREFIXES {
        return Err(ApiError::invalid(format_args!("A subnet pool can have {MAX_PREFIXES} prefixes.")));
    }
    Ok(())
}

fn replace(tx: &mut Transaction, id: Id<SubnetPool>, prefixes: Vec<IpNet>) -> Result<Json> {
    check_count(&prefixes)?;
    let answer = json!({"prefixes": prefixes});
    tx.change(id, |pool| pool.prefixes = prefixes)?;
    Ok(answer)
}
