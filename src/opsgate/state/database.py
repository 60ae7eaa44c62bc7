"""The SQLite file that gateway processes share."""

import os
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from opsgate.model.errors import Failed

BUSY_SECONDS = 10

# Step N takes the schema from version N to N + 1. A released step never changes: add another.
MIGRATIONS = (
    """
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, effect TEXT NOT NULL,
        hosts TEXT NOT NULL, arguments TEXT NOT NULL, outcome TEXT NOT NULL, message TEXT NOT NULL,
        seconds REAL, undo TEXT, approval TEXT
    );
    CREATE INDEX audit_at ON audit (at);
    CREATE TABLE undo (
        id TEXT NOT NULL, step INTEGER NOT NULL, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        host TEXT NOT NULL, summary TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL, after TEXT,
        used INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (id, step)
    );
    CREATE INDEX undo_at ON undo (at);
    CREATE TABLE approval (
        id TEXT PRIMARY KEY, key TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL,
        caller TEXT NOT NULL, plan TEXT NOT NULL, state TEXT NOT NULL
    );
    CREATE TABLE output (id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, text TEXT NOT NULL)
    """,
)


def new_id(letter: str) -> str:
    """The letter says what it names, and keeps a client from taking it for a number."""
    return letter + secrets.token_hex(4)


class Database:
    """Opened on first use. Every statement is its own transaction, so none is held while a call waits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "state.db"
        self._connection: sqlite3.Connection | None = None

    def run(self, sql: str, *values: Any) -> Sequence[sqlite3.Row]:
        with self._errors():
            return self._open().execute(sql, values).fetchall()

    def change(self, sql: str, *values: Any) -> sqlite3.Cursor:
        """For `rowcount` and `lastrowid`."""
        with self._errors():
            return self._open().execute(sql, values)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise Failed(
                f"Cannot use opsgate's state in {self.path}: {error}.",
                "Check that the disk has room and the folder is writable, or set `state_dir` in the config.",
            ) from error

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():  # closing a descriptor would drop this process's locks on an open database
                os.close(os.open(self.path, os.O_CREAT, 0o600))  # SQLite gives its side files the same mode
            connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
            try:
                connection.row_factory = sqlite3.Row
                _use_wal(connection)
                self._migrate(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if _version(connection) == len(MIGRATIONS):
            return
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection)  # another process may have got here first
        if version > len(MIGRATIONS):
            raise Failed(f"{self.path} was written by a newer opsgate.", "Upgrade opsgate, or set another `state_dir`.")
        for migration in MIGRATIONS[version:]:
            for statement in migration.split(";"):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("COMMIT")


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait its turn to change the journal mode, so processes that start together must."""
    deadline = monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                raise
            sleep(0.01)
