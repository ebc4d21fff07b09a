//! The real `openstack` client manages every resource, with no Keystone.

mod features;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use deuteron_tests::{Lab, Outcome, Value, deuteron_path, json, run};

fn program() -> PathBuf {
    let build_dir = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    let program = build_dir.join("openstack/bin/openstack");
    assert!(program.exists(), "{} is missing: run scripts/install-openstack-client", program.display());
    program
}

fn aimed_at(lab: &Lab, program: impl AsRef<OsStr>) -> Command {
    // With no other variables, the client cannot find a cloud of the user's.
    let mut command = Command::new(program);
    command.env_clear().env("HOME", lab.dir()).current_dir(lab.dir());
    command.env("OS_AUTH_TYPE", "none").env("OS_ENDPOINT", &lab.api.url);
    command
}

/// In a shell that finds `openstack` and `deuteron`, and no other program.
pub fn run_script(lab: &Lab, script: &str) -> Outcome {
    run_script_as(lab, &[], script)
}

/// The same, signed in to Keystone by these variables, if there are any.
pub fn run_script_as(lab: &Lab, variables: &[(&str, String)], script: &str) -> Outcome {
    let folders = [program(), deuteron_path()].map(|program| program.parent().unwrap().to_owned());
    let mut shell = aimed_at(lab, "/bin/sh");
    shell.env("PATH", std::env::join_paths(folders).unwrap()).env("DEUTERON_URL", &lab.api.url);
    if !variables.is_empty() {
        shell.env_remove("OS_AUTH_TYPE").env_remove("OS_ENDPOINT").envs(variables.iter().cloned());
    }
    run(shell.args(["-ec", script]))
}

struct Client(Lab);

impl Client {
    fn run(&self, words: &str) -> Outcome {
        run(aimed_at(&self.0, program()).args(words.split_whitespace()))
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} -f json")).succeeds().parse().unwrap()
    }

    /// Creates, lists, changes and shows `name`. Returns it as shown.
    #[track_caller]
    fn manage(&self, noun: &str, name: &str, creation: &str, change: &str) -> Value {
        let created = self.json(&format!("{noun} create {creation} {name}"));
        let listed = self.json(&format!("{noun} list"));
        let row = listed.as_array().unwrap().iter().find(|row| row["ID"] == created["id"]);
        assert_eq!(row.map(|row| &row["Name"]), Some(&json!(name)));
        self.run(&format!("{noun} set --description changed --tag blue {change} {name}")).succeeds();
        let shown = self.json(&format!("{noun} show {name}"));
        assert_eq!(shown["id"], created["id"]);
        assert_eq!((&shown["description"], &shown["tags"]), (&json!("changed"), &json!(["blue"])));
        shown
    }
}

#[test]
fn networks_subnet_pools_subnets_and_ports() {
    let client = Client(Lab::up("--nodes 1"));
    let network = client.manage("network", "net", "--provider-network-type geneve", "--mtu 1400");
    assert_eq!((&network["provider:network_type"], &network["mtu"]), (&json!("geneve"), &json!(1400)));

    let creation = "--pool-prefix 10.0.0.0/16 --default-prefix-length 24";
    let pool = client.manage("subnet pool", "pool", creation, "--pool-prefix 10.8.0.0/16");
    assert_eq!(pool["prefixes"], json!(["10.0.0.0/16", "10.8.0.0/16"]));

    let subnet =
        client.manage("subnet", "sub", "--network net --subnet-pool pool", "--dns-nameserver 192.0.2.53");
    assert_eq!(
        (&subnet["cidr"], &subnet["dns_nameservers"]),
        (&json!("10.0.0.0/24"), &json!(["192.0.2.53"]))
    );

    let creation = "--network net --fixed-ip subnet=sub,ip-address=10.0.0.7";
    let port = client.manage("port", "vif", creation, "--host node1");
    assert_eq!(port["fixed_ips"], json!([{"subnet_id": subnet["id"], "ip_address": "10.0.0.7"}]));
    assert_eq!(port["binding_vif_type"], "ovs");

    client.run("network delete net").exits(1);
    client.run("port delete vif").succeeds();
    assert!(client.0.api.list("port").iter().all(|port| port["device_owner"] == "network:dhcp"));
    for (words, kind) in [
        ("subnet delete sub", "subnet"),
        ("subnet pool delete pool", "subnetpool"),
        ("network delete net", "network"),
    ] {
        client.run(words).succeeds();
        assert!(client.0.api.list(kind).is_empty(), "{words}");
    }
}

#[test]
fn agents() {
    let client = Client(Lab::up("--nodes 1"));
    let listed = client.json("network agent list --agent-type open-vswitch");
    assert_eq!((&listed[0]["Host"], &listed[0]["Alive"]), (&json!("node1"), &json!(true)));
    let id = listed[0]["ID"].as_str().unwrap();

    client.run(&format!("network agent set --description changed --disable {id}")).succeeds();
    let shown = client.json(&format!("network agent show {id}"));
    assert_eq!((&shown["description"], &shown["admin_state_up"]), (&json!("changed"), &json!(false)));

    client.0.control("stop node1");
    client.run(&format!("network agent delete {id}")).succeeds();
    assert!(client.0.api.list("agent").iter().all(|agent| agent.id() != id));
}
