//! Traces on the live switches. Only the bridges that the packet reaches are read.

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::compiler::{BridgeId, Item};
use deuteron_ofcontroller::operator::{self, BridgeDump};
use futures_util::future::join_all;

use super::frames::{self, Batch, Outcomes};
use super::plan::Plan;
use super::{Access, Agents, Context, Error, Request, Rights, Switch, Trace};
use crate::Features;

/// Only a frame for an unknown MAC, which is flooded, comes near this.
const MAX_BRIDGES: usize = 48;

/// A request whose names have been resolved.
pub struct Planned {
    pub(super) context: Context,
    pub(super) plan: Plan,
}

pub async fn plan(
    operator: &Operator,
    features: Features,
    request: Request,
    (access, rights): (Access, Rights),
    agents: Agents,
) -> Result<Planned, Error> {
    let mut context = context(operator, features, access).await?;
    (context.rights, context.agents) = (rights, Some(agents));
    if context.access.is_operator() {
        context.overrides = operator.overrides().await.map_err(unavailable)?;
    }
    let (context, plan) =
        run_until_complete(operator, context, move |context| context.plan(&request)).await?;
    Ok(Planned { context, plan: plan? })
}

pub async fn trace(operator: Operator, Planned { context, plan }: Planned) -> Result<Trace, Error> {
    run_until_complete(&operator, context, move |context| super::trace(context, &plan)).await?.1
}

pub async fn trace_frames(operator: &Operator, features: Features, batch: Batch) -> Result<Outcomes, Error> {
    let context = context(operator, features, Access::Operator).await?;
    run_until_complete(operator, context, move |context| frames::follow(context, &batch)).await?.1
}

async fn context(operator: &Operator, features: Features, access: Access) -> Result<Context, Error> {
    // A tenant must not wait for another's large change.
    let snapshot = operator.snapshot(access.is_operator()).await.map_err(unavailable)?;
    Ok(Context::new(features, snapshot, access))
}

/// Runs `work`, reads the bridges that it found unread, and repeats until it finds none.
pub(super) async fn run_until_complete<T: Send + 'static>(
    operator: &Operator,
    mut context: Context,
    mut work: impl Fn(&Context) -> T + Send + 'static,
) -> Result<(Context, T), Error> {
    loop {
        let outcome;
        let attempt = tokio::task::spawn_blocking(move || (work(&context), context, work));
        (outcome, context, work) = attempt.await.map_err(unavailable)?;
        let wanted = context.wanted.take();
        if wanted.is_empty() {
            return Ok((context, outcome));
        }
        if context.switches.len() + wanted.len() > MAX_BRIDGES {
            return Err(unavailable(format!("the packet spreads to more than {MAX_BRIDGES} bridges")));
        }
        let is_tenants = !context.access.is_operator();
        let readings = join_all(wanted.iter().map(|it| read(operator, it.clone(), is_tenants))).await;
        for (bridge, reading) in wanted.into_iter().zip(readings) {
            let why = |error| {
                format!("the packet reaches {}, which cannot be read: {error}", context.host(bridge.0))
            };
            let reading = reading.map_err(why);
            context.switches.insert(bridge, reading);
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

pub(super) fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(why.to_string())
}
