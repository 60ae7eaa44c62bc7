"""h.bisect, beside plain `git bisect run` on a twin."""

import asyncio
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from tests.hug.repos import IDENTITY, Folder, Hug

CHECK = "#!/bin/sh\n[ ! -e broken ] || exit 125\n[ ! -e bug ] || { echo found a bug; exit 1; }\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where the scratch trees go."""
    (tmp_path / "scratch space").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch space"))
    return tmp_path / "scratch space"


def build(folder, length=12, bug=7, broken=()):
    """Commits `c0` and on, each with its own tag. Returns their ids."""
    folder.write("check", CHECK, 0o755)
    folder.write(".gitignore", "*.log\n")
    commits = []
    for number in range(length):
        (folder.path / "broken").unlink(missing_ok=True)
        marks = {name: "" for name, is_set in (("bug", number >= bug), ("broken", number in broken)) if is_set}
        commits.append(folder.commit(f"c{number}", {"src/n": f"{number}\n", **marks}))
        folder.git("tag", f"c{number}")
    return commits


@pytest.fixture
def commits(empty):
    return build(empty)


def by_plain_git(repo, good, bad="HEAD"):
    twin = Folder(shutil.copytree(repo.path, repo.path.with_name("twin")))
    twin.git("bisect", "start", bad, good)
    twin.git("bisect", "run", "./check", check=False)
    return twin.git("rev-list", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*").split()


def records(repo):
    """Every file of the git dir, other than objects."""
    return {name: file for name, file in Folder(repo.path / ".git").files().items() if not name.startswith("objects/")}


async def test_one_call_with_one_approval_finds_the_commit(hug, empty, commits, scratch):
    asked = await hug.call("h.bisect", good="c0", command="./check", timeout=90_000)
    for words in ("./check", "11 commits", "about 6 times", "90 s"):
        assert words in asked.question.text
    hug.harness.gateway.approve(asked.question.id)
    done = await hug.call("h.bisect", good="c0", command="./check", timeout=90_000)
    assert done.question is None and [done.data["first_bad"]["id"]] == by_plain_git(empty, "c0") == [commits[7]]
    assert [file["path"] for file in done.data["files"]] == ["bug", "src/n"]
    assert (done.data["output"], done.data["exit_code"]) == ("found a bug", 1) and done.data["runs"] <= 6
    assert not list(scratch.iterdir())


async def test_the_users_work_and_own_bisect_are_untouched(hug, empty, commits, home):
    empty.git("worktree", "add", "-q", "--detach", home / "unplugged")
    shutil.rmtree(home / "unplugged")
    empty.git("bisect", "start", "c11", "c2")
    empty.write("src/n", "staged\n")
    empty.git("add", "-A")
    empty.write("bug", "untracked\n")
    empty.write("debug.log")
    empty.hook("post-checkout", f"touch {empty.path}/hooked")
    before = empty.everything(), records(empty)
    assert (await hug("h.bisect", good="c0", bad="main", command="./check"))["first_bad"]["id"] == commits[7]
    assert (empty.everything(), records(empty)) == before


@pytest.mark.parametrize("bug", [1, 3])
async def test_the_first_and_the_last_commit_can_be_the_one(hug, empty, bug):
    commits = build(empty, 4, bug)
    for good in ("c0", f"c{bug - 1}"):
        assert (await hug("h.bisect", good=good, command="./check"))["first_bad"]["id"] == commits[bug]


@pytest.mark.parametrize(
    ("command", "said", "output"),
    [
        ("sh -c 'echo no database; exit 1'", "fails at both", "no database"),
        ("echo fine", "passes at the bad commit", "fine"),
        ("no-such-program", "could not be started", ""),
        ("sh -c no-such-program", "could not be started", "not found"),
        ("sh -c 'echo later; exit 125'", "cannot test the bad commit", "later"),
        ("sh -c './check || exit 0; exit 125'", "passes at the bad commit", "found a bug"),
        ("sh -c './check && exit 125'", "cannot test the good commit", ""),
        ("sh -c 'echo crash; exit 139'", "|| exit 1", "crash"),
    ],
)
async def test_a_command_that_tells_nothing_names_no_commit(hug, empty, commits, scratch, command, said, output):
    before = records(empty)
    reply = await hug.harness.approved("hug.h.bisect", **hug.fixed, good="c0", command=command)
    assert said in f"{reply.error.message} {reply.error.hint}" and "first_bad" not in reply.text
    assert output in reply.data.get("output", "")
    assert records(empty) == before and not list(scratch.iterdir())


async def test_a_script_that_only_the_users_tree_has_is_named_with_the_way_forward(hug, empty, commits):
    script = empty.write("new check.sh", CHECK)
    assert f"{empty.path}/new check.sh" in await hug.fails("h.bisect", "failed", good="c0", command="sh 'new check.sh'")
    found = await hug("h.bisect", good="c0", command=f"cp '{script}' . && sh 'new check.sh'", shell=True)
    assert found["first_bad"]["id"] == commits[7]


async def test_a_command_that_reads_the_users_tree_is_explained(hug, empty, commits):
    said = await hug.fails("h.bisect", "failed", good="c0", command=f"test ! -e {empty.path}/bug")
    assert "editable install" in said


@pytest.mark.parametrize("broken", [(5,), (2, 3, 4, 5), (6,), (6, 7, 8)])
async def test_skips_end_as_plain_gits_do(hug, empty, broken):
    build(empty, broken=broken)
    done, plain = await hug("h.bisect", good="c0", command="./check"), by_plain_git(empty, "c0")
    if 6 in broken:
        assert done["first_bad"] is None and [commit["id"] for commit in done["candidates"]] == plain
        assert f"any of {len(plain)} commits" in done["summary"]
    else:
        assert [done["first_bad"]["id"]] == plain and done["candidates"] == []


@pytest.mark.parametrize("seed", range(4))
async def test_a_history_with_merges_ends_as_plain_gits_does(hug, empty, seed):
    build(empty, 1)
    chance, branches = random.Random(seed), ["main", "x", "y"]
    for name in branches[1:]:
        empty.git("branch", name)
    bug = chance.randrange(12)
    for number in range(12):
        here, other = chance.sample(branches, 2)
        empty.git("switch", "-q", here)
        commit = empty.commit(f"n{number}", {"bug" if number == bug else f"f{number}": ""})
        if number == bug:
            culprit = commit
        if chance.random() < 0.5:
            empty.git("merge", "-q", "--no-edit", other)
    empty.git("merge", "-q", "--no-edit", *branches)
    found = (await hug("h.bisect", good="c0", command="./check"))["first_bad"]["id"]
    assert [found] == by_plain_git(empty, "c0") == [culprit]


async def test_a_merge_can_be_the_one(hug, empty):
    build(empty, 2)
    empty.git("switch", "-qc", "side", "c0")
    empty.commit("aside", {"side": ""})
    empty.git("merge", "-q", "--no-commit", "main")
    merge = empty.commit("join", {"bug": ""})
    done = await hug("h.bisect", good="c0", command="./check")
    assert done["first_bad"]["id"] == merge and "merge" in done["summary"]


async def test_a_good_commit_on_another_branch(hug, empty, commits):
    empty.git("switch", "-qc", "release", "c3")
    empty.commit("released", {"notes": ""})
    empty.git("switch", "-qc", "fixed", "c10")
    empty.git("rm", "-q", "bug")
    empty.commit("fix")
    found = (await hug("h.bisect", good="release", bad="main", command="./check"))["first_bad"]["id"]
    assert [found] == by_plain_git(empty, "release", "main") == [commits[7]]
    said = await hug.fails("h.bisect", "failed", good="fixed", bad="main", command="./check")
    assert "merge base" in said and f"bad={commits[10][:10]}" in said


async def test_ends_that_span_nothing_are_refused_before_anyone_is_asked(hug, empty, commits):
    assert "swap" in await hug.fails("h.bisect", "invalid_input", good="c9", bad="c2", command="./check")
    assert "same commit" in await hug.fails("h.bisect", "invalid_input", good="main", command="./check")
    await hug.fails("h.bisect", "not_found", good="nowhere", command="./check")
    alone = empty.git("commit-tree", "-m", "alone", "HEAD^{tree}")
    assert "no history" in await hug.fails("h.bisect", "failed", good=alone, command="./check")


async def test_each_run_starts_clean_in_the_folder_that_cwd_stands_for(hug, empty, commits):
    litter = "echo x >>n; touch left ../left.log; mkdir -p shut/in; chmod 500 shut; git init -q inner; git add n"
    command = f'[ -z "$(git status --porcelain --ignored)" ] || exit 200; n=$(cat n); {litter}; [ "$n" -lt 4 ]'
    done = await hug("h.bisect", cwd=str(empty.path / "src"), good="c0", command=command, shell=True)
    assert done["first_bad"]["id"] == commits[4]


async def test_the_command_never_runs_where_a_link_leads(hug, empty, tmp_path):
    (empty.path / "src").symlink_to(tmp_path)
    good = empty.commit("a link")
    (empty.path / "src").unlink()
    empty.commit("a folder", {"src/n": ""})
    arguments = {"cwd": str(empty.path / "src"), "good": good, "command": "touch ran; false", "shell": True}
    assert "no folder src" in await hug.fails("h.bisect", "failed", **arguments)
    assert not (tmp_path / "ran").exists()


async def test_the_end_of_the_output_is_masked_before_it_is_cut(hug, empty, commits):
    command = "seq 5000; echo DB_PASSWORD=$(seq -s x 3000); echo last words; ./check"
    output = (await hug("h.bisect", good="c6", bad="c7", command=command, shell=True))["output"]
    assert output.endswith("DB_PASSWORD=[masked]\nlast words\nfound a bug") and len(output) < 4000


async def test_a_run_that_hangs_says_how_far_it_got(hug, empty, commits, scratch):
    command = 'echo started; [ "$(cat src/n)" != 6 ] || sleep 60; ./check'
    reply = await hug.harness.approved(
        "hug.h.bisect", **hug.fixed, good="c0", command=command, shell=True, timeout=1500
    )
    assert reply.error.kind == "timeout" and commits[6][:10] in reply.error.message
    assert f"good={commits[5][:10]}" in reply.error.hint and reply.data["output"] == "started"
    assert not list(scratch.iterdir()) and not (empty.path / ".git/worktrees").exists()


async def test_a_job_that_is_cancelled_leaves_nothing_and_holds_up_no_other_change(
    make_gateway, empty, commits, scratch
):
    gateway = make_gateway({"policy": {"destroy": "allow"}, "limits": {"inline_seconds": 1}})
    hug = Hug(gateway, cwd=str(empty.path))
    arguments = {"action": "h.bisect", **hug.fixed, "good": "c0", "command": "sh -c 'touch started; sleep 60'"}
    job = (await gateway.gateway.call("hug_write", arguments, wait=False)).job
    assert job
    while not list(scratch.glob("*/started")):
        await asyncio.sleep(0.02)
    await hug("tag.create", name="meanwhile")
    await gateway.ok("gateway.job.cancel", id=job)
    assert (await gateway.ok("gateway.job.get", id=job))["state"] == "cancelled"
    assert not list(scratch.iterdir()) and not (empty.path / ".git/worktrees").exists()


async def test_what_a_killed_gateway_left_goes_with_the_next_bisect(hug, empty, commits, scratch, home):
    config = Folder(home).write("config.yaml", "policy: {destroy: allow}\n")
    call = ["call", "hug", "h", "bisect", f"cwd={empty.path}", "good=c0", "command=sh -c 'touch started; sleep 60'"]
    program = os.path.join(os.path.dirname(sys.executable), "opsgate")
    with subprocess.Popen([program, "--config", config, *call], stdin=subprocess.DEVNULL) as killed:
        while not list(scratch.glob("*/started")):
            assert killed.poll() is None
            await asyncio.sleep(0.02)
        killed.send_signal(signal.SIGKILL)
    assert (await hug("repo.status"))["clean"]
    assert (await hug("h.bisect", good="c0", command="./check"))["first_bad"]["id"] == commits[7]
    assert not list(scratch.iterdir()) and not (empty.path / ".git/worktrees").exists()


async def test_command_and_path_rules_bind_it(make_gateway, empty, commits):
    def ruled(**rule):
        return Hug(make_gateway({"policy": {"rules": [{"match": "hug.h.bisect", **rule}]}}), cwd=str(empty.path))

    hug = ruled(command="./check", effect="destroy", do="allow")
    assert (await hug.call("h.bisect", good="c0", command="./check")).data["outcome"] == "done"
    assert (await hug.call("h.bisect", good="c0", command="./other")).question
    assert (await hug.call("h.bisect", good="c0", command="./check", shell=True)).question
    await ruled(path="~/app/src", do="deny").fails("h.bisect", "denied", good="c0", command="./check")


@pytest.mark.parametrize("kind", ["bare", "linked", "partial", "submodule"])
async def test_other_kinds_of_repository(hug, empty, commits, home, kind):
    empty.git("config", "uploadpack.allowFilter", "true")
    other = Folder(home / "outer/other")
    if kind == "linked":
        empty.git("worktree", "add", "-q", "--detach", other.path)
    elif kind == "submodule":
        Folder.init(home / "outer").git("-c", "protocol.file.allow=always", "submodule", "add", empty.path, "other")
    else:
        empty.clone(other.path, "--bare" if kind == "bare" else "--filter=blob:none")
    trees, files = other.git("worktree", "list"), other.files()
    done = await hug("h.bisect", cwd=str(other.path), good="c0", command="./check")
    assert done["first_bad"]["id"] == commits[7] and done["files_changed"] == 2
    assert (other.git("worktree", "list"), other.files()) == (trees, files)


async def test_over_ssh(make_gateway, sshd, empty):
    (sshd.home / ".gitconfig").write_text(IDENTITY)
    remote = Folder.init(sshd.home / "it's here")
    commits = build(remote)
    hug = Hug(make_gateway({"hosts": ["box"]}), host="box", cwd="it's here")
    assert (await hug("h.bisect", good="c0", command="./check"))["first_bad"]["id"] == commits[7]
    assert "could not be started" in await hug.fails("h.bisect", "failed", good="c0", command="./missing")
    assert not (remote.path / ".git/worktrees").exists()


async def test_status_shows_a_bisect_from_a_terminal_which_is_no_operation(hug, empty, commits):
    assert not (await hug("repo.status"))["bisecting"]
    empty.git("bisect", "start", "c11", "c0")
    status = await hug("repo.status")
    assert status["bisecting"] and status["operation"] is None
    assert "git bisect reset" in await hug.text("repo.status")
    await hug.fails("branch.continue", "failed")
    empty.git("bisect", "reset")
    assert not (await hug("repo.status"))["bisecting"]
