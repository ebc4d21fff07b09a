//! Packet logs. Verdicts go to the controller, through a meter that each group has on each node.

use deuteron_openflow::{Action, Match, ct_state};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::packet_log::{Log, LogSettings, LoggedResource};
use deuteron_topology::{Id, Link, Port, Record, Scope, SecurityGroup};

use super::layout::{LOG_ACCEPT, LOG_DROP, LOG_FIREWALL, LOGS_DROPS, LogPunt, NOTE_LOGGED_GROUP};
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::features::firewall::layout::AT_FIREWALL;
use crate::pipeline::matching::{MatchExt, actions, any, at_slot, on_network};
use crate::pipeline::register::{ALLOWED, GROUP, LOGGED, REASON, REVERSED, SUBJECT, TRYING_REMOTES, Tag};
use crate::pipeline::{Drop, punt};

pub fn register(rules: &mut Rules) {
    rules.each(log);
}

/// What one log covers of one group.
struct GroupLog<'a> {
    log: &'a Log,
    flows: FlowWriter<'a>,
    packets: Match,
    report: Vec<Action>,
    /// Where logs overlap, the narrower one reports.
    level: u16,
}

fn log(view: &View, log: &Log, out: &mut Output) -> Option<()> {
    log.enabled.then_some(())?;
    let port = match log.port {
        Some(port) => Some(view.get(port)?),
        None => None,
    };
    match log.logged {
        LoggedResource::SecurityGroup => {
            for group in groups(view, log, port.map(|port| port.security.groups.iter().copied().collect())) {
                GroupLog::of(view, log, (group, port), out)?.security_group(group);
            }
        }
        LoggedResource::FirewallGroup => {
            for group in groups(view, log, port.map(|port| port.attached.get().into_iter().collect())) {
                GroupLog::of(view, log, (group, port), out)?.firewall_group(group);
            }
        }
    }
    Some(())
}

fn groups<'a, G: Record>(view: &View<'a>, log: &Log, of_port: Option<Vec<Id<G>>>) -> Vec<&'a G> {
    match log.group.map(|group| vec![Id::new(group)]).or(of_port) {
        Some(named) => named.into_iter().filter_map(|group| view.get(group)).collect(),
        None => view.referrers(Link::project(&log.meta.project_id)),
    }
}

impl<'a> GroupLog<'a> {
    fn of<G: Record>(
        view: &View,
        log: &'a Log,
        (group, port): (&G, Option<&Port>),
        out: &'a mut Output,
    ) -> Option<Self> {
        let (scope, packets, level) = match port {
            None => (Scope::of(group.id()), any(), 0),
            Some(port) if port.interface_of().is_some() => {
                (Scope::of(port.network), on_network(view.get(port.network)?.key), 1)
            }
            Some(port) => (Scope::of(port.node()?), at_slot(port.node_binding()?.slot), 2),
        };
        // A log of one port has a meter of its own.
        let (mut flows, meter) =
            (out.br_int(scope), if port.is_some() { Tag::of(log) } else { Tag::of(group) });
        let project = punt::ProjectHash::of(&log.meta.project_id);
        let LogSettings { rate, burst } = view.settings.features.get();
        let send = punt::metered_punt(&mut flows, project, meter.0, (rate, burst));
        let report = vec![Action::load(REASON, LogPunt::Logged as u8), send];
        Some(Self { log, flows, packets: packets.unicast().unflagged(REVERSED), report, level })
    }

    fn security_group(mut self, group: &SecurityGroup) {
        let decided = self.packets.clone().bits(SUBJECT, Tag::of(group)).unflagged(AT_FIREWALL);
        if self.log.wants(true) {
            let allowed = decided.clone().flagged(ALLOWED);
            let opening = if group.stateful { allowed.tracked(ct_state::NEW, 0) } else { allowed };
            LOG_ACCEPT.level(self.level).run_once(&mut self.flows, LOGGED, opening, self.report.clone());
        }
        if self.log.wants(false) {
            // Whatever is dropped has been through the second round, with each of the port's groups.
            let tried = self.packets.bits(GROUP, group.key).flagged(TRYING_REMOTES);
            let name = vec![Action::load(SUBJECT, Tag::of(group))];
            NOTE_LOGGED_GROUP.level(self.level).run_once(&mut self.flows, LOGS_DROPS, tried, name);
            let drop = actions![self.report, Drop::NoRule.actions()];
            LOG_DROP.level(self.level).divert(&mut self.flows, decided.flagged(LOGS_DROPS), drop);
        }
    }

    fn firewall_group(mut self, group: &FirewallGroup) {
        let decided = self.packets.clone().bits(SUBJECT, Tag::of(group));
        let opening = decided.clone().flagged(ALLOWED).tracked(ct_state::NEW, 0);
        for (is_accepted, packets) in [(true, opening), (false, decided.unflagged(ALLOWED))] {
            if self.log.wants(is_accepted) {
                LOG_FIREWALL.level(self.level).divert(&mut self.flows, packets, self.report.clone());
            }
        }
    }
}
