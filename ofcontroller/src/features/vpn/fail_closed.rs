//! A site connection that lacks a flow stops its router, which would otherwise send in the clear.

use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{Id, Model, Router, Scope, Stored};

use super::layout::FROM_PEER;
use crate::pipeline::Table;
use crate::pipeline::fail_closed::{FailClosedPolicy, Gates, Missing};

pub struct Policy;

impl FailClosedPolicy for Policy {
    fn scope_of(&self, _: &Model, record: &Stored) -> Option<Scope> {
        Some(Scope::of(record.downcast::<SiteConnection>()?.router))
    }

    fn record_lacks(&self, gates: &mut Gates, record: &Stored, missing: Missing) -> Option<()> {
        let router = record.downcast::<SiteConnection>()?.router;
        gates.fail(router);
        (!missing.is_of(&[FROM_PEER])).then(|| gates.stop_router(router))?
    }

    fn router_stopped(&self, gates: &mut Gates, router: Id<Router>) {
        for connection in gates.model().referrers::<SiteConnection>(router) {
            gates.close_all(connection, &[Table::Route]);
        }
    }
}
