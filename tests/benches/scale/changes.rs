//! What one change costs, and many at once.

use std::time::{Duration, Instant};

use deuteron_tests::measure::{Samples, Scoreboard, figure};
use deuteron_tests::{json, merged};

use crate::cloud::{Cloud, Placed};
use crate::tenants::{Tenants, on};
use crate::{Costs, in_parallel};

const BINDINGS: usize = 1000;
const BETWEEN_BINDINGS: Duration = Duration::from_millis(10);
const SINGLE_CHANGES: usize = 21;
const WIDE_PORTS_TO_A_NODE: usize = 5;

/// Each clock starts when its request is due, so a slow answer cannot hide those behind it.
pub fn bind_steadily(cloud: &mut Cloud, tenants: &Tenants, board: &mut Scoreboard) -> Samples {
    println!("Binding {BINDINGS} plugged ports, one every {BETWEEN_BINDINGS:?}");
    let ports = tenants.unbound_ports(cloud, BINDINGS);
    cloud.plug(&ports);
    cloud.wait_until_quiet();
    let (cloud, costs, edits, losses) = (&*cloud, Costs::start(cloud), cloud.edits(), cloud.losses());
    let start = Instant::now() + BETWEEN_BINDINGS;
    let times = in_parallel(0..BINDINGS, |number| {
        let (due, (port, node)) = (start + BETWEEN_BINDINGS * number as u32, &ports[number]);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        cloud.lab.api.update(port, cloud.binding(*node));
        cloud.lab.api.synchronise();
        due.elapsed()
    });
    let what = format!("{BINDINGS} bindings on {} nodes", cloud.nodes);
    costs.note(cloud, &what, board);
    board.note(&format!("{what}: flows and meters sent for each"), (cloud.edits() - edits) / BINDINGS);
    cloud.wait_until_active(&ports);
    assert_eq!(cloud.losses(), losses, "a bridge that is away is not waited for");
    times.into_iter().collect()
}

pub fn boot_at_once(cloud: &mut Cloud, tenants: &Tenants, board: &mut Scoreboard) {
    println!("Booting {} ports at once", cloud.nodes);
    let ports = tenants.unbound_ports(cloud, cloud.nodes);
    cloud.wait_until_quiet();
    let (cloud, start) = (&*cloud, Instant::now());
    in_parallel(0..ports.len(), |number| {
        let (port, node) = &ports[number];
        cloud.lab.api.update(port, cloud.binding(*node));
        cloud.plug(&ports[number..=number]);
    });
    ports.iter().for_each(|(port, _)| cloud.lab.api.wait_for_status(port, "ACTIVE"));
    board.note(
        "As many ports as nodes booted at once, until all are ACTIVE, s",
        figure(start.elapsed().as_secs_f64()),
    );
}

pub fn add_routers(cloud: &Cloud, tenants: &Tenants, board: &mut Scoreboard) {
    let add = |_| drop(cloud.lab.api.create("router", tenants.router("latecomer")));
    one_at_a_time(cloud, "One more router on the external network", board, add);
}

/// One network and one group that names itself, with ports on every node. Some nodes join it last.
pub fn add_wide_network(cloud: &mut Cloud, board: &mut Scoreboard) {
    let (api, count) = (cloud.lab.api.in_project("wide"), cloud.nodes * WIDE_PORTS_TO_A_NODE);
    println!("Making one network and one security group of {count} ports");
    let network = api.network("vxlan", "10.1.0.0/16");
    let hosts = (0..count).map(|number| SINGLE_CHANGES + number % (cloud.nodes - SINGLE_CHANGES));
    let (start, edits) = (Instant::now(), cloud.edits());
    let ports = api.create_all("port", hosts.clone().map(|node| merged(on(&network), cloud.binding(node))));
    let ports: Vec<Placed> = ports.into_iter().zip(hosts).collect();
    cloud.plug(&ports);
    cloud.wait_until_active(&ports);
    api.synchronise();
    let (seconds, sent) =
        (figure(start.elapsed().as_secs_f64()), (cloud.edits() - edits) / cloud.simulated_nodes());
    board.note(
        &format!("A network and group of {count} ports"),
        format!("{seconds} s, {sent} flows sent to each node"),
    );

    let later = api.create_all("port", (0..2 * SINGLE_CHANGES).map(|_| on(&network)));
    let later: Vec<Placed> = later.into_iter().zip((0..SINGLE_CHANGES).cycle()).collect();
    cloud.plug(&later);
    for (ports, what) in later.chunks(SINGLE_CHANGES).zip(["a node that is new to it", "one of its nodes"]) {
        let bind = |node: usize| drop(api.update(&ports[node].0, cloud.binding(node)));
        one_at_a_time(cloud, &format!("One more port bound on {what}"), board, bind);
    }
    let group = &ports[0].0["security_groups"][0];
    let add_rule = |number| {
        let reach =
            json!({"protocol": "tcp", "port_range_min": 1000 + number, "port_range_max": 1000 + number});
        let rule = json!({"security_group_id": group, "remote_group_id": group, "direction": "ingress"});
        api.create("security_group_rule", merged(rule, reach));
    };
    one_at_a_time(cloud, "One more rule in it", board, add_rule);
}

fn one_at_a_time(cloud: &Cloud, what: &str, board: &mut Scoreboard, change: impl Fn(usize)) {
    cloud.wait_until_quiet();
    let (edits, losses) = (cloud.edits(), cloud.losses());
    let time = |number| {
        let start = Instant::now();
        change(number);
        cloud.lab.api.synchronise();
        start.elapsed()
    };
    let times: Samples = (0..SINGLE_CHANGES).map(time).collect();
    assert_eq!(cloud.losses(), losses, "a bridge that is away is not waited for");
    board.note(what, format!("{times} ms, {} flows sent in all", (cloud.edits() - edits) / SINGLE_CHANGES));
}
