"""Prints each notification of a topic as a line of JSON.

usage: listener.py CONFIG_FILE TOPIC
"""

import json
import sys

import oslo_messaging
from oslo_config import cfg


def say(line):
    # In one write, as two threads speak.
    print(line + "\n", end="", flush=True)


class Printer:
    def info(self, context, publisher_id, event_type, payload, metadata):
        heard = {
            "context": context,
            "publisher_id": publisher_id,
            "event_type": event_type,
            "payload": payload,
            **metadata,
        }
        say(json.dumps(heard))


config_file, topic = sys.argv[1:]
cfg.CONF(["--config-file", config_file])
listener = oslo_messaging.get_notification_listener(
    oslo_messaging.get_notification_transport(cfg.CONF),
    [oslo_messaging.Target(exchange=cfg.CONF.control_exchange, topic=topic)],
    [Printer()],
    executor="threading",
)
# One thread keeps the order.
listener.start(override_pool_size=1)
say("listening")
listener.wait()
