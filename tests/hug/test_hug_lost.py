"""Getting back what a command typed in a terminal dropped, by the very calls that repo.lost gives."""

import shlex

import pytest

from tests.hug.repos import Folder


async def restore(hug, row, path=None):
    action, *words = shlex.split(row["call"].replace("PATH", path or "PATH"))
    return await hug(action, **dict(word.split("=", 1) for word in words))


async def lost(hug):
    return (await hug("repo.lost"))["items"]


@pytest.mark.parametrize("packed", [False, True])
async def test_a_staged_file_comes_back_after_a_hard_reset_in_two_calls(hug, repo, packed):
    repo.write("work/plan.py", "import this\n\nprint(1)\n")
    repo.git("add", "-A")
    repo.git("reset", "--hard")
    if packed:
        repo.git("gc", "-q")
    [row] = await lost(hug)
    assert row["summary"] == "22 bytes: import this ⏎ print(1)"
    done = await restore(hug, row, "work/plan.py")
    assert repo.read("work/plan.py") == "import this\n\nprint(1)\n" and await lost(hug) == []
    await hug.undo(done)
    assert repo.status == []


async def test_a_snapshot_hides_nothing_that_was_lost_and_lends_its_names(hug, repo):
    repo.write("my notes.txt", "staged\n")
    repo.git("add", "-A")
    repo.write("a.txt", "committed\n")
    await hug("w.commit", paths=["a.txt"], message="fourth")
    await hug("h.reword", message="the fourth")
    repo.git("reset", "--hard", "HEAD~2")
    rows = await lost(hug)
    commit, file = sorted(rows, key=lambda row: row["kind"])
    assert commit["summary"] == "the fourth (and 1 before it); left by reset: moving to HEAD~2"
    await restore(hug, file)
    await restore(hug, commit)
    assert repo.read("my notes.txt") == "staged\n" and repo.git("branch", "--contains", commit["id"])


async def test_a_deleted_branch_comes_back_under_its_name(hug, repo):
    repo.git("switch", "-qc", "topic")
    tip = repo.commit("idea", {"idea.txt": "idea\n"})
    repo.git("switch", "-q", "main")
    assert await lost(hug) == []
    repo.git("branch", "-D", "topic")
    [row] = await lost(hug)
    await restore(hug, row)
    assert repo.git("rev-parse", "topic") == tip and repo.git("branch", "--show-current") == "main"


async def test_a_dropped_stash_is_applied_and_a_kept_one_is_not_lost(hug, repo):
    for name in ("kept", "dropped", "newest"):
        repo.write("a.txt", name)
        repo.write("loose.txt", name)
        repo.git("stash", "-um", name)
    repo.git("stash", "drop", "1")
    [row] = await lost(hug)
    assert (row["kind"], row["summary"]) == ("stash", "On main: dropped")
    await restore(hug, row)
    assert repo.read("a.txt") == repo.read("loose.txt") == "dropped"


async def test_files_staged_before_the_first_commit_are_found(hug, empty):
    empty.git("add", empty.write("first.txt", "only copy\n"))
    empty.git("rm", "-qf", "first.txt")
    [row] = await lost(hug)
    await restore(hug, row, "first.txt")
    assert empty.read("first.txt") == "only copy\n"


async def test_only_a_lost_blob_can_be_written_and_one_with_a_secret_keeps_its_hash_back(hug, repo):
    repo.commit("key", {"deploy.key": "sesame\n"})
    for blob in (repo.git("rev-parse", "HEAD:deploy.key"), "HEAD:deploy.key"):
        await hug.fails("w.get", "not_found", blob=blob, paths=["copy.txt"])
    repo.git("add", repo.write(".env", "DB_PASSWORD=hunter-q1\n"))
    blob = repo.git("rev-parse", ":.env")
    repo.git("reset", "--hard")
    [row] = await lost(hug)
    assert "hunter" not in str(row) and blob[:7] not in str(row)
    await hug.fails("w.get", "denied", blob=row["id"], paths=["deploy.key"])
    await hug.fails("w.get", "invalid_input", blob=row["id"], paths=["src"])
    await restore(hug, row, ".env")
    assert repo.read(".env") == "DB_PASSWORD=hunter-q1\n"


@pytest.mark.parametrize("ignored", [False, True])
async def test_a_protected_file_that_was_staged_by_mistake_is_neither_shown_nor_copied(hug, repo, ignored):
    repo.write("keys/vault.key", "correct-horse-battery\n")
    repo.git("add", "-A")
    blob = repo.git("rev-parse", ":keys/vault.key")
    repo.git("reset")
    if ignored:
        repo.write(".git/info/exclude", "keys/\n")
    assert await lost(hug) == []
    await hug.fails("w.get", "not_found", blob=blob, paths=["copy.txt"])


@pytest.mark.parametrize("child", ["a popped stash", "w.commit", "h.reword"])
async def test_a_commit_is_lost_although_something_was_made_on_it_and_taken_back(hug, repo, child):
    precious = repo.commit("precious", {"p": "p\n"})
    repo.write("a.txt", "edit\n")
    if child == "a popped stash":
        repo.git("stash")
        repo.git("stash", "pop")
    else:
        await hug.undo(await hug(child, message="x", **{"all": True} if child == "w.commit" else {}))
    repo.git("reset", "--hard", "HEAD~1")
    assert [row["id"] for row in await lost(hug) if row["kind"] == "commit"] == [precious]


async def test_what_another_work_tree_has_staged_is_not_lost(hug, repo, home):
    repo.git("worktree", "add", home / "other")
    other = Folder(home / "other")
    other.write("n", "live\n")
    other.git("add", "n")
    assert await lost(hug) == []


async def test_the_plan_names_a_tracked_file_that_a_lost_ones_folder_replaces(hug, repo):
    repo.write("x", "lost\n")
    repo.git("add", "x")
    repo.git("reset", "--hard")
    repo.write("b.txt", "edit\n")
    [row] = await lost(hug)
    plan = await hug("w.get", blob=row["id"], paths=["b.txt/x"], dry_run=True)
    assert "delete, as it is in the way: b.txt" in plan["effects"]
