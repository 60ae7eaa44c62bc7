"""Searching what commits added or removed, so that a right guess at a secret finds no more than a wrong one.

Git searches the real files and gives candidates. One counts only if the masked files match as well, in a way that
would have made it a candidate whatever their secrets were.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass

from opsgate import MASK
from opsgate_hug.git.commits import FORMAT, Commit, parse_commits
from opsgate_hug.git.filenames import decode
from opsgate_hug.git.index import SUBMODULE
from opsgate_hug.git.masking import MaskedFile, MaskedLine, mask_whole
from opsgate_hug.git.matching import escape, lines_that_match
from opsgate_hug.git.repo import Repo

FILE_BYTES = 16 * 2**20
"""A larger file is passed over in silence, since a note would tell that it matched."""
BATCH_BYTES = 4 * 2**20

_NO_FILE = MaskedFile("", "")


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    path: str
    blobs: tuple[str, str]
    """The old and the new. An empty one stands for no file."""


async def search_changes(
    repo: Repo, query: str, args: Sequence[str], paths: Sequence[str], *, is_regex: bool
) -> AsyncGenerator[Candidate, None]:
    """Each file of each commit that matches, newest first. Case is ignored."""
    if is_regex:
        pickaxe = [f"-G{query}"]
    elif "\n" in query:
        pickaxe = [f"-S{query}"]
    else:  # -S would count what secrets hold too, and that could cancel a visible change out
        pickaxe = ["--text", f"-G{escape(query)}"]
    candidates = await _read_candidates(repo, [*pickaxe, *args], paths)
    sizes = await blob_sizes(repo, {blob for candidate in candidates for blob in candidate.blobs if blob})
    for batch in _batches(candidates, sizes):
        files = await read_masked(repo, {blob: sizes[blob] for candidate in batch for blob in candidate.blobs if blob})
        pairs = [(files[candidate.blobs[0]], files[candidate.blobs[1]]) for candidate in batch]
        if is_regex:
            verdicts = await _match_changed_lines(repo, query, pairs)
        else:
            verdicts = [_count(query, old) != _count(query, new) for old, new in pairs]
        for candidate, matches in zip(batch, verdicts, strict=True):
            if matches:
                yield candidate


async def _read_candidates(repo: Repo, args: Sequence[str], paths: Sequence[str]) -> list[Candidate]:
    flags = ["--no-textconv", "--no-ext-diff", "--find-renames", "--fixed-strings", "--raw", "--no-abbrev"]
    # Each commit starts with a NUL and a slash, which cannot be mistaken for the start of a file's name.
    marked = [FORMAT[0].replace("=", "=%x00/", 1), *FORMAT[1:]]
    text = await repo.git.text("log", *marked, *flags, *args, "--", *paths, timeout=repo.context.limits.job_timeout)
    candidates = []
    for record in f"\0{text}".split("\0\0/")[1:]:
        fields = record.split("\0")
        [commit] = parse_commits(fields[:6])
        changes = iter(filter(None, fields[6:]))
        for change in changes:
            old_mode, new_mode, old, new, letter = change.lstrip("\n:").split()
            names = [next(changes), next(changes)] if letter[0] in "RC" else [next(changes)]
            if not await repo.protected(names):  # a match would reveal what a protected file holds
                candidates.append(Candidate(commit, names[-1], (_blob(old_mode, old), _blob(new_mode, new))))
    return candidates


def _blob(mode: str, object_id: str) -> str:
    return "" if mode in ("000000", SUBMODULE) else object_id


async def blob_sizes(repo: Repo, blobs: set[str]) -> dict[str, int]:
    stdin = "".join(f"{blob}\n" for blob in blobs).encode()
    lines = await repo.git.lines("cat-file", "--batch-check=%(objectsize)", stdin=stdin) if blobs else []
    return dict(zip(blobs, map(int, lines), strict=True))


def _batches(candidates: list[Candidate], sizes: dict[str, int]) -> Iterator[list[Candidate]]:
    batch: list[Candidate] = []
    total = 0
    for candidate in candidates:
        both = [sizes.get(blob, 0) for blob in candidate.blobs]
        if max(both) > FILE_BYTES:
            continue
        batch.append(candidate)
        total += sum(both) + 1000  # so that a batch of tiny files has an end too
        if total >= BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


async def read_masked(repo: Repo, sizes: dict[str, int]) -> dict[str, MaskedFile]:
    stdin = "".join(f"{blob}\n" for blob in sizes).encode()
    data = (await repo.git.run("cat-file", "--batch", stdin=stdin, max_bytes=3 * FILE_BYTES)).stdout
    files, at = {"": _NO_FILE}, 0
    for blob, size in sizes.items():  # each is a line of facts, the content and a line break
        at = data.index(b"\n", at) + 1
        files[blob] = await mask_whole(repo.context, decode(data[at : at + size]))
        at += size + 1
    return files


def _count(query: str, file: MaskedFile) -> int:
    pieces = file.text.split(MASK) if file.has_secrets else [file.text]
    return sum(piece.lower().count(query.lower()) for piece in pieces)


async def _match_changed_lines(repo: Repo, regex: str, pairs: Sequence[tuple[MaskedFile, MaskedFile]]) -> list[bool]:
    """Git's word stands for files without secrets."""
    verdicts = [not (old.has_secrets or new.has_secrets) for old, new in pairs]
    lines = [
        (number, line)
        for number, (old, new) in enumerate(pairs)
        if not verdicts[number]
        for line in (*_only_in(old, new), *_only_in(new, old))
    ]
    for at in await lines_that_match(repo, regex, [line for _, line in lines]):
        verdicts[lines[at][0]] = True
    return verdicts


def _only_in(file: MaskedFile, other: MaskedFile) -> list[MaskedLine]:
    changed = Counter(line.plain for line in file.lines) - Counter(line.plain for line in other.lines)
    return [line for line in file.lines if line.plain in changed]
