//! Reads the flows, meters and groups that a switch holds.

use deuteron_openflow::{EncodedFlow, FlowFilter, MultipartReply, MultipartRequest};

use super::connection::Connection;
use super::error::SessionError;
use crate::compiler::Item;
use crate::pipeline;

/// What the switch really holds, less the flows that are transient.
pub async fn held(connection: &mut Connection) -> Result<Vec<Item>, SessionError> {
    Ok(read(connection).await?.0)
}

/// The same, and apart from it the transient flows.
pub async fn read(connection: &mut Connection) -> Result<(Vec<Item>, Vec<EncodedFlow>), SessionError> {
    let flows = listed!(connection.dump(MultipartRequest::Flow(FlowFilter::default())).await?, Flow);
    let (transient, flows): (Vec<_>, Vec<_>) =
        flows.into_iter().map(|stats| stats.flow).partition(pipeline::is_transient);
    let items = meters_and_groups(connection).await?.into_iter().chain(flows.into_iter().map(Item::Flow));
    Ok((items.collect(), transient))
}

pub async fn meters_and_groups(connection: &mut Connection) -> Result<Vec<Item>, SessionError> {
    let meters = listed!(connection.dump(MultipartRequest::MeterConfig).await?, MeterConfig);
    let groups = listed!(connection.dump(MultipartRequest::GroupDesc).await?, GroupDesc);
    let meters = meters.into_iter().map(|meter| Item::Meter(meter.into()));
    Ok(meters.chain(groups.into_iter().map(|group| Item::Group(group.into()))).collect())
}
