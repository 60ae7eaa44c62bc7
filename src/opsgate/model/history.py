"""What opsgate itself has done."""

from datetime import datetime

from opsgate.model.results import Result


class PastChange(Result):
    """A change that began. Its text is already masked."""

    id: str
    """Its run's, for `job.get`."""
    at: datetime
    caller: str
    action: str
    hosts: list[str]
    state: str
    title: str
    effects: list[str]
    undo: str | None
