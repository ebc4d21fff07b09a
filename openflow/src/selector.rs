//! Picks flows as the last argument of `ovs-ofctl dump-flows` and `del-flows` does.

use crate::{Action, EncodedFlow, FlowFilter, port};

/// The default selects every flow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The part that a switch can apply.
    pub filter: FlowFilter,
    pub priority: Option<u16>,
    pub out_port: Option<u32>,
    pub out_group: Option<u32>,
    /// Leaves out flows whose match is narrower than the filter's.
    pub is_strict: bool,
}

impl Selector {
    pub fn selects(&self, flow: &EncodedFlow) -> bool {
        let FlowFilter { table, cookie, cookie_mask, matches } = &self.filter;
        if table.is_some_and(|table| table != flow.table())
            || self.priority.is_some_and(|priority| priority != flow.priority())
            || (flow.cookie() ^ cookie) & cookie_mask != 0
        {
            return false;
        }
        let flow = flow.decode();
        let is_within = matches.entries().iter().all(|wide| {
            let narrow = flow.matches.entry(wide.field);
            narrow.is_some_and(|it| it.mask & wide.mask == wide.mask && it.value & wide.mask == wide.value)
        });
        let outputs = |port| {
            has_action(&flow.actions, &|action| match action {
                Action::Controller(_) => port == port::CONTROLLER,
                action => *action == Action::Output(port),
            })
        };
        is_within
            && (!self.is_strict || flow.matches == *matches)
            && self.out_port.is_none_or(outputs)
            && self.out_group.is_none_or(|id| has_action(&flow.actions, &|it| *it == Action::Group(id)))
    }
}

fn has_action(actions: &[Action], is_it: &dyn Fn(&Action) -> bool) -> bool {
    actions.iter().any(|action| match action {
        Action::Clone(inner) => has_action(inner, is_it),
        action => is_it(action),
    })
}
