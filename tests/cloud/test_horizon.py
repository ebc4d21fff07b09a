"""Horizon's network pages and forms. It answers 200 when a call fails, and shows a message instead."""
import html
import re

import pytest
import requests

HORIZON = "http://controller:8080"


class Browser:
    def __init__(self, user):
        self.session = requests.Session()
        self.submit("/auth/login/", username=user, password="SECRET", region="default", domain="Default",
                    next="/project/networks/")

    def check(self, reply):
        assert reply.status_code == 200, reply.url
        errors = re.findall(r'class="[^"]*alert-(?:danger|warning)[^"]*"(?:(?!</div>).)*?<p>(.*?)</p>',
                            re.sub(r"(?s)<script.*?</script>", "", reply.text), re.S)
        assert not errors, reply.url
        return html.unescape(reply.text)

    def open(self, path):
        headers = {"X-Requested-With": "XMLHttpRequest"} if path.startswith("/api/") else {}
        reply = self.session.get(HORIZON + path, headers=headers)
        assert reply.url == HORIZON + path, "Horizon went elsewhere"
        return self.check(reply)

    def submit(self, path, **fields):
        self.open(path)
        fields["csrfmiddlewaretoken"] = self.session.cookies["csrftoken"]
        return self.check(self.session.post(HORIZON + path, fields))


@pytest.fixture(scope="module")
def browser():
    return Browser("demo")


def test_a_member_sees_a_guests_network(browser, tenant, peer):
    floating = peer.floating.floating_ip_address
    rule = next(tenant.network.security_group_rules(security_group_id=tenant.group.id, protocol="icmp"))
    for path, wanted in {
        "/project/": "Floating IPs",
        "/project/instances/": floating,
        f"/project/instances/{peer.id}/": "ALLOW IPv4 22/tcp",
        "/project/networks/": "10.1.0.0/24",
        f"/project/networks/{tenant.front.id}/detail": tenant.front.id,
        f"/project/networks/ports/{peer.port.id}/detail": peer.port.mac_address,
        f"/project/routers/{tenant.router.id}/": tenant.public.id,
        "/project/floating_ips/": floating,
        f"/project/security_groups/{tenant.group.id}/": rule.id,
        "/project/network_topology/json": peer.port.id,
        "/api/neutron/trunks/": '"items"',
        "/api/neutron/qos_policies/": '"items"',
    }.items():
        assert wanted in browser.open(path), path


def test_a_member_builds_a_network_by_its_forms(browser, tenant):
    browser.submit("/project/networks/create", net_name="drawn", admin_state="on", with_subnet="on",
                   address_source="manual", cidr="10.9.0.0/24", ip_version="4", enable_dhcp="on")
    browser.submit("/project/routers/create/", name="drawn", admin_state_up="on",
                   external_network=tenant.public.id)
    network, router = tenant.network.find_network("drawn"), tenant.network.find_router("drawn")
    browser.submit(f"/project/routers/{router.id}/addinterface", subnet_id=network.subnet_ids[0])
    [interface] = tenant.network.ports(network_id=network.id, device_id=router.id)
    assert interface.fixed_ips[0]["ip_address"] == "10.9.0.1"

    browser.submit("/project/routers/", action=f"routers__delete__{router.id}")
    browser.submit("/project/networks/", action=f"networks__delete__{network.id}")
    assert (tenant.network.find_router("drawn"), tenant.network.find_network("drawn")) == (None, None)


def test_an_admin_sees_every_project_and_the_nodes(tenant, peer):
    browser = Browser("admin")
    for path, wanted in {
        "/admin/networks/": "10.1.0.0/24",
        f"/admin/networks/{tenant.public.id}/detail": "physnet1",
        f"/admin/networks/ports/{peer.port.id}/detail": "compute1",
        f"/admin/routers/{tenant.router.id}/": "compute2",
        "/admin/floating_ips/": peer.floating.floating_ip_address,
        "/admin/rbac_policies/": "public",
        "/admin/info/?tab=system_info__network_agents": "Open vSwitch agent",
    }.items():
        assert wanted in browser.open(path), path
