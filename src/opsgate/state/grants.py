"""Grants: a person's leave for one action on some hosts, for a while."""

import json
import time
from dataclasses import dataclass

from opsgate.state.database import Database, new_id

GRANT_SECONDS = 1800


@dataclass(frozen=True)
class Terms:
    gateway: str
    caller: str
    action: str
    hosts: list[str]
    sudo: bool
    text: str
    """What they mean, as the person was told."""


@dataclass(frozen=True)
class Grant:
    id: str
    expires: float
    terms: Terms


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database

    def give(self, terms: Terms) -> None:
        now = time.time()
        self._database.change("DELETE FROM grant WHERE expires < ?", now)
        self._database.change(
            "INSERT INTO grant VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(new_id("g"), now + GRANT_SECONDS, terms.gateway, terms.caller, terms.action),
            *(json.dumps(terms.hosts), terms.sudo, terms.text),
        )

    def live(self) -> list[Grant]:
        rows = map(dict, self._database.run("SELECT * FROM grant WHERE expires >= ? ORDER BY expires", time.time()))
        return [
            Grant(row.pop("id"), row.pop("expires"), Terms(hosts=json.loads(row.pop("hosts")), **row)) for row in rows
        ]

    def covering(self, wanted: Terms) -> list[str]:
        """The ids of the grants that between them cover all those hosts. Empty if any host is left."""
        by_host = {
            host: grant.id
            for grant in self.live()
            if (grant.terms.gateway, grant.terms.caller) == (wanted.gateway, wanted.caller)
            and (grant.terms.action, grant.terms.sudo) == (wanted.action, wanted.sudo)
            for host in grant.terms.hosts
        }
        return sorted({by_host[host] for host in wanted.hosts}) if by_host.keys() >= set(wanted.hosts) else []

    def end(self, grant: str) -> bool:
        return bool(self._database.change("DELETE FROM grant WHERE id = ?", grant).rowcount)

    def end_all_of(self, gateway: str) -> None:
        self._database.change("DELETE FROM grant WHERE gateway = ?", gateway)
