//! The step of a trace at which a policy applies.

use deuteron_ofcontroller::features::qos::layout;
use deuteron_ofcontroller::pipeline::layout::Hook;
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, PacketRateLimit, QosPolicy, QosRule, RuleType,
};
use deuteron_topology::{Direction, FloatingIp, Id, Port, Record, RecordRef};

use crate::trace::{Context, Event, Recorder, StepKind};

const STEP: StepKind = StepKind::feature("qos");

/// The pipeline's hooks that apply a policy, each with the direction of the rules that it applies.
const HOOKS: [(Hook, Direction); 5] = [
    (layout::PORT_EGRESS_LIMITS, Direction::Egress),
    (layout::PORT_INGRESS_LIMITS, Direction::Ingress),
    (layout::FLOATING_IP_LOCAL_INGRESS, Direction::Ingress),
    (layout::FLOATING_IP_GATEWAY_INGRESS, Direction::Ingress),
    (layout::FLOATING_IP_EGRESS, Direction::Egress),
];

/// The flow's cookie names the port or the floating IP that the policy applies to.
pub fn describe(recorder: &mut Recorder, event: &Event) -> Option<()> {
    let (_, direction) = HOOKS.into_iter().find(|(hook, _)| event.is_at(*hook))?;
    let context = recorder.context;
    let target = context.record_of(event)?;
    let policy = qos_policy(context, target)?;
    let effects = match context.can_read(policy) {
        true => effects(context, policy, direction, target.kind == Port::KIND).join(", and "),
        false => "applies to it".into(),
    };
    let text = format!("{} of {} {effects}", context.name(policy), context.name(target));
    recorder.add_step(STEP, text, &[policy.into(), target]);
    Some(())
}

/// That of a port or a floating IP.
fn qos_policy(context: &Context, target: RecordRef) -> Option<Id<QosPolicy>> {
    if let Some(port) = target.id::<Port>().and_then(|port| context.model.get(port)) {
        return QosPolicy::of_port(port, context.model.get(port.network)?);
    }
    let floating = context.model.get(target.id::<FloatingIp>()?)?;
    floating.attached.get().or_else(|| context.model.get(floating.network)?.attached.get())
}

fn terms<T: RuleType>(context: &Context, policy: Id<QosPolicy>, direction: Direction) -> Option<&T> {
    context
        .model
        .referrers::<QosRule<T>>(policy)
        .map(|rule| &rule.terms)
        .find(|it| it.way() == direction.into())
}

fn effects(context: &Context, policy: Id<QosPolicy>, direction: Direction, has_queue: bool) -> Vec<String> {
    let bits = terms::<BandwidthLimit>(context, policy, direction).filter(|it| it.max_kbps > 0);
    let packets = terms::<PacketRateLimit>(context, policy, direction).filter(|it| it.max_kpps > 0);
    let minimum = terms::<MinimumBandwidth>(context, policy, direction).filter(|_| has_queue);
    let effects = [
        bits.map(|it| format!("limits it to {} kbit/s", it.max_kbps)),
        packets.map(|it| format!("limits it to {},000 packets a second", it.max_kpps)),
        terms::<DscpMarking>(context, policy, direction)
            .map(|it| format!("marks it with DSCP {}", it.dscp_mark)),
        minimum.map(|it| format!("queues it for a minimum of {} kbit/s", it.min_kbps)),
    ];
    effects.into_iter().flatten().collect()
}
