//! Copies of the controller's state, for work that must not run on its task.

use std::collections::{BTreeSet, HashMap};

use deuteron_openflow::{EncodedFlow, FlowFilter, Group, MultipartReply, MultipartRequest, PortDesc};
use deuteron_protocol::{Bridge, BridgeReport};
use deuteron_topology::{Id, Model, Network, Node, RecordRef, Settings};

use super::{Error, Operator, UnansweredUpstream};
use crate::compiler::{BridgeId, Program};
use crate::controller::Controller;
use crate::pipeline::Table;
use crate::port_map::PortStates;

/// The inputs from which the current flows were compiled.
pub struct Snapshot {
    pub model: Model,
    pub reports: Model,
    pub settings: Settings,
    /// As in [`Contact`].
    pub silent_upstreams: BTreeSet<Id<Network>>,
}

/// What the controller knows of its switches at one moment.
#[derive(Default)]
pub struct Health {
    pub model: Model,
    pub reports: Model,
    /// Only those that are connected.
    pub switches: HashMap<BridgeId, SwitchHealth>,
    /// The records for which some flows could not be compiled.
    pub uncompiled: BTreeSet<RecordRef>,
    pub upstreams: Vec<UnansweredUpstream>,
}

/// Whom the controller hears.
#[derive(Default)]
pub struct Contact {
    /// The nodes whose integration bridge is connected.
    pub connected: BTreeSet<Id<Node>>,
    pub reports: Model,
    /// The external networks whose upstream routers answer no gateway.
    pub silent_upstreams: BTreeSet<Id<Network>>,
}

pub struct SwitchHealth {
    pub ports: PortStates,
    /// Each record of which the switch refused a flow, and the reason.
    pub refused: Vec<(Option<RecordRef>, String)>,
    /// The switch is known to lack flows, because they were refused or could not be compiled.
    pub is_incomplete: bool,
    /// Someone else has changed the switch, and the repair is still to come.
    pub has_drifted: bool,
}

/// Everything that decides how one bridge forwards.
pub struct BridgeDump {
    pub report: BridgeReport,
    pub ports: Vec<PortDesc>,
    pub groups: Vec<Group>,
    /// The flows that were read from the switch.
    pub flows: Vec<EncodedFlow>,
    /// Only learned flows were read. The others are those of the first of `programs`.
    pub is_learned_only: bool,
    /// The wanted program before and after the switch was read.
    pub programs: [Program; 2],
}

impl Operator {
    /// With `needs_all_writes`, this waits until every earlier write has been compiled.
    pub async fn snapshot(&self, needs_all_writes: bool) -> Result<Snapshot, Error> {
        self.send(needs_all_writes, |controller| {
            Ok(Snapshot {
                silent_upstreams: controller.silent_upstreams(),
                model: controller.compiler.model().clone(),
                reports: controller.reports.clone(),
                settings: controller.compiler.settings().clone(),
            })
        })
        .await
    }

    pub async fn health(&self) -> Result<Health, Error> {
        self.ask_now(|controller| Ok(controller.health())).await
    }

    /// Much cheaper than [`Self::health`], as it copies nothing of any port.
    pub async fn contact(&self) -> Result<Contact, Error> {
        self.ask_now(|controller| {
            let bridges = controller.bridges.identified().map(|(bridge, _)| bridge);
            Ok(Contact {
                connected: bridges.filter(|it| it.1 == Bridge::Integration).map(|it| it.0).collect(),
                reports: controller.reports.clone(),
                silent_upstreams: controller.silent_upstreams(),
            })
        })
        .await
    }

    /// A switch does nothing else while its flows are read. With `trusts_program`, a switch that is believed
    /// to hold its program is asked only for the flows that it has learned.
    pub async fn dump(&self, bridge: BridgeId, trusts_program: bool) -> Result<BridgeDump, Error> {
        let id = bridge.clone();
        let found = self.ask_now(move |controller| {
            let bridges =
                controller.bridges_of(controller.compiler.model().get(id.0).ok_or(Error::NoReport)?)?;
            let report = bridges.iter().find(|report| report.role == id.1).ok_or(Error::NotConnected)?;
            let is_known = trusts_program && controller.holds_its_program(&id);
            Ok((report.clone(), controller.inspector(report)?, controller.compiler.program(&id), is_known))
        });
        let (report, inspector, before, is_learned_only) = found.await?;
        let table = is_learned_only.then_some(Table::Fdb.into());
        let flows = match is_learned_only && bridge.1 != Bridge::Integration {
            true => Vec::new(),
            false => inspector.flows(FlowFilter { table, ..FlowFilter::default() }).await?,
        };
        let flows = flows.into_iter().map(|stats| stats.flow).collect();
        let ports = listed!(inspector.dump(MultipartRequest::PortDesc).await?, PortDesc);
        let groups = listed!(inspector.dump(MultipartRequest::GroupDesc).await?, GroupDesc);
        let after = self.ask_now(move |controller| Ok(controller.compiler.program(&bridge))).await?;
        Ok(BridgeDump { report, ports, groups, flows, is_learned_only, programs: [before, after] })
    }
}

impl Controller {
    fn silent_upstreams(&self) -> BTreeSet<Id<Network>> {
        self.responder.long_silent_upstreams(&self.compiler, tokio::time::Instant::now())
    }

    fn health(&self) -> Health {
        let model = self.compiler.model();
        let switches = self.bridges.identified().map(|(bridge, switch)| {
            let refused =
                switch.shortfall.refused.iter().map(|(cookie, why)| (cookie.record(model), why.clone()));
            let health = SwitchHealth {
                ports: switch.ports.clone(),
                refused: refused.collect(),
                is_incomplete: switch.shortfall != Default::default(),
                has_drifted: switch.has_drifted,
            };
            (bridge.clone(), health)
        });
        Health {
            model: model.clone(),
            reports: self.reports.clone(),
            switches: switches.collect(),
            uncompiled: self.compiler.faults().iter().map(|subject| subject.record()).collect(),
            upstreams: self.responder.unanswered_upstreams(&self.compiler, tokio::time::Instant::now()),
        }
    }

    /// Whether nothing says that the switch holds other flows than were compiled for it.
    fn holds_its_program(&self, bridge: &BridgeId) -> bool {
        self.bridges
            .get(bridge)
            .is_some_and(|switch| !switch.has_drifted && switch.shortfall == Default::default())
            && self.overrides.on(bridge).is_empty()
    }
}
