import os
import random
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.hug.repos import Folder, Hug


async def test_an_undo_survives_a_restart_and_gc(make_gateway, hug, messy):
    before = messy.everything()
    done = await hug("h.rewind", target="2")
    messy.git("reflog", "expire", "--expire=now", "--all")
    messy.git("gc", "-q", "--prune=now")
    await Hug(make_gateway()).undo(done)
    assert messy.everything() == before
    messy.git("fsck", "--strict")


async def test_files_that_a_change_stopped_ignoring_are_not_deleted(hug, repo):
    repo.commit("ignore data", {".gitignore": "data/\n"})
    repo.write("data/precious")
    before = repo.everything()
    await hug.undo(await hug("h.rewind"))
    assert repo.everything() == before


async def test_an_uncommitted_file_that_is_ignored_keeps_a_later_edit(hug, repo):
    repo.git("add", "-f", repo.write("run.log"))
    repo.commit("track a log")
    await hug.undo(await hug("h.undo"))
    done = await hug("h.undo")
    repo.write("run.log", "later\n")
    await hug.undo(done)
    assert (repo.status, repo.read("run.log")) == ([" M run.log"], "later\n")


async def test_a_file_too_large_to_save_is_named_and_a_bystander_is_kept(hug, repo):
    os.truncate(repo.write("big.bin"), 51 * 2**20)
    await hug.undo(await hug("h.rewind"))
    assert (repo.path / "big.bin").stat().st_size == 51 * 2**20
    repo.write("small.txt")
    done = await hug("w.purge", all=True)
    assert "Not recoverable" in done["warnings"][0] and "big.bin" in done["warnings"][0]
    assert "big.bin" in (await hug.undo(done))["warnings"][0]
    assert repo.status == ["?? small.txt"]


async def test_line_ends_odd_names_and_index_flags_come_back(hug, repo):
    repo.commit("attributes", {".gitattributes": "* text=auto eol=lf\n"})
    repo.write("a.txt", "windows\r\n")
    repo.write("b.txt", "hidden edit\n")
    repo.git("update-index", "--assume-unchanged", "b.txt")
    repo.write(os.fsdecode(b"latin\xe9%41.txt"))
    repo.git("add", "-A")
    before = repo.everything()
    assert "latin\\xe9%41.txt" in await hug.text("repo.status")
    await hug.undo(await hug("h.rewind"))
    assert repo.everything() == before


async def test_a_sha256_repository(gateway, empty, home):
    repo = Folder.init(home / "new", "--object-format=sha256")
    repo.commit("first", {"a.txt": "one\n"})
    repo.write("a.txt", "two\n")
    before, hug = repo.everything(), Hug(gateway, cwd=str(repo.path))
    await hug.undo(await hug("w.wipe", all=True))
    await hug.undo(await hug("h.undo"))
    assert repo.everything() == before


async def test_snapshots_are_pruned_by_age_and_stay_out_of_logs(hug, gateway, repo):
    for weeks in range(1, 7):
        repo.git(
            "update-ref", f"refs/opsgate{'-/'[weeks % 2]}{int(time.time()) - weeks * 604800}-weeks{weeks}", "HEAD~"
        )
    done = await hug("h.rewind")
    *kept, ref = repo.git("for-each-ref", "--format=%(refname)", "refs/opsgate-*", "refs/opsgate").split()
    assert [name[-1] for name in kept] == ["4", "3", "2", "1"]
    assert (await hug("repo.log", all=True))["total"] == (await hug("analyze.activity"))["commits"] == 2
    repo.git("update-ref", "-d", ref)
    await gateway.fails("gateway.undo.apply", "not_found", id=done["undo"])


async def test_a_mirror_push_sends_no_snapshot(hug, messy, origin):
    untracked = messy.git("hash-object", "notes/todo.txt")
    await hug("tag.create", name="v1", message="annotated")
    await hug("tag.delete", name="v1")
    await hug("w.purge", all=True)
    messy.git("cat-file", "-e", untracked)
    messy.git("push", "-q", "--mirror", "origin")
    assert "opsgate" not in origin.git("for-each-ref")
    assert untracked not in origin.git("cat-file", "--batch-check", "--batch-all-objects")


async def test_changes_made_while_the_clock_is_far_ahead_prune_no_snapshot(hug, messy, monkeypatch):
    before = messy.everything()
    done = await hug("h.back")
    with monkeypatch.context() as patch:
        patch.setattr("opsgate_hug.undo.snapshot_refs.time", SimpleNamespace(time=lambda: time.time() + 400 * 86400))
        await hug.undo(await hug("h.back"))
    await hug.undo(done)
    assert messy.everything() == before


NAMES = ["a", "b c", "d/e", "d/f", "d", "a/x", "-g", "é", "h.log", "d/i.log", "*"]
CHANGES = [
    *((f"h.{move}", {"target": count}) for move in ("back", "undo", "rollback", "rewind") for count in ("1", "2")),
    *((f"w.{name}", {"all": True}) for name in ("discard", "wipe", "purge")),
    ("h.squash", {}),
    ("h.revert", {}),
    ("h.pick", {"target": "side"}),
    ("w.discard", {"all": True, "staged": True}),
    ("w.purge", {"all": True, "ignored": True, "untracked": True}),
    ("w.get", {"all": True, "target": "side"}),
    ("w.get", {"paths": ["."], "target": "HEAD~2"}),
    ("w.commit", {"all": True, "message": "all"}),
    ("w.commit", {"paths": ["."], "message": "again", "amend": True}),
    ("w.wip", {"message": "park"}),
    ("branch.merge", {"target": "side"}),
    ("branch.rebase", {"target": "side"}),
    ("branch.rebase", {"target": "HEAD~", "onto": "side"}),
    ("branch.merge", {"target": "side", "squash": True}),
    ("w.zap", {"all": True}),
    ("w.untrack", {"all": True}),
    ("w.commit", {"all": True, "fixup": "HEAD~2"}),
    ("h.reword", {"target": "HEAD~", "message": "better"}),
    ("h.move", {"branch": "side"}),
    ("stash.push", {}),
    ("stash.push", {"untracked": True}),
    ("stash.push", {"paths": ["d"], "untracked": True}),
]


def scramble(repo, dice, edits):
    for _ in range(edits):
        name = dice.choice(NAMES)
        path = repo.path / name
        for place in {path, path.parent} - {repo.path}:
            if place.is_symlink() or place.is_file():
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        kind = dice.choice(["file", "file", "file", "link", "gone"])
        if kind == "file":
            content = dice.choice([b"", b"one\n", b"two\r\n", dice.randbytes(4)])
            repo.write(name, content, dice.choice([0o644, 0o755, 0o600]))
        elif kind == "link":
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(dice.choice(["b c", "nowhere"]))
        if command := dice.choice([None, None, "add -f", "add -f", "add -N", "rm --cached -f"]):
            repo.git("--literal-pathspecs", *command.split(), "--", name, check=False)


LONG_SEEDS = [pytest.param(seed, marks=pytest.mark.long) for seed in range(3, int(os.environ.get("HUG_SEEDS", "8")))]


def random_history(repo, dice):
    repo.commit("root", {".gitignore": "*.log\n"})
    for branch, commits in (("side", 1), ("main", 3)):
        repo.git("switch", "-qC", branch, "main")
        for number in range(commits):
            scramble(repo, dice, 4)
            repo.commit(f"{branch} {number}")
    scramble(repo, dice, dice.choice([0, 3, 8, 8]))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", [0, 1, 2, *LONG_SEEDS])
async def test_random_changes_to_random_states_are_undone_exactly(hug, empty, seed):
    dice, repo = random.Random(seed), empty
    random_history(repo, dice)
    before, undone = repo.everything(), 0
    for action, arguments in dice.sample(CHANGES, len(CHANGES)):
        reply = await hug.harness.approved(f"hug.{action}", **hug.fixed, **arguments)
        assert "Unexpected" not in reply.text
        if "undo" in reply.data:
            await hug.undo(reply.data)
            undone += 1
        assert repo.everything() == before, (action, arguments, reply.text)
        if undone == 4:
            break
    assert undone == 4


@pytest.mark.parametrize("seed", [0, *LONG_SEEDS])
async def test_an_undo_over_any_later_work_asks_before_it_loses_some_and_can_be_undone(hug, gateway, empty, seed):
    dice, repo = random.Random(f"later {seed}"), empty
    random_history(repo, dice)
    for action, arguments in dice.sample(CHANGES, len(CHANGES)):
        if undo := (await gateway.approved(f"hug.{action}", **hug.fixed, **arguments)).data.get("undo"):
            break
    after = repo.files()
    scramble(repo, dice, 3)
    for command in dice.choice([[], [], ["commit -qm later"], ["switch -qc later"], ["switch -q side"]]):
        repo.git(*command.split(), check=False)
    later, edited = repo.everything(), {line[3:] for line in repo.status if line[1] != " "}
    reply = await gateway.call("gateway.undo.apply", id=undo)
    if reply.question:
        undone = await gateway.ok("gateway.undo.apply", id=undo)
    else:
        undone, files = reply.data, repo.files()
        for name, (_, content) in later["files"].items():
            if name in edited and content not in after.get(name, ()):
                assert content in files[name][1], (action, name)
    assert undone["outcome"] in ("done", "unchanged"), reply.text
    if "undo" in undone:
        await hug.undo(undone)
    assert repo.everything() == later, (action, arguments, undone)


@pytest.mark.parametrize(("place", "tracked"), [("lib", False), ("lib", True), ("lib/inner", True)])
async def test_a_file_never_replaces_another_repository(hug, gateway, repo, place, tracked):
    with_file = repo.commit("a file", {"lib": "text\n"})
    done = await hug("h.rewind")
    inner = Folder.init(repo.path / place)
    inner.commit("only here", {"precious": "work\n"})
    if tracked:
        repo.commit("a submodule")
    for action, arguments in [
        ("h.rewind", {"target": with_file}),
        ("h.pick", {"target": with_file}),
        ("branch.switch", {"name": with_file, "detach": True}),
        ("branch.merge", {"target": with_file}),
        ("branch.rebase", {"target": with_file}),
    ]:
        assert "repository is in the way" in await hug.fails(action, "failed", **arguments)
    await hug.text("w.get", target=with_file, all=True)
    await gateway.fails("gateway.undo.apply", "failed", id=done["undo"])
    assert inner.subjects == ["only here"]


async def test_a_submodule_that_stays_one_does_not_block_a_change(hug, repo):
    inner = Folder.init(repo.path / "lib")
    inner.commit("one")
    repo.commit("add it")
    for branch in ("side", "main"):
        repo.git("switch", "-qC", branch, "main")
        inner.git("switch", "-q", "--orphan", f"for-{branch}")
        inner.commit(branch)
        repo.commit(f"move it on {branch}")
    await hug.fails("branch.merge", "failed", target="side")
    await hug("w.resolve", all=True, side="theirs")
    await hug("branch.abort")
    await hug.undo(await hug("h.revert"))
    await hug("branch.switch", name="HEAD~2", detach=True)
    await hug("branch.switch", name="side")
    await hug.undo(await hug("w.wip", message="park"))
    assert inner.subjects == ["main"]


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
async def test_edits_that_status_does_not_see_are_kept(hug, repo, flag):
    repo.git("update-index", flag, "a.txt")
    repo.write("a.txt", "local settings\n")
    before = repo.everything()
    await hug.undo(await hug("h.undo"))
    assert repo.everything() == before
    done = await hug("h.undo")
    repo.write("a.txt", "later settings\n")
    await hug.undo(done)
    assert (repo.subjects[0], repo.read("a.txt")) == ("third", "later settings\n")


async def test_a_sparse_checkout_stays_sparse(hug, repo):
    repo.git("sparse-checkout", "init", "--cone")
    before = repo.everything()
    await hug.undo(await hug("h.undo", target="2"))
    assert repo.everything() == before


async def test_an_undo_says_that_its_commit_has_been_pushed_since(hug, gateway, messy, origin):
    done = await hug("w.commit", message="shared")
    await hug("remote.push")
    planned = await gateway.ok("gateway.undo.apply", id=done["undo"], dry_run=True)
    assert f"take off main: {messy.head[:10]} shared (pushed)" in planned["effects"]
