"""Staging, committing and dropping part of a file."""

import difflib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsgate_hug.git.hunks import parse_hunks, splice

LINES = "".join(f"line {number}\n" for number in range(40))


def edited(*numbers):
    return "".join(f"{'edit' if number in numbers else 'line'} {number}\n" for number in range(40))


@pytest.fixture
def three(repo):
    repo.commit("long", {"long.txt": LINES})
    repo.write("long.txt", edited(2, 20, 38))
    return repo


def versions(repo, name="long.txt"):
    return [repo.git("show", f"HEAD:{name}") + "\n", repo.git("show", f":{name}") + "\n", repo.read(name)]


async def test_two_of_three_hunks_are_committed_in_two_calls_and_that_is_undone(hug, three):
    first, _, last = await hug.hunks()
    three.write("b.txt", "staged\n")
    three.git("add", "b.txt")
    before = three.everything()
    done = await hug.call("w.commit", hunks=[first, last], message="two of three")
    assert versions(three) == [edited(2, 38), edited(2, 38), edited(2, 20, 38)]
    assert three.status == ["M  b.txt", " M long.txt"] and not list(three.path.glob(".git/opsgate*"))
    assert f"include hunk {last} of long.txt at line 36 (+1 -1)" in done.data["effects"]
    await hug.undo(done.data)
    assert three.everything() == before


async def test_an_id_holds_while_its_lines_do_wherever_they_move(hug, three):
    first, middle, last = await hug.hunks()
    three.write("long.txt", "new top\n" + edited(2, 20, 38))
    assert first in await hug.fails("w.stage", "not_found", hunks=[first, middle])
    await hug("w.stage", hunks=[middle])
    assert (await hug("w.stage", hunks=[middle]))["outcome"] == "unchanged"
    await hug("w.commit", hunks=f"{middle}, hunk={last}", message="one staged and one not")
    assert versions(three) == [edited(20, 38), edited(20, 38), "new top\n" + edited(2, 20, 38)]


async def test_staged_hunks_that_were_not_chosen_stay_staged(hug, three):
    first, middle, _ = await hug.hunks()
    await hug("w.stage", hunks=[first])
    await hug("w.commit", hunks=[middle], message="the middle")
    assert versions(three) == [edited(20), edited(2, 20), edited(2, 20, 38)]


async def test_equal_hunks_have_ids_of_their_own_and_none_passes_to_the_other(hug, repo):
    block = "a\nb\nc\n{}\nd\ne\nf\ng\n"
    repo.commit("twice", {"twice.txt": block.format("x") * 2})
    repo.write("twice.txt", block.format("y") * 2)
    first, second = await hug.hunks()
    await hug("w.discard", hunks=[second])
    assert repo.read("twice.txt") == block.format("y") + block.format("x")
    await hug.fails("w.discard", "not_found", hunks=[second])
    assert first != second


async def test_a_path_goes_whole_unless_it_holds_a_chosen_hunk(hug, three):
    first = (await hug.hunks())[0]
    three.write("new.txt")
    await hug("w.commit", hunks=[first], paths=["long.txt", "new.txt"], message="a hunk and a file")
    assert versions(three)[0] == edited(2) and three.status == [" M long.txt"]
    three.write("b.txt", "precious\n")
    await hug("w.discard", hunks=(await hug.hunks(file="long.txt"))[:1], paths=["."])
    assert (three.read("long.txt"), three.read("b.txt")) == (edited(2, 38), "precious\n")


async def test_dropping_hunks_asks_keeps_the_mode_and_is_undone(hug, three):
    first, middle, _ = await hug.hunks()
    await hug("w.stage", hunks=[first])
    (three.path / "long.txt").chmod(0o600)
    before = three.everything()
    assert f"lose hunk {middle}" in (await hug.call("w.discard", hunks=[first, middle])).question.text
    done = await hug("w.discard", hunks=[first, middle])
    assert versions(three) == [LINES, LINES, edited(38)] and three.files()["long.txt"][0] == "0o100600"
    await hug.undo(done)
    assert three.everything() == before


async def test_a_hook_sees_only_the_chosen_hunks_and_its_failure_changes_nothing(hug, three, home):
    three.hook("pre-commit", f"git diff --cached >{home}/seen; exit 1")
    before, ids = three.everything(), await hug.hunks()
    await hug.fails("w.commit", "failed", hunks=ids[1:2], message="refused")
    assert three.everything() == before and (home / "seen").read_text().count("+edit") == 1


async def test_a_hunk_that_rests_on_a_staged_one_is_not_committed_without_it(hug, three):
    three.git("add", "long.txt")
    three.write("long.txt", edited(2, 20, 38).replace("edit 2\n", "again 2\n"))
    before, [unstaged, staged, *_] = three.everything(), await hug.hunks()
    assert "overlap" in await hug.fails("w.commit", "failed", hunks=[unstaged], message="m")
    assert "overlap" in await hug.fails("w.discard", "failed", hunks=[staged])
    assert three.everything() == before
    await hug("w.commit", hunks=[unstaged, staged], message="both")
    assert versions(three)[0] == LINES.replace("line 2\n", "again 2\n")


@pytest.mark.parametrize("name", ["with space.txt", 'quote"\ttab', "é\\n", os.fsdecode(b"latin\xe9")])
@pytest.mark.parametrize("context", ["0", "3"])
async def test_odd_names_and_bytes_come_through_exactly(hug, repo, name, context):
    old = b"\xff first\r\n" + LINES.encode() + b"@@ -1 +1 @@\n-- last\r"
    repo.git("config", "diff.context", context)
    repo.commit("odd", {name: old})
    repo.write(name, b"top\n" + old + b" more")
    await hug("w.stage", hunks=(await hug.hunks())[1:])
    await hug("w.discard", hunks=(await hug.hunks())[:1])
    assert (repo.path / name).read_bytes() == old + b" more" and repo.status == [f"M  {name}"]


async def test_only_edits_to_plain_files_have_ids_and_the_patch_still_applies(hug, messy, home):
    (messy.path / "a.txt").unlink()
    assert len(await hug.hunks()) == 2 and await hug.hunks(commit1="HEAD") == []
    patch = (await hug("repo.diff", staged=True))["content"]
    (home / "patch").write_text(patch[patch.index("diff --git") :])
    messy.git("apply", "--cached", "--reverse", "--check", home / "patch")


async def test_a_file_under_the_repositorys_own_filter_goes_only_whole(hug, three):
    three.git("config", "filter.upper.clean", "tr a-z A-Z")
    three.write(".git/info/attributes", "long.txt filter=upper\n")
    assert "filter" in await hug.fails("w.stage", "failed", hunks=(await hug.hunks())[:1])


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "@@ -1 +1 @@\n", "\\ c\r\n", "-- d\n"]), max_size=30)


@given(TEXTS, TEXTS, st.integers(0, 2))
def test_all_of_a_patchs_hunks_give_the_new_file_and_none_the_old(old, new, context):
    lines = difflib.unified_diff(old, new, "a/f", "b/f", n=context)
    hunks = parse_hunks("diff --git a/f b/f\nindex 1..2 100644\n" + "".join(lines), b"key")
    base = "".join(old).encode()
    assert (splice(base, hunks), splice(base, [])) == ("".join(new).encode(), base)
    assert len({hunk.id for hunk in hunks}) == len(hunks)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.parametrize("action", ["w.discard", "w.unstage"])
async def test_a_file_that_git_does_not_look_at_gives_up_no_hunk(hug, three, flag, action):
    three.git("add", "long.txt")
    three.git("update-index", flag, "long.txt")
    three.write("long.txt", edited(2, 10, 20, 38))
    before = three.everything()
    assert "does not look at long.txt" in await hug.fails(action, "failed", hunks=(await hug.hunks())[:1])
    assert three.everything() == before


async def test_a_hook_that_stages_the_whole_file_is_reported_and_leaves_no_reversal_staged(hug, three):
    three.hook("pre-commit", "git diff --cached --name-only | xargs git add")
    done = await hug.call("w.commit", hunks=(await hug.hunks())[:1], message="m")
    assert "A hook staged long.txt anew" in done.text and three.status == []


async def test_twin_hunks_are_staged_one_after_the_other(hug, repo):
    block = "a\nb\nc\n{}\nd\ne\nf\n" + "pad\n" * 5
    repo.commit("f", {"f": block.format("old") * 2})
    repo.write("f", block.format("new") * 2)
    for status in ("MM f", "M  f"):
        await hug("w.stage", hunks=(await hug.hunks())[:1])
        assert repo.status == [status]
