//! A request's id leads through the log to the flows that it caused.

use std::process::Command;

use deuteron_tests::{Lab, Value, json, run, wait_until};
use reqwest::Method;

use super::with_frozen_switch;

const MANUAL: &str = include_str!("../../../docs/operators/operations.md");

/// Returns the request's id, and the body of its answer.
fn request(lab: &Lab, method: Method, path: &str, body: Value) -> (String, Value) {
    let client = deuteron_lab::plain_http().build().unwrap();
    let answer = client.request(method, format!("{}/v2.0/{path}", lab.api.url)).json(&body).send().unwrap();
    let id = answer.headers()["x-openstack-request-id"].to_str().unwrap().to_owned();
    (id, answer.error_for_status().unwrap().json().unwrap_or_default())
}

/// The lines that the manual's own recipe picks, which fails unless every line is JSON.
fn follow(lab: &Lab, id: &str) -> Vec<Value> {
    let recipe = MANUAL.split_once("--arg id \"$request\" '").unwrap().1.split_once('\'').unwrap().0;
    let (log, copy) = (lab.log("server1/server.log"), lab.dir().join("whole-lines"));
    std::fs::write(&copy, log.rsplit_once('\n').unwrap().0).unwrap();
    let lines = run(Command::new("jq").args(["-sc", "--arg", "id", id, recipe]).arg(copy)).succeeds();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn wait_for_flow(lab: &Lab, id: &str, change: &str, record: &str) -> Vec<Value> {
    let is_wanted = |line: &Value| line["message"] == change && line["record"] == record;
    wait_until(&format!("{id} leads to {record}"), || follow(lab, id).iter().any(is_wanted));
    follow(lab, id)
}

#[test]
fn a_request_id_leads_to_its_flows_though_revisions_are_skipped() {
    let lab = Lab::up_with("--nodes 2", "[DEFAULT]\nuse_json = true\ndebug = true");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.guest("a", "node1", &network);
    let (idle, _) = request(&lab, Method::POST, "networks", json!({"network": {}}));
    lab.settle();

    let add_rule = |port: u16| {
        let rule = json!({
            "security_group_id": lab.api.open_group().id(), "direction": "ingress",
            "protocol": "tcp", "port_range_min": port, "port_range_max": port,
        });
        let (id, body) =
            request(&lab, Method::POST, "security-group-rules", json!({"security_group_rule": rule}));
        (id, body["security_group_rule"]["id"].as_str().unwrap().to_owned())
    };
    // The first keeps the session waiting, so that the others go in one bundle.
    let [_, _, (id, rule), _] = with_frozen_switch(&lab, || [4001, 4002, 4003, 4004].map(add_rule));
    let record = format!("security_group_rule {rule}");
    let lines = wait_for_flow(&lab, &id, "added", &record);
    let of_kind = |message: &str| lines.iter().filter(|line| line["message"] == message).collect::<Vec<_>>();

    let commit = of_kind("committed").into_iter().find(|line| line["record"] == record).unwrap();
    assert_eq!((&commit["request_id"], &commit["change"]), (&json!(id), &json!("created")));
    let [bundle] = of_kind("installed")[..] else { panic!("{lines:#?}") };
    assert_eq!((&bundle["node"], &bundle["bridge"]), (&json!("node1"), &json!("br-int")));
    assert!(bundle["first_revision"].as_i64() < commit["revision"].as_i64(), "{lines:#?}");
    assert!(commit["revision"].as_i64() < bundle["revision"].as_i64(), "{lines:#?}");
    let held = lab.flows("node1");
    for line in of_kind("added").into_iter().filter(|line| line["record"] == record) {
        let flow = line["flow"].as_str().unwrap();
        // The rules share one flow for later fragments, which any of them may own.
        let is_its_own = flow.contains("4003") || flow.contains("nw_frag=later");
        assert!(is_its_own && held["br-int"].contains(&flow.into()), "{flow}\n{held:#?}");
    }

    let (deletion, _) = request(&lab, Method::DELETE, &format!("security-group-rules/{rule}"), json!({}));
    wait_for_flow(&lab, &deletion, "removed", &record);
    let harmless = follow(&lab, &idle);
    assert!(
        !harmless.is_empty() && harmless.iter().all(|line| line["message"] == "committed"),
        "{harmless:#?}"
    );
    assert!(
        lab.log("node1/agent.log").lines().next().unwrap().parse::<Value>().unwrap()["level"].is_string()
    );
}
