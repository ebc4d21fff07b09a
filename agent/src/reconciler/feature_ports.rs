//! The ports that features ask for.
//!
//! Each has its feature and its label in `external_ids`. So a restarted agent keeps and reports them before it
//! has a plan, and the flows that lead to them stay in place.

use deuteron_protocol::{Attachment, DecodeError, FeaturePort, NodePlan};

use super::layout::{WantedBridge, WantedPort};
use crate::Settings;
use crate::feature::{Features, VirtualPort};
use crate::switch::{Interface, Map, Port, Switch, map};

const FEATURE_KEY: &str = "deuteron-feature";
const LABEL_KEY: &str = "deuteron-label";

/// Adds the features' ports to the layout. A feature of which the plan says nothing keeps those that it has,
/// and so does one whose configuration cannot be decoded.
pub fn add(
    layout: &mut [WantedBridge],
    switch: &Switch,
    settings: &Settings,
    features: Features,
    plan: Option<&NodePlan>,
) -> Vec<DecodeError> {
    add_present(layout, switch);
    let mut errors = Vec::new();
    for feature in features {
        let name = feature.protocol().name();
        match plan.map_or(Ok(None), |plan| feature.ports(settings, &plan.features)) {
            Ok(Some(ports)) => {
                for bridge in &mut *layout {
                    bridge.ports.retain(|port| !belongs_to(port, name));
                    let own = ports.iter().filter(|port| port.bridge == bridge.role);
                    bridge.ports.extend(own.map(|port| wanted(name, port.clone())));
                }
            }
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
    }
    errors
}

/// Its name fits OpenFlow, whatever the label.
fn wanted(feature: &str, port: VirtualPort) -> WantedPort {
    let VirtualPort { label, interface_type, options, ofport_request, .. } = port;
    let digest = sha1_smol::Sha1::from(format!("{feature}/{label}")).digest().to_string();
    WantedPort {
        name: format!("{interface_type:.3}-{digest:.11}"),
        interface_type,
        options,
        bfd: Map::new(),
        ofport_request,
        attachment: Attachment::of_feature(feature, &label),
    }
}

/// Adds to the layout those that the switch has now.
pub fn add_present(layout: &mut [WantedBridge], switch: &Switch) {
    let as_wanted = |port: &Port| {
        let (feature, label) = (port.external_ids.get(FEATURE_KEY)?, port.external_ids.get(LABEL_KEY)?);
        let Interface { name, r#type, options, bfd, ofport_request, .. } =
            switch.interfaces_of(port).next()?.clone();
        let attachment = Attachment::of_feature(feature, label);
        Some(WantedPort { name, interface_type: r#type, options, bfd, ofport_request, attachment })
    };
    for wanted in layout {
        let ports = switch.bridge(&wanted.name).into_iter().flat_map(|(_, bridge)| switch.ports_of(bridge));
        wanted.ports.extend(ports.filter_map(|(_, port)| as_wanted(port)));
    }
}

fn belongs_to(port: &WantedPort, feature: &str) -> bool {
    matches!(&port.attachment, Attachment::Feature(own) if own.feature == feature)
}

/// What a port with this attachment has in `external_ids`, besides the key of all the agent's ports.
pub fn external_ids(attachment: &Attachment) -> Map {
    let Attachment::Feature(port) = attachment else { return Map::new() };
    let FeaturePort { feature, label } = &**port;
    map([(FEATURE_KEY, feature), (LABEL_KEY, label)])
}
