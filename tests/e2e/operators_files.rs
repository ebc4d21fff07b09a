//! The server, started on files as a Neutron deployment has them.

use std::fs;

use deuteron_tests::{Api, FreePort, Running, deuteron, json, run};
use tempfile::TempDir;

const NEUTRON_CONF: &str = "\u{feff}[DEFAULT]
# From neutron
#bind_port = 9696
bind_host = localhost
auth_strategy = noauth
core_plugin = neutron.plugins.ml2.plugin.Ml2Plugin
service_plugins = neutron.services.l3_router.l3_router_plugin.L3RouterPlugin, timestamp
api_workers = 2
api_workers = 4
log_dir = $not_set/log
global_physnet_mtu = 1500
[oslo_middleware]
enable_proxy_headers_parsing = On
[healthcheck]
disable_by_file_path = drained
[oslo_policy]
policy_file = policy.json
[DEFAULT]
global_physnet_mtu = 9000
";
const ML2_CONF: &[u8] = b"; R\xe9seau
[ml2]
type_drivers = flat,vxlan
tenant_network_types = flat,vxlan
mechanism_drivers = openvswitch,l2population
[ml2_type_vxlan]
vni_ranges = 1:1000
[SECURITYGROUP]
enable_ipset = True
";

#[test]
fn they_load_as_they_are_and_what_means_nothing_is_named_once() {
    let (folder, port) = (TempDir::new().unwrap(), FreePort::take());
    let write = |name: &str, content: &[u8]| {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    };
    write("neutron.conf", NEUTRON_CONF.replace('\n', "\r\n").as_bytes());
    write("ml2_conf.ini", ML2_CONF);
    write("conf.d/1.conf", format!("[DEFAULT]\nbind_port = {}", port.number).as_bytes());
    write("conf.d/2.conf", b"[ml2_type_vxlan]\nvni_ranges = 77:77");
    write("conf.d/2.conf.dpkg-old", b"[ml2_type_vxlan]\nvni_ranges = 5:5");
    write("policy.d/a.yaml", b"'get_network:provider:segmentation_id': '!'\n'get_network:mtu': '!'");
    write("policy.d/b.yaml", b"'get_network:provider:segmentation_id': '@'");
    let serve = || {
        let mut serve = deuteron();
        serve.env_clear().current_dir(&folder).args([
            "serve",
            "--state-dir=.",
            "--openflow-listen=127.0.0.1:0",
        ]);
        serve.args(["--config-file=neutron.conf", "--config-file=ml2_conf.ini", "--config-dir=conf.d"]);
        serve
    };
    let mut server = Running::start(&mut serve(), &folder.path().join("log"));
    server.wait_to_say("the API is at");

    let api = Api::new(format!("http://127.0.0.1:{}", port.number));
    let network = api.create("network", json!({}));
    assert_eq!((&network["provider:segmentation_id"], &network["mtu"]), (&json!(77), &json!(null)));
    api.create("router", json!({}));
    let log = server.log();
    let unused = "no effect here: [DEFAULT] api_workers, [DEFAULT] log_dir, [securitygroup] enable_ipset\n";
    assert!(log.contains(unused) && log.matches("api_workers").count() == 1, "{log}");
    assert!(log.contains("policy.json does not exist"), "{log}");
    let http = deuteron_lab::plain_http().build().unwrap();
    let health = || http.get(format!("{}/healthcheck", api.url)).send().unwrap().status();
    assert_eq!(health(), 200);
    write("drained", b"");
    assert_eq!(health(), 503);
    drop(server);

    write("conf.d/3.conf", b"[DEFAULT]\nservice_plugins = router,loki\n[ml2]\nmechanism_drivers = macvtap");
    run(&mut serve()).fails_with(&["3.conf:2", "take out loki", "3.conf:4", "take out macvtap"]);
}
