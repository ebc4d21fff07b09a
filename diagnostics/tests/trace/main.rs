//! Traces through the flows of random clouds. There is no switch here, and no packet.

// The controller's test clouds, of which only a part is used here.
#[allow(dead_code)]
#[path = "../../../ofcontroller/tests/compiler/cloud/mod.rs"]
mod cloud;
mod copies;
#[allow(dead_code)]
#[path = "../../../ofcontroller/tests/compiler/estate.rs"]
mod estate;
mod features;
mod fixture;

use deuteron_diagnostics::FEATURES;
use deuteron_diagnostics::trace::{self, Access, Context, Protocol, Request, Switch};
use deuteron_ofcontroller::compiler::{BridgeId, Compiler, Item, Program};
use deuteron_ofcontroller::operator::Snapshot;
use deuteron_openflow::{Flow, PortDesc};
use deuteron_protocol::{Attachment, Bridge, BridgeReport};
use deuteron_topology::{Model, Port, PortRole, Settings, service};

use crate::cloud::Cloud;

const UPLINK: u32 = 1000;

fn snapshot(model: &Model) -> Snapshot {
    Snapshot { model: model.clone(), reports: Model::default(), settings: Settings::default() }
}

fn compiler() -> Compiler {
    Compiler::new(deuteron_ofcontroller::FEATURES.rules(), Settings::default())
}

fn context(seed: u64) -> (Cloud, Context) {
    let mut cloud = Cloud::new(seed);
    (0..600).for_each(|_| drop(cloud.change()));
    context_of(cloud)
}

fn context_of(cloud: Cloud) -> (Cloud, Context) {
    let mut compiler = compiler();
    compiler.set_model(cloud.model.clone());
    cloud.wirings.iter().for_each(|(bridge, wiring)| compiler.set_port_map(bridge.clone(), wiring.clone()));
    compiler.compile();
    let mut context = Context::new(FEATURES, snapshot(&cloud.model), Access::Operator);
    for (bridge, report) in &cloud.reports {
        context.switches.insert(bridge.clone(), Ok(switch(bridge, report, &compiler.program(bridge), &[])));
    }
    (cloud, context)
}

/// It holds the wanted flows, and the `extra` ones. A physical bridge has an uplink.
fn switch(bridge: &BridgeId, report: &BridgeReport, program: &Program, extra: &[Flow]) -> Switch {
    let flows =
        program.items().filter_map(|it| if let Item::Flow(flow) = it { Some(flow.clone()) } else { None });
    let groups = program
        .items()
        .filter_map(|it| if let Item::Group(group) = it { Some((**group).clone()) } else { None });
    let port = |number| PortDesc { number, state: PortDesc::LIVE, ..PortDesc::default() };
    let uplink = matches!(bridge.1, Bridge::Physical(_)).then_some(UPLINK);
    let ports: Vec<_> = report.ports.iter().map(|it| it.ofport).chain(uplink).map(port).collect();
    Switch::new(
        bridge.0,
        report.clone(),
        &ports,
        flows.chain(extra.iter().map(|it| it.encode().unwrap())).collect(),
        groups.collect(),
        [program; 2],
    )
}

#[test]
fn every_working_guest_reaches_the_standard_metadata_address() {
    let (address, mut reached) = (Settings::default().service_address, 0);
    for (cloud, context) in (0..6).map(context) {
        let works = |port: &&Port| {
            let br_int = port.node().and_then(|node| cloud.reports.get(&(node, Bridge::Integration)));
            let has = |attachment| {
                br_int.is_some_and(|it| it.ports.iter().any(|port| port.attachment == attachment))
            };
            let is_up =
                port.admin_state_up && cloud.model.get(port.network).is_some_and(|it| it.admin_state_up);
            is_up
                && port.role() == PortRole::Guest
                && has(Attachment::Guest(port.id))
                && has(Attachment::Service)
        };
        for port in
            cloud.model.all::<Port>().filter(works).filter(|it| it.addresses().any(|own| own.is_ipv4()))
        {
            for to in [address.to_string(), service::link_local(address).to_string()] {
                let from = port.id.to_string();
                let request =
                    Request { from, to, protocol: Protocol::Tcp, port: Some(80), ..Request::default() };
                let trace = trace::trace(&context, &context.plan(&request).unwrap()).unwrap();
                assert!(trace.delivered && !trace.reply.is_empty(), "{trace:#?}");
                reached += 1;
            }
        }
    }
    assert!(reached >= 10, "only {reached} guests work");
}

/// These clouds are full of dangling references, as no real one is.
#[test]
fn every_trace_ends_with_a_delivery_or_a_drop() {
    let mut verdicts = [0, 0];
    for (cloud, context) in (0..3).map(context).chain([context_of(Cloud::orderly(0))]) {
        let ends: Vec<_> =
            cloud.model.all::<Port>().map(|port| port.id.to_string()).chain(["198.18.0.1".into()]).collect();
        for (from, to) in ends.iter().flat_map(|from| ends.iter().map(move |to| (from.clone(), to.clone()))) {
            let plan = context.plan(&Request { from, to, ..Request::default() });
            let Ok(trace) = plan.and_then(|plan| trace::trace(&context, &plan)) else { continue };
            let expected = if trace.delivered { trace::StepKind::Deliver } else { trace::StepKind::Drop };
            assert_eq!(trace.reply.last().or(trace.request.last()).unwrap().kind, expected, "{trace:#?}");
            verdicts[usize::from(trace.delivered)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 0), "{verdicts:?}");
}
