//! The tables in `docs/internals/pipeline.md` are generated from the declarations. `DEUTERON_BLESS=1` rewrites them.

use std::cmp::Reverse;

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::pipeline::Declarations;
use deuteron_ofcontroller::pipeline::layout::{Bits, BitsKind, IdRange, Named};
use deuteron_openflow::{Field, Subfield};
use deuteron_protocol::Bridge;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/internals/pipeline.md");
const START: &str = "<!-- generated: ";
const END: &str = "<!-- end -->";

type List<T> = fn(&Declarations) -> &[T];

fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = [heading.map(String::from), ["---"; N].map(String::from)].into_iter().chain(rows);
    rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

fn sorted<T: 'static, K: Ord>(list: List<T>, key: fn(&T) -> K) -> Vec<(&'static str, &'static T)> {
    let mut all = Vec::from_iter(FEATURES.layout.declared(list));
    all.sort_by_key(|(_, item)| key(item));
    all
}

fn numbered(heading: &str, list: List<Named>) -> String {
    let row = |(owner, it): (&str, &Named)| {
        [it.number.to_string(), it.name.into(), owner.into(), it.purpose.into()]
    };
    table([heading, "Name", "Owner", "Description"], sorted(list, |it| it.number).into_iter().map(row))
}

fn place(Subfield { field, offset, bits }: Subfield) -> String {
    match bits {
        _ if bits == field.bits() => format!("`{}`", field.name()),
        1 => format!("`{}[{offset}]`", field.name()),
        _ => format!("`{}[{offset}..{}]`", field.name(), offset + bits - 1),
    }
}

fn bits(list: List<Bits>) -> String {
    let all = sorted(list, |it| (it.bits.field, it.bits.offset, Reverse(it.bits.bits)));
    let row = |(owner, it): (&str, &Bits)| {
        [place(it.bits), format!("`{}`", it.name), owner.into(), it.purpose.into()]
    };
    table(["Bits", "Name", "Owner", "Description"], all.into_iter().map(row))
}

fn free_bits() -> String {
    let fields = || FEATURES.layout.bits(&Bridge::Integration).filter(|it| it.kind == BitsKind::Field);
    let registers =
        Field::ALL.iter().filter(|&it| *it == Field::Metadata || (Field::Reg0..=Field::Reg15).contains(it));
    let mut free = Vec::new();
    for &field in registers {
        let offsets = Vec::from_iter(
            (0..field.bits()).filter(|&it| !fields().any(|used| used.overlaps(Subfield::bit(field, it)))),
        );
        let runs = offsets.chunk_by(|one, next| one + 1 == *next);
        free.extend(runs.map(|run| place(Subfield::new(field, run[0], run.len() as u8))));
    }
    format!("These bits are free: {}.\n", free.join(", "))
}

fn ids(list: List<IdRange>) -> String {
    let row = |(owner, it): (&str, &IdRange)| {
        [format!("{:#x}", it.first), format!("{:#x}", it.last), owner.into(), it.purpose.into()]
    };
    table(["First id", "Last id", "Owner", "Description"], sorted(list, |it| it.first).into_iter().map(row))
}

fn stages() -> String {
    let rows = FEATURES.layout.declared(|all| all.stages).map(|(_, it)| {
        let table = FEATURES.layout.table(&Bridge::Integration, it.table).unwrap().name;
        let priorities = format!("{} to {}", it.first_priority, it.last_priority);
        [format!("`{}`", it.name), table.into(), priorities, it.purpose.into()]
    });
    table(["Stage", "Table", "Priorities", "Description"], rows)
}

fn hooks() -> String {
    let hooks = sorted(|all| all.hooks, |it| Reverse(it.first_rank));
    let in_order = FEATURES
        .layout
        .declared(|all| all.stages)
        .flat_map(|(_, stage)| hooks.iter().filter(move |(_, it)| it.stage == *stage));
    let rows = in_order.map(|&(owner, it)| {
        let ranks = match it.first_rank == it.last_rank {
            true => it.first_rank.to_string(),
            false => format!("{} to {}", it.first_rank, it.last_rank),
        };
        [format!("`{}`", it.stage.name), ranks, owner.into(), it.purpose.into()]
    });
    table(["Stage", "Ranks", "Owner", "Description"], rows)
}

fn recirculations() -> String {
    let owners = FEATURES.layout.owners.iter().filter(|(_, all)| all.recirculations > 0);
    table(
        ["Owner", "Recirculations"],
        owners.map(|(owner, all)| [owner.to_string(), all.recirculations.to_string()]),
    )
}

#[test]
fn the_page_shows_the_declarations() {
    let sections = [
        ("tables", numbered("Table", |all| all.tables)),
        ("tunnel tables", numbered("Table", |all| all.tunnel_tables)),
        ("physical tables", numbered("Table", |all| all.physical_tables)),
        ("drop reasons", numbered("Reason", |all| all.drop_reasons)),
        ("punt reasons", numbered("Reason", |all| all.punt_reasons)),
        ("bits", bits(|all| all.bits)),
        ("free bits", free_bits()),
        ("tunnel bits", bits(|all| all.tunnel_bits)),
        ("mark bits", bits(|all| all.mark_bits)),
        ("meters", ids(|all| &all.meters)),
        ("groups", ids(|all| &all.groups)),
        ("stages", stages()),
        ("hooks", hooks()),
        ("recirculations", recirculations()),
    ];
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut wanted = page.clone();
    for (name, text) in sections {
        let marker = format!("{START}{name} -->\n");
        let start = wanted.find(&marker).unwrap_or_else(|| panic!("the page lacks {marker}")) + marker.len();
        let end = start + wanted[start..].find(END).unwrap();
        wanted.replace_range(start..end, &format!("\n{text}\n"));
    }
    if std::env::var_os("DEUTERON_BLESS").is_some() {
        return std::fs::write(PAGE, wanted).unwrap();
    }
    assert!(page == wanted, "docs/internals/pipeline.md is out of date: run this test with DEUTERON_BLESS=1");
}
