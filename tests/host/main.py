"""Installs Deuteron on two real hosts by the manual, and has them carry guests through restarts and a reboot.

usage: main.py FOLDER LOGS, as scripts/test-host runs it

`controller` has the server, and is a node with Debian's Open vSwitch as it comes. `compute1` is the gateway
node. Its Open vSwitch is not root, and its one address is on br-ex.
"""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import api
import manual
import outside
from cloud import METADATA_ADDRESS, Cloud
from machine import Machine
from waiting import Failure, eventually, expect

CONTROLLER, COMPUTE = ("controller", api.SERVER), ("compute1", "192.0.2.11")
DEUTERON = f"DEUTERON_URL=http://{api.SERVER}:9696 deuteron"
CERTIFICATE = "/var/lib/deuteron-agent/node.pem"
SHORT_CERTIFICATES = "/etc/deuteron/server.conf.d/short-certificates.conf"
# What the manual leaves to each site. There is no Keystone, and emulated machines are slow.
SERVER_SETTINGS = f"""
[DEFAULT]
auth_strategy = noauth
[deuteron]
metadata_address = {METADATA_ADDRESS}
"""
AGENT_SETTINGS = f"""
[DEFAULT]
nova_metadata_host = {outside.ROUTER}
metadata_proxy_shared_secret = {outside.METADATA_SECRET}
[deuteron]
bfd_interval_ms = 2000
"""


class Test:
    def __init__(self, folder: Path, logs: Path) -> None:
        self.logs = logs
        outside.lay_wire([CONTROLLER[0], COMPUTE[0]])
        outside.serve_metadata()
        self.controller, self.compute = Machine(*CONTROLLER, folder, logs), Machine(*COMPUTE, folder, logs)

    def steps(self) -> list[tuple[str, Callable[[], None]]]:
        return [
            ("Boot the machines", lambda: self.on_both(Machine.finish_installation)),
            ("Install the package, and set the hosts up", lambda: self.on_both(self.install)),
            ("Start the agents", self.join),
            ("Make a cloud", self.make_cloud),
            ("Carry guests", self.carry_guests),
            ("Restart the agent under its appliances", self.restart_agent),
            ("Renew the certificate", self.renew_certificate),
            ("Restart ovs-vswitchd with no server", self.restart_switch),
            ("Reboot", self.reboot),
            ("Carry guests again", self.carry_guests),
            ("Read the logs", lambda: self.on_both(self.check_logs)),
        ]

    def on_both(self, act: Callable[[Machine], None]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(act, (self.controller, self.compute)))

    def install(self, machine: Machine) -> None:
        machine.run(manual.commands("The package")[0])
        machine.write("/etc/deuteron/agent.conf.d/site.conf", AGENT_SETTINGS)
        if machine is self.controller:
            machine.write("/etc/deuteron/server.conf.d/site.conf", SERVER_SETTINGS)
            machine.write(SHORT_CERTIFICATES, "[deuteron]\ncertificate_lifetime = 300\n")
            headings = ["The server"]
        else:
            headings = ["Open vSwitch as another user", "The host's address on br-ex", "A gateway node"]
        for heading in headings:
            for block in manual.commands(heading):
                machine.run(block)

    def join(self) -> None:
        ask, start = manual.commands("A node")
        for node in (self.controller, self.compute):
            self.controller.run(ask.replace(self.compute.name, node.name))
            node.write("token", self.controller.run("cat token"))
            node.run(start.replace(self.compute.address, node.address))
        self.wait_for_bridges()
        self.on_both(lambda node: node.run(f"openssl x509 -in {CERTIFICATE} -out first.pem"))
        # Only the first certificates are short, so that none expires while a machine is down.
        self.controller.run(f"rm {SHORT_CERTIFICATES}; systemctl restart deuteron-server")
        self.wait_for_bridges()

    def wait_for_bridges(self) -> None:
        def connected() -> list[tuple[str, str]]:
            switches = api.request("GET", "/deuteron/v1/switches")
            return sorted((it["node"], it["bridge"]) for it in switches["switches"] if it["in_sync"])

        wanted = [(self.compute.name, bridge) for bridge in ("br-ex", "br-int", "br-tun")]
        wanted += [(self.controller.name, bridge) for bridge in ("br-int", "br-tun")]
        eventually(lambda: expect(connected(), wanted, "the bridges in sync"))

    def make_cloud(self) -> None:
        self.cloud = Cloud(self.compute, self.controller, self.logs)

    def carry_guests(self) -> None:
        self.cloud.boot_guests()
        self.cloud.check_traffic()
        self.check_host()
        eventually(lambda: self.controller.run(f"{DEUTERON} doctor"))

    def check_host(self) -> None:
        """The host is what this test is about."""
        run = self.compute.run
        expect(run("ovs-appctl dpctl/dump-dps"), "system@ovs-system", "the datapath")
        users = run("ps -C ovs-vswitchd,ovsdb-server -o user:20=").split()
        expect(users, ["openvswitch"] * 2, "the users of Open vSwitch")
        expect(run(f"ip route get {api.SERVER}").split()[1:3], ["dev", "br-ex"], "the way to the server")
        listeners = run("ss -Hltn 'sport = 6640'").split()[3::5]
        expect(listeners, ["127.0.0.1:6640"], "the listeners for os-vif")
        appliances = self.appliances()
        expect(sorted(set(appliances.values())), ["charon", "haproxy"], "the programs in the agent's unit")
        for process, name in appliances.items():
            run(f"grep -P '^Seccomp:\\t2' /proc/{process}/status")
            if name == "charon":
                profile = run(f"cat /proc/{process}/attr/current")
                expect(profile, "/usr/lib/ipsec/charon (enforce)", "strongSwan's profile")

    def appliances(self) -> dict[str, str]:
        """The programs beside the agent in its unit, by process id."""
        processes = "/sys/fs/cgroup/system.slice/deuteron-agent.service/cgroup.procs"
        lines = self.compute.run(f"ps -o pid=,comm= $(cat {processes})").splitlines()
        return {process: name for process, name in map(str.split, lines) if name != "deuteron"}

    def restart_agent(self) -> None:
        before = self.appliances()
        self.compute.run("systemctl restart deuteron-agent")
        self.cloud.check_traffic()
        expect(self.appliances(), before, "the appliances")

    def renew_certificate(self) -> None:
        def is_renewed(node: Machine) -> None:
            eventually(lambda: node.run(f"openssl x509 -checkend 86400 -in {CERTIFICATE}"))
            # Until the first has expired, a switch that could not read the second would connect too.
            eventually(lambda: node.run("! openssl x509 -checkend 0 -in first.pem"))

        self.on_both(is_renewed)
        self.controller.run("systemctl restart deuteron-server")
        self.wait_for_bridges()

    def restart_switch(self) -> None:
        self.controller.run("systemctl stop deuteron-server")
        self.compute.run("systemctl restart ovs-vswitchd")
        # Until the switch has checked them, the kernel's cached flows hide a bridge that forwards nothing.
        self.compute.run("ovs-appctl revalidator/wait; ovs-appctl revalidator/wait")
        eventually(lambda: expect(outside.reaches(self.compute.address), True, "an answer from the host"))
        self.cloud.check_closed()
        self.controller.run("systemctl start deuteron-server")
        self.wait_for_bridges()
        self.cloud.check_traffic()

    def reboot(self) -> None:
        self.on_both(Machine.reboot)
        self.wait_for_bridges()
        self.cloud.check_guests_are_off()

    def check_logs(self, machine: Machine) -> None:
        """Of both boots. A unit that fails and is restarted would otherwise pass."""
        signs = 'apparmor="DENIED"|Permission denied|Operation not permitted|panicked|Failed with result'
        lines = machine.run("journalctl --no-pager; cat /var/log/openvswitch/*.log").splitlines()
        expect([line for line in lines if re.search(signs, line)], [], f"complaints on {machine.name}")

    def save_logs(self) -> None:
        for machine in (self.controller, self.compute):
            try:
                machine.save_logs()
            except (Failure, OSError) as error:
                print(f"The logs of {machine.name} cannot be read: {error}")
        print(f"The logs are in {self.logs}")


def main(folder: str, logs: str) -> None:
    test, start = Test(Path(folder), Path(logs)), time.monotonic()
    try:
        for title, step in test.steps():
            print(f"[{time.monotonic() - start:4.0f} s] {title}")
            step()
    finally:
        test.save_logs()
    print(f"[{time.monotonic() - start:4.0f} s] The hosts carried their guests, after a reboot too")


if __name__ == "__main__":
    main(*sys.argv[1:])
