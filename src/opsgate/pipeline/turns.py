"""A step of a run at its turn: whether what it now plans is within what the person saw."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from opsgate.model.errors import Denied, OpsError
from opsgate.model.results import Effect
from opsgate.pipeline.proposal import Files, Proposal
from opsgate.safety.policy import Verdict
from opsgate.tools.handler import Request
from opsgate.tools.plans import NO_CONTENT

Places = dict[str, list[str]]
"""The paths that a read used, by host."""


@dataclass
class Preview:
    """A step as it was judged and shown before the run began."""

    request: Request
    verdict: Verdict = "allow"
    hosts: list[str] = field(default_factory=list)
    places: Places = field(default_factory=dict)
    proposal: Proposal | None = None
    """Its plans as things were then. None for a read, and for a change that can only be planned later."""
    subject: set[str] = field(default_factory=set)
    """The locks of what it would have changed then."""
    depends: bool = False
    """Whether an earlier step may change what it will do."""
    problem: OpsError | None = None
    """Why it could not be planned then."""

    @property
    def changes(self) -> bool:
        if self.request.action.effect == "read" or self.request.dry_run:
            return False
        return self.depends or bool(self.proposal and self.proposal.pending)

    @property
    def highest_effect(self) -> Effect:
        if self.proposal is None:
            return "destroy" if self.problem else self.request.action.effect
        return "destroy" if self.depends and self.proposal.rests_on else self.proposal.effect

    @property
    def rests_on(self) -> Files:
        return self.proposal.rests_on if self.proposal else {}

    @property
    def basis(self) -> list[object]:
        """What the run's approval is bound to."""
        plans = self.proposal.basis if self.proposal else None
        return [self.verdict, self.hosts, self.places, self.depends, plans, sorted(self.rests_on.items())]


@dataclass
class Turn(ABC):
    number: int
    lead: str
    """The first line of any question that it asks."""
    is_approved: bool
    """Whether a person approved the run."""
    proposal: Proposal | None = field(default=None, init=False)
    """The last that it made."""

    @abstractmethod
    def clears(self, proposal: Proposal, verdict: Verdict) -> bool:
        """Whether this needs no question of its own."""

    def clears_read(self, places: Places) -> bool:
        return False


@dataclass
class Forward(Turn):
    preview: Preview
    seen: Files
    """Files as they were at the approval, or as the steps that were shown have made them."""

    def clears(self, proposal: Proposal, verdict: Verdict) -> bool:
        is_under_new_rule = proposal.effect == "write" and self.preview.verdict == "allow"
        return self.is_approved and not is_under_new_rule and self.was_shown(proposal)

    def clears_read(self, places: Places) -> bool:
        return self.is_approved and places == self.preview.places

    def was_shown(self, proposal: Proposal) -> bool:
        preview, then = self.preview, self.preview.proposal
        files_were_seen = all(self.seen.get(file, NO_CONTENT) == digest for file, digest in proposal.rests_on.items())
        if then and proposal.basis == then.basis:
            return files_were_seen
        if not preview.depends or not set(proposal.hosts) <= set(preview.hosts):
            return False
        if not proposal.hazards <= (then.hazards if then else set()):
            return False
        if proposal.effect == "write":
            return not preview.subject or proposal.locks <= preview.subject
        if preview.highest_effect != "destroy":
            return False
        return files_were_seen and all(plan.rests_on for plan in proposal.pending) and self._writes_as_shown(proposal)

    def _writes_as_shown(self, proposal: Proposal) -> bool:
        """New content must be the caller's own text, which the question has. A copy's is not."""
        request, then = proposal.request, self.preview.proposal
        if then and then.writes and not proposal.writes.keys() <= then.writes.keys():
            return False
        has_text = any(request.action.parameters[name].is_content for name in request.given())
        return has_text or set(proposal.writes.values()) <= {NO_CONTENT}


@dataclass
class Backward(Turn):
    """Taking a failed run back. Nobody is asked, so what would need a person is left for the run's undo."""

    files: Files | None = None
    """For a step that is repeated: the files as they were before the run."""

    def clears(self, proposal: Proposal, verdict: Verdict) -> bool:
        if self.files is None:
            is_safe = proposal.effect == "write"
        else:
            is_safe = proposal.rests_on == self.files and not any(plan.one_way for plan in proposal.pending)
        if not is_safe or proposal.hazards or (verdict == "ask" and not self.is_approved):
            why = [text for plan in proposal.pending for text in (*plan.warnings, *(plan.hazards or ()))]
            raise Denied(" ".join(["That needs a person's approval.", *why[:3]]))
        return True
