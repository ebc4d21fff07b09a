"""Enters the other services in Keystone, and a member called demo."""
import openstack

ENDPOINTS = {
    "placement": ("placement", "http://controller:8778"),
    "glance": ("image", "http://controller:9292"),
    "nova": ("compute", "http://controller:8774/v2.1"),
}

keystone = openstack.connect().identity


def add_user(name, project, roles):
    user = keystone.create_user(name=name, password="SECRET", domain_id="default")
    for role in roles:
        keystone.assign_project_role_to_user(project, user, keystone.find_role(role))


add_user("demo", keystone.create_project(name="demo", domain_id="default"), ["member"])
services = keystone.create_project(name="service", domain_id="default")
for name, (kind, url) in ENDPOINTS.items():
    add_user(name, services, ["admin", "service"])
    service = keystone.create_service(name=name, type=kind)
    for interface in ("public", "internal"):
        keystone.create_endpoint(service_id=service.id, interface=interface, url=url, region_id="RegionOne")
