//! Packet logs. The model does not read them, because they must not change who reaches whom.

use deuteron_tests::{Record, json};

use super::firewall::{FIREWALLS, FirewallRecords};
use crate::differential::cloud::Cloud;
use crate::differential::deployment::Deployment;
use crate::differential::feature::{Feature, Records};
use crate::differential::generator::{GROUPS, Generator};

const LOGS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Logs([Option<Log>; LOGS]);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Log {
    of_firewall: bool,
    /// None is all of the project's.
    group: Option<usize>,
    event: &'static str,
}

impl Feature for Logs {
    fn weight(&self) -> usize {
        2
    }

    fn change(&mut self, generator: &mut Generator, _: &Cloud) {
        let of_firewall = generator.chance(50);
        let group = generator.maybe(70, if of_firewall { FIREWALLS } else { GROUPS });
        let log = Log { of_firewall, group, event: generator.one_of(&["ALL", "ACCEPT", "DROP"]) };
        self.0[generator.below(LOGS)] = generator.chance(80).then_some(log);
    }

    fn deploy(&self, _: &Deployment) -> Option<Box<dyn Records>> {
        Some(Box::<LogRecords>::default())
    }
}

#[derive(Default)]
struct LogRecords([Option<Record>; LOGS]);

impl Records for LogRecords {
    fn update(&mut self, deployment: &Deployment, old: &Cloud) {
        let (api, Logs(old), Logs(new)) = (&deployment.lab.api, old.feature(), deployment.cloud.feature());
        for index in (0..LOGS).filter(|&index| new[index] != old[index]) {
            self.0[index].take().into_iter().for_each(|record| api.delete(&record));
            let Some(Log { of_firewall, group, event }) = new[index] else { continue };
            let (kind, groups) = if of_firewall {
                ("firewall_group", &deployment.records::<FirewallRecords>().groups)
            } else {
                ("security_group", &deployment.groups)
            };
            let fields = json!({"resource_type": kind, "resource_id": group.map(|it| groups[it].id()), "event": event});
            self.0[index] = Some(api.create("log", fields));
        }
    }
}
