//! The providers below a hypervisor's: one for its switch, and below that one for each physical bridge.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::Method;
use deuteron_topology::RuleDirection;
use deuteron_topology::{Model, Node};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use uuid::{Uuid, uuid};

use super::client::{Client, PlacementError};
use super::names;

/// That of Neutron's Open vSwitch driver.
const NAMESPACE: Uuid = uuid!("87ee7d5c-73bb-11e8-9008-c4d987b2a692");
const AGENT: &str = "Open vSwitch agent";
const MAX_TOTAL: u32 = i32::MAX as u32;

#[derive(Default, PartialEq, Eq)]
pub(super) struct Capacity {
    packet_rates: BTreeMap<RuleDirection, u32>,
    /// The physical network and the kilobits a second of each bridge.
    bridges: BTreeMap<String, (String, u32)>,
}

#[derive(Deserialize)]
struct Listed {
    uuid: Uuid,
    parent_provider_uuid: Option<Uuid>,
}

struct Provider {
    uuid: Uuid,
    name: String,
    parent: Uuid,
    traits: BTreeSet<String>,
    totals: Vec<(&'static str, u32)>,
}

impl Capacity {
    /// By hypervisor.
    pub fn all(model: &Model) -> BTreeMap<String, Self> {
        let mut capacities = BTreeMap::<String, Self>::new();
        for Node { facts, .. } in model.referrers(Node::HYPERVISORS) {
            let capacity =
                capacities.entry(facts.capabilities.hypervisor.clone().unwrap_or_default()).or_default();
            capacity.packet_rates.extend(&facts.capabilities.packet_rates);
            capacity.bridges.extend(facts.capabilities.bandwidths.iter().filter_map(|(physnet, &kbps)| {
                Some((facts.bridge_mappings.get(physnet)?.clone(), (physnet.clone(), kbps)))
            }));
        }
        capacities.retain(|_, capacity| !capacity.is_empty());
        capacities
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Writes only what differs.
    pub async fn publish(&self, client: &mut Client, hypervisor: &str) -> Result<(), PlacementError> {
        let Some(root) = list(client, "name", hypervisor).await?.pop() else {
            let why = "Nova has no provider of that name; if it has another for the node, \
                       set [ovs] resource_provider_default_hypervisor there";
            return if self.is_empty() { Ok(()) } else { Err(PlacementError::Refused(why.into())) };
        };
        let tree = list(client, "in_tree", &root.uuid.to_string()).await?;
        let switch = Uuid::new_v5(&NAMESPACE, hypervisor.as_bytes());
        let wanted = self.providers(hypervisor, root.uuid, switch);
        // Placement refuses to remove what is allocated, and that must not block the other changes.
        let mut outcome = Ok(());
        let mut note = |step| match step {
            Err(PlacementError::Refused(_)) => {
                outcome = step;
                Ok(())
            }
            step => step,
        };
        for provider in &wanted {
            note(provider.publish(client, tree.iter().any(|it| it.uuid == provider.uuid)).await)?;
        }
        let bridges = tree.iter().filter(|it| it.parent_provider_uuid == Some(switch));
        for Listed { uuid, .. } in bridges.chain(tree.iter().filter(|it| it.uuid == switch)) {
            if wanted.iter().all(|provider| provider.uuid != *uuid) {
                note(
                    client.call(Method::DELETE, &format!("resource_providers/{uuid}"), None).await.map(drop),
                )?;
            }
        }
        outcome
    }

    /// Parents first.
    fn providers(&self, hypervisor: &str, root: Uuid, switch: Uuid) -> Vec<Provider> {
        let normal = || names::vnic_trait("normal");
        let top = (!self.is_empty()).then(|| Provider {
            uuid: switch,
            name: format!("{hypervisor}:{AGENT}"),
            parent: root,
            traits: [normal()].into(),
            totals: self.packet_rates.iter().map(|(&way, &kpps)| (names::packet_rate(way), kpps)).collect(),
        });
        let bridges = self.bridges.iter().map(|(bridge, (physnet, kbps))| Provider {
            uuid: Uuid::new_v5(&NAMESPACE, format!("{hypervisor}:{bridge}").as_bytes()),
            name: format!("{hypervisor}:{AGENT}:{bridge}"),
            parent: switch,
            traits: [normal(), names::physnet_trait(physnet)].into(),
            totals: vec![(names::EGRESS_BANDWIDTH, *kbps)],
        });
        top.into_iter().chain(bridges).collect()
    }
}

impl Provider {
    async fn publish(&self, client: &mut Client, exists: bool) -> Result<(), PlacementError> {
        let Self { uuid, name, parent, traits, totals } = self;
        if !exists {
            let new = json!({"uuid": uuid, "name": name, "parent_provider_uuid": parent});
            client.call(Method::POST, "resource_providers", Some(&new)).await?;
        }
        let path = format!("resource_providers/{uuid}/traits");
        let held = client.get(&path).await?;
        if BTreeSet::deserialize(&held["traits"]).ok().as_ref() != Some(traits) {
            for name in traits {
                client.call(Method::PUT, &format!("traits/{name}"), None).await?;
            }
            replace(client, &path, &held, "traits", json!(traits)).await?;
        }
        let path = format!("resource_providers/{uuid}/inventories");
        let held = client.get(&path).await?;
        // An operator's reserve and allocation ratio stay.
        let inventories = Json::Object(Map::from_iter(totals.iter().map(|&(class, total)| {
            let mut inventory = held["inventories"][class].as_object().cloned().unwrap_or_default();
            inventory.insert("total".into(), total.min(MAX_TOTAL).into());
            (class.to_owned(), inventory.into())
        })));
        if inventories != held["inventories"] {
            replace(client, &path, &held, "inventories", inventories).await?;
        }
        Ok(())
    }
}

/// Refused if the provider has changed since `held` was read.
async fn replace(
    client: &mut Client,
    path: &str,
    held: &Json,
    key: &str,
    value: Json,
) -> Result<(), PlacementError> {
    const GENERATION: &str = "resource_provider_generation";
    client.call(Method::PUT, path, Some(&json!({GENERATION: held[GENERATION], key: value}))).await.map(drop)
}

async fn list(client: &mut Client, filter: &str, value: &str) -> Result<Vec<Listed>, PlacementError> {
    let value = String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()));
    let answer = client.get(&format!("resource_providers?{filter}={value}")).await?;
    Vec::deserialize(&answer["resource_providers"])
        .map_err(|error| PlacementError::Unavailable(format!("its answer is no list of providers: {error}")))
}
