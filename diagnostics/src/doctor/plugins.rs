//! What can be wrong with the service plugins' records.

use std::collections::{BTreeMap, HashSet};

use deuteron_protocol::features::qos::MinimumBandwidthQueue;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{Appliance, Datapath, Id, Node, Port, RecordRef};

use super::{Ailment, Check, Evidence, listed};

pub(super) fn examine(evidence: &Evidence, live: &HashSet<Id<Node>>) -> Vec<Ailment> {
    let model = &evidence.model;
    (model.all().filter_map(|appliance| homeless(evidence, appliance, live)))
        .chain(model.all().filter_map(|pool| unhealthy(evidence, pool)))
        .chain(model.all().filter_map(|connection| disconnected(evidence, connection)))
        .chain(unkept_guarantees(evidence))
        .collect()
}

fn homeless(evidence: &Evidence, appliance: &Appliance, live: &HashSet<Id<Node>>) -> Option<Ailment> {
    let (model, program) = (&evidence.model, appliance.program.name);
    let router = appliance.router(model).map(|router| RecordRef::from(router.id));
    let owner = router.unwrap_or(Id::<LoadBalancer>::new(appliance.owner).into());
    let name = format!("{program} of {}", evidence.label(owner));
    if let Some(node) = appliance.node(model).filter(|node| live.contains(node)) {
        let host = model.get(node)?.host();
        let problem = format!("The agent of {host} cannot run the {name}: {}.", appliance.problem.as_ref()?);
        let remedy = format!("Read the log of deuteron-agent on {host}. It keeps trying.");
        return Some(Check::NoAppliance.error(problem, remedy).on(host).about(owner));
    }
    let candidates = appliance.candidates(model);
    let hosts = listed(candidates.iter().filter_map(|&node| model.get(node)).map(Node::host));
    let ailment = if candidates.is_empty() {
        let which = if router.is_some() {
            "one of the router's gateway nodes"
        } else {
            "a gateway node that carries its network"
        };
        Check::NoAppliance.error(
            format!("No node can run the {name}."),
            format!("Install {program} on {which}, restart that node's agent, and see that it is enabled."),
        )
    } else if candidates.iter().any(|node| live.contains(node)) {
        Check::NoAppliance.warning(
            format!("The {name} is on no live node yet."),
            "The controller moves it within seconds. If it does not, read the server's log.",
        )
    } else {
        Check::NoAppliance.error(
            format!("Every node that could run the {name} is dead: {hosts}."),
            format!("Bring one back, or add a gateway node that has {program}."),
        )
    };
    Some(ailment.about(owner))
}

fn unhealthy(evidence: &Evidence, pool: &Pool) -> Option<Ailment> {
    let model = &evidence.model;
    model.get(pool.balancer).filter(|balancer| balancer.admin_state_up && pool.admin_state_up)?;
    let members = || model.referrers::<Member>(pool.id).filter(|member| member.admin_state_up);
    let failing = members().filter(|member| !member.is_in_service());
    let failing: Vec<_> = failing.map(|member| member.checked_at().to_string()).collect();
    failing.first()?;
    let (name, balancer) = (evidence.label(pool.id), evidence.label(pool.balancer));
    let problem = format!("In {name} of {balancer}, the health check fails at {}.", listed(failing));
    let remedy =
        "Check that the service runs there, and that its security groups let in the balancer's subnet.";
    let listeners = model.referrers::<Listener>(pool.id).filter(|listener| listener.admin_state_up);
    let listeners: Vec<_> = listeners.map(|listener| evidence.label(listener.id)).collect();
    let ailment =
        if listeners.is_empty() || members().any(|member| member.is_in_service() && member.weight > 0) {
            Check::UnhealthyMember.warning(problem, remedy)
        } else {
            Check::UnhealthyMember
                .error(format!("{problem} No member is left for {}.", listed(listeners)), remedy)
        };
    Some(ailment.about(pool.id))
}

fn disconnected(evidence: &Evidence, connection: &SiteConnection) -> Option<Ailment> {
    let is_enabled = connection.admin_state_up && evidence.model.get(connection.service)?.admin_state_up;
    (is_enabled && !connection.is_up).then(|| {
        let (name, router) = (evidence.label(connection.id), evidence.label(connection.router));
        let problem = format!("The {name} from {router} to {} is down.", connection.peer.address);
        let remedy = "Check that the peer is reached on UDP ports 500 and 4500, and that both ends agree on \
                      the key, the ids, the policies and the prefixes.";
        Check::VpnDown.error(problem, remedy).about(connection.id)
    })
}

/// Ports share the uplink of one physical network on one node.
fn unkept_guarantees(evidence: &Evidence) -> Vec<Ailment> {
    let mut uplinks = BTreeMap::<_, Vec<_>>::new();
    for port in evidence.model.all::<Port>() {
        if let Some((node, MinimumBandwidthQueue { physnet, kbps, .. })) =
            port.node().zip(MinimumBandwidthQueue::of(&evidence.model, port))
        {
            uplinks.entry((node, physnet)).or_default().push((port.id, kbps));
        }
    }
    let unkept = uplinks.into_iter().filter_map(|((node, physnet), ports)| {
        let node = evidence.model.get(node)?;
        let (why, remedy) = shortfall(node, &physnet, ports.iter().map(|&(_, kbps)| u64::from(kbps)).sum())?;
        let (host, names) = (node.host(), listed(ports.iter().map(|&(port, _)| evidence.label(port))));
        let problem = format!("The minimum bandwidth of {names} cannot be kept on {host}: {why}.");
        Some(Check::UnkeptGuarantee.warning(problem, remedy).on(host).about(ports.first()?.0))
    });
    unkept.collect()
}

/// Why the node cannot give `promised` kbit/s, and what to do.
fn shortfall(Node { facts, .. }: &Node, physnet: &str, promised: u64) -> Option<(String, String)> {
    Some(match (facts.bridge_mappings.get(physnet), facts.capabilities.bandwidths.get(physnet)) {
        (None, _) => (
            "their network leaves that node by no physical bridge".into(),
            "Move their guests to a node that has the network's wire.".into(),
        ),
        (_, Some(&capacity)) if promised <= capacity.into() => return None,
        (_, Some(capacity)) => (
            format!("{promised} kbit/s are promised on {physnet}, which has {capacity}"),
            "Move some of their guests to another node, or lower the minimums.".into(),
        ),
        _ if facts.datapath == Datapath::Netdev => (
            "the userspace datapath has no queues".into(),
            "Move their guests to a node with the kernel datapath.".into(),
        ),
        (Some(bridge), None) => (
            format!("the speed of its uplink to {physnet} is not known"),
            format!(
                "Add {bridge}:KBPS:KBPS to [ovs] resource_provider_bandwidths there, and restart the agent."
            ),
        ),
    })
}

#[cfg(test)]
mod tests {
    use deuteron_topology::Meta;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::Severity;

    /// Enabled, and with the nil id unless `fields` has another.
    fn record<T: DeserializeOwned>(mut fields: Value) -> T {
        let nil = uuid::Uuid::nil();
        let common =
            json!({"id": nil, "meta": Meta::default(), "key": 1, "admin_state_up": true, "balancer": nil});
        for (name, value) in common.as_object().unwrap() {
            fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
        }
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_failing_member_is_an_error_once_a_listener_has_no_other() {
        let (model, reports, connected_agents, switches, uncompiled) = Default::default();
        let mut evidence = Evidence { model, reports, connected_agents, switches, uncompiled };
        let (nil, id) = (uuid::Uuid::nil(), uuid::Uuid::from_u128);
        let balancer = json!({
            "provider": "", "network": nil, "subnet": nil, "port": nil, "address": "10.0.0.1", "owns_port": true,
        });
        let pool: Pool = record(json!({"id": id(9), "protocol": "TCP", "algorithm": "ROUND_ROBIN"}));
        let proxying = deuteron_topology::features::load_balancer::ProxyOptions::default();
        let listener = json!({"protocol": "TCP", "port": 80, "default_pool": pool.id, "proxying": proxying});
        evidence.model.put(record::<LoadBalancer>(balancer)).unwrap();
        evidence.model.put(record::<Listener>(listener)).unwrap();
        for (health, severity) in [
            ([None, Some(true)], None),
            ([None, Some(false)], Some(Severity::Warning)),
            ([Some(false); 2], Some(Severity::Error)),
        ] {
            for (number, is_healthy) in (1..).zip(health) {
                let member = json!({
                    "id": id(number), "pool": pool.id, "address": "10.0.0.2", "port": number,
                    "weight": 1, "backup": false, "is_healthy": is_healthy,
                });
                evidence.model.put(record::<Member>(member)).unwrap();
            }
            assert_eq!(unhealthy(&evidence, &pool).map(|it| it.severity), severity);
        }
    }

    #[test]
    fn minimums_are_kept_up_to_the_speed_of_the_uplink() {
        let mut node: Node = record(json!({"facts": {
            "tunnel_types": [], "integration_bridge": "br-int", "datapath": "system", "gateway": false,
            "bridge_mappings": {"known": "br-a", "unknown": "br-b"},
            "abilities": {"programs": [], "bandwidths": {"known": 1000}},
        }}));
        assert_eq!(shortfall(&node, "known", 1000), None);
        assert!(shortfall(&node, "known", 1001).unwrap().0.starts_with("1001 kbit/s are promised"));
        assert!(shortfall(&node, "unknown", 1).unwrap().1.contains("br-b:KBPS:KBPS"));
        assert!(shortfall(&node, "", 1).unwrap().0.contains("no physical bridge"));
        node.facts.datapath = Datapath::Netdev;
        assert!(shortfall(&node, "unknown", 1).unwrap().0.contains("userspace"));
    }
}
