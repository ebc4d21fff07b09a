//! Load balancers for TCP and UDP. One member of each is in service at a time, so the model knows who is called.

use std::collections::BTreeMap;
use std::net::IpAddr;

use deuteron_tests::calls::Responder;
use deuteron_tests::frame::mac_text;
use deuteron_tests::{Api, Guest, Mac, Record, json, wait_for};

use crate::differential::cloud::*;
use crate::differential::coverage::Case;
use crate::differential::deployment::Deployment;
use crate::differential::feature::{Aim, Client, Feature, Records};
use crate::differential::generator::*;
use crate::differential::model::{Delivery, DropReason, Hop, Step, Walk};

/// Of every balancer, for both TCP and UDP.
const LISTENER_PORT: u16 = 1020;
/// The balancer on this network has all of its members enabled, and a health monitor finds all but one dead.
const MONITORED: usize = 0;
/// The balancers on this network have members on the others too, and all but one are disabled.
pub const WITH_REMOTE_MEMBERS: usize = 2;
/// These networks are overlays in every cloud.
const BALANCERS: [(usize, Family); 3] =
    [(MONITORED, Family::V4), (WITH_REMOTE_MEMBERS, Family::V4), (WITH_REMOTE_MEMBERS, Family::V6)];

const BALANCED: Step = Step::Feature("balanced");
const ACROSS_ROUTER: Step = Step::Feature("balanced for a client across a router");
const FROM_OUTSIDE: Step = Step::Feature("balanced for a client outside");
const TO_ITSELF: Step = Step::Feature("balanced to the client itself");
const TO_HEALTHY: Step = Step::Feature("balanced to the one healthy member");
const TO_REMOTE: Step = Step::Feature("balanced to a member on another network");
const NO_ROUTER: DropReason = DropReason::Feature("no_router");

#[derive(Clone, Debug)]
pub struct Balancers([Balancer; BALANCERS.len()]);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Balancer {
    index: usize,
    network: usize,
    family: Family,
    /// The port of the one member that is in service.
    member: usize,
    /// The router that serves its floating IP, while that is associated.
    floating: Option<usize>,
}

impl Default for Balancers {
    fn default() -> Self {
        Self(std::array::from_fn(|index| {
            let (network, family) = BALANCERS[index];
            Balancer { index, network, family, member: network * PORTS_PER_NETWORK, floating: None }
        }))
    }
}

impl Feature for Balancers {
    fn weight(&self) -> usize {
        6
    }

    fn change(&mut self, generator: &mut Generator, cloud: &Cloud) {
        let balancer = &mut self.0[generator.below(BALANCERS.len())];
        // The last network repeats the first's addresses, and a pool takes an address only once.
        let is_remote = balancer.network == WITH_REMOTE_MEMBERS && generator.chance(60);
        let network = if is_remote { generator.below(NETWORKS - 1) } else { balancer.network };
        balancer.member = network * PORTS_PER_NETWORK + generator.below(PORTS_PER_NETWORK);
        balancer.floating = cloud
            .gateway_router(balancer.network)
            .filter(|_| balancer.family == Family::V4 && generator.chance(85));
    }

    fn prune(&mut self, cloud: &Cloud) {
        for Balancer { network, floating, .. } in &mut self.0 {
            floating.take_if(|router| cloud.gateway_router(*network) != Some(*router));
        }
    }

    fn aim(
        &self,
        generator: &mut Generator,
        cloud: &Cloud,
        family: Family,
        transport: Transport,
    ) -> Option<Aim> {
        let balancer = generator.one_of(&Vec::from_iter(self.0.iter().filter(|it| it.family == family)));
        let is_public = family == Family::V4 && generator.chance(35);
        Some(Aim {
            destination: if is_public { balancer.floating_address() } else { balancer.vip(cloud) },
            transport: transport.towards(LISTENER_PORT),
            // By chance alone, a member would seldom call its own balancer.
            client: (!is_public && generator.chance(25)).then_some(balancer.member),
        })
    }

    fn required_cases(&self) -> Vec<Case> {
        let both = [BALANCED, ACROSS_ROUTER, TO_REMOTE].map(Case::both).concat();
        let delivered = [FROM_OUTSIDE, TO_ITSELF, TO_HEALTHY, Step::DnatUndone].map(Case::Delivered);
        [&both[..], &delivered].concat()
    }

    fn deploy(&self, deployment: &Deployment) -> Option<Box<dyn Records>> {
        Some(Box::new(self.0.map(|balancer| BalancerRecords::create(deployment, balancer))))
    }

    fn service_mac(&self, cloud: &Cloud, network: usize, address: IpAddr) -> Option<Mac> {
        self.0.iter().find(|it| it.network == network && it.vip(cloud) == address).map(Balancer::mac)
    }

    fn serving_router(&self, address: IpAddr) -> Option<usize> {
        self.0.iter().find(|it| it.floating_address() == address)?.floating
    }

    fn serve(&self, walk: &mut Walk, client: Client, flow: Flow) -> Delivery {
        let is_called =
            |it: &&Balancer| [it.vip(walk.cloud), it.floating_address()].contains(&flow.destination);
        let balancer = self.0.iter().find(is_called).unwrap();
        match client {
            Client::Port(port, hop) => balancer.serve_guest(walk, port, hop, flow),
            Client::Gateway(router) => {
                let balanced = balancer.select_member(walk, flow)?;
                walk.steps.push(FROM_OUTSIDE);
                walk.translate_inbound(router, flow, balanced)?;
                balancer.reach_member(walk, Hop::Routed, balanced)
            }
        }
    }
}

/// Some members listen on the listener's own port.
fn member_port(member: usize) -> u16 {
    LISTENER_PORT + 3 * (member % PORTS_PER_NETWORK) as u16
}

impl Balancer {
    fn vip(&self, cloud: &Cloud) -> IpAddr {
        self.family.tenant(cloud.networks[self.network].block, 31 + self.index)
    }

    fn floating_address(&self) -> IpAddr {
        Family::V4.external(130 + self.index)
    }

    fn mac(&self) -> Mac {
        [2, 0, 0, 0xd2, 0, self.index as u8]
    }

    /// Nothing is promised for what no listener takes.
    fn select_member(&self, walk: &mut Walk, flow: Flow) -> Result<Flow, DropReason> {
        if !flow.can_open() || flow.ports().is_none_or(|(_, to)| to != LISTENER_PORT) {
            return Err(DropReason::Unspecified);
        }
        walk.steps.push(BALANCED);
        walk.steps.extend((self.network == MONITORED).then_some(TO_HEALTHY));
        Ok(flow.redirected(walk.cloud.fixed_ip(self.member, self.family), member_port(self.member)))
    }

    fn serve_guest(&self, walk: &mut Walk, client: usize, hop: Hop, flow: Flow) -> Delivery {
        // A member that called itself answers to the VIP.
        if walk.model.dnat_at_ports.contains_key(&(client, flow)) {
            return walk.enter_port(client, hop, flow);
        }
        // The answer to a borrowed address may never come back to this port.
        if flow.source != walk.cloud.fixed_ip(client, self.family) {
            return Err(DropReason::Unspecified);
        }
        walk.steps.extend((hop == Hop::Routed).then_some(ACROSS_ROUTER));
        let mut balanced = self.select_member(walk, flow)?;
        if balanced.source == balanced.destination {
            walk.steps.push(TO_ITSELF);
            balanced.source = flow.destination;
        }
        let answers = balanced.answer().zip(flow.answer());
        walk.model.dnat_at_ports.extend(answers.map(|(sent, seen)| ((client, sent), seen)));
        self.reach_member(walk, hop, balanced)
    }

    fn reach_member(&self, walk: &mut Walk, hop: Hop, flow: Flow) -> Delivery {
        let cloud = walk.cloud;
        if cloud.ports[self.member].network == self.network {
            return match hop {
                Hop::Switched => walk.enter_port(self.member, hop, flow),
                Hop::Routed => walk.deliver((self.network, flow.destination), flow),
            };
        }
        walk.steps.push(TO_REMOTE);
        let router =
            cloud.networks[self.network].router.filter(|&it| cloud.routers[it].enabled).ok_or(NO_ROUTER)?;
        // The manual promises nothing for a member that is behind another router.
        let network = cloud.attached_network(router, flow.destination).ok_or(DropReason::Unspecified)?;
        walk.deliver((network, flow.destination), flow)
    }
}

struct BalancerRecords {
    port: Record,
    floating_ip: Record,
    pools: [Record; 2],
    /// By their guests' ports, and then by pool.
    members: BTreeMap<usize, [Record; 2]>,
    health: Option<HealthChecks>,
}

/// The random filters must not decide who is healthy. So the checks go to a guest of their own, with a TCP
/// port for each member.
struct HealthChecks {
    guest: Guest,
    _healthy: Responder,
}

fn monitor_port(member: usize) -> u16 {
    9000 + member as u16
}

impl BalancerRecords {
    fn create(deployment: &Deployment, balancer: Balancer) -> Self {
        let Deployment { lab, cloud, networks, .. } = deployment;
        let (api, network) = (&lab.api, &networks[balancer.network].0);
        let fields = json!({
            "mac_address": mac_text(balancer.mac()),
            "fixed_ips": [{"ip_address": balancer.vip(cloud)}],
            "security_groups": [],
        });
        let port = api.port(network, fields);
        let record = api.create("loadbalancer", json!({"vip_port_id": port.id()}));
        let pools = ["TCP", "UDP"].map(|protocol| {
            let fields =
                json!({"loadbalancer_id": record.id(), "protocol": protocol, "protocol_port": LISTENER_PORT});
            let listener = api.create("listener", fields);
            api.create(
                "pool",
                json!({"listener_id": listener.id(), "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT"}),
            )
        });
        let health = (balancer.network == MONITORED).then(|| {
            let guest = lab.guest("health", NODES[0], network);
            for pool in &pools {
                let monitor = json!({"pool_id": pool.id(), "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 3});
                api.create("healthmonitor", monitor);
            }
            HealthChecks { _healthy: guest.respond(monitor_port(balancer.member)), guest }
        });
        let floating_ip = deployment.create_floating_ip(balancer.floating_address());
        let mut records = Self { port, floating_ip, pools, members: BTreeMap::new(), health };
        cloud.ports_on(balancer.network).for_each(|guest| records.add_member(api, cloud, balancer, guest));
        records
    }

    fn add_member(&mut self, api: &Api, cloud: &Cloud, balancer: Balancer, guest: usize) {
        let mut fields =
            json!({"address": cloud.fixed_ip(guest, balancer.family), "protocol_port": member_port(guest)});
        match &self.health {
            Some(health) => {
                fields["monitor_address"] = json!(health.guest.ip());
                fields["monitor_port"] = monitor_port(guest).into();
            }
            None => fields["admin_state_up"] = (guest == balancer.member).into(),
        }
        self.members
            .insert(guest, self.pools.each_ref().map(|pool| api.create_in(pool, "member", fields.clone())));
    }

    fn change_member(&mut self, api: &Api, cloud: &Cloud, old: Balancer, new: Balancer) {
        if let Some(health) = &mut self.health {
            health._healthy = health.guest.respond(monitor_port(new.member));
            return;
        }
        if !self.members.contains_key(&new.member) {
            self.add_member(api, cloud, new, new.member);
        }
        for (guest, is_enabled) in [(old.member, false), (new.member, true)] {
            for member in &self.members[&guest] {
                api.update(member, json!({"admin_state_up": is_enabled}));
            }
        }
    }
}

impl Records for [BalancerRecords; BALANCERS.len()] {
    fn update(&mut self, Deployment { lab, cloud, .. }: &Deployment, old: &Cloud) {
        let (&Balancers(old), &Balancers(new)) = (old.feature(), cloud.feature());
        for ((records, old), new) in self.iter_mut().zip(old).zip(new) {
            if new.member != old.member {
                records.change_member(&lab.api, cloud, old, new);
            }
            if new.floating != old.floating {
                lab.api.update(
                    &records.floating_ip,
                    json!({"port_id": new.floating.map(|_| records.port.id())}),
                );
            }
        }
    }

    fn settle(&self, Deployment { lab, cloud, .. }: &Deployment) {
        let Balancers(balancers) = cloud.feature();
        for (records, balancer) in self.iter().zip(balancers).filter(|it| it.0.health.is_some()) {
            for (&guest, members) in &records.members {
                let statuses = || members.each_ref().map(|it| lab.api.show(it)["operating_status"].clone());
                wait_for(statuses, [if guest == balancer.member { "ONLINE" } else { "ERROR" }; 2]);
            }
        }
    }
}
