"""All the plans of one call, and what follows from them for an approval."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from opsgate.model.errors import OpsError
from opsgate.model.results import Effect, HostResult, Outcome, Page, Result
from opsgate.output.reply import Reply
from opsgate.tools.commands import CommandInput
from opsgate.tools.handler import Request
from opsgate.tools.plans import Plan

Files = dict[tuple[str, str], str]
"""Digests, by host and path."""


class Procedure(ABC):
    """What one of the core's changes returns in place of a plan, when it is made of other calls."""

    @abstractmethod
    async def perform(self, request: Request) -> Reply: ...


@dataclass
class Proposal:
    request: Request
    plans: list[Plan]
    errors: dict[str, OpsError]
    """Hosts for which no plan could be made."""
    plural: bool
    made_ns: int

    @property
    def pending(self) -> list[Plan]:
        return [plan for plan in self.plans if plan.effects]

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(plan.host for plan in self.plans if plan.host))

    @property
    def locks(self) -> set[str]:
        return {f"{name} on {plan.host}" for plan in self.pending for name in plan.locks}

    @property
    def effect(self) -> Effect:
        return "destroy" if any(plan.destroys for plan in self.plans) else "write"

    @property
    def effects(self) -> list[str]:
        return [effect for plan in self.plans for effect in plan.effects]

    @property
    def basis(self) -> list[Any]:
        """What an approval is bound to. Stored approvals depend on its form."""
        return [
            (plan.host, plan.destroys, plan.command, plan.side_command, plan.basis or (plan.effects, plan.diff))
            for plan in self.pending
        ]

    @property
    def hazards(self) -> set[tuple[str, str]]:
        """Each with its host."""
        return {(plan.host, hazard) for plan in self.pending for hazard in self._hazards(plan)}

    @property
    def rests_on(self) -> Files:
        return {(plan.host, path): digest for plan in self.plans for path, digest in plan.rests_on.items()}

    @property
    def writes(self) -> Files:
        return {(plan.host, path): digest for plan in self.pending for path, digest in plan.writes.items()}

    def runs_free_command(self, plan: Plan) -> bool:
        return plan.command is not None or isinstance(self.request.params, CommandInput)

    def preview(self) -> Result:
        """The answer to a dry run."""
        return self.shape(self.previews())

    def previews(self) -> list[Outcome]:
        return [_preview(plan) for plan in self.plans]

    def shape(self, outcomes: list[Outcome]) -> Result:
        if not self.plural:
            return outcomes[0]
        return Page(items=outcomes, errors=[error.problem(host) for host, error in self.errors.items()])

    def _hazards(self, plan: Plan) -> list[str]:
        if plan.hazards is not None:
            return list(plan.hazards)
        return list(plan.effects) if plan.destroys and not plan.undo and not self.runs_free_command(plan) else []


def effect_of(plan: Plan) -> Effect:
    return "destroy" if plan.destroys else "write"


def outcome_of(plan: Plan, state: Literal["planned", "done", "unchanged"], result: Result | None) -> Outcome:
    if isinstance(result, HostResult) and not result.host:
        result.host = plan.host
    return Outcome(
        host=plan.host, outcome=state, effects=list(plan.effects), warnings=list(plan.warnings), result=result
    )


def _preview(plan: Plan) -> Outcome:
    if not plan.effects:
        return outcome_of(plan, "unchanged", plan.result)
    return outcome_of(plan, "planned", plan.result).model_copy(update={"effect": effect_of(plan), "diff": plan.diff})
