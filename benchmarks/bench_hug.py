"""hug against the git commands that it reads, and against mcp-server-git where that is installed."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.harness import Bench, Ratio, call, in_turns, peak_megabytes, run
from opsgate_hug.git.history import log_arguments

FILES = 10_000
COMMITS = 50_000
ANALYSES = [
    ("co_changes", {"commits": COMMITS}, "files"),
    ("deps", {}, "files"),
    ("expert", {"author": "Author 7"}, "files"),
    ("activity", {}, "none"),
    ("stats", {}, "none"),
]


async def build(folder: Path, commits: list[list[str]]) -> Path:
    """A repository in which each commit changes the files given."""
    steps = []
    for number, files in enumerate(commits):
        person = f"Author {number % 40} <a{number % 40}@example.com> {1_500_000_000 + number * 3000} +0100"
        steps.append(f"commit refs/heads/main\ncommitter {person}\ndata <<.\nChange {number}\n.\n")
        steps += [f"M 644 inline {name}\ndata <<.\n{name} {number}\n.\n" for name in files]
    await run("git", "init", "-q", "-b", "main", folder)
    (folder / ".git/import").write_text("".join(steps))
    await run("sh", "-c", "git fast-import --quiet <.git/import && git reset -q --hard", cwd=folder)
    return folder


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    wide = await build(bench.folder / "wide", [[f"d{n % 100}/f{n}" for n in range(FILES)], *[["d0/f0"]] * 20])
    for number in range(10):
        (wide / f"d{number}/f{number}").write_text("edited\n")
    dice = Random(0)
    names = [f"d{n % 20}/f{n}" for n in range(400)]
    deep = await build(bench.folder / "deep", [dice.sample(names, 3) for _ in range(COMMITS)])
    # Git reads again every file that is as new as the index, until the index is written in a later second.
    await asyncio.sleep(1)
    await run("git", "status", cwd=wide)

    async with bench.gateway() as client:
        status = partial(call, client, "hug.repo.status", cwd=str(wide))
        ours, theirs = await in_turns(status, partial(run, "git", "status", cwd=wide), rounds=41)
        yield Ratio(f"hug repo.status, {FILES:,} files", "git status", ours, theirs, 1.25)
        if rival := shutil.which("mcp-server-git"):
            async with bench.client([rival]) as (other, _):
                for name, work in (("status", status), ("log", partial(call, client, "hug.repo.log", cwd=str(wide)))):
                    ours, theirs = await in_turns(
                        work, partial(other.call_tool, f"git_{name}", {"repo_path": str(wide)})
                    )
                    yield Ratio(f"hug repo.{name}", f"mcp-server-git git_{name}", ours, theirs, None)

    for name, arguments, detail in ANALYSES:
        async with bench.client(bench.serve_command()) as (client, pid):
            await call(client, "hug.repo.log", cwd=str(deep))
            analyze = partial(call, client, f"hug.analyze.{name}", cwd=str(deep), **arguments)
            # Unbuffered, as git is by default on a pipe, the rival would be slower than the command that hug runs.
            log = partial(run, "env", "GIT_FLUSH=0", "git", *log_arguments(detail), cwd=deep)
            [theirs] = await in_turns(log, rounds=1)
            memory, start = peak_megabytes(pid), time.perf_counter()
            await analyze()
            first = (time.perf_counter() - start) * 1000
            [repeat] = await in_turns(analyze, rounds=5)
            title = f"hug analyze.{name}, {COMMITS:,} commits"
            yield Ratio(title, "the git log that it reads", first, theirs, 1.5)
            yield Ratio(f"{title}: added memory", "budget", peak_megabytes(pid) - memory, 100, 1, "MB")
            yield Ratio(f"{title}: again", "the first time", repeat, first, 0.1)
