//! What a load balancer and the records inside it have in common.

use deuteron_topology::features::load_balancer::{
    HealthMonitor, L7Policy, L7Rule, Listener, LoadBalancer, Member, Pool,
};
use deuteron_topology::{Id, Meta, Model, Record};

use crate::resource::{Result, Transaction};

/// A load balancer, or anything in one.
pub(super) trait Component: Record {
    fn balancer(&self) -> Id<LoadBalancer>;
    fn is_enabled(&self) -> bool;
    fn set_enabled(&mut self, is_enabled: bool);
}

macro_rules! components {
    ($($record:ty: $balancer:ident),+) => {$(
        impl Component for $record {
            fn balancer(&self) -> Id<LoadBalancer> {
                self.$balancer
            }

            fn is_enabled(&self) -> bool {
                self.admin_state_up
            }

            fn set_enabled(&mut self, is_enabled: bool) {
                self.admin_state_up = is_enabled;
            }
        }
    )+};
}

components!(LoadBalancer: id, Listener: balancer, Pool: balancer, Member: balancer);
components!(HealthMonitor: balancer, L7Policy: balancer, L7Rule: balancer);

/// A component belongs to its parent's project, whoever creates it.
pub(super) fn inherit_project<P: Component>(
    tx: &Transaction,
    parent: Id<P>,
    meta: &mut Meta,
) -> Result<Id<LoadBalancer>> {
    let parent = tx.find(parent)?;
    tx.caller().require_owner(parent, "add to it")?;
    meta.project_id = parent.meta().map(|meta| meta.project_id.clone()).unwrap_or_default();
    Ok(parent.balancer())
}

pub(super) fn is_monitored(model: &Model, pool: Id<Pool>) -> bool {
    model.referrers::<HealthMonitor>(pool).any(|monitor| monitor.admin_state_up)
}
