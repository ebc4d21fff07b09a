//! Packets that no router takes where they should go.

use std::net::IpAddr;

use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{Link, Network, Port, Router, Subnet};

use super::plain;
use crate::trace::scene::Scene;
use crate::trace::walk::Headers;
use crate::trace::{Cause, Loss};

impl Scene {
    fn joining(&self, router: &Router, subnet: &Subnet) -> Option<String> {
        (self.sees(router.id) && self.sees(subnet.id))
            .then(|| format!("openstack router add subnet {} {}", self.word(router), self.word(subnet)))
    }

    /// Adds the subnet to `router`, or else to one of its project's, or to a new one.
    fn with_router(&self, loss: Loss, subnet: &Subnet, router: Option<&Router>) -> Loss {
        let own = || {
            self.model.referrers::<Router>(Link::project(&subnet.meta.project_id)).find(|it| self.sees(it.id))
        };
        match router.or_else(own) {
            _ if !self.owns(subnet) => loss.advise("The subnet's owner must add it to a router."),
            Some(router) => loss.advise("Add the subnet to a router.").run(self.joining(router, subnet)),
            None => {
                let name = format!("router-{:.8}", subnet.id.to_string());
                loss.advise("Add the subnet to a router.")
                    .run(format!("openstack router create{} {name}", self.on_behalf(&subnet.meta.project_id)))
                    .run(format!("openstack router add subnet {name} {}", self.word(subnet)))
            }
        }
    }

    pub(super) fn no_router(&self, subnet: &Subnet, gateway: IpAddr, meant: Option<&Port>) -> Loss {
        let text = format!("no router has {gateway}, the gateway address of {}", self.name(subnet.id));
        let theirs = meant.and_then(|port| self.subnets_of(port).find_map(|subnet| self.router_on(subnet)));
        self.with_router(
            self.loss(Cause::NoRouter, subnet.id, text),
            subnet,
            theirs.filter(|it| self.sees(it.id)),
        )
    }

    pub fn unreachable_from_outside(&self, port: &Port, subnet: Option<&Subnet>) -> Loss {
        let whose = if self.sight.is_operator() { "" } else { " of your project" };
        let text = format!("no router{whose} joins {} to the outside", self.name(port.network));
        let loss = self.loss(Cause::NoRouter, port.network, text);
        match subnet {
            Some(subnet) => self.with_router(loss, subnet, None),
            None => loss,
        }
    }

    pub fn without_external_gateway(&self, router: &Router, consequence: String) -> Loss {
        let name = self.name(router.id);
        if router.gateway.is_some() {
            let text = format!(
                "the gateway of {name} has no subnet with a gateway address in that IP version, so {consequence}"
            );
            return self
                .loss(Cause::NoRoute, router.id, text)
                .advise("Give the external network such a subnet, or the router a route.");
        }
        let offered = self.model.all::<Network>().filter(|network| network.external && self.sees(network.id));
        let option =
            offered.max_by_key(|it| it.is_default).map(|it| format!("--external-gateway {}", self.word(it)));
        self.loss(Cause::NoRoute, router.id, format!("{name} has no external gateway, so {consequence}"))
            .advise("Give the router a gateway on an external network.")
            .run(option.and_then(|option| self.setting("router", &option, router)))
    }

    fn unadvertised(&self, router: &Router, to: IpAddr) -> Loss {
        let text = format!(
            "{} has no route to {to}: its gateway has no IPv6 subnet with a gateway address, and has heard no \
             router advertise itself",
            self.name(router.id)
        );
        self.loss(Cause::NoRoute, router.id, text).advise(
            "Have the router outside send router advertisements, or give the external subnet a gateway address.",
        )
    }

    /// With `has_left`, the default route took the packet out of the cloud.
    pub fn no_route(
        &self,
        router: Option<&Router>,
        to: IpAddr,
        meant: Option<&Port>,
        has_left: bool,
    ) -> Loss {
        let inside = meant
            .filter(|port| self.knows(port))
            .and_then(|port| Some((port, self.subnet_with(port.network, to)?)));
        let inside = inside.filter(|(port, _)| self.model.get(port.network).is_some_and(|it| !it.external));
        let (Some(router), Some((port, subnet))) = (router, inside) else {
            return match router {
                Some(router) if to.is_ipv6() && router.gateway.is_some() => self.unadvertised(router, to),
                Some(router) => self.without_external_gateway(router, format!("it has no route to {to}")),
                None => {
                    plain(Cause::NoRoute, format!("it leaves the cloud, and nothing leads back in to {to}"))
                        .advise("Put both subnets on one router, or use a floating IP.")
                }
            };
        };
        let mut interfaces = self.model.referrers::<Port>(Router::interfaces_on(subnet.network));
        if let Some(loss) =
            interfaces.find(|it| it.interface_of() == Some(router.id)).and_then(|it| self.ailment(it))
        {
            return loss;
        }
        let result = if has_left { ", and so sends it out of the cloud" } else { "" };
        let text = format!(
            "{} has no route to {} ({}){result}",
            self.name(router.id),
            self.name(subnet.id),
            subnet.cidr
        );
        let loss = self.loss(Cause::NoRoute, router.id, text);
        match self.router_on(subnet) {
            None => self.with_router(loss, subnet, Some(router)),
            Some(other) => {
                let loss = loss.advise(format!("That subnet is on {}.", self.name(other.id)));
                self.by_floating_ip(loss, port, other)
            }
        }
    }

    fn by_floating_ip(&self, loss: Loss, port: &Port, router: &Router) -> Loss {
        let advise =
            |more: String| Loss { advice: format!("{} {more}", loss.advice).trim().into(), ..loss.clone() };
        let outside = router.gateway.as_ref().and_then(|gateway| self.model.get(gateway.network));
        // Such a port cannot have a floating IP of its own.
        let forwardings = self.model.referrers::<PortForwarding>(port.id).filter(|it| self.sees(it.floating));
        let mut forwarded = forwardings.filter_map(|it| Some((it, self.model.get(it.floating)?.address)));
        if let Some((PortForwarding { protocol, external, internal, .. }, address)) = forwarded.next() {
            return advise(format!(
                "Send to {address}, which forwards {protocol} port {external} to {internal}."
            ));
        }
        match (self.floating_ip_of(port), outside.filter(|it| self.sees(it.id) && self.sees(router.id))) {
            (Some(floating), _) => advise(format!("Send to the port's floating IP, {}.", floating.address)),
            (None, Some(outside)) => {
                advise("Give the port a floating IP, and send to that.".into()).run(format!(
                    "openstack floating ip create{} --port {} {}",
                    self.on_behalf(&port.meta.project_id),
                    self.word(port),
                    self.word(outside)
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
        meant: Option<&Port>,
    ) -> Loss {
        let (name, Headers { source, destination, .. }) = (self.name(router.id), headers);
        let uses_snat =
            router.gateway.as_ref().is_some_and(|gateway| gateway.enable_snat) && source.is_ipv4();
        if is_from_outside && uses_snat {
            let loss =
                self.loss(Cause::BehindSnat, router.id, format!("{name} hides {destination} behind SNAT"));
            return match meant.filter(|port| self.knows(port)) {
                Some(port) => self.by_floating_ip(loss, port, router),
                None => loss.advise("From outside, guests are reached by floating IPs."),
            };
        }
        let text = format!("{name} keeps {source} and {destination} apart, as their address scopes differ");
        let or_snat = if is_outward && source.is_ipv4() { ", or switch the router's SNAT on" } else { "" };
        self.loss(Cause::OtherScope, router.id, text)
            .advise(format!("Put both subnets' pools in one address scope{or_snat}."))
    }

    pub(super) fn looping(&self, router: Option<&Router>) -> Loss {
        let Some(router) = router else { return plain(Cause::RoutingLoop, "it goes round in a loop".into()) };
        self.loss(
            Cause::RoutingLoop,
            router.id,
            format!("it goes round in a loop through {}", self.name(router.id)),
        )
        .advise("Remove the route that leads back.")
        .run(self.sees(router.id).then(|| format!("openstack router show -c routes {}", self.word(router))))
    }
}
