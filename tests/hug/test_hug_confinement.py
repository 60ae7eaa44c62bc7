"""What a repository's own config, links and files can and cannot make a read do."""

import hashlib
import os

import pytest

from tests.hug.repos import Folder

READS = [
    ("repo.status", {}),
    ("repo.diff", {}),
    ("repo.diff", {"commit1": "HEAD~2"}),
    ("repo.show", {}),
    ("repo.log", {"file": "a.txt"}),
    ("repo.search", {"query": "two", "mode": "code"}),
    ("repo.reflog", {}),
    ("repo.list", {}),
    ("repo.lost", {}),
    ("repo.diff", {"file": "*.txt"}),
    ("file.grep", {"query": "t"}),
    ("file.grep", {"query": "t", "revision": "HEAD"}),
    ("file.list", {"untracked": True}),
    ("stash.push", {"dry_run": True}),
    ("h.reword", {"dry_run": True, "message": "x"}),
    ("file.blame", {"file": "a.txt"}),
    ("file.read", {"file": "a.txt"}),
    ("worktree.list", {}),
    ("analyze.stats", {"file": "a.txt"}),
    ("analyze.deps", {}),
    ("h.rewind", {"dry_run": True}),
    ("w.commit", {"dry_run": True, "all": True, "message": "x"}),
    ("w.discard", {"dry_run": True, "all": True, "staged": True}),
    ("branch.merge", {"dry_run": True, "target": "HEAD~"}),
]


@pytest.fixture
def program(home):
    """A program that leaves the file `ran` behind."""
    return Folder(home).write("program", f"#!/bin/sh\ntouch {home}/ran\ncat\n", 0o755)


def name_everywhere(repo, program):
    for key in (
        *("core.fsmonitor", "core.pager", "diff.external", "gpg.program", "core.alternateRefsCommand"),
        *("filter.a.b.clean", "filter.a.b.smudge", "diff.x.textconv", "diff.x.command"),
    ):
        repo.git("config", key, program)
    repo.git("config", "filter.a.b.required", "true")
    repo.git("config", "log.showSignature", "true")
    repo.write(".git/info/attributes", "* filter=a.b diff=x\n")
    for hook in ("post-index-change", "reference-transaction"):
        repo.hook(hook, f"exec {program}")
    os.utime(repo.path / "a.txt", (1, 1))


async def test_reads_and_plans_run_none_of_a_repositorys_programs(hug, messy, program, home):
    signed = messy.git("cat-file", "commit", "HEAD").replace(
        "\n\n", "\ngpgsig -----BEGIN PGP SIGNATURE-----\n x\n\n", 1
    )
    messy.git("update-ref", "HEAD", messy.git("hash-object", "-tcommit", "-w", messy.write(".git/signed", signed)))
    messy.git("reset", "-q", "b.txt")
    await hug("repo.status")  # what this learns of the config must not outlive it
    name_everywhere(messy, program)
    for action, arguments in READS:
        await hug(action, **arguments)
        assert not (home / "ran").exists(), action
    messy.git("status")
    assert (home / "ran").exists()


async def test_a_submodules_programs_do_not_run_either(hug, repo, program, home):
    inner = Folder.init(repo.path / "inner")
    inner.commit("one", {"a.txt": "one\n"})
    repo.commit("add inner")
    inner.commit("two", {"a.txt": "two\n"})
    name_everywhere(inner, program)
    repo.git("config", "diff.submodule", "diff")
    for action, arguments in READS:
        await hug(action, **arguments)
        assert not (home / "ran").exists(), action
    assert [row["path"] for row in (await hug("repo.status"))["items"]] == ["inner"]
    assert "Submodules" in (await hug("w.wipe", all=True))["warnings"][0]
    await hug.undo(await hug("h.rewind"))
    assert (repo.subjects[0], inner.read("a.txt")) == ("add inner", "two\n")


async def test_a_partial_clone_fetches_nothing_for_a_read(hug, repo, program, home):
    repo.git("config", "uploadpack.allowFilter", "true")
    partial = repo.clone(home / "partial", "--filter=blob:none", "--no-checkout")
    partial.git("config", "remote.origin.uploadpack", program)
    assert "partial clone" in await hug.fails("repo.show", "failed", cwd=str(partial.path))
    assert not (home / "ran").exists()


async def test_a_filter_that_cannot_be_turned_off_is_refused(hug, repo, program):
    repo.git("config", "filter.a=b.clean", program)
    assert "a=b" in await hug.fails("repo.status", "denied")


@pytest.mark.parametrize("way", ["cwd", "gitfile", "worktree", "alternates", "objects", "remote", "clone"])
async def test_nothing_leads_outside_the_roots(hug, repo, tmp_path, home, way):
    outside = Folder.init(tmp_path / "outside")
    outside.commit("private", {"x": "y"})
    await hug("repo.status")
    action, arguments = "repo.log", {}
    if way == "cwd":
        (home / "link").symlink_to(outside.path)
        arguments = {"cwd": "~/link"}
    elif way == "gitfile":
        repo.write("src/.git", f"gitdir: {outside.path}/.git\n")
        arguments = {"cwd": "~/app/src"}
    elif way == "worktree":
        repo.git("config", "core.worktree", outside.path)
    elif way == "alternates":
        repo.write(".git/objects/info/alternates", f"{outside.path}/.git/objects\n")
    elif way == "objects":
        (repo.path / ".git/objects/pack").rmdir()
        (repo.path / ".git/objects/pack").symlink_to(outside.path / ".git/objects/pack")
    elif way == "remote":
        repo.git("remote", "add", "origin", "../../outside")
        action = "remote.fetch"
    else:
        action, arguments = "repo.clone", {"url": f"file://{outside.path}"}
    assert "outside the roots" in await hug.fails(action, "denied", **arguments)


async def test_paths_stay_in_the_work_tree(hug, repo, tmp_path):
    (tmp_path / "c.txt").write_text("private\n")
    for name in ("../.gitconfig", ".git/config", str(tmp_path / "c.txt")):
        await hug.fails("file.read", "denied", file=name, working=True)
    repo.git("rm", "-qr", "src")
    repo.git("reset", "-q")
    (repo.path / "src").symlink_to(tmp_path)
    await hug.fails("file.read", "denied", file="src/c.txt", working=True)
    before = repo.everything()
    done = await hug("h.rewind")
    assert "private" not in repo.git("cat-file", "--batch-all-objects", "--batch")
    await hug.undo(done)
    assert repo.everything() == before and (tmp_path / "c.txt").read_text() == "private\n"


async def test_inherited_git_variables_are_dropped(hug, repo, home, monkeypatch):
    other = Folder.init(home / "other")
    monkeypatch.setenv("GIT_DIR", str(other.path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other.path / "index"))
    assert (await hug("repo.status"))["clean"] and (await hug("repo.log"))["total"] == 3


async def test_protected_files_are_neither_shown_nor_written(hug, repo):
    repo.commit("add a key", {"tls/server.key": "hidden-1\n", "b.txt": "visible\n"})
    repo.write("tls/server.key", "hidden-2\n")
    repo.write("id_rsa", "hidden-3\n")
    shown = await hug.text("repo.show") + await hug.text("repo.diff") + await hug.text("h.files", show_patch=True)
    assert "+visible" in shown and "hidden-" not in shown and "Protected" in shown
    assert (await hug("repo.search", query="hidden-1", mode="code"))["items"] == []
    for action in ("file.read", "file.blame", "repo.diff"):
        await hug.fails(action, "denied", file="tls/server.key")
    await hug.fails("h.rewind", "denied")
    await hug.fails("w.stage", "denied", paths=["id_rsa"])
    for action in ("w.stage", "w.purge", "w.wipe"):
        done = await hug(action, all=True)
        assert done["outcome"] == "unchanged" and "Protected" in done["warnings"][0]
    before = repo.everything()
    await hug.undo(await hug("h.back"))
    assert repo.everything() == before
    assert "hidden-3" not in repo.git("cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize("url", [".", "none::x"])
async def test_a_ref_to_a_missing_object_starts_no_fetch(hug, repo, program, home, url):
    program.write_text(f"#!/bin/sh\ntouch {home}/ran\n")
    repo.git("config", "alias.remote-none", f"!{program}")
    for key, value in {"url": url, "promisor": "true", "uploadpack": program}.items():
        repo.git("config", f"remote.origin.{key}", value)
    repo.write(".git/refs/tags/gone", "1" * 40 + "\n")
    for action, arguments in [("analyze.activity", {}), ("repo.show", {"commit": "gone"})]:
        await hug.call(action, **arguments)  # old git skips the ref, and new git fails
        assert not (home / "ran").exists(), action


@pytest.mark.parametrize("name", ["shallow", "info/grafts", "objects/info/alternates", "worktrees/x/gitdir", "config"])
async def test_a_link_in_the_git_dir_shows_no_outside_file(hug, repo, tmp_path, name):
    await hug("repo.status")
    (tmp_path / "private").write_text("# private\n")
    link = repo.write(f".git/{name}")
    link.unlink()
    link.symlink_to(tmp_path / "private")
    assert "outside the roots" in await hug.fails("worktree.list", "denied")


async def test_an_error_does_not_quote_an_outside_attributes_file(hug, repo, tmp_path):
    (tmp_path / "words").write_text("password top$ecret\n")
    repo.git("config", "core.attributesFile", tmp_path / "words")
    blob = repo.git("rev-parse", "HEAD:src/c.txt")
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert "top$ecret" not in await hug.fails("repo.diff", "failed", commit1="HEAD~2", commit2="HEAD")


@pytest.mark.parametrize("path", ["../../secret", "src/../a.key"])
async def test_an_index_entry_cannot_lead_elsewhere(hug, repo, home, path):
    repo.commit("placeholder", {"z" * len(path): "x\n"})
    repo.write(path, "private\n")
    index = (repo.path / ".git/index").read_bytes()[:-20].replace(b"z" * len(path), path.encode())
    repo.write(".git/index", index + hashlib.sha1(index).digest())
    assert path in await hug.fails("repo.diff", "denied")
