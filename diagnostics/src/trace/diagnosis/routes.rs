//! Packets that no router takes where they should go.

use std::net::IpAddr;

use deuteron_topology::{Link, Network, Port, Router, Subnet};

use crate::trace::context::Context;
use crate::trace::packet::Headers;
use crate::trace::{Cause, DropReport};

impl Context {
    fn add_subnet_command(&self, router: &Router, subnet: &Subnet) -> Option<String> {
        (self.can_read(router.id) && self.can_read(subnet.id)).then(|| {
            format!("openstack router add subnet {} {}", self.shell_arg(router), self.shell_arg(subnet))
        })
    }

    /// Adds the subnet to `router`, or else to one of its project's, or to a new one.
    fn with_router(&self, report: DropReport, subnet: &Subnet, router: Option<&Router>) -> DropReport {
        let own = || {
            self.model
                .referrers::<Router>(Link::project(&subnet.meta.project_id))
                .find(|it| self.can_read(it.id))
        };
        match router.or_else(own) {
            _ if !self.owns(subnet) => report.advise("The subnet's owner must add it to a router."),
            Some(router) => {
                report.advise("Add the subnet to a router.").run(self.add_subnet_command(router, subnet))
            }
            None => {
                let name = format!("router-{:.8}", subnet.id.to_string());
                report
                    .advise("Add the subnet to a router.")
                    .run(format!(
                        "openstack router create{} {name}",
                        self.project_option(&subnet.meta.project_id)
                    ))
                    .run(format!("openstack router add subnet {name} {}", self.shell_arg(subnet)))
            }
        }
    }

    pub(super) fn no_router(&self, subnet: &Subnet, gateway: IpAddr, expected: Option<&Port>) -> DropReport {
        let text = format!("no router has {gateway}, the gateway address of {}", self.name(subnet.id));
        let theirs =
            expected.and_then(|port| self.subnets_of(port).find_map(|subnet| self.router_on(subnet)));
        self.with_router(
            self.drop_report(Cause::NoRouter, subnet.id, text),
            subnet,
            theirs.filter(|it| self.can_read(it.id)),
        )
    }

    pub fn unreachable_from_outside(&self, port: &Port, subnet: Option<&Subnet>) -> DropReport {
        let whose = if self.access.is_operator() { "" } else { " of your project" };
        let text = format!("no router{whose} joins {} to the outside", self.name(port.network));
        let report = self.drop_report(Cause::NoRouter, port.network, text);
        match subnet {
            Some(subnet) => self.with_router(report, subnet, None),
            None => report,
        }
    }

    pub fn without_external_gateway(&self, router: &Router, consequence: String) -> DropReport {
        let name = self.name(router.id);
        if router.gateway.is_some() {
            let text = format!(
                "the gateway of {name} has no subnet with a gateway address in that IP version, so {consequence}"
            );
            return self
                .drop_report(Cause::NoRoute, router.id, text)
                .advise("Give the external network such a subnet, or the router a route.");
        }
        let offered =
            self.model.all::<Network>().filter(|network| network.external && self.can_read(network.id));
        let option = offered
            .max_by_key(|it| it.is_default)
            .map(|it| format!("--external-gateway {}", self.shell_arg(it)));
        self.drop_report(
            Cause::NoRoute,
            router.id,
            format!("{name} has no external gateway, so {consequence}"),
        )
        .advise("Give the router a gateway on an external network.")
        .run(option.and_then(|option| self.set_command("router", &option, router)))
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
                Some(router) => self.without_external_gateway(router, format!("it has no route to {to}")),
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
        match self.router_on(subnet) {
            None => self.with_router(report, subnet, Some(router)),
            Some(other) => {
                let report = report.advise(format!("That subnet is on {}.", self.name(other.id)));
                self.by_floating_ip(report, port, other)
            }
        }
    }

    fn by_floating_ip(&self, report: DropReport, port: &Port, router: &Router) -> DropReport {
        let advise = |more: String| DropReport {
            advice: format!("{} {more}", report.advice).trim().into(),
            ..report.clone()
        };
        let outside = router.gateway.as_ref().and_then(|gateway| self.model.get(gateway.network));
        if let Some(advice) = self.features.iter().find_map(|it| it.advise_access(self, port)) {
            return advise(advice);
        }
        match (
            self.floating_ip_of(port),
            outside.filter(|it| self.can_read(it.id) && self.can_read(router.id)),
        ) {
            (Some(floating), _) => advise(format!("Send to the port's floating IP, {}.", floating.address)),
            (None, Some(outside)) => {
                advise("Give the port a floating IP, and send to that.".into()).run(format!(
                    "openstack floating ip create{} --port {} {}",
                    self.project_option(&port.meta.project_id),
                    self.shell_arg(port),
                    self.shell_arg(outside)
                ))
            }
            (None, None) => advise("Put both subnets on one router.".into()),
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
                Some(port) => self.by_floating_ip(report, port, router),
                None => report.advise("From outside, guests are reached by floating IPs."),
            };
        }
        let text = format!("{name} keeps {source} and {destination} apart, as their address scopes differ");
        let or_snat = if is_outward && source.is_ipv4() { ", or switch the router's SNAT on" } else { "" };
        self.drop_report(Cause::OtherScope, router.id, text)
            .advise(format!("Put both subnets' pools in one address scope{or_snat}."))
    }

    pub(super) fn looping(&self, router: Option<&Router>) -> DropReport {
        let Some(router) = router else {
            return DropReport::new(Cause::RoutingLoop, "it goes round in a loop".into());
        };
        self.drop_report(
            Cause::RoutingLoop,
            router.id,
            format!("it goes round in a loop through {}", self.name(router.id)),
        )
        .advise("Remove the route that leads back.")
        .run(
            self.can_read(router.id)
                .then(|| format!("openstack router show -c routes {}", self.shell_arg(router))),
        )
    }
}
