//! What a switch is given when it refuses something, or a record cannot be compiled.

use std::collections::BTreeSet;

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::compiler::{Cookie, Item, Program};
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::fail_closed::{Refused, is_closed};
use deuteron_openflow::{ErrorCode, Flow};
use deuteron_protocol::*;
use deuteron_topology::*;

use crate::cloud::{Cloud, bridges};
use crate::deployment::{Deployment, GATEWAYS, flat};
use crate::growth::tenant;

fn flows(program: &Program) -> impl Iterator<Item = Flow> {
    program.items().filter_map(|item| if let Item::Flow(flow) = item { Some(flow.decode()) } else { None })
}

fn refusing(item: &Item) -> Refused {
    [(item.key(), ErrorCode::TABLE_FULL)].into()
}

#[test]
fn no_flow_is_added_for_a_refusal_and_none_stays_without_its_meter() {
    let cloud = Cloud::orderly(3);
    let compiler = crate::from_nothing(&cloud);
    let bridge = bridges().max_by_key(|bridge| compiler.program(bridge).flow_count()).unwrap();
    let (program, mut tried) = (compiler.program(&bridge), BTreeSet::new());
    let is_new = |item: &&Item| match item {
        Item::Flow(flow) => tried.insert((flow.cookie() >> 32, flow.table())),
        _ => true,
    };
    for item in program.items().filter(is_new) {
        let (safe, shortfall) =
            FEATURES.fail_closed.apply(program.clone(), (&cloud.model, &bridge), &refusing(item), &[]);
        let edits = safe.edits_since(&program);
        assert!(edits.remove.contains(item) && edits.add.len() == edits.overwritten.len(), "{item}");
        if let Item::Meter(meter) = item {
            let names_it = |flow: Flow| {
                flow.meter == Some(meter.id)
                    || format!("{flow:?}").contains(&format!("meter_id: Some({})", meter.id))
            };
            assert!(!shortfall.refused.is_empty() && !flows(&safe).any(names_it), "{item}");
        }
    }
}

#[test]
fn what_one_tenant_lacks_stops_nothing_of_another() {
    let mut deployment = Deployment::new(GATEWAYS);
    let outside = deployment.network(flat(), true);
    let stranger = tenant(&mut deployment, outside, [0, 0]);
    deployment.compile();
    let bridge = (deployment.nodes[0], Bridge::Integration);
    let (older, known) = (deployment.compiler.program(&bridge), deployment.model.clone());
    let own = tenant(&mut deployment, outside, [0, 0]);
    deployment.compile();
    let (program, model) = (deployment.compiler.program(&bridge), &deployment.model);

    let stopped = |refused: &Refused, uncompiled: &[RecordRef]| {
        let (safe, shortfall) =
            FEATURES.fail_closed.apply(program.clone(), (model, &bridge), refused, uncompiled);
        assert!(stranger.guests.iter().all(|guest| !shortfall.failed.contains(&guest.id.into())));
        let closed = Vec::from_iter(flows(&safe).filter(is_closed));
        // Open ports on the network that the two share may lose its unknown unicast.
        for flow in closed.iter().filter(|flow| flow.table != Table::FloodUnknown as u8) {
            assert!(Cookie(flow.cookie).record(&known).is_none(), "{flow}");
        }
        BTreeSet::from_iter(closed.iter().map(|flow| flow.table))
    };
    let tables = BTreeSet::from_iter(
        program.edits_since(&older).add.iter().flat_map(|it| stopped(&refusing(it), &[])),
    );
    assert!(
        [Table::Classify, Table::Output, Table::Route].iter().all(|&table| tables.contains(&table.into()))
    );

    let interface = model.referrers::<Port>(Router::interfaces_on(own.network.id)).next().unwrap();
    assert!(
        stopped(&Refused::new(), &[interface.interface_of().unwrap().into()]).contains(&Table::Route.into())
    );
    assert!(stopped(&Refused::new(), &[own.guests[0].id.into()]).contains(&Table::Classify.into()));
}
