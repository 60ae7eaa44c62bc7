"""Getting back what a command typed in a terminal dropped, by the very calls that repo.lost gives."""

import shlex

import pytest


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
