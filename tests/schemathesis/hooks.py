"""Gives the project records, and puts their ids into most requests. A random id would only get a 404."""
import os
import random

import requests
import schemathesis

URL = os.environ["API_URL"]
DICE = random.Random(os.environ.get("DEUTERON_SEED", "1"))
# By the collection's last word, and by the names of the fields that take one.
IDS = {}


def create(path, kind, *names, **fields):
    headers = {"X-Project-Id": "tested", "X-Roles": "admin,member,reader"}
    answer = requests.post(f"{URL}/{path}", json={kind: fields}, headers=headers)
    assert answer.status_code == 201, answer.text
    made = answer.json()[kind]["id"]
    for name in (path.split("/")[-1], f"{kind}_id", *names):
        IDS.setdefault(name, []).append(made)
    return made


def build():
    outside = create("networks", "network", "floating_network_id", **{"router:external": True})
    create("subnets", "subnet", network_id=outside, cidr="198.51.100.0/24", ip_version=4)
    network = create("networks", "network", "vip_network_id", "object_id")
    subnet = create("subnets", "subnet", "vip_subnet_id", network_id=network, cidr="10.0.0.0/16",
                    ip_version=4)
    router = create("routers", "router", "device_id", external_gateway_info={"network_id": outside})
    create("ports", "port", network_id=network, device_owner="network:router_interface", device_id=router,
           fixed_ips=[{"ip_address": "10.0.0.1"}])
    ports = [create("ports", "port", "vip_port_id", "internal_port_id", "target_id", network_id=network)
             for _ in range(3)]
    floating = create("floatingips", "floatingip", floating_network_id=outside)
    create(f"floatingips/{floating}/port_forwardings", "port_forwarding", external_port=22, internal_port=22,
           internal_port_id=ports[0], internal_ip_address="10.0.0.2")
    create("trunks", "trunk", port_id=ports[1])
    create("address-scopes", "address_scope", ip_version=4)
    create("subnetpools", "subnetpool", prefixes=["10.1.0.0/16"])
    create("address-groups", "address_group", "remote_address_group_id")
    group = create("security-groups", "security_group", "security_groups", "remote_group_id", "resource_id")
    create("security-group-rules", "security_group_rule", security_group_id=group, direction="ingress")
    create("rbac-policies", "rbac_policy", object_type="network", object_id=network,
           action="access_as_shared", target_tenant="other")
    create("log/logs", "log", resource_type="security_group")
    create("flavors", "flavor", service_type="L3_ROUTER_NAT")
    create("service_profiles", "service_profile", metainfo="x")

    policy = create("qos/policies", "policy", "qos_policy_id")
    create(f"qos/policies/{policy}/bandwidth_limit_rules", "bandwidth_limit_rule", max_kbps=1000)
    create(f"qos/policies/{policy}/packet_rate_limit_rules", "packet_rate_limit_rule", max_kpps=10)
    create(f"qos/policies/{policy}/dscp_marking_rules", "dscp_marking_rule", dscp_mark=8)
    create("fwaas/firewall_rules", "firewall_rule")
    create("fwaas/firewall_policies", "firewall_policy", "ingress_firewall_policy_id",
           "egress_firewall_policy_id")
    create("fwaas/firewall_groups", "firewall_group")

    balancer = create("lbaas/loadbalancers", "loadbalancer", vip_subnet_id=subnet)
    listener = create("lbaas/listeners", "listener", loadbalancer_id=balancer, protocol="HTTP",
                      protocol_port=80)
    pool = create("lbaas/pools", "pool", "default_pool_id", "redirect_pool_id", listener_id=listener,
                  protocol="HTTP", lb_algorithm="ROUND_ROBIN")
    create(f"lbaas/pools/{pool}/members", "member", address="10.0.0.2", protocol_port=80)
    create("lbaas/healthmonitors", "healthmonitor", pool_id=pool, type="HTTP", delay=5, timeout=2,
           max_retries=1)
    l7policy = create("lbaas/l7policies", "l7policy", listener_id=listener, action="REJECT")
    create(f"lbaas/l7policies/{l7policy}/rules", "rule", type="PATH", compare_type="REGEX", value="/a")

    create("vpn/endpoint-groups", "endpoint_group", "local_ep_group_id", type="subnet", endpoints=[subnet])
    create("vpn/ipsec-site-connections", "ipsec_site_connection",
           vpnservice_id=create("vpn/vpnservices", "vpnservice", router_id=router, subnet_id=subnet),
           ikepolicy_id=create("vpn/ikepolicies", "ikepolicy"),
           ipsecpolicy_id=create("vpn/ipsecpolicies", "ipsecpolicy"),
           peer_address="192.0.2.1", peer_id="peer", peer_cidrs=["172.16.0.0/24"], psk="key")
    IDS["project_id"] = IDS["tenant_id"] = ["tested"]


def with_ids(value, name):
    if isinstance(value, dict):
        return {key: with_ids(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [with_ids(item, name) for item in value]
    if isinstance(value, str) and name in IDS and DICE.random() < 0.9:
        return DICE.choice(IDS[name])
    return value


@schemathesis.hook
def before_call(context, case, kwargs):
    # The other operations need the records to stay.
    if case.method.upper() == "DELETE" and case.path.endswith("{id}"):
        return
    steps = case.path.split("/")
    for collection, step in zip(steps, steps[1:]):
        name = step.strip("{}")
        if name in (case.path_parameters or {}):
            case.path_parameters[name] = with_ids(case.path_parameters[name], collection)
    if isinstance(case.body, dict):
        case.body = with_ids(case.body, None)


build()
