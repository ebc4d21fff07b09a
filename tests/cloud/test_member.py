"""A tenant's work, done with a member's token."""
import json
import socket
import subprocess

import pytest

from guests import on, wait_until


def addresses(guest):
    listed = guest.tenant.compute.get_server(guest.id).addresses
    return {entry["addr"] for entries in listed.values() for entry in entries}


def answers(address, port):
    try:
        with socket.create_connection((address, port), timeout=3) as connection:
            return connection.recv(16) == b"hello\n"
    except OSError:
        return False


def test_a_guest_gets_its_lease_and_its_metadata(guest, peer):
    metadata = json.loads(guest.run("curl http://198.51.100.254/openstack/latest/meta_data.json"))
    assert (metadata["uuid"], metadata["name"]) == (guest.id, "café-1")
    assert list(metadata["public_keys"]) == [guest.tenant.keypair.name]
    assert guest.run("cat /sys/class/net/eth0/mtu") == str(guest.tenant.front.mtu)
    guest.assert_works(peer)


def test_a_guest_has_virtios_offloads(guest):
    features = guest.run("cat /sys/class/net/eth0/device/features")
    checksum, receive_checksum, segmentation = features[0], features[1], features[11]
    assert (checksum, receive_checksum, segmentation) == ("1", "1", "1")


def test_a_floating_ip_carries_tcp_and_nova_knows_of_it(tenant, guest):
    address = guest.floating.floating_ip_address
    wait_until("Nova shows the floating IP", lambda: addresses(guest) == {guest.address, address})
    data = bytes(range(256)) * 8192
    assert subprocess.run(guest.ssh("cat"), input=data, stdout=subprocess.PIPE, timeout=200).stdout == data

    tenant.network.delete_ip(guest.floating)
    wait_until("Nova forgets the floating IP", lambda: addresses(guest) == {guest.address})
    guest.add_floating_ip()
    guest.wait_for_ssh()


def test_a_guest_with_no_floating_ip_goes_out_by_snat(tenant, guest, peer):
    tenant.network.delete_ip(guest.floating)
    wait_until("Nova forgets the floating IP", lambda: addresses(guest) == {guest.address})
    # The peer logs in for us, as nothing outside can reach the guest now.
    guest_ssh = guest.ssh("head -c 1000000 /dev/zero | nc 203.0.113.1 5001")
    through_peer = "-oProxyCommand=" + " ".join(map(str, peer.ssh(f"nc {guest.address} 22")))
    with socket.create_server(("203.0.113.1", 5001)) as listener:
        listener.settimeout(200)
        with subprocess.Popen(["ssh", through_peer, *guest_ssh[1:]]):
            connection, (source, _) = listener.accept()
            with connection, connection.makefile("rb") as stream:
                assert len(stream.read(1000000)) == 1000000
    assert source == tenant.router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
    guest.add_floating_ip()
    guest.wait_for_ssh()


def test_a_security_group_added_through_nova_opens_a_port(tenant, guest):
    guest.run("setsid nc -ll -p 8000 -e echo hello >/dev/null 2>&1 &")
    wait_until("the guest listens", lambda: guest.can("netstat -ltn | grep -q :8000"))
    address = guest.floating.floating_ip_address
    assert not answers(address, 8000)
    group = tenant.network.create_security_group(name="web")
    tenant.allow(group, protocol="tcp", port_range_min=8000, port_range_max=8000)
    tenant.compute.add_security_group_to_server(guest.id, group.id)
    wait_until("the port is open", lambda: answers(address, 8000))
    tenant.compute.remove_security_group_from_server(guest.id, group.id)
    wait_until("the port is closed", lambda: not answers(address, 8000))


def test_an_interface_is_attached_and_detached(tenant, guest):
    network = tenant.add_network("side", "10.2.0.0/24")
    tenant.network.add_interface_to_router(tenant.router, subnet=network.subnet_ids[0])
    attached = tenant.compute.create_server_interface(guest.id, net_id=network.id)
    wait_until("the guest has eth1", lambda: guest.can("ip link set eth1 up"))
    guest.run("udhcpc -i eth1 -s /bin/lease -O mtu -qn -t 30")
    assert attached.fixed_ips[0]["ip_address"] in guest.run("ip address show eth1")
    guest.run("ping -I eth1 -c 1 -w 60 10.2.0.1")

    tenant.compute.delete_server_interface(attached, server=guest.id)
    wait_until("the port is gone", lambda: len(guest.ports()) == 1)
    assert "eth1" not in guest.run("ip link")


def test_a_trunk_carries_a_subport(tenant, guest, peer):
    network = tenant.add_network("tagged", "10.3.0.0/24")
    tenant.network.add_interface_to_router(tenant.router, subnet=network.subnet_ids[0])
    child = tenant.add_port(network)
    subport = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 101}
    trunk = tenant.network.create_trunk(port_id=guest.port.id, sub_ports=[subport])
    wait_until("the subport is up", lambda: tenant.network.get_port(child).status == "ACTIVE")
    guest.run(f"""set -e; ip link add link eth0 name eth0.101 type vlan id 101
                  ip link set eth0.101 address {child.mac_address}; ip link set eth0.101 up
                  udhcpc -i eth0.101 -s /bin/lease -O mtu -qn -t 30
                  ip route add {peer.address} via 10.3.0.1""")
    peer.send(guest, child.fixed_ips[0]["ip_address"])
    guest.run("ip link delete eth0.101")
    tenant.network.delete_trunk(trunk)


def test_a_hard_reboot(tenant, guest, peer):
    before = guest.boot_id()
    tenant.compute.reboot_server(guest.id, "HARD")
    guest.wait_for("ACTIVE")
    guest.assert_works(peer)
    assert guest.boot_id() != before


def test_a_rebuild(tenant, guest, peer):
    before = guest.boot_id()
    tenant.compute.rebuild_server(guest.id, image=tenant.image.id)
    guest.wait_for("ACTIVE")
    guest.assert_works(peer)
    assert guest.boot_id() != before


@pytest.mark.parametrize("ending", ["revert", "confirm"])
def test_a_resize(tenant, guest, peer, ending):
    source = guest.host()
    tenant.compute.resize_server(guest.id, tenant.compute.find_flavor("small").id)
    guest.wait_for("VERIFY_RESIZE")
    guest.assert_works(peer)
    getattr(tenant.compute, f"{ending}_server_resize")(guest.id)
    guest.wait_for("ACTIVE")
    guest.assert_works(peer)
    assert (guest.host() == source) == (ending == "revert")
    assert tenant.network.get_port(guest.port.id).binding_host_id is None, "a member must not see the host"


def test_shelving(tenant, guest, peer):
    tenant.compute.shelve_server(guest.id)
    guest.wait_for("SHELVED_OFFLOADED")
    assert tenant.admin.network.get_port(guest.port.id).status == "DOWN"
    tenant.compute.unshelve_server(guest.id)
    guest.wait_for("ACTIVE")
    guest.assert_works(peer)


def test_deleting_leaves_only_the_tenants_own_ports(tenant):
    closed = tenant.add_network("disabled", "10.4.0.0/24", is_admin_state_up=False)
    own = tenant.add_port(closed)
    guest = tenant.boot("brief", networks=[{"uuid": tenant.front.id}, {"port": own.id}])
    host = guest.host()
    guest.delete()
    assert tenant.network.find_port(guest.port.id) is None
    assert tenant.network.get_ip(guest.floating).port_id is None
    kept = tenant.admin.network.get_port(own.id)
    assert (kept.status, kept.device_id, kept.binding_vif_type) == ("DOWN", "", "unbound")
    assert guest.port.id not in on(host, "ovs-vsctl", "list", "interface")
