"""A lab host's link: `relay.py PORT FOLDER` joins a loopback port to the host's sshd, and goes into the background.

Each connection has a process of its own, which `lab cut` ends. They share a process group, which `lab freeze` stops.
The delay and the limit are made here because not every kernel has netem.
"""

import os
import select
import socket
import socketserver
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

PORT, FOLDER = int(sys.argv[1]), Path(sys.argv[2])


def round_trip():
    """In seconds. It is read each time, so that `lab delay` reaches connections that are already open."""
    return int((FOLDER / "delay").read_bytes()) / 1000


def seconds_to_send(size):
    """At the rate that `lab limit` set, if any."""
    megabits = int((FOLDER / "limit").read_bytes())
    return size * 8 / (megabits * 1e6) if megabits else 0


def carry(source, target):
    """Pass each piece on half a round trip after it came. Reading goes on, so a delay limits no throughput."""
    free_at = 0
    under_way = deque()
    sources = [source]
    with suppress(ConnectionError):
        while sources or under_way:
            wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
            if select.select(sources, [], [], wait)[0]:
                data = source.recv(2**18)
                under_way.append((time.monotonic() + round_trip() / 2, data))
                if not data:
                    sources = []
            while under_way and under_way[0][0] <= time.monotonic():
                data = under_way.popleft()[1]
                if seconds := seconds_to_send(len(data)):
                    # A short gap is made up for, as a router's buffer would.
                    free_at = max(free_at, time.monotonic() - 0.02) + seconds
                    time.sleep(max(free_at - time.monotonic(), 0))
                target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        time.sleep(round_trip())  # TCP's own handshake
        with socket.socket(socket.AF_UNIX) as sshd:
            sshd.connect(str(FOLDER / "sshd.sock"))
            threading.Thread(target=carry, args=(client, sshd), daemon=True).start()
            carry(sshd, client)


class Relay(socketserver.ForkingTCPServer):
    allow_reuse_address = True
    request_queue_size = 256
    max_children = 1024


# The port is taken before the fork, so that the exit status says whether it was free.
relay = Relay(("127.0.0.1", PORT), Connection)
if pid := os.fork():
    (FOLDER / "relay.pid").write_text(f"{pid}\n")
else:
    os.setsid()
    relay.serve_forever()
