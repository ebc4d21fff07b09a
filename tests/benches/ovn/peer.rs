//! OVN's side. It is written to directly, with no Neutron in front.

use std::path::Path;

use deuteron_tests::ovn::{Changes, Ovn};

use crate::cloud::{Cloud, Guest, router_interface, tenant_of};
use crate::round::ControlPlane;
use crate::switch::{Switch, plug};

fn network_name(network: usize) -> String {
    format!("network{network}")
}

/// Of both its router and its port group.
fn tenant_name(tenant: usize) -> String {
    format!("tenant{tenant}")
}

/// A chassis claims a port only after it has seen it, so one round of `nb_cfg` must follow the claims.
fn add_guests(ovn: &mut Ovn, mut changes: Changes, switches: &[Switch], guests: &[Guest]) {
    for Guest { network, station, .. } in guests {
        changes.guest(&network_name(*network), &tenant_name(tenant_of(*network)), station);
    }
    ovn.write(changes);
    let names = Vec::from_iter(guests.iter().map(|guest| guest.station.name.as_str()));
    plug(switches, guests, &names);
    ovn.wait_until_up(if let [only] = names[..] { Some(only) } else { None });
    ovn.sync();
}

impl ControlPlane for Ovn {
    fn start(dir: &Path, switches: &[Switch]) -> Self {
        let mut ovn = Ovn::start(dir);
        for switch in switches {
            ovn.add_chassis(&switch.name, switch.tunnel_ip, |program| switch.command(program));
        }
        ovn.sync();
        ovn
    }

    fn build(&mut self, switches: &[Switch], cloud: Cloud, guests: &[Guest]) {
        let mut changes = Changes::default();
        changes.drop_by_default();
        for tenant in (0..cloud.tenants()).map(tenant_name) {
            changes.router(&tenant);
            changes.security_group(&tenant);
        }
        for network in 0..cloud.networks {
            let name = network_name(network);
            changes.network(&name);
            changes.interface(&tenant_name(tenant_of(network)), &name, &router_interface(network));
        }
        add_guests(self, changes, switches, guests);
    }

    fn add_port(&mut self, switches: &[Switch], guest: &Guest) {
        add_guests(self, Changes::default(), switches, std::slice::from_ref(guest));
    }

    fn add_rule(&mut self, tenant: usize, tcp_port: u16) {
        let mut changes = Changes::default();
        changes.let_in_tcp(&tenant_name(tenant), tcp_port);
        self.write_and_sync(changes);
    }

    fn verify(&self, guests: usize) {
        assert_eq!(self.guests_up(), guests, "the ports that are up");
    }

    fn central_pids(&self) -> Vec<u32> {
        Ovn::central_pids(self).into()
    }

    fn agent_pids(&self) -> Vec<u32> {
        self.controller_pids()
    }
}
