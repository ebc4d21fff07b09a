//! Traces through the flows of random clouds.

use std::cell::Cell;

use deuteron_diagnostics::FEATURES;
use deuteron_diagnostics::trace::{self, Access, Context, Error, Outcome, Protocol, Request, StepKind};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Port, PortRole, Settings, service};

use crate::cloud::Cloud;
use crate::properties::{CloudChange, check, steps};
use crate::{compiler, snapshot, switch};

const CHANGES: usize = 600;

fn context_after(changes: Vec<CloudChange>) -> (Cloud, Context) {
    let mut cloud = Cloud::new(0);
    changes.into_iter().for_each(|change| drop(change.apply(&mut cloud)));
    context_of(cloud)
}

fn context_of(cloud: Cloud) -> (Cloud, Context) {
    let mut compiler = compiler();
    compiler.set_model(cloud.model.clone());
    cloud.port_maps.iter().for_each(|(bridge, ports)| compiler.set_port_map(bridge.clone(), ports.clone()));
    compiler.compile();
    let mut context = Context::new(FEATURES, snapshot(&cloud.model), Access::Operator);
    for (bridge, report) in &cloud.reports {
        context.switches.insert(bridge.clone(), Ok(switch(bridge, report, &compiler.program(bridge), &[])));
    }
    (cloud, context)
}

#[test]
fn every_working_guest_reaches_the_standard_metadata_address() {
    let (address, reached) = (Settings::default().dhcp.service_address, Cell::new(0));
    check(6, steps(CloudChange::any(), CHANGES), |changes| {
        let (cloud, context) = context_after(changes);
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
                reached.update(|count| count + 1);
            }
        }
    });
    assert!(reached.get() >= 10, "only {reached:?} traces were made");
}

/// Traces between every two ports, and returns how many packets were dropped and how many delivered.
fn trace_all_pairs((cloud, context): (Cloud, Context)) -> [usize; 2] {
    let ends: Vec<_> =
        cloud.model.all::<Port>().map(|port| port.id.to_string()).chain(["198.18.0.1".into()]).collect();
    let mut verdicts = [0, 0];
    for (from, to) in ends.iter().flat_map(|from| ends.iter().map(move |to| (from.clone(), to.clone()))) {
        let plan = match context.plan(&Request { from, to, ..Request::default() }) {
            Err(Error::Invalid(_)) => continue,
            plan => plan.unwrap(),
        };
        let (outcome, unread) = (trace::trace(&context, &plan), context.wanted.take());
        // Some of these nodes have never reported their bridges.
        if !unread.is_empty() {
            continue;
        }
        let trace = outcome.unwrap();
        let kinds: Vec<_> = trace.request.iter().chain(&trace.reply).map(|step| &step.kind).collect();
        let drops = kinds.iter().filter(|&&kind| *kind == StepKind::Drop).count();
        let is_through = trace.outcome != Outcome::Dropped;
        let expected = if is_through { (&StepKind::Deliver, 0, false) } else { (&StepKind::Drop, 1, true) };
        assert_eq!((*kinds.last().unwrap(), drops, trace.drop.is_some()), expected, "{trace:#?}");
        verdicts[usize::from(is_through)] += 1;
    }
    verdicts
}

/// The random clouds are full of dangling references, as no real one is.
#[test]
fn every_trace_ends_with_a_delivery_or_with_one_drop() {
    let [dropped, delivered] = trace_all_pairs(context_of(Cloud::orderly(0)));
    assert!(dropped > 0 && delivered > 0, "{dropped} dropped, {delivered} delivered");
    let traced = Cell::new(0);
    check(3, steps(CloudChange::any(), CHANGES), |changes| {
        traced.set(traced.get() + trace_all_pairs(context_after(changes)).iter().sum::<usize>());
    });
    assert!(traced.get() >= 10, "only {traced:?} traces were made");
}
