"""A change, random later work, and the undo: for containers, updates and units.

Unrelated work is kept and nobody is asked. Overlapping work makes the undo ask, and the undo's own undo brings it back.
"""

import random

import pytest

from tests.homelab.compose.stacks import GOOD, image_id, release, service
from tests.homelab.system.conftest import admin, unit

__all__ = ["admin", "unit"]

UNDO = "gateway.undo.apply"
IDLE = "ExecStart=/bin/sleep 999"
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 7))]


def some(seed, works):
    """The first seed takes all the work, and the others a random part. The order is that of `works`."""
    chance = random.Random(seed)
    return [name for name in works if seed == 1 or chance.random() < 0.5]


async def undo_unasked(gateway, done):
    reply = await gateway.call(UNDO, id=done["undo"])
    assert reply.question is None and not reply.is_error, reply.text


async def undo_asked(gateway, done, words):
    """Returns the answer, which holds the undo of this undo."""
    reply = await gateway.call(UNDO, id=done["undo"])
    assert reply.question and words in reply.question.text and "can be undone" in reply.question.text, reply.text
    return await gateway.ok(UNDO, id=done["undo"])


def denying(lab, make_gateway, action, **rule):
    return make_gateway(lab.config(lab.one, policy={"rules": [{"match": action, "do": "deny", **rule}]}))


def status(docker, name):
    return docker.inspect(name)["State"]["Status"]


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_containers_activity_goes_back_and_other_work_stays(ops, docker, seed):
    action, before = random.Random(seed).choice([("stop", "running"), ("pause", "running"), ("start", "exited")])
    web, other = docker.run("web"), docker.run("other")
    if before == "exited":
        docker(f"stop {web}")
    done = await ops.ok(f"flux.container.{action}", container_id=web)
    works = {
        "policy": (f"update --restart on-failure {web}", lambda: "on-failure" in str(docker.inspect(web))),
        "other": (f"stop {other}", lambda: status(docker, other) == "exited"),
        "file": (f"cp /etc/hostname {web}:/later", lambda: "/later" in docker(f"diff {web}")),
    }
    chosen = some(seed, works)
    for name in chosen:
        docker(works[name][0])
    await undo_unasked(ops, done)
    assert status(docker, web) == before and [name for name in chosen if not works[name][1]()] == []


async def test_undoing_a_start_asks_if_the_container_was_paused_or_joined_since(ops, lab, make_gateway, docker):
    web = docker.run("web")
    docker(f"stop {web}")
    done = await ops.ok("flux.container.start", container_id=web)
    await denying(lab, make_gateway, "flux.container.stop").fails(UNDO, "denied", id=done["undo"])
    app = docker.run("app", f"--network container:{web}")
    assert f"{app} has joined" in (await ops.call(UNDO, id=done["undo"])).question.text
    docker(f"rm -f {app} && docker pause {web}")
    undone = await undo_asked(ops, done, "is paused now")
    assert status(docker, web) == "exited"
    await undo_unasked(ops, undone)
    assert status(docker, web) == "paused"


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_containers_update_goes_back_and_other_work_stays(ops, docker, seed):
    image, network = docker.build("web", GOOD), docker.name("net")
    web = docker.run("web", "-e MODE=first", None, image=image)
    old, _ = image_id(docker, image), release(docker, "web", GOOD, "ENV V=2")
    done = await ops.ok("flux.container.update", container_id=web, wait_seconds=1)
    works = {
        "settings": (f"rm -f {web} && docker run -d --init --name {web} -e MODE=later {image}", "MODE=later"),
        "policy": (f"update --restart on-failure {web}", "on-failure"),
        "network": (f"network create {network} && docker network connect {network} {web}", network),
        "stop": (f"stop {web}", "'Running': False"),
    }
    chosen = some(seed, works)
    for name in chosen:
        docker(works[name][0])
    await undo_unasked(ops, done)
    now = docker.inspect(web)
    assert now["Image"] == old == image_id(docker, image) and "V=2" not in now["Config"]["Env"]
    assert [name for name in works if works[name][1] in str(now)] == chosen


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_projects_update_goes_back_and_other_work_stays(ops, project, docker, seed):
    image = docker.build("web", GOOD)
    services = {"web": service(image), "worker": service(image), "db": service()}
    shop = project("shop").define(services).up()
    old, _ = shop.images(), release(docker, "web", GOOD, "ENV V=2")
    done = await ops.ok("flux.compose.update", **shop.at, wait_seconds=1)
    chosen = some(seed, ["applied edit", "new service", "unapplied edit", "stop"])
    if "applied edit" in chosen:
        services["web"]["environment"] = {"MODE": "later"}
    if "new service" in chosen:
        services["cache"] = service()
    shop.define(services).up()
    if "unapplied edit" in chosen:
        shop.define(services | {"db": service(environment={"MODE": "draft"})})
    if "stop" in chosen:
        shop.sh("docker compose stop worker")
    others = {name: id_ for name, id_ in shop.ids().items() if name in ("db", "cache")}
    await undo_unasked(ops, done)
    now = shop.containers()
    assert {name: now[name]["Image"] for name in old} == old and others == {name: now[name]["Id"] for name in others}
    assert ("MODE=later" in now["web"]["Config"]["Env"]) if "applied edit" in chosen else now["web"]["State"]["Running"]
    assert now["worker"]["State"]["Running"] == ("stop" not in chosen)


@pytest.mark.parametrize("kind", ["container", "compose"])
async def test_undoing_an_update_asks_if_a_later_one_followed(ops, lab, make_gateway, project, docker, kind):
    image = docker.build("web", GOOD)
    if kind == "compose":
        shop = project("shop").define({"web": service(image)}).up()
        web, call = f"{shop.name}-web-1", shop.at
    else:
        web = docker.run("web", image=image)
        call = {"container_id": web}
    first = image_id(docker, image)
    release(docker, "web", GOOD, "ENV V=2")
    done = await ops.ok(f"flux.{kind}.update", **call, wait_seconds=1)
    await denying(lab, make_gateway, f"flux.{kind}.recreate").fails(UNDO, "denied", id=done["undo"])
    if kind == "compose":
        await denying(lab, make_gateway, "flux.compose.update", path=shop.folder).fails(UNDO, "denied", id=done["undo"])
        shop.define({"web": service(image, privileged=True)})
        assert "would be applied" in (await ops.call(UNDO, id=done["undo"])).question.text
        shop.define({"web": service(image)})
    third = release(docker, "web", GOOD, "ENV V=3")
    await ops.ok(f"flux.{kind}.update", **call, wait_seconds=1)
    undone = await undo_asked(ops, done, third[7:19])
    assert docker.inspect(web)["Image"] == first
    await undo_unasked(ops, undone)
    assert docker.inspect(web)["Image"] == third == image_id(docker, image)


def units(lab, question, *names):
    return lab.sh(lab.one, f"systemctl {question} {' '.join(names)}", check=False).split()


@pytest.mark.parametrize("seed", SEEDS)
async def test_units_go_back_and_other_work_stays(lab, admin, unit, seed):
    base, rival, other = (unit(f"undo-{word}", IDLE) for word in ("base", "rival", "other"))
    top = unit("undo-top", IDLE, head="Requires=undo-base.service\nConflicts=undo-rival.service")
    side = unit("undo-side", IDLE, head="Requires=undo-base.service")
    units(lab, "start", rival)
    started = await admin.ok("flux.service.start", unit=top)
    assert [effect.split(".")[0] for effect in started["effects"]] == [f"start {top}", f"start {base}", f"stop {rival}"]
    enabled = await admin.ok("flux.service.enable", unit=top)
    chosen = some(seed, [f"start {other}", f"start {side}", f"enable {base}", f"restart {top}"])
    for work in chosen:
        units(lab, work)
    for done in random.Random(seed).sample([started, enabled], 2):
        await undo_unasked(admin, done)
    up = {rival, *(work.split()[1] for work in chosen if work.startswith("start"))}
    names = [top, base, rival, other, side]
    active = {name for name, state in zip(names, units(lab, "is-active", *names), strict=True) if state == "active"}
    assert active == (up | {base} if side in up else up)
    assert units(lab, "is-enabled", top, base) == ["disabled", "enabled" if f"enable {base}" in chosen else "disabled"]


async def test_undoing_a_units_start_asks_if_another_needs_it_by_now(lab, admin, make_gateway, unit):
    base, top = unit("undo-base", IDLE), unit("undo-top", IDLE, head="Requires=undo-base.service")
    done = await admin.ok("flux.service.start", unit=base)
    await denying(lab, make_gateway, "flux.service.stop").fails(UNDO, "denied", id=done["undo"])
    units(lab, "start", top)
    undone = await undo_asked(admin, done, f"{top}.service has been started since")
    assert units(lab, "is-active", base, top) == ["inactive", "inactive"]
    await undo_unasked(admin, undone)
    assert units(lab, "is-active", base, top) == ["active", "active"]


async def test_undoing_a_disable_asks_if_the_unit_was_set_otherwise_since(lab, admin, make_gateway, unit):
    name = unit("undo-boot", IDLE)
    units(lab, "enable", name)
    done = await admin.ok("flux.service.disable", unit=name)
    await denying(lab, make_gateway, "flux.service.enable").fails(UNDO, "denied", id=done["undo"])
    units(lab, "enable --runtime", name)
    try:
        await undo_asked(admin, done, "is enabled-runtime now")
        assert units(lab, "is-enabled", name) == ["enabled"]
    finally:
        units(lab, "disable --runtime", name)
