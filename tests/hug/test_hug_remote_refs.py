"""Deleting a remote's branches and tags, and moving a tag here and there."""

import shutil

import pytest

from tests.hug.repos import Folder, Hug
from tests.hug.test_hug_twins import DATES, SIGNER


@pytest.fixture
def origin(origin, repo, monkeypatch):
    """It also has the branch `topic`, which this repository only tracks, and the tags `light` and `v1`."""
    for name, value in DATES.items():
        monkeypatch.setenv(name, value)
    repo.git("tag", "light", "HEAD~")
    repo.git("tag", "--cleanup=verbatim", "-m", "one\n\n# notes  \n", "v1", "HEAD~2")
    topic = repo.git("commit-tree", "-p", "HEAD", "-m", "only there", "HEAD^{tree}")
    repo.git("push", "-q", "origin", "light", "v1", f"{topic}:refs/heads/topic")
    repo.git("remote", "set-url", "origin", "../origin.git")
    return origin


@pytest.fixture
def twin(origin, repo, home):
    for folder in (repo, origin):
        shutil.copytree(folder.path, home / "twin" / folder.path.name)
    return Folder(home / "twin/app")


def refs(repo):
    """Here and on the remote."""
    here = repo.git("for-each-ref", "refs/heads", "refs/tags", "refs/remotes")
    return here, Folder(repo.path.parent / "origin.git").git("for-each-ref")


@pytest.mark.parametrize(("kind", "name"), [("branch", "topic"), ("tag", "light"), ("tag", "v1")])
async def test_a_delete_asks_and_ends_as_plain_gits(hug, repo, twin, kind, name):
    asked = await hug.call("remote.delete", **{kind: name})
    assert repo.git("rev-parse", f"{'origin/' if kind == 'branch' else ''}{name}^0")[:10] in asked.question.text
    await hug("remote.delete", **{kind: name})
    twin.git("push", "origin", "--delete", name)
    assert refs(repo) == refs(twin)


@pytest.mark.parametrize("name", ["topic", "kept"])
async def test_the_answer_says_how_to_put_a_branch_back(hug, repo, origin, name):
    repo.git("push", "-q", "origin", "main:kept")
    repo.git("branch", "kept")
    before = origin.git("for-each-ref")
    done = await hug("remote.delete", branch=name)
    assert ("No other ref" in str(done["warnings"])) == (name == "topic")
    assert ("only there" in str(done["effects"])) == (name == "topic")
    for call in done["put_back"].removesuffix(".").split(", then "):
        action, *words = call.split()
        await hug(action, **dict(word.split("=") for word in words))
    assert origin.git("for-each-ref") == before


async def test_a_branch_and_a_tag_of_one_name_are_told_apart(hug, repo, origin):
    repo.git("push", "-q", "origin", "main:refs/heads/v1")
    await hug("remote.delete", branch="v1")
    assert origin.git("for-each-ref", "--format=%(refname)", "refs/*/v1") == "refs/tags/v1"


@pytest.mark.parametrize(("kind", "ref"), [("branch", "refs/heads/topic"), ("tag", "refs/tags/light")])
async def test_a_ref_that_has_moved_stays_until_its_new_commit_is_shown(hug, repo, origin, kind, ref):
    unseen = origin.git("commit-tree", "-p", "main", "-m", "unseen", "main^{tree}")
    origin.git("update-ref", ref, unseen)
    arguments = {kind: ref.split("/")[2]}
    assert f"lease={unseen[:10]}" in await hug.fails("remote.delete", "failed", **arguments)
    assert origin.git("rev-parse", ref) == unseen
    assert "unseen" in str((await hug("remote.delete", **arguments, lease=unseen[:10]))["effects"])
    assert origin.git("for-each-ref", ref) == ""


async def test_a_push_between_the_look_and_the_delete_is_not_lost(hug, repo, origin, home):
    race = f'#!/bin/sh\ngit -C {origin.path} update-ref refs/heads/topic main\nexec git receive-pack "$@"\n'
    repo.git("config", "remote.origin.receivepack", Folder(home).write("race", race, 0o755))
    assert "has moved" in await hug.fails("remote.delete", "failed", branch="topic")
    assert origin.git("rev-parse", "topic") == repo.head


async def test_the_plan_warns_of_the_default_branch_and_uses_no_network(hug, repo, origin):
    shutil.rmtree(origin.path)
    assert "may be" in str((await hug("remote.delete", branch="main", dry_run=True))["warnings"])
    repo.git("remote", "set-head", "origin", "topic")
    warnings = str((await hug("remote.delete", branch="topic", dry_run=True))["warnings"])
    assert "is the default branch" in warnings and "No other ref" in warnings
    warnings = str((await hug("remote.delete", branch="main", dry_run=True))["warnings"])
    assert "default" not in warnings and "upstream of main" in warnings


async def test_a_tag_that_was_deleted_here_first(hug, repo, origin):
    await hug("tag.delete", name="v1")
    assert "tag.create name=v1" in (await hug("remote.delete", tag="v1"))["put_back"]
    repo.git("tag", "-d", "light")
    assert "`lease`" in await hug.fails("remote.delete", "not_found", tag="light")
    await hug("remote.delete", tag="light", lease="HEAD~")
    assert origin.git("tag") == ""


async def test_bad_input_to_a_delete(hug, repo, origin):
    before = refs(repo)
    for arguments in ({}, {"branch": "topic", "tag": "v1"}, {"branch": "*", "lease": "HEAD"}, {"branch": "HEAD"}):
        await hug.fails("remote.delete", "invalid_input", **arguments)
    assert "topic" in await hug.fails("remote.delete", "not_found", branch="topik")
    await hug.fails("remote.delete", "not_found", tag="never", lease="HEAD")
    assert refs(repo) == before


async def test_rules_on_pushes_and_on_deleting_tags_bind_these_too(make_gateway, repo, origin):
    rules = [{"match": name, "do": "deny"} for name in ("hug.remote.push", "hug.tag.delete")]
    hug = Hug(make_gateway({"policy": {"rules": rules}}), cwd=str(repo.path))
    await hug.fails("remote.delete", "denied", branch="topic")
    await hug.fails("tag.create", "denied", name="v1", force=True)


@pytest.mark.parametrize(
    ("name", "message", "plain"),
    [
        ("light", None, []),
        ("light", "now annotated", ["-m", "now annotated"]),
        ("v1", None, ["--cleanup=verbatim", "-m", "one\n\n# notes  \n"]),
        ("v1", "other words", ["-m", "other words"]),
    ],
)
async def test_a_moved_tag_and_its_forced_push_end_as_plain_gits(hug, repo, twin, name, message, plain):
    assert "force=true" in await hug.fails("tag.create", "failed", name=name)
    arguments = {"name": name, "force": True} | ({"message": message} if message else {})
    assert (await hug.call("tag.create", **arguments)).question
    await hug("tag.create", **arguments)
    assert "force=true" in await hug.fails("remote.push", "failed", tag=name)
    assert (await hug.call("remote.push", tag=name, force=True)).question
    await hug("remote.push", tag=name, force=True)
    twin.git("tag", "-f", *plain, name)
    twin.git("push", "-f", "origin", name)
    assert refs(repo) == refs(twin)


async def test_a_move_is_undone_here_and_then_there(hug, repo, origin):
    before = refs(repo)
    first = await hug("tag.create", name="v1", target="HEAD~", force=True)
    second = await hug("tag.create", name="v1", force=True)
    assert (await hug("tag.create", name="v1", force=True))["outcome"] == "unchanged"
    await hug("remote.push", tag="v1", force=True)
    repo.git("gc", "-q", "--prune=now")
    await hug.undo(second)
    await hug.undo(first)
    await hug("remote.push", tag="v1", force=True)
    assert refs(repo) == before


async def test_force_creates_a_tag_that_is_new_and_asks_nobody(hug, repo):
    assert (await hug.call("tag.create", name="v2", force=True)).data["outcome"] == "done"
    await hug.fails("tag.create", "invalid_input", name="v*", force=True)


async def test_a_signature_is_not_kept_as_part_of_the_message(hug, repo, home):
    repo.git("config", "gpg.program", Folder(home).write("signer", SIGNER, 0o755))
    repo.git("tag", "-sm", "signed words", "v1", "HEAD~")
    assert "signature" in (await hug("tag.create", name="v1", force=True))["warnings"][0]
    assert repo.git("cat-file", "tag", "v1").endswith("\n\nsigned words")


async def test_a_forced_push_of_a_tag_holds_a_lease(hug, repo, origin):
    await hug("tag.create", name="v1", force=True)
    theirs = origin.git("rev-parse", "topic")
    origin.git("tag", "-f", "v1", theirs)
    assert f"lease={theirs[:10]}" in await hug.fails("remote.push", "failed", tag="v1", force=True)
    assert origin.git("rev-parse", "v1") == theirs
    await hug("remote.push", tag="v1", force=True, lease=theirs[:10])
    assert origin.git("rev-parse", "v1") == repo.git("rev-parse", "v1")


async def test_a_tag_that_was_moved_in_a_terminal_needs_its_lease_named(hug, repo, origin):
    old = repo.git("rev-parse", "light")
    repo.git("tag", "-f", "light")
    assert "`lease`" in await hug.fails("remote.push", "failed", tag="light", force=True)
    assert f"force=true lease={old[:10]}" in await hug.fails("remote.push", "failed", tag="light")
    await hug.fails("remote.push", "invalid_input", tag="light", lease=old)
    await hug("remote.push", tag="light", force=True, lease=old)
    assert origin.git("rev-parse", "light") == repo.head


async def test_the_lease_is_checked_where_the_push_goes(hug, repo, origin, home):
    fork = Folder.init(home / "fork.git", "--bare")
    repo.git("push", "-q", fork.path, "main:refs/tags/light")
    repo.git("config", "remote.origin.pushurl", fork.path)
    await hug("remote.delete", tag="light", lease="main")
    assert (fork.git("tag"), origin.git("tag")) == ("", "light\nv1")
