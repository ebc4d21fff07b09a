//! The last step of a trace that ends at an appliance.

use deuteron_topology::{Port, RecordRef};

use super::{Doubt, Recorder};
use crate::trace::StepKind;
use crate::trace::packet::Headers;

/// What an appliance is expected to do with a packet that it passes on.
pub struct ApplianceAction {
    /// Ends the sentence "X receives it, …".
    pub purpose: String,
    /// The record for which it does so.
    pub record: RecordRef,
}

impl Recorder<'_> {
    /// Returns `None` unless the port is an appliance's.
    pub(super) fn deliver_to_appliance(&mut self, port: &Port, headers: Headers) -> Option<()> {
        let (context, name) = (self.context, self.context.name(port.id));
        let appliance = context.appliance_of(port)?;
        let action = context.features.iter().find_map(|it| it.appliance_action(context, appliance, headers));
        let mut records = vec![port.id.into(), appliance.owner_record()];
        records.extend(action.as_ref().map(|it| it.record));
        let purpose = action.as_ref().map(|it| format!(", {}", it.purpose)).unwrap_or_default();
        self.add_step(StepKind::Deliver, format!("{name} receives {headers}{purpose}"), &records);
        let text = format!("the packet reaches {name}, and is not followed beyond it");
        let served = action.as_ref().map_or(appliance.owner_record(), |it| it.record);
        let mut reached = vec![served, appliance.owner_record(), port.id.into()];
        reached.dedup();
        self.end_request(&reached, Some(Doubt::handed_over(text)));
        if !context.can_read(served) {
            let text = format!("the packet needs {}, whose state you may not read", context.name(served));
            self.add_doubt(Doubt::unresolved(text));
        }
        if self.is_reply && action.is_some() {
            self.verdict.reply_end = Some(format!("reaches {name}"));
        }
        if !self.is_reply || action.is_some() {
            self.add_caveat(format!(
                "The trace ends at {name}, and does not follow what that does with the packet."
            ));
        }
        if let Some(problem) = &appliance.problem {
            self.doubt_cloud(format!(
                "the packet reaches {name}, which its agent cannot run as wanted: {problem}"
            ));
        }
        Some(())
    }
}
