"""A real SSH server on loopback that needs no root: asyncssh in a thread, running commands as this user."""

import asyncio
import os
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import asyncssh
import pytest


class SSHServer:
    """`name` is its alias in ~/.ssh/config, and `home` is the home folder of its commands."""

    def __init__(self, name, folder, user_home, **options):
        """`options` go to `asyncssh.listen`."""
        self.name = name
        self.forwards_ports = True
        self.home = folder / f"{name}-home"
        self.home.mkdir()
        self.connections = []
        self.host_key = asyncssh.generate_private_key("ssh-ed25519")
        self.client_key = asyncssh.generate_private_key("ssh-ed25519")
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listener = self._wait(self._listen(0, options))
        self.port = self._listener.get_port()

        ssh = user_home / ".ssh"
        ssh.mkdir(exist_ok=True)
        self.key_file = ssh / f"key-{name}"
        self.client_key.write_private_key(self.key_file)
        self.key_file.chmod(0o600)
        self.known_hosts = ssh / "known_hosts"
        with self.known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{self.port} {self.host_key.export_public_key().decode()}")
        with (ssh / "config").open("a") as config:
            config.write(f"Host {name}\n  HostName 127.0.0.1\n  Port {self.port}\n  User tester\n")
            config.write(f"  IdentityFile {self.key_file}\n  UserKnownHostsFile {self.known_hosts}\n")

    def cut(self):
        """Drop every open connection."""

        async def drop():
            for connection in self.connections:
                connection.abort()

        self._wait(drop())

    def stop_listening(self):
        """Refuse connections until `restart`."""

        async def stop():
            self._listener.close()

        self._wait(stop())

    def restart(self, **options):
        """On the same port, with these options for `asyncssh.listen`."""

        async def again():
            self._listener.close()
            return await self._listen(self.port, options)

        self.cut()
        self._listener = self._wait(again())

    def close(self):
        async def finish():
            self._listener.close()
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=5)

        self.cut()
        self._wait(finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _listen(self, port, options):
        owner = self

        class Server(asyncssh.SSHServer):
            def connection_made(self, connection):
                owner.connections.append(connection)

            def unix_connection_requested(self, path):
                return True

            def connection_requested(self, host, *_):
                if not owner.forwards_ports:
                    raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, "open failed")
                return host in ("127.0.0.1", "localhost")

        keys = {
            "server_host_keys": [self.host_key],
            "authorized_client_keys": asyncssh.import_authorized_keys(self.client_key.export_public_key().decode()),
        }
        return await asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Server,
            process_factory=self._session,
            encoding=None,
            config=None,
            **keys | options,
        )

    async def _session(self, session):
        """As sshd does: a shell in a session of its own, which a closed channel leaves running."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = await asyncio.create_subprocess_exec(
            "sh", "-c", session.command, cwd=self.home, env=self.env, start_new_session=True, **pipes
        )

        async def feed():
            with suppress(asyncssh.Error, OSError):
                while True:
                    try:
                        if not (data := await session.stdin.read(2**16)):
                            break
                        child.stdin.write(data)
                        await child.stdin.drain()
                    except asyncssh.SignalReceived as received:
                        os.killpg(child.pid, signal.Signals[f"SIG{received.signal}"])
            child.stdin.close()

        async def relay(source, target):
            while data := await source.read(2**16):
                with suppress(asyncssh.Error, OSError):
                    target.write(data)
                    await target.drain()

        feeding = asyncio.create_task(feed())
        await asyncio.gather(relay(child.stdout, session.stdout), relay(child.stderr, session.stderr))
        feeding.cancel()
        child.stdin.close()
        code = await child.wait()
        with suppress(OSError):
            session.exit(128 - code if code < 0 else code)


@pytest.fixture
def make_sshd(tmp_path, home):
    """`make_sshd("box")` starts a server, which `{"hosts": ["box"]}` then reaches."""
    servers = []

    def make(name, **options):
        servers.append(SSHServer(name, tmp_path.resolve(), home, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def sshd(make_sshd):
    return make_sshd("box")


@pytest.fixture
def silent_port():
    """A loopback port that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
