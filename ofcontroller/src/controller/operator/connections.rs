//! Copies a draining gateway's connections into the next gateway's switch.

use deuteron_openflow::MultipartRequest;
use deuteron_protocol::Bridge;
use deuteron_protocol::connections::Connection;
use deuteron_topology::{Id, Node, Router};

use super::{Error, Operator};
use crate::pipeline::connection_copies;
use crate::switch::SessionError;

impl Operator {
    /// Returns when the switch has taken them.
    pub async fn copy_connections(
        &self,
        router: Id<Router>,
        to: Id<Node>,
        connections: Vec<Connection>,
    ) -> Result<(), Error> {
        let inspector = self.ask(move |controller| {
            let model = controller.compiler.model();
            let session =
                &controller.bridges.get(&(to, Bridge::Integration)).ok_or(Error::NotConnected)?.session;
            if let Some(router) = model.get(router)
                && let Some(binding) = router.gateway_nodes().iter().find(|binding| binding.node == to)
            {
                let messages = connection_copies::messages(model, router, binding.slot, &connections);
                session.send(&messages).then_some(()).ok_or(SessionError::Silent)?;
            }
            Ok(session.inspector())
        });
        // A switch answers in order, and this costs it nothing.
        inspector.await?.dump(MultipartRequest::GroupDesc).await?;
        Ok(())
    }
}
