//! What a VPN needs to know about its router.

use std::net::IpAddr;

use deuteron_topology::{Family, Id, Model, Router, Subnet};

use crate::ApiError;
use crate::plugins::l3::interface::is_on_router;
use crate::resource::{Result, Transaction};

pub(super) fn external_address(model: &Model, router: Id<Router>, family: Family) -> Option<IpAddr> {
    let port = model.get(model.get(router)?.gateway.as_ref()?.port)?;
    port.addresses().find(|&address| Family::from(address) == family)
}

pub(super) fn require_on_router(tx: &Transaction, subnet: Id<Subnet>, router: Id<Router>) -> Result<()> {
    if !is_on_router(tx.model(), tx.find(subnet)?.id, router) {
        let message = format_args!("Subnet {subnet} is not on router {router}. Add it first.");
        return Err(ApiError::bad_request("SubnetIsNotConnectedToRouter", message));
    }
    Ok(())
}
