"""A question in its parts, which the console lays out and every other front end shows as text.

It is stored as JSON, so a new field needs a default. Its texts are masked and printable.
"""

from pydantic import BaseModel, ConfigDict, Field

from opsgate.model.results import Effect

LONG_QUESTION = 4000
"""A run's question that is longer starts with a list of its steps, since a client may show only the start."""


class ShownPlan(BaseModel):
    model_config = ConfigDict(defer_build=True)

    host: str
    effect: Effect
    can_undo: bool
    time_limit: str
    effects: list[str]
    warnings: list[str]
    diff: str

    def text(self) -> str:
        terms = [self.effect, "can be undone" if self.can_undo else "cannot be undone", self.time_limit]
        heading = f"{f'On {self.host}' if self.host else 'Here'} ({', '.join(filter(None, terms))}):"
        lines = [*(f"  {effect}" for effect in self.effects), *(f"  Warning: {warning}" for warning in self.warnings)]
        return "\n".join([heading, *lines, *filter(None, [self.diff])])


class Sheet(BaseModel):
    """About one call, or one step of a run."""

    model_config = ConfigDict(defer_build=True)

    lead: str = ""
    action: str = ""
    heading: str = ""
    arguments: list[str] = Field(default_factory=list)
    """Those too long for the heading, where there is no plan to show them."""
    plans: list[ShownPlan] = Field(default_factory=list)
    gaps: list[str] = Field(default_factory=list)
    """The hosts for which no plan could be made, and why."""
    notes: list[str] = Field(default_factory=list)
    is_open_ended: bool = False
    """If so, it is a change whose plan is made later."""
    steps: list["Sheet"] = Field(default_factory=list)

    def text(self) -> str:
        steps = [step.text() for step in self.steps]
        lines = [*filter(None, [self.lead]), self.heading, *self.arguments]
        lines += [*(plan.text() for plan in self.plans), *self.gaps, *self.notes]
        if sum(map(len, steps)) > LONG_QUESTION:
            lines += [step.heading[:200] for step in self.steps]
        return "\n\n".join(["\n".join(lines), *steps])

    def all_plans(self) -> list[ShownPlan]:
        """With those of its steps, as is the next."""
        return [plan for part in (self, *self.steps) for plan in part.plans]

    def all_gaps(self) -> list[str]:
        return [gap for part in (self, *self.steps) for gap in part.gaps]
