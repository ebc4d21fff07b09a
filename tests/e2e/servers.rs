//! Three servers on one PostgreSQL: they divide the nodes, and take over from each other.

use deuteron_tests::cluster::{apis, holder_of, holders};
use deuteron_tests::{Api, Lab, Postgres, json, wait_for};
use reqwest::Method;

fn up(nodes: usize) -> (Lab, Postgres, Vec<Api>) {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes {nodes} --servers 3 --database {}", postgres.url()));
    let apis = apis(&lab);
    (lab, postgres, apis)
}

#[test]
fn replacing_servers_and_agents_one_by_one_loses_no_packet_and_changes_no_flow() {
    let (lab, _postgres, apis) = up(2);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    lab.settle();
    let flows = lab.all_flows();
    let pings = a.ping_during(b.ip(), || {
        for (index, verb) in ["kill", "stop", "kill"].into_iter().enumerate() {
            lab.control(&format!("{verb} server{}", index + 1));
            let survivor = &apis[(index + 1) % 3];
            wait_for(|| holders(survivor).values().filter(|&url| *url != apis[index].url).count(), 2);
            lab.control("lease a --renew");
            lab.deuteron(&format!("ofctl diff --url {}", survivor.url)).succeeds();
            lab.control(&format!("start server{}", index + 1));
        }
        for node in ["node1", "node2"] {
            lab.control(&format!("kill {node}/agent"));
            lab.control(&format!("start {node}/agent"));
        }
    });
    pings.assert_none_lost();
    assert_eq!(lab.all_flows(), flows);

    // The agents were told of the first server alone.
    lab.control("kill server1");
    lab.control("kill server2");
    let port = apis[2].port(&network, json!({}));
    lab.control(&format!("boot c --node node2 --port {}", port.id()));
    lab.host("c").wait_to_reach(a.ip());
}

#[test]
fn any_server_answers_operator_commands_about_any_node() {
    let (lab, _postgres, apis) = up(1);
    let holder = holder_of("node1", &apis);
    let [one, other] = [1, 2].map(|step| &apis[(holder + step) % 3].url);
    let run = |url: &str, command: &str| lab.deuteron(&format!("{command} --url {url}")).succeeds();
    let has_flow = || lab.ovs_ofctl("node1", "dump-flows br-int table=200").contains("drop");

    run(one, "ofctl add-flow node1 br-int table=200,actions=drop");
    assert!(has_flow());
    assert!(run(other, "ofctl overrides").contains("table=200"));
    assert!(run(other, "ofctl dump-flows node1 br-int").contains("table=200"));
    run(other, "ofctl diff");
    assert_eq!(run(other, "doctor"), "Nothing is wrong.\n");
    run(other, "ofctl clear-overrides");
    wait_for(has_flow, false);

    lab.ovs_ofctl("node1", "add-flow br-int table=200,actions=drop");
    run(one, "ofctl resync");
    assert!(!has_flow());
    assert!(run(other, "ofctl repairs").contains("table=200"));
}

#[test]
fn a_server_that_has_lost_its_nodes_cannot_program_them() {
    let (lab, _postgres, apis) = up(1);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let stale = holder_of("node1", &apis);
    let other = &apis[(stale + 1) % 3];
    lab.control(&format!("freeze server{}", stale + 1));
    let port = other.port(&network, json!({"binding:host_id": "node1"}));
    let plug = format!("type=internal external_ids:iface-id={}", port.id());
    lab.exec("node1", &format!("ovs-vsctl add-port br-int tap -- set interface tap {plug}"));
    other.wait_for_status(&port, "ACTIVE");

    lab.control(&format!("start server{}", stale + 1));
    assert_eq!(holder_of("node1", &apis), stale, "it gets its share back");
    assert_eq!(apis[stale].show(&port)["status"], "ACTIVE");
    lab.settle();
}

#[test]
fn without_the_database_guests_keep_their_traffic_and_leases() {
    let (lab, postgres, apis) = up(2);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    postgres.crash();
    for api in &apis {
        let (status, _) = api.request(Method::POST, "/v2.0/networks", Some(json!({"network": {}})));
        assert_eq!(status, 503);
    }
    lab.control("lease a --renew");
    lab.control("lease b --renew");
    a.wait_to_reach(b.ip());
    lab.deuteron("ofctl diff").succeeds();
    postgres.start();
    lab.guest("c", "node1", &network).wait_to_reach(b.ip());
}
