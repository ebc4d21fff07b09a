//! Traces through compiled flows. There is no switch here, and no packet.

// The controller's test clouds, of which only a part is used here.
#[allow(dead_code)]
#[path = "../../../ofcontroller/tests/compiler/cloud/mod.rs"]
mod cloud;
mod copies;
#[allow(dead_code)]
#[path = "../../../ofcontroller/tests/compiler/deployment.rs"]
mod deployment;
mod doubts;
mod features;
mod fixture;
#[allow(dead_code)]
#[path = "../../../ofcontroller/tests/compiler/properties.rs"]
mod properties;
mod random;

use deuteron_diagnostics::trace::Switch;
use deuteron_ofcontroller::compiler::{BridgeId, Compiler, Item, Program};
use deuteron_ofcontroller::operator::Snapshot;
use deuteron_openflow::{Flow, PortDesc};
use deuteron_protocol::{Bridge, BridgeReport};
use deuteron_topology::{Model, Settings};

const UPLINK: u32 = 1000;

fn snapshot(model: &Model) -> Snapshot {
    Snapshot {
        model: model.clone(),
        reports: Model::default(),
        settings: Settings::default(),
        silent_upstreams: Default::default(),
    }
}

fn compiler() -> Compiler {
    Compiler::new(deuteron_ofcontroller::FEATURES.rules(), Settings::default())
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
