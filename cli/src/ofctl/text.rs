//! How `ofctl` prints its answers. Remarks are `#` comments, which `ovs-ofctl` skips.

use deuteron_diagnostics::ofctl::{Entry, FlowLine, MonitorEntry, RecordFlows, SwitchDetail};
use deuteron_ofcontroller::operator::{
    Difference, OverrideChange, OverrideCommand, OverrideEntry, Repair, Repairs, SwitchSummary, Synchronised,
};
use deuteron_openflow::port;

pub fn switches(switches: &[SwitchSummary]) -> Vec<String> {
    let row = |switch: &SwitchSummary| {
        let mut state = match switch {
            SwitchSummary { connected: false, .. } => "disconnected".into(),
            SwitchSummary { in_sync: false, .. } => "being programmed".into(),
            SwitchSummary { drifted: true, .. } => "drifted, to be repaired".into(),
            SwitchSummary { refused, .. } if refused.is_empty() => "in sync".into(),
            SwitchSummary { refused, .. } => refused.join("; "),
        };
        if switch.overrides > 0 {
            state = format!("{state}, with {}", counted(switch.overrides, "override"));
        }
        let [node, bridge, datapath] = [&switch.node, &switch.bridge, &switch.datapath_id].map(String::clone);
        [node, bridge, datapath, switch.flows.to_string(), switch.repairs.to_string(), state]
    };
    table(["NODE", "BRIDGE", "DATAPATH", "FLOWS", "REPAIRS", "STATE"], switches.iter().map(row))
}

pub fn ports(switch: &SwitchDetail) -> Vec<String> {
    let rows = switch.ports.iter().map(|port| {
        let number = if port.ofport == port::LOCAL { "LOCAL".into() } else { port.ofport.to_string() };
        let link = if port.up { "up" } else { "down" };
        [number, port.name.clone(), port.mac.clone(), link.into(), port.leads_to.clone().unwrap_or_default()]
    });
    let mut lines = vec![format!("datapath {}", switch.datapath_id)];
    lines.extend(table(["PORT", "NAME", "MAC", "LINK", "LEADS TO"], rows));
    lines
}

pub fn flows(flows: &[FlowLine]) -> Vec<String> {
    flows.iter().map(|flow| remarked(format!(" {}", flow.text), flow.explanation.as_ref())).collect()
}

pub fn entries(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(|entry| remarked(entry.text.clone(), entry.explanation.as_ref())).collect()
}

pub fn record_flows(found: &RecordFlows) -> Vec<String> {
    let mut lines = vec![format!("# {}", found.record.in_full())];
    for bridge in &found.bridges {
        let state = bridge.problem.clone().unwrap_or_else(|| counted(bridge.flows.len(), "flow"));
        lines.push(format!("# {} {}: {state}", bridge.node, bridge.bridge));
        lines.extend(flows(&bridge.flows));
    }
    if found.bridges.is_empty() {
        lines.push("# causes no flow on any node".into());
    }
    lines
}

pub fn monitor_entry(MonitorEntry { at, event, by, text, explanation }: &MonitorEntry) -> String {
    let by = by.as_ref().map(|by| format!(" by={by}")).unwrap_or_default();
    remarked(format!("{at:.3} event={event}{by} {}", one_line(text)), explanation.as_ref())
}

/// `verb` heads each bridge that could be read.
pub fn differences(differences: &[Difference], verb: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for Difference { node, bridge, problem, missing, unwanted } in differences {
        lines.push(format!("{node} {bridge}: {}", problem.as_deref().unwrap_or(verb)));
        lines.extend(missing.iter().map(|item| format!("-{}", one_line(item))));
        lines.extend(unwanted.iter().map(|item| format!("+{}", one_line(item))));
    }
    lines
}

pub fn repairs(Repairs { total, repairs }: &Repairs) -> Vec<String> {
    let lines = |Repair { at, restored, removed, found }: &Repair| {
        differences(
            std::slice::from_ref(found),
            &format!("restored {restored} and removed {removed} at {at:.0}"),
        )
    };
    let count = format!("{} since the server started", counted(*total as usize, "repair"));
    repairs.iter().flat_map(lines).chain([count]).collect()
}

pub fn overrides(overrides: &[OverrideEntry]) -> Vec<String> {
    let row = |OverrideEntry { id, node, bridge, since, set_by }: &OverrideEntry| {
        [id.to_string(), node.clone(), bridge.clone(), format!("{since:.0}"), command(set_by)]
    };
    table(["ID", "NODE", "BRIDGE", "SINCE", "COMMAND"], overrides.iter().map(row))
}

pub fn override_change(change: &OverrideChange) -> Vec<String> {
    let set = change.set.as_ref().map(|OverrideEntry { id, .. }| {
        let displaced = counted(change.displaced, "flow");
        format!("set override {id}, in place of {displaced}; undo it with: deuteron ofctl clear-overrides --id {id}")
    });
    change.cleared.iter().map(cleared).chain(set).collect()
}

pub fn cleared(OverrideEntry { id, node, bridge, set_by, .. }: &OverrideEntry) -> String {
    format!("cleared override {id} of {node} {bridge}: {}", command(set_by))
}

fn command(command: &OverrideCommand) -> String {
    one_line(&match command {
        OverrideCommand::AddFlow { flow } => format!("add-flow {flow}"),
        OverrideCommand::DelFlows { filter, strict: true } => format!("del-flows --strict {filter}"),
        OverrideCommand::DelFlows { filter, .. } => format!("del-flows {filter}"),
    })
}

fn remarked(text: String, remark: Option<&impl ToString>) -> String {
    let remark = remark.map(ToString::to_string).unwrap_or_default();
    remark.lines().fold(text, |text, line| format!("{text}\n    # {line}"))
}

fn one_line(text: &str) -> String {
    text.replace('\n', " ")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().fold(0, |most, row| row[column].len().max(most)));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn lateness(outcome: &Synchronised) -> Vec<String> {
    match (outcome.confirmed, outcome.late.as_slice()) {
        (true, _) => Vec::new(),
        (false, []) => {
            vec!["another server's bridges have not confirmed; see `deuteron ofctl switches`".into()]
        }
        (false, late) => late.iter().map(|bridge| format!("{bridge} has not confirmed")).collect(),
    }
}
