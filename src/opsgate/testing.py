"""pytest fixtures for plugin authors. Enable them with `pytest_plugins = ["opsgate.testing"]` in conftest.py."""

import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from opsgate import Gateway, Reply


class Harness:
    """Calls a gateway's actions by their dotted names, such as `hug.repo.status`, through the whole pipeline."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway

    async def call(self, name: str, /, **arguments: Any) -> Reply:
        """One call, with nobody there to approve it."""
        tool, _, action = name.partition(".")
        return await self.gateway.call(f"{tool}_write", {"action": action, "response_format": "json", **arguments})

    async def approved(self, name: str, /, **arguments: Any) -> Reply:
        """One call, with a person who says yes if asked."""
        reply = await self.call(name, **arguments)
        if reply.question is None:
            return reply
        self.gateway.approve(reply.question.id)
        return await self.call(name, **arguments)

    async def ok(self, name: str, /, **arguments: Any) -> dict[str, Any]:
        """The JSON answer to an approved call that must succeed."""
        reply = await self.approved(name, **arguments)
        assert not reply.is_error, reply.text
        return reply.data

    async def fails(self, name: str, kind: str, /, **arguments: Any) -> dict[str, Any]:
        """The JSON answer to an approved call that must fail with this kind of error."""
        reply = await self.approved(name, **arguments)
        assert reply.error is not None and reply.error.kind == kind, reply.text
        return reply.data

    async def text(self, name: str, /, **arguments: Any) -> str:
        """The answer to an approved call, as a model reads it."""
        return (await self.approved(name, **arguments, response_format="markdown")).text


@pytest.fixture
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty home and working folder, so that a test never meets the user's own config, state, keys or engine."""
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    for name in list(os.environ):
        if name.startswith(("XDG_", "OPSGATE_", "SSH_", "DOCKER_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(folder)
    return folder


@pytest_asyncio.fixture
async def make_gateway(home: Path) -> AsyncIterator[Callable[..., Harness]]:
    """`make_gateway(config, plugins=..., executor=...)`, closed after the test. A test's gateways share state."""
    made: list[Gateway] = []

    def make(config: Any = None, **options: Any) -> Harness:
        made.append(Gateway({} if config is None else config, **options))
        return Harness(made[-1])

    yield make
    for gateway in made:
        await gateway.aclose()


@pytest.fixture
def gateway(make_gateway: Callable[..., Harness]) -> Harness:
    """A gateway with the installed plugins and no config."""
    return make_gateway()
