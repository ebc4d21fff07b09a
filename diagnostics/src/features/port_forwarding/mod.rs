//! Port forwardings in traces and explanations.

mod export;

use std::net::IpAddr;

use deuteron_ofcontroller::pipeline::{Drop, register};
use deuteron_openflow::Field;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{Family, FloatingIp, Port};

use crate::Feature;
use crate::explain::RegisterValue;
use crate::export::GraphBuilder;
use crate::trace::{
    Cause, Command, Context, DropReport, Dropped, Headers, Recorder, StepKind, Translation, describe,
};

const NOT_FORWARDED: Cause = Cause::feature("no_listener");

pub struct PortForwardings;

impl Feature for PortForwardings {
    fn explain_register(&self, value: &RegisterValue) -> Option<String> {
        Some(format!("DNAT_SET={}", value.record_with_id::<PortForwarding>(register::DNAT_SET)?))
    }

    fn export(&self, builder: &mut GraphBuilder) {
        export::draw(builder);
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
    let report = context.drop_report(NOT_FORWARDED, floating.id, text);
    let Some((protocol, number)) = headers.service() else {
        return report.advise("It forwards only TCP and UDP. Trace a forwarded port.");
    };
    // Only where all its forwardings lead to one address is it clear where another should.
    let mut targets = context.model.referrers::<PortForwarding>(floating.id).map(|it| (it.port, it.address));
    let only = targets.next().filter(|&first| targets.all(|other| other == first));
    let Some((port, address)) = only
        .and_then(|(port, address)| Some((context.model.get(port)?, address)))
        .filter(|(port, _)| context.owns(*port))
    else {
        return report.advise("Add one for the port that should answer.");
    };
    let leads_there = |it: &&PortForwarding| {
        let is_same = it.address == address && it.protocol.number(Family::V4) == headers.protocol();
        is_same && (it.internal.first..=it.internal.last).contains(&number)
    };
    if context.model.referrers::<PortForwarding>(port.id).any(|it| leads_there(&it)) {
        return report.advise(format!(
            "Another forwarding already leads to port {number} of {address}. Send to that one."
        ));
    }
    let words = format!(
        "floating ip port forwarding create --protocol {} --external-protocol-port {number} --port {} \
         --internal-ip-address {address} --internal-protocol-port {number} {}",
        protocol.to_string().to_lowercase(),
        context.shell_arg(port),
        floating.id
    );
    report
        .advise(format!("Its other forwardings lead to {}. To reach that, add one.", context.name(port.id)))
        .run(Command::create::<PortForwarding>(&floating.meta.project_id, &[], words))
}
