"""In a reftable repository, most records of an operation in progress are refs and not files."""

import shutil

import pytest

from tests.hug.repos import IDENTITY, Folder

RECORDS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "MERGE_HEAD", "AUTO_MERGE")
STOPS = {"cherry-pick": "side", "revert": "HEAD~", "rebase": "side", "merge": "side"}


@pytest.fixture
def empty(home, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2024-01-01T00:00:00Z")
    (home / ".gitconfig").write_text(IDENTITY)
    Folder(home).git("init", "-q", "--ref-format=reftable", "app", check=False)
    if not (home / "app/.git/reftable").exists():
        pytest.skip("reftable is NOT tested: it needs git 2.45 or newer")
    return Folder(home / "app")


@pytest.fixture
def repo(repo):
    repo.git("switch", "-qc", "side", "HEAD~")
    repo.commit("aside\n\n# a heading", {"a.txt": "side\n"})
    repo.git("switch", "-q", "main")
    return repo


def state(repo):
    return repo.everything() | {name: repo.git("rev-parse", "-q", "--verify", name, check=False) for name in RECORDS}


def settle(repo, content="settled\n"):
    repo.write("a.txt", content)
    repo.git("add", "a.txt")


@pytest.mark.parametrize("operation", ["cherry-pick", "revert"])
async def test_a_pick_with_its_conflicts_resolved_is_in_progress_and_goes_on(hug, repo, operation):
    assert (await hug("repo.status"))["operation"] is None  # what this learns must not outlive the pick
    repo.git(operation, STOPS[operation], check=False)
    settle(repo)
    assert (await hug("repo.status"))["operation"] == operation
    await hug("branch.continue")
    assert (len(repo.subjects), repo.status, repo.git("show", "HEAD:a.txt")) == (4, [], "settled")
    assert (await hug("repo.status"))["operation"] is None


async def test_a_pick_that_its_resolution_left_empty_is_skipped(hug, repo):
    repo.git("cherry-pick", "side", check=False)
    settle(repo, "three\n")
    await hug("branch.continue")
    assert (repo.subjects[0], state(repo)["CHERRY_PICK_HEAD"]) == ("third", "")


@pytest.mark.parametrize("operation", STOPS)
async def test_an_abort_ends_as_plain_gits_and_each_ending_is_undone(hug, repo, home, operation):
    repo.git(operation, STOPS[operation], check=False)
    settle(repo)
    stopped, twin = state(repo), Folder(shutil.copytree(repo.path, home / "twin"))
    await hug.undo(await hug("branch.continue"))
    assert state(repo) == stopped
    twin.git("update-index", "--refresh")
    twin.git(operation, "--abort")
    aborted = await hug("branch.abort")
    assert state(repo) == state(twin)
    await hug.undo(aborted)
    assert state(repo) == stopped


async def test_the_undo_of_a_stopped_pick_ends_it(hug, repo):
    before = state(repo)
    await hug.undo((await hug.call("h.pick", target="side")).data)
    assert state(repo) == before


async def test_a_pick_comes_back_after_git_has_collected_its_garbage(hug, repo):
    repo.git("cherry-pick", "side", check=False)
    picked = repo.git("rev-parse", "side")
    aborted = await hug("branch.abort")
    repo.git("branch", "-D", "side")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")
    await hug.undo(aborted)
    assert state(repo)["CHERRY_PICK_HEAD"] == picked


async def test_a_pick_is_seen_only_in_its_own_work_tree_and_never_in_a_branchs_name(hug, repo, home):
    repo.git("branch", "REVERT_HEAD")
    repo.git("worktree", "add", "-q", "-b", "other", home / "other")
    Folder(home / "other").git("cherry-pick", "side", check=False)
    assert (await hug("repo.status"))["operation"] is None
    assert (await hug("repo.status", cwd=str(home / "other")))["operation"] == "cherry-pick"


async def test_tables_outside_the_roots_are_refused(hug, repo, tmp_path):
    await hug("repo.status")
    (repo.path / ".git/reftable").rename(tmp_path / "tables")
    (repo.path / ".git/reftable").symlink_to(tmp_path / "tables")
    assert "outside the roots" in await hug.fails("branch.list", "denied")
