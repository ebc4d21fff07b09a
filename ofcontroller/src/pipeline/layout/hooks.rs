//! How a feature joins a packet's path without knowing the tables or priorities of the core.

use deuteron_openflow::{Action, Flow, Match, Subfield};

use crate::compiler::FlowWriter;

/// A named point on a packet's path: a band of priorities in a table, which the table's owner leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    pub name: &'static str,
    pub purpose: &'static str,
    pub table: u8,
    pub first_priority: u16,
    pub last_priority: u16,
}

impl Stage {
    /// Sends a packet back to this stage.
    pub fn resume(self) -> Action {
        Action::Resubmit(self.table)
    }

    pub fn last_rank(self) -> u16 {
        self.last_priority - self.first_priority
    }

    /// Whether this flow of br-int is in the stage.
    pub fn contains(self, flow: &Flow) -> bool {
        flow.table == self.table && (self.first_priority..=self.last_priority).contains(&flow.priority)
    }
}

/// A feature's place in a stage. Hooks with higher ranks see a packet first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub name: &'static str,
    pub purpose: &'static str,
    pub stage: Stage,
    pub first_rank: u16,
    pub last_rank: u16,
}

impl Hook {
    /// The same hook, for flows that must win over its flows of a lower level. A hook has a level for each rank.
    pub fn level(self, level: u16) -> Self {
        Self { first_rank: self.first_rank + level, ..self }
    }

    /// `packets` get `actions` instead of the rest of the stage, and of whatever follows it.
    pub fn divert(self, flows: &mut FlowWriter, packets: Match, actions: impl Into<Vec<Action>>) {
        flows.flow(self.stage.table, self.stage.first_priority + self.first_rank, packets, actions);
    }

    /// `packets` get `actions`, and then go on to the next hook. `done` is a flag of the feature's own.
    /// It stays set, so a packet that returns to the stage skips the hook.
    pub fn run_once(self, flows: &mut FlowWriter, done: Subfield, packets: Match, actions: Vec<Action>) {
        self.divert(flows, packets.bits(done, false), self.then_resume(done, actions));
    }

    /// Like [`Self::run_once`], but clears `running` afterwards. So the hook sees each copy of a flooded frame.
    pub fn run_always(self, flows: &mut FlowWriter, running: Subfield, packets: Match, actions: Vec<Action>) {
        let mut actions = self.then_resume(running, actions);
        actions.push(Action::load(running, false));
        self.divert(flows, packets.bits(running, false), actions);
    }

    fn then_resume(self, flag: Subfield, actions: Vec<Action>) -> Vec<Action> {
        [Action::load(flag, true)].into_iter().chain(actions).chain([self.stage.resume()]).collect()
    }

    /// Whether this flow of br-int is one of the hook's.
    pub fn owns(self, flow: &Flow) -> bool {
        self.stage.contains(flow)
            && (self.first_rank..=self.last_rank).contains(&(flow.priority - self.stage.first_priority))
    }
}

/// Defines stages, each from a table and its band of priorities, and a list of them.
macro_rules! stages {
    ($list:ident: $($(#[doc = $purpose:literal])+
        pub const $name:ident = $table:path, priorities $first:literal..=$last:literal;)+
    ) => {
        $($(#[doc = $purpose])+
        pub const $name: $crate::pipeline::layout::Stage = $crate::pipeline::layout::Stage {
            name: stringify!($name),
            purpose: concat!($($purpose),+).trim_ascii(),
            table: $table as u8,
            first_priority: $first,
            last_priority: $last,
        };)+
        pub const $list: &[$crate::pipeline::layout::Stage] = &[$($name),+];
    };
}
pub(crate) use stages;

/// Defines hooks, each from a stage and its ranks there, and a list of them.
macro_rules! hooks {
    ($list:ident: $($(#[doc = $purpose:literal])+
        pub const $name:ident = $stage:path, ranks $first:literal..=$last:literal;)+
    ) => {
        $($(#[doc = $purpose])+
        pub const $name: $crate::pipeline::layout::Hook = $crate::pipeline::layout::Hook {
            name: stringify!($name),
            purpose: concat!($($purpose),+).trim_ascii(),
            stage: $stage,
            first_rank: $first,
            last_rank: $last,
        };)+
        pub const $list: &[$crate::pipeline::layout::Hook] = &[$($name),+];
    };
}
pub(crate) use hooks;
