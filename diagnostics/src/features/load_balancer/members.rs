//! Finds the guest that a member's address leads to.

use deuteron_topology::features::load_balancer::Member;
use deuteron_topology::{Model, Port, Router, Subnet, address_number};

/// It is looked for on the member's subnet, on the balancer's network, then behind that network's routers.
pub fn port_of<'m>(model: &'m Model, member: &Member) -> Option<&'m Port> {
    let home = model.get(member.balancer)?.network;
    let routers = model.referrers::<Port>(Router::interfaces_on(home)).filter_map(Port::interface_of);
    let interfaces =
        routers.flat_map(|it| model.referrers::<Port>(it)).filter(|it| it.interface_of().is_some());
    let networks = [home].into_iter().chain(interfaces.map(|interface| interface.network));
    let given = member.subnet.and_then(|subnet| model.get(subnet));
    let mut subnets = given.into_iter().chain(networks.flat_map(|it| model.referrers::<Subnet>(it)));
    let subnet = subnets.find(|subnet| subnet.cidr.contains(&member.address))?;
    model.get(model.holder(Subnet::addresses(subnet.id).claim(address_number(member.address)))?.id()?)
}
