//! After a migration, shows the physical bridges again where the guest's MACs are.
//!
//! The guest's own announcement is not enough. Open vSwitch also learns from its datapath's
//! counters, so the last frames from the old place, counted late, move the MAC back there. And
//! a repeated announcement is itself only counted, up to half a second later.

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_topology::{FloatingIp, Id, Mac, Port};
use tokio::time::Instant;

use super::Context;
use super::neighbour_discovery::send_to_physnet;
use crate::pipeline::floating_ips::FloatingIpSite;

/// The pause before each round, in milliseconds.
const ROUNDS: [u64; 5] = [15, 25, 40, 80, 160];
/// The EtherType of RARP, and the start of a request.
const RARP_REQUEST: [u8; 10] = [0x80, 0x35, 0, 1, 0x08, 0, 6, 4, 0, 3];

/// Each port's next round, and when it is due.
#[derive(Default)]
pub struct RarpSender(BTreeMap<Id<Port>, (u8, Instant)>);

impl RarpSender {
    pub fn start(&mut self, port: Id<Port>, now: Instant) {
        self.0.insert(port, (0, now + Duration::from_millis(ROUNDS[0])));
    }

    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        self.0.retain(|&port, (round, due)| {
            if *due > context.now {
                return true;
            }
            announce(context, port, *round);
            *round += 1;
            let Some(&pause) = ROUNDS.get(usize::from(*round)) else { return false };
            *due = context.now + Duration::from_millis(pause);
            true
        });
        self.0.values().map(|&(_, due)| due).min()
    }
}

fn announce(context: &mut Context, guest: Id<Port>, round: u8) -> Option<()> {
    let (model, view) = (context.model(), context.compiler.view());
    let guest = model.get(guest).filter(|guest| guest.admin_state_up)?;
    let node = guest.node()?;
    let floating = model.referrers::<FloatingIp>(guest.id);
    let served_here =
        floating.filter(|it| FloatingIpSite::of(&view, it).is_some_and(|site| site.local.is_some()));
    for port in served_here.filter_map(|floating| model.get(floating.own_port)).chain([guest]) {
        send_to_physnet(context, node, port.network, frame(port.mac, round));
    }
    Some(())
}

/// Each round goes to another group address, so that no datapath has a flow for it yet.
fn frame(Mac(mac): Mac, round: u8) -> Vec<u8> {
    let mut frame = [&[0xfb, 0x16, 0x3f, 0, 0, round][..], &mac, &RARP_REQUEST, &mac, &[0; 4], &mac].concat();
    frame.resize(60, 0);
    frame
}
