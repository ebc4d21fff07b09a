//! Packets that no router takes where they should go.

use std::net::IpAddr;

use deuteron_topology::{Port, Router, Subnet};

use crate::trace::context::Context;
use crate::trace::packet::Headers;
use crate::trace::{Cause, DropReport};

impl Context {
    pub(super) fn no_router(&self, subnet: &Subnet, gateway: IpAddr, expected: Option<&Port>) -> DropReport {
        let text = format!("no router has {gateway}, the gateway address of {}", self.name(subnet.id));
        let theirs =
            expected.and_then(|port| self.subnets_of(port).find_map(|subnet| self.router_on(subnet)));
        self.on_a_router(self.drop_report(Cause::NoRouter, subnet.id, text), subnet, theirs, None)
    }

    pub fn unreachable_from_outside(&self, port: &Port, subnet: Option<&Subnet>, from: IpAddr) -> DropReport {
        let whose = if self.access.is_operator() { "" } else { " of your project" };
        let text = format!("no router{whose} joins {} to the outside", self.name(port.network));
        let report = self.drop_report(Cause::NoRouter, port.network, text);
        match subnet {
            Some(subnet) => self.on_a_router(report, subnet, None, Some(from)),
            None => report,
        }
    }

    /// `far` is the address outside.
    pub fn without_external_gateway(&self, router: &Router, far: IpAddr, consequence: String) -> DropReport {
        let name = self.name(router.id);
        if router.gateway.is_some() {
            let text = format!(
                "the gateway of {name} has no subnet with a gateway address in that IP version, so {consequence}"
            );
            return self
                .drop_report(Cause::NoRoute, router.id, text)
                .advise("Give the external network such a subnet, or the router a route.");
        }
        let text = format!("{name} has no external gateway, so {consequence}");
        let report = self.drop_report(Cause::NoRoute, router.id, text);
        match self.gateway_command(router, None, far) {
            Some(command) => report.advise("Give the router a gateway on an external network.").run(command),
            None => {
                report.advise("No external network that it could use leads there. Ask the cloud's operator.")
            }
        }
    }

    fn unadvertised(&self, router: &Router, to: IpAddr) -> DropReport {
        let text = format!(
            "{} has no route to {to}: its gateway has no IPv6 subnet with a gateway address, and has heard no \
             router advertise itself",
            self.name(router.id)
        );
        self.drop_report(Cause::NoRoute, router.id, text).advise(
            "Have the router outside send router advertisements, or give the external subnet a gateway address.",
        )
    }

    /// A router's port that is disabled, or whose network is, takes its routes with it.
    fn disabled_route(&self, router: &Router, to: IpAddr) -> Option<DropReport> {
        let leads_there = |port: &&Port| self.subnets_of(port).any(|subnet| subnet.cidr.contains(&to));
        let gateway = || self.model.get(router.gateway.as_ref()?.port);
        let port = self.model.referrers::<Port>(router.id).find(leads_there).or_else(gateway)?;
        self.port_fault(port).filter(|report| report.cause != Cause::NoLiveGateway)
    }

    /// With `has_left`, the default route took the packet out of the cloud.
    pub fn no_route(
        &self,
        router: Option<&Router>,
        to: IpAddr,
        expected: Option<&Port>,
        has_left: bool,
    ) -> DropReport {
        let inside = expected
            .filter(|port| self.can_inspect(port))
            .and_then(|port| Some((port, self.subnet_with(port.network, to)?)));
        let inside = inside.filter(|(port, _)| self.model.get(port.network).is_some_and(|it| !it.external));
        let (Some(router), Some((port, subnet))) = (router, inside) else {
            if let Some(report) = router.and_then(|router| self.disabled_route(router, to)) {
                return report;
            }
            return match router {
                Some(router) if to.is_ipv6() && router.gateway.is_some() => self.unadvertised(router, to),
                Some(router) => self.without_external_gateway(router, to, format!("it has no route to {to}")),
                None => DropReport::new(
                    Cause::NoRoute,
                    format!("it leaves the cloud, and nothing leads back in to {to}"),
                )
                .advise("Put both subnets on one router, or use a floating IP."),
            };
        };
        let mut interfaces = self.model.referrers::<Port>(Router::interfaces_on(subnet.network));
        if let Some(report) =
            interfaces.find(|it| it.interface_of() == Some(router.id)).and_then(|it| self.port_fault(it))
        {
            return report;
        }
        let result = if has_left { ", and so sends it out of the cloud" } else { "" };
        let text = format!(
            "{} has no route to {} ({}){result}",
            self.name(router.id),
            self.name(subnet.id),
            subnet.cidr
        );
        let report = self.drop_report(Cause::NoRoute, router.id, text);
        // Whether another project has a router on its own subnet is not the viewer's to know.
        match self.router_on(subnet).filter(|other| self.can_read(other.id) || self.owns(subnet)) {
            None => self.on_this_router(report, subnet, router),
            Some(other) => {
                let report = report.advise(format!("That subnet is on {}.", self.name(other.id)));
                let report = self.by_floating_ip(report, (port, to), other);
                // A floating IP is of no use to a sender whose router cannot reach it.
                let way_out =
                    || self.gateway_command(router, None, self.gateway_address(other, to.into())?.1);
                let gateway = if report.commands.is_empty() { None } else { way_out() };
                report.run(gateway)
            }
        }
    }

    pub(super) fn other_scope(
        &self,
        router: &Router,
        headers: Headers,
        is_from_outside: bool,
        is_outward: bool,
        expected: Option<&Port>,
    ) -> DropReport {
        let (name, Headers { source, destination, .. }) = (self.name(router.id), headers);
        let uses_snat =
            router.gateway.as_ref().is_some_and(|gateway| gateway.enable_snat) && source.is_ipv4();
        if is_from_outside && uses_snat {
            let report = self.drop_report(
                Cause::BehindSnat,
                router.id,
                format!("{name} hides {destination} behind SNAT"),
            );
            return match expected.filter(|port| self.can_inspect(port)) {
                Some(port) => self.by_floating_ip(report, (port, destination), router),
                None => report.advise("From outside, guests are reached by floating IPs."),
            };
        }
        let text = format!("{name} keeps {source} and {destination} apart, as their address scopes differ");
        let or_snat = if is_outward && source.is_ipv4() { ", or switch the router's SNAT on" } else { "" };
        self.drop_report(Cause::OtherScope, router.id, text)
            .advise(format!("Put both subnets' pools in one address scope{or_snat}."))
    }

    pub(super) fn looping(&self, router: Option<&Router>, headers: Option<Headers>) -> DropReport {
        let Some(router) = router else {
            return DropReport::new(Cause::RoutingLoop, "it goes round in a loop".into());
        };
        let name = self.name(router.id);
        let taken = router
            .routes
            .iter()
            .filter(|it| headers.is_some_and(|now| it.destination.contains(&now.destination)));
        let taken = taken.max_by_key(|it| it.destination.prefix_len()).filter(|_| self.can_read(router.id));
        // Either route of a loop may be the wrong one, so none is offered for removal.
        let advice = taken.map_or("Remove the route that leads back.".into(), |route| {
            let (prefix, hop) = (route.destination, route.nexthop);
            format!("Remove its route for {prefix} via {hop}, or the route that leads back from there.")
        });
        self.drop_report(Cause::RoutingLoop, router.id, format!("it goes round in a loop through {name}"))
            .advise(advice)
    }
}
