//! Each subject's flows, and which subjects read each input.

use std::collections::BTreeSet;
use std::sync::Arc;

use deuteron_topology::FastMap;
use slab::Slab;

use super::Subject;
use super::output::Part;
use super::shards::{SHARDS, Shards, shard_of};
use super::view::Input;

#[derive(Clone, Default)]
pub(super) struct Fragment {
    /// Sorted.
    pub inputs: Arc<[Input]>,
    pub parts: Arc<[Part]>,
}

/// Subjects are numbered, since a large cloud has millions of reads.
#[derive(Clone, Default)]
pub(super) struct Fragments {
    /// A subject's number is its index in its shard, and then the shard's.
    subjects: Shards<Shard>,
    /// Each is an input, with a reader's number in its spare bits. Memory runs out long before those do.
    readers: Shards<BTreeSet<u64>>,
}

#[derive(Clone, Default)]
struct Shard {
    indexes: FastMap<Subject, usize>,
    fragments: Slab<(Subject, Fragment)>,
}

fn shard_of_input(input: &Input) -> usize {
    (input.0 >> 32) as usize
}

impl Fragments {
    pub fn get(&self, subject: Subject) -> Option<&Fragment> {
        let shard = self.subjects.get(shard_of(&subject));
        Some(&shard.fragments[*shard.indexes.get(&subject)?].1)
    }

    pub fn parts(&self, subject: Subject) -> &[Part] {
        self.get(subject).map_or(&[], |fragment| &fragment.parts)
    }

    pub fn readers(&self, input: Input) -> impl Iterator<Item = Subject> {
        let reads = self.readers.get(shard_of_input(&input)).range(input.0..=input.0 | Input::SPARE);
        let numbers = reads.map(|read| (read & Input::SPARE) as usize);
        numbers.map(|number| self.subjects.get(number).fragments[number / SHARDS].0)
    }

    pub fn set(&mut self, subject: Subject, new: Fragment) {
        let shard = shard_of(&subject);
        let Shard { indexes, fragments } = self.subjects.get_mut(shard);
        let vacant = || fragments.insert((subject, Fragment::default()));
        let index = *indexes.entry(subject).or_insert_with(vacant);
        let (old, read) =
            (&mut fragments[index].1, |input: &Input| input.0 | (index * SHARDS + shard) as u64);
        for input in old.inputs.iter().filter(|input| new.inputs.binary_search(input).is_err()) {
            self.readers.get_mut(shard_of_input(input)).remove(&read(input));
        }
        for input in new.inputs.iter().filter(|input| old.inputs.binary_search(input).is_err()) {
            self.readers.get_mut(shard_of_input(input)).insert(read(input));
        }
        *old = new;
        if old.inputs.is_empty() && old.parts.is_empty() {
            indexes.remove(&subject);
            fragments.remove(index);
        }
    }
}
