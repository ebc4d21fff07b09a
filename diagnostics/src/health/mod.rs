//! Which records a fault affects, in words that a tenant may read: they name no node and no other project.
//! The doctor finds the causes.

mod floating_ips;
mod hindrances;
mod ports;
mod routers;

use std::collections::{BTreeMap, HashSet};

use deuteron_ofcontroller::operator::Contact;
use deuteron_protocol::health::NodeHealth;
use deuteron_server::AgentState;
use deuteron_topology::{Appliance, Id, Link, Model, Network, Node, Port, Record, RecordRef, plain};

use crate::Features;
use crate::doctor::{Check, Finding, Severity};

const NOT_INSTALLED: Check = Check::feature("not-installed");
const UNREACHABLE: Check = Check::feature("unreachable");
const NO_WAY_OUT: Check = Check::feature("no-way-out");
const NOT_RUNNING: Check = Check::feature("not-running");
const MORE: Check = Check::feature("more");
const MAX_FINDINGS: usize = 1000;
pub const ASK_AN_OPERATOR: &str = "The fault is in the cloud. If it lasts, tell the cloud's operators.";

/// The records to be checked, and what is known of the nodes under them.
pub struct Estate<'a> {
    pub model: &'a Model,
    /// `None` for every project.
    pub project: Option<&'a str>,
    pub can_read: &'a dyn Fn(RecordRef) -> bool,
    pub signs: &'a Signs,
}

/// What is known of the nodes besides their records.
#[derive(Default)]
pub struct Signs {
    pub contact: Contact,
    /// Only those that are connected.
    pub agents: BTreeMap<Id<Node>, AgentState>,
}

impl Signs {
    /// Whether its integration bridge has no connection to this server.
    fn is_silent(&self, node: Id<Node>) -> bool {
        !self.contact.connected.contains(&node)
    }

    fn measured(&self, node: Id<Node>) -> Option<&NodeHealth> {
        self.agents.get(&node).filter(|agent| !agent.is_silent)?.health.as_deref()
    }
}

impl<'a> Estate<'a> {
    pub fn records<R: Record>(&self) -> Vec<&'a R> {
        match self.project {
            Some(project) => self.model.referrers(Link::project(project)).collect(),
            None => self.model.all().collect(),
        }
    }

    /// Errors come first. `explained` are the records that need no further word.
    pub fn findings(&self, features: Features, explained: &HashSet<uuid::Uuid>) -> Vec<Finding> {
        let ports = self.records().into_iter().filter_map(|port| ports::check(self, port));
        let routers = self.records().into_iter().filter_map(|router| routers::check(self, router));
        let mut found: Vec<_> =
            ports.chain(routers).chain(features.iter().flat_map(|it| it.affected(self))).collect();
        found.extend(self.records().into_iter().filter_map(|ip| floating_ips::check(self, ip)));
        found.retain(|finding| finding.record.is_none_or(|record| !explained.contains(&record)));
        found.sort_by(|a, b| {
            let is_mild = |it: &Finding| it.severity != Severity::Error;
            (is_mild(a), &a.problem).cmp(&(is_mild(b), &b.problem))
        });
        if found.len() > MAX_FINDINGS {
            let problem = format!("{} more records are affected.", found.split_off(MAX_FINDINGS).len());
            found.push(MORE.warning(problem, "They are listed as these are mended."));
        }
        found
    }

    /// Such as `port alice`. `None` if the viewer may not read it.
    pub fn name(&self, record: impl Into<RecordRef>) -> Option<String> {
        let record = record.into();
        let stored = self.model.stored(record).filter(|_| (self.can_read)(record))?;
        let name = stored.any_meta().map(|meta| plain(&meta.name)).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| record.uuid.to_string()[..8].into());
        Some(format!("{} {name}", record.kind.display_name()))
    }

    /// Whether the port has a guest that is known to be out of reach.
    pub fn is_out_of_reach(&self, port: &Port) -> bool {
        ports::fault(self, port).is_some_and(|fault| fault != ports::Fault::Silent)
    }

    /// For a record that [can fail on nodes](Record::CAN_FAIL_ON_NODES).
    pub fn uninstalled<R: Record>(&self, record: &R) -> Option<Finding> {
        let id = Some(record.id()).filter(|&id| Node::any_fails(self.model, id))?;
        let problem = format!("The {} could not be set up everywhere, so it loses traffic.", self.name(id)?);
        Some(NOT_INSTALLED.error(problem, ASK_AN_OPERATOR).about(id))
    }

    /// Reports `affected` if the appliance of `owner` does not run.
    pub fn unserved(&self, owner: RecordRef, affected: RecordRef) -> Option<Finding> {
        let appliance = self.model.get(Appliance::id_of(owner.uuid))?;
        let node = appliance.node(self.model);
        let finding = if node.is_none() || appliance.problem.is_some() || appliance.is_cut_off(self.model) {
            let (program, name) = (appliance.program.name, self.name(affected)?);
            NOT_RUNNING.error(format!("The {program} of {name} does not run as it should."), ASK_AN_OPERATOR)
        } else {
            let node = node?;
            match self.signs.is_silent(node) {
                true => self.not_known(affected)?,
                false => hindrances::on(self, node, affected, None)?,
            }
        };
        Some(finding.about(affected))
    }

    /// Whether the node is known to be dead, or to have lost the links by which it reaches the network.
    fn has_lost(&self, node: &Node, network: &Network) -> bool {
        let physnet = network.segment_on(&node.facts).and_then(|segment| segment.physnet());
        let links = self.signs.measured(node.id).into_iter().flat_map(|health| &health.uplinks);
        let mut links = links.filter(|link| link.physnet.as_deref() == physnet).peekable();
        (links.peek().is_some() && links.all(|link| link.state.carries_nothing()))
            // Echoes cross the tunnels, so without those they say nothing of the uplink.
            || (network.is_lost_on(node) && !(physnet.is_some() && node.is_down))
            || (node.is_down && self.signs.is_silent(node.id))
    }

    /// For a record that leads out by `network`.
    fn without_upstream(&self, record: impl Into<RecordRef>, network: &Network) -> Option<Finding> {
        let is_silent = network.admin_state_up && self.signs.contact.silent_upstreams.contains(&network.id);
        let name = is_silent.then(|| self.name(record))??;
        let problem =
            format!("The {name} reaches nothing beyond its external network, whose router does not answer.");
        Some(NO_WAY_OUT.error(problem, ASK_AN_OPERATOR))
    }

    fn not_known(&self, record: impl Into<RecordRef>) -> Option<Finding> {
        let name = self.name(record)?;
        let problem = format!("The cloud has lost contact with {name}, so whether it works is not known.");
        Some(Check::feature("no-contact").warning(problem, ASK_AN_OPERATOR))
    }
}
