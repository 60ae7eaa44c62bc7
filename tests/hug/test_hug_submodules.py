"""submodule.list and update, beside plain git on a twin, and how repo.status shows a submodule."""

import shutil

import pytest

from tests.hug.repos import IDENTITY, Folder, Hug
from tests.hug.test_hug_confinement import name_everywhere, program

__all__ = ["program"]

ALLOW_FOLDERS = '[protocol "file"]\nallow = always\n'


@pytest.fixture
def lib(empty, home):
    (home / ".gitconfig").write_text(IDENTITY + ALLOW_FOLDERS)
    lib = Folder.init(home / "lib")
    lib.commit("one", {"a.txt": "one\n", "b.txt": "bee\n", ".gitignore": "*.log\n"})
    lib.commit("two", {"a.txt": "two\n"})
    return lib


@pytest.fixture
def repo(repo, lib):
    """With `lib` checked out twice: as `vendor/lib`, and under another name as `it's here`."""
    repo.git("submodule", "add", "-q", "../lib", "vendor/lib")
    repo.git("submodule", "add", "-q", "--name", "Other.Name", f"file://{lib.path}", "it's here")
    repo.commit("add them")
    return repo


@pytest.fixture
def inner(repo):
    return Folder(repo.path / "vendor/lib")


def record(repo, commit):
    repo.git("update-index", "--cacheinfo", f"160000,{commit},vendor/lib")


def state(repo):
    settings = sorted(repo.git("config", "--local", "--get-regexp", "^submodule", check=False).split("\n"))
    return repo.everything(), repo.git("submodule", "status"), settings


def fresh_clone(repo, lib):
    return repo.clone(repo.path.with_name("clone"))


def linked_work_tree(repo, lib):
    repo.git("worktree", "add", "-q", "../linked")
    return Folder(repo.path.with_name("linked"))


def only_some_active(repo, lib):
    clone = fresh_clone(repo, lib)
    clone.git("config", "submodule.active", "vendor")
    return clone


def moved_with_edits(repo, lib):
    record(repo, lib.git("rev-parse", "HEAD~"))
    repo.write("vendor/lib/b.txt", "edited\n")


def not_yet_fetched(repo, lib):
    record(repo, lib.commit("three", {"c.txt": "sea\n"}))


def on_no_branch(repo, lib):
    lib.git("update-ref", "refs/pull/1", lib.git("commit-tree", "-p", "HEAD", "-m", "proposed", "HEAD~^{tree}"))
    record(repo, lib.git("rev-parse", "refs/pull/1"))


def put_away(repo, lib):
    repo.git("submodule", "deinit", "--all")
    not_yet_fetched(repo, lib)


def deleted(repo, lib):
    shutil.rmtree(repo.path / "vendor")


def turned_off(repo, lib):
    put_away(repo, lib)
    repo.git("config", "submodule.vendor/lib.update", "none")
    repo.git("submodule", "init")


@pytest.mark.parametrize(
    "prepare",
    [
        *(fresh_clone, linked_work_tree, only_some_active, moved_with_edits, not_yet_fetched),
        *(on_no_branch, put_away, deleted, turned_off),
    ],
)
async def test_an_update_ends_as_plain_gits(hug, repo, lib, home, prepare):
    ours = prepare(repo, lib) or repo
    before, folders = state(ours), {repo.path, ours.path}
    for folder in folders:
        shutil.copytree(folder, home / "saved" / folder.name, symlinks=True)
    ours.git("submodule", "update", "--init")
    plain = state(ours)
    for folder in folders:  # the twin has the same path, since git records it
        shutil.rmtree(folder)
        (home / "saved" / folder.name).rename(folder)
    assert (await hug.call("submodule.update", cwd=str(ours.path))).question and state(ours) == before
    await hug("submodule.update", cwd=str(ours.path))
    assert state(ours) == plain != before
    assert (await hug("submodule.update", cwd=str(ours.path)))["outcome"] == "unchanged"


async def test_the_plan_shows_urls_and_commits_and_paths_narrow_it(hug, repo, lib, inner):
    old, new = inner.head, lib.commit("three")
    record(repo, new)
    repo.git("submodule", "deinit", "it's here")
    effects = (await hug("submodule.update", dry_run=True))["effects"]
    [line] = [line for line in effects if "vendor/lib" in line]
    assert all(word in line for word in (old[:10], new[:10], str(lib.path)))
    await hug("submodule.update", paths=["vendor"])
    assert inner.head == new and not (repo.path / "it's here/a.txt").exists()
    assert "vendor/lib" in await hug.fails("submodule.update", "not_found", paths=["src"])


async def test_the_list_and_the_status_say_how_each_has_changed(hug, repo, lib, inner):
    assert [row["state"] for row in (await hug("submodule.list"))["items"]] == ["current", "current"]
    assert (await hug("repo.status"))["clean"]
    inner.write("b.txt", "edited\n")
    inner.write("loose.txt")
    status = await hug("repo.status")
    [row] = status["items"]
    assert repo.status == [" M vendor/lib"] and (row["unstaged"], status["clean"]) == ("modified", False)
    assert (row["submodule"]["edited"], row["submodule"]["untracked"]) == (1, 1)
    inner.commit("mine")
    assert "1 ahead" in await hug.text("repo.status")
    repo.git("add", "vendor/lib")
    assert f"{lib.head[:10]} -> {inner.head[:10]}" in await hug.text("repo.status")
    record(repo, lib.commit("unseen"))
    repo.git("submodule", "deinit", "it's here")
    away, moved = (await hug("submodule.list"))["items"]
    assert (away["path"], away["state"], away["url"]) == ("it's here", "not checked out", f"file://{lib.path}")
    assert (moved["state"], moved["recorded"], moved["commit"], moved["ahead"]) == ("moved", lib.head, inner.head, None)


@pytest.mark.parametrize("ignore", ["untracked", "dirty"])
async def test_the_status_leaves_out_what_git_is_set_to_ignore(hug, repo, inner, ignore):
    repo.git("config", "submodule.vendor/lib.ignore", ignore)
    for name in ("loose.txt", "b.txt"):
        inner.write(name)
        assert (await hug("repo.status"))["clean"] == (repo.status == [])


async def test_no_read_or_plan_runs_a_program_or_needs_the_remote(hug, repo, lib, inner, program, home):
    record(repo, lib.git("rev-parse", "HEAD~"))
    repo.git("submodule", "deinit", "it's here")
    shutil.rmtree(lib.path)
    name_everywhere(repo, program)
    for name in ("vendor/lib", "Other.Name"):
        repo.git("config", f"submodule.{name}.update", f"!{program}")
        repo.write(f".git/modules/{name}/info/attributes", "* filter=own\n")
        for key in ("core.fsmonitor", "filter.own.clean", "remote.origin.uploadpack"):
            repo.git("config", "--file", f".git/modules/{name}/config", key, program)
    inner.write("b.txt", "bee\n")
    for action, arguments in [("repo.status", {}), ("submodule.list", {}), ("submodule.update", {"dry_run": True})]:
        assert "vendor/lib" in str(await hug(action, **arguments))
        assert not (home / "ran").exists(), action
    inner.git("status")
    assert (home / "ran").exists()


async def test_an_update_command_is_named_and_not_run(hug, repo, lib, inner, program, home):
    record(repo, lib.git("rev-parse", "HEAD~"))
    repo.git("config", "submodule.vendor/lib.update", f"!{program}")
    assert str(program) in (await hug("submodule.update"))["warnings"][0]
    assert inner.subjects == ["one"] and not (home / "ran").exists()


@pytest.mark.parametrize("way", ["declared", "relative", "rewritten", "own remote", "kept clone"])
async def test_no_url_leads_outside_the_roots(hug, repo, lib, inner, tmp_path, way):
    outside = lib.clone(tmp_path / "outside")
    if way in ("own remote", "kept clone"):
        inner.git("remote", "set-url", "origin", outside.path)
        if way == "kept clone":
            deleted(repo, lib)
        record(repo, outside.commit("private"))
    else:
        repo = fresh_clone(repo, lib)
        url = {"declared": outside.path, "relative": "../../outside", "rewritten": "short:outside"}[way]
        repo.git("config", "--file", ".gitmodules", "submodule.vendor/lib.url", url)
        repo.git("config", "--global", f"url.{tmp_path}/.insteadOf", "short:")
    assert "outside the roots" in await hug.fails("submodule.update", "denied", cwd=str(repo.path))


async def test_links_show_nothing_from_outside_the_roots(hug, repo, inner, lib, tmp_path):
    outside = lib.clone(tmp_path / "outside")
    outside.write("modules", '[submodule "vendor/lib"]\npath = vendor/lib\nurl = private\n')
    repo.git("config", "--remove-section", "submodule.vendor/lib")
    (repo.path / ".gitmodules").unlink()
    (repo.path / ".gitmodules").symlink_to(outside.path / "modules")
    inner.write(".git", f"gitdir: {outside.path}/.git\n")
    listed = await hug.text("submodule.list")
    assert "private" not in listed and "vendor/lib: not checked" in listed and "outside the roots" in listed
    await hug.fails("submodule.update", "denied")


@pytest.mark.parametrize("is_fetched", [True, False])
@pytest.mark.parametrize("name", ["b.txt", "new.txt", "new.log"])
async def test_uncommitted_work_in_the_way_is_never_overwritten(hug, repo, lib, inner, name, is_fetched):
    lib.write(name, "theirs\n")
    lib.git("add", "-f", name)
    record(repo, lib.commit("three"))
    if is_fetched:
        inner.git("fetch", "-q")
    inner.write(name, "mine\n")
    before = inner.everything()
    assert name in await hug.fails("submodule.update", "failed", dry_run=is_fetched)
    assert inner.everything() == before


@pytest.mark.parametrize("is_put_away", [False, True])
async def test_commits_that_only_a_detached_head_holds_are_named(hug, repo, inner, is_put_away):
    inner.git("switch", "-q", "--detach")
    mine = inner.commit("only here")
    if is_put_away:
        deleted(repo, None)
    assert f"{mine[:10]} only here" in (await hug.call("submodule.update")).question.text
    assert f"target={mine[:10]}" in str((await hug("submodule.update"))["warnings"])
    await hug("branch.create", cwd=str(inner.path), name="kept", target=mine[:10])


async def test_what_stands_in_the_way_is_named(hug, repo, lib, inner):
    clone = fresh_clone(repo, lib)
    clone.write("vendor/lib/mine.txt")
    assert "holds files" in await hug.fails("submodule.update", "failed", cwd=str(clone.path))
    inner.git("revert", "-n", "HEAD")
    record(repo, lib.git("rev-parse", "HEAD~"))
    assert "revert is in progress" in await hug.fails("submodule.update", "failed")


async def test_a_repository_that_gitmodules_lacks_is_listed_and_left(hug, repo):
    Folder.init(repo.path / "stray").commit("one")
    repo.commit("add stray")
    Folder(repo.path / "stray").commit("two")
    assert "stray: moved" in await hug.text("submodule.list")
    assert ".gitmodules" in (await hug("submodule.update"))["warnings"][0]


async def test_a_conflict_and_a_removal_are_shown(hug, repo, lib, inner):
    repo.git("switch", "-qc", "side")
    for branch in ("side", "main"):
        repo.git("switch", "-q", branch)
        inner.git("switch", "-q", "--detach", lib.head)
        inner.commit(branch)
        repo.commit(branch, {".gitmodules": f"# {branch}\n{repo.read('.gitmodules')}"})
    repo.git("merge", "side", check=False)
    assert "conflict: vendor/lib (submodule)" in await hug.text("repo.status")
    assert "in conflict" in str((await hug("submodule.update"))["warnings"])
    repo.git("merge", "--abort")
    repo.git("rm", "-q", "it's here")
    assert "staged deleted: it's here (submodule)" in await hug.text("repo.status")


@pytest.mark.parametrize(
    "remote", ["127.0.0.1:app.git", "me@127.0.0.1:team/app/", "http://127.0.0.1:1/a/b", "../up/app"]
)
@pytest.mark.parametrize("url", ["../lib.git", "./lib/", ".././x/lib"])
async def test_a_relative_url_is_planned_as_git_resolves_it(hug, empty, remote, url):
    empty.git("remote", "add", "origin", remote)
    empty.write(".gitmodules", f'[submodule "lib"]\npath = lib\nurl = {url}\n')
    empty.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    [planned] = (await hug("submodule.update", dry_run=True))["effects"]
    empty.git("submodule", "init")
    assert planned.startswith(f"clone {empty.git('config', 'submodule.lib.url')} into lib")


async def test_nested_submodules_are_pointed_out_and_updated_from_their_parent(hug, repo, lib, inner):
    lib.git("submodule", "add", "-q", "../lib", "deep")
    record(repo, lib.commit("nest"))
    assert f"cwd={inner.path}" in await hug.text("submodule.update")
    await hug("submodule.update", cwd=str(inner.path))
    assert inner.read("deep/a.txt") == "two\n"


async def test_gits_own_guard_on_local_urls_holds(hug, repo, lib):
    clone = fresh_clone(repo, lib)
    repo.git("config", "--global", "protocol.file.allow", "user")
    assert "protocol.file.allow" in await hug.fails("submodule.update", "failed", cwd=str(clone.path))


@pytest.mark.parametrize("is_fetched", [True, False])
async def test_a_path_rule_binds_the_files_inside(make_gateway, repo, lib, inner, is_fetched):
    record(repo, lib.commit("three", {"a.txt": "three\n"}))
    if is_fetched:
        inner.git("fetch", "-q")
    rule = {"match": "hug", "path": "~/app/vendor/lib/a.txt", "do": "deny"}
    hug = Hug(make_gateway({"policy": {"rules": [rule]}}), cwd=str(repo.path))
    await hug.fails("submodule.update", "denied" if is_fetched else "failed")
    assert inner.read("a.txt") == "two\n"


async def test_over_ssh(make_gateway, sshd, empty):
    (sshd.home / ".gitconfig").write_text(IDENTITY + ALLOW_FOLDERS)
    lib, app = Folder.init(sshd.home / "lib"), Folder.init(sshd.home / "app")
    lib.commit("one", {"a.txt": "one\n"})
    app.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../lib")
    app.commit("add lib")
    clone = app.clone(sshd.home / "clone")
    hug = Hug(make_gateway({"hosts": ["box"]}), host="box", cwd="clone")
    await hug("submodule.update")
    clone.write("lib/a.txt", "edited\n")
    assert (await hug("repo.status"))["items"][0]["submodule"]["edited"] == 1
