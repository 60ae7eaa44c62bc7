"""`Guard`: what policy says about one call."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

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
        self.undoing: str | None = None
        """The action whose change this call takes back."""

    @cached_property
    def has_path_rules(self) -> bool:
        return any(rule.path is not None for policy in self._policies for rule in policy.rules)

    @cached_property
    def stems(self) -> set[str]:
        return {rule.stem for policy in self._policies for rule in policy.rules} - {""}

    def verdict(
        self, effect: Effect, machine: Machine | None, command: Sequence[str] | None = None, *, side: bool = False
    ) -> Verdict:
        """The strictest answer over every policy, and every path that the call used on that host."""
        return strictest(self._decide(effect, machine, path, command, side) for path in self._paths(machine))

    def verdict_on_kin(self, effect: Effect, machine: Machine | None, acts_as: Sequence[str]) -> Verdict:
        """What the rules of other actions say about a plan that does as they do. Defaults play no part.

        An undo is bound by rules on its change's whole tool or group, and by `path` rules on that action itself.
        """
        names = [*acts_as, f"{self.undoing.rpartition('.')[0]}.undo"] if self.undoing else acts_as
        verdicts = []
        for policy, path in product(self._policies, self._paths(machine)):
            rules = [policy.first_rule(_facts(name, effect, machine, path)) for name in names]
            verdicts += [rule.do for rule in rules if rule]
            if self.undoing and (rule := policy.first_rule(_facts(self.undoing, effect, machine, path))) and rule.path:
                verdicts.append(rule.do)
        return strictest(verdicts)

    def verdict_by_name(self, effect: Effect) -> Verdict:
        """For a call that is made of others, which are judged themselves: only a rule that names its tool counts."""
        rules = [policy.first_rule(Facts(self.action, effect)) for policy in self._policies]
        tool = self.action.partition(".")[0]
        return strictest(rule.do for rule in rules if rule and rule.match.startswith(tool))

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
        facts = replace(_facts(self.action, effect, machine, path), command=command, is_side_command=side)
        return strictest(policy.decide(facts) for policy in self._policies)

    def _paths(self, machine: Machine | None) -> Iterable[str | None]:
        return machine.paths if machine and machine.paths and self.has_path_rules else [None]


def _facts(action: str, effect: Effect, machine: Machine | None, path: str | None) -> Facts:
    if machine is None:
        return Facts(action, effect, path=path)
    return Facts(action, effect, machine.host, path, real_stems=machine.link.real_stems)
