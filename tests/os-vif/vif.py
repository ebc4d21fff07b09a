"""Plugs or unplugs a port with os-vif, on the objects that Nova would build.

usage: vif.py plug|unplug direct|hybrid PORT_JSON MTU
"""

import json
import sys

import os_vif
from os_vif import objects
from oslo_config import cfg
from oslo_privsep import priv_context
from vif_plug_ovs import privsep


def main(verb: str, style: str, port_json: str, mtu: str) -> None:
    port = json.loads(port_json)
    details = port["binding:vif_details"]
    cfg.CONF([], default_config_files=[], default_config_dirs=[])
    os_vif.initialize()
    # This runs as root already, so the helper needs no sudo.
    privsep.vif_plug.start(priv_context.Method.FORK)

    fields = {
        "id": port["id"],
        "address": port["mac_address"],
        "plugin": port["binding:vif_type"],
        "vif_name": "tap" + port["id"][:11],
        "has_traffic_filtering": details["port_filter"],
        "network": objects.network.Network(
            id=port["network_id"], bridge=details["bridge_name"], mtu=int(mtu)
        ),
        "port_profile": objects.vif.VIFPortProfileOpenVSwitch(
            interface_id=port["id"],
            datapath_type=details.get("datapath_type"),
            create_port=True,
        ),
    }
    if style == "hybrid":
        bridge = "qbr" + port["id"][:11]
        vif = objects.vif.VIFBridge(bridge_name=bridge, **fields)
    else:
        bridge = details["bridge_name"]
        vif = objects.vif.VIFOpenVSwitch(bridge_name=bridge, **fields)
    instance = objects.instance_info.InstanceInfo(
        uuid=port["device_id"], name="guest", project_id=port["project_id"]
    )
    {"plug": os_vif.plug, "unplug": os_vif.unplug}[verb](vif, instance)


if __name__ == "__main__":
    main(*sys.argv[1:])
