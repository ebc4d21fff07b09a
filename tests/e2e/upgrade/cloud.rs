//! A cloud with every kind of record that the release can store, and guests that use them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use deuteron_tests::cluster::{apis, holder_of};
use deuteron_tests::services::config_file;
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Api, FreePort, Guest, Host, Lab, Postgres, Record, json};
use reqwest::Method;
use tempfile::NamedTempFile;

use super::features;
use crate::support::{dual_stack, v6};

pub const SERVERS: [&str; 2] = ["server1", "server2"];
/// The last has tunnels alone.
pub const NODES: [&str; 3] = ["node1", "node2", "node3"];

pub struct Cloud {
    pub site: Site,
    pub postgres: Postgres,
    /// Two networks behind the site's router, with 10.1.0.0/24 and 10.2.0.0/24.
    pub front: Record,
    pub back: Record,
    /// On `front` and node1, with a floating IP.
    pub web: Guest,
    /// On `front` and node3.
    pub client: Guest,
    /// On `back` and node2.
    pub database: Guest,
    /// Where the servers send their events. These wait in the outbox until a test listens there.
    pub nova: FreePort,
    _placement: FreePort,
    config: NamedTempFile,
}

/// What shows that the cloud is intact.
#[derive(Default)]
pub struct Checks {
    /// Between them, these paths of the API show every record.
    pub paths: Vec<String>,
    pub pings: Vec<Ping>,
    /// Each panics unless something works at this moment.
    pub probes: Vec<Probe>,
}

type Probe = Box<dyn Fn(&Cloud)>;

pub struct Ping {
    pub what: &'static str,
    pub from: String,
    pub to: IpAddr,
}

impl Checks {
    /// Takes paths below `/v2.0`.
    pub fn list(&mut self, paths: &[&str]) {
        self.paths.extend(paths.iter().map(|path| format!("/v2.0/{path}")));
    }

    pub fn list_below(&mut self, parent: &Record, collection: &str) {
        self.paths.push(format!("{}/{collection}", parent.path()));
    }

    pub fn ping(&mut self, what: &'static str, from: &Host, to: impl Into<IpAddr>) {
        self.pings.push(Ping { what, from: from.name.clone(), to: to.into() });
    }

    pub fn probe(&mut self, probe: impl Fn(&Cloud) + 'static) {
        self.probes.push(Box::new(probe));
    }

    /// Waits for every ping's first answer, and runs every probe.
    pub fn assert_working(&self, cloud: &Cloud) {
        self.pings.iter().for_each(|ping| cloud.site.host(&ping.from).wait_to_reach(ping.to));
        self.probes.iter().for_each(|probe| probe(cloud));
    }
}

impl Cloud {
    /// Returns when everything works.
    pub fn up(binary: &Path) -> (Self, Checks) {
        let (nova, placement) = (FreePort::take(), FreePort::take());
        // Nothing listens on either port. The release stores a minimum packet rate only if it has a Placement.
        let config = config_file(&format!(
            "[nova]\nauth_type = none\nendpoint_override = http://127.0.0.1:{}\n\
             [placement]\nauth_type = none\nendpoint_override = http://127.0.0.1:{}\n",
            nova.number, placement.number
        ));
        let (lab, postgres) = lab_with_nodes_on_both_servers(binary, config.path());
        let site = Site::on(lab, json!({}));
        let [front, back] = [("vxlan", 1), ("geneve", 2)]
            .map(|(kind, number)| dual_stack(&site, &site.router, kind, number).0);
        let boot =
            |name, node, network| site.boot(name, node, &site.api.port(network, json!({"dns_name": name})));
        let (web, client, database) =
            (boot("web", "node1", &front), boot("client", "node3", &front), boot("database", "node2", &back));
        let (cloud, mut checks) = (
            Self { site, postgres, front, back, web, client, database, nova, _placement: placement, config },
            Checks::default(),
        );

        cloud.add_traffic(&mut checks);
        cloud.add_tenant(&mut checks);
        cloud.add_operator_settings(&mut checks);
        features::ALL.iter().for_each(|add| add(&cloud, &mut checks));
        cloud.site.settle();
        checks.assert_working(&cloud);
        (cloud, checks)
    }

    fn add_traffic(&self, checks: &mut Checks) {
        let Self { site, web, client, database, .. } = self;
        let (outside, vlan) = (site.outside(), site.inside("vlan", "10.3.0.0/24"));
        let [left, right] =
            [("left", "node1"), ("right", "node2")].map(|(name, node)| site.guest(name, node, &vlan));
        let central = site.guest("central", "node3", &self.back);
        checks.ping("between nodes", web, client.ip());
        checks.ping("routed", client, database.ip());
        checks.ping("routed IPv6", web, v6(database));
        checks.ping("on a VLAN", &left, right.ip());
        checks.ping("routed to a VLAN", client, right.ip());
        checks.ping("by SNAT", client, INTERNET);
        checks.ping("to a floating IP on its guest's node", &outside, site.floating_ip(&web.port).1);
        checks.ping("to a floating IP on a gateway", &outside, site.floating_ip(&central.port).1);
        checks.probe(|Self { site, client, web, .. }| {
            site.control("lease client --renew");
            assert_eq!(client.services_v4().dns_by_tcp("web.", "A"), web.ip().to_string());
        });
        checks.list(&["networks", "subnets", "ports", "routers", "floatingips"]);
    }

    /// Records with values other than the defaults, so that a field which is lost shows.
    fn add_tenant(&self, checks: &mut Checks) {
        let (admin, api) = (&self.site.api, self.site.api.in_project("blue"));
        let scope =
            admin.create("address_scope", json!({"name": "private", "ip_version": 4, "shared": true}));
        let pool = json!({"prefixes": ["10.64.0.0/16"], "default_prefixlen": 25, "default_quota": 1024, "address_scope_id": scope.id(), "shared": true});
        let pool = admin.create("subnetpool", pool);
        let network = json!({"name": "blå", "description": "A tenant's", "tags": ["a", "b"], "mtu": 1400, "dns_domain": "blue.test.", "availability_zone_hints": ["nova"]});
        let network = api.create("network", network);
        let subnet = json!({
            "network_id": network.id(), "ip_version": 4, "subnetpool_id": pool.id(), "dns_nameservers": ["10.9.9.9"],
            "host_routes": [{"destination": "10.7.0.0/16", "nexthop": "10.64.0.99"}],
        });
        let subnet = api.create("subnet", subnet);
        let grant = json!({"object_type": "network", "object_id": network.id(), "action": "access_as_shared", "target_tenant": "red"});
        api.create("rbac_policy", grant);

        let addresses =
            api.create("address_group", json!({"addresses": ["192.0.2.0/24", "2001:db8:9::/64"]}));
        let group = api.create("security_group", json!({"stateful": false}));
        api.rule(&group, json!({"protocol": "tcp", "port_range_min": 22, "port_range_max": 25, "remote_address_group_id": addresses.id()}));
        api.rule(&group, json!({"protocol": "icmp", "port_range_min": 8, "remote_group_id": group.id()}));
        api.rule(&group, json!({"ethertype": "IPv6", "protocol": "udp", "remote_ip_prefix": "fd00::/8"}));
        let port = json!({
            "security_groups": [group.id()],
            "allowed_address_pairs": [{"ip_address": "10.64.0.100", "mac_address": "00:00:5e:00:01:01"}],
            "extra_dhcp_opts": [{"opt_name": "ntp-server", "opt_value": "10.64.0.9"}],
        });
        let port = self.site.boot("blue", "node2", &api.port(&network, port)).port;
        admin.update(&port, json!({"binding:profile": {"rack": 7}}));
        admin.expect(
            201,
            Method::POST,
            &format!("{}/bindings", port.path()),
            Some(json!({"binding": {"host": "node1"}})),
        );
        checks.list_below(&port, "bindings");

        let driver = json!({"driver": "neutron.services.l3_router.service_providers.dvrha.DvrHaDriver", "metainfo": "{}"});
        let profile = admin.create_at("/v2.0/service_profiles", "service_profile", driver);
        let flavor = admin
            .create("flavor", json!({"service_type": "L3_ROUTER_NAT", "service_profiles": [profile.id()]}));
        let gateway = json!({"network_id": self.site.external.id(), "enable_snat": false});
        let router =
            api.create("router", json!({"external_gateway_info": gateway, "flavor_id": flavor.id()}));
        api.add_interface(&router, &subnet);
        api.update(&router, json!({"routes": [{"destination": "10.5.0.0/16", "nexthop": "10.64.0.77"}]}));
        let named = json!({"floating_network_id": self.site.external.id(), "dns_name": "www", "dns_domain": "shop.test."});
        api.create("floatingip", named);
        let segments = json!([
            {"provider:network_type": "vlan", "provider:physical_network": "physnet1", "provider:segmentation_id": 700},
            {"provider:network_type": "gre", "provider:segmentation_id": 77},
        ]);
        api.create("network", json!({"segments": segments, "admin_state_up": false}));
        checks.list(&["address-scopes", "subnetpools", "rbac-policies", "address-groups", "security-groups"]);
        checks.list(&["security-group-rules", "flavors", "service_profiles"]);

        self.schedule_by_hand(&router, &network, checks);
    }

    fn schedule_by_hand(&self, router: &Record, network: &Record, checks: &mut Checks) {
        let api = &self.site.api;
        let routers = format!("{}/l3-routers", agent(api, "L3 agent", "node1").path());
        api.expect(204, Method::DELETE, &format!("{routers}/{}", router.id()), None);
        let networks = format!("{}/dhcp-networks", agent(api, "DHCP agent", "node1").path());
        api.expect(204, Method::DELETE, &format!("{networks}/{}", network.id()), None);
        checks.list_below(router, "l3-agents");
        checks.list_below(network, "dhcp-agents");
    }

    fn add_operator_settings(&self, checks: &mut Checks) {
        let (site, api) = (&self.site, &self.site.api);
        api.expect(200, Method::PUT, "/v2.0/quotas/blue", Some(json!({"quota": {"network": 7, "port": 70}})));
        api.update(&agent(api, "Metadata agent", "node2"), json!({"description": "In rack 7"}));
        api.update(&site.external, json!({"is_default": true}));
        let pool = json!({"prefixes": ["10.128.0.0/16"], "default_prefixlen": 24, "is_default": true, "shared": true});
        api.create("subnetpool", pool);
        api.get("/v2.0/auto-allocated-topology/green");
        checks.list(&["quotas", "agents", "availability_zones", "auto-allocated-topology/green"]);
    }

    pub fn server_config_files(&self) -> [PathBuf; 2] {
        [self.site.dir().join(SERVERS[0]).join("server.ini"), self.config.path().into()]
    }

    /// Runs `deuteron db` on the cloud's database, as on a server's machine.
    #[track_caller]
    pub fn db(&self, words: &str) -> String {
        let (state, url) = (self.site.dir().join(SERVERS[0]), self.postgres.url());
        self.site.deuteron(&format!("db {words} --state-dir {} --database {url}", state.display())).succeeds()
    }

    /// Starts a stopped part, and asserts that it runs `binary`.
    #[track_caller]
    pub fn start(&self, part: &str, binary: &Path) {
        self.site.control(&format!("start {part}"));
        let running = std::fs::read_link(format!("/proc/{}/exe", self.site.pid(part))).unwrap();
        assert_eq!(running, binary.canonicalize().unwrap(), "the program of {part}");
    }
}

/// A node's server follows from the servers' random ports, so one lab in four has an idle server.
fn lab_with_nodes_on_both_servers(binary: &Path, config: &Path) -> (Lab, Postgres) {
    loop {
        let postgres = Postgres::install();
        let (url, file) = (postgres.url(), config.display());
        let arguments =
            format!("--nodes 3 --compute-only 1 --servers 2 --database {url} --config-file {file}");
        let lab = Lab::up_by(binary, &arguments);
        if BTreeSet::from_iter(node_holders(&lab)).len() == SERVERS.len() {
            return (lab, postgres);
        }
    }
}

/// The index of each node's server.
pub fn node_holders(lab: &Lab) -> [usize; 3] {
    NODES.map(|node| holder_of(node, &apis(lab)))
}

fn agent(api: &Api, kind: &str, host: &str) -> Record {
    api.list("agent").into_iter().find(|agent| agent["agent_type"] == kind && agent["host"] == host).unwrap()
}
