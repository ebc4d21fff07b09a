//! A router's gateway and interfaces are on no single node, so they cannot have a QoS policy.

use deuteron_topology::features::qos::QosPolicy;
use deuteron_topology::{Port, Router};
use serde_json::Value as Json;
use uuid::Uuid;

use super::attachment::POLICY_ID;
use crate::ApiError;
use crate::import::{Lists, Report};
use crate::plugins::l3::interface::InterfaceCheck;
use crate::resource::{Registry, Result, is_blank, parse};

const GATEWAY_INFO: &str = "external_gateway_info";

pub(super) fn register(registry: &mut Registry) {
    registry.add_hook(InterfaceCheck(check_interface));
    registry.extend::<Router>().accept_key(GATEWAY_INFO, POLICY_ID.name, check_gateway_policy);
}

fn check_interface(port: &Port) -> Result<()> {
    if port.attached.get::<QosPolicy>().is_some() {
        let message = format_args!("Port {} has a QoS policy. Take that off first.", port.id);
        return Err(ApiError::conflict("PortInUse", message));
    }
    Ok(())
}

/// Clients send a null policy even when their user asks for none.
fn check_gateway_policy(json: &Json) -> Result<()> {
    if parse::optional_id::<Uuid>(json)?.is_some() {
        return Err(ApiError::malformed(
            "a gateway takes no QoS policy. Put one on its floating IPs or ports.",
        ));
    }
    Ok(())
}

pub(super) fn translate_import(lists: &mut Lists, report: &mut Report) {
    for router in lists.get_mut("routers").into_iter().flatten() {
        let gateway = router.get_mut(GATEWAY_INFO).and_then(Json::as_object_mut);
        if gateway.and_then(|gateway| gateway.remove(POLICY_ID.name)).is_some_and(|policy| !is_blank(&policy))
        {
            report.add_lost_attribute("routers", router, "the gateway's qos_policy_id");
        }
    }
}
