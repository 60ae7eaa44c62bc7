"""Rolling one stack of an update back, with its data."""

import pytest

from tests.homelab.compose.stacks import GOOD, by_name, image_id, release, service
from tests.runs.calls import answering

QUICK = {"wait_seconds": 1}
MIGRATES = "echo migrated >/data/schema; touch /data/new; rm -r /data/old"


def migrating(then):
    return f'CMD ["sh", "-c", "{MIGRATES}; {then}"]'


def stack(site, word, place):
    image = site.docker.build(word, GOOD)
    services = {"web": service(image, None, volumes=[f"{place}:/data"]), "other": service()}
    made = site.project(word).define(services, volumes={"data": {}}).up()
    site.inside(made, "echo first >/data/schema; mkdir /data/old; chown 70:71 /data /data/old")
    return made, image


def data(site, made):
    return site.inside(made, "cat /data/schema; stat -c '%n %u:%g %a' /data /data/*")


@pytest.mark.one_kind("new")
async def test_one_stack_of_a_fleet_update_goes_back_with_its_backup(site, docker):
    (good, _), (bad, image), ops = stack(site, "good", "data"), stack(site, "bad", "data"), site.gateway()
    before, old = data(site, bad), image_id(docker, image)
    new = release(docker, "good", migrating("exec sleep 9999"))
    release(docker, "bad", migrating("exit 3"))
    update = {"host": bad.host, "project": f"{good.name},{bad.name}", **QUICK}
    failed = await ops.approved("flux.compose.update", **update, backup=True)
    [hint] = [each["error"]["hint"] for each in failed.data["items"] if "error" in each]
    assert hint.startswith(f"compose.rollback with host={bad.host} project={bad.name} data=true puts the data back")

    closed = site.gateway(policy={"rules": [{"match": "flux.compose.rollback", "path": bad.folder, "do": "deny"}]})
    for with_data in (False, True):
        assert (await closed.call("flux.compose.rollback", **bad.at, data=with_data)).error.kind == "denied"

    done, asked = await answering(ops, "flux.compose.rollback", project=bad.name, data=True)
    assert not done.is_error and len(asked) == 1 and "back up its present data first" in asked[0], done.text
    assert data(site, bad) == before and bad.images()["web"] == old and bad.containers()["other"]["State"]["Running"]
    assert good.images()["web"] == new and "migrated" in data(site, good)

    again = await ops.ok("flux.compose.update", **bad.at)
    assert again["outcome"] == "unchanged" and by_name(again)["web"] == "skipped"
    assert (await ops.call("flux.compose.update", **bad.at, force=True)).question


@pytest.mark.one_kind("old")
async def test_from_a_snapshot_only_the_stacks_own_paths_go_back(site, docker):
    dataset = site.dataset("apps")
    site.sh(f"mkdir -p {dataset}/app/cache; zfs create -o mountpoint={dataset}/app/child {dataset[1:]}/child")
    app, image = stack(site, "app", f"{dataset}/app")
    ops = site.gateway(exclude=[f"{dataset}/app/cache"], repository=f"{dataset}/app/.restic")
    site.inside(app, "echo first >/data/child/a")
    before, old = data(site, app), image_id(docker, image)
    assert "no update" in (await ops.call("flux.compose.rollback", **app.at)).error.message
    new = release(docker, "app", migrating("exec sleep 9999"))
    await ops.ok("flux.compose.update", **app.at, snapshot=True, **QUICK)
    site.sh(f"echo later | tee {dataset}/neighbour {dataset}/app/cache/a {dataset}/app/child/a")
    await ops.ok("flux.backup.create", **app.at)

    sharer = docker.run("sharer", f"-v {dataset}/app/child:/shared")
    assert f"{sharer} uses" in (await ops.call("flux.compose.rollback", **app.at, data=True)).error.message
    docker(f"rm -f {sharer}")
    done = await ops.ok("flux.compose.rollback", **app.at, data=True)
    assert data(site, app) == before and app.images()["web"] == old
    assert site.sh(f"cat {dataset}/neighbour {dataset}/app/cache/a {dataset}/app/child/a").split() == [
        "later",
        "later",
        "first",
    ]
    assert "opsgate-view" not in site.sh("zfs list") and (await ops.ok("flux.backup.list", **app.at))["items"]

    await ops.ok("gateway.undo.apply", id=done["undo"])
    assert app.images()["web"] == new and site.inside(app, "cat /data/child/a") == "later"
    await ops.ok("flux.compose.rollback", **app.at)
    assert app.images()["web"] == old and "migrated" in data(site, app)


@pytest.mark.one_kind("old")
async def test_without_saved_data_it_says_so_and_changes_nothing(site, docker):
    (app, _), ops = stack(site, "app", "data"), site.gateway()
    new = release(docker, "app", GOOD, "LABEL org.opencontainers.image.version=2.1")
    assert "(unknown -> 2.1, " in (await ops.ok("flux.compose.update", **app.at, **QUICK))["effects"][0]
    refused = await ops.call("flux.compose.rollback", **app.at, data=True)
    assert "backup=true" in refused.error.hint and app.images()["web"] == new
