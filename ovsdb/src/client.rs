//! One connection to a server. Once it is lost, it stays lost.

use jsonrpsee::core::client::{self as rpc, ClientT};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::schema::TableUpdates;
use crate::{Database, Endpoint, Error, Json, Limits, Operation, Outcome, operation, transport};

/// With this many updates unread, the socket is left unread too, and the server merges the rest.
const QUEUED_UPDATES: usize = 64;

pub struct Client {
    rpc: rpc::Client,
}

impl Client {
    pub async fn connect(endpoint: &Endpoint, limits: Limits) -> Result<Self, Error> {
        Ok(Self::connect_with_updates(endpoint, limits).await?.0)
    }

    pub(crate) async fn connect_with_updates(
        endpoint: &Endpoint,
        limits: Limits,
    ) -> Result<(Self, mpsc::Receiver<TableUpdates>), Error> {
        let connected = timeout(limits.request_timeout, endpoint.connect()).await;
        let socket = connected.map_err(|_| Error::Timeout)?.map_err(Error::Connect)?;
        let (update_sender, updates) = mpsc::channel(QUEUED_UPDATES);
        let (sender, receiver) = transport::over(socket, limits, update_sender);
        let rpc =
            rpc::Client::builder().request_timeout(limits.request_timeout).build_with_tokio(sender, receiver);
        Ok((Self { rpc }, updates))
    }

    /// Carries out all of the operations, or none. After [`Error::Timeout`] or
    /// [`Error::Disconnected`] it is unknown which, so make transactions safe to repeat.
    pub async fn transact(&self, database: &str, operations: &[Operation]) -> Result<Vec<Outcome>, Error> {
        let params = std::iter::once(json!(database)).chain(operations.iter().map(|each| json!(each)));
        operation::outcomes(self.rpc.request("transact", Vec::from_iter(params)).await?, operations.len())
    }

    /// Runs a command of `ovs-appctl`. A daemon's control socket speaks the same JSON-RPC.
    pub async fn control(&self, command: &str, arguments: Vec<String>) -> Result<String, Error> {
        Ok(self.rpc.request::<Option<String>, _>(command, arguments).await?.unwrap_or_default())
    }

    /// Returns every row. Later changes arrive as updates.
    pub(crate) async fn monitor<D: Database>(&self) -> Result<TableUpdates, Error> {
        let tables: Json =
            D::TABLES.iter().map(|(name, columns)| (*name, json!([{"columns": columns}]))).collect();
        Ok(self.rpc.request("monitor_cond", (D::NAME, D::NAME, tables)).await?)
    }

    /// Waits until the connection is lost, and says why it was.
    pub async fn closed(&self) -> Error {
        self.rpc.on_disconnect().await.into()
    }
}
