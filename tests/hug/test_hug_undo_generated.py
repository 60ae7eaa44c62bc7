"""Every change that can be undone, then random work, then the undo. The twin gets the work, and never the change."""

import random
import shutil

import pytest

from tests.hug.repos import Folder

SHARED = ["one.txt", "two.txt", "src/three.txt", "edited.txt", "staged.txt", "both.txt"]
"""Changes use the first six lines of these files, and later work the last six."""
OTHERS = ["other.txt", "lib/other.txt"]


def with_line(text, number, line):
    lines = text.splitlines()
    lines[number] = line
    return "\n".join(lines) + "\n"


def edit(repo, name, number, line):
    repo.write(name, with_line(repo.read(name), number, line))


@pytest.fixture
def project(empty):
    repo = empty
    files = {name: "".join(f"{name} {n}\n" for n in range(12)) for name in (*SHARED, *OTHERS)}
    repo.commit("root", files | {".gitignore": "*.log\n", "old.txt": "old\n"})
    for branch, name in (("side", "one.txt"), ("clash", "two.txt")):
        repo.git("switch", "-qc", branch, "main")
        edit(repo, name, 1, branch)
        repo.commit(branch, {f"{branch}.txt": f"{branch}\n"})
    repo.git("tag", "-am", "release", "v1")
    repo.git("switch", "-q", "main")
    edit(repo, "two.txt", 1, "main")
    (repo.path / "old.txt").unlink()
    repo.commit("second")
    edit(repo, "src/three.txt", 2, "main")
    repo.commit("third", {"new.txt": "new\n"})
    repo.write("debug.log")
    return repo


def clean(repo):
    pass


def dirty(repo):
    edit(repo, "staged.txt", 3, "staged")
    edit(repo, "both.txt", 0, "staged")
    repo.git("add", "-A")
    edit(repo, "both.txt", 4, "edited")
    edit(repo, "edited.txt", 5, "edited")
    repo.write("notes/loose.sh", "loose\n", 0o750)


def stashed(repo):
    dirty(repo)
    repo.git("stash", "-qu")


def autostashing(repo):
    repo.git("config", "rebase.autoStash", "true")
    dirty(repo)
    edit(repo, "one.txt", 4, "edited")


def parked(repo):
    repo.git("switch", "-qc", "WIP/parked")
    dirty(repo)
    repo.commit("[WIP] parked")
    repo.git("switch", "-q", "main")


def behind(repo):
    """It has not fetched, so the plan cannot know what comes."""
    remote = repo.clone(repo.path.parent / "remote")
    repo.git("remote", "add", "origin", remote.path)
    edit(remote, "one.txt", 1, "theirs")
    remote.commit("theirs", {"theirs.txt": "theirs\n"})


def stranded(repo):
    repo.git("switch", "-q", "--detach")
    edit(repo, "one.txt", 1, "detached")
    repo.commit("detached")


def conflicted(repo):
    repo.git("merge", "clash", check=False)


def resolved(repo):
    conflicted(repo)
    repo.git("checkout", "--theirs", "two.txt")
    repo.git("add", "two.txt")


ALL = {"all": True}
CHANGES = {
    "discard": (dirty, "w.discard", ALL),
    "discard staged": (dirty, "w.discard", ALL | {"staged": True}),
    "wipe": (dirty, "w.wipe", ALL),
    "purge": (dirty, "w.purge", ALL | {"ignored": True, "untracked": True}),
    "get": (dirty, "w.get", {"paths": ["."], "target": "side"}),
    "stage": (dirty, "w.stage", ALL),
    "unstage": (dirty, "w.unstage", ALL),
    "commit": (dirty, "w.commit", ALL | {"message": "all"}),
    "amend": (dirty, "w.commit", {"amend": True}),
    "wip": (dirty, "w.wip", {"message": "park"}),
    "wip and stay": (dirty, "w.wip", {"message": "park", "stay": True}),
    "unwip": (parked, "w.unwip", {}),
    "back": (dirty, "h.back", {"target": "2"}),
    "undo": (dirty, "h.undo", {"target": "2"}),
    "rollback": (dirty, "h.rollback", {}),
    "rewind": (dirty, "h.rewind", {"target": "2"}),
    "rewind detached": (stranded, "h.rewind", {}),
    "squash": (dirty, "h.squash", {}),
    "pick": (clean, "h.pick", {"target": "side"}),
    "revert": (clean, "h.revert", {}),
    "merge": (clean, "branch.merge", {"target": "side"}),
    "rebase": (clean, "branch.rebase", {"target": "side"}),
    "pull": (behind, "remote.pull", {}),
    "stash": (stashed, "stash.apply", {}),
    "stash push": (dirty, "stash.push", {"untracked": True}),
    "stash pop": (stashed, "stash.pop", {}),
    "fix up": (dirty, "w.commit", {"fixup": "HEAD~", "paths": ["edited.txt", "both.txt"]}),
    "reword": (dirty, "h.reword", {"target": "HEAD~", "message": "better"}),
    "untrack": (dirty, "w.untrack", {"paths": ["new.txt"]}),
    "zap": (dirty, "w.zap", ALL),
    "squash merge": (clean, "branch.merge", {"target": "side", "squash": True, "message": "side"}),
    "rebase onto": (clean, "branch.rebase", {"target": "HEAD~", "onto": "side"}),
    "autostash": (autostashing, "branch.rebase", {"target": "side"}),
    "move": (dirty, "h.move", {"branch": "topic"}),
    "move to a branch": (clean, "h.move", {"branch": "side"}),
    "switch": (stranded, "branch.switch", {"name": "main"}),
    "merge that stops": (clean, "branch.merge", {"target": "clash"}),
    "rebase that stops": (clean, "branch.rebase", {"target": "clash"}),
    "resolve": (conflicted, "w.resolve", ALL | {"side": "theirs"}),
    "continue": (resolved, "branch.continue", {}),
    "abort": (conflicted, "branch.abort", {}),
    "delete branch": (dirty, "branch.delete", {"name": "side"}),
    "delete tag": (dirty, "tag.delete", {"name": "v1"}),
}
NO_PLACE_FOR_COMMITS = {
    *("wip and stay", "switch", "merge that stops", "rebase that stops", "resolve", "continue", "abort"),
    *("move", "move to a branch"),
}
"""The twin is on another branch, or one of the two is in the middle of a merge."""


def edit_in_git(repo, source, name, number, line, **env):
    """Change a line in the index's version of a file, and leave the file alone."""
    scratch = repo.write(".git/scratch", with_line(repo.git("show", f"{source}:{name}"), number, line))
    repo.git("update-index", "--cacheinfo", f"100644,{repo.git('hash-object', '-w', scratch)},{name}", **env)


def commit_line(repo, ref, name, number, line):
    index = {"GIT_INDEX_FILE": str(repo.path / ".git/scratch-index")}
    repo.git("read-tree", ref, **index)
    edit_in_git(repo, ref, name, number, line, **index)
    repo.git("update-ref", ref, repo.git("commit-tree", "-p", ref, "-m", line, repo.git("write-tree", **index)))


def work(repo, kind, name, number, line):
    if kind == "new file":
        repo.write(f"notes/{line}", line)
    elif kind == "new branch":
        repo.git("branch", line.replace(" ", "-"), "clash~")
    elif kind == "commit elsewhere":
        repo.git("branch", "elsewhere", "clash~", check=False)
        commit_line(repo, "refs/heads/elsewhere", name, number, line)
    else:
        edit(repo, name, number, line)
        if kind in ("stage", "commit"):
            edit_in_git(repo, "", name, number, line)
        if kind == "commit":
            commit_line(repo, "HEAD", name, number, line)


def outcome(repo):
    """As `everything`, with trees and subjects for the ids of commits, which depend on the time."""
    state = repo.everything()
    refs = ["HEAD", *repo.git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").split()]
    return state | {"head": state["head"][0], "refs": {ref: repo.git("log", "--format=%T %s", ref) for ref in refs}}


def cases(quick, seeds):
    for name in CHANGES:
        for seed in range(seeds):
            yield pytest.param(name, seed, marks=[] if seed == 0 and name in quick else [pytest.mark.long])


async def change(hug, name):
    _, action, arguments = CHANGES[name]
    reply = await hug.harness.approved(f"hug.{action}", **hug.fixed, **arguments)
    assert "undo" in reply.data and reply.is_error == name.endswith("stops"), reply.text
    return reply.data


@pytest.mark.sampled
@pytest.mark.parametrize(("name", "seed"), list(cases(CHANGES, 3)))
async def test_an_undo_keeps_unrelated_work_and_asks_nobody(hug, project, home, name, seed):
    dice = random.Random(f"{name} {seed}")
    CHANGES[name][0](project)
    twin = Folder(shutil.copytree(project.path, home / "twin", symlinks=True))
    done = await change(hug, name)
    kinds = ["edit", "edit", "stage", "new file", "new branch", "commit elsewhere"]
    if name not in NO_PLACE_FOR_COMMITS:
        kinds += ["commit"] * 3
    in_conflict = project.git("ls-files", "--unmerged") + twin.git("ls-files", "--unmerged")
    names = [file for file in (*SHARED, *OTHERS) if file not in in_conflict]
    for step in range(7):
        later = dice.choice(kinds), dice.choice(names), dice.randrange(-6, 0), f"later {step}"
        work(project, *later)
        work(twin, *later)
    await hug.undo(done)
    assert outcome(project) == outcome(twin)


def overlap(repo, dice, before, after):
    """Later work on the very thing that the change altered."""
    files = [
        name for name in {*before["files"], *after["files"]} if before["files"].get(name) != after["files"].get(name)
    ]
    entries = set(before["index"].split("\n")) ^ set(after["index"].split("\n"))
    if files:
        repo.write(dice.choice(sorted(files)), "all later\n")
    elif entries:
        name = dice.choice(sorted(entries)).partition("\t")[2]
        blob = repo.git("hash-object", "-w", repo.write(".git/scratch", "all later\n"))
        repo.git("update-index", "--add", "--cacheinfo", f"100644,{blob},{name}")
    else:
        ref = min(set(before["refs"].split("\n")) - set(after["refs"].split("\n"))).partition("\t")[2]
        repo.git("update-ref", ref, repo.git("commit-tree", "-m", "later", "HEAD^{tree}"))


@pytest.mark.parametrize(("name", "seed"), list(cases(["wipe", "commit", "wip", "merge that stops", "delete tag"], 2)))
async def test_an_undo_asks_about_overlapping_work_and_saves_it(hug, gateway, project, name, seed):
    CHANGES[name][0](project)
    before = project.everything()
    done = await change(hug, name)
    overlap(project, random.Random(f"{name} {seed}"), before, project.everything())
    later = project.everything()
    reply = await gateway.call("gateway.undo.apply", id=done["undo"])
    assert reply.question and "lose " in reply.question.text and project.everything() == later, reply.text
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert project.everything() == before
    branches = project.git("for-each-ref", "--format=%(refname)", "refs/heads").split()
    project.git("reflog", "expire", "--expire=now", "HEAD", *branches)
    project.git("gc", "-q", "--prune=now")
    await hug.undo(undone)
    assert project.everything() == later
