"""Parking work, by hand and by git's autostash."""

import shutil

import pytest

from tests.hug.repos import Hug


@pytest.fixture
def behind(repo):
    """On a branch that main has moved on from."""
    repo.git("switch", "-qc", "topic", "HEAD~")
    repo.commit("mine", {"m.txt": "mine\n"})
    return repo


async def test_work_is_parked_past_a_failing_hook_and_taken_back_after_a_rebase(hug, behind):
    behind.hook("pre-commit", "exit 1")
    behind.write("b.txt", "half done\n")
    behind.write("new.txt")
    assert "stash.push" in await hug.fails("w.wip", "failed", message="park")
    for action, arguments in [("stash.push", {"untracked": True}), ("branch.rebase", {"target": "main"})]:
        assert (await hug.call(action, **arguments)).data["outcome"] == "done"
        assert behind.status == []
    assert (await hug.call("stash.pop")).data["outcome"] == "done"
    assert behind.subjects[:2] == ["mine", "third"] and behind.status == [" M b.txt", "?? new.txt"]
    assert not behind.git("stash", "list")


async def test_a_stash_takes_what_plain_git_refuses_or_loses_and_leaves_protected_files(hug, messy):
    messy.git("rm", "-q", "src/c.txt")
    messy.git("update-index", "--assume-unchanged", "a.txt")
    messy.write("a.txt", "hidden edit\n")
    messy.write("deploy.key", "sesame\n")
    before = messy.everything()
    done = await hug("stash.push", untracked=True, message="all")
    assert (done["name"], done["subject"]) == ("stash@{0}", "On main: all") and "deploy.key" in done["warnings"][0]
    assert messy.status == ["?? deploy.key"] and messy.read("a.txt") == "hidden edit\n"
    await hug.undo(done)
    assert messy.everything() == before


async def test_untracked_files_stay_with_a_warning_unless_named(hug, messy):
    assert "link, notes/todo.txt" in (await hug("stash.push"))["warnings"][0]
    assert (await hug("stash.push"))["outcome"] == "unchanged"
    await hug("stash.push", paths=["link"])
    assert messy.status == ["?? notes/todo.txt"]


async def test_a_dropped_stash_comes_back_after_gc_and_later_stashes_stay(hug, repo, make_gateway):
    for name in ("older", "newer"):
        repo.write("a.txt", name)
        repo.git("stash", "-m", name)
    assert "lose its change to a.txt" in (await hug.call("stash.drop", name="1")).question.text
    done = await hug("stash.drop", name="1")
    repo.git("stash", "drop")
    repo.write("a.txt", "later")
    repo.git("stash", "-m", "later")
    repo.git("reflog", "expire", "--expire-unreachable=now", "HEAD")
    repo.git("gc", "-q", "--prune=now")
    undone = await Hug(make_gateway()).undo(done)
    assert repo.git("stash", "list", "--format=%gs") == "On main: older\nOn main: later"
    assert repo.git("show", "stash:a.txt") == "older"
    await hug.undo(undone)
    assert repo.git("stash", "list", "--format=%gs") == "On main: later"


async def test_the_undo_of_a_push_drops_only_its_own_stash(hug, repo):
    repo.write("a.txt", "mine\n")
    done = await hug("stash.push")
    repo.write("b.txt", "later\n")
    repo.git("stash", "-m", "later")
    await hug.undo(done)
    assert repo.status == [" M a.txt"] and repo.git("stash", "list", "--format=%gs") == "On main: later"


async def test_a_stash_that_conflicts_is_kept(hug, repo):
    repo.write("a.txt", "stashed\n")
    repo.git("stash")
    repo.commit("clash", {"a.txt": "clash\n"})
    assert "conflicts in a.txt" in await hug.fails("stash.pop", "failed")
    assert repo.git("stash", "list")


async def test_an_autostash_that_conflicts_is_reported_and_undone(hug, behind):
    behind.git("config", "rebase.autoStash", "true")
    behind.write("a.txt", "clash\n")
    before = behind.everything()
    done = await hug("branch.rebase", target="main")
    assert "conflicts in a.txt" in done["notes"][0] and behind.git("stash", "list")
    await hug.undo(done)
    assert behind.everything() == before


@pytest.mark.parametrize("action", ["branch.continue", "branch.abort"])
@pytest.mark.parametrize("command", ["rebase", "merge"])
async def test_edits_come_back_as_planned_when_a_stopped_operation_ends(hug, behind, command, action):
    behind.git("config", f"{command}.autoStash", "true")
    behind.commit("clash", {"a.txt": "clash\n"})
    behind.write("b.txt", "parked\n")
    await hug.fails(f"branch.{command}", "failed", target="main")
    await hug("w.resolve", all=True, side="theirs")
    stopped = behind.everything()
    done = await hug(action)
    assert "put back the edits that it stashed: b.txt" in done["effects"] and behind.status == [" M b.txt"]
    await hug.undo(done)
    assert behind.everything() == stopped
    behind.git("gc", "-q", "--prune=now")
    await hug(action)
    assert behind.read("b.txt") == "parked\n"


async def test_an_autostash_asks_before_git_resets_an_assume_unchanged_file(hug, behind):
    behind.git("config", "rebase.autoStash", "true")
    behind.git("update-index", "--assume-unchanged", "m.txt")
    behind.write("m.txt", "hidden edit\n")
    behind.write("b.txt", "edit\n")
    assert "assume-unchanged m.txt" in (await hug.call("branch.rebase", target="main")).question.text


async def test_a_stash_comes_back_after_a_drop_that_was_cut_short(hug, repo):
    repo.write("a.txt", "only copy\n")
    repo.git("stash", "-m", "aside")
    commit, done = repo.git("rev-parse", "stash"), await hug("stash.drop")
    repo.git("update-ref", "refs/stash", commit)
    await hug.undo(done)
    assert repo.git("stash", "list", "--format=%gs") == "On main: aside"


@pytest.mark.parametrize("name", ["b.txt/x", "src"])
@pytest.mark.parametrize(("action", "arguments"), [("stash.push", {}), ("branch.rebase", {"target": "main"})])
async def test_an_untracked_file_in_a_tracked_ones_place_stops_a_stash(hug, behind, name, action, arguments):
    behind.git("config", "rebase.autoStash", "true")
    (behind.path / "b.txt").unlink()
    shutil.rmtree(behind.path / "src")
    behind.write(name, "mine\n")
    before = behind.everything()
    assert f"place: {name}." in await hug.fails(action, "failed", **arguments)
    assert behind.everything() == before


async def test_a_stash_of_some_files_holds_nothing_else_that_is_staged(hug, messy):
    messy.write("id_rsa", "key\n")
    messy.git("add", "id_rsa")
    before = messy.everything()
    done = await hug("stash.push", paths=["b.txt"])
    assert messy.git("stash", "show", "--name-only") == messy.git("diff", "--name-only", "HEAD", "stash^2") == "b.txt"
    assert messy.status == [line for line in before["status"] if line != "MM b.txt"]
    await hug.undo(done)
    assert messy.everything() == before


@pytest.mark.parametrize("name", ["n", "b.txt"])
async def test_an_edit_that_only_the_index_has_is_stashed(hug, repo, name):
    repo.write(name, "staged\n")
    repo.git("add", name)
    (repo.path / "n").unlink(missing_ok=True)
    repo.write("b.txt", "bee\n")
    repo.write("a.txt", "edit\n")
    await hug("stash.push", paths=[name])
    assert repo.status == [" M a.txt"] and repo.git("show", f"stash^2:{name}") == "staged"


async def test_a_file_that_is_being_untracked_stays_so_through_a_stash(hug, repo):
    await hug("w.untrack", paths=["b.txt"])
    repo.write("new.txt")
    before = repo.everything()
    assert "left here: b.txt" in (await hug("stash.push", untracked=True))["warnings"][0]
    await hug("stash.pop")
    assert repo.everything() == before


async def test_going_back_from_a_conflicted_pop_keeps_or_asks_about_what_was_staged(hug, repo):
    repo.write("a.txt", "stashed\n")
    await hug("stash.push")
    repo.commit("c", {"a.txt": "committed\n"})
    repo.write("b.txt", "mine\n")
    repo.git("add", "b.txt")
    before = repo.everything()
    popped = await hug.call("stash.pop")
    assert "may have some: b.txt" in (await hug.call("branch.abort")).question.text
    await hug.undo(popped.data)
    assert repo.everything() == before
