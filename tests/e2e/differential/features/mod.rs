//! Each feature's part of the cloud, of the generator, of the deployment and of the model.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod qos;
mod trunk;

use super::feature::Feature;

/// Each as it is in a new cloud. One that uses another comes after it.
pub fn all() -> Vec<Box<dyn Feature>> {
    vec![
        Box::new(trunk::Trunks),
        Box::new(firewall::Firewalls::default()),
        Box::new(port_forwarding::Forwardings::default()),
        Box::new(load_balancer::Balancers::default()),
        Box::new(qos::Policies::default()),
        Box::new(packet_log::Logs::default()),
    ]
}
