//! Each fault, how to cause and undo it, and what the doctor must say of it.

use std::thread::sleep;
use std::time::Duration;

use deuteron_lab::Datapath;
use deuteron_tests::cluster::apis;
use deuteron_tests::{Guest, Record, Repeater, Running, json, wait_for};

use super::world::World;
use crate::chaos::backend::Backend;

/// It must also be harmless after the doctor's commands have run.
pub type Undo<'a> = Box<dyn FnOnce() + 'a>;

pub struct Fault {
    pub name: String,
    /// Two faults go together only if no victim of one starts with a victim of the other.
    pub victims: &'static [&'static str],
    /// Its findings, each as `CHECK` or `CHECK NODE`.
    pub findings: &'static [&'static str],
    /// What they may be instead when another fault takes evidence away.
    pub vaguer: &'static [&'static str],
    /// A warning that stays for a while after it.
    pub aftermath: &'static str,
    pub words: &'static [&'static str],
    pub loss: Loss,
    pub is_mended_by_commands: bool,
    /// The server to ask as well, as the others know of it only while it holds a lease.
    pub witness: Option<usize>,
    pub cause: Box<dyn Fn(&World) -> Undo>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    None,
    /// The world's own pings fail.
    Seen,
    /// Other packets are lost, or only on one datapath.
    Other,
}

fn fault(
    name: &str,
    victims: &'static [&'static str],
    findings: &'static [&'static str],
    loss: Loss,
    cause: impl Fn(&World) -> Undo + 'static,
) -> Fault {
    let (name, cause) = (name.into(), Box::new(cause));
    let (vaguer, words, aftermath) = (&[], &[], "");
    Fault {
        name,
        victims,
        findings,
        vaguer,
        aftermath,
        words,
        loss,
        is_mended_by_commands: false,
        witness: None,
        cause,
    }
}

impl Fault {
    fn saying(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }

    fn or(self, vaguer: &'static [&'static str]) -> Self {
        Self { vaguer, ..self }
    }

    fn mended(self) -> Self {
        Self { is_mended_by_commands: true, ..self }
    }
}

/// `words` are those of `deuteron lab`, and end with the part.
fn lab(
    words: &str,
    victims: &'static [&'static str],
    findings: &'static [&'static str],
    loss: Loss,
) -> Fault {
    let command = words.to_owned();
    fault(words, victims, findings, loss, move |world| {
        world.control(&command);
        let start = format!("lab start --no-wait {}", command.rsplit(' ').next().unwrap());
        Box::new(move || wait_for(|| world.deuteron(&start).code, Some(0)))
    })
}

fn script(place: &'static str, cause: &'static str, undo: &'static str) -> impl Fn(&World) -> Undo {
    move |world| {
        world.exec(place, cause);
        Box::new(move || drop(world.exec(place, undo)))
    }
}

fn tap(guest: &Guest) -> String {
    format!("tap{}", &guest.port.id()[..11])
}

pub fn of_processes(datapath: Datapath) -> Vec<Fault> {
    // The kernel goes on forwarding what it has cached.
    let without_vswitchd = if datapath == Datapath::Userspace { Loss::Seen } else { Loss::Other };
    let mut faults = Vec::new();
    for verb in ["stop", "kill", "freeze"] {
        let on = |part: &str, findings, loss| lab(&format!("{verb} node3{part}"), &["node3"], findings, loss);
        faults.extend([
            on("/agent", &["dead-agent node3"], Loss::None),
            on("/ovsdb", &["dead-ovsdb node3"], if verb == "freeze" { Loss::None } else { without_vswitchd })
                .saying(&["ovsdb-server"]),
            on("/vswitchd", &["dead-vswitchd node3"], without_vswitchd).saying(&["ovs-vswitchd", "port a"]),
            on("/ovs", &["dead-vswitchd node3"], without_vswitchd).saying(&["ovs-vswitchd", "ovsdb-server"]),
            lab(&format!("{verb} node1"), &["node1"], &["dead-node node1"], without_vswitchd)
                .saying(&["router edge", "port b and port c"]),
        ]);
    }
    faults.push(lab("cut node2", &["node2"], &["dead-node node2"], Loss::None).saying(&["still forwards"]));
    faults.push(fault("restart-ovs", &["node2"], &[], Loss::None, |world| {
        world.control("restart-ovs node2");
        Box::new(|| ())
    }));
    faults
}

/// A server can know of no change that it had not read when it lost the database. Any request makes it read.
fn catch_up(world: &World) {
    apis(world).iter().for_each(|api| drop(api.list("network")));
}

pub fn of_neighbours() -> Vec<Fault> {
    fn shut(world: &World, servers: std::ops::Range<usize>) -> Undo<'_> {
        catch_up(world);
        servers.clone().for_each(|server| world.relay.set_shut(server, true));
        Box::new(move || servers.for_each(|server| world.relay.set_shut(server, false)))
    }
    let metadata = |name, status, words| {
        fault(name, &["node1", "nova"], &["metadata"], Loss::None, move |world| {
            world.metadata.answer_with(status);
            assert_eq!(world.b.services_v4().get("/openstack").0, status);
            Box::new(|| world.metadata.answer_with(200))
        })
        .saying(words)
    };
    vec![
        fault("Nova refuses events", &["nova"], &["nova-events"], Loss::None, |world| {
            world.events.answer_with(503);
            let fields = json!({"device_owner": "compute:nova", "device_id": world.inside.id()});
            world.api.delete(&world.api.port(&world.inside, fields));
            Box::new(|| world.events.answer_with(200))
        })
        .saying(&["503"]),
        metadata("metadata fails", 502, &["node1", "502"]),
        metadata("metadata has another secret", 403, &["refuses the signature"]),
        lab("stop server2", &["control"], &[], Loss::None),
        lab("kill server2", &["control"], &["dead-server"], Loss::None),
        lab("freeze server2", &["control"], &["dead-server"], Loss::None),
        Fault { witness: Some(1), ..lab("cut server2", &["control"], &["isolated-server"], Loss::None) },
        fault("the other server loses the database", &["control"], &["dead-server"], Loss::None, |it| {
            shut(it, 1..2)
        }),
        // The server then knows nothing of Nova's refusals, of drift, or of where ports are bound.
        fault(
            "this server loses the database",
            &["control", "nova", "flows", "bindings"],
            &["database"],
            Loss::None,
            |it| shut(it, 0..1),
        ),
        fault(
            "the database stalls",
            &["control", "nova", "flows", "bindings"],
            &["database"],
            Loss::None,
            |it| shut(it, 0..2),
        ),
        fault(
            "the database crashes",
            &["control", "nova", "flows", "bindings"],
            &["database"],
            Loss::None,
            |world| {
                let Backend::Single(postgres) = &world.backend else {
                    panic!("only one PostgreSQL is crashed")
                };
                catch_up(world);
                postgres.crash();
                Box::new(|| postgres.start())
            },
        ),
    ]
}

pub fn of_links() -> Vec<Fault> {
    let wire = |cause, undo| script("wire", cause, undo);
    let (one, both) = (&["node2", "physnet"], &["node1", "node2", "physnet"]);
    vec![
        fault(
            "an uplink is cut",
            one,
            &["missing-uplink node2"],
            Loss::Seen,
            wire("ip link set node2-eth1 down", "ip link set node2-eth1 up"),
        )
        .saying(&["eth1 has no carrier", "Another gateway can serve router edge", "port d"]),
        fault(
            "an uplink is set down",
            one,
            &["missing-uplink node2"],
            Loss::Seen,
            script("node2", "ip link set eth1 down", ":"),
        )
        .mended(),
        fault(
            "an uplink is no switch port",
            one,
            &["missing-uplink node2"],
            Loss::Seen,
            script("node2", "ovs-vsctl del-port br-ex eth1", "ovs-vsctl add-port br-ex eth1"),
        )
        .saying(&["has no interface", "router edge", "port d"]),
        fault(
            "every uplink is cut",
            both,
            &["missing-uplink node1", "missing-uplink node2"],
            Loss::Seen,
            |world| {
                let set = move |is_up| {
                    ["node1", "node2"].into_iter().for_each(|node| world.set_carrier(node, is_up))
                };
                set(false);
                Box::new(move || set(true))
            },
        )
        .saying(&["eth1 has no carrier", "No working gateway is left for router edge"]),
        fault(
            "an uplink is silent",
            one,
            &["missing-uplink node2"],
            Loss::Seen,
            wire("ip link set node2-eth1 nomaster", "ip link set node2-eth1 master physnet1"),
        )
        .saying(&["eth1", "router edge"])
        .or(&["broken-physnet node2", "silent-upstream"]),
        fault(
            "the physical network is dead",
            both,
            &["broken-physnet node2"],
            Loss::Seen,
            wire("ip link set physnet1 down", "ip link set physnet1 up"),
        )
        .saying(&["physnet1 (untagged and VLAN", "not known which end"]),
        fault(
            "a VLAN is not carried",
            both,
            &["broken-physnet node2"],
            Loss::Seen,
            script("node2", "ovs-vsctl set port eth1 trunks=0", "ovs-vsctl clear port eth1 trunks"),
        )
        .saying(&["physnet1 (VLAN"]),
        fault(
            "the upstream router is dead",
            &["physnet"],
            &["silent-upstream"],
            Loss::Seen,
            wire("ip link set outside-eth0 nomaster", "ip link set outside-eth0 master physnet1"),
        )
        .saying(&["router edge"]),
        fault(
            "the physical MTU is small",
            both,
            &["physnet-mtu node2"],
            Loss::Other,
            wire("ip link set node2-eth1 mtu 1400", "ip link set node2-eth1 mtu 1500"),
        ),
        fault(
            "the tunnels are cut",
            &["node1", "underlay"],
            &["broken-tunnel node1"],
            Loss::Seen,
            wire("ip link set node1-eth0 down", "ip link set node1-eth0 up"),
        )
        .saying(&["eth0 has no carrier"]),
        fault(
            "the tunnels are silent",
            &["node3", "underlay"],
            &["broken-tunnel node3"],
            Loss::Seen,
            wire("ip link set node3-eth0 nomaster", "ip link set node3-eth0 master underlay"),
        ),
        fault(
            "the underlay's MTU is small",
            &["node3", "underlay"],
            &["underlay-mtu node3"],
            Loss::Other,
            wire("ip link set node3-eth0 mtu 1400", "ip link set node3-eth0 mtu 1500"),
        ),
    ]
}

pub fn of_guests(datapath: Datapath) -> Vec<Fault> {
    const AWKWARD: &str = r#""it's;\$x""#;
    let of_a = |name, findings, script: fn(&str) -> [String; 2]| {
        fault(name, &["node3/a"], findings, Loss::Seen, move |world| {
            let [cause, undo] = script(&tap(&world.a));
            world.exec("node3", &cause);
            Box::new(move || drop(world.exec("node3", &undo)))
        })
    };
    let disable = |name, victims, record: fn(&World) -> &Record| {
        fault(name, victims, &["disabled"], Loss::Seen, move |world| {
            world.api.update(record(world), json!({"admin_state_up": false}));
            Box::new(|| ())
        })
        .mended()
    };
    let mut faults = vec![
        fault("os-vif finds no listener", &["node3/ovsdb"], &["os-vif node3"], Loss::None, script(
            "node3",
            "ovs-appctl -t ovsdb-server ovsdb-server/remove-remote db:Open_vSwitch,Open_vSwitch,manager_options",
            ":",
        ))
        .saying(&["127.0.0.1:6640"])
        .mended(),
        of_a("an interface is set down", &["broken-interface node3"], |tap| [format!("ip link set {tap} down"), ":".into()])
            .saying(&["port a is set down"])
            .mended(),
        of_a("a switch port does not forward", &["blocked-port node3"], |tap| {
            [format!("ovs-ofctl -O OpenFlow15 mod-port br-int {tap} no-forward"), ":".into()]
        })
        .saying(&["port a"])
        .mended(),
        of_a("a switch port does not receive", &["blocked-port node3"], |tap| {
            [format!("ovs-ofctl -O OpenFlow15 mod-port br-int {tap} no-receive"), ":".into()]
        })
        .mended(),
        fault("a switch port has a small MTU", &["node3/a", "bindings"], &["interface-mtu node3"], Loss::Other, |world| {
            world.exec("node3", &format!("ip link set {} mtu 1280", tap(&world.a)));
            Box::new(|| ())
        })
        .saying(&["port a has an MTU of 1280"])
        .mended(),
        of_a("an interface is on a trunk's bridge", &["stranded-interface node3"], |tap| {
            let cause = format!(
                "ovs-vsctl add-br tbr-1 -- set bridge tbr-1 datapath_type=$(ovs-vsctl get bridge br-int datapath_type)
                 ovs-vsctl -- --id=@p get Port {tap} -- remove Bridge br-int ports @p -- add Bridge tbr-1 ports @p"
            );
            [cause, "ovs-vsctl del-br tbr-1".into()]
        })
        .saying(&["tbr-1"])
        .mended(),
        fault("a guest's end is down", &["node2/d"], &["broken-interface node2"], Loss::Seen, script("d", "ip link set eth0 down", "ip link set eth0 up"))
            .saying(&["port d has no carrier"]),
        fault("a guest does not read", &["node3/a"], &["broken-interface node3"], Loss::Other, unread_tap).saying(&["is not read"]),
        fault("a guest is off", &["node3/off", "bindings"], &["unplugged node3"], Loss::None, |world| {
            let port = world.api.port(&world.inside, json!({"binding:host_id": "node3"}));
            Box::new(move || world.api.delete(&port))
        }),
        fault("a port is gone", &["node2/gone", "bindings"], &["stale-interface node2"], Loss::None, |world| {
            let port = world.api.port(&world.inside, json!({"binding:host_id": "node2"}));
            let settings = format!("type=internal external_ids:iface-id={}", port.id());
            world.exec("node2", &format!("ovs-vsctl add-port br-int {AWKWARD} -- set interface {AWKWARD} {settings}"));
            world.api.delete(&port);
            Box::new(|| ())
        })
        .saying(&["which is gone"])
        .mended(),
        fault("a tap is left over", &["node2/leftover", "node3", "bindings"], &["stale-interface node2"], Loss::None, |world| {
            let id = format!("external_ids:iface-id={}", world.a.port.id());
            world.exec("node2", &format!("ip tuntap add leftover mode tap; ovs-vsctl add-port br-int leftover -- set interface leftover {id}"));
            Box::new(|| drop(world.exec("node2", "ip link delete leftover")))
        })
        .mended(),
        fault("a port is bound elsewhere", &["node2", "node3", "bindings"], &["unplugged node2"], Loss::Seen, |world| {
            world.api.update(&world.a.port, json!({"binding:host_id": "node2"}));
            Box::new(|| ())
        })
        .mended(),
        disable("a network is disabled", &["disabled", "node3/a"], |world| &world.inside).saying(&["port a and port b"]),
        disable("a router is disabled", &["disabled", "physnet"], |world| &world.router).saying(&["router edge"]),
        disable("a port is disabled", &["disabled"], |world| &world.c.port),
        fault("a node is drained", &["node2"], &["draining node2"], Loss::None, |world| {
            drop(world.deuteron("node drain --timeout 1 node2"));
            Box::new(|| ())
        })
        .mended(),
        Fault {
            aftermath: "repaired node3",
            ..fault("the flows are deleted", &["node3", "flows"], &["drift node3"], Loss::Seen, script("node3", "ovs-ofctl -O OpenFlow13 del-flows br-tun table=0", ":")).mended()
        },
    ];
    // The kernel has one size for the tables of all namespaces.
    if datapath == Datapath::Userspace {
        let full = fault(
            "conntrack is full",
            &["node1", "node3"],
            &["full-conntrack-table node1"],
            Loss::Seen,
            full_table,
        );
        faults.push(Fault {
            aftermath: "full-conntrack node1",
            ..full.saying(&["Most are in zone", "of port b"]).mended()
        });
    }
    faults
}

/// A process holds a tap open, as a paused QEMU does.
fn unread_tap(world: &World) -> Undo<'_> {
    const HOLD: &str = "import fcntl, os, signal, struct\n\
        fcntl.ioctl(os.open('/dev/net/tun', os.O_RDWR), 0x400454ca, struct.pack('16sH', b'paused', 0x1002))\n\
        print('open', flush=True); signal.pause()";
    let port = world.api.port(&world.inside, json!({"binding:host_id": "node3"}));
    let mut python = world.parts.command("node3", "python3").unwrap();
    let mut holder = Running::start(python.args(["-c", HOLD]), &world.dir().join("paused.out"));
    holder.wait_to_say("open");
    let plug = format!(
        "ovs-vsctl add-port br-int paused -- set interface paused external_ids:iface-id={}",
        port.id()
    );
    world.exec("node3", &format!("ip link set paused txqueuelen 8 up; {plug}"));
    let pings = world.a.start_pings(
        port["fixed_ips"][0]["ip_address"].as_str().unwrap().parse::<std::net::IpAddr>().unwrap(),
    );
    Box::new(move || {
        world.exec("node3", "ovs-vsctl del-port paused");
        drop((pings, holder));
        world.api.delete(&port);
    })
}

fn full_table(world: &World) -> Undo<'_> {
    const CONNECTIONS: u32 = 300;
    let (socket, target) = (world.b.udp((world.b.ip(), 0)), world.a.ip());
    let scan = Repeater::start(move |round| {
        for port in (0..10).map(|step| 1024 + (round * 10 + step) % CONNECTIONS) {
            drop(socket.send_to(b"x", (target, port as u16)));
        }
        sleep(Duration::from_millis(20));
    });
    let entries = || world.exec("node1", "ovs-appctl dpctl/ct-get-nconns").trim().parse::<u32>().unwrap();
    wait_for(|| entries() >= CONNECTIONS, true);
    world.exec("node1", &format!("ovs-appctl dpctl/ct-set-maxconns {}", CONNECTIONS * 2 / 3));
    Box::new(move || drop(scan))
}
