use deuteron_tests::json;

use super::{Checks, Cloud};

pub fn add(Cloud { site, database, .. }: &Cloud, checks: &mut Checks) {
    let (group, port) = (site.api.open_group().id(), database.port.id());
    site.api.create("log", json!({"resource_type": "security_group", "resource_id": group, "target_id": port, "event": "ACCEPT"}));
    site.api.create("log", json!({"resource_type": "firewall_group", "event": "DROP"}));
    checks.list(&["log/logs"]);
}
