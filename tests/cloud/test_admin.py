"""An admin moves a member's guest."""
import re

from guests import on, wait_until
from streams import INTERVAL, Echo, Ping

OTHER = {"compute1": "compute2", "compute2": "compute1"}


def test_a_cold_migration(admin, guest, peer):
    source = guest.host()
    admin.compute.migrate_server(guest.id)
    guest.wait_for("VERIFY_RESIZE")
    admin.compute.confirm_server_resize(guest.id)
    guest.wait_for("ACTIVE")
    assert guest.host() == OTHER[source]
    guest.assert_works(peer)


def migrate_live(admin, guest, peer):
    source, boot_id, address = guest.host(), guest.boot_id(), guest.floating.floating_ip_address
    ping, echo = Ping(address), Echo(address, 7000)
    admin.compute.live_migrate_server(guest.id, block_migration="auto")
    guest.wait_for("ACTIVE")
    assert guest.host() == OTHER[source]
    moved_at = echo.blocks
    wait_until("the stream goes on", lambda: echo.blocks > moved_at + 10 or not echo.is_alive())
    sent, lost = ping.stop()
    echo.stop()
    job = on(OTHER[source], "virsh", "domjobinfo", "--completed", guest.id)
    print(f"\n{source} to {OTHER[source]}: {lost} of {sent} pings lost, one each {INTERVAL * 1000:.0f} ms. "
          f"TCP carried {echo.blocks} blocks whole, and waited at most {echo.longest_wait * 1000:.0f} ms. "
          f"QEMU paused the guest for {re.search(r'Total downtime: +([0-9]+)', job)[1]} ms.")
    assert guest.boot_id() == boot_id
    guest.assert_works(peer)


def test_a_live_migration_there_and_back_keeps_a_connection(admin, tenant, guest, peer):
    tenant.allow(tenant.group, protocol="tcp", port_range_min=7000, port_range_max=7000)
    guest.run("setsid nc -ll -p 7000 -e cat >/dev/null 2>&1 &")
    wait_until("the guest listens", lambda: guest.can("netstat -ltn | grep -q :7000"))
    migrate_live(admin, guest, peer)
    migrate_live(admin, guest, peer)


def test_a_live_migration_to_a_host_with_a_leftover_tap(admin, guest, peer):
    destination = OTHER[guest.host()]
    on(destination, "ip", "tuntap", "add", "leftover", "mode", "tap")
    on(destination, "ovs-vsctl", "add-port", "br-int", "leftover",
       "--", "set", "interface", "leftover", f"external_ids:iface-id={guest.port.id}")
    admin.compute.live_migrate_server(guest.id, block_migration="auto")
    guest.wait_for("ACTIVE")
    assert guest.host() == destination
    guest.assert_works(peer)
    on(destination, "ovs-vsctl", "del-port", "leftover")
    on(destination, "ip", "link", "delete", "leftover")
