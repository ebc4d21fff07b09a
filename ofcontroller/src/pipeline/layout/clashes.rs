//! Finds declarations that cannot all hold at once.

use super::declarations::{Bits, BitsKind, Declarations, IdRange, Named};
use super::lookup::Layout;

/// The userspace datapath drops a packet that recirculates more often.
pub const MAX_RECIRCULATIONS: u8 = 6;

/// Declarations are named as `owner::NAME`, and a range of ids by its first.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Clash {
    #[error("the {sort} {first} and {second} overlap")]
    Overlap { sort: &'static str, first: String, second: String },
    #[error("the {sort} {first} and {second} have the same name")]
    SameName { sort: &'static str, first: String, second: String },
    #[error("the overlay {0} is not within a field")]
    StrayOverlay(String),
    #[error("the hook {0} is not within a declared stage")]
    StrayHook(String),
    #[error("the stage {0} is in no declared table")]
    StrayStage(String),
    #[error(
        "the longest path has {0} recirculations, and the userspace datapath allows {MAX_RECIRCULATIONS}"
    )]
    TooManyRecirculations(u32),
    #[error("the punt reasons and the packet-in handlers of {0} do not match one to one")]
    Handlers(&'static str),
}

type List<T> = fn(&Declarations) -> &[T];

impl Layout {
    pub fn clashes(&self) -> Vec<Clash> {
        let mut clashes = Vec::new();
        let numbered: [(_, List<Named>); 5] = [
            ("tables", |all| all.tables),
            ("tables of br-tun", |all| all.tunnel_tables),
            ("tables of physical bridges", |all| all.physical_tables),
            ("drop reasons", |all| all.drop_reasons),
            ("punt reasons", |all| all.punt_reasons),
        ];
        for (sort, list) in numbered {
            clashes.extend(self.among(sort, list, |it| it.name.into(), |a, b| a.number == b.number));
        }

        let registers: [(_, List<Bits>); 3] = [
            ("register bits", |all| all.bits),
            ("register bits of br-tun", |all| all.tunnel_bits),
            ("bits of the mark", |all| all.mark_bits),
        ];
        let is_field = |bits: &Bits| bits.kind == BitsKind::Field;
        for (sort, list) in registers {
            let overlap = |a: &Bits, b: &Bits| is_field(a) && is_field(b) && a.overlaps(b.bits);
            clashes.extend(self.among(sort, list, |it| it.name.into(), overlap));
            for (owner, overlay) in self.declared(list).filter(|(_, it)| it.kind == BitsKind::Overlay) {
                if !self.declared(list).any(|(_, it)| is_field(it) && it.contains(overlay.bits)) {
                    clashes.push(Clash::StrayOverlay(format!("{owner}::{}", overlay.name)));
                }
            }
        }

        let ranges: [(_, List<IdRange>); 2] = [("meters", |all| &all.meters), ("groups", |all| &all.groups)];
        for (sort, list) in ranges {
            clashes.extend(self.among(
                sort,
                list,
                |it| format!("{:#x}", it.first),
                |a, b| a.first <= b.last && b.first <= a.last,
            ));
        }

        clashes.extend(self.clashes_of_stages());
        let recirculations = self.owners.iter().map(|(_, all)| u32::from(all.recirculations)).sum();
        if recirculations > MAX_RECIRCULATIONS.into() {
            clashes.push(Clash::TooManyRecirculations(recirculations));
        }
        clashes
    }

    fn clashes_of_stages(&self) -> Vec<Clash> {
        let mut clashes = self.among(
            "stages",
            |all| all.stages,
            |it| it.name.into(),
            |a, b| {
                a.table == b.table
                    && a.first_priority <= b.last_priority
                    && b.first_priority <= a.last_priority
            },
        );
        clashes.extend(self.among(
            "hooks",
            |all| all.hooks,
            |it| it.name.into(),
            |a, b| a.stage == b.stage && a.first_rank <= b.last_rank && b.first_rank <= a.last_rank,
        ));
        for (owner, stage) in self.declared(|all| all.stages) {
            if self.declared(|all| all.tables).all(|(_, table)| table.number != stage.table) {
                clashes.push(Clash::StrayStage(format!("{owner}::{}", stage.name)));
            }
        }
        for (owner, hook) in self.declared(|all| all.hooks) {
            let is_declared = self.declared(|all| all.stages).any(|(_, stage)| *stage == hook.stage);
            if !is_declared || hook.last_rank > hook.stage.last_rank() {
                clashes.push(Clash::StrayHook(format!("{owner}::{}", hook.name)));
            }
        }
        clashes
    }

    /// Compares every two declarations of one sort.
    fn among<T>(
        &self,
        sort: &'static str,
        list: List<T>,
        name: fn(&T) -> String,
        overlap: impl Fn(&T, &T) -> bool,
    ) -> Vec<Clash> {
        let (all, mut clashes) = (Vec::from_iter(self.declared(list)), Vec::new());
        for (index, &(one_owner, one)) in all.iter().enumerate() {
            for &(other_owner, other) in &all[index + 1..] {
                let names =
                    || (format!("{one_owner}::{}", name(one)), format!("{other_owner}::{}", name(other)));
                if overlap(one, other) {
                    let (first, second) = names();
                    clashes.push(Clash::Overlap { sort, first, second });
                } else if name(one) == name(other) {
                    let (first, second) = names();
                    clashes.push(Clash::SameName { sort, first, second });
                }
            }
        }
        clashes
    }
}
