//! What a feature gives the controller, and the set of features that a controller runs with.

use crate::compiler::Rules;
use crate::pipeline::fail_closed::{FailClosed, FailClosedPolicy};
use crate::pipeline::layout::Clash;
use crate::pipeline::{self, Declarations, Layout, PortPredicate};
use crate::responder::PacketInHandler;

/// The name under which the core's declarations are listed.
pub const CORE: &str = "core";

pub trait Feature: Sync {
    /// The name of its folder.
    fn name(&self) -> &'static str;

    /// The tables, register bits, reasons, meters, groups and hooks that it uses.
    fn declarations(&self) -> Declarations {
        Declarations::default()
    }

    /// Adds the functions that turn records into its flows.
    fn add_rules(&self, rules: &mut Rules);

    /// One handler for each punt reason that it declares.
    fn packet_in_handlers(&self) -> &'static [PacketInHandler] {
        &[]
    }

    /// Picks the ports for which its hook in the stage `PORT_INGRESS` must see flooded frames too.
    /// Other ports get their floods in bulk, past that stage or with only one port of several in `SLOT`.
    fn observed_ports(&self) -> Option<PortPredicate> {
        None
    }

    /// What must stop when a switch lacks one of its flows. With none, its records' missing flows stop nothing.
    fn fail_closed(&self) -> Option<&'static dyn FailClosedPolicy> {
        None
    }
}

/// The core together with some features.
pub struct FeatureSet {
    pub layout: Layout,
    pub fail_closed: FailClosed,
    features: &'static [&'static dyn Feature],
}

impl FeatureSet {
    pub fn new(features: &'static [&'static dyn Feature]) -> Self {
        let declared = features.iter().map(|feature| (feature.name(), feature.declarations()));
        Self {
            layout: Layout {
                owners: [(CORE, pipeline::declarations())].into_iter().chain(declared).collect(),
            },
            fail_closed: FailClosed::new(features.iter().filter_map(|it| it.fail_closed()).collect()),
            features,
        }
    }

    pub fn rules(&self) -> Rules {
        let mut rules = Rules::default();
        let observed = self.features.iter().filter_map(|feature| feature.observed_ports());
        pipeline::add_rules(&mut rules, &self.layout, observed.collect());
        self.features.iter().for_each(|feature| feature.add_rules(&mut rules));
        rules
    }

    pub fn packet_in_handlers(&self) -> Vec<PacketInHandler> {
        self.features.iter().flat_map(|feature| feature.packet_in_handlers()).copied().collect()
    }

    /// The declarations that cannot all hold at once. A test holds that the built-in features have none.
    pub fn clashes(&self) -> Vec<Clash> {
        let mut clashes = self.layout.clashes();
        for feature in self.features {
            let mut declared = Vec::from_iter(feature.declarations().punt_reasons.iter().map(|it| it.number));
            let mut handled = Vec::from_iter(feature.packet_in_handlers().iter().map(|it| it.reason));
            declared.sort_unstable();
            handled.sort_unstable();
            clashes.extend((declared != handled).then(|| Clash::Handlers(feature.name())));
        }
        clashes
    }
}
