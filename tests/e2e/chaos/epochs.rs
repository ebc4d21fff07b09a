//! A switch that restarts forgets which server's epoch was the newest.

use deuteron_tests::cluster::{apis, holder_of, holders};
use deuteron_tests::{Lab, Postgres, json, wait_until};

use super::SERVERS;
use super::backend::Backend;
use super::relay::Relay;

#[test]
fn a_stale_server_cannot_program_a_switch_that_has_restarted() {
    let backend = Backend::Single(Postgres::install());
    let relay = Relay::to(&backend);
    let lab = Lab::up(&format!("--nodes 1 --servers {SERVERS} --database {}", relay.url));
    let apis = apis(&lab);
    let guest = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    let stale = holder_of("node1", &apis);
    let others = Vec::from_iter((0..SERVERS).filter(|&server| server != stale));
    relay.set_shut(stale, true);
    wait_until("another server has the node", || {
        holders(&apis[others[0]]).get("node1").is_some_and(|url| *url != apis[stale].url)
    });

    // The agent must leave the stale server too.
    let options = json!([{"opt_name": "tftp-server", "opt_value": "newer"}]);
    apis[others[0]].update(&guest.port, json!({"extra_dhcp_opts": options}));
    wait_until("the guest gets the new option", || lab.parts.renew("a").unwrap().contains_key("tftp"));

    let control_others =
        |verb: &str| others.iter().for_each(|it| lab.control(&format!("{verb} server{}", it + 1)));
    control_others("freeze");
    lab.control("kill node1/vswitchd");
    lab.exec("node1", "for it in $(ovs-vsctl --bare --columns=_uuid list controller); do ovs-vsctl --no-wait clear controller $it role; done");
    lab.control("start --no-wait node1/vswitchd");
    // The switch writes the roles only every few seconds, which gives the stale server its time.
    wait_until("the stale server is the master", || {
        lab.exec("node1", "ovs-vsctl --bare --columns=role list controller").matches("master").count() == 3
    });
    assert_eq!(lab.flows("node1")["br-int"], [""; 0]);

    control_others("start --no-wait");
    wait_until("its successor programs the switch", || !lab.flows("node1")["br-int"].is_empty());
}
