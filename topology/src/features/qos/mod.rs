//! QoS policies and their rules. A policy is [`Attached`](crate::Attached) to what it governs.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    Direction, Feature, Id, Kind, KindInfo, Link, Meta, Network, Port, PortRole, Record, RecordRef,
    RuleDirection, standard_record,
};

pub(super) struct Qos;

impl Feature for Qos {
    fn kinds(&self) -> &[Kind] {
        &[
            QosPolicy::KIND,
            QosRule::<BandwidthLimit>::KIND,
            QosRule::<PacketRateLimit>::KIND,
            QosRule::<DscpMarking>::KIND,
            QosRule::<MinimumBandwidth>::KIND,
            QosRule::<MinimumPacketRate>::KIND,
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QosPolicy {
    pub id: Id<QosPolicy>,
    pub meta: Meta,
    pub shared: bool,
    /// Its project's new networks get it.
    pub is_default: bool,
}

impl QosPolicy {
    /// A guest's port with none of its own has its network's.
    pub fn of_port(port: &Port, network: &Network) -> Option<Id<Self>> {
        port.attached.get().or_else(|| network.attached.get().filter(|_| port.role() == PortRole::Guest))
    }

    pub fn default_of(project_id: &str) -> Link {
        Link::project(project_id).variant(2)
    }
}

impl Record for QosPolicy {
    standard_record!(20, "qos_policy");
    const DISPLAY_NAME: Option<&str> = Some("QoS policy");

    fn links(&self) -> Vec<Link> {
        let default = self.is_default.then(|| Self::default_of(&self.meta.project_id));
        default.into_iter().chain(self.shared.then_some(Link::EVERYONE)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QosRule<T> {
    pub id: Id<QosRule<T>>,
    pub meta: Meta,
    pub policy: Id<QosPolicy>,
    pub terms: T,
}

/// What one type of rule says. A policy has one rule of each type for each direction.
pub trait RuleType:
    Clone + Debug + Default + Eq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const CODE: u8;
    const NAME: &str;

    fn way(&self) -> RuleDirection;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BandwidthLimit {
    pub max_kbps: u32,
    /// In kilobits. Zero leaves the choice to the pipeline.
    pub max_burst_kbps: u32,
    pub direction: Direction,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PacketRateLimit {
    pub max_kpps: u32,
    /// In thousands of packets. Zero leaves the choice to the pipeline.
    pub max_burst_kpps: u32,
    pub direction: Direction,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DscpMarking {
    pub dscp_mark: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinimumBandwidth {
    pub min_kbps: u32,
    pub direction: Direction,
}

/// No flow keeps it. Nova puts no more of them on a node than its switch can process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinimumPacketRate {
    pub min_kpps: u32,
    pub direction: RuleDirection,
}

macro_rules! terms {
    ($($terms:ty = $code:literal $name:literal, $way:expr;)+) => {$(
        impl RuleType for $terms {
            const CODE: u8 = $code;
            const NAME: &str = $name;

            fn way(&self) -> RuleDirection {
                let way: fn(&Self) -> RuleDirection = $way;
                way(self)
            }
        }
    )+};
}

terms! {
    BandwidthLimit = 21 "bandwidth_limit_rule", |terms| terms.direction.into();
    PacketRateLimit = 22 "packet_rate_limit_rule", |terms| terms.direction.into();
    DscpMarking = 23 "dscp_marking_rule", |_| RuleDirection::Egress;
    MinimumBandwidth = 24 "minimum_bandwidth_rule", |terms| terms.direction.into();
    MinimumPacketRate = 44 "minimum_packet_rate_rule", |terms| terms.direction;
}

impl<T: RuleType> Record for QosRule<T> {
    const KIND: Kind = &KindInfo::of::<Self>(T::CODE, T::NAME);

    standard_record!();

    fn references(&self) -> Vec<RecordRef> {
        vec![self.policy.into()]
    }
}
