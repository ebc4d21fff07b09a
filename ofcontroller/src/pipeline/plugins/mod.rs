//! The flows of the service plugins. No other module knows of them: each steps in ahead of the
//! flows of some table, for its own packets alone, and then runs that table again.

mod appliances;
pub mod balancer;
mod firewall;
mod firewall_policy;
mod logs;
mod port_forwarding;
mod qos;
mod shares;
mod steering;
mod trunks;
mod vpn;

use deuteron_openflow::{Action, Match, Subfield};

use super::matching::{MatchExt, actions, raise};
use super::{Table, run};
use crate::compiler::{FlowWriter, Rules};

pub fn register(rules: &mut Rules) {
    appliances::register(rules);
    balancer::register(rules);
    firewall::register(rules);
    firewall_policy::register(rules);
    logs::register(rules);
    port_forwarding::register(rules);
    qos::register(rules);
    trunks::register(rules);
    vpn::register(rules);
}

/// A place at which a plugin steps in, and the flag that says that it has.
#[derive(Clone, Copy)]
struct Hook(Table, u16, Subfield);

impl Hook {
    /// `packets` go through `first`, and then meet the table's other flows.
    fn add(self, page: &mut FlowWriter, packets: Match, first: Vec<Action>) {
        let Self(table, priority, done) = self;
        page.flow(table, priority, packets.unflagged(done), actions![raise(done), first, run(table)]);
    }
}
