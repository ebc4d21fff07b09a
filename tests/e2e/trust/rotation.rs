//! Changing the authority while the cloud runs.

use std::fs;
use std::process::Command;

use deuteron_tests::{Lab, Postgres, run, wait_until};

use super::{wait_for_authority, wait_for_log};

#[test]
fn the_authority_moves_to_files_and_back_with_no_token_and_no_packet_lost() {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 2 --servers 2 --database {}", postgres.url()));
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    let make = "openssl req -x509 -nodes -days 2 -newkey rsa:2048 -keyout own.key -out own.pem -subj /CN=own";
    run(Command::new("sh").args(["-ec", make]).current_dir(lab.dir())).succeeds();
    let give_files = |server: &str| {
        let (file, at) = (format!("{server}/server.ini"), lab.dir().display());
        let keys = format!("next_node_ca_file = {at}/own.pem\nnext_node_ca_key_file = {at}/own.key");
        fs::write(lab.dir().join(&file), format!("{}\n[deuteron]\n{keys}\n", lab.log(&file))).unwrap();
        lab.control(&format!("stop {server}"));
        lab.control(&format!("start {server}"));
    };
    let authority = |words: &str| lab.deuteron(&format!("node authority {words}"));
    let reconnect = || {
        let connections = || lab.log("node2/ovs-vswitchd.log").matches(": connected").count();
        let before = connections();
        lab.exec("node2", "ovs-appctl bridge/reconnect");
        wait_until("three bridges are back at both servers", || connections() >= before + 6);
    };
    let first_identity = lab.log("node2/keys/node.pem");

    let pings = a.ping_during(b.ip(), || {
        authority("retire").fails_with(&["No rotation"]);
        authority("rotate --to files").fails_with(&["next_node_ca_file"]);
        give_files("server1");
        lab.control("stop node2/agent");
        authority("rotate --to files").succeeds();
        authority("rotate").fails_with(&["under way"]);
        authority("retire").fails_with(&["servers lack"]);
        give_files("server2");
        wait_for_authority(&lab, "1 of 2 nodes have moved");
        wait_until("both servers are ready", || {
            !authority("").succeeds().contains("to get next_node_ca_file")
        });
        authority("retire").fails_with(&["1 of 2 nodes", "node2"]);
        lab.control("start node2/agent");
        wait_for_authority(&lab, "2 of 2 nodes have moved");
        reconnect();

        lab.control("stop node2/agent");
        authority("retire").succeeds();
        wait_for_authority(&lab, "1 of 2 nodes trust the current");
        lab.control("start node2/agent");
        wait_for_authority(&lab, "2 of 2 nodes trust the current");
        assert_eq!(lab.log("node2/keys/authority.pem"), lab.log("own.pem"));

        authority("rotate --to built-in").succeeds();
        wait_for_authority(&lab, "2 of 2 nodes have moved");
        authority("retire").succeeds();
        wait_for_authority(&lab, "2 of 2 nodes trust the current");
        assert_eq!(lab.log("node2/keys/authority.pem").matches("BEGIN").count(), 1);
        reconnect();
    });
    pings.assert_none_lost();

    // The right key with the first authority's certificate is not enough.
    fs::write(lab.dir().join("node2/keys/node.pem"), first_identity).unwrap();
    lab.exec("node2", "ovs-appctl bridge/reconnect");
    for server in ["server1", "server2"] {
        wait_for_log(&lab, &format!("{server}/server.log"), "UnknownIssuer");
    }
}
