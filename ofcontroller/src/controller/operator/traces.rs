//! Reads for a trace the bridges that its packet reaches, and no others.

use deuteron_openflow::{FlowFilter, MultipartReply, MultipartRequest};
use deuteron_protocol::Bridge;
use futures_util::future::join_all;

use super::{Error, Operator};
use crate::compiler::{BridgeId, Item};
use crate::controller::Controller;
use crate::pipeline::Table;
use crate::trace::frames::{self, Batch, Outcomes};
use crate::trace::{self, Request, Scene, Sight, Switch, Trace};

/// Only a frame for an unknown MAC, which is flooded, comes near this.
const MAX_BRIDGES: usize = 48;

impl Operator {
    pub async fn trace(&self, request: Request, sight: Sight) -> Result<Trace, trace::Error> {
        let (scene, plan) = self.study(self.scene(sight).await?, move |scene| scene.plan(&request)).await?;
        let plan = plan?;
        self.study(scene, move |scene| trace::trace(scene, &plan)).await?.1
    }

    pub async fn trace_frames(&self, batch: Batch) -> Result<Outcomes, trace::Error> {
        self.study(self.scene(Sight::Operator).await?, move |scene| frames::follow(scene, &batch)).await?.1
    }

    async fn scene(&self, sight: Sight) -> Result<Scene, trace::Error> {
        // A tenant must not wait for another's large change.
        let scene = self.send(sight.is_operator(), |controller| {
            let (model, settings) =
                (controller.compiler.model().clone(), controller.compiler.settings().clone());
            Ok(Scene::new(model, controller.reports.clone(), settings, sight))
        });
        scene.await.map_err(unavailable)
    }

    /// Does the work again and again, until it has missed no bridge.
    async fn study<T: Send + 'static>(
        &self,
        mut scene: Scene,
        mut work: impl Fn(&Scene) -> T + Send + 'static,
    ) -> Result<(Scene, T), trace::Error> {
        loop {
            let outcome;
            let attempt = tokio::task::spawn_blocking(move || (work(&scene), scene, work));
            (outcome, scene, work) = attempt.await.map_err(unavailable)?;
            let wanted = scene.wanted.take();
            if wanted.is_empty() {
                return Ok((scene, outcome));
            }
            if scene.switches.len() + wanted.len() > MAX_BRIDGES {
                return Err(unavailable(format!("the packet spreads to more than {MAX_BRIDGES} bridges")));
            }
            let is_tenants = !scene.sight.is_operator();
            let readings =
                join_all(wanted.iter().map(|it| self.read_for_trace(it.clone(), is_tenants))).await;
            for (bridge, reading) in wanted.into_iter().zip(readings) {
                let why = |error| {
                    format!("the packet reaches {}, which cannot be read: {error}", scene.host(bridge.0))
                };
                let reading = reading.map_err(why);
                scene.switches.insert(bridge, reading);
            }
        }
    }

    /// A switch does nothing else while its flows are read, so tenants get those that it was sent.
    async fn read_for_trace(&self, bridge: BridgeId, is_tenants: bool) -> Result<Switch, Error> {
        let (node, id) = (bridge.0, bridge.clone());
        let found = self.ask_now(move |controller| {
            let bridges =
                controller.bridges_of(controller.compiler.model().get(node).ok_or(Error::NoReport)?)?;
            let report = bridges.iter().find(|report| report.role == id.1).ok_or(Error::NotConnected)?;
            let is_known = is_tenants && controller.holds_its_program(&id);
            Ok((report.clone(), controller.inspector(report)?, controller.compiler.program(&id), is_known))
        });
        let (report, inspector, before, is_known) = found.await?;
        let filter =
            FlowFilter { table: is_known.then_some(Table::Whereabouts.into()), ..FlowFilter::default() };
        let read = match is_known && bridge.1 != Bridge::Integration {
            true => Vec::new(),
            false => inspector.flows(filter).await?,
        };
        let (mut ports, mut groups) = (Vec::new(), Vec::new());
        for request in [MultipartRequest::PortDesc, MultipartRequest::GroupDesc] {
            for part in inspector.dump(request).await? {
                match part {
                    MultipartReply::PortDesc(more) => ports.extend(more),
                    MultipartReply::GroupDesc(more) => groups.extend(more),
                    _ => {}
                }
            }
        }
        let after = self.ask_now(move |controller| Ok(controller.compiler.program(&bridge))).await?;
        let compare = move || {
            let flow = |item: &Item| if let Item::Flow(flow) = item { Some(flow.clone()) } else { None };
            let known = is_known.then(|| before.items().filter_map(flow)).into_iter().flatten();
            let flows = read.into_iter().map(|stats| stats.flow).chain(known).collect();
            Switch::new(node, report, &ports, flows, groups, [&before, &after])
        };
        tokio::task::spawn_blocking(compare).await.map_err(|_| Error::Stopped)
    }
}

impl Controller {
    /// Whether nothing says that the switch holds other flows than were compiled for it.
    fn holds_its_program(&self, bridge: &BridgeId) -> bool {
        self.bridges
            .get(bridge)
            .is_some_and(|switch| !switch.has_drifted && switch.shortfall == Default::default())
            && self.overrides.on(bridge).is_empty()
    }
}

fn unavailable(why: impl ToString) -> trace::Error {
    trace::Error::Unavailable(why.to_string())
}
