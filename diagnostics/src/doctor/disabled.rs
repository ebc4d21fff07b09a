//! Networks, routers and ports that someone has disabled, and that guests depend on.
//!
//! That is their owner's right, so it is told as deliberate. But it explains a loss, so it is told.

use std::collections::BTreeSet;

use deuteron_topology::{Id, Network, Port, RecordRef, Router};

use super::cloud::is_guest;
use super::survey::Survey;
use super::{Check, CloudState, Finding};

pub fn check(Survey { cloud, .. }: &Survey) -> Vec<Finding> {
    let model = &cloud.model;
    let networks = model.all::<Network>().filter(|it| !it.admin_state_up).filter_map(|network| {
        let routers = model.referrers::<Port>(network.id).filter_map(|port| gateway_of(cloud, port));
        let guests =
            guests_of(cloud, network.id).chain(routers.flat_map(|router| guests_behind(cloud, router)));
        finding(cloud, "network", network.id.into(), guests)
    });
    let routers = (model.all::<Router>().filter(|it| !it.admin_state_up))
        .filter_map(|router| finding(cloud, "router", router.id.into(), guests_behind(cloud, router)));
    let ports = model.all::<Port>().filter(|it| !it.admin_state_up).filter_map(|port| {
        let guests = match gateway_of(cloud, port) {
            Some(router) => guests_behind(cloud, router).collect(),
            None if port.interface_of().is_some() => guests_of(cloud, port.network).collect(),
            None => Vec::from_iter(is_guest(port).then_some(port.id)),
        };
        finding(cloud, "port", port.id.into(), guests.into_iter())
    });
    networks.chain(routers).chain(ports).collect()
}

fn gateway_of<'a>(cloud: &'a CloudState, port: &Port) -> Option<&'a Router> {
    let router: &Router = cloud.model.get(port.device_id.parse().ok()?)?;
    router.gateway.as_ref().is_some_and(|gateway| gateway.port == port.id).then_some(router)
}

fn guests_of(cloud: &CloudState, network: Id<Network>) -> impl Iterator<Item = Id<Port>> {
    cloud.model.referrers::<Port>(network).filter(|port| is_guest(port)).map(|port| port.id)
}

fn guests_behind(cloud: &CloudState, router: &Router) -> impl Iterator<Item = Id<Port>> {
    let interfaces = cloud.model.referrers::<Port>(router.id).filter(|port| port.interface_of().is_some());
    interfaces.flat_map(|port| guests_of(cloud, port.network))
}

/// `noun` is the `openstack` client's.
fn finding(
    cloud: &CloudState,
    noun: &str,
    record: RecordRef,
    guests: impl Iterator<Item = Id<Port>>,
) -> Option<Finding> {
    let guests = BTreeSet::from_iter(guests);
    let whom = match guests.first()? {
        &own if record.is(own) => "its guest".into(),
        _ => format!("the guests on {}", cloud.labels(guests)),
    };
    let problem = format!("The {} is disabled, so it carries nothing for {whom}.", cloud.label(record));
    let finding = Check::Disabled.warning(problem, "If its owner does not mean that, run:");
    let finding = finding.run(format!("openstack {noun} set --enable {}", record.uuid));
    Some(Finding { is_deliberate: true, ..finding.about(record).losing_traffic(true) })
}
