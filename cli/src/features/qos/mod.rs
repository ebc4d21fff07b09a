//! The capacity that a node offers, under the keys of Neutron's `openvswitch_agent.ini`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use deuteron_agent::Settings;
use deuteron_agent::features::qos::QosSettings;
use deuteron_topology::RuleDirection;

use crate::config::Config;
use crate::config::agent::host_name;
use crate::config::keys::{Key, keys};
use crate::feature::Feature;

pub struct Qos;

impl Feature for Qos {
    fn agent_keys(&self) -> Vec<Key> {
        keys! {
            ["ovs"]
            resource_provider_bandwidths "`BRIDGE:EGRESS:INGRESS` in kbit/s, for bridges in `bridge_mappings`. Minimum bandwidth rules share out the egress, on the kernel datapath only. The ingress is not used, and either number may be empty."
            resource_provider_packet_processing_without_direction "`:KPPS`, the thousands of packets a second that the switch can process, for minimum packet rates of the direction `any`. The hypervisor's name may stand before the colon."
            resource_provider_packet_processing_with_direction "`:EGRESS:INGRESS`, in place of the key above, for rules that have a direction."
            resource_provider_default_hypervisor ~ "The host name" "The name of Nova's resource provider for this node in Placement."
        }
    }

    fn read_agent(&self, config: &Config, settings: &mut Settings) -> Result<()> {
        let hypervisor =
            config.get("ovs", "resource_provider_default_hypervisor")?.map_or_else(host_name, Ok)?;
        let bandwidths = bandwidths(config, &settings.bridge_mappings)?;
        let packet_rates = packet_rates(config, &hypervisor)?;
        settings.features.set(QosSettings { bandwidths, packet_rates, hypervisor });
        Ok(())
    }
}

/// By physical network.
fn bandwidths(config: &Config, mappings: &BTreeMap<String, String>) -> Result<BTreeMap<String, u32>> {
    const KEY: &str = "resource_provider_bandwidths";
    let (mut listed, mut bandwidths) = (BTreeSet::new(), BTreeMap::new());
    for (bridge, egress) in config.list("ovs", KEY, bandwidth)?.unwrap_or_default() {
        let Some((physnet, _)) = mappings.iter().find(|(_, mapped)| **mapped == bridge) else {
            return Err(config.invalid("ovs", KEY, format!("{bridge} is not in bridge_mappings")));
        };
        if !listed.insert(physnet) {
            return Err(config.invalid("ovs", KEY, format!("{bridge} is listed twice")));
        }
        bandwidths.extend(egress.filter(|&kbps| kbps > 0).map(|kbps| (physnet.clone(), kbps)));
    }
    Ok(bandwidths)
}

/// A bridge and its egress. Nothing here can promise ingress, so that is only checked.
fn bandwidth(text: &str) -> Result<(String, Option<u32>), &'static str> {
    const EXPECTED: &str = "expected BRIDGE:EGRESS_KBPS:INGRESS_KBPS, where either number may be left out";
    let kbps = |text: &str| (!text.is_empty()).then(|| text.parse::<u32>().map_err(|_| EXPECTED)).transpose();
    match Vec::from_iter(text.split(':').map(str::trim))[..] {
        [bridge] => Ok((bridge.to_owned(), None)),
        [bridge, egress, ingress] => {
            kbps(ingress).and(kbps(egress)).map(|egress| (bridge.to_owned(), egress))
        }
        _ => Err(EXPECTED),
    }
}

fn packet_rates(config: &Config, hypervisor: &str) -> Result<BTreeMap<RuleDirection, u32>> {
    const WITHOUT: &str = "resource_provider_packet_processing_without_direction";
    const WITH: &str = "resource_provider_packet_processing_with_direction";
    let read = |key, ways: &[RuleDirection], form| {
        config.get_with("ovs", key, |text| {
            let expected = || format!("expected one {form}, where any part may be empty");
            let parts = Vec::from_iter(text.split(':').map(str::trim));
            if text.contains(',') || ![1, 1 + ways.len()].contains(&parts.len()) {
                return Err(expected());
            }
            if !["", hypervisor].contains(&parts[0]) {
                return Err(format!(
                    "the hypervisor here is {hypervisor}; set resource_provider_default_hypervisor"
                ));
            }
            let rates = ways.iter().zip(&parts[1..]).filter(|(_, rate)| !["", "0"].contains(rate));
            rates.map(|(&way, rate)| Ok((way, rate.parse().map_err(|_| expected())?))).collect()
        })
    };
    let without = read(WITHOUT, &[RuleDirection::Any], "HYPERVISOR:KPPS")?;
    let with =
        read(WITH, &[RuleDirection::Egress, RuleDirection::Ingress], "HYPERVISOR:EGRESS_KPPS:INGRESS_KPPS")?;
    if without.is_some() && with.is_some() {
        return Err(config.invalid("ovs", WITH, format!("set it or {WITHOUT}, not both")));
    }
    Ok(without.or(with).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::agent::Flags;
    use crate::config::tests::config;

    fn read(keys: &str) -> Result<QosSettings> {
        let config = config(&format!("[ovs]\n{keys}\nbridge_mappings = a:br-a, b:br-b"));
        let flags = Flags { server: "http://127.0.0.1:9696".parse().ok(), ..Flags::default() };
        Ok(crate::agent::settings(&config, flags)?.0.features.get())
    }

    #[test]
    fn every_key_is_read() {
        let keys = "resource_provider_bandwidths = br-a::5, br-b:1000:\n\
                    resource_provider_packet_processing_with_direction = big:7:\n\
                    resource_provider_default_hypervisor = big";
        let QosSettings { bandwidths, packet_rates, hypervisor } = read(keys).unwrap();
        assert_eq!(bandwidths, [("b".into(), 1000)].into());
        assert_eq!((&*hypervisor, packet_rates), ("big", [(RuleDirection::Egress, 7)].into()));
    }

    #[test]
    fn a_bad_value_stops_the_start() {
        for (key, value) in [
            ("resource_provider_bandwidths", "br-unmapped:1:1"),
            ("resource_provider_bandwidths", "br-a:fast:1"),
            ("resource_provider_packet_processing_without_direction", ":1:2"),
            ("resource_provider_packet_processing_without_direction", "another host:1"),
            ("resource_provider_packet_processing_with_direction", ":1:-2"),
        ] {
            let error = read(&format!("{key} = {value}")).unwrap_err();
            assert!(error.to_string().starts_with(&format!("a.ini:2: [ovs] {key}")), "{error}");
        }
    }
}
