//! What it takes to run the product: metrics, health, logs, stopping, and manuals.

mod logs;
mod manuals;
mod metrics;
mod shutdown;

use deuteron_tests::Lab;

/// Runs `during` while the switch of node1 keeps its connections and answers nothing.
fn with_frozen_switch<T>(lab: &Lab, during: impl FnOnce() -> T) -> T {
    let signal = |name| lab.exec("node1", &format!("kill -{name} $(cat $OVS_RUNDIR/ovs-vswitchd.pid)"));
    signal("STOP");
    let outcome = during();
    signal("CONT");
    outcome
}
