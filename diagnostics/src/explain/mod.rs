//! Puts a flow into words: the names of its table, registers and ports, and the record that caused it.
//! No I/O.

mod registers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::is_learned_table;
use deuteron_ofcontroller::pipeline::matching::clear_mark;
use deuteron_openflow::{Action, Ct, Field, Flow, Match, Zone};
use deuteron_protocol::{Attachment, Bridge, SwitchPort};
use deuteron_topology::{Id, Label, Model, Node, RecordRef};
use serde::{Deserialize, Serialize};

use crate::Features;
pub use registers::RegisterValue;

/// Displays as three lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// The table's name, or its number if the pipeline does not use it.
    pub table: String,
    pub cause: Cause,
    /// The match, as in `NETWORK=network demo`. Empty for any packet.
    pub when: Vec<String>,
    /// The actions, as in `run Switch`. Empty for none.
    pub then: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Cause {
    Record(Label),
    /// An operator's `ofctl add-flow`.
    Override {
        id: u32,
    },
    /// The switch itself.
    Learning,
    /// The cookie names no record.
    Unknown,
}

/// What the numbers on one bridge mean.
#[derive(Clone)]
pub struct Explainer {
    features: Features,
    model: Model,
    node: Id<Node>,
    bridge: Bridge,
    ports: BTreeMap<u32, Attachment>,
}

impl Explainer {
    /// `ports` are those of the bridge's [`BridgeReport`](deuteron_protocol::BridgeReport).
    pub fn new(
        features: Features,
        model: Model,
        node: Id<Node>,
        bridge: Bridge,
        ports: &[SwitchPort],
    ) -> Self {
        let ports = ports.iter().map(|port| (port.ofport, port.attachment.clone())).collect();
        Self { features, model, node, bridge, ports }
    }

    pub fn explain(&self, flow: &Flow) -> Explanation {
        let meter = flow.meter.map(|id| format!("meter:{id}"));
        let goto = flow.goto.map(|table| format!("go to {}", self.table(table)));
        Explanation {
            table: self.table(flow.table),
            cause: self.cause(flow),
            when: self.fields(&flow.matches, Some(flow.table)),
            then: meter.into_iter().chain(self.actions(&flow.actions)).chain(goto).collect(),
        }
    }

    pub fn table(&self, number: u8) -> String {
        FEATURES
            .layout
            .table(&self.bridge, number)
            .map_or_else(|| number.to_string(), |table| table.name.into())
    }

    pub fn attachment(&self, number: u32) -> Option<&Attachment> {
        self.ports.get(&number)
    }

    /// What the OpenFlow port leads to, if it is one of ours.
    pub fn port(&self, number: u32) -> Option<String> {
        let attachment = self.attachment(number)?;
        let guest = if let Attachment::Guest(port) = *attachment { self.label(port.into()) } else { None };
        Some(guest.map_or_else(|| attachment.to_string(), |label| label.to_string()))
    }

    fn cause(&self, flow: &Flow) -> Cause {
        let cookie = Cookie(flow.cookie);
        if is_learned_table(flow.table) {
            return Cause::Learning;
        }
        let record = cookie.record(&self.model).and_then(|record| self.label(record)).map(Cause::Record);
        record.or(cookie.override_id().map(|id| Cause::Override { id })).unwrap_or(Cause::Unknown)
    }

    fn label(&self, record: RecordRef) -> Option<Label> {
        self.model.stored(record).map(Label::of)
    }

    fn actions(&self, actions: &[Action]) -> Vec<String> {
        let mut words = Vec::new();
        for (index, action) in actions.iter().enumerate() {
            if let &Action::SetField { field, value, mask } = action
                && registers::is_register(field)
                && *action != clear_mark()
            {
                let reader = actions[index..].iter().find_map(|later| match later {
                    Action::Resubmit(table) => Some(*table),
                    _ => None,
                });
                words.extend(self.fields(&Match::new().masked(field, value, mask), reader));
            } else {
                words.push(self.action(action).unwrap_or_else(|| action.to_string()));
            }
        }
        words
    }

    /// `None` where the flow's own text says it as well.
    fn action(&self, action: &Action) -> Option<String> {
        Some(match *action {
            _ if *action == clear_mark() => "clear the mark".into(),
            Action::Output(port) => format!("output to {}", self.port(port)?),
            Action::OutputTruncated { port, max_len } => {
                format!("output {max_len} bytes to {}", self.port(port)?)
            }
            Action::OutputReg(bits) => format!("output to {}", self.bits(bits)),
            Action::Resubmit(table) => format!("run {}", self.table(table)),
            Action::ResubmitCt(table) => format!("run {} as the connection began", self.table(table)),
            Action::Move { src, dst } => format!("{}={}", self.bits(dst), self.bits(src)),
            Action::StackPush(bits) => format!("push {}", self.bits(bits)),
            Action::StackPop(bits) => format!("pop {}", self.bits(bits)),
            Action::CheckPktLarger { length, dst } => format!("{}=longer than {length}", self.bits(dst)),
            Action::Clone(ref actions) => format!("clone({})", self.actions(actions).join(", ")),
            Action::Learn(ref learn) => format!("learn into {}", self.table(learn.table)),
            Action::Ct(ref ct) => self.conntrack(ct),
            _ => return None,
        })
    }

    fn conntrack(&self, ct: &Ct) -> String {
        let zone = match ct.zone {
            Zone::Immediate(zone) => zone.to_string(),
            Zone::Field(bits) => self.bits(bits),
        };
        let commit = ct.commit.then(|| "commit".to_owned());
        let next = ct.table.map(|table| format!("resume in {}", self.table(table)));
        let parts = [format!("zone={zone}")].into_iter().chain(commit).chain(self.actions(&ct.actions));
        format!("ct({})", parts.chain(next).collect::<Vec<_>>().join(", "))
    }

    /// `table` is the one that reads these values.
    fn fields(&self, fields: &Match, table: Option<u8>) -> Vec<String> {
        let (mut words, mut rest) = self.registers(fields, table);
        if let Some(port) = fields.get(Field::InPort).and_then(|number| self.port(number as u32)) {
            words.insert(0, format!("from {port}"));
            rest.retain(|entry| entry.field != Field::InPort);
        }
        let rest = rest.iter().fold(Match::new(), |all, it| all.masked(it.field, it.value, it.mask));
        words.extend(Some(rest.to_string()).filter(|text| !text.is_empty()));
        words
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(label) => write!(f, "for {}", label.in_full()),
            Self::Override { id } => write!(f, "OVERRIDE {id}, set by an operator"),
            Self::Learning => f.write_str("learned by the switch"),
            Self::Unknown => f.write_str("caused by no record"),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed =
            |words: &[String], none: &str| if words.is_empty() { none.into() } else { words.join(", ") };
        writeln!(f, "table {}, {}", self.table, self.cause)?;
        writeln!(f, "when {}", listed(&self.when, "any packet"))?;
        write!(f, "then {}", listed(&self.then, "nothing"))
    }
}
