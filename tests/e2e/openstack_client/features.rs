//! The real `openstack` client manages the records of every feature.

use deuteron_tests::site::Site;
use deuteron_tests::{Lab, json};

use super::run_script;

/// Runs each line of the file `commands` in one process, since the client takes seconds to load.
/// After `=>` come words that the command must print.
const DRIVER: &str = r#"
import contextlib, io, logging, sys
from openstackclient.shell import OpenStackShell

for line in filter(str.strip, open("commands")):
    command, _, wanted = line.partition("=>")
    logging.getLogger().handlers.clear()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = OpenStackShell().run(command.split())
    if status or any(word not in output.getvalue() for word in wanted.split()):
        sys.exit(f"openstack {line.strip()}\nended with {status}, and printed:\n{output.getvalue()}")
"#;

/// `non-uuid` is the one project that the client does not look up in Keystone.
const COMMANDS: &str = "
    network create net
    subnet create --network net --subnet-range 10.1.0.0/24 sub
    router add subnet edge sub
    port create --network net --fixed-ip ip-address=10.1.0.11 parent
    port create --network net child

    loadbalancer provider list => description
    loadbalancer create --name lb --vip-subnet-id sub --vip-address 10.1.0.50 --wait => ACTIVE 10.1.0.50
    loadbalancer listener create --name web --protocol HTTP --protocol-port 80 --wait lb => HTTP
    loadbalancer pool create --name farm --listener web --protocol HTTP --lb-algorithm ROUND_ROBIN => ROUND_ROBIN
    loadbalancer member create --name one --address 10.1.0.11 --protocol-port 8080 --subnet-id sub farm => 8080
    loadbalancer member set --weight 137 --wait farm one
    loadbalancer member list farm => 10.1.0.11 137
    loadbalancer healthmonitor create --type HTTP --delay 5 --timeout 3 --max-retries 2 --url-path /up farm => /up
    loadbalancer l7policy create --name bar --action REJECT web => REJECT
    loadbalancer l7rule create --type PATH --compare-type STARTS_WITH --value /admin bar
    loadbalancer l7rule list bar => /admin
    loadbalancer set --description changed --tag blue lb
    loadbalancer show lb => changed blue
    loadbalancer list => 10.1.0.50
    loadbalancer status show lb => web farm 10.1.0.11
    loadbalancer stats show lb => total_connections
    loadbalancer quota defaults show => load_balancer
    loadbalancer quota show non-uuid => load_balancer
    loadbalancer delete --cascade --wait lb

    network qos rule type list => bandwidth_limit dscp_marking
    network qos policy create gold
    network qos rule create --type bandwidth-limit --max-kbps 54321 --ingress gold
    network qos rule list gold => 54321 ingress
    port set --qos-policy gold parent
    port unset --qos-policy parent
    network qos policy delete gold

    network trunk create --parent-port parent pipe
    network trunk set --subport port=child,segmentation-type=vlan,segmentation-id=3210 pipe
    network subport list --trunk pipe => 3210
    network trunk unset --subport child pipe
    network trunk delete pipe

    floating ip create --floating-ip-address 203.0.113.50 public
    floating ip port forwarding create --port parent --internal-ip-address 10.1.0.11 --protocol tcp \
        --internal-protocol-port 80:81 --external-protocol-port 8080:8081 203.0.113.50
    floating ip port forwarding list 203.0.113.50 => 10.1.0.11 8080:8081
    port delete parent
    floating ip delete 203.0.113.50

    firewall group rule create --protocol tcp --destination-port 22 --action reject ssh => reject
    firewall group policy create inward
    firewall group policy add rule inward ssh
    firewall group create --ingress-firewall-policy inward --port child wall
    firewall group list => wall
    firewall group unset --all-port wall
    firewall group delete wall

    vpn ike policy create --ike-version v2 ike => v2
    vpn ipsec policy create --pfs group14 esp => group14
    vpn service create --router edge site => 203.0.113.
    vpn endpoint group create --type subnet --value sub here
    vpn endpoint group create --type cidr --value 172.16.0.0/24 there
    vpn ipsec site connection create --vpnservice site --ikepolicy ike --ipsecpolicy esp --psk secret \
        --local-endpoint-group here --peer-endpoint-group there \
        --peer-address 203.0.113.1 --peer-id 203.0.113.1 link
    vpn ipsec site connection list => link 203.0.113.1
    vpn ipsec site connection delete link
    vpn service delete site
";

#[test]
fn every_service_is_made_shown_and_removed() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    site.api.update(&site.external, json!({"name": "public"}));
    site.api.update(&site.router, json!({"name": "edge"}));
    std::fs::write(site.dir().join("commands"), COMMANDS).unwrap();
    std::fs::write(site.dir().join("driver.py"), DRIVER).unwrap();
    run_script(&site, "python driver.py").succeeds();
    for kind in ["loadbalancer", "listener", "pool", "policy", "trunk", "floatingip", "vpnservice"] {
        assert!(site.api.list(kind).is_empty(), "a {kind} is left");
    }
    assert!(site.api.list("firewall_group").iter().all(|group| group["name"] != "wall"));
}
