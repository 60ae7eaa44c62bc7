import asyncio
import math
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate_hug.git.history import LogParser


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat(timespec="seconds")


@pytest.fixture
def team(empty):
    empty.commit("one", {"api": "1\nx\n", "test": "1\n", "docs": "1\n"}, author="Ada", date=days_ago(400))
    empty.commit("two", {"api": "2\nx\n", "test": "2\n"}, author="Ada", date=days_ago(200))
    empty.commit("three", {"api": "3\nx\n"}, author="Bo", date=days_ago(20))
    empty.commit("four", {"docs": "2\n"}, author="Bo", date=days_ago(10))
    return empty


def columns(page, *names):
    return [tuple(row[name] for name in names) for row in page["items"]]


async def test_co_changes_divides_by_the_file_that_changes_less(hug, team):
    found = await hug("analyze.co_changes", file="api")
    assert columns(found, "other", "score", "strength") == [("test", 1.0, "strong"), ("docs", 0.5, "moderate")]
    assert columns(await hug("analyze.co_changes", threshold=0.6), "file", "other") == [("api", "test")]
    assert (await hug("analyze.co_changes", file="api", commits=2))["items"] == []
    assert columns(await hug("analyze.co_changes", file="api", since="300d"), "other", "shared") == [("test", 1)]


async def test_expert_weighs_commits_by_age_through_renames(hug, team):
    team.git("mv", "api", "core")
    team.commit("move", author="Bo", date=days_ago(5))
    ada, bo = math.exp(-400 / 180) + math.exp(-200 / 180), math.exp(-20 / 180) + math.exp(-5 / 180)
    assert columns(await hug("analyze.expert", file="core"), "author", "share", "role", "stale") == [
        ("Bo <bo@example.com>", round(bo / (ada + bo), 3), "primary", False),
        ("Ada <ada@example.com>", round(ada / (ada + bo), 3), "historical", True),
    ]
    assert columns(await hug("analyze.expert", author="ada"), "file", "commits")[:2] == [("api", 2), ("test", 2)]
    await hug.fails("analyze.expert", "not_found", file="nope")
    await hug.fails("analyze.expert", "not_found", author="nobody")


async def test_activity_uses_each_authors_own_clock(hug, empty):
    assert (await hug("analyze.activity"))["commits"] == 0
    empty.commit("late", date="2024-03-02T23:30:00-03:30", author="Ada")  # a Saturday there
    empty.commit("work", date="2024-03-04T09:00:00+09:00")
    empty.commit("more", date="2024-03-04T09:59:00+09:00")
    found = await hug("analyze.activity", by_author=True)
    assert (found["peak_day"], found["peak_hour"], found["by_hour"][23], found["by_day"]["Sat"]) == ("Mon", 9, 1, 1)
    assert found["flags"] == ["33% at night", "33% on weekends"]
    assert [author["commits"] for author in found["authors"]] == [2, 1]
    assert "days Mon:2 Sat:1" in await hug.text("analyze.activity", by_day=True)


async def test_deps_finds_commits_that_share_files(hug, team):
    assert columns(await hug("analyze.deps", commit="HEAD~2"), "subject", "shared") == [("one", 2)]
    assert columns(await hug("analyze.deps", all=True), "subject", "shared") == [("one", 2)]
    deep = await hug("analyze.deps", threshold=1, depth=2)
    assert columns(deep, "subject", "depth") == [("one", 1), ("two", 2), ("three", 2)]


async def test_stats(hug, team):
    whole = await hug("analyze.stats")
    assert (whole["commits"], whole["authors"]) == (4, 2)
    assert (await hug("analyze.stats", until="100 days ago"))["commits"] == 2
    ada = await hug("analyze.stats", author="ADA")
    assert (ada["added"], ada["deleted"], ada["net"], ada["files"]) == (6, 2, 4, 3)
    team.git("switch", "-qc", "topic")
    team.git("mv", "api", "core")
    team.commit("header", {"core": "#\n3\nx\n"})
    file = await hug("analyze.stats", file="core")
    assert (file["commits"], file["hot_lines"]) == (4, [{"start": 2, "end": 2, "changes": 3}])
    [branch] = (await hug("analyze.stats", all=True))["items"]
    assert (branch["ahead"], branch["behind"], branch["merged"], branch["added"]) == (1, 0, False, 1)


async def test_a_cached_analysis_is_never_stale(hug, team, home):
    shallow = team.clone(home / "shallow", "--depth=1")

    async def totals():
        found = await hug("analyze.stats", cwd=str(shallow.path))
        return found["commits"], found["authors"]

    assert await totals() == await totals() == (1, 1)
    shallow.git("fetch", "-q", "--unshallow")
    assert await totals() == (4, 2)
    shallow.write(".mailmap", "Ada <ada@example.com> <bo@example.com>\n")
    assert await totals() == (4, 1)
    shallow.commit("new")
    assert await totals() == (5, 2)


async def test_one_files_text_history_blame_and_contributors(hug, team):
    assert (await hug("file.read", file="api", revision="HEAD~2"))["content"] == "2\nx\n"
    assert columns(await hug("file.history", file="docs"), "subject") == [("four",), ("one",)]
    assert columns(await hug("file.blame", file="api"), "line", "author", "content") == [
        (1, "Bo", "3"),
        (2, "Ada", "x"),
    ]
    assert (await hug.text("file.blame", file="api", line=2)).endswith("Ada\n2| x")
    assert columns(await hug("file.contributors", file="api"), "author", "commits") == [("Ada", 2), ("Bo", 1)]
    team.commit("binary", {"img/x.png": b"\x89\0"})
    assert "binary" in await hug.fails("file.read", "invalid_input", file="img/x.png")
    assert "folder" in await hug.fails("file.blame", "invalid_input", file="img")
    for action in ("read", "history", "blame", "contributors"):
        await hug.fails(f"file.{action}", "not_found", file="nope")


NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=6)


@settings(max_examples=60)
@given(st.lists(st.lists(NAMES, max_size=3), max_size=5), st.integers(1, 40))
def test_history_is_parsed_the_same_wherever_its_chunks_end(commits, size):
    lists = ["\n" + "".join(f"{name}\0" for name in files) if files else "" for files in commits]
    data = "".join(f"\0/{n} 5 +0100 A B <a@b>\0{names}" for n, names in enumerate(lists)).encode()

    async def parse():
        parser = LogParser("files")
        for start in range(0, len(data), size):
            await parser.feed(data[start : start + size])
        return parser.finish()

    assert [(list(c.files), c.author) for c in asyncio.run(parse())] == [(files, "A B <a@b>") for files in commits]
