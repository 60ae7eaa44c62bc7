"""The processes behind the tests of this folder, and short ways to talk to them."""

import asyncio
import json
import re
import subprocess
import time
from contextlib import suppress
from datetime import datetime

import httpx2

from opsgate.config.load import load_state_keys
from opsgate.state.store import State
from tests.runs.calls import call_of
from tests.server.serving import Served, free_port
from tests.support.client import OPSGATE, stdio_client, write_config

NAME = "ops.test"
WITHOUT_DOCKER = {"name": "local", "docker": False}
"""The watcher and doctor would otherwise ask the user's own engine."""


def wait_until_up(url, process, log):
    while True:
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(url, trust_env=False, verify=False)
        time.sleep(0.05)


class Ntfy:
    def __init__(self, program, folder):
        self.address, self._log = f"127.0.0.1:{free_port()}", folder / "ntfy.log"
        self.url = f"ntfy://{self.address}/ops?mode=private"
        (folder / "ntfy.yml").write_text("visitor-request-limit-burst: 100000\n")
        self._argv = [program, "serve", "--config", folder / "ntfy.yml", "--listen-http", self.address]

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._argv, stdout=log, stderr=log)
        wait_until_up(f"http://{self.address}/v1/health", self._process, self._log)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def messages(self):
        answer = httpx2.get(f"http://{self.address}/ops/json?poll=1", trust_env=False, verify=False)
        return [json.loads(line) for line in answer.raise_for_status().text.splitlines()]

    def titles(self):
        return [message["title"] for message in self.messages()]

    async def message(self, number):
        """Waits for it. The first is 1."""
        await eventually(lambda: len(self.messages()) >= number)
        return self.messages()[number - 1]


async def eventually(condition, seconds=150):
    async with asyncio.timeout(seconds):
        while not (found := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.1)
    return found


class Site:
    def __init__(self, folder, config):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url, self.direct = f"http://{NAME}:{self.port}", f"http://127.0.0.1:{self.port}"
        self.log = folder / f"console-{self.port}.log"
        self.config = {"console": {"url": self.url}, "hosts": [WITHOUT_DOCKER], **config}
        self.file = write_config(folder, self.config)
        keys = load_state_keys(self.file)
        self.state = State(keys.state_folder, keys.limits)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.state.database.close()
        assert not self.log.exists() or "Traceback" not in self.log.read_text(), self.log.read_text()

    def start(self):
        words = ["serve", "--http"] if "http" in self.config else ["console"]
        with self.log.open("a") as log:
            argv = [OPSGATE, *words, str(self.port), "--config", self.file]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until_up(f"{self.direct}/healthz", self.process, self.log)
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                return self.process.wait(60)
            finally:
                self.process.kill()
        return None

    def change(self, **sections):
        self.config |= sections
        write_config(self.folder, self.config)

    def page(self, path=""):
        return f"{self.url}/console/{path}"

    def new_link(self):
        return self.page(f"login/{self.state.sessions.new_link()}")

    def agent(self, holder=None, **options):
        """An MCP client that cannot show a question: over stdio, or with that holder's token."""
        if holder:
            return Served(self.direct, None, self.process, self.log).client(holder, **options)
        return stdio_client(self.file, **options)

    def http(self, signed_in=True):
        """For what no browser would send."""
        client = httpx2.Client(base_url=f"{self.direct}/console/", trust_env=False, verify=False, timeout=60)
        if signed_in:
            assert client.post(f"login/{self.state.sessions.new_link()}").status_code == 303
        return client

    def miss_turn(self, name):
        """As if the gateway had been off for over a month."""
        sql = "UPDATE turn SET at = at - 40 * 86400 WHERE name = ?"
        return eventually(lambda: self.state.database.change(sql, f"schedule:{name}").rowcount)

    def runs(self):
        """Oldest first."""
        return self.state.runs.before(None, 1000)[::-1]

    def ended(self, name):
        return eventually(lambda: (run := self.state.runs.get(name)) and run.ended and run)

    async def looks(self, count):
        """Waits until the watcher has finished this many more."""
        for _ in range(count):
            last = self.state.turns.last("watch")
            await eventually(lambda last=last: self.state.turns.last("watch") != last)


def monthly(*steps, name="chores"):
    """Its next turn by the clock is over a week away."""
    return {"name": name, "cron": f"0 3 {(datetime.now().day + 13) % 28 + 1} * *", "steps": list(steps)}


async def data(client, step):
    return (await client.call_tool(*call_of(step))).structured_content


def hidden_fields(response):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', response.text))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def state_of(page):
    return page.locator("main [data-announce]")
