//! One bridge as it was read: its ports, its flows, and how those differ from the wanted ones.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use deuteron_ofcontroller::compiler::{Item, Program};
use deuteron_ofcontroller::pipeline::is_transient;
use deuteron_openflow::{EncodedFlow, Field, Flow, Group, PortDesc, port};
use deuteron_protocol::{Attachment, Bridge, BridgeReport};
use deuteron_topology::{Id, Node};

use super::packet::Packet;

pub struct Switch {
    pub node: Id<Node>,
    pub report: BridgeReport,
    pub groups: Vec<Group>,
    ports: BTreeMap<u32, SwitchPort>,
    tables: BTreeMap<u8, Table>,
}

pub struct SwitchPort {
    /// `None` for a port that is not ours.
    pub attachment: Option<Attachment>,
    /// False too if it is blocked.
    pub is_up: bool,
    /// Someone has set it not to receive, or not to forward.
    pub is_blocked: bool,
    /// For a tunnel with BFD: whether the peer answers.
    pub is_live: bool,
}

/// In the order in which they win among flows of one priority, where a switch may take any.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FlowState {
    Missing,
    Wanted,
    Foreign,
}

/// Where the switch does other than the controller wants.
#[derive(Clone, Copy)]
pub enum Drift<'a> {
    Foreign(&'a Flow),
    Missing(&'a Flow),
}

pub struct Found<'a> {
    pub held: Option<&'a Flow>,
    pub wanted: Option<&'a Flow>,
    pub drift: Option<Drift<'a>>,
}

/// By the bits that flows match, then by their values.
type Index = HashMap<Vec<(Field, u128)>, HashMap<Vec<u128>, Vec<(Flow, FlowState)>>>;

#[derive(Default)]
struct Table {
    flows: Vec<(EncodedFlow, FlowState)>,
    /// Made only for the tables that a packet visits.
    index: OnceCell<Index>,
}

impl Switch {
    /// `programs` are those wanted before and after the flows were read. What changed between them is
    /// no deviation.
    pub fn new(
        node: Id<Node>,
        report: BridgeReport,
        ports: &[PortDesc],
        flows: Vec<EncodedFlow>,
        groups: Vec<Group>,
        programs: [&Program; 2],
    ) -> Self {
        let attachments: HashMap<_, _> = report.ports.iter().map(|port| (port.ofport, port)).collect();
        let port = |seen: &PortDesc| {
            // OpenFlow cuts names short.
            let reported = attachments.get(&seen.number).filter(|port| port.name.starts_with(&seen.name));
            let attachment = reported.map(|port| port.attachment.clone());
            let is_blocked = seen.config & (PortDesc::NO_RECV | PortDesc::NO_FWD) != 0;
            let is_up = !is_blocked
                && seen.config & PortDesc::PORT_DOWN == 0
                && seen.state & PortDesc::LINK_DOWN == 0;
            (
                seen.number,
                SwitchPort { attachment, is_up, is_blocked, is_live: seen.state & PortDesc::LIVE != 0 },
            )
        };
        let ports = ports.iter().map(port).collect();

        let [mut foreign, mut missing] = differences(programs[0], &flows);
        if foreign.len() + missing.len() > 0 && programs[0] != programs[1] {
            let [still_foreign, still_missing] = differences(programs[1], &flows);
            (foreign, missing) = (&foreign & &still_foreign, &missing & &still_missing);
        }
        let state =
            |flow: &EncodedFlow| if foreign.contains(flow) { FlowState::Foreign } else { FlowState::Wanted };
        let held = flows.into_iter().map(|flow| (state(&flow), flow));
        let mut tables = BTreeMap::<u8, Table>::new();
        for (state, flow) in held.chain(missing.into_iter().map(|flow| (FlowState::Missing, flow))) {
            tables.entry(flow.table()).or_default().flows.push((flow, state));
        }
        Self { node, report, groups, ports, tables }
    }

    pub fn is_br_int(&self) -> bool {
        self.report.role == Bridge::Integration
    }

    /// Whether such a flow is wanted, and not held.
    pub fn lacks(&self, is_such: impl Fn(&Flow) -> bool) -> bool {
        let mut flows = self.tables.values().flat_map(|table| &table.flows);
        flows.any(|(flow, state)| *state == FlowState::Missing && is_such(&flow.decode()))
    }

    pub fn port(&self, number: u32) -> Option<&SwitchPort> {
        self.ports.get(&number)
    }

    pub fn port_to(&self, attachment: &Attachment) -> Option<(u32, &SwitchPort)> {
        let found = self.ports.iter().find(|(_, port)| port.attachment.as_ref() == Some(attachment));
        found.map(|(&number, port)| (number, port))
    }

    /// A physical bridge's way to the provider network. A bridge that has no other may have its host route from
    /// its own interface.
    pub fn uplink(&self) -> Option<u32> {
        let is_uplink =
            |(_, it): &(&u32, &SwitchPort)| matches!(it.attachment, None | Some(Attachment::UplinkPort(_)));
        let mut uplinks: Vec<_> = self.ports.range(..port::MAX).filter(is_uplink).collect();
        if uplinks.is_empty() {
            uplinks.extend(self.ports.get_key_value(&port::LOCAL));
        }
        uplinks.into_iter().find(|(_, it)| it.is_up).map(|(&number, _)| number)
    }

    pub fn look_up(&self, table: u8, packet: &Packet) -> Found<'_> {
        let shapes = self.tables.get(&table).into_iter().flat_map(Table::index);
        let matching = shapes.filter_map(|(shape, flows)| {
            flows.get(&shape.iter().map(|&(field, mask)| packet.get(field) & mask).collect::<Vec<_>>())
        });
        let matching: Vec<_> = matching.flatten().collect();
        let best = |ignored| {
            let rest = matching.iter().copied().filter(|(_, state)| *state != ignored);
            rest.max_by_key(|&(flow, state)| (flow.priority, *state, flow))
        };
        let (held, wanted) = (best(FlowState::Missing), best(FlowState::Foreign));
        let drift = match (held, wanted) {
            (Some((flow, FlowState::Foreign)), _) => Some(Drift::Foreign(flow)),
            (_, Some((flow, FlowState::Missing))) => Some(Drift::Missing(flow)),
            _ => None,
        };
        Found { held: held.map(|found| &found.0), wanted: wanted.map(|found| &found.0), drift }
    }
}

impl Table {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::new();
            for (flow, state) in &self.flows {
                let flow = flow.decode();
                let entries = flow.matches.entries().iter();
                let (shape, values) = entries.map(|entry| ((entry.field, entry.mask), entry.value)).unzip();
                index.entry(shape).or_default().entry(values).or_default().push((flow, *state));
            }
            index
        })
    }
}

/// The flows that are held and not wanted, and those that are wanted and not held.
fn differences(program: &Program, held: &[EncodedFlow]) -> [BTreeSet<EncodedFlow>; 2] {
    let edits = program.edits_from(held.iter().filter(|flow| !is_transient(flow)).cloned().map(Item::Flow));
    let flow = |item| if let Item::Flow(flow) = item { Some(flow) } else { None };
    [[edits.remove, edits.overwritten].concat(), edits.add]
        .map(|items| items.into_iter().filter_map(flow).collect())
}
