//! Port forwardings in traces and explanations.

use std::net::IpAddr;

use deuteron_ofcontroller::pipeline::{Drop, register};
use deuteron_openflow::Field;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{FloatingIp, Port};

use crate::Feature;
use crate::explain::RegisterValue;
use crate::trace::{Cause, Context, DropReport, Dropped, Headers, Recorder, StepKind, Translation, describe};

const NOT_FORWARDED: Cause = Cause::feature("no_listener");

pub struct PortForwardings;

impl Feature for PortForwardings {
    fn explain_register(&self, value: &RegisterValue) -> Option<String> {
        Some(format!("DNAT_SET={}", value.record_with_id::<PortForwarding>(register::DNAT_SET)?))
    }

    fn redirects_to(&self, context: &Context, port: &Port, address: IpAddr) -> bool {
        let Some(floating) = context.floating_of(port) else { return false };
        context.model.referrers::<PortForwarding>(floating.id).any(|it| it.address == address)
    }

    fn describe_nat(&self, recorder: &mut Recorder, nat: &Translation) -> Option<()> {
        let context = recorder.context;
        let &PortForwarding { id, floating, port, .. } = context.tagged(nat.packet.get(Field::CtMark))?;
        let text = format!("a port forwarding of {} {}", context.name(floating), describe::dnat(nat)?);
        recorder.add_step(StepKind::Nat, text, &[id.into(), floating.into(), port.into()]);
        Some(())
    }

    fn diagnose_drop(&self, context: &Context, dropped: &Dropped) -> Option<DropReport> {
        let floating = dropped.requested_by.filter(|_| dropped.reason == Drop::NoListener as u8)?.id()?;
        Some(not_forwarded(context, context.model.get(floating)?, dropped.packet.headers()?))
    }

    /// A port that has forwardings cannot have a floating IP of its own.
    fn advise_access(&self, context: &Context, port: &Port) -> Option<String> {
        let all =
            context.model.referrers::<PortForwarding>(port.id).filter(|it| context.can_read(it.floating));
        let mut all = all.filter_map(|it| Some((it, context.model.get(it.floating)?.address)));
        let (PortForwarding { protocol, external, internal, .. }, address) = all.next()?;
        Some(format!("Send to {address}, which forwards {protocol} port {external} to {internal}."))
    }
}

fn not_forwarded(context: &Context, floating: &FloatingIp, headers: Headers) -> DropReport {
    let text =
        format!("{} has no port forwarding for {}", context.name(floating.id), describe::traffic(headers));
    let advice = match headers.service() {
        Some(_) => "Add one with `openstack floating ip port forwarding create`.",
        None => "It forwards only TCP and UDP. Trace a forwarded port.",
    };
    let list = format!("openstack floating ip port forwarding list {}", floating.address);
    context
        .drop_report(NOT_FORWARDED, floating.id, text)
        .advise(advice)
        .run(context.can_read(floating.id).then_some(list))
}
