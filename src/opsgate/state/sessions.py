"""Who may open the console: sign-in links, and the browsers that have used one. Only their digests are stored."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from opsgate.state.database import Database, new_id

LINK_SECONDS = 600


@dataclass(frozen=True)
class Session:
    id: str
    at: float
    expires: float
    device: str


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def new_link(self) -> str:
        """The secret part of a link that works once."""
        link, now = secrets.token_urlsafe(18), time.time()
        self._database.change("DELETE FROM login WHERE expires < ?", now)
        self._database.change("INSERT INTO login VALUES (?, ?)", _digest(link), now + LINK_SECONDS)
        return link

    def link_works(self, link: str) -> bool:
        sql = "SELECT 1 FROM login WHERE digest = ? AND expires >= ?"
        return bool(self._database.run(sql, _digest(link), time.time()))

    def sign_in(self, link: str, device: str, seconds: float) -> str | None:
        """Use the link up, and return the new session's cookie. None if the link does not work."""

        def write() -> str | None:
            if not self.link_works(link):
                return None
            cookie, now = secrets.token_urlsafe(32), time.time()
            self._database.change("DELETE FROM login WHERE digest = ?", _digest(link))
            self._database.change("DELETE FROM session WHERE expires < ?", now)
            row = new_id("s"), _digest(cookie), now, now + seconds, device
            self._database.change("INSERT INTO session VALUES (?, ?, ?, ?, ?)", *row)
            return cookie

        return self._database.atomically(write)

    def find(self, cookie: str) -> Session | None:
        return next(iter(self._select("AND digest = ?", _digest(cookie))), None)

    def live(self) -> list[Session]:
        return self._select("ORDER BY at DESC")

    def end(self, session: str) -> bool:
        return bool(self._database.change("DELETE FROM session WHERE id = ?", session).rowcount)

    def spend_form(self, session: Session, form: str) -> bool:
        """False if that form has been sent before."""
        self._database.change("DELETE FROM form WHERE expires < ?", time.time())
        return bool(self._database.change("INSERT OR IGNORE INTO form VALUES (?, ?)", form, session.expires).rowcount)

    def _select(self, rest: str, *values: str) -> list[Session]:
        sql = f"SELECT id, at, expires, device FROM session WHERE expires >= ? {rest}"
        return [Session(**row) for row in self._database.run(sql, time.time(), *values)]


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
