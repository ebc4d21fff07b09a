//! What must hold of every request, whoever makes it. A further check is one more entry in [`ALL`].

use deuteron_tests::Value;
use reqwest::Method;

use super::callers::{Caller, Role};
use super::stage::{Request, Stage};

/// One caller's view of one request.
pub struct Observation<'a> {
    pub stage: &'a Stage<'a>,
    pub request: &'a Request,
    pub caller: &'a Caller,
    /// The computed trace that this caller gets.
    pub trace: &'a Value,
    pub admins_trace: &'a Value,
    /// The host that answered the real packet. A ping's answer names none, and gives an empty name.
    pub answerer: Option<&'a str>,
}

/// Each returns what is wrong. They are run again until all agree, since the cloud may still be changing.
pub const ALL: &[fn(&Observation) -> Option<String>] = &[
    agrees_with_the_packet,
    names_the_receiver,
    agrees_with_the_admin,
    hides_the_cloud,
    has_only_real_commands,
    the_live_trace_agrees,
];

/// In the lab, whatever the cloud hands a packet over to does answer.
fn agrees_with_the_packet(Observation { trace, answerer, .. }: &Observation) -> Option<String> {
    let claim = match (trace["outcome"].as_str().unwrap(), trace["delivered"].as_bool().unwrap()) {
        ("delivered" | "unknown", true) => Some(true),
        ("dropped", false) => Some(false),
        ("unknown", false) => None,
        other => return Some(format!("the outcome and `delivered` contradict each other: {other:?}")),
    };
    let is_headed_so =
        trace["summary"].as_str().unwrap().starts_with("Delivered") == (trace["outcome"] == "delivered");
    (!is_headed_so || claim.is_some_and(|it| it != answerer.is_some()))
        .then(|| format!("the real packet was answered by {answerer:?}"))
}

fn names_the_receiver(Observation { stage, trace, answerer, .. }: &Observation) -> Option<String> {
    let port = stage.port_of((*answerer)?).filter(|_| trace["outcome"] == "delivered")?;
    (trace["reached"][0]["id"] != port).then(|| format!("the real packet reached port {port}"))
}

/// A tenant may know less than an admin, and never anything else.
fn agrees_with_the_admin(Observation { trace, admins_trace, .. }: &Observation) -> Option<String> {
    let knows_less = trace["outcome"] == "unknown" && trace["delivered"] == false;
    let is_same_cause =
        [&admins_trace["drop"]["cause"], &"unexplained".into()].contains(&&trace["drop"]["cause"]);
    let is_same = trace["outcome"] == admins_trace["outcome"] && is_same_cause;
    (!knows_less && !is_same).then(|| format!("an admin is told: {}", admins_trace["summary"]))
}

fn hides_the_cloud(Observation { caller, trace, .. }: &Observation) -> Option<String> {
    let text = trace.to_string();
    let secrets = ["node1", "node2", "node3", "br-", "physnet", "VXLAN", "deuteron ", "secret"];
    let told = secrets.into_iter().find(|word| caller.role != Role::Admin && text.contains(word))?;
    Some(format!("a tenant is told of {told:?}"))
}

/// A reader gets none, and whoever gets none where an admin does is told whom to ask.
fn has_only_real_commands(
    Observation { caller, trace, admins_trace, request, .. }: &Observation,
) -> Option<String> {
    let has_commands = |trace: &Value| trace["drop"]["commands"].as_array().is_some_and(|it| !it.is_empty());
    let advice = trace["drop"]["advice"].as_str()?.to_lowercase();
    if caller.role == Role::Reader && has_commands(trace) {
        return Some(format!("a reader is given commands for {request}"));
    }
    let is_left_alone = has_commands(admins_trace) && !has_commands(trace) && !advice.contains("ask ");
    (is_left_alone || advice.contains("openstack ")).then(|| "the advice is of no use to this caller".into())
}

/// Only where the computed trace is in doubt may the live one differ, and it then has the real packet's answer.
fn the_live_trace_agrees(
    seen @ Observation { caller, request, trace, answerer, .. }: &Observation,
) -> Option<String> {
    let (status, answer) = caller.api.request(Method::POST, "/deuteron/v1/trace/live", Some(request.body()));
    if caller.role == Role::Reader || status != 200 {
        return ((caller.role, status) != (Role::Reader, 403))
            .then(|| format!("a live trace gets {status}: {answer}"));
    }
    let live = &answer["live"];
    let is_in_doubt = trace["outcome"] == "unknown" && trace["delivered"] == false;
    let fits_the_computed = match live["comparison"].as_str().unwrap() {
        "same" => live["outcome"] == trace["outcome"],
        "not_sent" => live["outcome"] == trace["outcome"] && trace["delivered"] == false,
        _ => is_in_doubt,
    };
    let fits_the_packet = live["outcome"] != if answerer.is_some() { "dropped" } else { "delivered" };
    let complaint = (!fits_the_computed || !fits_the_packet).then(|| format!("the live trace is {live}"));
    complaint.or_else(|| hides_the_cloud(&Observation { trace: &answer, ..*seen }))
}
