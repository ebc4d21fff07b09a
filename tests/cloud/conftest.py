"""A member's network with a router, and guests on it. scripts/cloud runs these tests in a real cloud."""
import subprocess

import openstack
import pytest

from guests import Tenant


@pytest.fixture(scope="session")
def admin():
    return openstack.connect()


@pytest.fixture(scope="session")
def member(admin):
    return admin.connect_as(username="demo", password="SECRET", project_name="demo")


@pytest.fixture(scope="session")
def tenant(member, admin, tmp_path_factory):
    key = tmp_path_factory.mktemp("ssh") / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    return Tenant(member, admin, key)


@pytest.fixture(scope="session")
def peer(tenant):
    """It stays on compute1, as the other end of conversations."""
    return tenant.boot("peer", host="compute1")


@pytest.fixture(scope="module")
def guest(tenant):
    """Its name is no valid host name, which Nova must not hand to the network as one."""
    guest = tenant.boot("café-1")
    yield guest
    guest.delete()
