"""What a change returns: its effects, how to apply them, and how to take them back."""

import hashlib
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from opsgate.hosts.machine import Machine
from opsgate.model.results import Result

NO_CONTENT = hashlib.sha256().hexdigest()


@dataclass
class Plan:
    """A change that has not happened yet. The pipeline decides whether it will."""

    effects: Sequence[str] = ()
    """One concrete line for each thing that will happen. None at all means "already so"."""
    apply: Callable[[], Awaitable[Result | None]] | None = None
    _: KW_ONLY
    undo: "Undo | Callable[[], Awaitable[Undo]] | None" = None
    """The state to go back to, or a function that saves it. It is stored before `apply` starts."""
    destroys: bool = False
    """Raises this call from `write` to `destroy`."""
    basis: Sequence[str] = ()
    """The ids and content hashes that an approval is bound to. Without them, it is bound to `effects` and `diff`."""
    locks: Sequence[str] = ()
    """What must not be changed by two calls at once on this host, such as `repo:/srv/app`."""
    warnings: Sequence[str] = ()
    diff: str | None = None
    command: Sequence[str] | None = None
    """The argv that the caller chose, for `command` rules. Leave it out when a shell will read it."""
    side_command: Sequence[str] | None = None
    """An argv that the caller chose to run beside the change. Only a `command` rule can allow it."""
    result: Result | None = None
    """What is known before applying. It is the answer to a dry run, and when there is nothing to do."""
    host: str = ""
    """Filled in by the pipeline, except in actions with `scope="fleet"`."""
    compare: Callable[[], Awaitable[Sequence[str]]] | None = None
    """Runs after `apply`, and gives a sentence for each way in which what happened differs from `effects`."""
    acts_as: Sequence[str] = ()
    """The full names of other actions that do the same. Their ask and deny rules bind this plan too."""
    keeps_later_work: bool = False
    """For an undo: it has looked at what was done since, keeps what it can, and sets `destroys` if any would go."""
    question_diff: Callable[[Sequence[str]], Awaitable[str]] | None = None
    """Given the call's `Content` texts, a `diff` for the approver that hides none of them. `FileChange` sets it."""
    time_limit: float | None = None
    """The seconds that its `command` or `side_command` gets, for the question. `math.inf` is none."""
    hazards: Sequence[str] | None = None
    """Each way in which it would lose data for good, or give a container powers over its host. No grant covers one.

    Left out, a `destroy` that has no undo and runs no command of the caller's is taken to lose data.
    """
    rests_on: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that decides what it does, by real path. A missing file counts as an empty one.

    As a step of a run, it then needs no second approval after an earlier step has edited them.
    """
    writes: Mapping[str, str] = field(default_factory=dict)
    """Likewise, the files as it leaves them. `FileChange` sets both."""
    one_way: str = ""
    """Why, once this is applied, the files that it rests on should not go back without a person."""
    in_turn: bool = False
    """Hosts go one after another, not side by side, and after a failure the call's later plans are skipped."""

    def __post_init__(self) -> None:
        if self.effects and self.apply is None:
            raise TypeError("a plan with effects needs `apply`")
        lists = (self.effects, self.basis, self.locks, self.warnings, self.acts_as, self.hazards)
        if any(isinstance(value, str) for value in lists):
            raise TypeError("effects, basis, locks, warnings, acts_as and hazards are lists of strings")


class Undo(BaseModel):
    """The state that takes a change back. Register a subclass with `@tool.undo("name")`.

    It is stored as JSON before the change starts and again after it, and is read by later processes and
    releases: keep its name, and give any new field a default.
    """

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    kind: ClassVar[str] = ""

    def subjects(self) -> Sequence[str]:
        """The names by which `undo.apply only=` picks this part of a wider change, beside its host's."""
        return ()

    @abstractmethod
    async def fingerprint(self, machine: Machine) -> str:
        """A string that differs whenever the thing that was changed does."""

    @abstractmethod
    async def plan(self, machine: Machine, after: str | None) -> Plan:
        """The plan that goes back, listing any later work that it would lose.

        `after` is the fingerprint taken when the change ended, or None if it never did. If that no longer
        fits, the pipeline makes this plan `destroy`, unless it sets `keeps_later_work`.
        """
