"""`Context`: one call's view of the gateway."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from opsgate.hosts.machine import Machine
from opsgate.model.errors import ConnectionLost, Denied, OpsError, all_failed, as_ops_error
from opsgate.model.host import Host
from opsgate.model.results import Effect, Problem
from opsgate.model.settings import Settings
from opsgate.output.rendering import one_line
from opsgate.pipeline.jobs import Job
from opsgate.safety.policy import Caller, Facts, Verdict, strictest
from opsgate.state.audit import Entry
from opsgate.tools.plans import Undo

if TYPE_CHECKING:
    from opsgate.gateway import Gateway

T = TypeVar("T")
S = TypeVar("S", bound=Settings)
U = TypeVar("U", bound=Undo)

PROGRESS_SECONDS = 0.25


class Context:
    """Plugins may rely on `limits` and the methods above `verdict`. The rest serves the pipeline."""

    def __init__(self, gateway: "Gateway", caller: Caller, job: Job, in_batch: bool = False) -> None:
        self.gateway = gateway
        self.config = gateway.config
        self.limits = gateway.config.file.limits
        self.caller = caller
        self.job = job
        self.in_batch = in_batch
        self.entry = Entry(caller.name, "")
        self.effect: Effect = "read"
        self.as_json = False
        self.machines: dict[str, Machine] = {}
        self.notes: dict[str, None] = {}
        self.media: list[dict[str, Any]] = []
        """Images and the like, from the replies that this call passes on."""
        self._reported = 0.0

    def hosts(self, selector: str | None = None) -> list[Host]:
        """The hosts that a selector means; by default, all."""
        return self.config.inventory.select(selector or "all").hosts

    def machine(self, host: Host | str) -> Machine:
        host = self.config.inventory.get(host) if isinstance(host, str) else host
        if host.name not in self.machines:
            # A change still looks at a host that is closed to it, or it might land on a namesake elsewhere.
            if self.effect == "read" and self.is_closed(host):
                raise self.denial(host)
            self.machines[host.name] = Machine(self, host, self.gateway.link(host))
        return self.machines[host.name]

    async def each(
        self, hosts: Iterable[Host], work: Callable[[Machine], Awaitable[T]], *, need_one: bool = False
    ) -> tuple[dict[str, T], list[Problem]]:
        """Run a read on many hosts at once: the answers by host name, and a problem for each host that failed.

        With `need_one`, it raises if every host failed.
        """
        answers, errors = await self.fan_out(hosts, work)
        if need_one and errors and not answers:
            raise all_failed(errors)
        return answers, [error.problem(name) for name, error in errors.items()]

    def settings(self, model: type[S]) -> S:
        """A plugin's section of the config."""
        return next(settings for settings in self.config.settings.values() if type(settings) is model)

    def folder(self, name: str) -> Path:
        """A private folder in the gateway's state, for what a plugin must keep between processes."""
        folder = self.config.state_dir / "plugins" / name
        self.config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def note(self, text: str) -> None:
        """Add a line to the answer: something left out, or not checked."""
        self.notes[text] = None

    def mask(self, text: str) -> str:
        """Text as an answer would show it. Search and cut this, or a match or a cut may give a secret away."""
        return self.gateway.masker.text(text)

    async def progress(self, message: str) -> None:
        """Tell whoever is waiting what happens now."""
        self.job.record(f"{message}\n".encode(errors="replace"))
        await self._report(message)

    async def stream(self, chunk: bytes) -> None:
        """A sink for `on_stdout` and `on_stderr`, which turns a long command's output into progress."""
        self.job.record(chunk)
        if self.job.progress and time.monotonic() - self._reported > PROGRESS_SECONDS:
            whole_lines = self.job.output[-2000:].decode(errors="replace").replace("\r", "\n").rpartition("\n")[0]
            if line := self.gateway.masker.text(whole_lines).rstrip().rpartition("\n")[2]:
                await self._report(line)

    def undos(self, model: type[U], host: str) -> list[U]:
        """Every undo of this kind that can still be applied on a host, whoever made it."""
        return [model.model_validate_json(step.state) for step in self.gateway.state.undos.of_kind(model.kind, host)]

    def verdict(
        self, effect: Effect, machine: Machine | None, command: Sequence[str] | None = None, *, side: bool = False
    ) -> Verdict:
        """The strictest answer over every policy, and every path that the call used on that host."""
        paths: Iterable[str | None] = machine.paths if machine and machine.paths else [None]
        return strictest(self._decide(effect, machine, path, command, side) for path in paths)

    def allows_path(self, machine: Machine, path: str) -> bool:
        """Whether a read that got this far may also show `path`, which no person was asked about."""
        verdict = self._decide("read", machine, path, None, False)
        return verdict == "allow" or verdict == self.verdict("read", machine) == "ask"

    @cached_property
    def rule_stems(self) -> set[str]:
        return {rule.stem for policy in self.gateway.registry.policies(self.caller) for rule in policy.rules} - {""}

    def is_closed(self, host: Host) -> bool:
        policies = self.gateway.registry.policies(self.caller)
        return any(policy.denies_outright(self.entry.action, self.effect, host) for policy in policies)

    def denial(self, host: Host | None = None, effect: Effect | None = None) -> Denied:
        where = f" on {host.name}" if host else ""
        return Denied(
            f"Policy denies {self.entry.action} ({effect or self.effect}){where}.",
            "Only the user can change that, under `policy` in opsgate's config. Do not work around it.",
        )

    async def fan_out(
        self, hosts: Iterable[Host], work: Callable[[Machine], Awaitable[T]]
    ) -> tuple[dict[str, T], dict[str, OpsError]]:
        async def attempt(host: Host) -> T | OpsError:
            try:
                try:
                    return await work(self.machine(host))
                except ConnectionLost:
                    if self.job.applying:
                        raise
                    return await work(self.machine(host))
            except Exception as error:
                return as_ops_error(error)

        hosts = list(hosts)
        ends = dict(zip((host.name for host in hosts), await together(map(attempt, hosts)), strict=True))
        errors = {name: end for name, end in ends.items() if isinstance(end, OpsError)}
        return {name: end for name, end in ends.items() if not isinstance(end, OpsError)}, errors

    def _decide(
        self, effect: Effect, machine: Machine | None, path: str | None, command: Sequence[str] | None, side: bool
    ) -> Verdict:
        host, stems = (machine.host, self.gateway.link(machine.host).real_stems) if machine else (None, {})
        facts = Facts(self.entry.action, effect, host, path, command, side, stems)
        return strictest(policy.decide(facts) for policy in self.gateway.registry.policies(self.caller))

    async def _report(self, message: str) -> None:
        self._reported = time.monotonic()
        if self.job.progress:
            await self.job.progress(one_line(self.gateway.masker.text(message))[:200])


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but a failure or a cancellation stops the others, and waits until they have."""
    calls = list(calls)
    if len(calls) == 1:
        return [await calls[0]]
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in tasks:
            if task.done():
                task.result()
        return [task.result() for task in tasks]
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
