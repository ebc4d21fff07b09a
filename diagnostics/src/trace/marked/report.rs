//! Puts the sightings into words, beside the computed path. A tenant learns only where a packet ends.

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::pipeline::Punt;
use deuteron_ofcontroller::pipeline::live_trace::{Checkpoint, MAX_ROUTERS};

use super::observation::Observation;
use super::{Comparison, Computed, LiveReport, LiveStep};
use crate::trace::leg::Point;
use crate::trace::{Context, Outcome};

pub fn of(computed: &Computed, observed: &[Observation], released: bool) -> LiveReport {
    let Computed { context, trace, legs, .. } = computed;
    let parting = observed.iter().find(|it| !it.is_as_computed());
    let comparison = match (observed.last(), parting) {
        (None, _) => Comparison::NotSent,
        (_, None) => Comparison::Same,
        (_, Some(_)) => Comparison::Differs,
    };
    let outcome = match observed.last() {
        Some(last) if !last.ends_as_computed() => evident_outcome(computed, last),
        _ => trace.outcome,
    };
    let summary = match (observed.last(), parting) {
        (Some(last), None) => confirmation(computed, last),
        (Some(last), Some(parting)) => difference(context, parting, last, outcome),
        (None, _) if legs.first().is_some_and(|leg| leg.is_hidden) => {
            "Not sent: the packet is for an address beyond your project.".into()
        }
        (None, _) => {
            "Not sent: the computed path has no part on which a packet could be sent and held.".into()
        }
    };
    let steps = |is_reply| {
        observed.iter().filter(|it| it.leg.is_reply == is_reply).flat_map(|it| steps(context, it)).collect()
    };
    LiveReport { comparison, outcome, summary, request: steps(false), reply: steps(true), released }
}

/// For a packet that has not ended where it was computed to.
fn evident_outcome(Computed { context, plan, .. }: &Computed, last: &Observation) -> Outcome {
    let Some(end) = last.end() else { return Outcome::Dropped };
    let is_back =
        end.headers == plan.headers.reversed() && end.port(context).map(|port| port.id) == plan.sender;
    match end.point.checkpoint {
        _ if is_drop(end.point) => Outcome::Dropped,
        Checkpoint::Port | Checkpoint::ToPhysnet if is_back => Outcome::Delivered,
        _ if last.leg.is_reply => Outcome::Dropped,
        _ => Outcome::Unknown,
    }
}

fn confirmation(Computed { context, trace, plan, .. }: &Computed, last: &Observation) -> String {
    // A router answers a ping within the same leg.
    let is_reply = last.leg.is_reply || last.end().is_some_and(|end| end.headers == plan.headers.reversed());
    let (subject, final_one) = match (last.leg.is_reply, is_reply) {
        (true, _) => ("the real packet and a made-up reply take", "The reply"),
        (_, true) => ("the real packet and its reply take", "The reply"),
        _ => ("the real packet takes", "It"),
    };
    let fate = last.end().map_or("gets no further".into(), |end| event(context, end.point));
    let is_lost = last.end().is_none_or(|end| is_drop(end.point));
    let limit = match trace.outcome {
        Outcome::Dropped if is_lost => "",
        Outcome::Dropped => " It is held there, and the drop comes after that.",
        _ if !is_reply && !trace.reply.is_empty() => " No reply was tried.",
        Outcome::Unknown => {
            " What lies beyond the switches was not tested, so the outcome is still not known."
        }
        Outcome::Delivered if plan.sender.is_none() => " The way from outside to the cloud was not tested.",
        Outcome::Delivered => "",
    };
    format!("Same path: {subject} the computed path. {final_one} {fate}.{limit}")
}

fn is_drop(point: Point) -> bool {
    matches!(point.checkpoint, Checkpoint::Dropped | Checkpoint::HopLimit | Checkpoint::Punted)
}

fn difference(context: &Context, parting: &Observation, last: &Observation, outcome: Outcome) -> String {
    let subject = |it: &Observation| if it.leg.is_reply { "reply" } else { "packet" };
    let fate = match (last.end(), furthest(last)) {
        (Some(end), _) => located(context, end.point),
        (None, Some(point)) if context.access.is_operator() => {
            format!("{}, and is not seen again", located(context, point))
        }
        (None, Some(point)) if point.checkpoint == Checkpoint::Punted => event(context, point),
        (None, _) if context.access.is_operator() => "is seen nowhere".into(),
        (None, _) => "is lost on the way".into(),
    };
    let fate = format!("the real {} {fate}", subject(last));
    let expected = parting.first_unseen().or(parting.leg.end.map(|(point, _)| point));
    let is_unanswered =
        last.end().is_none() && furthest(last).is_some_and(|it| it.checkpoint == Checkpoint::Punted);
    let (expected, advice) = match expected {
        _ if is_unanswered => {
            (String::new(), " Check that a host has the next hop's address, and is running.")
        }
        _ if !context.access.is_operator() && outcome == Outcome::Delivered => (String::new(), ""),
        _ if !context.access.is_operator() => (String::new(), " Tell the cloud's operator."),
        Some(point) => (
            format!(" The paths part before the computed {} {}.", subject(parting), located(context, point)),
            " Run `deuteron doctor`.",
        ),
        None => (" It was computed to be lost before that.".into(), " Run `deuteron doctor`."),
    };
    format!("Differs: {fate}.{expected}{advice}")
}

/// The last point at which a packet with no end was seen.
fn furthest(observation: &Observation) -> Option<Point> {
    let seen = || observation.seen.iter().map(|it| it.point);
    let on_path = observation.leg.points.iter().copied().rfind(|&point| observation.at(point).is_some());
    let unanswered = seen()
        .find(|it| it.checkpoint == Checkpoint::Punted && on_path.is_none_or(|last| last.node == it.node));
    let has_left = on_path.is_some_and(|last| last.checkpoint == Checkpoint::ToPhysnet);
    unanswered.filter(|_| !has_left).or(on_path).or(seen().next_back())
}

fn steps(context: &Context, observation: &Observation) -> Vec<LiveStep> {
    let leg = &observation.leg;
    let end = observation.end().map(|it| it.point);
    // Every frame for another node is also offered to open ports, and one for a provider network passes Transport.
    let is_side_effect = |point: Point| match point.checkpoint {
        Checkpoint::OpenPorts => true,
        Checkpoint::ToTunnel => {
            observation.at(Point { checkpoint: Checkpoint::ToPhysnet, ..point }).is_some()
        }
        _ => false,
    };
    let mut others: Vec<_> = observation.seen.iter().map(|it| it.point).collect();
    others.retain(|&it| !observation.is_as_computed() && !leg.points.contains(&it) && !is_side_effect(it));
    let is_end = |point| Some(point) == end || leg.end.is_some_and(|(own, _)| own == point);
    let shown =
        leg.points.iter().copied().chain(others).filter(|&it| context.access.is_operator() || is_end(it));
    let step = |point: Point| LiveStep {
        text: format!("it {}", event(context, point)),
        node: context.link_to(point.node.into()).filter(|_| context.access.is_operator()),
        computed: leg.points.contains(&point),
        seen: observation.at(point).is_some(),
    };
    shown.map(step).collect()
}

fn located(context: &Context, point: Point) -> String {
    let node = context.access.is_operator().then(|| format!(" on {}", context.host(point.node)));
    event(context, point) + &node.unwrap_or_default()
}

/// What happens to a packet at this point, without its subject.
fn event(context: &Context, point: Point) -> String {
    let is_operator = context.access.is_operator();
    match point.checkpoint {
        Checkpoint::Entered => "enters br-int".into(),
        Checkpoint::ToTunnel => "goes to br-tun".into(),
        Checkpoint::ToPhysnet if is_operator => "goes to the physical bridge".into(),
        Checkpoint::ToPhysnet => "is about to leave the cloud".into(),
        Checkpoint::Port => match context.port_in_slot(point.node, point.detail) {
            Some(port) if context.can_inspect(port) => format!("reaches {}", context.name(port.id)),
            _ => "reaches a port that you may not see".into(),
        },
        Checkpoint::OpenPorts => "is offered to the ports without port security".into(),
        Checkpoint::Service => "reaches the service for DHCP, DNS and metadata".into(),
        Checkpoint::Dropped => {
            match FEATURES.layout.drop_reason(point.detail as u8).filter(|_| is_operator) {
                Some(reason) => format!("is dropped as {}", reason.name),
                None => "is dropped".into(),
            }
        }
        Checkpoint::HopLimit => format!("has crossed {MAX_ROUTERS} routers"),
        Checkpoint::Punted => match Punt::from_number(point.detail as u8) {
            Some(Punt::PortUnreachable) => "reaches a router that does not serve its port".into(),
            Some(Punt::Unresolved) => "waits for its next hop to answer ARP or neighbour discovery".into(),
            _ => "goes to the controller".into(),
        },
    }
}
