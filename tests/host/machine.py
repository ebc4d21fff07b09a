"""An emulated machine. Commands reach it by QEMU's guest agent, and so also while its network is down."""

import base64
import json
import random
import socket
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any

from waiting import TIMEOUT, Failure, eventually

# Without norandmaps, the emulator would translate each program anew every time that it starts.
KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off norandmaps init_on_alloc=0 "
    f"no_timer_check systemd.default_timeout_start_sec={TIMEOUT} "
    f"systemd.default_device_timeout_sec={TIMEOUT}"
)
# Turns the folder that debian-root made into what Debian's installer would leave.
FIRST_BOOT = """
rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists/*
: >/etc/resolv.conf
hostname >/etc/hostname
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts
printf '[Match]\\nName=eth0\\n[Network]\\nAddress={address}/24\\n' >/etc/systemd/network/eth0.network
systemctl enable --now systemd-networkd
mount -t 9p -o trans=virtio,msize=512000,ro share /mnt
cp /mnt/* /root
umount /mnt
"""


class Machine:
    def __init__(self, name: str, address: str, folder: Path, logs: Path) -> None:
        """Starts it, with its one network card on the tap of its name."""
        self.name, self.address, self.logs = name, address, logs
        self.socket = folder / f"{name}.socket"
        # Not a local address, so that a bridge takes it over as it would a real card's.
        mac = f"00:00:5e:00:53:{address.rpartition('.')[2]}"
        identity = f"systemd.hostname={name} systemd.machine_id={uuid.uuid4().hex}"
        options = [
            ("-accel", "tcg"), ("-cpu", "Nehalem"), ("-m", "2048"), ("-display", "none"),
            ("-kernel", f"{folder}/vmlinuz"), ("-initrd", f"{folder}/initrd.img"),
            ("-append", f"{KERNEL_OPTIONS} {identity}"),
            ("-serial", f"file:{logs}/{name}-console.log"),
            ("-drive", f"file={folder}/disk,format=raw,if=virtio,snapshot=on"),
            ("-virtfs", f"local,mount_tag=share,path={folder}/share,security_model=none,readonly=on"),
            ("-netdev", f"tap,id=wire,ifname={name},script=no,downscript=no"),
            ("-device", f"virtio-net-pci,netdev=wire,mac={mac},romfile="),
            ("-device", "virtio-rng-pci"),
            ("-device", "virtio-serial-pci"),
            ("-chardev", f"socket,id=agent,path={self.socket},server=on,wait=off"),
            ("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]
        command = ["qemu-system-x86_64", "-nodefaults", *(word for option in options for word in option)]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self.boot_id = ""

    def finish_installation(self) -> None:
        self.wait_for_boot()
        self.run(FIRST_BOOT.format(address=self.address))

    def reboot(self) -> None:
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.wait_for_boot()

    def wait_for_boot(self) -> None:
        def new_boot_id() -> str:
            found = self.run("cat /proc/sys/kernel/random/boot_id", timeout=10)
            if found == self.boot_id:
                raise Failure(f"{self.name} has not shut down")
            return found

        self.boot_id = eventually(new_boot_id)
        self.run("systemctl is-system-running --wait || { systemctl --failed; false; }")

    def run(self, script: str, timeout: float = TIMEOUT) -> str:
        """Runs a script as root in /root, and returns what it printed. Each of its commands must succeed."""
        if self.process.poll() is not None:
            raise RuntimeError(f"the emulator of {self.name} has ended")
        deadline = time.monotonic() + timeout
        with GuestAgent(self.socket, timeout) as agent:
            arguments = ["-eo", "pipefail", "-c", f"cd /root\n{script}"]
            command = {"path": "/bin/bash", "arg": arguments, "capture-output": True}
            started = agent.call("guest-exec", command)
            while not (status := agent.call("guest-exec-status", started))["exited"]:
                if time.monotonic() > deadline:
                    raise Failure(f"on {self.name}, this does not end:\n{script}")
                time.sleep(0.3)
        output, errors = (
            base64.b64decode(status.get(key, "")).decode(errors="replace") for key in ("out-data", "err-data")
        )
        if status.get("exitcode") != 0:
            raise Failure(f"on {self.name}, this failed:\n{script}\n{output}{errors}")
        return output.strip()

    def write(self, path: str, text: str) -> None:
        self.run(f"base64 -d >{path} <<<{base64.b64encode(text.encode()).decode()}")

    def save_logs(self) -> None:
        script = """set +e
            journalctl --no-pager -o short-precise
            tail -n 300 /var/log/openvswitch/*.log /var/lib/deuteron-agent/appliances/*/*.log
            ovs-vsctl --timeout=10 show; ip address; true"""
        (self.logs / f"{self.name}.log").write_text(self.run(script, timeout=120))


class GuestAgent:
    def __init__(self, path: Path, timeout: float) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(timeout)
        self.path = path

    def __enter__(self) -> "GuestAgent":
        self.socket.connect(str(self.path))
        self.answers = self.socket.makefile("rb")
        # The channel outlasts connections and reboots. This byte makes the agent drop half a request,
        # and the mark tells its answer from those that nobody has read.
        mark = random.getrandbits(48)
        self.socket.sendall(b"\xff")
        self.send("guest-sync", {"id": mark})
        while str(mark).encode() not in self.read():
            pass
        return self

    def __exit__(self, *_: object) -> None:
        self.answers.close()
        self.socket.close()

    def send(self, command: str, arguments: dict[str, Any]) -> None:
        self.socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n")

    def read(self) -> bytes:
        line = self.answers.readline()
        if not line:
            raise Failure("the emulator has closed the guest agent's channel")
        return line

    def call(self, command: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self.send(command, arguments)
        answer = json.loads(self.read())
        if "error" in answer:
            raise Failure(f"{command}: {answer['error']}")
        return answer["return"]
