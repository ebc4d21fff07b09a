//! The part of Open vSwitch's database that holds queues.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_ovsdb::{Uuid, database, table};

use crate::switch::Map;

table!(Bridge = "Bridge" { name: String, ports: BTreeSet<Uuid> });
table!(Port = "Port" { interfaces: BTreeSet<Uuid>, qos: Option<Uuid>, external_ids: Map });
table!(Interface = "Interface" { r#type: String });
table!(Qos = "QoS" { r#type: String, queues: BTreeMap<i64, Uuid>, other_config: Map, external_ids: Map });
table!(Queue = "Queue" { other_config: Map, external_ids: Map });
database!(QueueTables = "Open_vSwitch" {
    bridges: Bridge,
    ports: Port,
    interfaces: Interface,
    qos: Qos,
    queues: Queue,
});

impl QueueTables {
    /// The rows of the bridge's ports that lead to the physical network.
    pub fn uplinks(&self, bridge: &str) -> impl Iterator<Item = Uuid> {
        let is_uplink = |port: &Port| {
            let mut interfaces = port.interfaces.iter().filter_map(|row| self.interfaces.get(row));
            !port.external_ids.contains_key(crate::switch::OWNER_KEY)
                && interfaces.all(|it| !["internal", "patch"].contains(&&*it.r#type))
        };
        let ports = self.bridges.values().filter(move |it| it.name == bridge).flat_map(|it| &it.ports);
        ports.copied().filter(move |row| self.ports.get(row).is_some_and(is_uplink))
    }
}
