//! Ten times the size costs at most fifteen times the work: for every collection, and every list in a record.
//!
//! Work is counted in two ways. The [`StepCounter`]'s steps are quick to count, but miss loops that never use the
//! model. So the slow tests also count the processor's instructions, under Valgrind.

mod collections;
mod lists;
mod site;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use deuteron_topology::StepCounter;

pub(crate) use collections::{Records, blank, case, each};
pub(crate) use lists::{list, list_case, prefixes};
pub(crate) use site::{Site, address, prefix};

/// A feature's cases. The tests fail for a collection or a list attribute that has none.
#[derive(Default)]
pub(crate) struct Cases {
    /// Creates the records that the cases refer to.
    pub setup: Option<fn(&mut Site)>,
    pub collections: Vec<collections::Case>,
    pub lists: Vec<lists::Case>,
    /// List attributes that cannot grow tenfold, and so need no case.
    pub short_lists: &'static [&'static str],
}

fn of_features() -> impl Iterator<Item = Cases> {
    crate::FEATURES.iter().map(|feature| feature.cost_cases())
}

const MAX_GROWTH: u64 = 15;
/// Starts the line that a test prints for each of its counts.
const COUNTED: &str = "counted ";

/// Each request's work at the smaller size, and then at the larger.
#[derive(Default)]
struct Counts(BTreeMap<String, Vec<u64>>);

/// Valgrind begins a new count here.
#[inline(never)]
fn boundary() {
    std::hint::black_box(COUNTED);
}

impl Counts {
    fn count<T>(&mut self, name: String, work: impl FnOnce() -> T) -> T {
        boundary();
        let (outcome, meter) = StepCounter::run(u64::MAX, Default::default(), work).expect(&name);
        boundary();
        println!("\n{COUNTED}{name}");
        self.0.entry(name).or_default().push(meter.steps());
        outcome
    }

    /// Lets the other cases run if this one fails.
    fn case(&mut self, name: &str, case: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| case(self))).is_err() {
            self.0.insert(format!("{name} failed"), Vec::new());
        }
    }

    fn assert_in_proportion(&self) {
        let is_excessive =
            |counts: &[u64]| !matches!(*counts, [small, large] if (1..=small * MAX_GROWTH).contains(&large));
        let excessive: Vec<_> = self.0.iter().filter(|(_, counts)| is_excessive(counts)).collect();
        assert!(!self.0.is_empty() && excessive.is_empty(), "{excessive:?}");
    }
}

#[test]
fn collections_in_steps() {
    collections::count(20).assert_in_proportion();
}

#[test]
fn lists_in_steps() {
    lists::count().assert_in_proportion();
}

mod slow {
    use super::*;

    #[test]
    fn collections_up_to_their_limits_in_steps() {
        collections::count(999).assert_in_proportion();
    }

    #[test]
    fn collections_in_instructions() {
        instructions("cost::collections_in_steps").assert_in_proportion();
    }

    #[test]
    fn lists_in_instructions() {
        instructions("cost::lists_in_steps").assert_in_proportion();
    }

    fn instructions(test: &str) -> Counts {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("counts").display().to_string();
        let run = Command::new("valgrind")
            .args([
                "--tool=callgrind",
                "--dump-before=*cost::boundary*",
                &format!("--callgrind-out-file={file}"),
            ])
            .arg(std::env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .output()
            .expect("install valgrind");
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        let (printed, mut counts) = (String::from_utf8_lossy(&run.stdout), Counts::default());
        for (name, number) in printed.lines().filter_map(|line| line.strip_prefix(COUNTED)).zip(1..) {
            let dump = std::fs::read_to_string(format!("{file}.{}", 2 * number)).unwrap();
            let total = dump.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap();
            counts.0.entry(name.into()).or_default().push(total.trim().parse().unwrap());
        }
        counts.0.iter().for_each(|(name, counts)| println!("{name}: {counts:?}"));
        counts
    }
}
