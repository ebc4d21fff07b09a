//! An operator's own authority, and renewal.

use std::process::Command;

use deuteron_tests::{Lab, deuteron, run, wait_until};
use tempfile::TempDir;

/// An RSA root, and below it the authority that the servers get.
const MAKE_AUTHORITY: &str = "
    new='openssl req -x509 -nodes -days 2'
    $new -newkey rsa:2048 -keyout root.key -out root.pem -subj /CN=root
    $new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout nodes.key -out nodes.pem \
        -subj /C=FR/O=Example/CN=nodes -CA root.pem -CAkey root.key
    cat nodes.pem root.pem > chain.pem";

#[test]
fn certificates_from_an_operators_authority_are_renewed_with_no_packet_lost() {
    let folder = TempDir::new().unwrap();
    let shell = |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    shell(MAKE_AUTHORITY).succeeds();
    let serve = |certificates, key| {
        let mut command = deuteron();
        command.current_dir(&folder).env("OS_DEUTERON__NODE_CA_FILE", certificates);
        command.args(["serve", "--state-dir=.", "--listen=127.0.0.1:0", "--openflow-listen=127.0.0.1:0"]);
        run(command.env("OS_DEUTERON__NODE_CA_KEY_FILE", key))
    };
    serve("nodes.pem", "nodes.key").fails_with(&["nodes.pem", "up to the root"]);
    serve("chain.pem", "root.key").fails_with(&["chain.pem", "the key is not its own"]);

    let at = folder.path().display();
    let settings = format!(
        "[deuteron]\nnode_ca_file = {at}/chain.pem\nnode_ca_key_file = {at}/nodes.key\ncertificate_lifetime = 24\n"
    );
    let lab = Lab::up_with("--nodes 2", &settings);
    let identity = lab.dir().join("node2/keys/node.pem").display().to_string();
    shell(&format!(
        "cp {identity} first.pem; openssl verify -CAfile root.pem -untrusted nodes.pem first.pem"
    ))
    .succeeds();
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    let connections = || lab.log("node2/ovs-vswitchd.log").matches(": connected").count();
    let before = connections();

    let pings = a.ping_during(b.ip(), || {
        wait_until("the first certificate expires", || {
            shell("openssl x509 -in first.pem -noout -enddate -checkend 0").code == Some(1)
        });
        assert_eq!(connections(), before);
        // Only the renewed ones will do now, on both sides.
        lab.exec("node2", "ovs-appctl bridge/reconnect");
        wait_until("the bridges are back", || connections() == before + 3);
        lab.control("stop node2/agent");
        lab.control("start node2/agent");
    });
    pings.assert_none_lost();
    assert!(lab.log("node2/agent.log").contains("renewed this node's certificate"));
}
