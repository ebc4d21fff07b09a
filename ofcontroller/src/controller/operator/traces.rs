//! Reads for a trace the bridges that its packet reaches, and no others.

use deuteron_openflow::{FlowFilter, MultipartReply, MultipartRequest};
use futures_util::future::join_all;

use super::{Error, Operator};
use crate::compiler::BridgeId;
use crate::trace::frames::{self, Batch, Outcomes};
use crate::trace::{self, Request, Scene, Sight, Switch, Trace};

/// Only a frame for an unknown MAC, which is flooded, comes near this.
const MOST_BRIDGES: usize = 48;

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
        let scene = self.ask(|controller| {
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
            if scene.switches.len() + wanted.len() > MOST_BRIDGES {
                return Err(unavailable(format!("the packet spreads to more than {MOST_BRIDGES} bridges")));
            }
            let readings = join_all(wanted.iter().map(|bridge| self.read_for_trace(bridge.clone()))).await;
            for (bridge, reading) in wanted.into_iter().zip(readings) {
                let why = |error| {
                    format!("the packet reaches {}, which cannot be read: {error}", scene.host(bridge.0))
                };
                let reading = reading.map_err(why);
                scene.switches.insert(bridge, reading);
            }
        }
    }

    async fn read_for_trace(&self, bridge: BridgeId) -> Result<Switch, Error> {
        let (node, id) = (bridge.0, bridge.clone());
        let found = self.ask(move |controller| {
            let bridges =
                controller.bridges_of(controller.compiler.model().get(node).ok_or(Error::NoReport)?)?;
            let report = bridges.iter().find(|report| report.role == id.1).ok_or(Error::NotConnected)?;
            Ok((report.clone(), controller.inspector(report)?, controller.compiler.program(&id)))
        });
        let (report, inspector, before) = found.await?;
        let flows =
            inspector.flows(FlowFilter::default()).await?.into_iter().map(|stats| stats.flow).collect();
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
        let after = self.ask(move |controller| Ok(controller.compiler.program(&bridge))).await?;
        let compare = move || Switch::new(node, report, &ports, flows, groups, [&before, &after]);
        tokio::task::spawn_blocking(compare).await.map_err(|_| Error::Stopped)
    }
}

fn unavailable(why: impl ToString) -> trace::Error {
    trace::Error::Unavailable(why.to_string())
}
