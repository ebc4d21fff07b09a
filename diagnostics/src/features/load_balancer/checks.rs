//! Members that fail their health checks.

use deuteron_topology::features::load_balancer::{Listener, Member, Pool};
use deuteron_topology::{Subnet, address_number};

use crate::doctor::{Check, CloudState, Finding, listed};

const UNHEALTHY_MEMBER: Check = Check::feature("unhealthy-member");

pub fn unhealthy(cloud: &CloudState, pool: &Pool) -> Option<Finding> {
    let model = &cloud.model;
    model.get(pool.balancer).filter(|balancer| balancer.admin_state_up && pool.admin_state_up)?;
    let members = || model.referrers::<Member>(pool.id).filter(|member| member.admin_state_up);
    let failing = members().filter(|member| !member.is_in_service());
    let failing: Vec<_> = failing.map(|member| member.checked_at().to_string()).collect();
    failing.first()?;
    let (name, balancer) = (cloud.label(pool.id), cloud.label(pool.balancer));
    let problem = format!("In {name} of {balancer}, the health check fails at {}.", listed(failing));
    let remedy =
        "Check that the service runs there, and that its security groups let in the balancer's subnet.";
    let listeners = model.referrers::<Listener>(pool.id).filter(|listener| listener.admin_state_up);
    let listeners: Vec<_> = listeners.map(|listener| cloud.label(listener.id)).collect();
    let finding =
        if listeners.is_empty() || members().any(|member| member.is_in_service() && member.weight > 0) {
            UNHEALTHY_MEMBER.warning(problem, remedy)
        } else {
            UNHEALTHY_MEMBER
                .error(format!("{problem} No member is left for {}.", listed(listeners)), remedy)
                .losing_traffic(true)
        };
    let port_of = |member: &Member| {
        let subnet = member.subnet.or(model.get(pool.balancer).map(|balancer| balancer.subnet))?;
        model.holder(Subnet::addresses(subnet).claim(address_number(member.address)))
    };
    let ports: Option<Vec<_>> = members().filter(|member| !member.is_in_service()).map(port_of).collect();
    Some(finding.about(pool.id).depending_on(ports.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::Severity;
    use crate::doctor::fixtures::record;
    use deuteron_topology::features::load_balancer::LoadBalancer;

    #[test]
    fn a_failing_member_is_an_error_once_a_listener_has_no_other() {
        let mut cloud = CloudState::default();
        let (nil, id) = (uuid::Uuid::nil(), uuid::Uuid::from_u128);
        let balancer = json!({
            "provider": "", "network": nil, "subnet": nil, "port": nil, "address": "10.0.0.1", "owns_port": true,
        });
        let pool: Pool =
            record(json!({"id": id(9), "balancer": nil, "protocol": "TCP", "algorithm": "ROUND_ROBIN"}));
        let proxying = deuteron_topology::features::load_balancer::ProxyOptions::default();
        let listener = json!({"balancer": nil, "protocol": "TCP", "port": 80, "default_pool": pool.id, "proxying": proxying});
        cloud.model.put(record::<LoadBalancer>(balancer)).unwrap();
        cloud.model.put(record::<Listener>(listener)).unwrap();
        for (health, severity) in [
            ([None, Some(true)], None),
            ([None, Some(false)], Some(Severity::Warning)),
            ([Some(false); 2], Some(Severity::Error)),
        ] {
            for (number, is_healthy) in (1..).zip(health) {
                let member = json!({
                    "id": id(number), "pool": pool.id, "address": "10.0.0.2", "port": number,
                    "balancer": nil, "weight": 1, "backup": false, "is_healthy": is_healthy,
                });
                cloud.model.put(record::<Member>(member)).unwrap();
            }
            assert_eq!(unhealthy(&cloud, &pool).map(|it| it.severity), severity);
        }
    }
}
