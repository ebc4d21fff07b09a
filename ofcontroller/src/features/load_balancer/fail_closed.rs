//! A load balancer that lacks a flow stops at its virtual IP, unless the flow would only have let packets through.

use deuteron_openflow::Field;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::{Id, Model, Scope, Stored};

use super::layout::BalancerTable::{self, *};
use super::layout::{REPLY_TO_OUTSIDE, REPLY_TO_PORT};
use crate::pipeline::Table::{self, DnatCommit, RouterIn, Services, StaticNeighbours};
use crate::pipeline::fail_closed::{FailClosedPolicy, Gates, Missing};
use crate::pipeline::matching::any;

pub struct Policy;

fn balancer_of(record: &Stored) -> Option<Id<LoadBalancer>> {
    (record.downcast::<LoadBalancer>().map(|it| it.id))
        .or(record.downcast::<Listener>().map(|it| it.balancer))
        .or(record.downcast::<Pool>().map(|it| it.balancer))
        .or(record.downcast::<Member>().map(|it| it.balancer))
}

impl FailClosedPolicy for Policy {
    fn scope_of(&self, _: &Model, record: &Stored) -> Option<Scope> {
        balancer_of(record).map(Scope::of)
    }

    fn record_lacks(&self, gates: &mut Gates, record: &Stored, missing: Missing) -> Option<()> {
        let model = gates.model();
        let balancer = model.get(balancer_of(record)?)?;
        gates.fail(balancer.id);
        if missing.is_everything() {
            gates.stop_unknown_unicast(balancer.network);
        }
        let is_harmless = missing.is_in(&[StaticNeighbours, Services, DnatCommit, RouterIn])
            || missing.is_in(&[SelectMember, SelectWeight, MemberCheck, ListenerStatistics, MemberLookup])
            || missing.is_of(&[REPLY_TO_PORT, REPLY_TO_OUTSIDE]);
        if !is_harmless {
            gates.close(balancer, Table::L2Lookup, any().with(Field::EthDst, model.get(balancer.port)?.mac));
        }
        Some(())
    }

    fn users_of_node_flow(&self, missing: Missing) -> Option<&'static [u8]> {
        missing.is_in(BalancerTable::ALL).then_some(&[Table::Dnat as u8])
    }
}
