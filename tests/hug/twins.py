"""A repository with its remotes, the changes to try in it, and the settings that bear on each."""

from dataclasses import dataclass

from tests.hug.repos import Folder

LINES = "".join(f"line {number}\n" for number in range(40))


def build_world(path):
    """`app` on main, with the remotes `origin` and `fork`. Origin is ahead of what app last fetched."""
    for name in ("origin", "fork"):
        Folder.init(path / f"{name}.git", "--bare")
    app = Folder.init(path / "app", "--template=")
    app.commit("first", {"a.txt": LINES, "b.txt": "bee\n", ".gitignore": "*.log\n"})
    app.commit("second", {"src/c.txt": "sea\n"})
    for name in ("origin", "fork"):
        app.git("remote", "add", name, f"../{name}.git")
        app.git("push", "-q", name, "main", "main:shared", "main:gone")
    app.git("branch", "--set-upstream-to=origin/main")
    app.git("switch", "-qc", "side", "HEAD~")
    app.commit("side one", {"a.txt": LINES.replace("line 3", "side 3")})
    app.commit("fixup! side one", {"s.txt": "ess\n"})
    app.git("switch", "-qc", "ahead", "main")
    app.commit("ahead", {"h.txt": "aitch\n"})
    app.git("tag", "-am", "a release", "v1")
    app.git("switch", "-q", "main")
    other = Folder(path / "origin.git").clone(path.parent / "colleague")
    other.commit("theirs", {"t.txt": "tea\n"})
    other.git("tag", "theirs-1")
    other.git("push", "-q", "origin", "main", "main:extra", ":gone", "theirs-1")
    other.commit("forked", {"f.txt": "eff\n"})
    other.git("push", "-q", path / "fork.git", "main:extra")


def state_of(path):
    app = Folder(path / "app")
    settings = app.git("config", "--local", "--get-regexp", r"^branch\.", check=False)
    return app.everything() | {
        "other refs": app.git("for-each-ref", "refs/remotes", "refs/tracked", "refs/stash"),
        "upstreams": sorted(settings.split("\n")),
        "origin": Folder(path / "origin.git").git("for-each-ref"),
        "fork": Folder(path / "fork.git").git("for-each-ref"),
    }


@dataclass
class Change:
    action: str
    arguments: dict
    plain: str
    """The same change as a shell line."""
    settings: list[str]
    before: str = ""
    """A shell line that both twins run first."""
    hunks: tuple[int, ...] = ()
    """Which of those that repo.diff shows are given as `hunks`."""


PUSH = [
    *(f"push.default={way}" for way in ("current", "upstream", "matching", "nothing")),
    *("remote.pushDefault=fork", "remote.pushDefault=../fork.git", "branch.{}.pushRemote=fork"),
    *("remote.origin.push=refs/heads/*:refs/heads/mine/*", "remote.origin.push=HEAD:refs/for/main"),
    *("remote.origin.push={}:elsewhere", "remote.origin.push=refs/heads/side", "remote.origin.push=:"),
    *("remote.origin.pushurl=../fork.git", "url.../fork.git.pushInsteadOf=../origin.git", "remote.origin.mirror=true"),
    *("push.followTags=true", "push.autoSetupRemote=true", "push.recurseSubmodules=check"),
]
FETCH = [
    *("fetch.prune=true", "remote.origin.prune=true", "fetch.prune=true fetch.pruneTags=true", "fetch.all=true"),
    *("remote.origin.tagOpt=--no-tags", "remote.origin.fetch=+refs/heads/*:refs/tracked/*", "branch.{}.remote=fork"),
    *("remote.origin.fetch=^refs/heads/extra", "url.../fork.git.insteadOf=../origin.git", "remote.pushDefault=fork"),
    *("branch.{}.remote=../fork.git", "fetch.writeCommitGraph=true"),
]
MERGE = [
    *("merge.ff=false", "merge.ff=only", "merge.log=true", "merge.autoStash=true", "merge.conflictStyle=diff3"),
    *(f"branch.{{}}.mergeOptions={flag}" for flag in ("--no-ff", "--ff-only", "--squash", "--no-commit", "-Xours")),
    *("pull.twohead=ours", "merge.suppressDest=main", "merge.verifySignatures=true", "rerere.enabled=true"),
]
REBASE = [
    *("rebase.autoSquash=true", "rebase.autoStash=true", "rebase.updateRefs=true", "rebase.backend=apply"),
    *("rebase.rebaseMerges=true", "rebase.forkPoint=true", "rebase.forkPoint=false", "merge.conflictStyle=diff3"),
]
PULL = [
    *(f"pull.rebase={way}" for way in ("true", "false", "merges", "interactive")),
    *("pull.ff=only", "pull.ff=false", "pull.ff=true", "pull.rebase=true pull.ff=only", "branch.{}.rebase=true"),
    *("pull.rebase=true branch.{}.rebase=false", "branch.{}.merge=refs/heads/extra", "branch.{}.remote=."),
    *("pull.rebase=interactive rebase.autoSquash=true", "pull.rebase=true rebase.autoStash=true"),
    *MERGE[:9],
    *FETCH,
]
BRANCH = [
    *(f"branch.autoSetupMerge={way}" for way in ("false", "always", "inherit", "simple")),
    *("branch.autoSetupRebase=always", "checkout.defaultRemote=fork", "checkout.guess=false"),
]
COMMIT = [
    *(f"commit.cleanup={way}" for way in ("strip", "verbatim", "scissors")),
    *("commit.verbose=true", "commit.status=false", "core.commentChar=;", "i18n.commitEncoding=ISO-8859-1"),
    *("commit.gpgSign=true", "author.name=Other"),
]
TAG = ["tag.gpgSign=true", "tag.forceSignAnnotated=true", "tag.sort=-refname"]
FILES = [
    *("core.autocrlf=true", "core.autocrlf=input", "core.autocrlf=true core.safecrlf=true", "core.fileMode=false"),
    *("status.showUntrackedFiles=no", "status.renames=copies", "status.short=true", "status.aheadBehind=false"),
    *("diff.noprefix=true", "diff.mnemonicPrefix=true", "diff.renames=copies", "diff.context=0", "diff.relative=true"),
    *("diff.suppressBlankEmpty=true", "diff.algorithm=patience", "apply.whitespace=error", "clean.requireForce=false"),
    *("color.ui=always", "color.diff=always", "log.decorate=full", "log.abbrevCommit=true", "format.pretty=oneline"),
    *("core.abbrev=5", "grep.patternType=perl", "column.ui=always", "index.version=4", "core.splitIndex=true"),
]

MINE = "echo mine >m.txt; git add m.txt; git commit -qm mine; git tag -am note mine-1"
CAUGHT_UP = f"git pull -q; {MINE}"
CLASH = "sed s/line/main/ a.txt >new; mv new a.txt; git commit -qam clash"
MESS = (
    "echo staged >>a.txt; echo new >n.txt; git add .; printf 'edited\\r\\n' >>b.txt; chmod +x src/c.txt;"
    "printf 'loose\\r\\n' >u.txt; echo ignored >x.log"
)
MERGED = f"{MINE}; git merge -q --no-edit side"
REWRITTEN = f"git pull -q; {MINE}; git -C ../origin.git update-ref refs/heads/main main~"
FROM_MAIN = f"git pull -q; git switch -qc topic origin/main; {MINE}"
STOPPED = f"{CLASH}; git {{}}; echo settled >a.txt; git add a.txt"
MESSAGE = "subject\n\n# a heading\n; and more  \n"
THREE_HUNKS = "sed -e 's/line 1$/one/' -e '/line 20/d' -e 's/line 38/&\\nmore/' a.txt >new; mv new a.txt"
FAR_EDITS = "sed 's/line 30/edit/' a.txt >new; mv new a.txt; echo staged >>b.txt; git add b.txt; echo loose >u.txt"
ON_SIDE = "git switch -qc top side"
REWORD = "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/reword/' GIT_EDITOR='echo better >' git rebase -i --root"
PATCH = [setting for setting in FILES if setting not in ("diff.context=0", "color.diff=always", "color.ui=always")]
"""Under those three, some versions of `git add -p` fail."""
AUTOSTASH = ["rebase.backend=apply", "merge.conflictStyle=diff3", "rebase.autoSquash=true"]

CHANGES = {
    "push": Change("remote.push", {}, "git push", PUSH, CAUGHT_UP),
    "push to a named remote": Change("remote.push", {"remote": "fork"}, "git push fork", PUSH, MINE),
    "push a branch whose upstream has another name": Change("remote.push", {}, "git push", PUSH, FROM_MAIN),
    "push a new branch": Change(
        "remote.push", {}, "git -c push.autoSetupRemote=true push -u", PUSH, "git switch -q side"
    ),
    "push by force": Change(
        "remote.push", {"force": True}, "git push --force-with-lease", PUSH, f"git fetch -q; {MINE}"
    ),
    "push a tag": Change(
        "remote.push",
        {"tag": "v1", "remote": "origin"},
        "git push origin v1",
        ["remote.origin.push=refs/tags/*:refs/tags/mine/*", "push.default=upstream"],
    ),
    "fetch": Change("remote.fetch", {}, "git fetch", FETCH),
    "fetch and prune": Change("remote.fetch", {"prune": True}, "git fetch --prune", FETCH),
    "pull forward": Change("remote.pull", {}, "git pull", PULL),
    "pull with edits": Change("remote.pull", {}, "git pull", PULL, "echo edit >>b.txt"),
    "pull diverged": Change("remote.pull", {}, "git -c pull.rebase=$(git config pull.rebase) pull", PULL, MERGED),
    "pull by merge": Change("remote.pull", {"mode": "merge"}, "git pull --no-rebase", PULL, MINE),
    "pull by rebase": Change("remote.pull", {"mode": "rebase"}, "git pull --rebase", REBASE + FETCH, MERGED),
    "pull a rewritten upstream": Change("remote.pull", {"mode": "rebase"}, "git pull --rebase", REBASE, REWRITTEN),
    "pull another branch": Change("remote.pull", {"remote": "fork", "branch": "extra"}, "git pull fork extra", PULL),
    "pull a deleted upstream": Change(
        "remote.pull", {}, "git pull", FETCH, "git switch -qc old HEAD~; git branch -u origin/gone"
    ),
    "merge forward": Change("branch.merge", {"target": "ahead"}, "git merge ahead", MERGE),
    "merge a tag": Change("branch.merge", {"target": "v1"}, "git merge v1", MERGE, MINE),
    "merge with edits": Change("branch.merge", {"target": "side"}, "git merge side", MERGE, MESS),
    "merge with a message": Change(
        "branch.merge", {"target": "ahead", "ff": "never", "message": "m"}, "git merge --no-ff -m m ahead", MERGE
    ),
    "merge into a conflict": Change("branch.merge", {"target": "side"}, "git merge side", MERGE, CLASH),
    "rebase": Change("branch.rebase", {"target": "main"}, "git rebase main", REBASE, "git switch -qc top side"),
    "rebase a merge": Change("branch.rebase", {"target": "origin/main"}, "git rebase origin/main", REBASE, MERGED),
    "rebase into a conflict": Change("branch.rebase", {"target": "side"}, "git rebase side", REBASE, CLASH),
    "continue a merge": Change("branch.continue", {}, "git merge --continue", COMMIT, STOPPED.format("merge side")),
    "continue a rebase": Change("branch.continue", {}, "git rebase --continue", COMMIT, STOPPED.format("rebase side")),
    "abort a merge": Change("branch.abort", {}, "git merge --abort", MERGE, STOPPED.format("merge side")),
    "pick": Change("h.pick", {"target": "side~"}, "git cherry-pick side~", COMMIT),
    "revert": Change("h.revert", {}, "git revert --no-edit HEAD", [*COMMIT, "revert.reference=true"]),
    "branch here": Change("branch.create", {"name": "new"}, "git switch -c new", BRANCH, MESS),
    "branch from a remote's": Change(
        "branch.create", {"name": "shared", "target": "fork/shared"}, "git switch -c shared fork/shared", BRANCH
    ),
    "branch and stay": Change(
        "branch.create", {"name": "new", "target": "origin/main", "switch": False}, "git branch new origin/main", BRANCH
    ),
    "switch": Change("branch.switch", {"name": "ahead"}, "git switch ahead", BRANCH, MESS),
    "switch to a remote's": Change("branch.switch", {"name": "extra"}, "git switch extra", BRANCH, "git fetch -q"),
    "switch to two remotes'": Change("branch.switch", {"name": "shared"}, "git switch shared", BRANCH),
    "rename": Change("branch.rename", {"new_name": "trunk"}, "git branch -m trunk", BRANCH),
    "delete a branch": Change("branch.delete", {"name": "side"}, "git branch -D side", BRANCH),
    "add a work tree": Change(
        "worktree.create",
        {"branch": "new", "base": "origin/shared", "path": "../tree"},
        "git worktree add -b new ../tree origin/shared",
        BRANCH,
    ),
    "tag": Change("tag.create", {"name": "v2"}, "git tag v2", TAG),
    "tag with a message": Change("tag.create", {"name": "v2", "message": "two\n"}, "git tag -m two v2", TAG),
    "delete a tag": Change("tag.delete", {"name": "v1"}, "git tag -d v1", TAG),
    "back": Change("h.back", {}, "git reset --soft HEAD~", FILES, MESS),
    "undo": Change("h.undo", {}, "git reset HEAD~", FILES, MESS),
    "rollback": Change("h.rollback", {}, "git reset --keep HEAD~", FILES, f"{MINE}; {MESS}"),
    "rewind": Change("h.rewind", {}, "git reset --hard HEAD~", FILES, MESS),
    "squash": Change("h.squash", {"message": "s\n"}, "git reset --soft HEAD~2 && git commit -m s", COMMIT, MINE),
    "stage": Change("w.stage", {"all": True}, "git add -A", FILES, MESS),
    "unstage": Change("w.unstage", {"all": True}, "git restore --staged .", FILES, MESS),
    "commit": Change("w.commit", {"message": MESSAGE}, f"git commit -m '{MESSAGE}'", COMMIT, MESS),
    "commit all": Change("w.commit", {"message": "m", "all": True}, "git add -A && git commit -m m", FILES, MESS),
    "commit a file": Change("w.commit", {"message": "m", "paths": ["b.txt"]}, "git commit -m m b.txt", FILES, MESS),
    "amend": Change("w.commit", {"amend": True}, "git commit --amend --no-edit", COMMIT, MESS),
    "discard": Change("w.discard", {"all": True}, "git restore .", FILES, MESS),
    "wipe": Change("w.wipe", {"all": True}, "git restore --staged --worktree .", FILES, MESS),
    "purge": Change("w.purge", {"all": True}, "git clean -fd", FILES, MESS),
    "get": Change("w.get", {"paths": ["a.txt"], "target": "side"}, "git restore -s side a.txt", FILES, MESS),
    "stage hunks": Change("w.stage", {}, "printf 'y\\nn\\ny\\n' | git add -p", PATCH, THREE_HUNKS, (0, 2)),
    "unstage hunks": Change(
        "w.unstage", {}, "printf 'n\\ny\\nn\\n' | git reset -p; :", PATCH, f"{THREE_HUNKS}; git add .", (1,)
    ),
    "commit hunks": Change(
        "w.commit", {"message": "m"}, "printf 'n\\ny\\ny\\n' | git commit -p -m m", COMMIT, THREE_HUNKS, (1, 2)
    ),
    "discard hunks": Change("w.discard", {}, "printf 'y\\ny\\nn\\n' | git restore -p", PATCH, THREE_HUNKS, (0, 1)),
    "stage tracked files": Change("w.stage", {"all": True, "untracked": False}, "git add -u", FILES, MESS),
    "commit tracked files": Change(
        "w.commit", {"all": True, "untracked": False, "message": "m"}, "git commit -am m", FILES, MESS
    ),
    "fix up": Change(
        "w.commit",
        {"fixup": "main", "paths": ["a.txt"]},
        "git commit --fixup=main a.txt && git rebase -i --autosquash main~",
        [setting for setting in COMMIT if setting != "commit.cleanup=verbatim"],
        f"git switch -q ahead; {MINE}; {THREE_HUNKS}",
    ),
    "reword": Change("h.reword", {"target": "HEAD~2", "message": "better\n"}, REWORD, COMMIT, MINE),
    "rebase onto": Change(
        "branch.rebase", {"target": "side~", "onto": "ahead"}, "git rebase --onto ahead side~", REBASE, ON_SIDE
    ),
    "rebase and squash": Change(
        "branch.rebase", {"target": "side~2", "autosquash": True}, "git rebase -i --autosquash side~2", REBASE, ON_SIDE
    ),
    "rebase with an autostash": Change(
        "branch.rebase",
        {"target": "side"},
        "git rebase side",
        AUTOSTASH,
        f"git config rebase.autoStash true; {FAR_EDITS}",
    ),
    "rebase with an autostash that conflicts": Change(
        "branch.rebase",
        {"target": "side"},
        "git rebase side",
        AUTOSTASH,
        "git config rebase.autoStash true; sed s/line/main/ a.txt >new; mv new a.txt",
    ),
    "pull with an autostash": Change(
        "remote.pull",
        {"mode": "rebase"},
        "git pull --rebase",
        AUTOSTASH,
        f"git config rebase.autoStash true; {MINE}; {FAR_EDITS}",
    ),
    "merge with an autostash": Change(
        "branch.merge", {"target": "side"}, "git merge side", MERGE, f"git config merge.autoStash true; {FAR_EDITS}"
    ),
    "squash a branch": Change("branch.merge", {"target": "side", "squash": True}, "git merge --squash side", MERGE),
    "squash a branch and commit": Change(
        "branch.merge",
        {"target": "side", "squash": True, "message": "s\n"},
        "git merge --squash side && git commit -m s",
        COMMIT,
    ),
    "move to a new branch": Change(
        "h.move", {"branch": "new"}, "git switch --no-track -c new && git branch -f main HEAD~", FILES, MESS
    ),
    "move to a branch": Change(
        "h.move",
        {"branch": "side", "target": "2"},
        "git switch side && git cherry-pick main~2..main && git update-ref refs/heads/main main~2",
        COMMIT,
        f"{MINE}; echo more >>m.txt; git commit -qam more",
    ),
    "untrack": Change("w.untrack", {"paths": ["src", "b.txt"]}, "git rm -r --cached src b.txt", FILES, MESS),
    "zap": Change("w.zap", {"all": True}, "git reset --hard && git clean -fdx", FILES, MESS),
    "stash": Change("stash.push", {"message": "m"}, "git stash push -m m", FILES, MESS),
    "stash untracked files too": Change("stash.push", {"untracked": True}, "git stash -u", FILES, MESS),
    "stash a file": Change("stash.push", {"paths": ["b.txt"]}, "git stash push b.txt", FILES, f"{MESS}; git reset"),
    # Plain git copies the whole index into the stash, unless the rest is unstaged meanwhile.
    "stash a file beside staged ones": Change(
        "stash.push",
        {"paths": ["b.txt"]},
        "git reset; git stash push b.txt; code=$?; git -c core.safecrlf=false add a.txt n.txt; exit $code",
        FILES,
        MESS,
    ),
    "pop a stash": Change("stash.pop", {}, "git stash pop", FILES, f"{MESS}; git stash -u"),
    "drop a stash": Change("stash.drop", {"name": "1"}, "git stash drop 1", FILES, f"{MESS}; git stash; git stash -u"),
    "apply a stash": Change(
        "stash.apply", {}, "git stash apply", [*FILES, "stash.index=true"], f"{MESS}; git stash -u"
    ),
}
