//! The computed half of a live trace.

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::pipeline::live_trace;
use uuid::Uuid;

use crate::trace::leg::Leg;
use crate::trace::live::{Planned, run_until_complete};
use crate::trace::packet::Transport;
use crate::trace::plan::Plan;
use crate::trace::{Context, Error, Trace, tracer};

/// Linux gives its own clients lower ports, so the packet does not pass for one of a real connection.
const FIRST_CLIENT_PORT: u16 = 61_000;

/// A computed trace whose packets are yet to be sent.
pub struct Computed {
    pub(super) context: Context,
    pub(super) plan: Plan,
    pub(super) trace: Trace,
    pub(super) legs: Vec<Leg>,
}

pub async fn compute(operator: Operator, Planned { context, mut plan }: Planned) -> Result<Computed, Error> {
    // An earlier trace's connection may still be tracked.
    let fresh = FIRST_CLIENT_PORT + Uuid::new_v4().as_u128() as u16 % (u16::MAX - FIRST_CLIENT_PORT);
    match &mut plan.headers.transport {
        Transport::Tcp { from, .. } | Transport::Udp { from, .. } if *from > 1023 => *from = fresh,
        Transport::Icmp { id, .. } => *id = fresh,
        _ => {}
    }
    let own = plan.clone();
    let (mut context, traced) =
        run_until_complete(&operator, context, move |context| tracer::trace_with_legs(context, &own)).await?;
    let (trace, legs) = traced?;
    // What such a switch does with a marked packet is not known, and it may deliver it.
    let mut read = std::mem::take(&mut context.switches).into_values().flatten();
    if let Some(switch) = read.find(|it| it.is_br_int() && it.lacks(live_trace::owns)) {
        return Err(Error::Unavailable(match context.access.is_operator() {
            true => {
                format!("{} lacks flows for live traces; run `deuteron doctor`", context.host(switch.node))
            }
            false => "the packet cannot be sent now; ask the cloud's operator".into(),
        }));
    }
    Ok(Computed { context, plan, trace, legs })
}
