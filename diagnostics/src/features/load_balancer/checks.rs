//! Members that fail their health checks, and what someone has disabled.

use deuteron_topology::features::load_balancer::{Listener, Member, Pool};
use deuteron_topology::{RecordRef, Subnet, address_number};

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

/// A note on the outermost part whose state leaves a pool's members without requests.
pub fn disabled(cloud: &CloudState, pool: &Pool) -> Vec<Finding> {
    let model = &cloud.model;
    let members = Vec::from_iter(model.referrers::<Member>(pool.id));
    let listeners = Vec::from_iter(model.referrers::<Listener>(pool.id));
    let (Some(balancer), Some(member), Some(_)) =
        (model.get(pool.balancer), members.first(), listeners.first())
    else {
        return Vec::new();
    };
    let note = |record: RecordRef, problem: String, words: String| {
        let finding = Check::Disabled.warning(problem, "If its owner does not mean that, run:");
        let finding = finding.run(format!("openstack loadbalancer {words}"));
        Finding { is_deliberate: true, ..finding.about(record).losing_traffic(true) }
    };
    let of_record = |record: RecordRef, noun: &str| {
        let problem = format!("The {} is disabled, so it serves no request.", cloud.label(record));
        note(record, problem, format!("{noun}set --enable {}", record.uuid))
    };
    if !balancer.admin_state_up {
        return vec![of_record(balancer.id.into(), "")];
    }
    let listeners = listeners.iter().filter(|it| !it.admin_state_up);
    let mut found = Vec::from_iter(listeners.map(|it| of_record(it.id.into(), "listener ")));
    if !pool.admin_state_up {
        found.push(of_record(pool.id.into(), "pool "));
    } else if members.iter().all(|it| !it.admin_state_up || it.weight == 0) {
        let problem = format!(
            "Every member of {} of {} is disabled or has no weight, so it serves no request.",
            cloud.label(pool.id),
            cloud.label(balancer.id)
        );
        let weight = if member.weight == 0 { " --weight 1" } else { "" };
        found.push(note(
            pool.id.into(),
            problem,
            format!("member set --enable{weight} {} {}", pool.id, member.id),
        ));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::Severity;
    use crate::doctor::fixtures::{bind, cloud_of, kill, record, told};
    use deuteron_topology::Id;
    use deuteron_topology::features::load_balancer::LoadBalancer;

    #[test]
    fn a_failing_member_is_an_error_once_a_listener_has_no_other_unless_its_node_is_dead() {
        let mut cloud = cloud_of(&["a", "b", "c"]);
        let (nil, id) = (uuid::Uuid::nil(), uuid::Uuid::from_u128);
        let balancer = json!({
            "provider": "", "network": nil, "subnet": nil, "port": nil, "address": "10.0.0.1", "owns_port": true,
        });
        let pool: Pool =
            record(json!({"id": id(9), "balancer": nil, "protocol": "TCP", "algorithm": "ROUND_ROBIN"}));
        let proxying = deuteron_topology::features::load_balancer::ProxyOptions::default();
        let listener = json!({"balancer": nil, "protocol": "TCP", "port": 80, "default_pool": pool.id, "proxying": proxying});
        cloud.model.put(record::<LoadBalancer>(balancer)).unwrap();
        cloud.model.put(pool.clone()).unwrap();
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

        // The members' dead node is the cause.
        bind(&mut cloud, Id::random(), "a", json!([{"subnet_id": nil, "ip_address": "10.0.0.2"}]));
        let names_members = |cloud: &mut CloudState| {
            told(cloud, crate::FEATURES).iter().any(|it| it.check == UNHEALTHY_MEMBER)
        };
        kill(&mut cloud, "b");
        assert!(names_members(&mut cloud));
        kill(&mut cloud, "a");
        assert!(!names_members(&mut cloud));

        let members = Vec::from_iter(cloud.model.all::<Member>().cloned());
        for member in &members {
            assert_eq!(disabled(&cloud, &pool), []);
            cloud.model.put(Member { admin_state_up: false, ..member.clone() }).unwrap();
        }
        let [note] = &disabled(&cloud, &pool)[..] else { panic!("a pool without members needs a note") };
        let command = format!("openstack loadbalancer member set --enable {} {}", pool.id, members[0].id);
        assert_eq!((note.is_deliberate, &note.commands[0].line), (true, &command));
    }
}
