use deuteron_tests::calls::Transport::{Tcp, Udp};
use deuteron_tests::{json, wait_for};

use super::{Checks, Cloud};
use crate::features::load_balancer::{Balancer, MEMBER_PORT};
use crate::support::floating_ip;

pub fn add(Cloud { site, front, web, database, client, .. }: &Cloud, checks: &mut Checks) {
    let (api, responders) = (&site.api, [web, database].map(|guest| guest.respond(MEMBER_PORT)));
    let balancer = Balancer::on(api, &front["subnets"][0]);
    let public = floating_ip(site, &balancer.record["vip_port_id"]).1;
    let [http, tcp, udp] = [("HTTP", 80), ("TCP", 81), ("UDP", 81)]
        .map(|(protocol, port)| balancer.serve(protocol, port, &[web.ip(), database.ip()]));
    api.update(
        &http.listener,
        json!({"insert_headers": {"X-Forwarded-For": "true"}, "timeout_client_data": 3_600_000}),
    );
    api.update(&tcp.listener, json!({"allowed_cidrs": ["10.0.0.0/8", "203.0.113.0/24"]}));
    api.update(&tcp.members[0], json!({"weight": 3}));
    api.update(&udp.pool, json!({"session_persistence": {"type": "SOURCE_IP"}}));
    let policy = api.create("l7policy", json!({"listener_id": http.listener.id(), "action": "REJECT"}));
    api.create_in(
        &policy,
        "rule",
        json!({"type": "PATH", "compare_type": "STARTS_WITH", "value": "/secret"}),
    );
    for (service, kind) in [(&http, "HTTP"), (&tcp, "TCP")] {
        let monitor = json!({"pool_id": service.pool.id(), "type": kind, "delay": 3, "timeout": 3, "max_retries": 1, "max_retries_down": 9});
        api.create("healthmonitor", monitor);
        for member in &service.members {
            wait_for(|| api.show(member)["operating_status"].clone(), "ONLINE");
        }
    }
    site.settle();
    wait_for(|| client.fetch(http.address, "/", &[]).map(|page| page.status), Some(200));

    checks.list(&[
        "lbaas/loadbalancers",
        "lbaas/listeners",
        "lbaas/pools",
        "lbaas/healthmonitors",
        "lbaas/l7policies",
    ]);
    [&http, &tcp, &udp].iter().for_each(|service| checks.list_below(&service.pool, "members"));
    checks.list_below(&policy, "rules");
    // These connections stay open throughout, and must keep their members.
    let open = [client.call(Tcp, tcp.address), site.outside().call(Tcp, (public, 81))]
        .map(|call| (call.ask(), call));
    checks.probe(move |Cloud { site, client, .. }| {
        let _listening = &responders;
        open.iter().for_each(|(first, call)| assert_eq!(&call.ask(), first));
        for transport in [Tcp, Udp] {
            assert_eq!(client.ask(transport, tcp.address).caller, client.ip());
            assert_eq!(site.outside().ask(transport, (public, 81)).port, MEMBER_PORT);
        }
        let status = |path| client.call(Tcp, http.address).get(path, &[]).unwrap().status;
        assert_eq!(["/", "/secret"].map(status), [200, 403]);
    });
}
