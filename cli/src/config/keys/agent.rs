//! The keys of `deuteron agent`.

use super::{Key, keys, shared};

pub fn agent() -> Vec<Key> {
    let own = keys! {
        ["DEFAULT"]
        host ~ "The host name" "The node's name in ports' `binding:host_id`. The flag is `--host`."
        nova_metadata_host = "127.0.0.1" "A name or an address of Nova's metadata service."
        nova_metadata_port = "8775" "The port of Nova's metadata service."
        nova_metadata_protocol = "http" "`http` or `https`."
        nova_metadata_insecure = "false" "Accepts any certificate from the metadata service."
        auth_ca_cert ~ "The system's authorities" "The authorities that the metadata service's certificate is checked against."
        nova_client_cert "A client certificate to show to the metadata service."
        nova_client_priv_key "The key of `nova_client_cert`."
        metadata_proxy_shared_secret "The same secret as in `nova.conf`."
        dnsmasq_dns_servers "Up to 15 resolvers for names outside the cloud, each `ADDRESS` or `ADDRESS#PORT`."

        ["deuteron"]
        server_url "The `http://` or `https://` URL of a server's API. It must be set here or by `--server`."
        gateway = "false" "Offers the node as a gateway for routers. The flag is `--gateway`."
        agent_state_dir = "/var/lib/deuteron-agent" "The folder for the node's key and certificate, its saved plan, and its appliances' files. The flag is `--state-dir`."
        join_token_file "A file with a token from `deuteron node token`. The flag is `--join-token-file`."
        ovsdb_listener = "true" "Makes OVSDB listen at 127.0.0.1:6640, where os-vif expects it."
        service_namespace = "deuteron-services" "The name of the namespace for metadata and DNS, of at most 218 bytes. Agents on one machine each need their own."
        bfd_interval_ms = "100" "The milliseconds between BFD packets to each peer, from 10 to 60000. A peer counts as dead after three intervals."
        conntrack_per_port = "100000" "The most [tracked connections](limits.md) in each conntrack zone of a port, within its project's share. `0` removes every zone's limit."
        upcalls_per_port = "2000" "The most [upcalls](limits.md) a second that a guest may cause. A gateway or a project may cause five times as many. `0` is no limit."

        ["ovs"]
        ovsdb_connection ~ "`db.sock` in `$OVS_RUNDIR` or in `/var/run/openvswitch`" "Open vSwitch's database, as `unix:PATH` or `tcp:HOST:PORT`. The flag is `--ovsdb`."
        local_ip "The node's end of every tunnel. Without it, the node has no tunnels. The flag is `--local-ip`."
        bridge_mappings "Pairs of `physnet:bridge`. Each physical network needs a bridge of its own."
        integration_bridge = "br-int" "The bridge that guests are plugged into. A bridge's name has at most 15 characters."
        tunnel_bridge = "br-tun" "The bridge that holds the tunnel ports."
        datapath_type ~ "That of the integration bridge, or else `system`" "`system` for the kernel's datapath, or `netdev` for the userspace one."

        ["agent"]
        tunnel_types ~ "`vxlan,geneve,gre` if `local_ip` is set" "The types of tunnel that the node carries."
        vxlan_udp_port = "4789" "The UDP port of VXLAN. It must be the same on every node."
        availability_zone = "nova" "The node's availability zone."
        report_interval = "5" "The seconds between heartbeats, from 0.1 to 3600. Changes are reported at once."
    };
    [own, shared::logging(), shared::client_tls("deuteron")].concat()
}
