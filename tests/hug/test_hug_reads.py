import os

import pytest

from tests.hug.repos import Folder


def subjects(page):
    return [row["subject"] for row in page["items"]]


async def test_status_gives_whole_real_paths(hug, repo):
    repo.commit("more", {"my notes.txt": "a\n", "src/old/x.py": "print(1)\n"})
    repo.write("my notes.txt", "b\n")
    repo.write("résumé.txt")
    repo.git("mv", "src/old", "src/new")
    rows = {row["path"]: row for row in (await hug("repo.status"))["items"]}
    assert set(rows) == {"my notes.txt", "résumé.txt", "src/new/x.py"}
    assert rows["src/new/x.py"]["old_path"] == "src/old/x.py"
    assert "staged renamed: src/old/x.py -> src/new/x.py" in await hug.text("repo.status")
    assert "+b" in (await hug("repo.diff", file="my notes.txt"))["content"]
    assert (await hug("repo.diff", staged=True))["files"][0]["old_path"] == "src/old/x.py"


async def test_status_counts_and_names_the_upstream(hug, messy, origin):
    messy.git("commit", "-q", "--allow-empty", "--only", "-m", "local")
    status = await hug("repo.status", format="long")
    assert (status["upstream"], status["ahead"], status["behind"], status["items"]) == ("origin/main", 1, 0, [])
    assert (status["staged"], status["unstaged"], status["untracked"], status["clean"]) == (2, 2, 2, False)


async def test_reads_leave_the_index_alone_and_skip_files_that_were_only_touched(hug, repo):
    os.utime(repo.path / "a.txt", (1, 1))
    before = (repo.path / ".git/index").read_bytes()
    assert (await hug("repo.status"))["clean"]
    assert (await hug("repo.diff"))["files"] == []
    assert (repo.path / ".git/index").read_bytes() == before


async def test_log_filters_and_pages(hug, repo):
    repo.git("mv", "a.txt", "z.txt")
    repo.commit("Move [a]", author="Other")
    page = await hug("repo.log", count=2)
    assert (subjects(page), page["total"], page["next_offset"]) == (["Move [a]", "third"], 4, 2)
    assert subjects(await hug("repo.log", offset=2)) == ["second", "first"]
    assert subjects(await hug("repo.log", search="move [A]")) == ["Move [a]"]
    assert subjects(await hug("repo.log", author="other")) == ["Move [a]"]
    assert len((await hug("repo.log", file="z.txt"))["items"]) == 4
    assert subjects(await hug("repo.log", file="src")) == ["second"]
    assert subjects(await hug("repo.log", revision="HEAD~2..")) == ["Move [a]", "third"]
    assert (
        await hug.text("repo.log", oneline=True, revision="HEAD~3") == f"{repo.git('rev-parse', 'HEAD~3')[:10]} first"
    )


async def test_count_may_exceed_the_default_limit(hug, empty):
    for number in range(12):
        empty.git("commit", "-q", "--allow-empty", "-m", number)
    assert [len((await hug("repo.log", **given))["items"]) for given in ({}, {"count": 11})] == [10, 11]


async def test_log_reads_times_and_refuses_nonsense(hug, empty):
    empty.commit("old", date="2020-05-05T00:00:30")
    empty.commit("new")
    assert subjects(await hug("repo.log", since="3d")) == ["new"]
    assert subjects(await hug("repo.log", since="2020-05-05", until="2020-05-05")) == ["old"]
    assert subjects(await hug("repo.log", until="2021-01-01T10:00:00Z")) == ["old"]
    assert "not a time" in await hug.fails("repo.log", "invalid_input", since="whenever")


async def test_search_finds_messages_and_code(hug, repo):
    assert subjects(await hug("repo.search", query="SEC")) == ["second"]
    found = await hug("repo.search", query="two", mode="code")
    assert [(row["subject"], row["files"]) for row in found["items"]] == [("third", ["a.txt"]), ("second", ["a.txt"])]
    assert subjects(await hug("repo.search", query="^(sea|bee)$", mode="regex")) == ["second", "first"]


async def test_reflog_finds_a_lost_commit(hug, repo):
    lost = repo.head
    repo.git("reset", "-q", "--hard", "HEAD~")
    row = (await hug("repo.reflog"))["items"][1]
    assert (row["ref"], row["id"], row["action"]) == ("HEAD@{1}", lost, "commit: third")


async def test_diff_has_hugs_meanings(hug, messy):
    both = (await hug("repo.diff"))["content"]
    assert "+staged, then edited" in both and "+added" in both
    assert "then edited" not in (await hug("repo.diff", staged=True))["content"]
    assert "-one" in (await hug("repo.diff", commit1="HEAD~2"))["content"]
    stat = await hug("repo.diff", commit1="HEAD~2", commit2="HEAD", stat=True)
    assert (stat["files_changed"], stat["added"], stat["deleted"]) == (2, 2, 1) and "@@" not in stat["content"]


async def test_a_large_diff_starts_with_a_summary_and_pages_to_every_hunk(hug, repo):
    repo.commit("big", {f"f{n}.txt": f"line of file {n}\n" * 30 for n in range(80)} | {"image.bin": b"\0\1"})
    page = await hug("repo.show")
    assert "81 files, +2400 -0" in page["content"] and "added image.bin binary" in page["content"]
    whole = page["content"]
    while page["next_offset"]:
        page = await hug("repo.show", offset=page["next_offset"])
        whole += page["content"]
    assert all(whole.count(f"+line of file {n}\n") == 30 for n in range(80))


async def test_show_takes_a_root_commit_and_a_tag(hug, repo):
    repo.git("tag", "-a", "-m", "note", "v1", "HEAD~2")
    shown = await hug("repo.show", commit="v1")
    assert (shown["commit"]["subject"], shown["parents"], shown["files_changed"]) == ("first", [], 3)


async def test_h_files_and_steps(hug, repo, origin):
    assert [row["path"] for row in (await hug("h.files", count=2))["files"]] == ["a.txt", "src/c.txt"]
    assert (await hug("h.files", count=50))["files_changed"] == 4
    assert "+three" in (await hug("h.files", commit="HEAD~", show_patch=True))["content"]
    assert (await hug("h.files", upstream=True))["files"] == []
    assert await hug.text("h.steps", file="b.txt", raw=True) == "2"
    assert (await hug("h.steps", file="a.txt"))["steps"] == 0
    repo.write("loose.txt")
    assert "untracked" in await hug.fails("h.steps", "not_found", file="loose.txt")


async def test_branch_list_lists_refs(hug, repo, origin):
    repo.git("branch", "old", "HEAD~")
    repo.commit("local")
    rows = (await hug("branch.list", all=True, verbose=True))["items"]
    assert [(row["name"], row["current"], row["ahead"]) for row in rows] == [
        ("main", True, 1),
        ("old", False, None),
        ("origin/main", False, None),
    ]
    assert [row["name"] for row in (await hug("branch.list", contains="HEAD"))["items"]] == ["main"]
    assert (await hug("branch.list", merged=False))["items"] == []


@pytest.mark.parametrize("name", ["commit1", "commit2"])
async def test_a_revision_is_never_an_option(hug, repo, name):
    await hug.fails("repo.diff", "invalid_input", **{"commit1": "HEAD", name: "--output=stolen"})
    assert not (repo.path / "stolen").exists()


@pytest.mark.parametrize("revision", ["nope", "HEAD:a.txt", "^HEAD", "HEAD~..HEAD", "@{upstream}", "HEAD^{tree}"])
async def test_only_a_commit_is_a_commit(hug, repo, revision):
    assert "no commit" in await hug.fails("repo.show", "not_found", commit=revision)


async def test_bare_shallow_and_detached_repositories(hug, repo, origin, home):
    assert subjects(await hug("repo.log", cwd=str(origin.path), count=1)) == ["third"]
    assert "bare" in await hug.fails("repo.status", "invalid_input", cwd=str(origin.path))
    shallow = repo.clone(home / "shallow", "--depth=1")
    assert "shallow" in await hug.fails("repo.show", "not_found", cwd=str(shallow.path), commit="HEAD~")
    await hug.fails("h.back", "not_found", cwd=str(shallow.path))
    repo.git("switch", "-q", "--detach")
    assert "detached HEAD" in await hug.text("repo.status")


async def test_paths_under_a_deeper_cwd(hug, repo):
    src = str(repo.path / "src")
    for name in ("c.txt", "./c.txt", "src/c.txt", f"{src}/c.txt", "~/app/src/c.txt"):
        assert (await hug("h.steps", cwd=src, file=name))["file"] == "src/c.txt"
    repo.write("src/a.txt")
    await hug.fails("h.steps", "ambiguous", cwd=src, file="a.txt")
    assert (await hug("h.steps", cwd=src, file="../a.txt"))["file"] == "a.txt"


async def test_a_repository_made_later_inside_a_known_one_is_noticed(hug, repo):
    src = repo.path / "src"
    assert (await hug("repo.status", cwd=str(src)))["root"] == str(repo.path)
    Folder(src).git("init", "-q")
    assert (await hug("repo.status", cwd=str(src)))["root"] == str(src)
