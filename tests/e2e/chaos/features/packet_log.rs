use deuteron_tests::json;

use crate::chaos::kinds::{ENABLED, Fixture, Kind};

pub fn kinds(Fixture { port, .. }: &Fixture) -> Vec<Kind> {
    vec![Kind::owned(
        "log",
        "log/logs",
        ENABLED,
        json!({"resource_type": "security_group", "target_id": port.id()}),
    )]
}
