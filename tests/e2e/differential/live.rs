//! Runs live traces between the ends of the random packets. Each must take the path that it computes.

use deuteron_tests::{Value, json};
use reqwest::Method;

use super::cloud::{Host, Transport};
use super::deployment::Deployment;
use super::prober::Probe;

/// Describes each of `count` live traces that parts from its computed one.
pub fn check(deployment: &Deployment, probes: &[Probe], count: usize) -> Vec<String> {
    let request = |Probe { packet, .. }: &Probe| {
        let (flow, sender) = (packet.flow, packet.sender());
        let (protocol, port) = match flow.transport {
            Transport::Tcp { to, .. } => ("tcp", Some(to)),
            Transport::Udp { to, .. } => ("udp", Some(to)),
            _ => ("icmp", None),
        };
        let (from, source) = match sender {
            Host::Port(port) => (deployment.ports[port].id().to_owned(), Some(flow.source)),
            Host::Outside => (flow.source.to_string(), None),
        };
        json!({"from": from, "to": flow.destination, "protocol": protocol, "port": port, "source": source})
    };
    let mut answers = Vec::new();
    // Most random packets are dropped, so half of these are picked from those that are not.
    for is_delivered in [true, false] {
        let alike = probes.iter().filter(|probe| probe.verdict.delivery.is_ok() == is_delivered);
        let traced = alike.map(request).filter_map(|request| {
            let path = "/deuteron/v1/trace/live";
            let (status, answer) = deployment.lab.api.request(Method::POST, path, Some(request.clone()));
            // The ends may be one port, or an address that several ports have.
            assert!([200, 400, 409, 429].contains(&status), "{request}: {answer}");
            (status == 200 && answer["live"]["comparison"] != "not_sent").then_some((request, answer))
        });
        answers.extend(traced.take(count / 2));
    }
    assert!(!answers.is_empty(), "no live trace was sent");
    // The computed trace has to assume that some host on a provider network has an address that no port has.
    let is_for_nobody = |answer: &Value| {
        answer["outcome"] != "delivered"
            && answer["live"]["summary"].to_string().contains("waits for its next hop")
    };
    let parted = answers.iter().filter(|(_, it)| it["live"]["comparison"] == "differs" && !is_for_nobody(it));
    parted
        .map(|(request, answer)| {
            format!("{request}\n  trace: {}\n  live:  {}", answer["summary"], answer["live"])
        })
        .collect()
}
