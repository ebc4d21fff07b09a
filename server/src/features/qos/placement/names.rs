//! Neutron's names for what is in Placement. A cloud that moves in keeps its providers and allocations.

use deuteron_topology::RuleDirection;

pub(crate) const EGRESS_BANDWIDTH: &str = "NET_BW_EGR_KILOBIT_PER_SEC";

pub(crate) fn packet_rate(way: RuleDirection) -> &'static str {
    match way {
        RuleDirection::Ingress => "NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC",
        RuleDirection::Egress => "NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC",
        RuleDirection::Any => "NET_PACKET_RATE_KILOPACKET_PER_SEC",
    }
}

pub(crate) fn physnet_trait(physnet: &str) -> String {
    custom("CUSTOM_PHYSNET_", physnet)
}

pub(crate) fn vnic_trait(vnic_type: &str) -> String {
    custom("CUSTOM_VNIC_TYPE_", vnic_type)
}

/// Each run of other characters than letters and digits becomes one underscore.
fn custom(prefix: &str, name: &str) -> String {
    name.chars().fold(prefix.to_owned(), |mut text, letter| {
        if letter.is_ascii_alphanumeric() {
            text.push(letter.to_ascii_uppercase());
        } else if !text.ends_with('_') {
            text.push('_');
        }
        text
    })
}
