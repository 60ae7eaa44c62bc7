"""`on_failure: undo`: taking a failed run's steps back, last first, as far as that needs nobody's approval."""

from dataclasses import InitVar, dataclass, field

from opsgate.output.reply import Reply
from opsgate.pipeline.call import Call
from opsgate.pipeline.proposal import Files
from opsgate.pipeline.stages import Stages
from opsgate.pipeline.steps import Step, StepCall
from opsgate.pipeline.turns import Backward, Forward


@dataclass
class Taken:
    """A step that has had its turn."""

    step: Step
    turn: Forward
    earlier: InitVar[list["Taken"]]
    reply: Reply = field(default_factory=Reply)
    began: bool = False
    is_undone: bool = False

    def __post_init__(self, earlier: list["Taken"]) -> None:
        before = self.step.preview.proposal
        self.sources = [other for other in earlier if other.writes.keys() & self.step.preview.rests_on.keys()]
        """The steps that wrote files which this one rests on."""
        self.is_repeated_by_undo = bool(self.sources and before and not before.pending)
        """It only applies those files, as `compose.up` does, so it applies the old ones too."""

    @property
    def writes(self) -> Files:
        return self.turn.proposal.writes if self.began and self.turn.proposal else {}

    @property
    def one_way(self) -> str:
        plans = self.turn.proposal.pending if self.began and self.turn.proposal else []
        return " ".join(plan.one_way for plan in plans if plan.one_way)

    @property
    def outcome(self) -> str:
        is_read = self.step.preview.request.action.effect == "read"
        return "failed" if self.reply.error else "done" if self.began or is_read else "unchanged"


async def take_back(call: Call, taken: list[Taken], is_approved: bool) -> list[str]:
    """Returns a note for each step that stays, and for each that was repeated."""
    notes = []
    held = {source.step.number: each.one_way for each in taken if each.one_way for source in each.sources}
    undo_tool = call.services.registry.write_tool("gateway")

    async def attempt(each: Taken, what: StepCall, files: Files | None = None) -> str:
        """Why it failed, if it did."""
        await call.context.progress(f"Taking back step {each.step.number}")
        turn = Backward(len(taken) + each.step.number, "", is_approved, files)
        reply = await Stages(call.step(turn), *what).run()
        return reply.error.message if reply.error else ""

    for each in reversed(taken):
        number = each.step.number
        if each.reply.undo:
            undo = {"action": "undo", "subaction": "apply", "id": each.reply.undo}
            why = held.get(number) or await attempt(each, (undo_tool, undo))
            each.is_undone = not why
            notes += [f"Step {number} was not taken back. {why}"] if why else []
        elif each.began and not each.reply.error and not each.is_repeated_by_undo:
            notes.append(f"Step {number} cannot be undone.")
    for each in taken:
        if each.began and each.is_repeated_by_undo and all(source.is_undone for source in each.sources):
            why = await attempt(each, (each.step.tool, each.step.arguments), each.step.preview.rests_on)
            each.is_undone = not why
            again = f"Step {each.step.number} was made again with the old files"
            notes.append(f"{again}, and failed: {why}" if why else f"{again}.")
    return notes
