//! Firewalls: the rule that lets a packet pass, or the reason why none does.

mod drops;
mod export;

use deuteron_ofcontroller::features::firewall::layout::{CANDIDATES, FirewallDrop, FirewallTable};
use deuteron_ofcontroller::pipeline::register::{ADDRESS6, ALLOWED, INBOUND, RULE, SLOT, SUBJECT};
use deuteron_topology::Record;
use deuteron_topology::features::firewall::{FirewallGroup, FirewallRule};

use crate::Feature;
use crate::doctor::Finding;
use crate::explain::RegisterValue;
use crate::export::GraphBuilder;
use crate::health::Estate;
use crate::trace::{Context, DropReport, Dropped, Event, Recorder, StepKind};

const STEP: StepKind = StepKind::feature("firewall");

pub struct Firewalls;

impl Feature for Firewalls {
    fn explain_register(&self, value: &RegisterValue) -> Option<String> {
        let holds_candidates =
            value.bits == ADDRESS6 && value.table == Some(FirewallTable::FirewallRules.into());
        holds_candidates.then(|| format!("CANDIDATES={:#x}", value.fields.get_bits(CANDIDATES)))
    }

    fn describe_lookup(&self, recorder: &mut Recorder, event: &Event) {
        if event.is_in(FirewallTable::FirewallLog) && event.packet.has(ALLOWED) {
            describe_allowed(recorder, event);
        }
    }

    fn diagnose_drop(&self, context: &Context, dropped: &Dropped) -> Option<DropReport> {
        (dropped.reason == FirewallDrop::Firewall as u8).then(|| drops::diagnose(context, dropped))?
    }

    fn affected(&self, estate: &Estate) -> Vec<Finding> {
        estate.records().into_iter().filter_map(|it: &FirewallGroup| estate.uninstalled(it)).collect()
    }

    fn export(&self, builder: &mut GraphBuilder) {
        export::draw(builder);
    }
}

fn describe_allowed(recorder: &mut Recorder, Event { node, packet, .. }: &Event) -> Option<()> {
    let (context, way) = (recorder.context, if packet.has(INBOUND) { "in" } else { "out" });
    let group: &FirewallGroup = context.tagged(packet.bits(SUBJECT))?;
    let rule: &FirewallRule = context.tagged(packet.bits(RULE))?;
    let reason = if packet.is_tracked_reply() {
        ", as the reply to a connection that it allows".into()
    } else {
        by_rule(context, rule)
    };
    let port = context.port_in_slot(*node, packet.bits(SLOT))?;
    let text = format!("{} lets it {way}{reason}", context.name(group.id));
    recorder.add_step(STEP, text, &[group.id.into(), rule.id.into(), port.id.into()]);
    Some(())
}

/// What follows a firewall's verdict, if the viewer may read the rule.
fn by_rule(context: &Context, rule: &FirewallRule) -> String {
    if context.can_read(rule.id) {
        format!(" by {}: {}", context.name(rule.id), rule.summary())
    } else {
        String::new()
    }
}
