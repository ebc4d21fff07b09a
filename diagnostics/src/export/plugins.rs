//! What the service plugins' records show beyond their names: their state, and a trunk's subports.

use super::logical::disabled;
use super::sketch::Sketch;
use super::{Relation, Status, Vertex};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::features::trunk::Trunk;
use deuteron_topology::features::vpn::{SiteConnection, VpnService};
use deuteron_topology::{ParentPort, Record};

pub(super) fn draw(sketch: &mut Sketch) {
    each(sketch, |it: &FirewallGroup| it.admin_state_up, |_| None);
    each(sketch, |it: &LoadBalancer| it.admin_state_up, |_| None);
    each(sketch, |it: &Listener| it.admin_state_up, |_| None);
    each(sketch, |it: &Pool| it.admin_state_up, |_| None);
    each(sketch, |it: &Member| it.admin_state_up, |it| Some(("operating_status", it.is_healthy?)));
    each(sketch, |it: &VpnService| it.admin_state_up, |_| None);
    each(sketch, |it: &SiteConnection| it.admin_state_up, |it| Some(("status", it.is_up)));
    each(sketch, |it: &Trunk| it.admin_state_up, |_| None);
    for trunk in sketch.records::<Trunk>() {
        let shows_subports = sketch.shows(trunk, "sub_ports");
        for (vlan, port) in ParentPort::children(sketch.model, trunk.port).filter(|_| shows_subports) {
            sketch.join(port.id.uuid(), Relation::Refers, trunk.id.uuid(), format!("VLAN {vlan}"));
        }
    }
}

/// `health` gives the attribute that says whether the record works, and its answer.
fn each<R: Record>(sketch: &mut Sketch, is_up: fn(&R) -> bool, health: fn(&R) -> Option<(&str, bool)>) {
    for record in sketch.records::<R>() {
        let health = health(record).filter(|(attribute, _)| sketch.shows(record, attribute));
        let health = health.map(|(_, works)| if works { Status::Active } else { Status::Down });
        let status = disabled(sketch, record, is_up(record)).or(health);
        sketch.add(Vertex { status, ..sketch.summarised(record) });
    }
}
