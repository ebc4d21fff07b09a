"""What surrounds the machines: their wire, its router, a metadata service and the other end of a VPN."""

import hashlib
import hmac
import http.client
import http.server
import os
import subprocess
import threading
from pathlib import Path

from waiting import Failure, eventually

ROUTER = "192.0.2.1"
OTHER_SITE = "172.16.0.1"
METADATA_SECRET = "a secret"
VPN_KEY = "another secret"

CHARON = """
charon {
  load = random nonce openssl aes sha1 sha2 hmac kdf kernel-libipsec kernel-netlink socket-default vici
  filelog {
    stderr {
      default = 1
    }
  }
}
swanctl {
  load = random
}
"""
TUNNEL = """
connections {{
  cloud {{
    version = 2
    local_addrs = {here}
    remote_addrs = {there}
    proposals = aes256-sha256-modp2048
    unique = replace
    local {{
      auth = psk
    }}
    remote {{
      auth = psk
    }}
    children {{
      all {{
        local_ts = {site}/32
        remote_ts = {subnet}
        esp_proposals = aes256-sha256-modp2048
      }}
    }}
  }}
}}
secrets {{
  ike {{
    secret = "{key}"
  }}
}}
"""


def run(script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"outside, this failed:\n{script}\n{done.stdout}{done.stderr}")
    return done.stdout


def lay_wire(taps: list[str]) -> None:
    if run("ip -brief link").split("\n")[0].split()[:2] != ["lo", "DOWN"]:
        raise RuntimeError("this needs namespaces of its own: run scripts/test-host")
    run(f"""
        mount -t tmpfs none /run
        ip link set lo up
        ip address add {OTHER_SITE}/32 dev lo
        ip link add wire up address 00:00:5e:00:53:01 type bridge
        ip address add {ROUTER}/24 dev wire""")
    for tap in taps:
        run(f"ip tuntap add {tap} mode tap; ip link set {tap} master wire up")


class Metadata(http.server.BaseHTTPRequestHandler):
    """Tells a guest its instance's id if the agent has signed it, and any other caller its address."""

    def do_GET(self) -> None:
        instance = self.headers.get("X-Instance-ID", "")
        signature = hmac.new(METADATA_SECRET.encode(), instance.encode(), hashlib.sha256).hexdigest()
        is_signed = self.headers.get("X-Instance-ID-Signature") == signature
        self.send_response(200)
        self.end_headers()
        self.wfile.write((instance if is_signed else self.client_address[0]).encode())

    def log_message(self, *_: object) -> None:
        pass


def serve_metadata() -> None:
    server = http.server.ThreadingHTTPServer((ROUTER, 8775), Metadata)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def answer_vpn(peer: str, subnet: str, logs: Path) -> None:
    # This machine's own AppArmor may confine both programs to these places.
    run("mount -t tmpfs none /etc/swanctl; mount -t tmpfs none /etc/strongswan.d")
    Path("/etc/strongswan.d/peer.conf").write_text(CHARON)
    tunnel = TUNNEL.format(here=ROUTER, there=peer, site=OTHER_SITE, subnet=subnet, key=VPN_KEY)
    Path("/etc/swanctl/swanctl.conf").write_text(tunnel)
    os.environ["STRONGSWAN_CONF"] = "/etc/strongswan.d/peer.conf"
    with open(logs / "vpn-peer.log", "w") as log:
        subprocess.Popen(["/usr/lib/ipsec/charon"], stdout=log, stderr=log)
    eventually(lambda: run("swanctl --load-all"))


def fetch(address: str, path: str, source: str = ROUTER) -> bytes:
    connection = http.client.HTTPConnection(address, timeout=20, source_address=(source, 0))
    try:
        connection.request("GET", path)
        return connection.getresponse().read()
    except http.client.HTTPException as error:
        raise Failure(f"GET http://{address}{path}: {error!r}") from error
    finally:
        connection.close()


def reaches(address: str) -> bool:
    return subprocess.run(["ping", "-c", "1", "-w", "5", address], capture_output=True).returncode == 0
