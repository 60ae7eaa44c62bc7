"""What the watcher has found, so that a restart repeats no message, and what the owner has muted."""

import hashlib
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass

from opsgate.model.findings import Finding
from opsgate.state.database import Database

LOOKS_TO_REPORT = 3
LOOKS_TO_CLEAR = 2


@dataclass
class Watched:
    finding: Finding
    source: str
    """What reported it, such as a plugin."""
    since: float
    seen: int = 0
    """In how many looks. They are in a row until it is confirmed."""
    missed: int = 0
    """In how many of the last looks it was gone."""
    told: str = ""
    """The highest severity that a message gave it."""

    @property
    def id(self) -> str:
        return id_of(self.finding)

    @property
    def is_confirmed(self) -> bool:
        return self.seen >= LOOKS_TO_REPORT


def id_of(finding: Finding) -> str:
    return hashlib.sha256(json.dumps([finding.host, finding.kind, finding.subject]).encode()).hexdigest()[:16]


class Watchlist:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Watched]:
        rows = self._database.run("SELECT finding, source, since, seen, missed, told FROM finding")
        return [Watched(Finding.model_validate(json.loads(finding)), *rest) for finding, *rest in rows]

    def replace(self, watched: Iterable[Watched]) -> None:
        """Call it in a transaction."""
        self._database.change("DELETE FROM finding")
        for each in watched:
            row = each.id, each.source, each.since, each.seen, each.missed, each.told
            finding = json.dumps(each.finding.model_dump())  # which, unlike pydantic's, takes a name that is not UTF-8
            self._database.change("INSERT INTO finding VALUES (?, ?, ?, ?, ?, ?, ?)", *row, finding)

    def mutes(self) -> dict[str, float]:
        """When each ends. One outlasts its finding, which may come back."""
        return dict(map(tuple, self._database.run("SELECT id, expires FROM mute WHERE expires > ?", time.time())))

    def mute(self, finding: str, seconds: float) -> None:
        """0 seconds ends a mute."""
        now = time.time()
        self._database.change("INSERT OR REPLACE INTO mute VALUES (?, ?)", finding, now + seconds)
        self._database.change("DELETE FROM mute WHERE expires <= ?", now)
