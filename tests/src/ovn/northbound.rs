//! A cloud in OVN's northbound database, laid out as Neutron's driver does it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use deuteron_ovsdb::{Mutation, NewRow, Operation, Row, Table, table};

use crate::ovsdb::{Transaction, map, named};

table!(Global = "NB_Global" { hv_cfg: i64 });
table!(Switch = "Logical_Switch" { name: String });
table!(SwitchPort = "Logical_Switch_Port" { name: String });
table!(Router = "Logical_Router" { name: String });
table!(RouterPort = "Logical_Router_Port" { name: String });
table!(Route = "Logical_Router_Static_Route" { nexthop: String });
table!(GatewayChassis = "Gateway_Chassis" { name: String });
table!(Nat = "NAT" { external_ip: String });
table!(PortGroup = "Port_Group" { name: String });
table!(Acl = "ACL" { action: String });

/// Holds every guest, and drops what no security group allows.
const DROP_GROUP: &str = "pg_drop";
const DROP_PRIORITY: i64 = 1001;
const ALLOW_PRIORITY: i64 = 1002;

/// Something with addresses on a /24.
pub struct Station {
    pub name: String,
    pub mac: String,
    pub ip: Ipv4Addr,
}

/// One transaction.
#[derive(Default)]
pub struct Changes {
    inserts: Transaction,
    /// By table, row and column: the new rows that it gains. One mutation adds all of them.
    gains: BTreeMap<(&'static str, String, &'static str), Gain>,
}

struct Gain {
    mutate: fn(Row, &[Mutation]) -> Operation,
    rows: BTreeSet<NewRow>,
}

impl Changes {
    pub(super) fn into_operations(self) -> Vec<Operation> {
        let mutations = self.gains.into_iter().map(|((_, name, column), Gain { mutate, rows })| {
            mutate(named(&name), &[Mutation::insert(column, rows)])
        });
        self.inserts.0.into_iter().chain(mutations).collect()
    }

    fn attach<T: Table>(&mut self, name: &str, column: &'static str, row: NewRow) {
        let none = || Gain { mutate: Operation::mutate::<T>, rows: Default::default() };
        self.gains.entry((T::NAME, name.into(), column)).or_insert_with(none).rows.insert(row);
    }

    /// Needed once, before any guest.
    pub fn drop_by_default(&mut self) {
        self.inserts.insert::<PortGroup>(named(DROP_GROUP));
        for is_ingress in [false, true] {
            self.acl(DROP_GROUP, is_ingress, "ip", (DROP_PRIORITY, "drop"));
        }
    }

    /// Allows all egress, and ingress from its own members.
    pub fn security_group(&mut self, group: &str) {
        self.inserts.insert::<PortGroup>(named(group));
        for ip in ["ip4", "ip6"] {
            self.acl(group, false, ip, (ALLOW_PRIORITY, "allow-related"));
            let from_members = format!("{ip} && {ip}.src == ${group}_{ip}");
            self.acl(group, true, &from_members, (ALLOW_PRIORITY, "allow-related"));
        }
    }

    pub fn let_in_tcp(&mut self, group: &str, port: u16) {
        self.acl(group, true, &format!("ip4 && tcp && tcp.dst == {port}"), (ALLOW_PRIORITY, "allow-related"));
    }

    fn acl(&mut self, group: &str, is_ingress: bool, packets: &str, (priority, action): (i64, &str)) {
        let (direction, port) = if is_ingress { ("to-lport", "outport") } else { ("from-lport", "inport") };
        let row = Row::new().with("direction", direction).with("priority", priority).with("action", action);
        let acl = self.inserts.insert::<Acl>(row.with("match", format!("{port} == @{group} && {packets}")));
        self.attach::<PortGroup>(group, "acls", acl);
    }

    pub fn network(&mut self, network: &str) {
        self.inserts.insert::<Switch>(named(network));
    }

    pub fn flat_network(&mut self, network: &str, physnet: &str) {
        self.network(network);
        let row = named(&format!("{network}-wire")).with("type", "localnet").with("addresses", "unknown");
        self.switch_port(network, row.with("options", map([("network_name", physnet)])));
    }

    /// With port security.
    pub fn guest(&mut self, network: &str, group: &str, Station { name, mac, ip }: &Station) {
        let addresses = format!("{mac} {ip}");
        let port = self.switch_port(
            network,
            named(name).with("addresses", &addresses).with("port_security", &addresses),
        );
        for group in [group, DROP_GROUP] {
            self.attach::<PortGroup>(group, "ports", port);
        }
    }

    fn switch_port(&mut self, network: &str, row: Row) -> NewRow {
        let port = self.inserts.insert::<SwitchPort>(row);
        self.attach::<Switch>(network, "ports", port);
        port
    }

    pub fn router(&mut self, router: &str) {
        self.inserts.insert::<Router>(named(router));
    }

    pub fn interface(&mut self, router: &str, network: &str, Station { name, mac, ip }: &Station) {
        let port = self
            .inserts
            .insert::<RouterPort>(named(name).with("mac", mac).with("networks", format!("{ip}/24")));
        self.attach::<Router>(router, "ports", port);
        let peer = named(&format!("{name}-peer")).with("type", "router").with("addresses", "router");
        self.switch_port(network, peer.with("options", map([("router-port", name)])));
    }

    /// An interface that lives on one chassis, with the default route.
    pub fn gateway(&mut self, router: &str, network: &str, own: &Station, chassis: &str, upstream: Ipv4Addr) {
        self.interface(router, network, own);
        let place = named(&format!("{router}-{chassis}")).with("chassis_name", chassis).with("priority", 1);
        let place = self.inserts.insert::<GatewayChassis>(place);
        self.attach::<RouterPort>(&own.name, "gateway_chassis", place);
        let route = Row::new().with("ip_prefix", "0.0.0.0/0").with("nexthop", upstream.to_string());
        let route = self.inserts.insert::<Route>(route);
        self.attach::<Router>(router, "static_routes", route);
    }

    /// Has the gateway answer packets that exceed the MTU inside.
    pub fn gateway_mtu(&mut self, gateway: &Station, mtu: u64) {
        let options = Row::new().with("options", map([("gateway_mtu", &mtu.to_string())]));
        self.inserts.0.push(Operation::update::<RouterPort>(named(&gateway.name), options));
    }

    pub fn snat(&mut self, router: &str, cidr: &str, outside: Ipv4Addr) {
        self.nat(router, outside, Row::new().with("type", "snat").with("logical_ip", cidr));
    }

    /// Distributed: the guest's own chassis translates.
    pub fn floating_ip(&mut self, router: &str, guest: &Station, floating: &Station) {
        let row = Row::new().with("type", "dnat_and_snat").with("logical_ip", guest.ip.to_string());
        self.nat(
            router,
            floating.ip,
            row.with("logical_port", &guest.name).with("external_mac", &floating.mac),
        );
    }

    fn nat(&mut self, router: &str, outside: Ipv4Addr, row: Row) {
        let nat = self.inserts.insert::<Nat>(row.with("external_ip", outside.to_string()));
        self.attach::<Router>(router, "nat", nat);
    }
}
