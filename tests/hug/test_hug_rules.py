"""Rules bind each file of a change and of its undo, and a person can let git replace a protected file."""

import pytest

from tests.hug.repos import Hug


@pytest.fixture
def ruled(make_gateway, empty):
    def make(**rule):
        return Hug(make_gateway({"policy": {"destroy": "allow", "rules": [rule]}}), cwd=str(empty.path))

    return make


async def test_a_rule_on_a_subfolder_binds_each_change_there_and_no_other(ruled, repo):
    repo.git("branch", "old", "HEAD~2")
    repo.write("src/c.txt", "staged\n")
    repo.git("add", "-A")
    repo.write("src/c.txt", "edited\n")
    repo.write("src/loose.txt")
    repo.write("b.txt", "edited\n")
    before = repo.everything()
    for effect, action, arguments in [
        ("destroy", "w.discard", {"paths": ["src/c.txt"]}),
        ("destroy", "w.purge", {"all": True}),
        ("write", "w.stage", {"all": True}),
        ("write", "w.unstage", {"all": True}),
        ("write", "w.commit", {"message": "staged"}),
        ("write", "h.back", {"target": "2"}),
        ("write", "h.squash", {}),
        ("write", "branch.switch", {"name": "old"}),
        ("write", "worktree.create", {"branch": "new", "new": True}),
    ]:
        hug = ruled(match="hug", path="*/src", effect=effect, do="deny")
        assert "Policy denies" in await hug.fails(action, "denied", **arguments), action
    assert repo.everything() == before
    assert (await hug("w.stage", paths=["b.txt"]))["outcome"] == "done"


async def test_a_rule_that_asks_about_a_subfolder_can_be_approved_and_binds_the_undo(ruled, repo):
    hug = ruled(match="hug.w.discard", path="~/app/src", do="ask")
    repo.write("src/c.txt", "edited\n")
    assert (await hug.call("w.discard", all=True)).question
    done = await hug("w.discard", all=True)
    assert repo.status == [] and (await hug.harness.call("gateway.undo.apply", id=done["undo"])).question
    await hug.harness.ok("gateway.undo.apply", id=done["undo"])
    assert repo.read("src/c.txt") == "edited\n"


async def test_a_rule_binds_the_undo_of_a_change_that_wrote_no_file(hug, ruled, repo):
    done = await hug("h.back", target="2")
    await ruled(match="hug.h.back", path="~/app/src", do="deny").harness.fails(
        "gateway.undo.apply", "denied", id=done["undo"]
    )


async def test_a_file_that_a_rule_hides_stays_out_of_snapshots(ruled, repo):
    hug = ruled(match="hug", path="~/app/src", do="deny")
    repo.write("src/c.txt", "hidden\n")
    await hug.undo(await hug("h.back"))
    assert "hidden" not in repo.git("cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize(
    ("action", "arguments"), [("branch.merge", {"target": "side"}), ("h.pick", {"target": "side"}), ("stash.apply", {})]
)
async def test_a_change_that_follows_a_rename_is_bound_at_the_new_name(ruled, repo, action, arguments):
    repo.write("b.txt", "stashed\n")
    repo.git("stash", "-q")
    repo.git("switch", "-qc", "side")
    repo.commit("side", {"b.txt": "side\n"})
    repo.git("switch", "-q", "main")
    repo.git("mv", "b.txt", "src/b.txt")
    repo.commit("move")
    await ruled(match="hug", path="~/app/src", do="deny").fails(action, "denied", **arguments)


async def test_continuing_is_bound_by_the_picks_still_to_come(hug, ruled, repo):
    repo.git("switch", "-qc", "side", "HEAD~")
    repo.commit("clash", {"a.txt": "side\n"})
    repo.commit("next", {"src/c.txt": "side\n"})
    repo.git("switch", "-q", "main")
    await hug.fails("h.pick", "failed", target="main..side")
    await hug("w.resolve", all=True, side="theirs")
    await ruled(match="hug", path="~/app/src", do="deny").fails("branch.continue", "denied")
    assert (await hug("branch.continue"))["warnings"] == [] and repo.subjects[0] == "next"


async def test_an_undo_that_deletes_a_branch_is_bound_by_rules_on_deleting_one(ruled, messy):
    hug = ruled(match="hug.branch.delete", do="deny")
    done = await hug("w.wip", message="park")
    await hug.harness.fails("gateway.undo.apply", "denied", id=done["undo"])


@pytest.fixture
def new_key(repo, home):
    """Upstream has changed a tracked key."""
    repo.commit("a key", {"certs/test.key": "hidden-1\n"})
    remote = repo.clone(home / "remote")
    repo.git("remote", "add", "origin", remote.path)
    remote.commit("rotate", {"certs/test.key": "hidden-2\n"})


@pytest.mark.usefixtures("new_key")
async def test_a_person_can_approve_a_pull_that_changes_a_key_and_never_sees_it(hug, gateway, repo):
    first, second = await hug.call("remote.pull"), await hug.call("remote.pull")
    assert "protected files: certs/test.key" in first.error.message
    assert "certs/test.key" in second.question.text and repo.read("certs/test.key") == "hidden-1\n"
    done = await hug("remote.pull")
    assert repo.read("certs/test.key") == "hidden-2\n"
    back = await gateway.call("gateway.undo.apply", id=done["undo"])
    assert "hidden" not in f"{first.text} {second.text} {second.question.text} {done} {back.question.text}"
    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert (repo.read("certs/test.key"), repo.status) == ("hidden-1\n", [])


@pytest.mark.usefixtures("new_key")
async def test_a_conflict_in_a_key_can_be_aborted(hug, repo):
    repo.commit("ours", {"certs/test.key": "hidden-3\n"})
    repo.git("fetch", "-q")
    assert "conflicts in certs/test.key" in await hug.fails("remote.pull", "failed")
    assert (await hug.call("branch.abort")).question
    await hug("branch.abort")
    assert (repo.read("certs/test.key"), repo.status) == ("hidden-3\n", [])


async def test_no_approval_lets_git_replace_the_gateways_config(make_gateway, repo):
    repo.commit("config", {"gate/config.yaml": "{}\n"})
    repo.commit("tune it", {"gate/config.yaml": "limits: {timeout: 50}\n"})
    hug = Hug(make_gateway(repo.path / "gate/config.yaml"), cwd=str(repo.path))
    assert "gate/config.yaml" in await hug.fails("h.rewind", "denied")
