//! Two builds give one cloud the same flows, groups and meters.

use std::collections::BTreeSet;

use deuteron_tests::{Lab, deuteron_path};

use super::cloud::{Cloud, NODES, SERVERS};
use super::old_binary;

/// The switch fills the MAC learning table by itself.
const LEARNED: &str = "table=34,";

#[test]
#[ignore = "make test-flows builds an earlier commit, and runs this"]
fn are_the_same_as_the_earlier_builds() {
    let (cloud, checks) = Cloud::up(&old_binary());
    let (site, new) = (&cloud.site, deuteron_path());
    site.settle();
    SERVERS.iter().for_each(|server| site.control(&format!("stop {server}")));
    let before = dump(site);
    println!("{} flows, groups and meters", before.len());

    site.install(&new);
    SERVERS.iter().for_each(|server| cloud.start(server, &new));
    assert_same(site, &before, "the new servers");
    for node in NODES {
        site.control(&format!("stop {node}/agent"));
        cloud.start(&format!("{node}/agent"), &new);
    }
    assert_same(site, &before, "the new agents");
    checks.assert_working(&cloud);
}

/// What every bridge holds, each line after the names of its node and bridge.
fn dump(lab: &Lab) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (node, bridges) in lab.all_flows() {
        for (bridge, flows) in bridges {
            assert!(!flows.is_empty(), "{bridge} of {node} is empty");
            let held =
                flows.into_iter().filter(|flow| !flow.contains(LEARNED)).chain(lab.meters(&node, &bridge));
            lines.extend(held.map(|line| format!("{node} {bridge} {line}")));
        }
    }
    lines
}

#[track_caller]
fn assert_same(lab: &Lab, before: &BTreeSet<String>, cause: &str) {
    // Now the switches hold exactly what the new servers compute.
    lab.settle();
    let after = dump(lab);
    for line in before.symmetric_difference(&after) {
        println!("{} {line}", if after.contains(line) { '+' } else { '-' });
    }
    let (removed, added) = (before.difference(&after).count(), after.difference(before).count());
    assert!(removed + added == 0, "with {cause}, {removed} lines are gone and {added} are new");
}
