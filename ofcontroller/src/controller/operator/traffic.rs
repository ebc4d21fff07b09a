//! What the switches have counted for load balancers.

use std::collections::BTreeSet;

use deuteron_openflow::FlowFilter;
use deuteron_protocol::Bridge;
use deuteron_protocol::features::load_balancer::Counters;
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::{Id, Scope};

use super::{Operator, visit_all};
use crate::compiler::Cookie;
use crate::features::load_balancer::counted;
use crate::features::load_balancer::layout::BalancerTable;

impl Operator {
    /// A switch that cannot be read counts for nothing.
    pub async fn traffic(self, listeners: Vec<Id<Listener>>) -> Counters {
        let located = self.ask_now(move |controller| {
            let (model, graph) = (controller.compiler.model(), controller.compiler.graph());
            let known = listeners.iter().filter_map(|&listener| model.get(listener));
            let in_flows: Vec<_> = known.filter(|listener| !listener.is_proxied()).collect();
            let nodes: BTreeSet<_> =
                in_flows.iter().flat_map(|it| graph.holders(Scope::of(it.balancer))).collect();
            let cookies: Vec<_> = in_flows.into_iter().map(Cookie::naming).collect();
            Ok((controller.locate_ids(nodes.into_iter().map(|node| (node, Bridge::Integration))), cookies))
        });
        let Ok((bridges, cookies)) = located.await else { return Counters::default() };
        let cookies = &cookies;
        let read = visit_all(bridges, |view| async move {
            let mut sum = Counters::default();
            for cookie in cookies {
                let filter = FlowFilter {
                    table: Some(BalancerTable::ListenerStatistics.into()),
                    cookie: cookie.0,
                    cookie_mask: u64::MAX,
                    ..FlowFilter::default()
                };
                sum = sum + view.inspector.flows(filter).await?.iter().map(counted).sum();
            }
            Ok(sum)
        });
        read.await.into_iter().filter_map(|(_, _, sum)| sum.ok()).sum()
    }
}
