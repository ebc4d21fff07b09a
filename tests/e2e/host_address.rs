//! A host whose own address, which also ends its tunnels, is on br-ex.

use std::net::Ipv4Addr;
use std::process::Command;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Lab, Link, Running, deuteron_path, json, run, wait_for, wait_until};

const HOSTS: [(&str, Ipv4Addr); 2] =
    [("node1", Ipv4Addr::new(203, 0, 113, 201)), ("node2", Ipv4Addr::new(203, 0, 113, 202))];

/// In the place of the lab's own, with `address` as its `local_ip`.
fn agent(lab: &Lab, (node, address): (&str, Ipv4Addr)) -> Command {
    let folder = lab.dir().join(node);
    let mut command = lab.parts.namespace(node).command_sharing_mounts(deuteron_path());
    command.env("OS_DEUTERON__SERVICE_NAMESPACE", lab.parts.service_namespace(node).name());
    command.args(["agent", "--gateway", "--server", &lab.api.url, "--host", node]);
    command.arg(format!("--local-ip={address}"));
    command.arg(format!("--ovsdb=unix:{}", folder.join("db.sock").display()));
    command.arg("--state-dir").arg(folder.join("keys")).arg("--config-file").arg(folder.join("agent.ini"));
    command
}

/// As the host's own network configuration would.
fn make_br_ex(lab: &Lab, (node, address): (&str, Ipv4Addr), datapath: &str) {
    let script = format!(
        "ovs-vsctl del-br br-ex
         ovs-vsctl add-br br-ex -- set bridge br-ex datapath_type={datapath} -- add-port br-ex eth1
         ip address add {address}/24 dev br-ex; ip link set br-ex up"
    );
    lab.exec(node, &script);
}

#[test]
fn the_host_stays_reachable_with_no_server_and_guests_stay_apart() {
    let lab = Lab::up("--nodes 2");
    let (outside, host) = (lab.outside(), HOSTS[0].1);
    let (vlan, overlay) = (lab.api.network("vlan", "10.1.0.0/24"), lab.api.network("vxlan", "10.2.0.0/24"));
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let flat = lab.api.create("network", flat);
    lab.api.subnet(&flat, "10.3.0.0/24", json!({}));
    let open = |network| lab.api.port(network, json!({"port_security_enabled": false}));
    let (a, b) = (lab.boot("a", "node1", &open(&vlan)), lab.boot("b", "node2", &open(&vlan)));
    let untagged = lab.boot("untagged", "node2", &open(&flat));
    let (c, d) = (lab.guest("c", "node1", &overlay), lab.guest("d", "node2", &overlay));
    lab.settle();

    // The first takeover. br-int keeps its flows, and br-ex gets none.
    lab.control("stop server1");
    lab.control("stop node1/agent");
    let datapath = lab.parts.datapath().ovs_name();
    make_br_ex(&lab, HOSTS[0], datapath);
    outside.wait_to_reach(host);
    let start =
        |host: (&str, _)| Running::start(&mut agent(&lab, host), &lab.dir().join(host.0).join("agent.log"));
    let mut agents = Vec::new();
    let pings = outside.ping_during(host, || {
        agents.push(start(HOSTS[0]));
        a.wait_to_reach(b.ip());
    });
    pings.assert_none_lost();
    let (mut at_b, mut at_untagged) = (b.eth0(), untagged.eth0());
    a.eth0().send(&frame::marked(a.station(), Station::EVERYONE, "on a VLAN"));
    Link::assert_delivered("on a VLAN", &mut [&mut at_b], &mut [&mut at_untagged]);

    // No bridge has a flow of ours now. The kernel's cached ones may still carry a network's own frames.
    lab.control("kill node1/ovs");
    lab.control("start node1/ovs --no-wait");
    // The cached flows also answer pings until the new ovs-vswitchd takes the datapath over.
    wait_until("br-ex is back", || {
        run(lab.parts.command("node1", "ovs-ofctl").unwrap().args(["show", "br-ex"])).code == Some(0)
    });
    outside.wait_to_reach(host);
    let mut at_c = c.eth0();
    a.eth0().send(&frame::marked(a.station(), Station::EVERYONE, "unprogrammed"));
    outside.eth0().send(&frame::marked(untagged.station(), Station::EVERYONE, "from outside"));
    outside.ping(host);
    assert_eq!((at_untagged.count("unprogrammed"), at_c.count("unprogrammed")), (0, 0));
    assert_eq!((at_b.count("from outside"), at_c.count("from outside")), (0, 0));

    // The controller's flows carry the host's traffic too, and its tunnels.
    lab.control("stop node2/agent");
    make_br_ex(&lab, HOSTS[1], datapath);
    agents.push(start(HOSTS[1]));
    let pings = outside.ping_during(host, || {
        lab.control("start server1 --no-wait");
        wait_until("the tunnels have moved", || {
            lab.ovs_ofctl("node2", "dump-flows br-tun").contains(&host.to_string())
                && lab.ovs_ofctl("node1", "dump-flows br-tun").contains(&HOSTS[1].1.to_string())
        });
        lab.settle();
    });
    pings.assert_none_lost();
    c.wait_to_reach(d.ip());
    c.exchange_tcp(&d, d.ip());
    a.exchange_tcp(&b, b.ip());
    outside.exchange_tcp(&lab.host("node1"), host);
}

/// As an earlier agent left it. A change of mode flushes its flows, so that waits until it has none.
#[test]
fn a_secure_bridge_becomes_standalone_when_its_switch_restarts() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vlan", "10.1.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    lab.control("stop node1/agent");
    let target = lab.exec("node1", "ovs-vsctl get-controller br-ex");
    let script = format!(
        r#"ovs-vsctl del-controller br-ex -- set-fail-mode br-ex secure
           ovs-vsctl -- --id=@c create controller 'target="{}"' type=service connection_mode=out-of-band \
               max_backoff=1000 -- set bridge br-ex controller=@c"#,
        target.trim()
    );
    lab.exec("node1", &script);
    a.wait_to_reach(b.ip());

    let status = || lab.exec("node1", "ovs-vsctl get controller br-ex status");
    wait_until("the connection shows", || status().contains("sec_since_connect"));

    let mode = || lab.exec("node1", "ovs-vsctl get-fail-mode br-ex");
    a.ping_during(b.ip(), || lab.control("start node1/agent")).assert_none_lost();
    assert_eq!(mode(), "secure\n");

    for step in ["stop server1", "kill node1/ovs", "start node1/ovs --no-wait"] {
        lab.control(step);
    }
    wait_for(mode, "standalone\n");
    lab.control("start server1");
    lab.settle();
    a.wait_to_reach(b.ip());
    // A repair of drift would have kept the guests waiting.
    assert_eq!(lab.api.get("/deuteron/v1/repairs")["total"], 0);
}

#[test]
fn a_bridge_with_the_hosts_address_is_not_moved_to_another_datapath() {
    let lab = Lab::up("--nodes 1");
    lab.control("stop node1/agent");
    let datapath = lab.parts.datapath().ovs_name();
    make_br_ex(&lab, HOSTS[0], datapath);
    let mut agent = agent(&lab, HOSTS[0]);
    if datapath == "system" {
        agent.env("OS_OVS__DATAPATH_TYPE", "netdev");
    } else {
        // This kernel may have no datapath of its own to ask for.
        lab.exec("node1", "ovs-vsctl set bridge br-int datapath_type=system");
        agent.env("OS_OVS__DATAPATH_TYPE", "system");
    }
    run(&mut agent).fails_with(&["br-ex holds an address of this host"]);
    lab.outside().wait_to_reach(HOSTS[0].1);
}
