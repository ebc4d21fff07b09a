//! Copies that a feature makes of a packet. They run through the flows like the packet itself, but what
//! becomes of them never decides whether the packet counts as delivered.

use deuteron_openflow::Action;

use super::{Disposition, Event, EventKind, Interpreter, Pass};

/// One copy, and what happened to it.
pub struct PacketCopy<'a> {
    /// The lookup whose flow made the copy.
    pub origin: &'a Event<'a>,
    pub(in crate::trace) interpreter: &'a Interpreter<'a>,
    /// The index of its first event.
    pub(in crate::trace) start: usize,
}

impl<'a> PacketCopy<'a> {
    pub fn events(&self) -> impl Iterator<Item = &'a Event<'a>> {
        self.interpreter.events[self.start..].iter().filter(|event| event.copy == Some(self.start))
    }

    /// Each place where it leaves the switches. There is none if flows drop it.
    pub fn ends(&self) -> impl Iterator<Item = (&'a Event<'a>, &'a Disposition<'a>)> {
        self.events().filter_map(|event| {
            if let EventKind::End(disposition) = &event.kind { Some((event, disposition)) } else { None }
        })
    }
}

impl<'a> Interpreter<'a> {
    /// The copies that the flow of this lookup made.
    pub fn copies_from<'w>(&'w self, origin: &'w Event) -> impl Iterator<Item = PacketCopy<'w>> {
        let is_start = move |it: &&Event| it.parent == Some(origin.index) && it.copy == Some(it.index);
        self.events.iter().filter(is_start).map(move |start| PacketCopy {
            origin,
            interpreter: self,
            start: start.index,
        })
    }

    /// Returns a new copy, if a feature says that this action of the flow at `lookup` makes one.
    pub(super) fn copy_for(
        &mut self,
        pass: &Pass<'a>,
        lookup: Option<usize>,
        action: &Action,
    ) -> Option<Pass<'a>> {
        let (context, event) = (self.context, self.events.get(lookup?)?);
        context.features.iter().find(|feature| feature.makes_copy(context, event, action))?;
        let mut copy = Pass { last: lookup, ..pass.clone() };
        self.step(&mut copy, EventKind::Copied);
        Some(copy)
    }
}
