//! What a trace may claim: its outcome, and the sentence that heads it.

use crate::trace::{DropReport, Outcome};

/// Why a packet that nothing is seen to drop is still not known to arrive.
pub struct Doubt {
    /// How far it is known to get, as a clause.
    text: String,
    gravity: Gravity,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    HandedOver,
    Unresolved,
    Fault,
}

impl Doubt {
    /// The cloud has done its whole part. The rest is up to a host outside, a guest or an appliance's program.
    pub fn handed_over(text: String) -> Self {
        Self { text, gravity: Gravity::HandedOver }
    }

    /// Nothing may have the address, or the caller may not know what has.
    pub fn unresolved(text: String) -> Self {
        Self { text, gravity: Gravity::Unresolved }
    }

    /// Something on its way is reported to be in trouble.
    pub fn fault(text: String) -> Self {
        Self { text, gravity: Gravity::Fault }
    }
}

/// What the steps have shown so far.
#[derive(Default)]
pub struct Verdict {
    doubt: Option<Doubt>,
    /// The request has come to no receiver that is known, so its reply is only supposed.
    pub is_reply_supposed: bool,
    /// Ends "its reply …", if that stops short of a sender beyond the cloud.
    pub reply_end: Option<String>,
}

impl Verdict {
    /// Keeps the first of the gravest doubts.
    pub fn doubt(&mut self, doubt: Doubt) {
        if self.doubt.as_ref().is_none_or(|held| held.gravity < doubt.gravity) {
            self.doubt = Some(doubt);
        }
    }

    pub fn has_passed(&self) -> bool {
        self.doubt.as_ref().is_none_or(|doubt| doubt.gravity == Gravity::HandedOver)
    }

    pub fn conclude(&self, drop: Option<&DropReport>, has_reply: bool) -> (Outcome, String) {
        match (drop, &self.doubt) {
            (Some(report), _) => {
                let heading = match (report.is_reply, self.is_reply_supposed) {
                    (false, _) => "Dropped",
                    (true, false) => "Reply dropped",
                    (true, true) => "Reply dropped, if there is one",
                };
                (Outcome::Dropped, format!("{heading}: {}.", report.text))
            }
            (None, Some(Doubt { text, gravity })) => {
                let has_reply = has_reply && *gravity != Gravity::Fault;
                let reply =
                    if self.is_reply_supposed && has_reply { ", and a reply would get back" } else { "" };
                (Outcome::Unknown, format!("Outcome unknown: {text}{reply}."))
            }
            (None, None) => {
                let reply = match &self.reply_end {
                    Some(end) => format!(", and its reply {end}"),
                    None if has_reply => ", and so does its reply".into(),
                    None => String::new(),
                };
                (Outcome::Delivered, format!("Delivered: the packet arrives{reply}."))
            }
        }
    }
}
