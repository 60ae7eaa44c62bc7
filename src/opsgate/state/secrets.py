"""The private store of secrets: one file beside the database, so that a copy of the database holds none of them."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from opsgate.model.errors import Failed

FORMAT = 1


class _Stored(BaseModel):
    """A new field needs a default. What a later release has added is kept."""

    model_config = ConfigDict(defer_build=True, extra="allow")


class SecretVersion(_Stored):
    value: str = Field(repr=False)
    at: float


class StoredSecret(_Stored):
    versions: list[SecretVersion] = Field(default_factory=list)
    """The last is the present one. There is none for a secret that the user's own manager keeps."""
    places: list[str] = Field(default_factory=list)
    """Each `host:/path` to which it has been written."""
    placed_values: list[str] = Field(default_factory=list, repr=False)
    """They stay masked, whatever their source."""


class SecretFile(_Stored):
    format: int = FORMAT
    secrets: dict[str, StoredSecret] = Field(default_factory=dict)


class SecretStore:
    """Its methods touch the disk, so call them in a thread."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "secrets.json"
        self._last: tuple[object, dict[str, StoredSecret]] = None, {}

    def all(self) -> dict[str, StoredSecret]:
        """The same object for as long as the file stays the same."""
        try:
            found = self.path.stat()
            stamp = found.st_ino, found.st_size, found.st_mtime_ns
        except OSError:
            stamp = None
        if stamp != self._last[0]:
            self._last = stamp, self._read().secrets
        return self._last[1]

    def versions(self, name: str) -> list[SecretVersion]:
        return self.all().get(name, StoredSecret()).versions

    def add_version(self, name: str, value: str) -> None:
        with self._changing(name) as secret:
            secret.versions.append(SecretVersion(value=value, at=time.time()))

    def add_place(self, name: str, value: str, place: str) -> None:
        with self._changing(name) as secret:
            secret.places = list(dict.fromkeys([*secret.places, place]))
            secret.placed_values = list(dict.fromkeys([*secret.placed_values, value]))

    def remove(self, name: str) -> None:
        with self._changing(name) as secret:
            secret.versions.clear()

    @contextmanager
    def _changing(self, name: str) -> Iterator[StoredSecret]:
        draft = self.path.with_suffix(".new")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                file = self._read()
                yield file.secrets.setdefault(name, StoredSecret())
                file.secrets = {key: each for key, each in file.secrets.items() if each.versions or each.places}
                with open(draft, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
                    out.write(file.model_dump_json(indent=1))
                    out.flush()
                    os.fsync(out.fileno())
                draft.replace(self.path)
        except OSError as error:
            raise Failed(f"Cannot write {self.path}: {error.strerror}.", "Check that disk and its rights.") from error

    def _read(self) -> SecretFile:
        try:
            file = SecretFile.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return SecretFile()
        except OSError as error:
            raise Failed(f"Cannot read {self.path}: {error.strerror}.", "Check its owner and mode.") from error
        except ValidationError:  # its text would quote the file
            raise Failed(
                f"{self.path} is damaged.", "Mend it or put a copy back. opsgate leaves it as it is."
            ) from None
        if file.format > FORMAT:
            raise Failed(f"{self.path} was written by a newer opsgate.", "Upgrade this one.")
        return file
