"""A tenant's networks and guests, and the checks that they work."""

import hashlib
import uuid
from pathlib import Path

import api
import outside
from api import Record, create
from machine import Machine
from waiting import eventually, expect

# Not the standard address, which may be this machine's own metadata service.
METADATA_ADDRESS = "198.51.100.254"
SUBNET = "10.0.0.0/24"
CURL = "curl --fail --silent --show-error --max-time 60 --connect-timeout 10"


class Guest:
    def __init__(self, name: str, host: Machine, network: Record, groups: list[str]) -> None:
        self.name, self.host, self.mtu = name, host, network["mtu"]
        self.port = create("ports", "port", {
            "name": name, "network_id": network["id"], "security_groups": groups,
            "binding:host_id": host.name, "device_owner": "compute:nova", "device_id": str(uuid.uuid4()),
        })
        self.address = self.port["fixed_ips"][0]["ip_address"]

    def boot(self) -> None:
        self.host.run("./plug.sh {name} {id} {mac_address} {device_id} {0}".format(self.mtu, **self.port))
        self.expect_status("ACTIVE")
        eventually(lambda: self.run("busybox udhcpc -fnq -O mtu -O staticroutes -s /root/lease.sh"))
        expect(self.run("hostname -I"), self.address, f"the address of {self.name}")
        self.run("ethtool -k eth0 | grep '^tcp-segmentation-offload: on'")
        self.digest = self.host.run(f"sha256sum </run/{self.name}/large").split()[0]

    def run(self, command: str) -> str:
        return self.host.run(f"ip netns exec {self.name} {command}")

    def expect_status(self, status: str) -> None:
        eventually(lambda: expect(api.status("ports", self.port), status, f"the port of {self.name}"))

    def expect_page(self, url: str, text: str) -> None:
        eventually(lambda: expect(self.run(f"{CURL} {url}"), text, f"{url} in {self.name}"))

    def expect_download(self, address: str, source: str = outside.ROUTER) -> None:
        """Its large file reaches the outside whole from that address."""
        def digest() -> str:
            return hashlib.sha256(outside.fetch(address, "/large", source)).hexdigest()

        eventually(lambda: expect(digest(), self.digest, f"the file of {self.name} at {address}"))


class Cloud:
    """`near` is on the gateway node and `far` beyond a tunnel. `closed` is on the wire, and admits nobody."""

    def __init__(self, gateway: Machine, other: Machine, logs: Path) -> None:
        self.gateway = gateway
        self.public = create("networks", "network", {
            "router:external": True, "provider:network_type": "flat", "provider:physical_network": "physnet1",
        })
        create("subnets", "subnet", {
            "network_id": self.public["id"], "ip_version": 4, "cidr": "192.0.2.0/24",
            "allocation_pools": [{"start": "192.0.2.100", "end": "192.0.2.199"}],
        })
        network = create("networks", "network", {})
        self.subnet = create("subnets", "subnet", {
            "network_id": network["id"], "ip_version": 4, "cidr": SUBNET,
        })
        self.router = create("routers", "router", {
            "external_gateway_info": {"network_id": self.public["id"]},
        })
        self.router_address = self.router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"]
        interface = {"subnet_id": self.subnet["id"]}
        api.request("PUT", f"/v2.0/routers/{self.router['id']}/add_router_interface", interface)

        web = create("security-groups", "security_group", {"name": "web"})["id"]
        shut = create("security-groups", "security_group", {"name": "shut"})["id"]
        create("security-group-rules", "security_group_rule", {
            "security_group_id": web, "direction": "ingress", "protocol": "tcp",
            "port_range_min": 80, "port_range_max": 80,
        })
        self.near, self.far = Guest("near", gateway, network, [web]), Guest("far", other, network, [web])
        self.closed = Guest("closed", gateway, self.public, [shut])
        self.floating_ip = self.add_floating_ip(self.near.port["id"])
        self.balancer = self.add_balancer()
        self.vpn = self.add_vpn()
        outside.answer_vpn(self.router_address, SUBNET, logs)

    def add_floating_ip(self, port: str) -> str:
        fields = {"floating_network_id": self.public["id"], "port_id": port}
        return create("floatingips", "floatingip", fields)["floating_ip_address"]

    def add_balancer(self) -> str:
        balancer = create("lbaas/loadbalancers", "loadbalancer", {"vip_subnet_id": self.subnet["id"]})
        common = {"loadbalancer_id": balancer["id"], "protocol": "HTTP"}
        pool = create("lbaas/pools", "pool", common | {"lb_algorithm": "ROUND_ROBIN"})
        create("lbaas/listeners", "listener", common | {"protocol_port": 80, "default_pool_id": pool["id"]})
        member = {"address": self.far.address, "protocol_port": 80}
        create(f"lbaas/pools/{pool['id']}/members", "member", member)
        return self.add_floating_ip(balancer["vip_port_id"])

    def add_vpn(self) -> Record:
        def group(kind: str, endpoint: str) -> str:
            fields = {"type": kind, "endpoints": [endpoint]}
            return create("vpn/endpoint-groups", "endpoint_group", fields)["id"]

        suite = {"encryption_algorithm": "aes-256", "auth_algorithm": "sha256", "pfs": "group14"}
        return create("vpn/ipsec-site-connections", "ipsec_site_connection", {
            "vpnservice_id": create("vpn/vpnservices", "vpnservice", {"router_id": self.router["id"]})["id"],
            "ikepolicy_id": create("vpn/ikepolicies", "ikepolicy", suite | {"ike_version": "v2"})["id"],
            "ipsecpolicy_id": create("vpn/ipsecpolicies", "ipsecpolicy", suite)["id"],
            "local_ep_group_id": group("subnet", self.subnet["id"]),
            "peer_ep_group_id": group("cidr", f"{outside.OTHER_SITE}/32"),
            "peer_address": outside.ROUTER, "peer_id": outside.ROUTER, "psk": outside.VPN_KEY,
        })

    def boot_guests(self) -> None:
        for guest in (self.near, self.far, self.closed):
            guest.boot()

    def check_guests_are_off(self) -> None:
        """After a reboot, Open vSwitch still lists their interfaces."""
        for guest in (self.near, self.far, self.closed):
            guest.expect_status("DOWN")

    def check_traffic(self) -> None:
        near, far, closed = self.near, self.far, self.closed
        print("  metadata")
        for guest in (near, far, closed):
            guest.expect_page(f"http://{METADATA_ADDRESS}/", guest.port["device_id"])

        print("  TCP through the tunnel, both ways")
        for client, server in ((near, far), (far, near)):
            download = f"{CURL} http://{server.address}/large | sha256sum"
            eventually(lambda: expect(client.run(download).split()[0], server.digest, "the file"))

        print("  the way out, by a floating IP, by SNAT and from the external network itself")
        sources = {near: self.floating_ip, far: self.router_address, closed: closed.address}
        for guest, seen_as in sources.items():
            guest.expect_page(f"http://{outside.ROUTER}:8775/", seen_as)

        print("  the way in by a floating IP, from outside and from the host")
        near.expect_download(self.floating_ip)
        page = f"{CURL} http://{self.floating_ip}/name"
        eventually(lambda: expect(self.gateway.run(page), near.name, "the floating IP on its host"))

        print("  HAProxy")
        far.expect_download(self.balancer)

        print("  strongSwan")
        far.expect_download(far.address, source=outside.OTHER_SITE)
        eventually(lambda: expect(api.status("vpn/ipsec-site-connections", self.vpn), "ACTIVE", "the VPN"))
        self.check_closed()

    def check_closed(self) -> None:
        """Neither the wire nor the host reaches the guest that admits nobody, though both know its MAC."""
        address, mac = self.closed.address, self.closed.port["mac_address"]
        outside.run(f"ip neighbour replace {address} lladdr {mac} dev wire")
        expect(outside.reaches(address), False, "an answer from the closed guest")
        self.gateway.run(f"ip neighbour replace {address} lladdr {mac} dev br-ex")
        self.gateway.run(f"! ping -c 1 -w 5 {address}")
        echoes = self.closed.run("nstat -asz IcmpInEchos").split()[-2]
        expect(echoes, "0", "pings that reached the closed guest")
