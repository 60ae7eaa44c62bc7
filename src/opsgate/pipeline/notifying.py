"""Sending messages to the owner through Apprise. One that fails is logged, and fails nothing else."""

import asyncio
import hashlib
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from opsgate.config.load import Config
from opsgate.config.unattended import is_ntfy
from opsgate.model.errors import as_ops_error, log
from opsgate.state.database import new_id
from opsgate.state.outbox import Message
from opsgate.state.store import State

RETRY_SECONDS = 5, 15, 60
"""The pauses between tries. The last is repeated."""
CLOSING_SECONDS = 10
MOST_CHARACTERS = 900
"""ntfy refuses a message of over 4,096 bytes."""


class Notifier:
    def __init__(self, config: Config, state: State) -> None:
        self.config = config
        self._state = state
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()

    @property
    def urls(self) -> list[str]:
        return [url.get_secret_value() for url in self.config.file.notify]

    def link(self, page: str) -> str:
        """Empty without a console."""
        return console.link(page) if (console := self.config.file.console) else ""

    async def send(self, message: Message, about: str | None = None) -> None:
        """It returns once the message is stored. Of those `about` the same thing, only the first goes out."""
        await self._state.write(self.store, message, about)
        self.flush()

    def store(self, message: Message, about: str | None = None) -> None:
        """It blocks. Call `flush` after it."""
        self._state.outbox.add(about or new_id("m"), message, map(_service_of, self.urls))

    def flush(self) -> None:
        """Start to send what is stored, whichever process stored it."""
        for number, url in enumerate(self.urls):
            self.start(self._drain(number, url))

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

    async def _drain(self, number: int, url: str) -> None:
        """Whoever holds the claim looks again after letting it go, so nothing that comes meanwhile is left."""
        state, service = self._state, _service_of(url)
        while await state.read(state.outbox.next_for, service):
            if not (claim := await state.read(state.outbox.claim, service)):
                return
            with claim:
                pauses = iter(RETRY_SECONDS)
                while not await self._send_next(url):
                    log.warning("notify[%d] did not take a message, which is kept for another try", number)
                    if self._closing.is_set() or url not in self.urls:
                        return
                    await self.pause(next(pauses, RETRY_SECONDS[-1]))

    async def _send_next(self, url: str) -> bool:
        state, service = self._state, _service_of(url)
        if found := await state.read(state.outbox.next_for, service):
            id_, message = found
            asked = await state.read(state.questions.get, message.question) if message.question else None
            is_stale = asked and not asked.expires
            if not is_stale and not await asyncio.to_thread(deliver, url, message, self.link(message.page)):
                return False
            await state.write(state.outbox.mark_sent, id_, service)
        return True


def _service_of(url: str) -> str:
    """A URL may hold a password, so it is not stored."""
    return hashlib.sha256(url.encode()).hexdigest()[:16]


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
