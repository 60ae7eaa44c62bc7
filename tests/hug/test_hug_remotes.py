import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from opsgate_hug.doctor import checks
from tests.hug.repos import IDENTITY, Folder, Hug


@pytest.fixture
def colleague(origin, home):
    return origin.clone(home / "colleague")


@pytest.fixture
def locked_url():
    class WantsPassword(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WantsPassword) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/app.git"
        server.shutdown()


def publish(folder, message, files):
    folder.commit(message, files)
    folder.git("push", "-q")


async def test_a_push_that_needs_a_password_fails_at_once(hug, repo, locked_url, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    repo.git("remote", "add", "origin", locked_url)
    repo.git("config", "core.askPass", repo.write(".git/ask", "#!/bin/sh\nsleep 600\n", 0o755))
    assert "Authentication" in await hug.fails("remote.push", "failed")


async def test_remotes_are_listed_without_passwords(hug, repo):
    assert "no remote" in await hug.fails("remote.fetch", "not_found")
    repo.git("remote", "add", "origin", "https://me:s3cret-1@127.0.0.1/app.git")
    text = await hug.text("remote.list") + await hug.text("remote.push", dry_run=True)
    assert "127.0.0.1/app.git" in text and "s3cret" not in text


async def test_fetch_and_pull_and_its_undo(hug, repo, colleague):
    publish(colleague, "theirs", {"t.txt": "tea\n"})
    assert (await hug("remote.fetch"))["updated"][0].startswith("origin/main: ")
    publish(colleague, "later", {"u.txt": "you\n"})
    repo.commit("mine", {"m.txt": "em\n"})
    before = repo.everything()
    assert "diverged" in await hug.fails("remote.pull", "failed", mode="ff")
    done = await hug("remote.pull", mode="rebase")
    assert repo.subjects[:3] == ["mine", "later", "theirs"] and "later" in str(done["notes"])
    await hug.undo(done)
    assert repo.everything() == before


async def test_a_pull_reports_conflicts(hug, repo, colleague):
    publish(colleague, "theirs", {"a.txt": "theirs\n"})
    repo.commit("mine", {"a.txt": "mine\n"})
    assert "conflicts in a.txt" in await hug.fails("remote.pull", "failed")


async def test_a_pull_never_overwrites_an_ignored_file_unasked(hug, repo, colleague):
    publish(colleague, "track", {".gitignore": "", "run.log": "theirs\n"})
    repo.write("run.log", "precious\n")
    assert "run.log" in (await hug.call("remote.pull")).error.message
    assert (await hug.call("remote.pull")).error.kind == "approval_required"
    assert repo.read("run.log") == "precious\n"


async def test_push_sets_the_upstream_and_sends_no_snapshots(hug, repo, origin):
    await hug("branch.create", name="topic")
    repo.write("t.txt")
    await hug("w.commit", message="topic", all=True)
    await hug("tag.create", name="v1")
    assert any(line.startswith("send") for line in (await hug("remote.push"))["effects"])
    await hug("remote.push", tag="v1")
    assert repo.git("rev-parse", "--abbrev-ref", "@{u}") == "origin/topic"
    refs = origin.git("for-each-ref", "--format=%(refname)").split()
    assert refs == ["refs/heads/main", "refs/heads/topic", "refs/tags/v1"]
    for name in ("+main", ":main", "topic:main"):
        await hug.fails("remote.push", "not_found", branch=name)


async def test_a_forced_push_asks_and_holds_a_lease(hug, repo, origin, colleague):
    repo.git("commit", "-q", "--amend", "-m", "reworded")
    assert "force=true" in await hug.fails("remote.push", "failed")
    reply = await hug.call("remote.push", force=True)
    assert reply.error.kind == "approval_required" and "drop from the remote" in reply.text
    publish(colleague, "unseen", {"t.txt": "tea\n"})
    assert "has moved" in await hug.fails("remote.push", "failed", force=True)
    await hug("remote.fetch")
    await hug("remote.push", force=True)
    assert origin.head == repo.head


async def test_a_mirrors_fetch_is_a_destroy(hug, origin, home):
    mirror = origin.clone(home / "mirror.git", "--mirror")
    assert (await hug.call("remote.fetch", cwd=str(mirror.path))).error.kind == "approval_required"


async def test_init_clone_and_list(gateway, repo, origin, home):
    hug = Hug(gateway)
    assert (await hug("repo.init", cwd="deep/new", branch="trunk"))["branch"] == "trunk"
    assert (await hug("repo.init", cwd="deep/new"))["outcome"] == "unchanged"
    assert (await hug.call("repo.clone", url=str(origin.path))).error.kind == "approval_required"
    await hug("repo.clone", url=str(origin.path), depth=1)
    assert Folder(home / "origin").subjects == ["third"]
    assert "not empty" in await hug.fails("repo.clone", "failed", url=str(origin.path))
    await hug.fails("repo.clone", "invalid_input", url="ext::true")
    repo.commit("local")
    Folder(home).write("deep/new/x")
    Folder(home).write("broken/.git", "nonsense")
    found = await hug("repo.list")
    rows = [(os.path.relpath(row["path"], home), row["dirty"], row["unpushed"]) for row in found["items"]]
    assert rows == [("app", False, 1), ("deep/new", True, 0), ("origin", False, 0)]
    assert "broken" in found["errors"][0]["message"]


async def test_cli_tells_hug_scm_from_the_python_package(hug, repo, home, monkeypatch):
    bins = Folder(home)
    bins.write("python/hug", "#!/bin/sh\necho 'Version: 2.6.1'\n", 0o755)
    monkeypatch.setenv("PATH", f"{home}/python:{home}/scm:/usr/bin:/bin")
    assert "Python package" in await hug.fails("cli.run", "missing_program", args=["s"])
    script = '#!/bin/sh\n[ "$1" = --version ] && echo "Hug SCM 1.0" && exit\necho "$PWD|$2"; [ "$1" = s ]\n'
    bins.write("scm/hug", script, 0o755)
    assert (await hug.call("cli.run", args=["s"])).error.kind == "approval_required"
    assert (await hug("cli.run", args=["s", "a; b"]))["stdout"] == f"{repo.path}|a; b\n"
    assert "code 1" in await hug.fails("cli.run", "failed", args=["nope"])


@pytest.mark.parametrize(("version", "status"), [("2.29.3", "failed"), ("2.30.0", "ok"), ("2.100.1 (Apple)", "ok")])
async def test_doctor_checks_gits_version(gateway, home, monkeypatch, version, status):
    Folder(home).write("bin/git", f"#!/bin/sh\necho 'git version {version}'\n", 0o755)
    monkeypatch.setenv("PATH", f"{home}/bin")
    assert [check.status for check in await checks(gateway.gateway.context())] == [status]


async def test_a_change_and_its_undo_over_ssh(make_gateway, sshd, empty):
    (sshd.home / ".gitconfig").write_text(IDENTITY)
    remote = Folder.init(sshd.home / "it's here")
    remote.commit("first", {"a.txt": "one\n"})
    remote.commit("second", {"a.txt": "two\n"})
    remote.write("a.txt", "edited\n", 0o600)
    remote.write("résumé $(x).txt")
    before = remote.everything()
    hug = Hug(make_gateway({"hosts": ["box"]}), host="box", cwd="it's here")
    assert (await hug("repo.status"))["untracked"] == 1
    assert (await hug("analyze.stats"))["commits"] == 2
    parked = await hug("w.wip", message="aside")
    await hug.undo(await hug("h.rewind"))
    await hug.undo(parked)
    assert remote.everything() == before


@pytest.mark.both_kinds
async def test_a_day_of_work_on_a_real_host(make_gateway, lab):
    folder = f"/home/ops/hug-test-{os.getpid()}"
    hug = Hug(make_gateway(lab.config(lab.one)), host=lab.one, cwd=folder)
    try:
        await hug("repo.init", branch="main")
        lab.sh(
            lab.one, f"cd {folder}; git config user.name T; git config user.email t@example.com; echo 1 >a", user="ops"
        )
        await hug("w.commit", message="first", all=True)
        lab.sh(lab.one, f"cd {folder}; echo 2 >a; chmod 640 a; ln -s a link", user="ops")
        purged, wiped = await hug("w.purge", all=True), await hug("w.wipe", all=True)
        assert (await hug("repo.status"))["clean"]
        await hug.undo(wiped)
        await hug.undo(purged)
        assert lab.sh(lab.one, f"cd {folder}; cat link; stat -c %a a").split() == ["2", "640"]
        assert folder in await hug.text("repo.list")
    finally:
        lab.sh(lab.one, f"rm -rf {folder}")
