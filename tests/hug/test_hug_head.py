import pytest

MOVES = ["back", "undo", "rollback", "rewind", "squash"]


@pytest.mark.parametrize("move", MOVES)
async def test_a_dry_run_changes_nothing_and_an_undo_is_exact(hug, messy, move):
    before, objects = messy.everything(), messy.git("count-objects")
    planned = await hug(f"h.{move}", target="2", dry_run=True)
    assert any("third" in line for line in planned["effects"]) and any(
        "src/c.txt" in line for line in planned["effects"]
    )
    assert (messy.everything(), messy.git("count-objects")) == (before, objects)
    done = await hug(f"h.{move}", target=2)
    assert "third" not in messy.subjects
    await hug.undo(done)
    assert messy.everything() == before


@pytest.mark.parametrize(
    ("move", "status"),
    [
        ("back", ["M  a.txt", " M b.txt"]),
        ("undo", [" M a.txt", " M b.txt"]),
        ("rollback", [" M b.txt"]),
        ("rewind", []),
    ],
)
async def test_each_move_keeps_what_hug_keeps(hug, repo, move, status):
    repo.write("b.txt", "edited\n")
    await hug(f"h.{move}")
    assert (repo.subjects, repo.status) == (["second", "first"], status)


async def test_rewind_waits_for_a_person_and_says_what_is_pushed(hug, repo, origin):
    repo.commit("local")
    reply = await hug.call("h.rewind", target="2")
    assert reply.error.kind == "approval_required" and repo.subjects[0] == "local"
    assert "third (pushed)" in reply.text and "local (pushed)" not in reply.text
    assert (await hug.call("h.rewind", upstream=True)).error.kind == "approval_required"
    await hug("h.rewind", upstream=True)
    assert (await hug("h.rewind", upstream=True))["outcome"] == "unchanged"


async def test_an_approval_does_not_cover_later_edits(hug, repo, gateway):
    repo.write("b.txt", "small\n")
    gateway.gateway.approve((await hug.call("h.rewind")).question.id)
    repo.write("b.txt", "a day's work\n")
    assert (await hug.call("h.rewind")).error.kind == "approval_required"


async def test_bad_targets(hug, repo):
    tip = repo.head
    assert "has 2 before" in await hug.fails("h.back", "not_found", target="3")
    await hug.fails("h.back", "invalid_input", target="0")
    await hug.fails("h.back", "invalid_input", target="1", upstream=True)
    assert "no upstream" in await hug.fails("h.back", "not_found", upstream=True)
    await hug("h.rewind")
    assert "ahead" in await hug.fails("h.undo", "invalid_input", target=tip)
    assert (await hug("h.rewind", target=tip))["commit"] == tip


async def test_rollback_refuses_overlapping_edits(hug, repo):
    repo.write("a.txt", "mine\n")
    assert "a.txt" in await hug.fails("h.rollback", "failed")


@pytest.mark.parametrize(("move", "status"), [("back", ["A  a.txt"]), ("undo", ["?? a.txt"]), ("rollback", [])])
async def test_a_lone_root_commit_can_go(hug, empty, move, status):
    empty.commit("only", {"a.txt": "one\n"})
    before = empty.everything()
    done = await hug(f"h.{move}")
    assert (empty.head, empty.status) == ("", status)
    await hug.undo(done)
    assert empty.everything() == before


async def test_a_time_counts_from_head_and_keeps_the_oldest_commit_since(hug, empty):
    for day in (1, 10, 11, 12):
        empty.commit(f"day {day}", date=f"2020-01-{day:02}T12:00:00")
    await hug("h.back", temporal="3 days ago")
    assert empty.subjects[0] == "day 10"


async def test_squash_lists_old_messages_and_survives_a_failing_hook(hug, repo):
    before = repo.everything()
    repo.hook("pre-commit", "echo not today; exit 1")
    assert "not today" in await hug.fails("h.squash", "failed")
    assert repo.everything() == before
    repo.hook("pre-commit", "exit 0")
    await hug("h.squash")
    assert repo.git("log", "-1", "--format=%B").split() == ["[squash]", "2", "commits", "second", "third"]


async def test_a_held_index_lock_is_named(hug, repo):
    await hug("repo.status")
    repo.write(".git/index.lock", "")
    assert "index.lock" in await hug.fails("h.rewind", "failed")
    assert (await hug("repo.status"))["clean"]
