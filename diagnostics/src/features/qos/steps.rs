//! The step of a trace at which a policy applies.

use deuteron_ofcontroller::features::qos::layout::{METERED_IN, METERED_OUT, PORT_METERED};
use deuteron_ofcontroller::pipeline::Table;
use deuteron_openflow::Subfield;
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, PacketRateLimit, QosPolicy, QosRule, RuleType,
};
use deuteron_topology::{Direction, FloatingIp, Id, Port, Record, RecordRef};

use crate::trace::{Context, Event, Recorder, StepKind};

const STEP: StepKind = StepKind::feature("qos");

/// A flow of QoS is one that waits for the flag of its limits.
pub fn describe(recorder: &mut Recorder, event: &Event) -> Option<()> {
    event.table().filter(|it| {
        matches!(
            it,
            Table::PortSecurity | Table::Output | Table::L2Lookup | Table::GatewayIn | Table::NeighbourLookup
        )
    })?;
    let (context, flow) = (recorder.context, event.flow()?);
    let awaits = |flag: Subfield| flow.matches.entry(flag.field).is_some_and(|it| it.mask & flag.mask() != 0);
    let is_ingress = match [PORT_METERED, METERED_IN, METERED_OUT].map(awaits) {
        [true, ..] => event.table() == Some(Table::Output),
        [_, is_in, is_out] => (is_in || is_out).then_some(is_in)?,
    };
    let host = context.record_of(event)?;
    let policy = qos_policy(context, host)?;
    let direction = if is_ingress { Direction::Ingress } else { Direction::Egress };
    let measures = match context.can_read(policy) {
        true => measures(context, policy, direction, host.kind == Port::KIND).join(", and "),
        false => "applies to it".into(),
    };
    let text = format!("{} of {} {measures}", context.name(policy), context.name(host));
    recorder.add_step(STEP, text, &[policy.into(), host]);
    Some(())
}

/// That of a port or a floating IP.
fn qos_policy(context: &Context, host: RecordRef) -> Option<Id<QosPolicy>> {
    if let Some(port) = host.id::<Port>().and_then(|port| context.model.get(port)) {
        return QosPolicy::of_port(port, context.model.get(port.network)?);
    }
    let floating = context.model.get(host.id::<FloatingIp>()?)?;
    floating.attached.get().or_else(|| context.model.get(floating.network)?.attached.get())
}

fn terms<T: RuleType>(context: &Context, policy: Id<QosPolicy>, direction: Direction) -> Option<&T> {
    context
        .model
        .referrers::<QosRule<T>>(policy)
        .map(|rule| &rule.terms)
        .find(|it| it.way() == direction.into())
}

fn measures(context: &Context, policy: Id<QosPolicy>, direction: Direction, has_queue: bool) -> Vec<String> {
    let bits = terms::<BandwidthLimit>(context, policy, direction).filter(|it| it.max_kbps > 0);
    let packets = terms::<PacketRateLimit>(context, policy, direction).filter(|it| it.max_kpps > 0);
    let minimum = terms::<MinimumBandwidth>(context, policy, direction).filter(|_| has_queue);
    let measures = [
        bits.map(|it| format!("limits it to {} kbit/s", it.max_kbps)),
        packets.map(|it| format!("limits it to {},000 packets a second", it.max_kpps)),
        terms::<DscpMarking>(context, policy, direction)
            .map(|it| format!("marks it with DSCP {}", it.dscp_mark)),
        minimum.map(|it| format!("queues it for a minimum of {} kbit/s", it.min_kbps)),
    ];
    measures.into_iter().flatten().collect()
}
