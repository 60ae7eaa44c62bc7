"""Counting the round trips that a call waits for, with no clock.

Every answer from a host is held until all that is under way has been answered and the gateway has nothing left to do.
Then all are let go at once, which is one round trip. It counts commands, pings, requests to Docker and registries, and
new forwarded connections. Logins and shells are started ahead, so only the benchmark, on a delayed link, sees those.
"""

import asyncio
from contextlib import contextmanager

import pytest

from opsgate_homelab.docker import unix_socket
from opsgate_homelab.registries import network
from opsgate_homelab.ssh import connection, executor

QUIET_PASSES = 50


class RoundTrips:
    def __init__(self):
        self.count = 0
        self._is_counting = False
        self._under_way = 0
        self._gate = None

    @contextmanager
    def counting(self):
        self.count, self._is_counting = 0, True
        try:
            yield self
        finally:
            self._is_counting = False

    async def trip(self, work):
        if not self._is_counting:
            return await work
        self._under_way += 1
        try:
            return await work
        finally:
            self._under_way -= 1
            if not asyncio.current_task().cancelling():
                self._gate = self._gate or asyncio.create_task(self._open_gate())
                await asyncio.shield(self._gate)

    def in_thread(self, future):
        self._under_way += 1
        future.add_done_callback(self._left_thread)
        return future

    def _left_thread(self, _):
        self._under_way -= 1

    async def _open_gate(self):
        quiet = 0
        while quiet < QUIET_PASSES:
            quiet = 0 if self._under_way else quiet + 1
            await asyncio.sleep(0 if quiet else 0.002)
        self.count += 1
        self._gate = None


@pytest.fixture
async def round_trips(monkeypatch):
    """`with round_trips.counting():` and then `round_trips.count`. Each call is taken to come after a pause."""
    trips, loop = RoundTrips(), asyncio.get_running_loop()

    def counted(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: trips.trip(original(*args, **options)))

    counted(executor, "supervise")
    counted(executor, "open_port")
    counted(connection, "_ping")
    counted(unix_socket.UnixSocketBackend, "connect_unix_socket")

    def count_requests(stream):
        read, write = stream.read, stream.write

        async def write_request(self, *args, **options):
            self.has_asked = True
            await write(self, *args, **options)

        async def read_answer(self, *args, **options):
            is_first, self.has_asked = self.has_asked, False
            return await (trips.trip(read(self, *args, **options)) if is_first else read(self, *args, **options))

        monkeypatch.setattr(stream, "write", write_request)
        monkeypatch.setattr(stream, "read", read_answer)

    count_requests(unix_socket._UnixSocketStream)
    count_requests(network._HostStream)
    run_in_executor = loop.run_in_executor
    monkeypatch.setattr(loop, "run_in_executor", lambda *args: trips.in_thread(run_in_executor(*args)))
    # A connection is never fresh from an earlier call, and a busy machine never makes anything stale or stalled.
    monkeypatch.setattr(connection.HostConnection, "mark_alive", lambda self: None)
    for seconds in (
        "opsgate.hosts.machine.JUST_NOW_SECONDS",
        "opsgate_homelab.docker.connection.JUST_NOW_SECONDS",
        "opsgate_homelab.docker.connection.STALL_SECONDS",
        "opsgate_homelab.ssh.executor.STALL_SECONDS",
        "opsgate_homelab.ssh.shells.STALL_SECONDS",
        "opsgate_homelab.compose.secrets.FRESH_SECONDS",
    ):
        monkeypatch.setattr(seconds, 3600)
    return trips
