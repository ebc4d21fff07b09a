//! Each subject's flows, and which subjects read each input.

use std::collections::BTreeSet;

use deuteron_topology::QuickMap;
use slab::Slab;

use super::Subject;
use super::output::Part;
use super::view::Input;

#[derive(Default)]
pub(super) struct Fragment {
    /// Sorted.
    pub inputs: Box<[Input]>,
    pub parts: Box<[Part]>,
}

/// Subjects are numbered, since a large cloud has millions of reads.
#[derive(Default)]
pub(super) struct Fragments {
    numbers: QuickMap<Subject, usize>,
    fragments: Slab<(Subject, Fragment)>,
    /// Each is an input, with a reader's number in its spare bits. Memory runs out long before those do.
    readers: BTreeSet<u64>,
}

impl Fragments {
    pub fn parts(&self, subject: Subject) -> &[Part] {
        self.numbers.get(&subject).map_or(&[], |&number| &self.fragments[number].1.parts)
    }

    pub fn readers(&self, input: Input) -> impl Iterator<Item = Subject> {
        let reads = self.readers.range(input.0..=input.0 | Input::SPARE);
        reads.map(|read| self.fragments[(read & Input::SPARE) as usize].0)
    }

    pub fn set(&mut self, subject: Subject, new: Fragment) {
        let vacant = || self.fragments.insert((subject, Fragment::default()));
        let number = *self.numbers.entry(subject).or_insert_with(vacant);
        let (old, read) = (&mut self.fragments[number].1, |input: &Input| input.0 | number as u64);
        for input in old.inputs.iter().filter(|input| new.inputs.binary_search(input).is_err()) {
            self.readers.remove(&read(input));
        }
        let fresh = new.inputs.iter().filter(|input| old.inputs.binary_search(input).is_err());
        self.readers.extend(fresh.map(read));
        *old = new;
        if old.inputs.is_empty() && old.parts.is_empty() {
            self.numbers.remove(&subject);
            self.fragments.remove(number);
        }
    }
}
