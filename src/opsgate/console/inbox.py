"""The plans that wait, and answering one."""

from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.responses import Response

from opsgate.background.adopting import applier_of
from opsgate.console.runs import run_page
from opsgate.console.visits import Form, Visit, go_to, page
from opsgate.model.errors import InvalidInput, NotFound
from opsgate.output.rendering import one_line
from opsgate.output.sheets import ShownPlan
from opsgate.pipeline.approval import digest
from opsgate.state.approvals import Answer, question_of
from opsgate.state.questions import Asked

PER_PAGE = 10
LONGEST_REASON = 500
ANSWERS: dict[str, Answer] = {"approve": "once", "grant": "grant", "decline": "refused"}


@dataclass
class Card:
    asked: Asked
    title: str
    grant: str

    @classmethod
    def of(cls, asked: Asked, visit: Visit) -> "Card":
        """It blocks."""
        run = visit.state.runs.asking(asked.id) if asked.run else None
        return cls(asked, run.title if run and run.title else asked.action, question_of(run).grant if run else "")

    @property
    def plans(self) -> list[ShownPlan]:
        return self.asked.sheet.all_plans()

    @property
    def lasting(self) -> int:
        """How many of its plans cannot be undone."""
        return sum(not plan.can_undo for plan in self.plans)

    @property
    def is_open_ended(self) -> bool:
        return any(step.is_open_ended for step in self.asked.sheet.steps)

    @property
    def warnings(self) -> list[str]:
        own = [warning for plan in self.plans for warning in plan.warnings]
        return [*own, *self.asked.sheet.all_gaps()]

    @property
    def effects(self) -> list[str]:
        return [effect for plan in self.plans for effect in plan.effects] or [self.asked.sheet.heading]

    @property
    def fingerprint(self) -> str:
        return digest([self.asked.id, self.asked.sheet.text(), self.grant])


async def show_inbox(visit: Visit) -> Response:
    number = visit.page_number()

    def read() -> list[Card]:
        return [Card.of(asked, visit) for asked in visit.state.questions.waiting(PER_PAGE, (number - 1) * PER_PAGE)]

    cards = await visit.state.read(read)
    if number > 1 and not cards:
        return go_to("")
    has_notify = bool(visit.services.config.file.notify)
    return await visit.page("inbox.html", cards=cards, number=number, per_page=PER_PAGE, has_notify=has_notify)


async def show_plan(visit: Visit) -> Response:
    state = visit.state
    asked = await state.read(state.questions.get, visit.id)
    if asked is None:
        raise HTTPException(404, "There is no such plan. It may belong to a gateway with another state folder.")
    if not asked.expires and asked.run:
        return await run_page(visit, asked.run) if visit.refusal else go_to(f"runs/{asked.run}")
    applier = await state.read(applier_of, asked, state, visit.services.config)
    card = await state.read(Card.of, asked, visit)
    return await visit.page("plan.html", card=card, applier=applier, longest_reason=LONGEST_REASON)


async def answer_plan(visit: Visit, form: Form) -> Response:
    state, answer = visit.state, ANSWERS.get(form.get("do", ""))
    if answer is None:
        raise InvalidInput("Choose Approve or Decline.")
    reason = one_line(" ".join(form.get("reason", "").split())) if answer == "refused" else ""
    if len(reason) > LONGEST_REASON:
        raise InvalidInput(f"A reason holds at most {LONGEST_REASON} characters, so it was not declined.")

    def write() -> Asked:
        asked = state.questions.get(visit.id)
        if not (asked and asked.expires):
            how = "had already been answered" if asked and asked.answer else "has changed, expired or been withdrawn"
            raise NotFound(f"That plan {how}, so your answer did nothing.")
        if form.get("fingerprint") != Card.of(asked, visit).fingerprint:
            raise InvalidInput("The plan has changed since that page was drawn, so your answer did nothing.")
        state.approvals.answer(asked.id, answer, f"{visit.session.device} in the console", reason)
        return asked

    asked = await state.write(state.database.atomically, write)
    return go_to(f"runs/{asked.run}" if asked.run else f"plans/{asked.id}")


ROUTES = [page("", show_inbox), page("/", show_inbox), page("/plans/{id}", show_plan, answer_plan)]
