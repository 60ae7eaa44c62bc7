"""The failures that a caller can tell apart. Actions raise them and the pipeline renders them.

OpsError
├── InvalidInput
│   └── ConfigError
├── NotFound
├── Ambiguous
├── Denied
├── ApprovalRequired
├── MissingProgram
├── Unreachable
│   └── ConnectionLost
├── TimedOut
├── Cancelled
├── Failed
│   └── CommandFailed
└── OutcomeUnknown
"""

import logging
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from opsgate.model.results import CommandOutput, Page, Problem, Result

log = logging.getLogger("opsgate")


class OpsError(Exception):
    """A failure with its cause (`message`), the way forward (`hint`) and whatever was learnt first (`result`)."""

    kind = "failed"

    def __init__(self, message: str, hint: str = "", *, result: Result | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.result = result

    def problem(self, host: str | None = None) -> Problem:
        return Problem(host=host, kind=self.kind, message=self.message, hint=self.hint)


class InvalidInput(OpsError):
    kind = "invalid_input"


class ConfigError(InvalidInput):
    """A config or inventory file that cannot be used. The message starts with its path."""


class NotFound(OpsError):
    kind = "not_found"


class Ambiguous(OpsError):
    kind = "ambiguous"


class Denied(OpsError):
    kind = "denied"


class ApprovalRequired(OpsError):
    kind = "approval_required"


class MissingProgram(OpsError):
    kind = "missing_program"


class Unreachable(OpsError):
    """The host could not be reached, so nothing ran."""

    kind = "unreachable"


class ConnectionLost(Unreachable):
    """The link broke while something ran. The pipeline repeats a read once, and never a change."""


class TimedOut(OpsError):
    kind = "timeout"


class Cancelled(OpsError):
    """Raised by `Context.stoppable`, once what it covered has been stopped."""

    kind = "cancelled"


class Failed(OpsError):
    kind = "failed"


class CommandFailed(Failed):
    """A program ended with an exit code that is not one of its answers."""

    def __init__(self, message: str, hint: str = "", *, output: CommandOutput) -> None:
        super().__init__(message, hint, result=output)
        self.output = output


class OutcomeUnknown(OpsError):
    kind = "outcome_unknown"


def as_ops_error(error: Exception) -> OpsError:
    """Turn a bug into a failure that a caller can read, and log its traceback."""
    if isinstance(error, OpsError):
        return error
    log.error("unexpected error", exc_info=error)
    return Failed(
        f"Unexpected {type(error).__name__}: {error}",
        "This may be a fault in opsgate or a plugin. The gateway's stderr has the traceback.",
    )


def suggest(word: str, choices: Iterable[str], most: int = 30) -> str:
    """A sentence that names the nearest of `choices`, and lists them."""
    names = sorted(set(choices))
    if not names:
        return "There are none."
    near = get_close_matches(word[:100].lower(), names, n=1, cutoff=0.55)
    listed = ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
    return (f"Did you mean {near[0]}? " if near else "") + f"Choose from: {listed}."


def all_failed(errors: Mapping[str, OpsError]) -> OpsError:
    """One failure for a call that failed on each of these hosts."""
    if len(errors) == 1:
        return next(iter(errors.values()))
    kinds = {error.kind for error in errors.values()}
    page: Page[Result] = Page(items=[], errors=[error.problem(host) for host, error in errors.items()])
    said = "No host answered." if kinds <= {"unreachable"} else "It failed on every host."
    failure = Failed(said, "Each host's error follows.", result=page)
    failure.kind = kinds.pop() if len(kinds) == 1 else failure.kind
    return failure
