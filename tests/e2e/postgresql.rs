//! A lab whose server reaches a real PostgreSQL over TCP, with a password.

use deuteron_tests::{Lab, Postgres};

#[test]
fn guests_talk_through_a_crash_of_the_database_and_of_the_server() {
    let postgres = Postgres::install();
    let url = postgres.url();
    let lab = Lab::up(&format!("--nodes 2 --database {url}"));
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    assert!(!lab.dir().join("server1/deuteron.sqlite").exists());

    lab.settle();
    let flows = lab.all_flows();
    postgres.crash();
    a.wait_to_reach(b.ip());
    lab.control("kill server1");
    postgres.start();
    lab.control("start server1");
    lab.settle();
    assert_eq!(lab.all_flows(), flows);
    lab.guest("c", "node2", &network).wait_to_reach(a.ip());
    assert!(
        !lab.log("server1/server.log").contains("ss/word") && !lab.log("server1/server.log").contains("p%40")
    );
}
