import re

import pytest

from tests.hug.repos import Folder


@pytest.mark.parametrize("paths", [["."], ["./a.txt", "b.txt"]])
async def test_stage_takes_new_and_deleted_files(hug, empty, paths):
    empty.commit("first", {"b.txt": "bee\n"})
    empty.write("a.txt")
    (empty.path / "b.txt").unlink()
    await hug("w.stage", paths=paths)
    assert (empty.status, empty.git("ls-files")) == (["A  a.txt", "D  b.txt"], "a.txt")


async def test_nothing_staged_makes_no_commit(hug, repo):
    head = repo.head
    repo.write("a.txt", "edited\n")
    assert "Nothing is staged" in await hug.fails("w.commit", "failed", message="try")
    assert repo.head == head


async def test_hooks_and_signing_are_never_skipped(hug, messy, home):
    before = messy.everything()
    messy.hook("pre-commit", "echo lint failed; exit 1")
    assert "lint failed" in await hug.fails("w.commit", "failed", message="try", all=True)
    assert messy.everything() == before
    messy.hook("pre-commit", "exit 0")
    messy.git("config", "commit.gpgsign", "true")
    messy.git(
        "config", "gpg.program", Folder(home).write("signer", "#!/bin/sh\necho card missing >&2; exit 2\n", 0o755)
    )
    assert "failed to sign" in await hug.fails("w.commit", "failed", message="try")
    assert messy.everything() == before


async def test_a_new_repository_works_and_a_plain_folder_is_refused(hug, empty, home):
    assert (await hug("repo.status"))["branch"] == "main"
    assert (await hug("repo.log"))["items"] == []
    empty.write("a.txt")
    await hug("w.stage", paths=["a.txt"])
    assert empty.status == ["A  a.txt"]
    await hug("w.unstage", paths=["a.txt"])
    assert empty.status == ["?? a.txt"]
    assert "not a repository" in await hug.fails("repo.log", "not_found", cwd=str(home))
    before = empty.everything()
    await hug.undo(await hug("w.commit", message="first", all=True))
    assert empty.everything() == before


async def test_commit_takes_only_its_paths_and_the_users_identity(hug, messy):
    before = messy.everything()
    done = await hug("w.commit", message="# 007\n\n--amend", paths=["notes"])
    assert messy.git("show", "--name-only", "--format=%an|%B").split() == [
        "Tester|#",
        "007",
        "--amend",
        "notes/todo.txt",
    ]
    assert "A  new.txt" in messy.status and done["commit"] == messy.head
    await hug.undo(done)
    assert messy.everything() == before


async def test_amend_warns_when_pushed_and_keeps_the_message(hug, repo, origin):
    assert (await hug("w.commit", amend=True))["outcome"] == "unchanged"
    repo.write("b.txt", "more\n")
    done = await hug("w.commit", amend=True, all=True)
    assert "Already pushed" in done["warnings"][0]
    assert (repo.subjects, repo.status) == (["third", "second", "first"], [])


@pytest.mark.parametrize("action", ["stage", "unstage", "discard", "wipe", "purge", "resolve"])
async def test_an_empty_value_never_means_everything(hug, messy, action):
    for paths in ([], "", None, [""]):
        await hug.fails(f"w.{action}", "invalid_input", paths=paths)


async def test_a_path_is_never_a_pattern_or_an_option(hug, repo):
    odd = ["*.txt", ":(glob)*", "--all", "[a].txt", "line\nbreak", ":!x"]
    repo.commit("odd", dict.fromkeys(odd, "old\n"))
    for name in (*odd, "a.txt"):
        repo.write(name, "new\n")
    await hug("w.commit", message="one", paths=[":!x", "*.txt"])
    await hug("w.get", target="HEAD", paths=["[a].txt"])
    await hug("w.discard", paths=odd)
    assert repo.status == [" M a.txt"]
    assert (await hug("file.read", file=":(glob)*"))["content"] == "old\n"
    await hug.fails("w.discard", "not_found", paths=["a*"])


@pytest.mark.parametrize(
    ("action", "arguments", "status"),
    [
        ("discard", {}, ["M  b.txt", " A intended.txt", "A  new.txt", "?? link", "?? notes/todo.txt"]),
        ("wipe", {}, ["?? link", "?? notes/todo.txt"]),
        ("purge", {}, ["MM b.txt", " A intended.txt", "A  new.txt"]),
        ("purge", {"ignored": True, "untracked": True}, ["MM b.txt", " A intended.txt", "A  new.txt"]),
        ("get", {"target": "2"}, ["M  a.txt", "D  src/c.txt", "?? link", "?? notes/todo.txt"]),
    ],
)
async def test_dropping_work_asks_and_is_undone_exactly(hug, messy, action, arguments, status):
    before = messy.everything()
    assert (await hug.call(f"w.{action}", all=True, **arguments)).error.kind == "approval_required"
    done = await hug(f"w.{action}", all=True, **arguments)
    assert messy.status == status
    assert (messy.path / "debug.log").exists() != ("ignored" in arguments)
    await hug.undo(done)
    assert messy.everything() == before


async def test_discard_staged_keeps_the_unstaged(hug, repo):
    lines = [f"{n}\n" for n in range(9)]
    repo.commit("long", {"long.txt": "".join(lines)})
    repo.write("long.txt", "".join(["staged\n", *lines[1:]]))
    repo.write("a.txt", "staged\n")
    repo.git("add", "-A")
    repo.write("long.txt", "".join(["staged\n", *lines[1:], "kept\n"]))
    await hug("w.discard", all=True, staged=True)
    assert (repo.status, repo.read("long.txt")) == ([" M long.txt"], "".join([*lines, "kept\n"]))
    repo.git("add", "-A")
    repo.write("long.txt", "all new\n")
    assert "overlap" in await hug.fails("w.discard", "failed", all=True, staged=True)


async def test_get_counts_the_files_own_changes(hug, repo):
    repo.commit("unrelated", {"other.txt": "x\n"})
    await hug("w.get", target="2", paths=["a.txt"])
    assert (repo.read("a.txt"), repo.status) == ("one\n", [" M a.txt"])
    assert "3 versions" in await hug.fails("w.get", "not_found", target="3", paths=["a.txt"])


async def test_purge_spares_a_repository_inside(hug, repo):
    Folder.init(repo.path / "inner").commit("work", {"x": "y"})
    repo.write("junk/deep/file")
    done = await hug("w.purge", all=True)
    assert "inner/" in done["warnings"][0] and repo.status == ["?? inner/"]
    assert not (repo.path / "junk").exists()


async def test_wip_parks_everything_and_unwip_deletes_the_branch(hug, messy):
    before = messy.everything()
    parked = await hug("w.wip", message="Half done: the parser!")
    assert re.fullmatch(r"WIP/\d\d-\d\d-\d\d/\d{4}\.halfdonetheparser", parked["branch"])
    assert (messy.status, messy.git("branch", "--show-current")) == ([], "main")
    between = messy.everything()
    finished = await hug("w.unwip")
    assert (messy.subjects[0], messy.git("branch")) == ("Finish WIP: Half done: the parser!", "* main")
    await hug.undo(finished)
    assert messy.everything() == between
    await hug.undo(parked)
    assert messy.everything() == before


@pytest.fixture
def clashing_wip(repo):
    repo.git("switch", "-qc", "WIP/half")
    repo.commit("[WIP] half", {"a.txt": "parked\n"})
    repo.git("switch", "-q", "main")
    repo.commit("meanwhile", {"a.txt": "meanwhile\n"})
    return repo


@pytest.mark.parametrize(
    ("squash", "side", "message"),
    [(True, "theirs", "Finish WIP: half"), (True, "ours", "meanwhile"), (False, "theirs", "Merge WIP/half")],
)
async def test_an_unwip_that_conflicts_ends_as_one_that_does_not(hug, clashing_wip, squash, side, message):
    repo = clashing_wip
    await hug.fails("w.unwip", "failed", squash=squash)
    await hug("w.resolve", all=True, side=side)
    before = repo.everything()
    done = await hug("branch.continue")
    assert "delete branch WIP/half" in done["effects"] and (await hug("repo.status"))["operation"] is None
    assert (repo.git("log", "-1", "--format=%B").strip(), repo.git("branch")) == (message, "* main")
    await hug.undo(done)
    assert repo.everything() == before


async def test_a_plain_merge_after_an_aborted_unwip_keeps_the_branch(hug, clashing_wip):
    await hug.fails("w.unwip", "failed")
    await hug("branch.abort")
    await hug.fails("branch.merge", "failed", target="WIP/half")
    await hug("w.resolve", all=True, side="theirs")
    await hug("branch.continue")
    assert "WIP/half" in clashing_wip.git("branch")


async def test_a_wip_that_a_hook_refuses_leaves_nothing_behind(hug, messy):
    before = messy.everything()
    messy.hook("pre-commit", "exit 1")
    await hug.fails("w.wip", "failed", message="no")
    assert messy.everything() == before


async def test_stashes_are_listed_applied_and_kept(hug, repo):
    assert (await hug("stash.list"))["items"] == []
    repo.write("a.txt", "stashed\n")
    repo.write("loose.txt")
    repo.git("stash", "-u", "-m", "aside")
    assert "aside" in await hug.text("stash.list")
    done = await hug("stash.apply")
    assert repo.status == [" M a.txt", "?? loose.txt"] and repo.git("stash", "list")
    await hug.undo(done)
    assert repo.status == []
    await hug.fails("stash.apply", "not_found", name="4")


async def test_unwip_deletes_no_ordinary_branch(hug, repo):
    repo.git("switch", "-qc", "side", "HEAD~")
    assert "branch.merge" in await hug.fails("w.unwip", "invalid_input", branch="main")


@pytest.mark.parametrize(("deleted", "edited"), [("src/a.txt", "a.txt"), ("a.txt", "src/a.txt")])
async def test_a_deleted_file_is_not_taken_for_its_namesake(hug, repo, deleted, edited):
    repo.commit("namesake", {"src/a.txt": "inner\n"})
    (repo.path / deleted).unlink()
    repo.write(edited, "work\n")
    await hug.fails("w.discard", "ambiguous", paths=["a.txt"], cwd=str(repo.path / "src"))


async def test_a_key_can_be_untracked_and_a_file_that_is_not_ignored_gets_a_warning(hug, repo):
    repo.git("add", "-f", repo.write("run.log"), repo.write("deploy.key"))
    repo.commit("oops")
    before = repo.everything()
    done = await hug("w.untrack", paths=["run.log", "deploy.key"])
    assert done["warnings"] == ["No .gitignore covers deploy.key, so a change with all=true adds them again."]
    assert repo.status == ["D  deploy.key", "D  run.log", "?? deploy.key"] and repo.files() == before["files"]
    await hug.undo(done)
    assert repo.everything() == before
    await hug.fails("w.untrack", "not_found", paths=["tpyo"])


async def test_a_zap_keeps_to_its_paths(hug, messy):
    await hug("w.zap", paths=["b.txt", "notes", "debug.log"])
    assert messy.status == [" A intended.txt", "A  new.txt", "?? link"] and "debug.log" not in messy.files()
