//! One tenant's router, network and guests, to add a feature's records to and trace through.

use std::net::IpAddr;

use deuteron_diagnostics::trace::{self, Access, Context, DropReport, Outcome, Protocol, Request, Trace};
use deuteron_diagnostics::{FEATURES, Features};
use deuteron_ofcontroller::port_map::{PortMap, PortState};
use deuteron_openflow::Flow;
use deuteron_protocol::*;
use deuteron_topology::Program;
use deuteron_topology::*;

use crate::cloud::Cloud;
use crate::deployment::{Deployment, GATEWAYS, Net, flat};

pub const INTERNET: &str = "198.18.9.9";

pub struct Fixture {
    pub deployment: Deployment,
    pub outside: Net,
    pub inside: Net,
    pub router: Id<Router>,
    /// Open ports, each on a node of its own that is no gateway.
    pub guests: [Port; 3],
    /// With `Some`, traces are a tenant's, who can read all but those records.
    pub hidden: Option<Vec<RecordRef>>,
    pub features: Features,
    /// Added to the compiled flows of one node's br-int.
    pub extra_flows: Vec<(Id<Node>, Flow)>,
}

pub fn address(port: &Port) -> IpAddr {
    port.fixed_ips[0].ip_address
}

pub fn named(name: &str) -> Meta {
    Meta { name: name.into(), ..Meta::default() }
}

impl Fixture {
    pub fn new() -> Self {
        let mut deployment = Deployment::new(GATEWAYS + 3);
        let (outside, inside) = (deployment.network(flat(), true), deployment.overlay(false));
        let router = deployment.router(inside);
        deployment.gateway(router, outside);
        let guests = [0, 1, 2].map(|node| deployment.guest(inside, GATEWAYS + node, None));
        let mut fixture = Self {
            deployment,
            outside,
            inside,
            router,
            guests,
            hidden: None,
            features: FEATURES,
            extra_flows: Vec::new(),
        };
        let gateway = address(fixture.interface(inside));
        fixture.change(inside.subnet, |subnet| subnet.gateway_ip = Some(gateway));
        fixture
    }

    pub fn interface(&self, network: Net) -> &Port {
        self.deployment.model.referrers(Router::interfaces_on(network.id)).next().unwrap()
    }

    pub fn put<T: Record>(&mut self, make: impl FnOnce(Id<T>, Key) -> T) -> Id<T> {
        let (id, key) = self.deployment.name();
        self.deployment.model.put(make(id, key)).unwrap();
        id
    }

    pub fn change<T: Record>(&mut self, id: Id<T>, edit: impl FnOnce(&mut T)) {
        let mut record = self.deployment.model.get(id).unwrap().clone();
        edit(&mut record);
        self.deployment.model.put(record).unwrap();
    }

    pub fn attach<T: Record>(&mut self, port: Id<Port>, record: Id<T>) {
        self.change(port, |port| port.attached.set(Some(record)));
    }

    /// On the first gateway. It may use the addresses in `further`.
    pub fn appliance(&mut self, owner: RecordRef, program: Program, network: Net, further: &str) -> Port {
        let (port, owner) = (self.deployment.guest(network, 0, None), owner.uuid);
        self.put(|_, key| Appliance::new(key, owner, program, port.id));
        self.attach(port.id, Appliance::id_of(owner));
        let pair = AddressPair { prefix: further.parse().unwrap(), is_bare: false, mac: port.mac };
        self.change(port.id, |it| (it.security.enabled, it.security.address_pairs) = (true, vec![pair]));
        self.change(port.id, |it| it.meta.project_id = "nobody".into());
        port
    }

    /// Every bound port is plugged, except for subports.
    fn bridges(&self, node: &Node) -> [(Bridge, Vec<Attachment>); 3] {
        let (model, physical, kind) =
            (&self.deployment.model, Bridge::Physical("wire".into()), TunnelType::Vxlan);
        let guests =
            model.all::<Port>().filter(|port| port.node() == Some(node.id) && port.parent_port.is_none());
        let patches = [Bridge::Tunnel, physical.clone()].map(Attachment::Patch);
        let gateways = self.deployment.nodes[..GATEWAYS].iter().filter(|&&other| other != node.id);
        let peers =
            gateways.map(|&it| Attachment::Peer { address: self.deployment.tunnel_address(it), kind });
        let to_br_int = || Attachment::Patch(Bridge::Integration);
        [
            (Bridge::Integration, guests.map(|port| Attachment::Guest(port.id)).chain(patches).collect()),
            (Bridge::Tunnel, peers.chain([to_br_int(), Attachment::Tunnel(kind)]).collect()),
            (physical, vec![to_br_int()]),
        ]
    }

    pub fn context(&self) -> Context {
        let (model, mut compiler, mut reports) = (&self.deployment.model, crate::compiler(), Vec::new());
        compiler.set_model(model.clone());
        for node in model.all::<Node>() {
            for (role, attachments) in self.bridges(node) {
                let port = |(attachment, ofport)| SwitchPort { name: String::new(), ofport, attachment };
                let ports: Vec<_> = attachments.into_iter().zip(1..).map(port).collect();
                let seen = ports.iter().map(|it| {
                    (it.ofport, PortState { name: String::new(), is_live: true, is_blocked: false })
                });
                let (seen, bridge) = (seen.collect(), (node.id, role.clone()));
                let report = BridgeReport { role, name: String::new(), datapath_id: DatapathId(0), ports };
                compiler.set_port_map(bridge.clone(), PortMap::agreed(&report, &seen));
                reports.push((bridge, report));
            }
        }
        compiler.compile();
        let access = self.hidden.clone().map_or(Access::Operator, |hidden| Access::Tenant {
            project: String::new(),
            can_read: Box::new(move |_, record| !hidden.contains(&record)),
        });
        let mut context = Context::new(self.features, super::snapshot(model), access);
        for (bridge, report) in reports {
            let extra = self.extra_flows.iter().filter(|(node, _)| bridge == (*node, Bridge::Integration));
            let extra: Vec<_> = extra.map(|(_, flow)| flow.clone()).collect();
            let switch = super::switch(&bridge, &report, &compiler.program(&bridge), &extra);
            context.switches.insert(bridge, Ok(switch));
        }
        context
    }

    /// Of TCP.
    pub fn trace(&self, from: impl ToString, to: impl ToString, port: u16) -> Trace {
        let (context, from, to) = (self.context(), from.to_string(), to.to_string());
        let request = Request { from, to, protocol: Protocol::Tcp, port: Some(port), ..Request::default() };
        trace::trace(&context, &context.plan(&request).unwrap()).unwrap()
    }
}

/// Each of the phrases is in just one step or caveat.
#[track_caller]
pub fn assert_delivered(trace: &Trace, phrases: &[&str]) {
    assert!(trace.outcome == Outcome::Delivered && trace.delivered, "{trace:#?}");
    assert_says(trace, phrases);
}

/// It gets as far as the headline says. With `has_passed`, the cloud has done its whole part.
#[track_caller]
pub fn assert_unknown(trace: &Trace, has_passed: bool, headline: &str) {
    assert_eq!((trace.outcome, trace.delivered), (Outcome::Unknown, has_passed), "{trace:#?}");
    assert!(trace.summary.starts_with("Outcome unknown") && trace.summary.contains(headline), "{trace:#?}");
}

#[track_caller]
pub fn assert_says(trace: &Trace, phrases: &[&str]) {
    let steps = trace.request.iter().chain(&trace.reply).map(|step| &step.text);
    let lines: Vec<_> = steps.chain(&trace.caveats).collect();
    for phrase in phrases {
        assert_eq!(lines.iter().filter(|line| line.contains(phrase)).count(), 1, "{phrase}: {lines:#?}");
    }
}

#[track_caller]
pub fn assert_dropped(trace: Trace, cause: &str, phrase: &str) -> DropReport {
    let is_it = |report: &DropReport| {
        report.cause.to_string() == cause && report.text.contains(phrase) && !report.advice.is_empty()
    };
    trace.drop.clone().filter(is_it).unwrap_or_else(|| panic!("{trace:#?}"))
}

/// A record from which to take the fields that no flow reads.
pub fn sample<T: Record>() -> T {
    Cloud::orderly(0).model.all().next().cloned().unwrap()
}

pub fn json(trace: &Trace) -> String {
    serde_json::to_string(trace).unwrap()
}
