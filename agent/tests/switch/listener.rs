//! OVSDB's listeners. Only the test with a free port of its own lets `ovsdb-server` open them.

use deuteron_agent::{Endpoint, Settings};

use crate::rig::{Agent, Ovs, Server, reserve_port, until};

#[tokio::test]
async fn the_listener_for_os_vif_is_kept_beside_other_managers_and_gives_way_to_one_on_its_port() {
    let (ovs, server) = (Ovs::start(), Server::start());
    ovs.vsctl("set-manager ptcp:6641:127.0.0.1");
    let agent = Agent::start(&server.settings(&ovs));
    until(|| ovs.vsctl("get-manager") == "ptcp:6640:127.0.0.1\nptcp:6641:127.0.0.1").await;

    ovs.vsctl("--id=@all create manager target=\"ptcp:\" -- add open_vswitch . manager_options @all");
    until(|| ovs.vsctl("get-manager") == "ptcp:\nptcp:6641:127.0.0.1").await;
    ovs.vsctl("del-manager");
    until(|| ovs.vsctl("get-manager") == "ptcp:6640:127.0.0.1").await;

    drop(agent);
    let _agent = Agent::start(&Settings { ovsdb_listener: false, ..server.settings(&ovs) });
    until(|| ovs.vsctl("get-manager").is_empty()).await;
}

#[tokio::test]
async fn an_agent_that_is_to_connect_by_tcp_opens_that_listener_first() {
    let (mut ovs, server) = (Ovs::database_only(), Server::start());
    ovs.ovsdb = None;
    let line = "ovsdb-server --remote=punix:db.sock --remote=db:Open_vSwitch,Open_vSwitch,manager_options";
    ovs.ovsdb = Some(ovs.spawn(line, "ovsdb.log"));
    ovs.start_vswitchd();
    // Both allow the address to be reused, so the port stays ours until `ovsdb-server` listens.
    let reserved = reserve_port(0);
    reserved.set_reuseaddr(true).unwrap();
    let port = reserved.local_addr().unwrap().port();
    let ovsdb = Endpoint::Tcp { host: "127.0.0.1".into(), port };
    let _agent = Agent::start(&Settings { ovsdb, ovsdb_listener: false, ..server.settings(&ovs) });
    assert_eq!(server.accept().await.1.bridges.len(), 3);
    assert_eq!(ovs.vsctl("get-manager"), format!("ptcp:{port}:127.0.0.1"));
}
