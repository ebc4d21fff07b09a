//! The lab itself: what it refuses, and that it keeps to its own things.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use deuteron_tests::{FreePort, Lab, TIMEOUT, deuteron, deuteron_path, json, run};

/// The command lines of the processes that name `dir`.
fn processes_using(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let lines = entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.contains(dir.to_str().unwrap())).collect()
}

fn files_in(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn impossible_labs_are_refused_before_anything_is_made() {
    let dir = tempfile::tempdir().unwrap();
    let port = FreePort::take();
    let up = |arguments: &str| {
        let mut command = deuteron();
        command.args(["lab", "up", "--port", &port.number.to_string()]).args(arguments.split_whitespace());
        command.env("DEUTERON_LAB", dir.path().join("lab"));
        command
    };
    run(&mut up("--nodes 0")).fails_with(&["--nodes"]);
    run(&mut up("--nodes 2 --compute-only 3")).fails_with(&["--compute-only"]);
    run(&mut up("--physnets 0")).fails_with(&["--physnets"]);
    run(&mut up("--servers 2")).fails_with(&["--servers"]);
    run(&mut up("--config-file absent.ini")).fails_with(&["absent.ini"]);
    run(up("--dir").arg(dir.path().join("long".repeat(30)))).fails_with(&["too long"]);
    run(up("").env("PATH", dir.path())).fails_with(&["ovs-vsctl", "openvswitch-switch"]);
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).unwrap();
    run(&mut up("")).fails_with(&[&port.number.to_string(), "--port"]);
    assert_eq!(files_in(dir.path()), [""; 0]);
}

#[test]
fn a_lab_that_fails_to_start_says_why_and_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join("bad.ini");
    fs::write(&config, "[ml2_type_vxlan]\nvni_ranges = many\n").unwrap();
    let port = FreePort::take();

    // With a list of namespaces to itself, the test can see what is left there.
    let script = r#"mkdir -p /run/netns && mount -n -t tmpfs none /run/netns && "$@"; code=$?; ls /run/netns; exit $code"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(deuteron_path());
    command
        .args(["lab", "up", "--nodes", "2", "--port", &port.number.to_string(), "--config-file"])
        .arg(&config);
    let namespaces = run(command.env("DEUTERON_LAB", dir.path())).fails_with(&["bad.ini", "vni_ranges"]);
    assert_eq!(namespaces, "");
    assert_eq!(files_in(dir.path()), ["bad.ini"]);
    assert_eq!(processes_using(dir.path()), [""; 0]);
}

#[test]
fn labs_leave_each_other_and_the_machine_alone() {
    let machine = || {
        let interfaces = nix::ifaddrs::getifaddrs().unwrap().map(|interface| interface.interface_name);
        let switch =
            fs::read_dir("/run/openvswitch").into_iter().flatten().map(|entry| entry.unwrap().path());
        (interfaces.collect::<BTreeSet<_>>(), switch.collect::<BTreeSet<_>>())
    };
    let before = machine();
    let [(first, _), (second, [a, b])] = [(); 2].map(|()| {
        let lab = Lab::up("--nodes 2");
        let (_, guests) = crate::isolation::project(&lab, "red", "vxlan");
        (lab, guests)
    });
    assert_eq!(machine(), before);
    second.deuteron("lab up").fails_with(&["already"]);
    second.settle();

    let namespaces = ["node1", "red1", "outside", "wire"].map(|name| first.parts.namespace(name));
    fs::write(first.dir().join("notes"), "the user's").unwrap();
    a.ping_during(b.ip(), || first.control("down")).assert_none_lost();
    assert!(!namespaces.iter().any(|namespace| namespace.exists()));
    assert_eq!(files_in(first.dir()), ["notes"]);
    assert_eq!(processes_using(first.dir()), [""; 0]);
    first.deuteron("lab exec node1 -- true").fails_with(&["no lab"]);
    second.settle();
}

#[test]
fn exec_runs_in_the_named_host_and_passes_on_the_status() {
    let lab = Lab::up("--nodes 2 --compute-only 1");
    lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    for name in ["a", "node1", "outside"] {
        run(lab.command().args(["lab", "exec", name, "--", "sh", "-c", "exit 7"])).exits(7);
    }
    let exec = |words: &str| lab.deuteron(&format!("lab exec {words}"));
    exec("node1 -- ovs-vsctl br-exists br-ex").succeeds();
    assert!(!exec("node2 -- ovs-vsctl list-br").succeeds().contains("br-ex"));
    let addresses = exec("outside -- ip -brief address show eth0").succeeds();
    assert!(addresses.contains("203.0.113.1/24") && addresses.contains("2001:db8:ffff::1/64"), "{addresses}");
    for name in ["node1", "outside", "wire"] {
        assert_eq!(exec(&format!("{name} -- ip route show default")).succeeds(), "");
    }
    exec("nobody -- true").fails_with(&["nobody"]);
    lab.deuteron("lab stop node1/disk").fails_with(&["node1/disk", "nodeN/agent"]);
}

#[test]
fn boot_refuses_what_cannot_work_and_leaves_the_port_free() {
    let lab = Lab::up("--nodes 2 --compute-only 1");
    let network = lab.api.network("flat", "10.0.0.0/24");
    let port = lab.api.port(&network, json!({"name": "first"}));
    for name in ["second", "twin", "twin"] {
        lab.api.port(&network, json!({"name": name}));
    }
    let boot = |guest, node, port| lab.deuteron(&format!("lab boot {guest} --node {node} --port {port}"));
    boot("../a", "node1", "first").fails_with(&["name"]);
    boot("outside", "node1", "first").fails_with(&["outside"]);
    boot("a", "node9", "first").fails_with(&["node9"]);
    boot("a", "node1", "absent").fails_with(&["absent"]);
    boot("a", "node1", "twin").fails_with(&["2 ports"]);
    boot("a", "node2", "first").fails_with(&["binding_failed"]);
    assert_eq!(lab.api.show(&port)["binding:vif_type"], "unbound");

    boot("a", "node1", "first").succeeds();
    boot("a", "node1", "second").fails_with(&["already"]);
    boot("b", "node1", "first").fails_with(&["in use"]);
    lab.control("unplug a");
    lab.api.wait_for_status(&port, "DOWN");
    boot("a", "node1", "first").succeeds();
}

#[test]
fn a_lab_uses_neither_the_operators_database_nor_a_stranger_on_its_ports() {
    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join("neutron.conf");
    fs::write(&config, format!("[database]\nconnection = sqlite:///{}/db\n", dir.path().display())).unwrap();
    let lab = Lab::up(&format!("--nodes 1 --config-file {}", config.display()));
    assert_eq!(files_in(dir.path()), ["neutron.conf"]);

    lab.control("stop server1");
    let address = lab.api.url.trim_start_matches("http://");
    let stranger = TcpListener::bind(address).unwrap();
    stranger.set_nonblocking(true).unwrap();
    lab.deuteron("lab boot a --node node1 --port any").fails_with(&["server1 is down"]);
    lab.deuteron("lab start server1").fails_with(&[address]);
    let from_node = lab.parts.namespace("node1").enter(|| TcpStream::connect(address));
    let mut from_node = from_node.unwrap().unwrap();
    from_node.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(from_node.read(&mut [0]).unwrap(), 0);
    assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    drop(stranger);
    lab.control("start server1");
}

/// Setting it again can leave the userspace datapath deaf to its tunnels.
#[test]
fn a_thawed_switch_keeps_its_tunnel_address_untouched() {
    let lab = Lab::up("--nodes 1");
    let show = || lab.exec("node1", "ip -o address show to 192.0.2.1");
    let before = show();
    let device = before.split_whitespace().nth(1).expect(&before);
    // A lifetime marks the address, since setting it again makes it last forever.
    lab.exec(
        "node1",
        &format!("ip address change 192.0.2.1/24 dev {device} valid_lft 9999 preferred_lft 9999"),
    );
    lab.control("freeze node1/vswitchd");
    lab.control("start node1/vswitchd");
    let after = show();
    assert!(after.contains("dynamic"), "{after}");
}
