"""What a tenant does to get a guest and to talk to it."""
import os
import subprocess
import time
import uuid

# Below Nova's vif_plugging_timeout, so that an event which Nova waits for in vain fails the test.
TIMEOUT = 280


def wait_until(what, condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.5)
    return result


def on(machine, *command):
    enter = ["nsenter", "--target", os.environ[f"PID_{machine}"], "--net", "--mount", "--uts", "--pid"]
    return subprocess.run([*enter, *command], check=True, stdout=subprocess.PIPE, text=True).stdout


class Tenant:
    def __init__(self, member, admin, key):
        self.network, self.compute, self.admin, self.key = member.network, member.compute, admin, key
        self.image = member.image.find_image("guest")
        self.public = self.network.find_network("public")
        self.keypair = self.compute.create_keypair(
            name=f"key-{uuid.uuid4()}", public_key=key.with_suffix(".pub").read_text())
        self.group = self.network.create_security_group(name="reachable")
        self.allow(self.group, protocol="icmp")
        self.allow(self.group, protocol="tcp", port_range_min=22, port_range_max=22)
        self.allow(self.group, remote_group_id=self.group.id)
        self.front = self.add_network("front", "10.1.0.0/24")
        self.router = self.network.create_router(
            name="edge", external_gateway_info={"network_id": self.public.id})
        self.network.add_interface_to_router(self.router, subnet=self.front.subnet_ids[0])

    def allow(self, group, **rule):
        return self.network.create_security_group_rule(
            security_group_id=group.id, direction="ingress", **rule)

    def add_network(self, name, cidr, **attributes):
        network = self.network.create_network(name=name, **attributes)
        self.network.create_subnet(network_id=network.id, ip_version=4, cidr=cidr)
        return self.network.get_network(network)

    def add_port(self, network):
        return self.network.create_port(network_id=network.id, security_group_ids=[self.group.id])

    def boot(self, name, host=None, networks=None):
        """Only an admin may choose a host, so the others are switched off for the scheduler meanwhile."""
        services = self.admin.compute.services(binary="nova-compute") if host else []
        others = [service for service in services if service.host != host]
        for service in others:
            self.admin.compute.disable_service(service)
        try:
            guest = Guest(self, self.compute.create_server(
                name=name, image_id=self.image.id, flavor_id=self.compute.find_flavor("tiny").id,
                key_name=self.keypair.name, networks=networks or [{"uuid": self.front.id}],
                security_groups=[{"name": self.group.id}]))
            guest.wait_for("ACTIVE")
        finally:
            for service in others:
                self.admin.compute.enable_service(service)
        guest.add_floating_ip()
        guest.wait_for_ssh()
        return guest


class Guest:
    def __init__(self, tenant, server):
        self.tenant, self.id = tenant, server.id

    def show(self):
        return self.tenant.admin.compute.get_server(self.id)

    def host(self):
        return self.show().compute_host

    def ports(self):
        return list(self.tenant.network.ports(device_id=self.id))

    def wait_for(self, status):
        def has_arrived():
            server = self.show()
            assert server.status != "ERROR", server.fault
            return server.status == status and server.task_state is None
        wait_until(f"the server is {status}", has_arrived)

    def add_floating_ip(self):
        self.port = next(port for port in self.ports() if port.network_id == self.tenant.front.id)
        self.address = self.port.fixed_ips[0]["ip_address"]
        self.floating = self.tenant.network.create_ip(
            floating_network_id=self.tenant.public.id, port_id=self.port.id)

    def ssh(self, command):
        options = ["BatchMode=yes", "ConnectTimeout=20", "StrictHostKeyChecking=no", "LogLevel=ERROR",
                   "UserKnownHostsFile=/dev/null", "KexAlgorithms=curve25519-sha256"]
        return ["ssh", "-i", self.tenant.key, *[f"-o{option}" for option in options],
                self.floating.floating_ip_address, command]

    def can(self, command):
        return subprocess.run(self.ssh(command), capture_output=True, timeout=TIMEOUT).returncode == 0

    def run(self, command):
        return subprocess.check_output(self.ssh(command), text=True, timeout=TIMEOUT).strip()

    def wait_for_ssh(self):
        """That takes a lease, the key from the metadata service, and the floating IP."""
        try:
            wait_until("the guest takes its key", lambda: self.can("true"))
        except AssertionError:
            print(self.tenant.compute.get_server_console_output(self.id)["output"])
            raise

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def send(self, other, address):
        """Sends 4 MiB by TCP, which the guest leaves to its host to cut up and to checksum."""
        sent = self.run("head -c 4194304 /dev/urandom >/tmp/data; md5sum </tmp/data")
        listen = "nc -l -p 5000 -e sh -c 'head -c 4194304 | md5sum'"
        with subprocess.Popen(other.ssh(listen)) as listener:
            try:
                wait_until("the other guest listens", lambda: other.can("netstat -ltn | grep -q :5000"))
                assert self.run(f"nc {address} 5000 </tmp/data") == sent
            finally:
                listener.kill()

    def assert_works(self, peer):
        self.wait_for_ssh()
        self.send(peer, peer.address)
        port = self.tenant.admin.network.get_port(self.port.id)
        assert (port.status, port.binding_host_id) == ("ACTIVE", self.host())

    def delete(self):
        self.tenant.compute.delete_server(self.id)
        wait_until("the server is gone", lambda: not self.tenant.compute.find_server(self.id))
