//! How a feature computes its service's configuration for each node.

use std::sync::Arc;

use deuteron_protocol::{Config, FeatureConfigs};
use deuteron_topology::Node;
use deuteron_topology::tracked::View;

type Compute = dyn Fn(&View, &Node) -> FeatureConfigs + Send + Sync;

#[derive(Clone)]
pub(crate) struct NodeConfig(Arc<Compute>);

impl NodeConfig {
    /// `compute` must be pure. It runs again whenever something that it read has changed, and only for the nodes
    /// whose agents have the feature.
    pub fn new<C: Config + 'static>(compute: fn(&View, &Node) -> C) -> Self {
        Self(Arc::new(move |view, node| match C::FEATURE.is_supported_by(&node.facts.capabilities) {
            true => FeatureConfigs::of(&compute(view, node)),
            false => FeatureConfigs::default(),
        }))
    }

    pub(super) fn compute(&self, view: &View, node: &Node) -> FeatureConfigs {
        (self.0)(view, node)
    }
}
