//! What an operator can ask the controller. The answers' serde forms are the operator API's bodies.

mod examination;
mod record_flows;

use deuteron_openflow::PortDesc;
use deuteron_topology::{BridgeReport, LookupError, Node, NodeReport};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::bridges::Switch;
use super::{Controller, Generation};
use crate::compiler::{Cookie, Item};
use crate::switch::{Inspector, SessionError};
pub use record_flows::{BridgeFlows, FlowLine, RecordFlows};

pub(super) type Question = Box<dyn FnOnce(&Controller) + Send>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no node is named '{name}'; the nodes are: {}", known.join(", "))]
    UnknownNode { name: String, known: Vec<String> },
    #[error("the node has no bridge named '{name}'; its bridges are: {}", known.join(", "))]
    UnknownBridge { name: String, known: Vec<String> },
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("the node's agent has not reported since this server started; start the agent")]
    NoReport,
    #[error("the bridge is not connected; check that ovs-vswitchd runs and can reach this server")]
    NotConnected,
    #[error("the switch did not answer: {0}")]
    Switch(#[from] SessionError),
    #[error("the controller is stopping")]
    Stopped,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SwitchSummary {
    pub node: String,
    pub bridge: String,
    pub datapath_id: String,
    pub connected: bool,
    /// The switch has confirmed its newest program.
    pub in_sync: bool,
    /// How many flows are wanted.
    pub flows: usize,
    /// One line for each record of which the switch refused a flow.
    pub refused: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SwitchDetail {
    pub datapath_id: String,
    pub ports: Vec<PortDetail>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortDetail {
    pub ofport: u32,
    pub name: String,
    pub mac: String,
    pub up: bool,
    pub attachment: Option<deuteron_topology::Attachment>,
}

/// How one bridge differs from what is wanted. Flows and meters are in the syntax of `ovs-ofctl`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Difference {
    pub node: String,
    pub bridge: String,
    /// Why the bridge could not be compared.
    pub problem: Option<String>,
    pub missing: Vec<String>,
    pub unwanted: Vec<String>,
}

#[derive(Clone)]
pub struct Operator {
    questions: mpsc::Sender<Question>,
}

impl Operator {
    pub(super) fn new(questions: mpsc::Sender<Question>) -> Self {
        Self { questions }
    }

    pub async fn switches(&self) -> Result<Vec<SwitchSummary>, Error> {
        self.ask(|controller| {
            let nodes = controller.nodes(None)?.into_iter();
            let bridges = nodes
                .flat_map(|node| controller.bridges_of(node).into_iter().flatten().map(move |b| (node, b)));
            Ok(bridges.map(|(node, bridge)| controller.summary(node, bridge)).collect())
        })
        .await
    }

    pub async fn show(&self, node: String, bridge: String) -> Result<SwitchDetail, Error> {
        let (report, inspector) = self.find(node, bridge).await?;
        let attachment = |ofport| report.ports.iter().find(|port| port.ofport == ofport);
        let ports = inspector.ports().await?.into_iter().map(|port| PortDetail {
            ofport: port.number,
            mac: deuteron_topology::Mac(port.mac).to_string(),
            up: port.config & PortDesc::PORT_DOWN == 0 && port.state & PortDesc::LINK_DOWN == 0,
            attachment: attachment(port.number).map(|port| port.attachment.clone()),
            name: port.name,
        });
        let mut ports: Vec<_> = ports.collect();
        ports.sort_by_key(|port| port.ofport);
        Ok(SwitchDetail { datapath_id: report.datapath_id.to_string(), ports })
    }

    /// The flows that the switch really holds, with their counters.
    pub async fn dump_flows(&self, node: String, bridge: String) -> Result<Vec<String>, Error> {
        let (_, inspector) = self.find(node, bridge).await?;
        Ok(inspector.flows().await?.iter().map(ToString::to_string).collect())
    }

    /// The bridges that differ from what is wanted, or that cannot be compared.
    pub async fn diff(&self, node: Option<String>) -> Result<Vec<Difference>, Error> {
        let bridges = self.ask(move |controller| {
            let mut found = Vec::new();
            for node in controller.nodes(node.as_deref())? {
                let host = || node.host().to_owned();
                match controller.bridges_of(node) {
                    Ok(bridges) => found
                        .extend(bridges.iter().map(|b| (host(), b.name.clone(), controller.inspector(b)))),
                    Err(error) => found.push((host(), node.facts.integration_bridge.clone(), Err(error))),
                }
            }
            Ok(found)
        });
        let mut differences = Vec::new();
        for (node, bridge, inspector) in bridges.await? {
            let mut difference = Difference { node, bridge, ..Difference::default() };
            let lines = |items: &[Item]| items.iter().map(ToString::to_string).collect::<Vec<_>>();
            match async { Ok::<_, Error>(inspector?.drift().await?) }.await {
                Ok(edits) if edits.is_empty() => continue,
                Ok(edits) => {
                    difference.missing = lines(&edits.add);
                    difference.unwanted = [lines(&edits.remove), lines(&edits.overwritten)].concat();
                }
                Err(error) => difference.problem = Some(error.to_string()),
            }
            differences.push(difference);
        }
        Ok(differences)
    }

    async fn find(&self, node: String, name: String) -> Result<(BridgeReport, Inspector), Error> {
        self.ask(move |controller| {
            let bridges = controller.bridges_of(controller.node(&node)?)?;
            let Some(bridge) = bridges.iter().find(|bridge| bridge.name == name) else {
                return Err(Error::UnknownBridge {
                    name,
                    known: bridges.iter().map(|b| b.name.clone()).collect(),
                });
            };
            Ok((bridge.clone(), controller.inspector(bridge)?))
        })
        .await
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = oneshot::channel();
        let question: Question = Box::new(|controller| drop(sender.send(question(controller))));
        self.questions.send(question).await.map_err(|_| Error::Stopped)?;
        answer.await.map_err(|_| Error::Stopped)?
    }
}

impl Controller {
    /// One node, or all by name.
    fn nodes(&self, name: Option<&str>) -> Result<Vec<&Node>, Error> {
        if let Some(name) = name {
            return Ok(vec![self.node(name)?]);
        }
        let mut nodes: Vec<&Node> = self.compiler.model().all().collect();
        nodes.sort_by_key(|node| node.host());
        Ok(nodes)
    }

    fn node(&self, name: &str) -> Result<&Node, Error> {
        let model = self.compiler.model();
        model.get(Node::id_of(name)).or_else(|| model.get(name.parse().ok()?)).ok_or_else(|| {
            let known = self.nodes(None).into_iter().flatten().map(|node| node.host().to_owned()).collect();
            Error::UnknownNode { name: name.to_owned(), known }
        })
    }

    fn bridges_of(&self, node: &Node) -> Result<&[BridgeReport], Error> {
        Ok(&self.reports.get(NodeReport::id_of(node.id)).ok_or(Error::NoReport)?.bridges)
    }

    fn inspector(&self, bridge: &BridgeReport) -> Result<Inspector, Error> {
        Ok(self.bridges.switch(bridge.datapath_id).ok_or(Error::NotConnected)?.session.inspector())
    }

    fn summary(&self, node: &Node, bridge: &BridgeReport) -> SwitchSummary {
        let switch = self.bridges.switch(bridge.datapath_id);
        let refusal = |(&cookie, reason): (&Cookie, &String)| match cookie.record(self.compiler.model()) {
            Some(record) => format!("{record}: {reason}"),
            None => reason.clone(),
        };
        SwitchSummary {
            node: node.host().to_owned(),
            bridge: bridge.name.clone(),
            datapath_id: bridge.datapath_id.to_string(),
            connected: switch.is_some(),
            in_sync: switch.is_some_and(|switch: &Switch| switch.holds(Generation::MAX)),
            flows: self.compiler.program(&(node.id, bridge.role.clone())).flow_count(),
            refused: switch.into_iter().flat_map(|switch| &switch.refused).map(refusal).collect(),
        }
    }
}
