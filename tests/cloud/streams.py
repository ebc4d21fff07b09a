"""Traffic that runs while something happens to a guest, and what it lost."""
import re
import signal
import socket
import subprocess
import threading
import time

from guests import TIMEOUT

INTERVAL = 0.02


class Ping:
    def __init__(self, address):
        command = ["ping", "-q", "-i", str(INTERVAL), "-w", str(2 * TIMEOUT), address]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def stop(self):
        """How many were sent, and how many of those lost. The last may still be on its way."""
        self.process.send_signal(signal.SIGINT)
        summary = re.search(r"(\d+) packets transmitted, (\d+) received", self.process.communicate()[0])
        return int(summary[1]), int(summary[1]) - int(summary[2])


class Echo(threading.Thread):
    """Sends numbered blocks on one TCP connection, and reads each back before the next."""

    def __init__(self, address, port):
        super().__init__(daemon=True)
        self.connection = socket.create_connection((address, port), timeout=TIMEOUT)
        self.blocks, self.longest_wait, self.is_stopping, self.is_whole = 0, 0.0, False, False
        self.start()

    def run(self):
        with self.connection, self.connection.makefile("rb") as stream:
            while not self.is_stopping:
                block, began = self.blocks.to_bytes(8) * 512, time.monotonic()
                self.connection.sendall(block)
                assert stream.read(len(block)) == block
                self.blocks += 1
                self.longest_wait = max(self.longest_wait, time.monotonic() - began)
                time.sleep(INTERVAL)
        self.is_whole = True

    def stop(self):
        self.is_stopping = True
        self.join()
        assert self.is_whole, "the connection broke"
