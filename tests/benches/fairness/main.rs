//! What a quiet project notices of each heavy use by another. Fails when a figure misses its target.

mod heavy;
mod keystone;
mod packets;
mod quiet;
mod reads;
mod writes;

use std::process::ExitCode;

use deuteron_tests::measure::{Scoreboard, Target, peak_mebibytes};
use deuteron_tests::services::{Upstreams, config_file};
use deuteron_tests::site::Site;
use deuteron_tests::{Lab, json};

use heavy::{Heavy, Load};
use keystone::Keystone;
use quiet::Quiet;

const TARGET_MILLISECONDS: f64 = 50.0;
const TARGET_MEBIBYTES: f64 = 200.0;

/// A lab lifts these.
const DEFAULT_QUOTAS: &str = "[quotas]\nquota_network = 100\nquota_subnet = 100\nquota_port = 500\n\
    quota_router = 10\nquota_floatingip = 50\nquota_security_group = 10\nquota_security_group_rule = 100\n\
    quota_firewall_group = 10\nquota_firewall_policy = 10\nquota_firewall_rule = 100\nquota_loadbalancer = 10\n";

/// Makes what a use needs beforehand, and returns the use itself.
type Prepare = for<'a> fn(&'a Heavy<'a>) -> Load<'a>;

const USES: [(&str, Prepare); 22] = [
    ("nothing", heavy::nothing),
    ("subnet-pools", writes::subnet_pools),
    ("many-writers", writes::many_writers),
    ("balancer", writes::balancer),
    ("fixed-ips", writes::fixed_ips),
    ("address-groups", writes::address_groups),
    ("forwardings", writes::forwardings),
    ("slow-readers", reads::slow_readers),
    ("long-filters", reads::long_filters),
    ("many-readers", reads::many_readers),
    ("bad-token", reads::bad_token),
    ("snat", packets::snat),
    ("firewall-scan", packets::firewall_scan),
    ("changing-macs", packets::changing_macs),
    ("dhcp-flood", packets::dhcp_flood),
    ("dns-flood", packets::dns_flood),
    ("arp-flood", packets::arp_flood),
    ("ethertypes", packets::ethertypes),
    ("stateless-scan", packets::stateless_scan),
    ("gateway-pings", packets::gateway_pings),
    ("fragments", packets::fragments),
    ("many-projects", packets::many_projects),
];

fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = USES.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the uses are {names:?}");
    let (keystone, upstreams, mut board) = (Keystone::start(), Upstreams::start(), Scoreboard::default());
    let config = config_file(&(keystone.settings() + DEFAULT_QUOTAS));
    let arguments = format!(
        "--nodes 2 --compute-only 1 {} --config-file {}",
        upstreams.argument(),
        config.path().display()
    );
    for (name, prepare) in USES {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            println!("Beside {name}");
            let site = Site::on(Lab::up_as(Some(keystone::ADMIN), &arguments), json!({}));
            measure(&site, name, prepare, &mut board);
        }
    }
    board.print("A quiet project, beside each heavy use")
}

fn measure(site: &Site, name: &str, prepare: Prepare, board: &mut Scoreboard) {
    let (quiet, heavy, server) = (Quiet::on(site), Heavy::on(site), site.pid("server1"));
    let before = peak_mebibytes(server);
    let load = prepare(&heavy);
    site.api.synchronise();
    let mut done = String::new();
    let noticed = quiet.watch(|| {
        done = load();
        site.api.synchronise();
    });
    board.note(name, done);
    board.note(&format!("{name}: syncs of the disk, ms"), noticed.syncs);
    for (what, times) in
        [("requests", noticed.requests), ("bindings", noticed.bindings), ("leases", noticed.leases)]
    {
        println!("  {what}: {times} ms");
        board.check(
            &format!("{name}: p99 of {what}, ms"),
            [times.percentile(99)],
            Target::AtMost(TARGET_MILLISECONDS),
        );
    }
    board.check(&format!("{name}: pings lost"), [noticed.pings_lost as f64], Target::AtMost(0.0));
    let growth = peak_mebibytes(server) - before;
    board.check(&format!("{name}: server's growth, MiB"), [growth], Target::AtMost(TARGET_MEBIBYTES));
}
