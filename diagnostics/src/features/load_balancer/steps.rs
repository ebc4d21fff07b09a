//! The steps of a trace at which a load balancer translates addresses.

use deuteron_openflow::Field;
use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{Listener, Member};

use crate::trace::{Packet, Recorder, StepKind, Translation, describe};

const STEP: StepKind = StepKind::feature("balance");

/// The connection's mark names its listener, and its label names its member.
pub fn describe_member(recorder: &mut Recorder, nat: &Translation) -> Option<()> {
    let (context, change, mark) = (recorder.context, describe::dnat(nat)?, nat.packet.get(Field::CtMark));
    let listener: &Listener = context.tagged(mark)?;
    let member: &Member =
        context.model.get(Id::new(uuid::Uuid::from_u128(nat.packet.get(Field::CtLabel))))?;
    let (balancer, chosen) = (context.name(listener.balancer), context.name(member.id));
    let text = match nat.is_reply {
        true => format!("{balancer} {change}"),
        false => format!("{} of {balancer} picks {chosen}, and {change}", context.name(listener.id)),
    };
    recorder.add_step(STEP, text, &[listener.balancer.into(), listener.id.into(), member.id.into()]);
    let is_alternative = |other: &Member| {
        other.id != member.id && other.is_in_service() && other.weight > 0 && other.backup == member.backup
    };
    if context.model.referrers(member.pool).any(is_alternative) {
        recorder.add_caveat(format!(
            "Of the members that {balancer} spreads connections over, only the first, {chosen}, was followed."
        ));
    }
    Some(())
}

/// A member that connects to its own load balancer must not see its own address as the source.
pub fn describe_hairpin(recorder: &mut Recorder, packet: &Packet) -> Option<()> {
    let (context, headers) = (recorder.context, packet.headers().filter(|it| it.source == it.destination)?);
    let balancer = context.model.get(context.tagged::<Listener>(packet.get(Field::CtMark))?.balancer)?;
    let (name, old, new) = (context.name(balancer.id), headers.source, balancer.address);
    let text = format!("the member is the sender, so {name} changes the source from {old} to {new}");
    recorder.add_step(STEP, text, &[balancer.id.into()]);
    Some(())
}
