//! Requests as people make them: `POST /trace` by an admin, a member and a reader must agree with a real
//! packet, and each suggested command, run by the real client, must mend what it says.

mod callers;
mod checks;
mod evidence;
mod features;
mod settings;
mod stage;

use std::panic::{AssertUnwindSafe, catch_unwind};

use callers::{Identities, Role};
use stage::Stage;

/// Sets a scene in a project of its own, and has it checked and mended.
type Case = (&'static str, fn(&Stage));

macro_rules! cases {
    ($($case:path),* $(,)?) => { &[$((stringify!($case), $case as fn(&Stage))),*] };
}

/// Between them they have every cause for which a trace has commands.
const MENDS: &[Case] = cases![
    settings::rules_in_groups_with_awkward_names,
    settings::a_default_group,
    settings::a_port_with_no_group_of_its_own,
    settings::forged_packets,
    settings::a_forged_source_on_another_projects_network,
    settings::disabled_records,
    settings::a_disabled_gateway_port,
    settings::no_router_at_all,
    settings::subnets_off_their_router,
    settings::a_subnet_behind_another_router,
    settings::flows_changed_by_hand,
    features::firewalls,
    features::load_balancers,
    features::port_forwardings,
    features::vpns,
];

/// Runs every case, and then names all that failed.
fn run(identities: fn() -> Identities, mender: Role, cases: &[Case]) {
    let identities = identities();
    let site = identities.site();
    let only = std::env::var("DEUTERON_CASE").unwrap_or_default();
    let chosen: Vec<_> = (1..).zip(cases).filter(|(_, (name, _))| name.contains(&only)).collect();
    assert!(!chosen.is_empty(), "DEUTERON_CASE names no case");
    let fails = |&(number, (name, case)): &(u8, &Case)| {
        println!("== {name}");
        catch_unwind(AssertUnwindSafe(|| case(&Stage::new(&site, &identities, number, mender)))).is_err()
    };
    let failed: Vec<_> = chosen.into_iter().filter(fails).map(|(_, (name, _))| name).collect();
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

#[test]
fn a_sample() {
    run(
        Identities::headers,
        Role::Admin,
        cases![settings::a_default_group, settings::a_disabled_gateway_port],
    );
}

mod slow {
    use super::*;

    #[test]
    fn an_admin_follows_the_advice() {
        run(Identities::keystone, Role::Admin, MENDS);
    }

    #[test]
    fn a_member_follows_the_advice() {
        run(Identities::keystone, Role::Member, MENDS);
    }

    /// The client then has to name a project in another way.
    #[test]
    fn an_admin_follows_the_advice_without_keystone() {
        let cases: &[Case] = cases![
            settings::a_port_with_no_group_of_its_own,
            settings::no_router_at_all,
            features::a_firewall_that_the_client_cannot_name
        ];
        run(Identities::headers, Role::Admin, cases);
    }

    #[test]
    fn no_delivery_is_claimed_against_the_evidence() {
        let cases: &[Case] = cases![
            evidence::every_address_of_a_port,
            evidence::beyond_the_project,
            evidence::a_link_that_is_down,
            evidence::an_uplink_without_carrier,
            evidence::a_node_without_tunnels,
            evidence::a_full_conntrack_zone,
            evidence::a_dead_agent,
        ];
        run(Identities::headers, Role::Admin, cases);
    }
}
