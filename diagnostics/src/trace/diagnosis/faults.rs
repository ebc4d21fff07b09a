//! Drops that only the operator can fix.

use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::fail_closed::is_closed;
use deuteron_topology::{Id, Network, Node, Port, Router};

use crate::trace::context::{Command, Context, shell_word};
use crate::trace::describe;
use crate::trace::switch::{Drift, Switch};
use crate::trace::{Cause, DropReport};

impl Context {
    /// A tenant learns only that a fault is the cloud's, and nobody gets a command that would be refused.
    pub fn for_viewer(&self, report: DropReport) -> DropReport {
        use Cause::*;
        match report.cause {
            NoLiveGateway | NoPath | ForeignFlow | MissingFlow | Unexplained
                if !self.access.is_operator() =>
            {
                DropReport::new(
                    Unexplained,
                    "a fault in the cloud drops it, and not a setting of your project".into(),
                )
                .advise("Ask the cloud's operator to run this trace.")
            }
            _ => match report.needs.iter().find_map(|need| self.whom_to_ask(need)) {
                Some(whom) => {
                    let advice = format!("{} {whom}", report.advice);
                    DropReport { advice, commands: Vec::new(), ..report }
                }
                None => report,
            },
        }
    }

    pub fn unexplained(&self) -> DropReport {
        DropReport::new(Cause::Unexplained, "no flow takes it further".into()).advise(
            "Run the trace with --flows to see the last lookups, and see what `deuteron doctor` finds.",
        )
    }

    pub fn drift_report(&self, switch: &Switch, drift: Drift) -> DropReport {
        if matches!(drift, Drift::Foreign(flow) if is_closed(flow)) {
            let (bridge, host) = (&switch.report.name, self.host(switch.node));
            let text =
                format!("{bridge} on {host} drops it, because it lacks flows that should filter or limit it");
            return (self.drop_report(Cause::MissingFlow, switch.node, text))
                .advise("`deuteron doctor` says which flows the switch refused, or could not be made.");
        }
        let (cause, flow) = match drift {
            Drift::Foreign(flow) => (Cause::ForeignFlow, flow),
            Drift::Missing(flow) => (Cause::MissingFlow, flow),
        };
        let report = self.drop_report(cause, switch.node, describe::drift(self, switch, drift));
        let host = self.host(switch.node);
        let hider = || {
            let flow = flow.encode().ok().filter(|_| matches!(drift, Drift::Missing(_)))?;
            let mut here =
                self.overrides.iter().filter(|it| it.node == host && it.bridge == switch.report.name);
            here.find(|it| it.displaces(&flow)).map(|it| it.id)
        };
        match Cookie(flow.cookie).override_id().or_else(hider) {
            Some(id) => report
                .advise(format!("Clear the operator's override {id}."))
                .run(Command::operate(format!("ofctl clear-overrides --id {id}"))),
            None => {
                let node = shell_word(host).unwrap_or_else(|| switch.node.to_string());
                report.advise("Repair the switch.").run(Command::operate(format!("ofctl resync {node}")))
            }
        }
    }

    pub(super) fn no_gateway_node(&self, router: &Router) -> DropReport {
        self.drop_report(
            Cause::NoLiveGateway,
            router.id,
            format!("{} has no gateway node", self.name(router.id)),
        )
        .advise("Start an agent with --gateway on a node that has the external network.")
    }

    /// The fault may as well be that of the node `from`.
    pub(super) fn no_live_gateway(&self, from: Id<Node>, router: &Router) -> DropReport {
        let hosts = Vec::from_iter(router.gateway_nodes().iter().map(|it| self.host(it.node)));
        if hosts.is_empty() {
            return self.no_gateway_node(router);
        }
        let (host, name) = (self.host(from), self.name(router.id));
        let text =
            format!("by BFD, {host} finds none of the gateway nodes of {name} ready: {}", hosts.join(", "));
        self.drop_report(Cause::NoLiveGateway, router.id, text).advise(format!(
            "Check the tunnel network of {host}, and that Open vSwitch runs on one of those."
        ))
    }

    pub(super) fn dead_tunnel(&self, from: Id<Node>, to: &Node) -> DropReport {
        let text = format!("BFD finds the tunnel from {} to {} dead", self.host(from), to.host());
        self.drop_report(Cause::NoPath, to.id, text)
            .advise("Check the tunnel network of both nodes, and that Open vSwitch runs on the second.")
    }

    pub(super) fn no_uplink(&self, switch: &Switch) -> DropReport {
        let text = format!(
            "{} on {} has no working port to the provider network",
            switch.report.name,
            self.host(switch.node)
        );
        self.drop_report(Cause::NoPath, switch.node, text)
            .advise("Check that the physical interface is on the bridge, is set up, and has a carrier.")
    }

    pub(super) fn not_carried(&self, network: &Network, from: Id<Node>, to: &Port) -> Option<DropReport> {
        let (from, to) = (self.model.get(from)?, self.model.get(to.node()?)?);
        if from.id != to.id && to.is_revoked(&self.model) && !network.uses_physnet_on(&from.facts) {
            let text = format!("{} is revoked, so no tunnel leads to it", to.host());
            let advice = "Move the guest to another node, or give that one a new token.";
            return Some(self.drop_report(Cause::NoPath, to.id, text).advise(advice));
        }
        let [here, there] = [from, to].map(|node| network.segment_on(&node.facts));
        let is_local =
            here.is_some_and(|segment| deuteron_ofcontroller::pipeline::transport_bridge(segment).is_none());
        (from.id != to.id && (is_local || here != there)).then(|| {
            let text =
                format!("no segment of {} joins {} and {}", self.name(network.id), from.host(), to.host());
            self.drop_report(Cause::NoPath, network.id, text)
                .advise("Put both guests on nodes that share a segment of the network.")
        })
    }
}
