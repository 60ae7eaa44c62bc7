"""How each of a run's plans ended, from its stored answer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opsgate.model.results import to_json
from opsgate.pipeline.recall import failures, recalled
from opsgate.state.runs import RunRecord


@dataclass
class Ending:
    """Of one plan, or of one step that had none."""

    name: str
    outcome: str
    error: str = ""
    effects: Sequence[object] = ()
    warnings: Sequence[object] = ()


def endings_of(run: RunRecord) -> list[Ending]:
    """Failures first, with any that a long answer was cut before."""
    reply = recalled(run)
    endings = list(_in(to_json(reply.result))) if reply else []
    shown = Counter(ending.error[:80] for ending in endings)  # the rest of a message may have been cut
    for part in failures(run):
        shown[part.error[:80]] -= 1
        if shown[part.error[:80]] < 0:
            endings.append(Ending(_name(part.subject, part.host), "failed", part.error))
    return sorted(endings, key=lambda ending: ending.outcome != "failed")


def _in(values: object, step: str = "") -> Iterator[Ending]:
    """A step may be any tool's read, whose keys can mean anything."""
    match values:
        case {"outcome": str(outcome), "effects": list(effects), "warnings": list(warnings), **rest}:
            name = ": ".join(filter(None, [step, _name(rest.get("name"), rest.get("host"))]))
            yield Ending(name, outcome, _error_in(values), effects, warnings)
        case {"steps": list(steps)} if not step:
            for each in steps:
                yield from _of_step(each, is_alone=len(steps) == 1)
        case {"items": list(items), "errors": list(errors)}:
            for item in items:
                yield from _in(item, step)
            for problem in errors:
                if message := _error_in({"error": problem}):
                    yield Ending(_name(problem.get("host")), "failed", message)


def _of_step(values: object, *, is_alone: bool) -> Iterator[Ending]:
    match values:
        case {"number": number, "action": action, "outcome": str(outcome), "result": result}:
            own = [] if outcome == "undone" else list(_in(result, "" if is_alone else f"Step {number}"))
            yield from own or [Ending(f"Step {number}: {action}", outcome, _error_in(result))]


def _error_in(values: object) -> str:
    match values:
        case {"error": {"message": str(message)}}:
            return message
    return ""


def _name(*parts: object) -> str:
    return " on ".join(str(part) for part in parts if part)
