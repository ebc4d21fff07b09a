//! The commands that join a subnet, a router or a port to the rest. Each is offered only where the API would
//! take it.

use std::net::IpAddr;

use deuteron_topology::{Family, FloatingIp, Link, Network, Port, PortRole, Router, Subnet};

use crate::trace::DropReport;
use crate::trace::context::{Command, Context, ExtraProperty};

const GATEWAY: &[&str] = &["external_gateway_info", "external_gateway_info:network_id"];

impl Context {
    /// Those of its interfaces and of its external network.
    fn subnets_on<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a Subnet> {
        let interfaces = self.model.referrers::<Port>(router.id).filter(|it| it.interface_of().is_some());
        let outside = router.gateway.iter().flat_map(|it| self.model.referrers::<Subnet>(it.network));
        interfaces.flat_map(|port| self.subnets_of(port)).chain(outside)
    }

    /// Why no router could take the subnet.
    fn why_unjoinable(&self, subnet: &Subnet) -> Option<String> {
        let Some(gateway) = subnet.gateway_ip else {
            return Some("Give the subnet a gateway address, and add it to a router.".into());
        };
        if subnet.ipv6_ra_mode.is_none() && subnet.ipv6_address_mode.is_some() {
            return Some("The subnet has no ipv6_ra_mode, so it needs a router outside the cloud.".into());
        }
        let holder = self.port_in_subnet(subnet, gateway)?;
        Some(format!("Its gateway address is taken by {}.", self.name(self.owner_of(holder))))
    }

    fn add_subnet_command(&self, router: &Router, subnet: &Subnet) -> Command {
        let words = format!("router add subnet {} {}", self.shell_arg(router), self.shell_arg(subnet));
        Command::action(router.id, "add_router_interface", words)
    }

    fn has_room_for(&self, router: &Router, subnet: &Subnet) -> bool {
        !self.subnets_on(router).any(|other| overlap(subnet, other))
    }

    /// Adds the subnet to that router, and no other.
    pub(super) fn on_this_router(&self, report: DropReport, subnet: &Subnet, router: &Router) -> DropReport {
        match self.why_unjoinable(subnet) {
            _ if !self.owns(subnet) => report.advise("Ask the subnet's owner to add it to the router."),
            Some(why) => report.advise(why),
            None if !self.has_room_for(router, subnet) => report
                .advise("It overlaps a subnet of that router. Put it on another, and use a floating IP."),
            None => {
                report.advise("Add the subnet to the router.").run(self.add_subnet_command(router, subnet))
            }
        }
    }

    /// Adds the subnet to `preferred`, or else to one of its project's routers, or to a new one. With `outside`,
    /// that router is also given a way to this address.
    pub(super) fn on_a_router(
        &self,
        report: DropReport,
        subnet: &Subnet,
        preferred: Option<&Router>,
        outside: Option<IpAddr>,
    ) -> DropReport {
        if !self.owns(subnet) {
            return report.advise("Ask the subnet's owner to add it to a router.");
        }
        if let Some(why) = self.why_unjoinable(subnet) {
            return report.advise(why);
        }
        let project = &subnet.meta.project_id;
        let suits = |router: &&Router| self.can_read(router.id) && self.has_room_for(router, subnet);
        let own = self.model.referrers::<Router>(Link::project(project)).filter(suits);
        let router = (preferred.filter(suits))
            .or_else(|| own.min_by_key(|router| (!router.admin_state_up, router.gateway.is_none())));
        let report = report.advise("Add the subnet to a router.");
        if let Some(router) = router {
            let gateway = outside.and_then(|to| self.gateway_command(router, Some(subnet), to));
            return report.run(self.add_subnet_command(router, subnet)).run(gateway);
        }
        let name = self.new_name::<Router>(&format!("router-{:.8}", subnet.id.to_string()));
        let create =
            self.create_command::<Router>(("router", ExtraProperty::Taken), project, (&name, &["name"]));
        let on_new = |need, words| Command::on_new::<Router>(project, need, words);
        let gateway = outside.and_then(|to| self.external_network(&[subnet], to)).map(|network| {
            on_new(
                ("update_router", GATEWAY),
                format!("router set --external-gateway {} {name}", self.shell_arg(network)),
            )
        });
        report
            .run(create)
            .run(on_new(
                ("add_router_interface", &[]),
                format!("router add subnet {name} {}", self.shell_arg(subnet)),
            ))
            .run(gateway)
    }

    /// The external network by which a router with these subnets would best reach `to`.
    fn external_network(&self, inside: &[&Subnet], to: IpAddr) -> Option<&Network> {
        let subnets = |network: &Network| self.model.referrers::<Subnet>(network.id);
        let leads_there = |network: &Network| {
            let has_default =
                |it: &Subnet| it.gateway_ip.is_some_and(|hop| Family::from(hop) == Family::from(to));
            subnets(network).any(|it| it.cidr.contains(&to) || has_default(it))
                || to.is_ipv6()
                    && (self.upstream(network.id).is_some() || self.settings.ipv6_gateway.is_some())
        };
        let suits = |network: &&Network| {
            network.external
                && network.admin_state_up
                && self.can_read(network.id)
                && leads_there(network)
                && !subnets(network).any(|outer| inside.iter().any(|inner| overlap(outer, inner)))
        };
        let offered = self.model.all::<Network>().filter(suits);
        offered.max_by_key(|it| (self.subnet_with(it.id, to).is_some(), it.is_default))
    }

    /// Gives a router that has no gateway one that leads to `to`. `added` is a subnet that it is about to get.
    pub(super) fn gateway_command(
        &self,
        router: &Router,
        added: Option<&Subnet>,
        to: IpAddr,
    ) -> Option<Command> {
        let inside: Vec<_> = self.subnets_on(router).chain(added).collect();
        let network = self.external_network(&inside, to).filter(|_| router.gateway.is_none())?;
        let option = format!("--external-gateway {}", self.shell_arg(network));
        Some(self.set_command("router", (&option, GATEWAY), router))
    }

    /// Says how to reach `address` of the port from outside its `router`.
    pub(super) fn by_floating_ip(
        &self,
        report: DropReport,
        (port, address): (&Port, IpAddr),
        router: &Router,
    ) -> DropReport {
        let advise = |more: &str| DropReport {
            advice: format!("{} {more}", report.advice).trim().into(),
            ..report.clone()
        };
        if let Some(advice) = self.features.iter().find_map(|it| it.advise_access(self, port)) {
            return advise(&advice);
        }
        let mut floating = self.model.referrers::<FloatingIp>(port.id).filter(|it| self.can_read(it.id));
        if let Some(floating) = floating.find(|it| it.target.is_some_and(|it| address == it.address)) {
            return advise(&format!("Send to the port's floating IP, {}.", floating.address));
        }
        let outside = router.gateway.as_ref().and_then(|gateway| self.model.get(gateway.network));
        let can_float = address.is_ipv4() && port.role() == PortRole::Guest && self.can_read(router.id);
        let Some(outside) = outside.filter(|it| can_float && self.can_read(it.id)) else {
            return advise("Put both subnets on one router.");
        };
        let has_several = port.addresses().filter(IpAddr::is_ipv4).count() > 1;
        let fixed = if has_several { format!(" --fixed-ip-address {address}") } else { String::new() };
        let words = format!("--port {}{fixed} {}", self.shell_arg(port), self.shell_arg(outside));
        advise("Give the port a floating IP, and send to that.").run(self.create_command::<FloatingIp>(
            ("floating ip", ExtraProperty::Taken),
            &port.meta.project_id,
            (&words, &["floating_network_id", "port_id", "fixed_ip_address"]),
        ))
    }
}

fn overlap(one: &Subnet, other: &Subnet) -> bool {
    one.cidr.contains(&other.cidr) || other.cidr.contains(&one.cidr)
}
