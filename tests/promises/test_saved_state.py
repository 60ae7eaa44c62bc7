"""What each release stored opens whole. saved/README.md describes the samples, and what is changed in a copy of one."""

import base64
import hashlib
import json
import os
import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.promises.samples import SAMPLE_HOME, SAVED, Server, build_wheels, git, read_tree, variables, write_tree
from tests.uv.support import SampleProject, uv_env, wheelhouse  # noqa: F401

KINDS = {
    "0.1.0": {
        "hug.snapshot",
        "hug.worktree",
        "uv.project",
        "scout.files",
        "flux.units_running",
        "flux.unit_enabled",
        "flux.container_activity",
        "flux.container_update",
        "flux.compose_update",
    },
}
"""The kinds of undo in each release. Every one is applied by a test below."""


class Copy:
    """A release's sample, unpacked in `home`. No gateway has opened it until `open` is called."""

    def __init__(self, release, home, make_gateway):
        self.release, self.home, self._make_gateway = release, home, make_gateway
        self.sample = json.loads(self._read("sample.json"))
        self.config = home / "opsgate/config.yaml"
        self._state = home / "opsgate/state"
        self._state.mkdir(parents=True)
        shutil.copy(SAVED / release / "config.yaml", self.config)
        write_tree(self._state, self.sample["state_files"])
        with closing(sqlite3.connect(self._state / "state.db")) as database:
            database.executescript(self._read("state.sql"))
            database.execute("PRAGMA journal_mode = WAL")
        age = time.time() - self.sample["saved_at"]
        self.sql("UPDATE approval SET at = at + ?, expires = expires + ?", age, age)
        self.sql("UPDATE output SET at = at + ?", age)

    def open(self):
        return self._make_gateway(self.config)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self._state / "state.db")) as database, database:
            return database.execute(statement, values).fetchall()

    def substitute(self, label, column, old, new):
        undo = self.sample["undos"][label]
        self.sql(f"UPDATE undo SET {column} = replace({column}, ?, ?) WHERE id = ?", old, new, undo)

    def rebuild(self, folder):
        """A folder's files as the release's change left them."""
        write_tree(self.home / folder, self.sample["after"][folder])
        return self.home / folder

    def rebuild_repository(self):
        git(self.home, "init", "--initial-branch=main", "shop")
        git(self.home / "shop", "fast-import", stdin=(SAVED / self.release / "shop.fast-export").read_bytes())
        git(self.home / "shop", "reset", "--hard")
        return self.rebuild("shop")

    async def undo(self, label):
        """Nobody approves. The config asks before a destroy, which is what an undo is if its fingerprint differs."""
        reply = await self.open().call("gateway.undo.apply", id=self.sample["undos"][label])
        assert reply.question is None and not reply.is_error and reply.data["outcome"] == "done", reply.text

    def _read(self, name):
        return (SAVED / self.release / name).read_text().replace(SAMPLE_HOME, str(self.home))


@pytest.fixture(params=KINDS)
def saved(request, home, make_gateway, monkeypatch):
    (home / "ssh_config").touch()
    for name, value in variables("nas.invalid", home / "ssh_config").items():
        monkeypatch.setenv(name, value)
    umask = os.umask(0o022)
    yield Copy(request.param, home, make_gateway)
    os.umask(umask)


@pytest.fixture
def nas(lab, saved, monkeypatch):
    for name, value in variables(lab.one, lab.ssh_config).items():
        monkeypatch.setenv(name, value)
    server = Server(lab)
    yield server
    server.clear()


def test_every_sample_is_tested():
    assert {folder.name for folder in SAVED.iterdir() if folder.is_dir()} == KINDS.keys()


def test_a_sample_has_every_kind_of_undo_that_its_release_had(saved):
    stored = {kind for [kind] in saved.sql("SELECT kind FROM undo WHERE NOT used")}
    assert stored == set(saved.sample["kinds"]) == KINDS[saved.release]


@pytest.mark.parametrize("release", KINDS)
def test_a_sample_names_no_real_folder_or_registry(release):
    text = "\n".join(file.read_text() for file in (SAVED / release).iterdir())
    encoded = re.findall(r'"(?:content|[^"]*/pyproject\.toml|[^"]*/uv\.lock)":"([\w=-]+)"', text)
    assert encoded
    text += "\n".join(base64.urlsafe_b64decode(field).decode("latin-1") for field in encoded)
    assert re.findall(r"/(?:home|root|Users|work|tmp)\b\S*", text.replace(SAMPLE_HOME, "")) == []
    assert set(re.findall(r"\w+://[\w.-]+", text)) == {"https://chat.invalid"}


async def test_the_config_has_its_hosts_roots_and_layout(saved):
    ops = saved.open()
    status = await ops.ok("gateway.status")
    assert status["roots"] == [str(saved.home)] and status["hosts"] == ["nas", "pi", "local"]
    assert [upstream["name"] for upstream in status["upstreams"]] == ["notes"]
    nas, pi, _ = (await ops.ok("scout.nodes"))["items"]
    assert (nas["address"], nas["tags"]) == ("nas.invalid", ["storage", "1.10"])
    assert (pi["address"], pi["user"], pi["port"], pi["via"]) == ("pi.invalid", "010", 2222, "nas")
    names = {tool.name for tool in ops.gateway.tools()}
    assert "hug" in names and "hug_write" not in names


async def test_the_config_has_its_rules_and_limits(saved):
    saved.rebuild_repository()
    ops = saved.open()
    await ops.fails("hug.tag.create", "denied", cwd="~/shop", name="v1")
    assert (await ops.call("hug.branch.create", cwd="~/shop", name="next")).question
    assert "365000 days" in (await ops.fails("gateway.undo.apply", "not_found", id="unknown"))["error"]["hint"]


@pytest.mark.parametrize(("action", "answer"), [("gateway.audit", "audit"), ("gateway.undo.list", "undos")])
async def test_rows_read_as_they_did_in_the_release(saved, action, answer):
    then = saved.sample["answers"][answer]
    now = (await saved.open().ok(action, limit=100))["items"]
    if answer == "audit":
        now = now[1:]  # the release's own reading of the trail, which was recorded after it had answered
    assert then and [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then


async def test_a_kept_output_is_whole(saved):
    output = await saved.open().ok("gateway.output", id=saved.sample["output"])
    assert output["content"] == saved.sample["answers"]["output"] and "+line 119" in output["content"]


async def test_approvals_keep_their_answers(saved):
    ops, approvals = saved.open(), saved.sample["approvals"]

    async def echo(word):
        return await ops.call("scout.exec", target="local:/", command=f"echo {word}")

    assert (await echo("waiting")).question.id == approvals["waiting"]
    ops.gateway.approve(approvals["waiting"])
    for word in ("waiting", "once", "standing", "standing"):
        assert (await echo(word)).data["stdout"].strip() == word
    assert (await echo("once")).question
    assert (await echo("refused")).error.kind == "denied"


async def test_the_migration_keeps_every_row_and_makes_a_run_of_each_open_question(saved):
    def rows():
        return [saved.sql(f"SELECT * FROM {table}") for table in ("audit", "undo", "approval", "output")]

    before, approvals = rows(), saved.sample["approvals"]
    saved.open().gateway.state.database.run("SELECT 1")
    assert all(before) and rows() == before and saved.sql("PRAGMA user_version") == [(3,)]
    assert sorted(saved.sql("SELECT id, action, state FROM run")) == sorted(
        (approvals[answer], "scout.exec", "waiting") for answer in ("waiting", "once", "standing")
    )


async def test_a_used_undo_stays_used(saved):
    answer = await saved.open().fails("gateway.undo.apply", "not_found", id=saved.sample["undos"]["used"])
    assert "has been used" in answer["error"]["message"]


async def test_hug_snapshot_brings_back_a_commit_the_index_and_the_files(saved):
    shop = saved.rebuild_repository()
    await saved.undo("shop")
    assert git(shop, "log", "--format=%s", "main") == "Second\nFirst\n"
    assert git(shop, "status", "--porcelain") == 'A  "100% new.sh"\nMM a.txt\n?? untracked.txt\n'
    assert git(shop, "show", ":a.txt") == "staged\n"
    assert read_tree(shop) == saved.sample["before"]["shop"]


async def test_hug_snapshot_brings_back_a_branch_with_its_settings(saved):
    shop = saved.rebuild_repository()
    await saved.undo("branch")
    assert git(shop, "log", "--format=%s", "topic") == "Only on topic\nFirst\n"
    assert git(shop, "config", "branch.topic.description") == "An idea\n"


async def test_snapshots_move_out_of_a_mirrors_reach_and_still_undo(saved):
    shop = saved.rebuild_repository()
    old = git(shop, "for-each-ref", "--format=%(refname)", "refs/opsgate/").split()
    await saved.undo("branch")
    refs = git(shop, "for-each-ref", "--format=%(refname)", "refs/opsgate/", "refs/opsgate-*").split()
    assert len(old) == 3 and refs[:3] == [name.replace("opsgate/", "opsgate-") for name in old] and len(refs) == 4
    git(shop, "gc", "--prune=now")
    await saved.undo("shop")
    assert read_tree(shop) == saved.sample["before"]["shop"]


async def test_a_saved_undo_asks_before_it_loses_later_work(saved):
    (saved.rebuild_repository() / "a.txt").write_text("later\n")
    reply = await saved.open().call("gateway.undo.apply", id=saved.sample["undos"]["shop"])
    assert "lose later changes to a.txt" in reply.question.text


async def test_hug_worktree_brings_back_staged_untracked_and_ignored_files(saved):
    saved.rebuild_repository()
    await saved.undo("draft")
    draft = saved.home / "draft"
    assert git(draft, "status", "--porcelain", "--branch") == "## draft\nM  a.txt\n?? idea.txt\n"
    assert read_tree(draft) == saved.sample["before"]["draft"]


def uv_fingerprint(folder, tree, packages):
    """As 0.1.0 takes it. It is a hash over the files' paths too, so a project that has moved needs a new one."""
    files = [f"{folder}/{name} {hashlib.sha256(text.encode()).hexdigest()}" for name, [_, text] in tree.items()]
    return hashlib.sha256(repr([*files, "ok", repr(packages)]).encode()).hexdigest()


@pytest.mark.usefixtures("uv_env")
async def test_uv_project_brings_back_the_files_and_the_environment(saved):
    build_wheels(saved.home)
    app = SampleProject(saved.rebuild("app"))
    app.uv("sync", "--frozen")
    tree, packages = saved.sample["after"]["app"], {"alpha": "2.0", "gamma": "1.0"}
    assert app.installed() == packages
    stored = uv_fingerprint(f"{SAMPLE_HOME}/app", tree, packages)
    saved.substitute("app", "after", stored, uv_fingerprint(app.path, tree, packages))
    await saved.undo("app")
    assert read_tree(app.path) == saved.sample["before"]["app"]
    assert app.installed() == {"alpha": "1.0"} and app.uv("run", "--no-sync", "alpha") == "alpha 1.0\n"


@pytest.mark.parametrize(
    ("label", "paths"),
    [
        ("written", ["site.conf"]),
        ("removed", ["kept.txt", "old", "old/data.bin", "old/empty", "old/latest"]),
    ],
    ids=["a replaced file, and a new one in a new folder", "a removed folder with a file and a link"],
)
async def test_scout_files_brings_back_contents_and_modes(saved, label, paths):
    folder = saved.rebuild(label)
    (uid, gid), ours = saved.sample["owner"], folder.stat()
    saved.substitute(label, "state", f'"{uid}:{gid}"', f'"{ours.st_uid}:{ours.st_gid}"')
    saved.substitute(label, "after", f" {uid} {gid} ", f" {ours.st_uid} {ours.st_gid} ")
    await saved.undo(label)
    assert read_tree(folder) == saved.sample["before"][label] and list(read_tree(folder)) == paths


async def test_flux_units_running_starts_a_unit_and_the_one_that_stopped_with_it(saved, nas):
    nas.add_unit("saved-sample-db")
    nas.add_unit("saved-sample-web", needs="saved-sample-db")
    await saved.undo("stopped units")
    assert nas.sh("systemctl is-active saved-sample-db saved-sample-web") == "active\nactive"


async def test_flux_unit_enabled_enables_a_unit(saved, nas):
    nas.add_unit("saved-sample-web")
    await saved.undo("disabled unit")
    assert nas.sh("systemctl is-enabled saved-sample-web") == "enabled"


async def test_flux_container_activity_starts_a_container(saved, nas):
    nas.load_image(1)
    saved.substitute("stopped container", "after", saved.sample["container_id"], nas.run("saved-sample-idle"))
    nas.sh("docker stop saved-sample-idle")
    await saved.undo("stopped container")
    assert nas.inspect("saved-sample-idle")["State"]["Running"]


async def test_flux_container_update_goes_back_to_the_old_image(saved, nas):
    old = nas.load_image(1)
    nas.load_image(2)
    nas.run("saved-sample-solo")
    await saved.undo("container")
    back = nas.inspect("saved-sample-solo")
    assert back["Image"] == old == nas.image_id() and back["State"]["Running"]
    assert sorted(back["Config"]["Env"]) == ["MODE=mine", "VERSION=1"]


async def test_flux_compose_update_goes_back_to_the_old_image(saved, nas):
    old = nas.load_image(1)
    nas.load_image(2)
    nas.sh(f"{nas.define('saved-sample-shop')} up -d")
    await saved.undo("project")
    back = nas.inspect("saved-sample-shop-web-1")
    assert back["Image"] == old == nas.image_id() and back["State"]["Running"]


async def test_a_project_that_the_release_took_down_comes_up_by_its_name(saved, nas):
    nas.load_image(1)
    nas.define("saved-sample-blog")
    await saved.open().ok("flux.compose.up", host="nas", project="saved-sample-blog")
    assert nas.inspect("saved-sample-blog-web-1")["State"]["Running"]
