"""One path's part in a change to files, and the secrets that it writes there."""

import hashlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

from opsgate.hosts.context import Context
from opsgate.hosts.executor import Feed
from opsgate.hosts.file_state import FileState, readable
from opsgate.hosts.machine import Machine
from opsgate.model.placeholders import MARKED, unmarked

PRIVATE = 0o600


@dataclass(frozen=True)
class FileStep:
    """One path, from the state that was read to the one that it should have. It fails if the path has changed since."""

    before: FileState
    after: FileState
    feed: Feed | None = None
    """The content, where it is too large for `after` to hold."""
    _: KW_ONLY
    _marked: str = field(default="", repr=False)
    _values: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """By name. None for a secret that an earlier step of a run has yet to make."""

    @classmethod
    async def writing(cls, context: Context, before: FileState, text: str, mode: int | None = None) -> Self:
        """The step that gives a file this text, with the secrets that `mark_secrets` has marked filled in.

        A new file that gets one is private to its owner, unless `mode` is given.
        """
        values = {name: await context.secrets.to_place(name) for name in dict.fromkeys(MARKED.findall(text))}
        if values and not before.type and mode is None:
            mode = PRIVATE
        content = _encode(MARKED.sub(lambda found: values[found[1]] or _stand_in(found[1]), text))
        return cls(before, before.holding(content, mode), _marked=text if values else "", _values=values)

    @property
    def secrets(self) -> list[str]:
        """The names of those that it writes."""
        return list(self._values)

    @property
    def shown(self) -> FileState:
        """`after`, with each secret's name in place of its value."""
        return self.after.holding(_encode(unmarked(self._marked))) if self._values else self.after

    @property
    def trial(self) -> bytes | None:
        """The content to try out before an approval. A plain word stands for each secret that is not there yet."""
        if not self._values:
            return self.after.content
        words = {name: _stand_in(name) if self._is_new(name) else value for name, value in self._values.items()}
        return _encode(MARKED.sub(lambda found: words[found[1]] or "", self._marked))

    def filled(self, text: str) -> str:
        """Text that came of `trial`, as it would have come of the real content."""
        for name, value in self._values.items():
            text = text.replace(_stand_in(name), value) if value else text
        return text

    def __str__(self) -> str:
        before, after = self.before, self.after
        words = "remove" if not after.type else "change" if before.type else "create"
        if before.is_folder or after.is_folder:
            words += " folder"
        elif before.is_link or after.is_link:
            words += " link"
        words += f" {readable(after.path)}"
        if after.mode not in (None, before.mode) and not after.is_link:
            words += f", mode {after.mode:o}"
        if before.type and after.owner not in (None, before.owner):
            words += f", owner {after.owner}"
        if self._values:
            words += f", with the secret {', '.join(self._values)}"
        return words

    async def _record_secrets(self, machine: Machine) -> None:
        for name, value in self._values.items():
            await machine.context.secrets.record(name, value or "", f"{machine.name}:{readable(self.after.path)}")

    def _is_new(self, name: str) -> bool:
        value = self._values[name]
        return value is None or _encode(value) not in (self.before.content or b"")


def _stand_in(name: str) -> str:
    return f"secret{hashlib.sha256(name.encode()).hexdigest()[:26]}"


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
