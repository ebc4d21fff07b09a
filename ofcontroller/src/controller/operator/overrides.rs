//! Flows that an operator adds or hides while debugging. They live in this process's memory alone.

use deuteron_openflow::{EncodedFlow, Flow, Selector};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BridgeFilter, Error, Operator};
use crate::compiler::{BridgeId, Cookie};
use crate::controller::Controller;
use crate::pipeline::{self, conntrack};
use crate::switch::Override;

/// On all bridges together.
const MAX_OVERRIDES: usize = 256;

/// Its serde form is the body that sets an override.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum OverrideCommand {
    AddFlow {
        flow: String,
    },
    DelFlows {
        filter: String,
        #[serde(default)]
        strict: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverrideEntry {
    pub id: u32,
    pub node: String,
    pub bridge: String,
    pub since: Timestamp,
    pub set_by: OverrideCommand,
}

impl OverrideEntry {
    /// Whether it keeps this flow of the pipeline off its bridge.
    pub fn displaces(&self, flow: &EncodedFlow) -> bool {
        self.set_by.effect(self.id).is_ok_and(|effect| effect.displaces_flow(flow))
    }
}

/// What a command did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OverrideChange {
    pub set: Option<OverrideEntry>,
    /// How many of the pipeline's flows that keeps off the switch.
    pub displaced: usize,
    pub cleared: Vec<OverrideEntry>,
}

#[derive(Default)]
pub(in crate::controller) struct Overrides {
    last_id: u32,
    all: Vec<(OverrideEntry, BridgeId, Override)>,
}

impl Overrides {
    pub(in crate::controller) fn on(&self, bridge: &BridgeId) -> Vec<Override> {
        self.all.iter().filter(|(_, on, _)| on == bridge).map(|(.., effect)| effect.clone()).collect()
    }
}

impl OverrideCommand {
    fn effect(&self, id: u32) -> Result<Override, Error> {
        let refuse = |reason: &str| Err(Error::BadOverride(reason.into()));
        match self {
            Self::AddFlow { flow } => {
                let flow = Flow { cookie: Cookie::of_override(id).0, ..flow.parse()? };
                if (flow.idle_timeout, flow.hard_timeout, flow.flags) != (0, 0, 0) {
                    return refuse("an override lasts until it is cleared, so it takes no timeout or flag");
                }
                let flow = flow.encode().map_err(|error| Error::BadOverride(error.to_string()))?;
                if pipeline::is_transient(&flow) || conntrack::is_occupancy(&flow) {
                    return refuse("this table holds the switch's own state; choose another");
                }
                Ok(Override::Add(flow))
            }
            Self::DelFlows { filter, .. } if filter.trim().is_empty() => {
                refuse("an empty filter would hide every flow; name a table or a match")
            }
            Self::DelFlows { filter, strict } => {
                let selector: Selector = filter.parse()?;
                let priority = selector.priority.or(strict.then_some(Flow::DEFAULT_PRIORITY));
                Ok(Override::Hide(Selector { priority, is_strict: *strict, ..selector }))
            }
        }
    }
}

impl Operator {
    /// Returns when the switch has it. An override that the switch refuses is not kept.
    pub async fn set_override(
        &self,
        node: String,
        bridge: String,
        command: OverrideCommand,
    ) -> Result<OverrideChange, Error> {
        let prepared = self.change(move |controller| {
            let node = controller.node(&node)?;
            let report = controller.bridge_of(node, &bridge)?;
            let (host, on) = (node.host().to_owned(), (node.id, report.role.clone()));
            let (inspector, program) = (controller.inspector(report)?, controller.compiler.program(&on));
            let id = controller.overrides.last_id.wrapping_add(1);
            let effect = command.effect(id)?;
            controller.overrides.last_id = id;
            let entry = OverrideEntry { id, node: host, bridge, since: Timestamp::now(), set_by: command };
            Ok((entry, on, effect, inspector, program))
        });
        let (entry, on, effect, inspector, program) = prepared.await?;
        // Nothing is kept for a switch that does not answer now.
        inspector.dump(deuteron_openflow::MultipartRequest::Desc).await?;
        let (id, displaced) = (entry.id, program.items().filter(|item| effect.displaces(item)).count());
        let change =
            self.change(move |controller| controller.put_override(entry, on, effect, displaced)).await?;
        if let Some(reason) = inspector.refusals().await?.remove(&Cookie::of_override(id)) {
            self.clear_overrides(BridgeFilter::default(), Some(id)).await?;
            return Err(Error::BadOverride(reason));
        }
        Ok(change)
    }

    pub async fn overrides(&self) -> Result<Vec<OverrideEntry>, Error> {
        self.ask(|controller| Ok(controller.overrides.all.iter().map(|(entry, ..)| entry.clone()).collect()))
            .await
    }

    /// Clears those in `place`, or only the one with `id`.
    pub async fn clear_overrides(
        &self,
        place: BridgeFilter,
        id: Option<u32>,
    ) -> Result<Vec<OverrideEntry>, Error> {
        self.change(move |controller| {
            let node = place.node.as_deref().map(|node| controller.node(node)).transpose()?;
            if let Some((node, bridge)) = node.zip(place.bridge.as_deref()) {
                controller.bridge_of(node, bridge)?;
            }
            let node = node.map(|node| node.id);
            let cleared = controller.take_overrides(|entry, on, _| {
                node.is_none_or(|node| node == on.0)
                    && place.bridge.as_ref().is_none_or(|bridge| *bridge == entry.bridge)
                    && id.is_none_or(|id| id == entry.id)
            });
            match id {
                Some(id) if cleared.is_empty() => Err(Error::UnknownOverride(id)),
                _ => Ok(cleared),
            }
        })
        .await
    }
}

impl Controller {
    fn put_override(
        &mut self,
        entry: OverrideEntry,
        bridge: BridgeId,
        effect: Override,
        displaced: usize,
    ) -> Result<OverrideChange, Error> {
        let is_undone = |_: &OverrideEntry, on: &BridgeId, older: &Override| matches!(older, Override::Add(flow) if *on == bridge && effect.displaces_flow(flow));
        let is_needed = displaced > 0 || matches!(effect, Override::Add(_));
        if is_needed && self.overrides.all.len() >= MAX_OVERRIDES {
            return Err(Error::BadOverride(format!(
                "there are {MAX_OVERRIDES} overrides already; clear some"
            )));
        }
        let cleared = self.take_overrides(is_undone);
        if !is_needed {
            return match cleared.is_empty() {
                true => {
                    Err(Error::BadOverride("the filter selects no flow that is wanted on this bridge".into()))
                }
                false => Ok(OverrideChange { cleared, ..OverrideChange::default() }),
            };
        }
        tracing::warn!(?entry, "an operator set an override");
        self.overrides.all.push((entry.clone(), bridge.clone(), effect));
        self.retarget(&bridge);
        Ok(OverrideChange { set: Some(entry), displaced, cleared })
    }

    fn take_overrides(
        &mut self,
        is_chosen: impl Fn(&OverrideEntry, &BridgeId, &Override) -> bool,
    ) -> Vec<OverrideEntry> {
        let taken: Vec<_> =
            self.overrides.all.extract_if(.., |(entry, on, effect)| is_chosen(entry, on, effect)).collect();
        for (entry, bridge, _) in &taken {
            tracing::info!(entry.id, "an override was cleared");
            self.retarget(bridge);
        }
        taken.into_iter().map(|(entry, ..)| entry).collect()
    }

    fn retarget(&mut self, bridge: &BridgeId) {
        self.generation = self.generation.next(self.generation.revision, self.generation.complete, false);
        self.send_target(bridge, &self.compilation_since(self.compiler.model().clone()));
    }
}
