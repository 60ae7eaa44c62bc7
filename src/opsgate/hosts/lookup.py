"""Looking a name up across hosts: which of them was meant."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from opsgate.hosts.inventory import Selection
from opsgate.hosts.machine import Machine
from opsgate.model.errors import Ambiguous, NotFound, OpsError, Unreachable, suggest
from opsgate.model.results import Problem

T = TypeVar("T")

_ABSENT = ("not_found", "missing_program")
"""A host that fails with one of these has answered: it has no such thing."""


@dataclass
class Answers(Generic[T]):
    """What each host answered, or why it did not."""

    by_host: dict[str, T]
    errors: dict[str, OpsError] = field(default_factory=dict)

    def problems(self) -> list[Problem]:
        return [error.problem(name) for name, error in self.errors.items()]

    def leave_out_sleepers(self, selection: Selection, note: Callable[[str], None]) -> None:
        """A host that is often off does not hold up a change, unless the call names it."""
        for host in selection.hosts:
            if host.sleeps and host.name not in selection.named and isinstance(self.errors.get(host.name), Unreachable):
                del self.errors[host.name]
                note(f"{host.name} is asleep and was left out.")

    def leave_out_second_choices(self, machines: Mapping[str, Machine], note: Callable[[str], None]) -> None:
        refusing = [name for name, error in self.errors.items() if error.kind not in (*_ABSENT, Unreachable.kind)]
        holders = [name for name in (*self.by_host, *refusing) if name in machines]
        second = [name for name in holders if machines[name].is_second_choice]
        if second and len(second) < len(holders):
            for name in second:
                self.by_host.pop(name, None)
                self.errors.pop(name, None)
            note(f"It is also on {', '.join(second)}, where it does not run. `host` picks that.")


def narrow(answers: Answers[Any], selection: Selection, *, to_one: bool, changing: bool, what: str = "match") -> None:
    """Drop the hosts that lack the thing, and raise unless what is left is what was meant."""
    absent = {name: error for name, error in answers.errors.items() if error.kind in _ABSENT}
    for name in absent:
        if to_one or name not in selection.named:
            del answers.errors[name]
    if not answers.by_host:
        _explain_no_match(answers.errors, absent)
    elif to_one and len(answers.by_host) > 1:
        raise Ambiguous(f"There is a {what} on each of {', '.join(answers.by_host)}.", "Say which with `host`.")
    elif to_one and answers.errors and changing:
        [found] = answers.by_host
        others = "; ".join(f"{name}: {error.message}" for name, error in answers.errors.items())
        raise Ambiguous(
            f"There is a {what} on {found}, but another host may have one too. {others}",
            f"Repeat with host={found} if that is the one meant.",
        )


def locate(
    names: Sequence[str], answers: Answers[Collection[str]], selection: Selection, *, to_one: bool
) -> dict[str, list[str]]:
    """Each host's share of `names`, from the names that each host has."""
    unsearched = [problem for problem in answers.problems() if problem.kind not in _ABSENT]
    if unsearched:
        reasons = " ".join(f"{problem.host}: {problem.message}" for problem in unsearched)
        hint = f"Name hosts with `host`. {suggest('', answers.by_host)}"
        raise Ambiguous(f"Not every host could be searched. {reasons}", hint)
    located: dict[str, list[str]] = {host: [] for host in answers.by_host}
    for name in names:
        holders = {host: found for host, found in answers.by_host.items() if name in found}
        if not holders:
            searched = ", ".join([*answers.by_host, *answers.errors])
            raise NotFound(f"{name} was not found on {searched}.", "Nothing was changed. Check the name.")
        narrow(Answers(holders), selection, to_one=to_one, changing=True, what=name)
        for host in holders:
            located[host].append(name)
    return {host: share for host, share in located.items() if share}


def _explain_no_match(errors: dict[str, OpsError], absent: dict[str, OpsError]) -> None:
    """Returns if no one error explains it, so that each host's is shown."""
    # A host that has the thing but cannot do this to it has the error that matters.
    refusals = [error for error in errors.values() if not isinstance(error, Unreachable)]
    if len(refusals) == len(errors) == 1:
        raise refusals[0]
    if absent and not refusals:
        nearest = max(absent.values(), key=lambda error: (error.kind == "not_found", "Did you mean" in error.hint))
        silent = f" No answer from {', '.join(errors)}." if errors else ""
        raise NotFound(f"Not found on {', '.join(absent)}. {nearest.message}{silent}", nearest.hint)
