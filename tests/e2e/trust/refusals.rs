//! A node speaks only for itself.

use std::process::Command;

use deuteron_tests::{Lab, Running, run};
use tempfile::TempDir;

use super::{agent, wait_for_log};

const SERVER_LOG: &str = "server1/server.log";

#[test]
fn neither_agent_nor_switch_can_take_another_nodes_place() {
    let (lab, folder) = (Lab::up("--nodes 2"), TempDir::new().unwrap());
    let (folder, keys) = (folder.path(), lab.dir().join("node2/keys"));
    let connections = || lab.log("node1/ovs-vswitchd.log").matches(": connected").count();
    let before = connections();
    lab.control("stop node2/agent");
    let log = folder.join("log");
    Running::start(&mut agent(&lab, "node2", &lab.api.url, "node1", &keys), &log)
        .wait_to_say("the certificate of node2 cannot speak for node1");
    Running::start(&mut agent(&lab, "node2", &lab.api.url, "node2", &folder.join("none")), &log)
        .wait_to_say("node2 needs a certificate");

    // A bridge of node2 with the datapath id of one of node1's.
    let id = lab.exec("node1", "ovs-vsctl get bridge br-int datapath_id");
    let datapath = lab.parts.datapath().ovs_name();
    let settings =
        format!("datapath_type={datapath} fail_mode=secure other_config:datapath-id={}", id.trim());
    lab.exec("node2", &format!("ovs-vsctl add-br br-twin -- set bridge br-twin {settings}"));
    let point_at = |target: String| lab.exec("node2", &format!("ovs-vsctl set-controller br-twin {target}"));
    let node_port = format!("127.0.0.1:{}", lab.parts.servers()[0].openflow_port);
    point_at(format!("ssl:{node_port}"));
    wait_for_log(&lab, SERVER_LOG, "it is refused: the certificate of node2 cannot speak for node1");
    point_at(format!("tcp:{node_port}"));
    wait_for_log(&lab, SERVER_LOG, "it is refused: node1 needs a certificate");

    // The switch checks no name, so only its purpose keeps a node's certificate from being a controller's.
    let mut controller = lab.parts.command("node2", "openssl").unwrap();
    controller.args(["s_server", "-www", "-accept", "127.0.0.1:6654", "-cert"]).arg(keys.join("node.pem"));
    let _controller = Running::start(&mut controller, &log);
    point_at("ssl:127.0.0.1:6654".into());
    wait_for_log(&lab, "node2/ovs-vswitchd.log", "certificate verify failed");

    let mut anonymous = Command::new("openssl");
    drop(run(anonymous.args(["s_client", "-connect", &node_port])));
    wait_for_log(&lab, SERVER_LOG, "a switch must show a node's certificate");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/make-certificates");
    run(Command::new(script).arg(folder)).succeeds();
    let files = [folder.join("client.key"), folder.join("client.pem"), keys.join("authority.pem")];
    let files = files.map(|file| file.display().to_string()).join(" ");
    lab.exec("node2", &format!("ovs-vsctl set-ssl {files}"));
    point_at(format!("ssl:{node_port}"));
    wait_for_log(&lab, SERVER_LOG, "UnknownIssuer");

    lab.deuteron("ofctl diff node1").succeeds();
    assert!(before > 0 && connections() == before, "node1's switch had to connect again");
}
