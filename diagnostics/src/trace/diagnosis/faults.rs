//! Drops that are the operator's to mend.

use deuteron_topology::{Id, Network, Node, Port, Router};

use super::plain;
use crate::trace::scene::Scene;
use crate::trace::story::words;
use crate::trace::walk::{Deviation, Switch};
use crate::trace::{Cause, Loss};
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::closed::is_closed;

impl Scene {
    /// A tenant learns only that the fault is the cloud's.
    pub fn for_viewer(&self, loss: Loss) -> Loss {
        use Cause::*;
        match loss.cause {
            NoLiveGateway | NoPath | ForeignFlow | MissingFlow | Unexplained if !self.sight.is_operator() => {
                plain(Unexplained, "a fault in the cloud drops it, and not a setting of your project".into())
                    .advise("Ask the cloud's operator to run this trace.")
            }
            _ => loss,
        }
    }

    pub fn unexplained(&self) -> Loss {
        plain(Cause::Unexplained, "no flow takes it further".into())
            .advise("Run the trace with --flows to see the last lookups, and check the cloud's health.")
            .run("deuteron doctor".to_owned())
    }

    pub fn tampered(&self, switch: &Switch, deviation: Deviation) -> Loss {
        if matches!(deviation, Deviation::Foreign(flow) if is_closed(flow)) {
            let (bridge, host) = (&switch.report.name, self.host(switch.node));
            let text =
                format!("{bridge} on {host} drops it, because it lacks flows that should judge or limit it");
            return (self.loss(Cause::MissingFlow, switch.node, text))
                .advise("Find out which flows the switch refused, or could not be made.")
                .run("deuteron doctor".to_owned());
        }
        let (cause, flow) = match deviation {
            Deviation::Foreign(flow) => (Cause::ForeignFlow, flow),
            Deviation::Missing(flow) => (Cause::MissingFlow, flow),
        };
        let loss = self.loss(cause, switch.node, words::deviation(self, switch, deviation));
        let node = self.model.get(switch.node).map(|node| self.word(node));
        match Cookie(flow.cookie).override_id() {
            Some(id) => {
                loss.advise("Clear the override.").run(format!("deuteron ofctl clear-overrides --id {id}"))
            }
            None => loss
                .advise("Put the switch right, unless `deuteron ofctl overrides` shows that this is meant.")
                .run(node.map(|node| format!("deuteron ofctl resync {node}"))),
        }
    }

    pub(super) fn no_live_gateway(&self, router: &Router) -> Loss {
        let (name, nodes) = (self.name(router.id), router.gateway_nodes());
        let hosts: Vec<_> = nodes.iter().map(|node_binding| self.host(node_binding.node)).collect();
        let (text, advice) = if hosts.is_empty() {
            let advice = "Start an agent with --gateway on a node that has the external network.";
            (format!("{name} has no gateway node"), advice)
        } else {
            let advice = "Start Open vSwitch on one of them, or mend the tunnel network.";
            (format!("no gateway node of {name} answers BFD: {}", hosts.join(", ")), advice)
        };
        self.loss(Cause::NoLiveGateway, router.id, text).advise(advice)
    }

    pub(super) fn dead_tunnel(&self, from: Id<Node>, to: &Node) -> Loss {
        let text = format!("BFD finds the tunnel from {} to {} dead", self.host(from), to.host());
        self.loss(Cause::NoPath, to.id, text)
            .advise("Start Open vSwitch on that node, or mend the tunnel network.")
    }

    pub(super) fn no_uplink(&self, switch: &Switch) -> Loss {
        let text =
            format!("{} on {} has no working port to the wire", switch.report.name, self.host(switch.node));
        self.loss(Cause::NoPath, switch.node, text)
            .advise("Add the physical interface to the bridge, and set it up.")
    }

    pub(super) fn not_carried(&self, network: &Network, from: Id<Node>, to: &Port) -> Option<Loss> {
        let (from, to) = (self.model.get(from)?, self.model.get(to.node()?)?);
        if from.id != to.id && to.is_revoked(&self.model) && !network.uses_physnet_on(&from.facts) {
            let text = format!("{} is revoked, so no tunnel leads to it", to.host());
            let advice = "Move the guest to another node, or give that one a new token.";
            return Some(self.loss(Cause::NoPath, to.id, text).advise(advice));
        }
        let [here, there] = [from, to].map(|node| network.segment_on(&node.facts));
        let is_local =
            here.is_some_and(|segment| deuteron_ofcontroller::pipeline::transport_bridge(segment).is_none());
        (from.id != to.id && (is_local || here != there)).then(|| {
            let text =
                format!("no segment of {} joins {} and {}", self.name(network.id), from.host(), to.host());
            self.loss(Cause::NoPath, network.id, text)
                .advise("Put both guests on nodes that share a segment of the network.")
        })
    }
}
