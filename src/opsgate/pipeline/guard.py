"""`Guard`: what policy says about one call."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from opsgate.hosts.machine import Machine
from opsgate.model.errors import Denied
from opsgate.model.host import Host
from opsgate.model.results import Effect
from opsgate.safety.policy import Facts, Policy, Verdict, strictest


class Guard:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        self.action = ""
        """Its full name. This and `effect` are set once the call's input is valid."""
        self.effect: Effect = "read"

    @cached_property
    def stems(self) -> set[str]:
        return {rule.stem for policy in self._policies for rule in policy.rules} - {""}

    def verdict(
        self, effect: Effect, machine: Machine | None, command: Sequence[str] | None = None, *, side: bool = False
    ) -> Verdict:
        """The strictest answer over every policy, and every path that the call used on that host."""
        paths: Iterable[str | None] = machine.paths if machine and machine.paths else [None]
        return strictest(self._decide(effect, machine, path, command, side) for path in paths)

    def allows_path(self, machine: Machine, path: str) -> bool:
        """Whether a read may show a path that it came across. One that needs asking about needs the read to ask."""
        verdict = self._decide("read", machine, path, None, False)
        return verdict == "allow" or verdict == self.verdict("read", machine) == "ask"

    def denies_host(self, host: Host) -> bool:
        """Whether the action is denied there, whatever its paths and command."""
        return any(policy.denies_outright(self.action, self.effect, host) for policy in self._policies)

    def denial(self, host: Host | None = None, effect: Effect | None = None) -> Denied:
        where = f" on {host.name}" if host else ""
        return Denied(
            f"Policy denies {self.action} ({effect or self.effect}){where}.",
            "Only the user can change that, under `policy` in opsgate's config. Do not work around it.",
        )

    def _decide(
        self, effect: Effect, machine: Machine | None, path: str | None, command: Sequence[str] | None, side: bool
    ) -> Verdict:
        host, stems = (machine.host, machine.link.real_stems) if machine else (None, {})
        facts = Facts(self.action, effect, host, path, command, side, stems)
        return strictest(policy.decide(facts) for policy in self._policies)
