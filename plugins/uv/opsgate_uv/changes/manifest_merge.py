"""Taking one change out of a manifest that has been edited since.

A merge by lines is not enough. uv lays a whole list out anew to add one requirement, and lines that merge cleanly can
still end up in the wrong table. So the values are merged, and a merge by lines is used only if it gives those values.
"""

import re
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

from opsgate import merge_text
from opsgate_uv.changes.line_endings import plain, styled_like
from opsgate_uv.inputs import canonical, name_of
from opsgate_uv.project.manifests import INLINE_METADATA, Manifest, inline_toml

Keys = tuple[str, ...]

_SOURCES = ("tool", "uv", "sources")
_DEPENDENCIES = {
    *(("project", "dependencies"), ("project", "optional-dependencies"), ("dependency-groups",), ("dependencies",)),
    *(("tool", "uv", "dev-dependencies"), _SOURCES),
}
_COMMENT = re.compile(r"(?:^|\s)(#.*)", re.MULTILINE)


def revert_manifest(
    before: bytes, written: bytes, now: bytes, *, script: bool, all_dependencies: bool = False
) -> tuple[bytes, list[str]]:
    """`now` without the change from `before` to `written`, and the later work that is lost because it overlaps.

    With `all_dependencies`, every dependency is as in `before`, so that the lock of that time fits.
    """
    by_lines = merge_text(plain(written), plain(now), plain(before))
    old, ours, theirs = (Manifest(data, script=script) for data in (before, written, now))
    if old.error or ours.error or theirs.error:
        return (before, ["the edits made since"]) if by_lines is None else (styled_like(now, by_lines), [])
    merge = _ValueMerge(all_dependencies)
    wanted = merge.value((), old.document, ours.document, theirs.document) or {}
    if not all_dependencies:
        _keep_sources_in_use(wanted, old, theirs)
    if by_lines is not None and _reads_as(by_lines, wanted, script):
        return styled_like(now, by_lines), merge.lost
    edited = _with_values(plain(now), wanted, script)
    if not _reads_as(edited, wanted, script):
        return before, ["the edits made since"]
    own_comments = _comments(written, script) - _comments(before, script)
    comments = _comments(now, script) - own_comments - _comments(edited, script)
    return styled_like(now, edited), [*merge.lost, *(f"the comment {comment}" for comment in sorted(comments))]


@dataclass
class _ValueMerge:
    """None stands for a key that is absent. Where both changed a value, the old one wins."""

    all_dependencies: bool
    lost: list[str] = field(default_factory=list)

    def value(self, keys: Keys, old: Any, ours: Any, theirs: Any) -> Any:
        everything = self.all_dependencies and any(keys[: len(known)] == known for known in _DEPENDENCIES)
        if theirs in (old, ours):
            return old
        merged: dict[str, Any] | list[Any]
        if _all_are(dict, old, ours, theirs) and keys[:-1] != _SOURCES:
            tables = old or {}, ours or {}, theirs or {}
            names = dict.fromkeys([*tables[2], *tables[0]])
            values = {name: self.value((*keys, name), *(table.get(name) for table in tables)) for name in names}
            merged = {name: value for name, value in values.items() if value is not None}
        elif old == ours and not everything:
            return theirs
        elif _all_are(list, old, ours, theirs):
            merged = self._items(keys, old or [], ours or [], theirs or [], everything)
        else:
            if theirs is not None:
                self.lost.append(f"{'.'.join(keys)} = {theirs!r}")
            return old
        # An empty table or list stays only if someone wants it there.
        is_wanted = old is not None if everything else theirs is not None and (old is not None or ours is None)
        return merged if merged or is_wanted else None

    def _items(self, keys: Keys, old: list[Any], ours: list[Any], theirs: list[Any], everything: bool) -> list[Any]:
        """A list of requirements, package by package."""
        merged = list(theirs)
        for name in dict.fromkeys(map(_subject, [*old, *ours, *theirs])):
            was, became, is_now = ([item for item in items if _subject(item) == name] for items in (old, ours, theirs))
            if is_now == was or (was == became and not everything) or (became and not is_now and not everything):
                continue
            # A later entry of its own, such as one for another platform, does not overlap.
            later = [item for item in is_now if item not in became and item not in was]
            if everything or not became or any(item not in is_now for item in became):
                self.lost += [f"{item} in {'.'.join(keys)}" for item in later]
                later = []
            earlier = {_subject(item) for item in old[: old.index(was[0])]} if was else set()
            merged = [item for item in merged if _subject(item) != name or item in later]
            at = max((number + 1 for number, item in enumerate(merged) if _subject(item) in earlier), default=0)
            merged[at:at] = was
        return merged


def _all_are(kind: type, *values: Any) -> bool:
    return all(value is None or isinstance(value, kind) for value in values)


def _subject(item: Any) -> str:
    return name_of(item) if isinstance(item, str) else repr(item)


def _keep_sources_in_use(wanted: dict[str, Any], old: Manifest, theirs: Manifest) -> None:
    """A package that has been declared again since keeps its source, or the index's namesake would take its place."""
    left = Manifest.of(wanted, script=theirs.is_script).declared()
    new_names = {entry.name for entry in left} - {entry.name for entry in old.declared()}
    for name in theirs.names(*_SOURCES):
        if canonical(name) in new_names:
            sources = wanted.setdefault("tool", {}).setdefault("uv", {}).setdefault("sources", {})
            sources.setdefault(name, theirs.get(*_SOURCES, name))


def _reads_as(data: bytes, wanted: dict[str, Any], script: bool) -> bool:
    manifest = Manifest(data, script=script)
    return not manifest.error and manifest.document == wanted


def _comments(data: bytes, script: bool) -> set[str]:
    text = plain(data).decode()
    return set(_COMMENT.findall(inline_toml(text) if script else text))


def _with_values(data: bytes, wanted: dict[str, Any], script: bool) -> bytes:
    """The manifest with these values, and otherwise laid out as it is."""
    import tomlkit

    text = data.decode()
    document = tomlkit.parse(inline_toml(text) if script else text)
    _assign(document, document.unwrap(), wanted)
    if not script:
        return document.as_string().encode()
    lines = "".join(f"# {line}".rstrip() + "\n" for line in document.as_string().splitlines())
    return INLINE_METADATA.sub(lambda _: f"# /// script\n{lines}# ///", text, count=1).encode()


def _assign(table: MutableMapping[str, Any], now: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name in now.keys() - wanted.keys():
        del table[name]
    for name, value in wanted.items():
        current = now.get(name)
        if current == value:
            continue
        if isinstance(current, dict) and isinstance(value, dict):
            _assign(table[name], current, value)
        elif isinstance(current, list) and isinstance(value, list):
            _assign_items(table[name], current, value)
        else:
            table[name] = value


def _assign_items(array: Any, now: list[Any], wanted: list[Any]) -> None:
    """Item by item, so that each package that stays keeps its comment."""
    arriving = {_subject(item): item for item in wanted if item not in now}
    for number, item in reversed(list(enumerate(now))):
        if item in wanted:
            continue
        if _subject(item) in arriving:
            array[number] = arriving.pop(_subject(item))
        else:
            del array[number]
    for number, item in enumerate(wanted):
        if number >= len(array) or array[number] != item:
            array.insert(number, item)
    del array[len(wanted) :]
