use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, Fixture, Kind};

pub fn kinds(Fixture { port, .. }: &Fixture) -> Vec<Kind> {
    vec![Kind::owned("tap_service", "taas/tap_services", DESCRIBED, json!({"port_id": port.id()}))]
}
