"""Each change that has several stages, interrupted at each of them in four ways.

Afterwards it has finished, has gone back, or is reported with a way out that works. A plain run and CI try one stage
for each change and way; `--long` tries them all.
"""

import asyncio
import json
import os
import re
import signal
import sys
import zlib
from asyncio.subprocess import PIPE
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from tests.homelab.backup.conftest import site
from tests.homelab.backup.sites import PASSWORD
from tests.homelab.compose.stacks import GOOD, release, service
from tests.hug.repos import IDENTITY, Folder
from tests.runs.calls import findings, step
from tests.server.serving import HELLO, until
from tests.support.client import OPSGATE, cli, write_config
from tests.uv.support import SampleProject, offline_config, pyproject, uv_env, wheelhouse  # noqa: F401

__all__ = ["site"]

SERVER = Path(__file__).with_name("pausing_server.py")
WAYS = ["cancel", "stdin", "cut", "kill"]
pytestmark = pytest.mark.unplanned


@dataclass
class Change:
    call: dict
    state: object
    """Gives all that the change may touch."""
    is_finished: object


async def interrupt(config, folder, change, stage, way):
    """False if the change has fewer stages than that."""
    folder.mkdir()
    words = [SERVER, stage, "cut" if way == "cut" else "wait", folder, "--config", write_config(folder, config)]
    server = await asyncio.create_subprocess_exec(sys.executable, *map(str, words), stdin=PIPE, stdout=PIPE)

    def send(method, params=None, **more):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params or {}, **more}).encode())
        server.stdin.write(b"\n")

    try:
        send("initialize", HELLO, id=1)
        await server.stdout.readline()
        send("notifications/initialized")
        send("tools/call", {"name": change.call["tool"], "arguments": change.call["arguments"]}, id=2)
        answer = asyncio.ensure_future(server.stdout.readline())
        await until(lambda: answer.done() or (folder / "reached").exists(), 120)
        if not (folder / "reached").exists():
            assert not json.loads(answer.result())["result"].get("isError"), answer.result()
            return False
        if way == "kill":
            server.kill()
        elif way == "cut":
            await answer
        else:
            send("notifications/cancelled", {"requestId": 2}) if way == "cancel" else server.stdin.close()
            await asyncio.sleep(0.3)
            (folder / "go").touch()
        return True
    finally:
        server.stdin.close()
        await asyncio.wait_for(server.wait(), 120)


async def sweep(request, make_gateway, tmp_path, config, way, make, stages):
    """`make` gives a fresh change. The quick run needs to know the least number of `stages` that it has."""
    config = config | {"policy": {"destroy": "allow"}}
    one = [1 + (zlib.crc32(request.node.originalname.encode()) + WAYS.index(way) * 3 + stages // 2) % stages]
    for stage in count(1) if request.config.getoption("--long") else one:
        change, folder = await asyncio.to_thread(make, stage), tmp_path / f"stage-{stage}"
        before = change.state()
        if not await interrupt(config, folder, change, stage, way):
            assert stage > stages and change.is_finished()
            break
        where = f"{way} at stage {stage} of:\n{(folder / 'stages').read_text()}"
        gateway = make_gateway(folder / "opsgate.yaml")
        if reported := await findings(gateway):
            assert way in ("cut", "kill") or change.call["arguments"]["action"] == "run", where
            [finding] = reported
            has_undo = finding["next"]["arguments"]["action"] == "undo"
            way_out = finding["next"] if has_undo else change.call
            if way == "cut":
                await asyncio.sleep(2.5)  # until the host has ended what was running
            reply = await gateway.gateway.call(way_out["tool"], way_out["arguments"])
            if reply.error and (lock := re.match(r"(\S+/index.lock) exists", reply.error.message)):
                os.remove(lock[1])  # as its hint says: git leaves it if a signal comes just as it makes the file
                reply = await gateway.gateway.call(way_out["tool"], way_out["arguments"])
            assert not reply.is_error, f"{where}\n{reply.text}"
            assert change.state() == before if has_undo else change.is_finished(), f"{where}\n{reply.text}"
            assert await findings(gateway) == [], where
        else:
            assert way != "kill" and (change.is_finished() or change.state() == before), where
        await gateway.gateway.aclose()


@pytest.fixture(params=WAYS)
def on_box(request, make_gateway, tmp_path, sshd):
    (sshd.home / ".gitconfig").write_text(IDENTITY)
    return lambda make, stages: sweep(request, make_gateway, tmp_path, {"hosts": ["box"]}, request.param, make, stages)


@pytest.fixture(params=WAYS)
def on_lab(request, make_gateway, tmp_path, lab):
    """A plain run shares the ways out between the two kinds of host."""
    if not request.config.getoption("--long") and (WAYS.index(request.param) % 2 == 0) != (lab.kind == "old"):
        pytest.skip("tried on the other kind of host: add --long")

    def on_lab(make, stages, config=None):
        return sweep(request, make_gateway, tmp_path, config or lab.config(lab.one), request.param, make, stages)

    return on_lab


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("action", "arguments", "stages", "subjects"),
    [
        ("h.rewind", {"target": "HEAD~1"}, 1, 2),
        ("h.squash", {"message": "both"}, 2, 2),
        ("w.commit", {"message": "more", "paths": ["a.txt", "new.txt"]}, 2, 4),
        ("w.wip", {"message": "parked"}, 4, 3),
    ],
    ids=["rewind", "squash", "commit", "wip"],
)
async def test_a_git_change(on_box, sshd, home, action, arguments, stages, subjects):
    (home / ".gitconfig").write_text(IDENTITY)

    def make(number):
        repo = Folder.init(sshd.home / f"repo{number}")
        for word in ("one", "two", "three"):
            repo.commit(word, {"a.txt": word})
        repo.write("a.txt", "edited")
        repo.write("new.txt")

        def is_finished():
            is_parked = (
                not repo.status and repo.git("branch", "--show-current") == "main" and "WIP" in repo.git("branch")
            )
            return len(repo.subjects) == subjects and (is_parked or action != "w.wip")

        return Change(step(f"hug.{action}", host="box", cwd=str(repo.path), **arguments), repo.everything, is_finished)

    await on_box(make, stages)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("action", "arguments", "stages", "command", "result"),
    [
        ("w.commit", {"fixup": "HEAD~", "paths": ["b.txt"]}, 3, "show HEAD~:b.txt", "edited"),
        ("h.move", {"branch": "side"}, 3, "log --format=%s side main --no-walk=unsorted", "three\ntwo"),
        ("stash.pop", {}, 2, "stash list", ""),
    ],
    ids=["fixup", "move", "pop"],
)
async def test_a_change_of_history_or_stashes(on_box, sshd, home, action, arguments, stages, command, result):
    (home / ".gitconfig").write_text(IDENTITY)

    def make(number):
        repo = Folder.init(sshd.home / f"repo{number}")
        for word, name in (("one", "a.txt"), ("two", "b.txt"), ("three", "c.txt")):
            repo.commit(word, {name: word})
        repo.git("branch", "side", "HEAD~2")
        repo.write("b.txt", "edited")
        if action != "w.commit":
            repo.git("stash")
        call = step(f"hug.{action}", host="box", cwd=str(repo.path), **arguments)
        return Change(call, repo.everything, lambda: repo.git(*command.split()) == result)

    await on_box(make, stages)


@pytest.mark.sampled
async def test_a_change_of_dependencies(uv_env, on_box, sshd, wheelhouse):  # noqa: F811
    def make(number):
        app = SampleProject(sshd.home / f"app{number}")
        app.path.mkdir()
        (app / "pyproject.toml").write_text(pyproject("app", ["alpha"]))
        (app / "uv.toml").write_text(offline_config(wheelhouse))
        app.uv("sync")
        call = step("uv.deps.add", host="box", project_path=str(app), package=["gamma"])
        return Change(call, lambda: (app.definition(), app.installed()), lambda: "gamma" in app.installed())

    await on_box(make, 2)


@pytest.mark.sampled
@pytest.mark.parametrize("as_run", [False, True], ids=["one call", "a run"])
async def test_a_change_of_several_files(on_box, sshd, as_run):
    def make(number):
        folder = sshd.home / f"files{number}"
        folder.mkdir()
        (folder / "a").write_text("old")

        def state():
            return {path.name: path.read_text() for path in folder.iterdir()}

        call = step("scout.write", target=f"box:{folder}", files={"a": "new", "b": "new"}, validate="sleep 0.1")
        if as_run:
            writes = [step("scout.write", target=f"box:{folder}/{name}", content="new") for name in "ab"]
            call = step("gateway.run", steps=writes)
        return Change(call, state, lambda: state() == {"a": "new", "b": "new"})

    await on_box(make, 2 if as_run else 3)


def containers(docker, name):
    found = docker(
        f"ps -aqf name={name} | xargs -r docker inspect -f '{{{{.Name}}}} {{{{.Image}}}} {{{{.State.Status}}}}'"
    )
    return sorted(found.splitlines())


@pytest.mark.parametrize("action", ["recreate", "update"])
async def test_replacing_a_container(on_lab, docker, lab, action):
    def make(number):
        image = docker.build(f"web{number}", GOOD)
        name = docker.run(f"web{number}-app", image=image)
        new = release(docker, f"web{number}", GOOD, "ENV V=2")
        more = {"wait_seconds": 1} if action == "update" else {}
        call = step(f"flux.container.{action}", host=lab.one, container_id=name, **more)
        return Change(
            call, lambda: containers(docker, name), lambda: containers(docker, name) == [f"/{name} {new} running"]
        )

    await on_lab(make, 7)


@pytest.mark.parametrize(("action", "stages"), [("update", 3), ("recreate", 2), ("restart", 2), ("down", 5)])
async def test_a_change_to_a_stack(on_lab, docker, project, action, stages):
    def make(number):
        image = docker.build(f"web{number}", GOOD)
        shop = project(f"shop{number}").define({"web": service(image, depends_on=["db"]), "db": service()}).up()
        new, old_ids = release(docker, f"web{number}", GOOD, "ENV V=2"), set(shop.ids().values())

        def is_finished():
            now = containers(docker, f"{shop.name}-")
            if action == "down":
                return not now
            is_new = {"update": new in now[-1], "recreate": not old_ids & set(shop.ids().values()), "restart": True}
            return is_new[action] and [line.split()[::2] for line in now] == [
                [f"/{shop.name}-{name}-1", "running"] for name in ("db", "web")
            ]

        more = {"wait_seconds": 1} if action == "update" else {}
        return Change(
            step(f"flux.compose.{action}", **shop.at, **more), lambda: containers(docker, f"{shop.name}-"), is_finished
        )

    await on_lab(make, stages)


async def test_a_deployment(on_lab, docker, project):
    def make(number):
        shop = project(f"shop{number}").write(".env", "MODE=a\n").define({"web": service(env_file=".env")}).up()

        def state():
            running = [c["Config"]["Env"] for c in shop.containers().values() if c["State"]["Running"]]
            return (
                shop.sh("cat .env"),
                [[v for v in env if "MODE" in v] for env in running],
                len(containers(docker, f"{shop.name}-")),
            )

        call = step("flux.compose.deploy", **shop.at, edits=[{"path": ".env", "old": "a", "new": "b"}], wait_seconds=1)
        return Change(call, state, lambda: state() == ("MODE=b\n", [["MODE=b"]], 1))

    await on_lab(make, 3)


def data_of(site, stack, host):
    """None unless it runs there, once the host has done what it does for a gateway that fell silent."""
    site.sh("timeout 60 sh -c 'while ls -d /tmp/opsgate-net-*; do sleep 0.2; done'", host)
    return site.data(stack, host) if site.docker(f"ps -qf name={stack.name}-", host=host) else None


async def test_a_restore(on_lab, site):
    def make(number):
        shop = site.shop(f"shop{number}")
        then = site.data(shop)
        assert cli("call", "flux", "backup", "create", f"project={shop.name}", "--config", config).returncode == 0
        site.change_data(shop)
        call = step("flux.backup.restore", **shop.at, wait_seconds=1)
        return Change(call, lambda: data_of(site, shop, shop.host), lambda: data_of(site, shop, shop.host) == then)

    config = write_config(Path.home(), settings := site.config(limits={"timeout": 10}, password=PASSWORD))
    await on_lab(make, 11, settings)


async def test_a_move(on_lab, site, lab):
    def make(number):
        shop = site.shop(f"shop{number}")
        site.project(f"shop{number}", lab.two)
        site.sh(f"mkdir -p {site.folder}/shop{number}", lab.two)
        site.sh(f"base64 -d | tar -C {site.folder} -x", lab.two, stdin=site.sh(f"tar -C {site.folder} -c . | base64"))
        data = site.data(shop)

        def state():
            return data_of(site, shop, lab.one), data_of(site, shop, lab.two)

        call = step("flux.compose.move", project=shop.name, to=lab.two, wait_seconds=1)
        return Change(call, state, lambda: state() == (None, data))

    await on_lab(make, 13, site.config(limits={"timeout": 10}))


async def test_a_recreation_killed_after_the_rename_is_reported_spared_and_mended(make_gateway, lab, docker, tmp_path):
    name, config = docker.run("app"), lab.config(lab.one, policy={"destroy": "allow"})
    old = docker.inspect(name)["Id"]
    change = Change(step("flux.container.recreate", host=lab.one, container_id=name, pull=False), None, None)
    assert await interrupt(config, tmp_path / "killed", change, 4, "kill")
    assert [line.split()[0].split("-")[-2] for line in containers(docker, name)] == ["new", "old"]

    gateway = make_gateway(tmp_path / "killed/opsgate.yaml")
    for asked in ({}, {"name": name}):
        report = await gateway.ok("scout.triage", **asked)
        [finding] = [each for each in report["items"] if each["kind"] == "interrupted"]
        assert report["overall_health"] != "healthy" and name in finding["evidence"]
    prune = await gateway.ok("flux.docker.prune", prune_target="containers", dry_run=True)
    assert name not in str(prune["effects"]) and prune["notes"][0].count(name) == 2
    await gateway.ok("gateway.undo.apply", id=finding["next"]["arguments"]["id"])
    assert docker.inspect(name)["Id"] == old and [line.split()[2] for line in containers(docker, name)] == ["running"]
    assert "interrupted" not in await gateway.text("scout.triage")


async def test_a_commit_does_not_land_after_its_gateway_was_killed_in_the_hook(gateway, home):
    (home / ".gitconfig").write_text(IDENTITY)
    repo = Folder.init(home / "app")
    repo.commit("first", {"a.txt": "one"})
    repo.write("a.txt", "two")
    repo.hook("pre-commit", f"touch {home}/begun; until [ -e {home}/go ]; do sleep 0.05; done")
    before = repo.everything()
    words = ["call", "hug", "w", "commit", f"cwd={repo.path}", "message=second", "paths=a.txt"]
    process = await asyncio.create_subprocess_exec(OPSGATE, *words, start_new_session=True)
    await until((home / "begun").exists)
    os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
    [finding] = await findings(gateway)
    await gateway.ok("gateway.undo.apply", id=finding["next"]["arguments"]["id"])
    (home / "go").touch()
    await asyncio.sleep(0.5)
    assert repo.everything() == before and await findings(gateway) == []
