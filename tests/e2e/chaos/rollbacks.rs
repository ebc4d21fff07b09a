//! Catches a stale server changing a switch, which drift repair would hide from a final diff.
//!
//! A security group gets one new rule after another, each deleted in its turn, while `ovs-ofctl`
//! monitors the stable nodes. No rule ever returns, so a flow that is added twice was undone.

use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::time::Duration;

use deuteron_tests::{Daemon, Lab, Record, json, wait_until};
use reqwest::Method;

use super::tenants::Tenants;
use super::work::call;
use super::{Cluster, STABLE};

const FIRST_REMOTE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const RULES_KEPT: usize = 3;
const PAUSE: Duration = Duration::from_millis(150);

pub struct RollbackDetector {
    group: Record,
    monitors: Mutex<[Daemon; 2]>,
}

impl RollbackDetector {
    pub fn watch(lab: &Lab, tenants: &Tenants) -> Self {
        let red = lab.api.in_project("red");
        let group = red.create("security_group", json!({}));
        for guest in &tenants.all[0].guests {
            red.update(
                &guest.port,
                json!({"security_groups": [guest.port["security_groups"][0], group.id()]}),
            );
        }
        let monitors = STABLE.map(|node| {
            let mut command = lab.parts.command(node, "ovs-ofctl").unwrap();
            command.args(["-O", "OpenFlow13", "monitor", "br-int", "watch:!initial"]);
            Daemon::start(&mut command, lab.dir().join(format!("{node}.flows")))
        });
        Self { group, monitors: Mutex::new(monitors) }
    }

    /// Each call asks the next server for a step.
    pub fn stepper<'a>(&'a self, cluster: &'a Cluster) -> impl FnMut() + Send + 'a {
        let (mut number, mut rules) = (0, VecDeque::<String>::new());
        move || {
            number += 1;
            let api = &cluster.apis[number as usize % cluster.apis.len()];
            let rule = json!({"security_group_rule": {
                "security_group_id": self.group.id(),
                "project_id": "red",
                "direction": "ingress",
                "remote_ip_prefix": format!("{}/32", Ipv4Addr::from_bits(FIRST_REMOTE.to_bits() + number)),
            }});
            let (_, made) = call(api, Method::POST, "security-group-rules", Some(rule));
            rules.extend(made["security_group_rule"]["id"].as_str().map(String::from));
            if rules.len() > RULES_KEPT {
                let (status, _) =
                    call(api, Method::DELETE, &format!("security-group-rules/{}", rules[0]), None);
                rules.drain(..usize::from([204, 404].contains(&status)));
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// For each stable node, the rules' flows in the order that they were added.
    fn added(&self) -> [Vec<String>; 2] {
        self.monitors.lock().unwrap().each_mut().map(|monitor| {
            let is_wanted = |line: &&str| line.contains("event=ADDED") && line.contains("=198.18.");
            let log = monitor.log();
            log.split_inclusive('\n')
                .filter(is_wanted)
                .filter(|it| it.ends_with('\n'))
                .map(String::from)
                .collect()
        })
    }

    /// How many rules have reached every stable node.
    pub fn steps(&self) -> usize {
        let cookie =
            |flow: &String| flow.split(' ').find(|word| word.starts_with("cookie=")).map(String::from);
        self.added()
            .map(|flows| flows.iter().map(cookie).collect::<BTreeSet<_>>().len())
            .into_iter()
            .min()
            .unwrap()
    }

    pub fn wait_for_steps(&self, steps: usize) {
        let goal = self.steps() + steps;
        wait_until("new rules reach the stable nodes", || self.steps() >= goal);
    }

    pub fn undone(&self) -> Vec<String> {
        let repeated = |(node, flows): (&'static str, Vec<String>)| {
            let mut seen = BTreeSet::new();
            flows
                .into_iter()
                .filter(move |flow| !seen.insert(flow.clone()))
                .map(move |flow| format!("{node}:{flow}"))
        };
        STABLE.into_iter().zip(self.added()).flat_map(repeated).collect()
    }
}
