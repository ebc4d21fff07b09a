//! Port forwardings, on one floating IP for each router.

use std::net::IpAddr;

use deuteron_tests::{Record, json};

use crate::differential::cloud::*;
use crate::differential::coverage::Case;
use crate::differential::deployment::Deployment;
use crate::differential::feature::{Aim, Client, Feature, Records};
use crate::differential::generator::*;
use crate::differential::model::{Delivery, DropReason, Step, Walk};

/// Each of a router's forwardings stays within a span of its own, so none overlap.
const SPAN: u16 = 4;
const SPANS: usize = ((SERVICE_PORTS.end - SERVICE_PORTS.start) / SPAN) as usize;

const FORWARDED: Step = Step::Feature("forwarded");
const TO_OTHER_PORT: Step = Step::Feature("forwarded to another port");
const NOT_FORWARDED: DropReason = DropReason::Feature("no_listener");

#[derive(Clone, Debug, Default)]
pub struct Forwardings([Option<Forwarding>; ROUTERS * SPANS]);

/// On its router's [`address`].
#[derive(Clone, Copy, Debug, PartialEq)]
struct Forwarding {
    router: usize,
    protocol: u8,
    external: PortRange,
    port: usize,
    internal: PortRange,
}

fn address(router: usize) -> IpAddr {
    Family::V4.external(120 + router)
}

impl Forwardings {
    fn at(&self, destination: IpAddr) -> impl Iterator<Item = &Forwarding> {
        self.0.iter().flatten().filter(move |it| address(it.router) == destination)
    }
}

impl Feature for Forwardings {
    fn weight(&self) -> usize {
        10
    }

    fn change(&mut self, generator: &mut Generator, cloud: &Cloud) {
        let port = generator.below(PORTS);
        let gateway_router = cloud.gateway_router(cloud.ports[port].network);
        let Some(router) = gateway_router.filter(|_| !cloud.floating_ips.contains(&Some(port))) else {
            return;
        };
        let span = generator.below(SPANS);
        let start = SERVICE_PORTS.start + SPAN * span as u16;
        let [one, other, single] = [(); 3].map(|()| start + generator.below(SPAN.into()) as u16);
        let external = PortRange(one.min(other), one.max(other));
        let internal = generator.one_of(&[
            external,
            PortRange(single, single),
            PortRange(external.0 + 1001, external.1 + 1001),
        ]);
        let forwarding =
            Forwarding { router, protocol: generator.one_of(&[6, 17]), external, port, internal };
        self.0[router * SPANS + span] = generator.chance(90).then_some(forwarding);
    }

    fn prune(&mut self, cloud: &Cloud) {
        for forwarding in &mut self.0 {
            forwarding.take_if(|it| cloud.gateway_router(cloud.ports[it.port].network) != Some(it.router));
        }
    }

    fn forbids_floating_ip(&self, port: usize) -> bool {
        self.0.iter().flatten().any(|it| it.port == port)
    }

    /// Mostly at a port that is forwarded.
    fn aim(&self, generator: &mut Generator, _: &Cloud, family: Family, transport: Transport) -> Option<Aim> {
        (family == Family::V4).then_some(())?;
        let forwardings: Vec<_> = self.0.iter().flatten().collect();
        if forwardings.is_empty() || generator.chance(25) {
            return Some(Aim { destination: address(generator.below(ROUTERS)), transport, client: None });
        }
        let &Forwarding { router, external: PortRange(first, last), .. } = generator.one_of(&forwardings);
        let transport = transport.towards(first + generator.below((first..=last).len()) as u16);
        Some(Aim { destination: address(router), transport, client: None })
    }

    fn required_cases(&self) -> Vec<Case> {
        [Case::both(FORWARDED), [Case::Delivered(TO_OTHER_PORT), Case::Reason(NOT_FORWARDED)]].concat()
    }

    fn deploy(&self, deployment: &Deployment) -> Option<Box<dyn Records>> {
        let floating_ips = std::array::from_fn(|router| deployment.create_floating_ip(address(router)));
        Some(Box::new(ForwardingRecords { floating_ips, forwardings: Default::default() }))
    }

    fn serving_router(&self, address: IpAddr) -> Option<usize> {
        self.at(address).next().map(|it| it.router)
    }

    fn serve(&self, walk: &mut Walk, _: Client, flow: Flow) -> Delivery {
        let (_, to) = flow.ports().ok_or(NOT_FORWARDED)?;
        let forwarding =
            self.at(flow.destination).find(|it| it.protocol == flow.protocol() && it.external.contains(to));
        let &Forwarding { router, external, port, internal, .. } = forwarding.ok_or(NOT_FORWARDED)?;
        let inner = if internal.0 == internal.1 { internal.0 } else { internal.0 + (to - external.0) };
        walk.steps.push(FORWARDED);
        walk.steps.extend((inner != to).then_some(TO_OTHER_PORT));
        let translated = flow.redirected(walk.cloud.fixed_ip(port, Family::V4), inner);
        walk.translate_inbound(router, flow, translated)?;
        walk.deliver((walk.cloud.ports[port].network, translated.destination), translated)
    }
}

struct ForwardingRecords {
    floating_ips: [Record; ROUTERS],
    forwardings: [Option<Record>; ROUTERS * SPANS],
}

impl Records for ForwardingRecords {
    fn update(&mut self, Deployment { lab, cloud, ports, .. }: &Deployment, old: &Cloud) {
        let (Forwardings(old), Forwardings(new)) = (old.feature(), cloud.feature());
        for index in (0..new.len()).filter(|&index| new[index] != old[index]) {
            self.forwardings[index].take().into_iter().for_each(|record| lab.api.delete(&record));
            let Some(Forwarding { router, protocol, external, port, internal }) = new[index] else {
                continue;
            };
            let mut fields = json!({
                "protocol": protocol_name(protocol),
                "internal_port_id": ports[port].id(),
                "internal_ip_address": cloud.fixed_ip(port, Family::V4),
            });
            if external.0 == external.1 {
                (fields["external_port"], fields["internal_port"]) = (external.0.into(), internal.0.into());
            } else {
                fields["external_port_range"] = external.text().into();
                fields["internal_port_range"] = internal.text().into();
            }
            self.forwardings[index] =
                Some(lab.api.create_in(&self.floating_ips[router], "port_forwarding", fields));
        }
    }
}
