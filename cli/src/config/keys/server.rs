//! The keys of `deuteron serve`.

use deuteron_server::default_quotas;

use super::{Key, Unset, keys, shared};

pub fn server() -> Vec<Key> {
    let remote = [shared::service("nova"), shared::service("placement"), shared::client_tls("profiler")];
    [general(), shared::logging(), network_types(), quotas(), identity(), http(), events(), remote.concat()]
        .concat()
}

fn general() -> Vec<Key> {
    keys! {
        ["DEFAULT"]
        bind_host = "127.0.0.1" "The address or name at which the API listens. The flag is `--listen`."
        bind_port = "9696" "The port at which the API listens."
        state_path ~ "`/var/lib/deuteron` for root, or else `deuteron` in `$XDG_STATE_HOME` or `~/.local/state`" "The state folder. It holds the nodes' journal and, by default, the database. The flag is `--state-dir`."
        core_plugin = "ml2" "Only `ml2`, or its class path, is accepted."
        service_plugins ~ "All" "The [service plugins](configuration.md#plugins-and-drivers) whose APIs are served."
        network_link_prefix ~ "From the request" "What the links in answers start with. Set it behind a proxy."
        pagination_max_limit = "-1" "The longest page of a list. `infinite`, or a number below 1, is no limit."
        agent_down_time = "75" "The seconds of silence after which an agent's connection is closed."
        base_mac = "fa:16:3e:00:00:00" "Generated MACs keep its first three bytes, and the fourth unless that is zero."
        max_dns_nameservers = "5" "The most name servers of a subnet, up to 15."
        max_subnet_host_routes = "20" "The most host routes of a subnet, up to 25."
        max_allowed_address_pair = "10" "The most allowed address pairs of a port, up to 100."
        max_l3_agents_per_router = "3" "The number of gateway nodes for each router, up to 8. `0` also means 8."
        default_availability_zones ~ "Any" "The availability zones for networks and routers that have no hints."
        dhcp_lease_duration = "86400" "The seconds that a DHCP lease lasts, or `-1` for no end."
        dhcp_renewal_time = "0" "The seconds after which DHCPv4 clients renew. With `0`, or a time past the lease, it is half of the lease."
        dhcp_rebinding_time = "0" "The seconds after which DHCPv4 clients rebind. With `0`, or a time past the lease, it is seven eighths of the lease."
        dhcp_broadcast_reply = "false" "Makes DHCPv4 broadcast its replies to clients that have no address yet."
        dns_domain = "openstacklocal" "The domain of ports' names, which DHCP gives to guests."
        ipv6_gateway "The link-local address of the upstream router, for gateways whose subnets name none. It must be the same on every server."

        ["database"]
        connection ~ "`deuteron.sqlite` in the state folder" "A [URL](../operators/storage.md) for SQLite, PostgreSQL, MariaDB or MySQL. The flag is `--database`."

        ["deuteron"]
        openflow_listen = "127.0.0.1:6653" "Where switches and agents connect. With `0.0.0.0` or `[::]`, each agent uses the address at which it reached the API. The flag is `--openflow-listen`."
        server_address ~ "The address that it listens on" "The IP address by which nodes reach this server. When several servers listen on `0.0.0.0`, each needs one."
        drift_grace_seconds ~ "15 seconds" "How long someone else's change to a switch stays before it is repaired, from 0 to 86400."
        metadata_address = "169.254.169.254" "The address at which guests find their node's metadata and DNS services."
        migration_grace = "900" "The seconds for which a migrated guest's idle connections can resume, from 1 to 604800."
        connection_drain_timeout = "240" "The seconds for which an appliance that [leaves its node](../operators/gateways.md#planned-work) keeps its open connections, from 1 to 86400."
        flood_fanout = "256" "The most nodes that a flood is tunnelled to without relays, from 2 to 700. It must be the same on every server."
        certificate_lifetime = "7776000" "The seconds for which a node's certificate is valid, from 10. The default is 90 days."
        node_ca_file "The certificate of your own [authority for nodes](../operators/trust.md)."
        node_ca_key_file "The key of `node_ca_file`."
        next_node_ca_file "The certificate of the authority to rotate to."
        next_node_ca_key_file "The key of `next_node_ca_file`."
        plain_node_networks ~ "None under Keystone, or else `127.0.0.0/8, ::1/128`" "The networks from which nodes may connect without a certificate."

        ["securitygroup"]
        enable_security_group = "true" "If false, nothing filters a new port's traffic, not even for spoofed addresses. The API then has no security groups, address groups, address pairs or port security. Ports that were secured stay so."
    }
}

fn network_types() -> Vec<Key> {
    keys! {
        ["DEFAULT"]
        global_physnet_mtu = "1500" "The MTU of the physical networks."

        ["ml2"]
        mechanism_drivers "Only `openvswitch` and `l2population` are accepted."
        extension_drivers ~ "All" "The [extension drivers](configuration.md#plugins-and-drivers) whose attributes are served."
        type_drivers = "local,flat,vlan,vxlan,geneve,gre" "The types of network that can be created."
        project_network_types ~ "`vxlan`, or `local` if `type_drivers` lacks that" "The types that are tried, in order, for a network that names none. `flat` is skipped."
        tenant_network_types "An older spelling of `project_network_types`."
        external_network_type "The type that is used instead for an external network. With `flat`, each must be given its provider attributes."
        segment_mtu "An older spelling of `[DEFAULT] global_physnet_mtu`."
        physical_network_mtus "Pairs of `physnet:MTU`, for the physical networks whose MTU is lower."
        path_mtu = "0" "The MTU between tunnel endpoints, if that is lower. `0` is no further limit."
        overlay_ip_version = "4" "The IP version of the tunnels. With `6`, the MTU of tunnel networks is 20 bytes less."

        ["ml2_type_flat"]
        flat_networks = "*" "The physical networks that may carry a flat network."

        ["ml2_type_vlan"]
        network_vlan_ranges = "physnet1" "Ranges as `PHYSNET:FIRST:LAST`, or `PHYSNET` for all of 1 to 4094."

        ["ml2_type_vxlan"]
        vni_ranges ~ "Every id below the reserved ones" "Ranges as `FIRST:LAST`. An admin may ask for an id outside them."

        ["ml2_type_geneve"]
        vni_ranges ~ "Every id below the reserved ones" "Ranges as `FIRST:LAST`. An admin may ask for an id outside them."
        max_header_size = "30" "The bytes that Geneve adds, besides the outer IP header."

        ["ml2_type_gre"]
        tunnel_id_ranges ~ "Every id below the reserved ones" "Ranges as `FIRST:LAST`. An admin may ask for an id outside them."
    }
}

fn quotas() -> Vec<Key> {
    let general = keys! {
        ["DEFAULT"]
        max_routes "An older spelling of `[quotas] quota_router_route`."

        ["quotas"]
        default_quota = "-1" "The limit for the resources whose own default is `-1`. A negative number is no limit."
    };
    let of_resources = default_quotas().0.into_iter().map(|(resource, limit)| Key {
        section: "quotas",
        name: format!("quota_{resource}"),
        default: Unset::Value(limit.to_string()),
        help: "The limit for a project that has no quota of its own.",
    });
    general.into_iter().chain(of_resources).collect()
}

fn identity() -> Vec<Key> {
    let own = keys! {
        ["DEFAULT"]
        auth_strategy ~ "`keystone` if `[keystone_authtoken]` has a key, or else `noauth` on loopback only" "`keystone` or `noauth`. See [identity](../operators/identity.md)."

        ["keystone_authtoken"]
        www_authenticate_uri ~ "`auth_url`" "Where a 401 sends the client."
        auth_uri "An older spelling of `www_authenticate_uri`."
        token_cache_time = "300" "The seconds for which a token is cached, or `-1` for no cache. A revoked token can work for this long."
        http_connect_timeout = "10" "The seconds that one validation of a token may take."
        service_token_roles = "service" "A service token needs one of these roles."
        service_token_roles_required = "true" "If false, a service token without those roles is let through, but cannot carry an expired token."
        service_type = "network" "The service that application credentials' access rules name."

        ["oslo_policy"]
        policy_file ~ "`policy.yaml` beside the configuration files" "A file that overrides rules of the policy."
        policy_dirs = "policy.d" "Folders of further policy files."
        enforce_new_defaults = "true" "If false, Neutron's older default rules allow requests as well."
        policy_default_rule = "default" "The rule for the attributes that have none of their own."
    };
    [own, shared::login("keystone_authtoken"), shared::client_tls("keystone_authtoken")].concat()
}

fn http() -> Vec<Key> {
    keys! {
        ["DEFAULT"]
        use_ssl = "false" "Serves the API over [TLS](../operators/http.md), with the keys of `[ssl]`."
        ssl_cert_file "An older spelling of `[ssl] cert_file`."
        ssl_key_file "An older spelling of `[ssl] key_file`."
        ssl_ca_file "An older spelling of `[ssl] ca_file`."

        ["deuteron"]
        allowed_hosts "The further names that clients may use for the server under `noauth`."
        max_connections = "10000" "The most connections to the API."
        max_connections_per_address ~ "2500, or `max_connections` behind a proxy" "The most connections from one address."
        slow_client_timeout = "30" "The seconds after which a client that sends or reads too slowly is dropped."
        metrics_token "A token of 16 characters or more with which a scraper may read `/metrics`."

        ["ssl"]
        cert_file "The server's certificate, followed by its issuers."
        key_file ~ "`cert_file`" "The certificate's key, with no passphrase."
        ca_file "If set, every client must show a certificate from one of these authorities."

        ["oslo_middleware"]
        enable_proxy_headers_parsing = "false" "Trusts the `Forwarded` and `X-Forwarded-*` headers of a proxy."

        ["healthcheck"]
        disable_by_file_path "While this file exists, the server reports that it is not ready."

        ["cors"]
        allowed_origin "The origins that browsers may call the API from, such as `https://dashboard.example.org`, or `*`. Without any, CORS is off."
        allow_credentials = "true" "Lets browsers send credentials."
        allow_methods = "GET,PUT,POST,DELETE,PATCH" "The methods that browsers may use."
        allow_headers ~ "Neutron's, which include `X-Auth-Token`" "The headers that browsers may send."
        expose_headers ~ "Neutron's, which include `X-OpenStack-Request-ID`" "The headers that scripts may read."
        max_age = "3600" "The seconds for which a browser may cache a preflight answer."

        ["profiler"]
        enabled = "false" "Exports OpenTelemetry traces of requests."
        connection_string "The collector, as `otlp://HOST:PORT` or an HTTP URL."
    }
}

fn events() -> Vec<Key> {
    keys! {
        ["DEFAULT"]
        notify_nova_on_port_status_changes = "true" "Sends Nova `network-vif-plugged` and `network-vif-unplugged`."
        notify_nova_on_port_data_changes = "true" "Sends Nova `network-changed` and `network-vif-deleted`."
        transport_url "The RabbitMQ brokers for [notifications](../operators/events.md)."
        control_exchange = "neutron" "The topic exchange for notifications."
        host ~ "The host name" "The publisher of notifications is `network.HOST`."

        ["deuteron"]
        outbox_size_mib = "1024" "How much may wait for each destination. Past it, the project that has most waiting loses its oldest messages."

        ["placement"]
        token "A fixed token, for `auth_type = admin_token`."
        endpoint "The URL of Placement, for `auth_type = admin_token`."

        ["oslo_messaging_notifications"]
        driver "`messagingv2`, `messaging` (with no envelope), `log` or `noop`. Repeat the key for several."
        transport_url ~ "The one in `[DEFAULT]`" "The RabbitMQ brokers, which are tried in turn. The URL's query may hold the keys of `[oslo_messaging_rabbit]`."
        topics = "notifications" "Each topic gets every notification, in a queue named `TOPIC.info`."

        ["oslo_messaging_rabbit"]
        amqp_durable_queues = "false" "Declares the exchange and the queues as durable."
        amqp_auto_delete = "false" "Declares them so that they are deleted when unused."
        rabbit_quorum_queue = "false" "Declares quorum queues."
        rabbit_quorum_delivery_limit "The `x-delivery-limit` of quorum queues."
        rabbit_quorum_max_memory_length "The `x-max-in-memory-length` of quorum queues."
        rabbit_quorum_max_memory_bytes "The `x-max-in-memory-bytes` of quorum queues."
        ssl = "false" "Connects to the brokers over TLS. Their certificates are always checked."
        ssl_ca_file ~ "The system's authorities" "The authorities that a broker's certificate is checked against."
        ssl_cert_file "A client certificate to show."
        ssl_key_file "The key of `ssl_cert_file`."
    }
}
