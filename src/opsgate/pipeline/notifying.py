"""Sending messages to the owner through Apprise. One that fails is logged, and fails nothing else."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from opsgate.config.load import Config
from opsgate.config.unattended import is_ntfy
from opsgate.model.errors import as_ops_error, log

RETRY_SECONDS = 5, 15, 60
"""The pauses between tries. The last is repeated."""
GIVE_UP_SECONDS = 3600
CLOSING_SECONDS = 10
MOST_CHARACTERS = 900
"""ntfy refuses a message of over 4,096 bytes."""


@dataclass(frozen=True)
class Message:
    """Others may read it, so it holds no diff, no text of a caller's, and nothing that approves."""

    title: str
    body: str
    page: str
    """Of the console, for its link."""
    kind: Literal["info", "success", "warning", "failure"] = "info"


class Notifier:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_turn = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._closing = asyncio.Event()

    @property
    def urls(self) -> list[str]:
        return [url.get_secret_value() for url in self.config.file.notify]

    def link(self, page: str) -> str:
        """Empty without a console."""
        return console.link(page) if (console := self.config.file.console) else ""

    def send(self, message: Message) -> None:
        """It returns at once. Each service gets its messages in order."""
        for number, url in enumerate(self.urls):
            self.start(self._keep_trying(number, url, message))

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Do this in the background. The gateway waits for it as it closes."""

        async def logged() -> None:
            try:
                await work
            except Exception as error:
                log.warning("a message was not sent: %s", as_ops_error(error).message)

        task = asyncio.create_task(logged())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def pause(self, seconds: float) -> None:
        """It ends early if the gateway closes."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), seconds)

    async def aclose(self) -> None:
        self._closing.set()
        deadline = time.monotonic() + CLOSING_SECONDS
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)
        for task in self._tasks:
            task.cancel()

    async def _keep_trying(self, number: int, url: str, message: Message) -> None:
        deadline, pauses = time.monotonic() + GIVE_UP_SECONDS, iter(RETRY_SECONDS)
        async with self._in_turn[url]:
            while not await asyncio.to_thread(deliver, url, message, self.link(message.page)):
                if self._closing.is_set() or time.monotonic() > deadline or not await asyncio.to_thread(is_known, url):
                    log.warning("notify[%d] did not take the message %r", number, message.title)
                    return
                await self.pause(next(pauses, RETRY_SECONDS[-1]))


def is_known(url: str) -> bool:
    """Whether Apprise understands it. It blocks, as does the next."""
    import apprise

    return bool(apprise.Apprise().add(url))


def deliver(url: str, message: Message, link: str) -> bool:
    import apprise

    if link and is_ntfy(url):  # a tap on the message then opens it
        url += "&" + urlencode({"click": link})
    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="opsgate", app_desc="opsgate", image_url_mask=""))
    body = "\n".join(filter(None, [message.body[:MOST_CHARACTERS], link]))
    kind, plain = apprise.NotifyType(message.kind), apprise.NotifyFormat.TEXT
    return bool(sender.add(url) and sender.notify(body, message.title, kind, plain))
