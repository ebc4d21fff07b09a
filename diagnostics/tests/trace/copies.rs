//! A feature that copies packets, made up here from one flow and two hooks.

use deuteron_diagnostics::Feature;
use deuteron_diagnostics::trace::{
    Context, Disposition, Event, Failure, PacketCopy, Recorder, StepKind, Trace,
};
use deuteron_ofcontroller::pipeline::{Drop, Table};
use deuteron_openflow::{Action, Field, Flow, Match};

use crate::deployment::GATEWAYS;
use crate::fixture::Fixture;

const COOKIE: u64 = 0xc0_9e;
const STEP: StepKind = StepKind::feature("copy");

struct Copier;

impl Feature for Copier {
    fn makes_copy(&self, _: &Context, lookup: &Event, action: &Action) -> bool {
        lookup.flow().is_some_and(|flow| flow.cookie == COOKIE) && matches!(action, Action::Clone(_))
    }

    fn describe_copy(&self, recorder: &mut Recorder, copy: &PacketCopy) {
        let text = match (copy.ends().next(), recorder.context.diagnose_copy(copy, None)) {
            (Some((_, Disposition::Guest(port))), _) => port.to_string(),
            (_, Failure::Dropped(report)) => report.cause.to_string(),
            (_, Failure::Unknown(why)) => why,
        };
        recorder.add_step(STEP, text, &[]);
    }
}

/// Runs `actions` on a copy of each TCP packet that enters the first guest's br-int, and marks the packet in
/// a field that the pipeline ignores, so that it is copied only once.
fn copy_with(fixture: &mut Fixture, actions: Vec<Action>) {
    let matches: Match = "tcp,nw_ttl=64".parse().unwrap();
    let actions = vec![Action::Clone(actions), Action::set(Field::NwTtl, 60u8), Action::Resubmit(0)];
    let flow = Flow { cookie: COOKIE, actions, ..Flow::new(Table::Classify.into(), u16::MAX, matches) };
    fixture.features = &[&Copier];
    fixture.extra_flows = vec![(fixture.deployment.nodes[GATEWAYS], flow)];
}

fn copies(trace: &Trace) -> Vec<&str> {
    trace.request.iter().filter(|step| step.kind == STEP).map(|step| step.text.as_str()).collect()
}

#[test]
fn a_copy_that_reaches_the_destination_does_not_make_up_for_a_dropped_packet() {
    let mut fixture = Fixture::new();
    let (client, server) =
        (fixture.guests[0].id, fixture.deployment.guest(fixture.inside, GATEWAYS, None).id);
    fixture.change(server, |port| port.security.enabled = true);
    // The guests of a node are numbered in the order of their ids, and the packet came in by the client's.
    copy_with(&mut fixture, vec![Action::Output(1), Action::Output(2)]);
    let trace = fixture.trace(client, server, 80);
    assert_eq!(copies(&trace), [server.to_string()]);
    assert_eq!(trace.drop.unwrap().cause.to_string(), "no_ingress_rule");
}

#[test]
fn a_dropped_copy_has_a_cause_of_its_own() {
    let mut fixture = Fixture::new();
    let [client, server, _] = fixture.guests.each_ref().map(|guest| guest.id);
    copy_with(&mut fixture, Drop::Invalid.actions().into());
    let trace = fixture.trace(client, server, 80);
    assert_eq!((trace.delivered, copies(&trace)), (true, vec!["invalid_connection"]));
}
