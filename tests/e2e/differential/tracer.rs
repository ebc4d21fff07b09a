//! Asks `trace` about the packets that went through the real switches.

use deuteron_tests::frame::{mac_text, parse_mac};
use deuteron_tests::{Value, json};
use reqwest::Method;

use super::cloud::{Direction, EXPERIMENTAL, Flow, Host, Transport};
use super::deployment::Deployment;
use super::model::DropReason;
use super::prober::{Probe, Prober};

/// Keeps the trace's connections from one batch to the next, as the switches keep theirs.
#[derive(Default)]
pub struct Tracer {
    connections: Vec<Value>,
}

impl Tracer {
    /// Describes each probe that was heard otherwise than the trace says, or whose cause it gets wrong.
    pub fn check(&mut self, deployment: &Deployment, prober: &Prober, probes: &[Probe]) -> Vec<String> {
        let frame = |Probe { packet, .. }: &Probe| {
            let (from, to) = prober.macs(&deployment.cloud, *packet);
            json!({
                "at": place(deployment, packet.sender()),
                "source_mac": mac_text(from),
                "destination_mac": mac_text(to),
                "headers": headers(packet.flow),
            })
        };
        let batch =
            json!({"frames": probes.iter().map(frame).collect::<Value>(), "connections": self.connections});
        let (status, answer) =
            deployment.lab.api.request(Method::POST, "/deuteron/v1/trace/frames", Some(batch));
        assert_eq!(status, 200, "{answer}");
        self.connections = answer["connections"].as_array().unwrap().clone();
        let outcomes = answer["outcomes"].as_array().unwrap();
        assert_eq!(outcomes.len(), probes.len());

        let is_heard = |copy: &&Value| {
            let is_for_outside =
                parse_mac(copy["destination_mac"].as_str().unwrap()) == prober.endpoints.outside_mac;
            copy["at"].get("port").is_some() || is_for_outside
        };
        let agrees = |probe: &Probe, outcome: &Value| {
            let copies = outcome["copies"].as_array().unwrap().iter().filter(is_heard);
            let traced = sorted(copies.map(|copy| json!([copy["at"], copy["headers"]])));
            let heard = sorted(
                probe.heard.iter().map(|&(host, flow)| json!([place(deployment, host), headers(flow)])),
            );
            let cause = probe.verdict.delivery.as_ref().err().copied().map(cause);
            traced == heard && outcome["cause"].as_str() == cause
        };
        let describe = |(Probe { packet, verdict, heard }, outcome): (&Probe, &Value)| {
            format!("{packet:?}\n  model:  {:?}\n  switch: {heard:?}\n  trace:  {outcome}", verdict.delivery)
        };
        probes.iter().zip(outcomes).filter(|(probe, outcome)| !agrees(probe, outcome)).map(describe).collect()
    }
}

/// The one cause that the trace must give.
fn cause(reason: DropReason) -> &'static str {
    match reason {
        DropReason::Spoofed => "forged_source",
        DropReason::NoRule(Direction::Ingress) => "no_ingress_rule",
        DropReason::NoRule(Direction::Egress) => "no_egress_rule",
        DropReason::Invalid => "invalid_connection",
        DropReason::RouterDown => "router_disabled",
        DropReason::NoRoute => "no_route",
        DropReason::HiddenBySnat => "behind_snat",
        // `deuteron trace` itself sends no such frame, because nobody answers its ARP request with that MAC.
        DropReason::UnknownMac => "unexplained",
        DropReason::Feature(cause) => cause,
        DropReason::Unspecified => unreachable!("such a packet is not sent"),
    }
}

fn sorted(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.collect();
    values.sort_by_cached_key(|value| value[0].to_string());
    values
}

fn place(deployment: &Deployment, host: Host) -> Value {
    match host {
        Host::Port(port) => json!({"port": deployment.ports[port].id()}),
        Host::Outside => json!({"wire": deployment.external.id()}),
    }
}

fn headers(Flow { source, destination, transport }: Flow) -> Value {
    let transport = match transport {
        Transport::Tcp { from, to, ack } => json!({"tcp": {"from": from, "to": to, "ack": ack}}),
        Transport::Udp { from, to } => json!({"udp": {"from": from, "to": to}}),
        Transport::Icmp { kind, id } => json!({"icmp": {"kind": kind, "id": id}}),
        Transport::Experimental => json!({"other": {"protocol": EXPERIMENTAL}}),
    };
    json!({"source": source, "destination": destination, "transport": transport})
}
