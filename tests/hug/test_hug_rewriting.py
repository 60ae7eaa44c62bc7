"""Changing older commits, moving commits between branches, and squashing a branch."""

import pytest

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def story(repo):
    repo.commit("long", {"long.txt": LINES}, author="Ada", date="2024-01-01T10:00:00+05:30")
    repo.commit("later\n\n# a heading\nbody", {"long.txt": LINES.replace("line 15", "later 15")})
    repo.commit("last", {"z.txt": "zed\n"})
    repo.write("long.txt", repo.read("long.txt").replace("line 2\n", "fixed 2\n"))
    return repo


def people(repo):
    return repo.git("log", "--format=%an %ae %ad %B", "--date=raw")


async def test_an_older_commit_is_fixed_up_in_one_call_beside_other_work(hug, story):
    story.write("b.txt", "staged\n")
    story.git("add", "b.txt")
    story.write("a.txt", "unstaged\n")
    before, authors = story.everything(), people(story)
    done = (await hug.call("w.commit", fixup="HEAD~2", paths=["long.txt"])).data
    assert story.git("show", "HEAD~2:long.txt") + "\n" == LINES.replace("line 2\n", "fixed 2\n")
    assert done["rewritten"] == story.git("rev-parse", "HEAD~2") and not done.get("warnings")
    assert story.status == [" M a.txt", "M  b.txt"] and people(story) == authors and story.files() == before["files"]
    await hug.undo(done)
    assert story.everything() == before


async def test_a_fixup_takes_hunks_new_and_deleted_files_and_a_message(hug, story):
    [hunk] = await hug.hunks()
    story.write('new "dir"/é|;.txt')
    (story.path / "b.txt").unlink()
    await hug("w.commit", fixup="HEAD~2", hunks=[hunk], paths=['new "dir"', "b.txt"], message="long, and more")
    changed = story.git("show", "--format=%s", "--name-status", "-z", "HEAD~2").replace("\n", "").split("\0")
    assert changed == ["long, and more", "D", "b.txt", "A", "long.txt", "A", 'new "dir"/é|;.txt', ""]
    assert story.status == []


@pytest.mark.parametrize(("name", "text"), [("long.txt", "all new\n"), ("z.txt", "only a later commit has it\n")])
async def test_a_fixup_that_overlaps_a_later_commit_changes_nothing(hug, story, name, text):
    story.write(name, text)
    before = story.everything()
    assert "autosquash" in await hug.fails("w.commit", "failed", fixup="HEAD~2", paths=[name])
    assert story.everything() == before


@pytest.mark.parametrize(("old", "new"), [("x", "x/y"), ("x/y", "x")])
async def test_a_fixup_displaces_no_file_or_folder_of_an_older_commit(hug, repo, old, new):
    repo.commit("had it", {old: "old\n"})
    repo.git("rm", "-qr", "x")
    repo.commit("lost it")
    repo.write(new)
    await hug.fails("w.commit", "failed", fixup="HEAD~", all=True)


async def test_merges_stay_merges_and_other_branches_stay_put(hug, repo):
    repo.git("switch", "-qc", "side", "HEAD~2")
    side = repo.commit("aside", {"s.txt": "ess\n"})
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "--no-edit", "side")
    repo.write("src/c.txt", "fixed\n")
    await hug("w.commit", fixup="HEAD~2", all=True)
    assert repo.git("rev-parse", "HEAD^2", "side").split() == [side, side] and repo.status == []
    assert repo.git("log", "--format=%s", "--", "src/c.txt") == "second"


async def test_a_reword_changes_only_the_message_and_warns_of_what_was_pushed(hug, messy, origin):
    messy.git("commit", "-q", "--allow-empty", "--only", "-m", "not pushed")
    before, trees = messy.everything(), messy.git("log", "--format=%T")
    done = (await hug.call("h.reword", target="HEAD~3", message="the first\n\nwith $(a) `body`")).data
    assert messy.git("log", "-1", "--format=%B", "HEAD~3") == "the first\n\nwith $(a) `body`\n"
    assert messy.git("log", "--format=%T") == trees and messy.status == before["status"]
    assert done["warnings"] == ["Already pushed: 3 of these commits. Others may have built on them."]
    assert (await hug("h.reword", message="not pushed"))["outcome"] == "unchanged"
    await hug.undo(done)
    assert messy.everything() == before


async def test_a_reword_is_judged_by_the_hook_on_messages(hug, repo):
    repo.hook("commit-msg", 'grep -q ^fix: "$1" && printf "\\nChecked: yes\\n" >>"$1"')
    before = repo.everything()
    await hug.fails("h.reword", "failed", target="HEAD~", message="sloppy")
    assert repo.everything() == before
    await hug("h.reword", target="HEAD~", message="fix: good")
    assert repo.git("log", "-1", "--format=%B", "HEAD~") == "fix: good\n\nChecked: yes\n"


async def test_a_commit_that_cannot_be_changed_says_why(hug, repo, home):
    old = repo.head
    await hug("h.reword", message="again")
    assert "new ids" in await hug.fails("h.reword", "invalid_input", target=old, message="m")
    assert "HEAD~1" in await hug.fails("h.reword", "invalid_input", target="1", message="m")
    shallow = repo.clone(home / "shallow", "--depth=1")
    assert "shallow" in await hug.fails("h.reword", "failed", cwd=str(shallow.path), message="m")


async def test_a_rebase_onto_lists_what_it_leaves_out(hug, repo):
    done = await hug("branch.rebase", target="HEAD~", onto="HEAD~2", dry_run=True)
    assert [line.split()[0] for line in done["effects"][:3]] == ["rebase", "rewrite", "leave"]
    assert done["effects"][2].endswith(" second") and "file src/c.txt (deleted)" in done["effects"]
    assert (await hug("branch.rebase", target="HEAD~2", autosquash=True))["outcome"] == "unchanged"


async def test_a_squash_that_conflicts_is_finished_with_its_message(hug, repo):
    repo.git("switch", "-qc", "side", "HEAD~")
    repo.commit("aside", {"a.txt": "side\n"})
    repo.git("switch", "-q", "main")
    await hug.fails("branch.merge", "failed", target="side", squash=True, message="all of side")
    await hug("w.resolve", all=True, side="theirs")
    await hug("branch.continue")
    assert repo.subjects[:2] == ["all of side", "third"] and repo.read("a.txt") == "side\n"


async def test_commits_that_conflict_with_their_new_branch_stay_where_they_were(hug, repo):
    repo.git("branch", "old", "HEAD~2")
    before = repo.everything()
    assert "a.txt" in await hug.fails("h.move", "failed", branch="old")
    assert repo.everything() == before
    await hug("h.move", branch="old", target="2")
    assert repo.git("branch", "--format=%(HEAD)%(refname:short) %(subject)") == " main first\n*old third"


async def test_a_reword_takes_the_message_given_though_a_hook_commits(hug, repo):
    repo.hook("post-commit", '[ -n "$X" ] || X=1 git commit --allow-empty -qm bump')
    assert "A hook made more commits" in await hug.text("h.reword", target="HEAD~1", message="new")
    assert repo.subjects == ["third", "new", "first"]


async def test_a_reword_folds_in_nothing_that_a_hook_stages(hug, repo):
    repo.hook("pre-commit", "git add -u")
    repo.write("b.txt", "wip\n")
    await hug("h.reword", target="HEAD~1", message="new")
    assert repo.git("show", "HEAD:b.txt") == "bee" and repo.status == [" M b.txt"]


async def test_a_squash_keeps_a_subject_that_starts_with_a_hash_through_a_conflict(hug, repo):
    repo.git("switch", "-c", "t")
    repo.commit("t", {"a.txt": "t\n"})
    repo.git("switch", "main")
    repo.commit("m", {"a.txt": "m\n"})
    await hug.fails("branch.merge", "failed", target="t", squash=True, message="#12 fix it\n\nbody")
    await hug("w.resolve", paths=["a.txt"], side="theirs")
    await hug("branch.continue")
    assert repo.git("log", "-1", "--format=%B") == "#12 fix it\n\nbody\n"


async def test_autosquash_says_that_a_fixup_of_a_commit_outside_the_range_stays(hug, repo):
    repo.git("switch", "-c", "t")
    repo.commit("fixup! third", {"a.txt": "x\n"})
    done = await hug("branch.rebase", target="main", autosquash=True)
    assert done["outcome"] == "unchanged" and "name no commit that is rebased" in done["warnings"][0]


@pytest.mark.parametrize("change", ["a new file", "a line"])
async def test_a_fixup_that_takes_back_a_later_commits_change_is_an_overlap(hug, story, change):
    if change == "a line":
        story.write("long.txt", story.read("long.txt").replace("later 15", "line 15"))
    else:
        story.git("rm", "-q", "z.txt")
    before = story.everything()
    assert "changed the same part" in await hug.fails("w.commit", "failed", fixup="HEAD~2", all=True)
    assert story.everything() == before


@pytest.mark.parametrize("branch", ["old", "new"])
async def test_a_failing_post_checkout_hook_does_not_leave_a_move_half_done(hug, repo, branch):
    repo.git("branch", "old", "HEAD~1")
    repo.hook("post-checkout", "exit 1")
    assert "post-checkout hook failed" in await hug.text("h.move", branch=branch)
    assert repo.git("branch", "--show-current") == branch and repo.subjects[0] == "third"
    assert repo.git("log", "-1", "--format=%s", "main") == "second"
