//! Traces on the live switches. Only the bridges that the packet reaches are read.

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::compiler::{BridgeId, Item};
use deuteron_ofcontroller::operator::{self, BridgeDump, Snapshot};
use futures_util::future::join_all;

use super::frames::{self, Batch, Outcomes};
use super::{Error, Request, Scene, Sight, Switch, Trace};

/// Only a frame for an unknown MAC, which is flooded, comes near this.
const MAX_BRIDGES: usize = 48;

pub async fn trace(operator: &Operator, request: Request, sight: Sight) -> Result<Trace, Error> {
    let scene = scene(operator, sight).await?;
    let (scene, plan) = run_until_complete(operator, scene, move |scene| scene.plan(&request)).await?;
    let plan = plan?;
    run_until_complete(operator, scene, move |scene| super::trace(scene, &plan)).await?.1
}

pub async fn trace_frames(operator: &Operator, batch: Batch) -> Result<Outcomes, Error> {
    let scene = scene(operator, Sight::Operator).await?;
    run_until_complete(operator, scene, move |scene| frames::follow(scene, &batch)).await?.1
}

async fn scene(operator: &Operator, sight: Sight) -> Result<Scene, Error> {
    // A tenant must not wait for another's large change.
    let Snapshot { model, reports, settings } =
        operator.snapshot(sight.is_operator()).await.map_err(unavailable)?;
    Ok(Scene::new(model, reports, settings, sight))
}

/// Runs `work`, reads the bridges that it found unread, and repeats until it finds none.
async fn run_until_complete<T: Send + 'static>(
    operator: &Operator,
    mut scene: Scene,
    mut work: impl Fn(&Scene) -> T + Send + 'static,
) -> Result<(Scene, T), Error> {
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
        let readings = join_all(wanted.iter().map(|it| read(operator, it.clone(), is_tenants))).await;
        for (bridge, reading) in wanted.into_iter().zip(readings) {
            let why =
                |error| format!("the packet reaches {}, which cannot be read: {error}", scene.host(bridge.0));
            let reading = reading.map_err(why);
            scene.switches.insert(bridge, reading);
        }
    }
}

/// A switch does nothing else while its flows are read, so a tenant's trace uses the flows that it was sent.
async fn read(operator: &Operator, bridge: BridgeId, is_tenants: bool) -> Result<Switch, operator::Error> {
    let node = bridge.0;
    let BridgeDump { report, ports, groups, mut flows, is_learned_only, programs: [before, after] } =
        operator.dump(bridge, is_tenants).await?;
    let compare = move || {
        if is_learned_only {
            let flow = |item: &Item| if let Item::Flow(flow) = item { Some(flow.clone()) } else { None };
            flows.extend(before.items().filter_map(flow));
        }
        Switch::new(node, report, &ports, flows, groups, [&before, &after])
    };
    tokio::task::spawn_blocking(compare).await.map_err(|_| operator::Error::Stopped)
}

fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(why.to_string())
}
