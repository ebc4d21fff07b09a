//! What a project may learn.

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Lab, Record, Value, json};

use super::{kinds, says};

const MEMBER: (&str, &str) = ("ours", "member");

fn post(lab: &Lab, (project, roles): (&str, &str), path: &str, body: Value) -> (u16, Value) {
    let request =
        deuteron_lab::plain_http().build().unwrap().post(format!("{}/deuteron/v1/{path}", lab.api.url));
    let response =
        request.header("X-Project-Id", project).header("X-Roles", roles).json(&body).send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

#[test]
fn a_tenant_learns_nothing_of_hosts_flows_or_other_projects() {
    let site = Site::on(Lab::up_with("--nodes 2", "[deuteron]\ndrift_grace_seconds = 3600"), json!({}));
    let (ours, theirs) = (site.api.in_project("ours"), site.api.in_project("theirs"));
    let router = ours.create("router", json!({"external_gateway_info": {"network_id": site.external.id()}}));
    let (own, shared) = (ours.network("vxlan", "10.1.0.0/24"), theirs.network("vxlan", "10.2.0.0/24"));
    theirs.update(&shared, json!({"shared": true}));
    site.interface(&router, "add", json!({"subnet_id": ours.show(&own)["subnets"][0]}));
    let closed = ours.create("security_group", json!({"name": "closed"}));
    let secret = theirs.create("security_group", json!({"name": "secret-group"}));
    let boot = |node, port: Record| site.boot(port.text("name"), node, &port);
    let a = boot("node1", ours.port(&own, json!({"name": "a"})));
    boot("node2", ours.port(&own, json!({"name": "b", "security_groups": [closed.id()]})));
    boot("node1", ours.port(&shared, json!({"name": "visitor"})));
    let shut =
        boot("node2", theirs.port(&shared, json!({"name": "secret1", "security_groups": [secret.id()]})));
    let open = boot("node1", theirs.port(&shared, json!({"name": "secret2"})));
    ours.create("floatingip", json!({"floating_network_id": site.external.id(), "port_id": a.port.id()}));
    site.settle();

    let ask = |status: u16, from: &str, to: &str| {
        let (actual, answer) = post(&site, MEMBER, "trace", json!({"from": from, "to": to}));
        let text = answer.to_string();
        println!("{from} {to}: {text}");
        assert_eq!(actual, status);
        let secrets = [
            "node1",
            "node2",
            "br-",
            "physnet",
            "VXLAN",
            "table",
            "secret-group",
            secret.id(),
            open.port.id(),
        ];
        secrets.iter().for_each(|word| assert!(!text.contains(word), "{word} is in {text}"));
        answer
    };
    assert_eq!(kinds(&ask(200, "b", "a")["request"]), "send resolve security security deliver");
    says(&ask(200, "a", "b")["drop"]["commands"][0].to_string(), &["rule create --ingress", " closed"]);
    let internet = INTERNET.to_string();
    for (from, to, outcome) in [("b", &*internet, "unknown"), (&internet, "a", "delivered")] {
        let answer = ask(200, from, to);
        assert!(answer["delivered"] == true && kinds(&answer["reply"]).contains("nat"));
        assert_eq!(answer["outcome"], outcome);
    }
    for (from, to) in [("b", "203.0.113.200"), ("visitor", "10.2.0.250")] {
        let answer = ask(200, from, to);
        assert!(answer["delivered"] == false && answer["outcome"] == "unknown");
        assert!(kinds(&answer["request"]).ends_with("leave") && answer["reply"] == json!([]));
    }

    // A port that refuses, one that admits, and an address that nobody has all look the same.
    let stories = [shut.ip(), open.ip(), [10, 2, 0, 250].into()].map(|address| {
        ask(200, "visitor", &address.to_string()).to_string().replace(&address.to_string(), "IT")
    });
    assert!(stories.iter().all(|story| *story == stories[0]), "{stories:#?}");
    says(&stories[0], &["leaves your project"]);
    for name in ["secret1", shut.port.id()] {
        for answer in [ask(404, name, "a"), ask(404, "a", name)] {
            assert!(!answer.to_string().contains("port secret"), "{answer}");
        }
    }
    // A network's owner can read a visitor's port, and not its groups.
    let as_owner = |from, to| post(&site, ("theirs", "member"), "trace", json!({"from": from, "to": to}));
    assert_eq!(as_owner("visitor", "secret2").0, 403);
    says(&as_owner("secret2", "visitor").1.to_string(), &["leaves your project"]);

    site.ovs_ofctl("node1", "add-flow br-int table=70,priority=999,icmp,actions=drop");
    assert_eq!(ask(200, "b", "a")["drop"]["cause"], "unexplained");
    site.control("kill node2/ovs");
    ask(503, "b", "a");

    assert_eq!(post(&site, MEMBER, "trace", json!({"from": "a", "to": "b", "flows": true})).0, 403);
    assert_eq!(post(&site, MEMBER, "trace/frames", json!({"frames": []})).0, 403);
    assert_eq!(post(&site, ("ours", "nobody"), "trace", json!({"from": "a", "to": "b"})).0, 403);
    for body in [json!({"from": "a"}), json!({"from": "a", "to": "b", "protocol": "tcp"}), json!([])] {
        assert_eq!(post(&site, MEMBER, "trace", body).0, 400);
    }
}

#[test]
fn no_router_is_suggested_that_the_policy_would_leave_without_its_subnet() {
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy.yaml");
    std::fs::write(&policy, "add_router_interface: rule:admin_only").unwrap();
    let lab = Lab::up_with("--nodes 1", &format!("[oslo_policy]\npolicy_file = {}", policy.display()));
    let ours = lab.api.in_project("ours");
    lab.boot("a", "node1", &ours.port(&ours.network("vxlan", "10.1.0.0/24"), json!({"name": "a"})));
    let ask = |caller| post(&lab, caller, "trace", json!({"from": "a", "to": INTERNET})).1["drop"].take();
    says(&ask(("ours", "admin"))["commands"].to_string(), &["router create", "router add subnet"]);
    let report = ask(MEMBER);
    assert!(report["cause"] == "no_router" && report["commands"] == json!([]), "{report}");
}
