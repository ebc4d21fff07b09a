//! What one bridge holds. Flows stay in the bytes that they came in, as parsing them would cost
//! the simulator more than it costs the server to send them.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use bytes::{BufMut, BytesMut};
use deuteron_openflow::{Meter, VERSION};
use deuteron_topology::FastMap;

// Places in a flow mod.
const COOKIE: usize = 8;
const TABLE: usize = 24;
const COMMAND: usize = 25;
const TIMEOUTS: usize = 26;
const PRIORITY: usize = 30;
const FLAGS: usize = 44;
const MATCH: usize = 48;

const ADD: u8 = 0;
const DELETE_STRICT: u8 = 4;
const MULTIPART_REPLY: u8 = 19;
const FLOW_STATS: u16 = 1;
const MULTIPART_HEADER: usize = 16;

#[derive(Default)]
pub struct Table {
    pub meters: BTreeMap<u32, Meter>,
    /// Every committed flow mod, end to end.
    log: Vec<u8>,
    /// The flow mods of each open bundle.
    bundles: BTreeMap<u32, Vec<u8>>,
    /// The place in the log of each flow, by a hash of its table, priority and match.
    flows: FastMap<u64, usize>,
}

impl Table {
    pub fn clear(&mut self) {
        self.meters.clear();
        self.log.clear();
        self.flows.clear();
        self.bundles.clear();
    }

    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn discard_bundle(&mut self, id: u32) {
        self.bundles.remove(&id);
    }

    pub fn add_to_bundle(&mut self, id: u32, flow_mod: &[u8]) {
        self.bundles.entry(id).or_default().extend_from_slice(flow_mod);
    }

    /// Returns how many flow mods it had.
    pub fn commit_bundle(&mut self, id: u32) -> usize {
        let (mut count, mut place) = (0, self.log.len());
        self.log.extend(self.bundles.remove(&id).unwrap_or_default());
        while place < self.log.len() {
            let flow_mod = message_at(&self.log, place);
            let matches = &flow_mod[MATCH..MATCH + number_at(flow_mod, MATCH + 2)];
            let key = self.flows.hasher().hash_one((flow_mod[TABLE], number_at(flow_mod, PRIORITY), matches));
            match flow_mod[COMMAND] {
                ADD => self.flows.insert(key, place),
                DELETE_STRICT => self.flows.remove(&key),
                other => panic!("the simulator has no flow mod command {other}"),
            };
            place += flow_mod.len();
            count += 1;
        }
        count
    }

    /// Answers a request for all flows.
    pub fn dump(&self, xid: u32, out: &mut BytesMut) {
        let mut flows = self.flows.values().map(|&place| message_at(&self.log, place)).peekable();
        loop {
            let (mut part, mut length) = (Vec::new(), MULTIPART_HEADER);
            // A flow's statistics are as long as its flow mod.
            while let Some(flow_mod) = flows.next_if(|flow_mod| length + flow_mod.len() <= u16::MAX.into()) {
                length += flow_mod.len();
                part.push(flow_mod);
            }
            let has_more = flows.peek().is_some();
            out.put_slice(&[VERSION, MULTIPART_REPLY]);
            out.put_u16(length as u16);
            out.put_u32(xid);
            out.put_u16(FLOW_STATS);
            out.put_u16(has_more.into());
            out.put_u32(0);
            part.into_iter().for_each(|flow_mod| put_statistics(flow_mod, out));
            if !has_more {
                return;
            }
        }
    }
}

/// With an age and counters of zero.
fn put_statistics(flow_mod: &[u8], out: &mut BytesMut) {
    let mut head = [0; MATCH];
    head[..2].copy_from_slice(&flow_mod[2..4]);
    head[2] = flow_mod[TABLE];
    head[12..14].copy_from_slice(&flow_mod[PRIORITY..][..2]);
    head[14..18].copy_from_slice(&flow_mod[TIMEOUTS..][..4]);
    head[18..20].copy_from_slice(&flow_mod[FLAGS..][..2]);
    head[24..32].copy_from_slice(&flow_mod[COOKIE..][..8]);
    out.put_slice(&head);
    out.put_slice(&flow_mod[MATCH..]);
}

fn message_at(bytes: &[u8], place: usize) -> &[u8] {
    &bytes[place..place + number_at(bytes, place + 2)]
}

pub fn number_at(bytes: &[u8], place: usize) -> usize {
    u16::from_be_bytes([bytes[place], bytes[place + 1]]).into()
}
