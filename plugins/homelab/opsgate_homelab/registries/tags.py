"""Which of a repository's tags are newer versions of a given one."""

import re
from collections.abc import Iterable

_VERSIONED = re.compile(r"[A-Za-z_-]*[0-9]+([._-][A-Za-z0-9._-]*)?")
_NUMBER = re.compile(r"[0-9]+")
_COMMIT = re.compile(r"(git|sha|commit)[_-]?[0-9a-f]+")
MAX_LENGTH = 128


def is_versioned(tag: str) -> bool:
    """True of `16`, `v1.2` and `1.2-alpine`, but not of `latest` or a commit's hash."""
    return len(tag) <= MAX_LENGTH and bool(_VERSIONED.fullmatch(tag)) and not _COMMIT.fullmatch(tag)


def newer_tags(tag: str, tags: Iterable[str]) -> list[str]:
    """For each number in the tag, the newest tag in which that is the first to have risen. The nearest comes first.

    So `1.2.3` may give `1.2.9`, `1.4.1` and `3.0.0`. Only tags that differ in nothing but their numbers count.
    """
    if not is_versioned(tag):
        return []
    shape, own = _NUMBER.split(tag), _numbers(tag)
    newest: dict[int, tuple[list[int], str]] = {}
    for other in tags:
        if len(other) > MAX_LENGTH or _NUMBER.split(other) != shape:
            continue
        numbers = _numbers(other)
        # A date or a build's number, such as 20240131 beside 16, is another way of counting.
        if numbers > own and len(str(numbers[0])) <= len(str(own[0])) + 1:
            place = next(place for place, number in enumerate(numbers) if number != own[place])
            newest[place] = max((numbers, other), newest.get(place, (numbers, other)))
    return [other for _, other in sorted(newest.values())]


def _numbers(tag: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(tag)]
