"""What plans say about git's settings. test_hug_twins.py compares the results with plain git's."""

import pytest

from tests.hug.repos import Folder


@pytest.fixture
def fork(repo, origin, home):
    remote = Folder.init(home / "fork.git", "--bare")
    repo.git("remote", "add", "fork", remote.path)
    repo.commit("mine")
    return remote


async def test_a_push_follows_the_users_own_config_as_it_is_now(hug, repo, origin, fork):
    assert " to origin " in (await hug("remote.push", dry_run=True))["effects"][0]
    repo.git("config", "--global", "remote.pushDefault", "fork")
    assert " to fork " in (await hug("remote.push"))["effects"][0]
    assert fork.head == repo.head != origin.head


async def test_a_tag_goes_to_the_current_branchs_remote(hug, repo, origin, fork):
    repo.git("tag", "v1")
    repo.git("config", "branch.main.pushRemote", "fork")
    await hug("remote.push", tag="v1")
    assert (fork.git("tag"), origin.git("tag")) == ("v1", "")


async def test_a_remote_from_the_users_config_is_listed_and_confined(hug, repo, tmp_path):
    repo.git("config", "--global", "remote.origin.prune", "true")
    assert "no remote" in await hug.fails("remote.fetch", "not_found")
    repo.git("config", "--global", "remote.away.url", Folder.init(tmp_path / "outside").path)
    assert [row["name"] for row in (await hug("remote.list"))["items"]] == ["away"]
    assert "outside the roots" in await hug.fails("remote.push", "denied")


async def test_a_renamed_push_shows_its_destination_and_leases_that(hug, repo, origin):
    repo.git("config", "push.default", "upstream")
    repo.git("switch", "-qc", "topic", "origin/main")
    repo.git("commit", "-q", "--amend", "-m", "reworded")
    assert "origin/main has 1 commits" in await hug.fails("remote.push", "failed")
    assert (await hug("remote.push", force=True))["effects"][0].count(" as refs/heads/main") == 1
    assert origin.git("for-each-ref", "--format=%(refname) %(subject)") == "refs/heads/main reworded"


async def test_where_git_would_push_more_only_the_branch_is_sent(hug, repo, origin):
    repo.git("push", "-q", "origin", "main:other")
    repo.commit("mine")
    repo.git("branch", "other")
    repo.git("tag", "-am", "note", "v1")
    repo.git("config", "push.default", "matching")
    repo.git("config", "push.followTags", "true")
    warnings = " ".join((await hug("remote.push"))["warnings"])
    assert "push.default" in warnings and "push.followTags" in warnings
    assert origin.git("for-each-ref", "--format=%(refname:short) %(subject)") == "main mine\nother third"


async def test_submodules_are_checked_but_never_entered(hug, repo, origin, home):
    library = Folder.init(home / "library")
    library.commit("one")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "lib")
    Folder(repo.path / "lib").commit("not on its remote")
    repo.commit("add lib")
    repo.git("config", "--global", "submodule.recurse", "true")
    for action, arguments in {"remote.pull": {}, "branch.switch": {"name": "HEAD~", "detach": True}}.items():
        assert "submodule.recurse" in str((await hug(action, dry_run=True, **arguments))["warnings"])
    assert "submodule" in await hug.fails("remote.push", "failed")
    assert origin.subjects[0] == "third"


async def test_a_pull_asks_before_it_drops_what_the_upstream_dropped(hug, repo, origin):
    repo.commit("mine", {"m.txt": "em\n"})
    origin.git("update-ref", "refs/heads/main", "main~")
    before = repo.everything()
    assert "rewritten" in (await hug.call("remote.pull", mode="rebase")).error.message
    asked = await hug.call("remote.pull", mode="rebase")
    assert asked.error.kind == "approval_required" and "third" in asked.text and repo.everything() == before
    done = await hug("remote.pull", mode="rebase")
    assert repo.subjects == ["mine", "second", "first"]
    await hug.undo(done)
    assert repo.everything() == before


async def test_a_pull_takes_a_branch_that_is_not_tracked_but_never_a_refspec(hug, repo, origin, home):
    narrow = origin.clone(home / "narrow", "--single-branch")
    repo.commit("elsewhere")
    repo.git("push", "-q", "origin", "main:other")
    await hug.fails("remote.pull", "invalid_input", cwd=str(narrow.path), branch="other:refs/heads/made")
    await hug("remote.pull", cwd=str(narrow.path), branch="other")
    assert narrow.head == repo.head


async def test_a_plan_knows_when_settings_forbid_a_fast_forward(hug, repo):
    repo.git("switch", "-qc", "behind", "HEAD~")
    assert "fast-forward" in (await hug("branch.merge", target="main", dry_run=True))["effects"][0]
    repo.git("config", "--global", "merge.ff", "false")
    assert "fast-forward" not in (await hug("branch.merge", target="main", dry_run=True))["effects"][0]


async def test_a_new_branchs_upstream_is_in_the_plan(hug, repo, origin):
    assert "make origin/main its upstream" in (await hug("branch.create", name="a", target="origin/main"))["effects"]
    assert "upstream" not in str((await hug("branch.create", name="b", target="main"))["effects"])


@pytest.mark.unplanned
async def test_a_merge_tells_when_git_merged_something_else(hug, repo):
    repo.git("switch", "-qc", "behind", "HEAD~")
    repo.hook("post-merge", "git reset -q --hard ORIG_HEAD")
    assert "Not as planned" in str((await hug("branch.merge", target="main"))["warnings"])
