"""It switches compute2 off for good, so it runs after everything else."""
import os
import signal


def test_a_guest_is_evacuated_from_a_dead_host(admin, tenant, peer):
    guest = tenant.boot("stranded", host="compute2")
    os.kill(int(os.environ["PID_compute2"]), signal.SIGKILL)
    [service] = admin.compute.services(host="compute2", binary="nova-compute")
    admin.compute.update_service_forced_down(service, forced=True)
    # From version 2.95 on, Nova leaves an evacuated guest stopped.
    admin.compute.post(
        f"/servers/{guest.id}/action", json={"evacuate": {}}, microversion="2.94", raise_exc=True)
    guest.wait_for("ACTIVE")
    assert guest.host() == "compute1"
    guest.assert_works(peer)
