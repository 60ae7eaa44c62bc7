"""What is excluded, linked or another project's comes through a backup, a restore and a move unharmed."""

import json

import pytest

from tests.homelab.backup.sites import is_running
from tests.homelab.compose.stacks import service

pytestmark = pytest.mark.one_kind("old")
QUICK = {"wait_seconds": 1}


async def test_a_restore_spares_what_is_excluded_or_anothers_in_folders_newer_than_the_backup(site):
    mounts = ["./data:/data", f"{site.folder}/tank/films:/films", f"{site.folder}/app:/app:ro"]
    app = site.project("app").define({"web": service(volumes=[*mounts, f"{site.folder}/app/db:/db"])}).up()
    site.inside(app, "mkdir /data/old; for d in /data/old /films /db; do echo then >$d/a; done")
    await site.gateway().ok("flux.backup.create", **app.at)
    site.inside(app, "mkdir -p /data/new/big; for d in /data/old /data/new/big /films /db; do echo now >$d/a; done")
    nested = site.project("nested")
    nested.folder = f"{app.folder}/more/{nested.name}"
    nested.write(".env", "A=1").define({"web": service(volumes=["./db:/db"])}).up()
    site.inside(nested, "echo now >/db/a")
    before = nested.sh("ls -AR")

    ops = site.gateway(exclude=[f"{app.folder}/data/new/big", f"{app.folder}/data/old/big", f"{site.folder}/tank"])
    plan = await ops.ok("flux.backup.restore", **app.at, dry_run=True)
    assert "tank" not in str(plan["effects"]) and "tank/films (it is excluded)" in str(plan["warnings"])
    await ops.ok("flux.backup.restore", **app.at, **QUICK)
    assert site.inside(app, "cat /data/old/a /db/a /data/new/big/a /films/a").split() == ["then", "then", "now", "now"]
    assert nested.sh("ls -AR") == before


async def test_a_mount_behind_a_link_is_restored_at_once_and_a_move_asks_for_it(site, lab):
    app, ops = site.project("app"), site.gateway()
    site.sh(f"mkdir -p {site.folder}/big")
    app.sh(f"ln -s {site.folder}/big data")
    app.write("../shared.env", "A=1\n").define({"web": service(volumes=["./data:/data"], env_file="../shared.env")})
    site.inside(app.up(), "echo kept >/data/a")
    refused = (await ops.call("flux.compose.move", project=app.name, to=lab.two)).error.message
    assert "shared.env" in refused and f"{site.folder}/big" in refused

    await ops.ok("flux.backup.create", **app.at)
    app.sh("docker compose down")
    site.sh(f"rm -rf {app.folder} {site.folder}/big")
    await ops.ok("flux.backup.restore", **app.at, **QUICK)
    assert site.inside(app, "cat /data/a") == "kept"


async def test_after_a_backup_all_runs_as_before_though_unwell_or_on_a_borrowed_network(site):
    db = service(volumes=["./d:/d"], healthcheck={"test": "test ! -e /d/bad", "interval": "1s", "retries": 1})
    web = service(depends_on={"db": {"condition": "service_healthy"}})
    vpn = site.project("vpn").define({"db": db, "web": web}).up()
    guest = site.project("guest").define({"web": service(network_mode=f"container:{vpn.name}-web-1")}).up()
    site.inside(vpn, "touch /d/bad", name="db")
    await site.gateway().ok("flux.backup.create", **vpn.at)
    assert is_running(vpn) and "eth0" in site.inside(guest, "cat /proc/net/dev")


async def test_a_moved_stack_is_not_restored_at_its_old_home_unasked_or_from_an_old_backup(site, lab, docker):
    app = site.project("app").define({"web": service(volumes=["./data:/data", "named:/n"])}, volumes={"named": {}}).up()
    there, ops = site.project("app", lab.two), site.gateway()
    await ops.ok("flux.backup.create", **app.at)
    moved = await ops.ok("flux.compose.move", project=app.name, to=lab.two, **QUICK)
    assert f"to {lab.two}" in (await ops.call("flux.backup.restore", project=app.name, dry_run=True)).error.message

    def copy_repository(source, target):
        packed = site.sh(f"tar -C {site.folder} -c restic | base64", source)
        site.sh(f"mkdir -p {site.folder}; base64 -d | tar -C {site.folder} -x", target, stdin=packed)

    copy_repository(lab.one, lab.two)
    newer = await ops.ok("flux.backup.create", **there.at)
    copy_repository(lab.two, lab.one)
    plan = await ops.ok("flux.backup.restore", **app.at, dry_run=True)
    assert newer["backup_id"] in str(plan["effects"]) and f"still runs on {lab.two}" in str(plan["warnings"])

    docker(f"volume rm {app.name}_named")
    assert "no longer has" in (await ops.call("gateway.undo.apply", id=moved["undo"])).error.message
    assert is_running(there)


async def test_a_failed_move_into_a_mount_point_goes_back(site, lab):
    site.sh(f"mkdir -p {site.folder}; touch {site.folder}/ok")
    web = service(script="test -e /host/ok && exec sleep 9999", volumes=[f"{site.folder}:/host"])
    app, there = site.project("app").define({"web": web}).up(), site.project("app", lab.two)
    there.sh("true")
    site.sh(f"mkdir -p {site.folder}; mount -t tmpfs none {there.folder}", lab.two)
    try:
        reply = await site.gateway().approved("flux.compose.move", project=app.name, to=lab.two, **QUICK)
        assert f"{lab.two} is as it was" in reply.error.message and is_running(app) and not there.sh("ls -A")
    finally:
        site.sh(f"umount {there.folder}", lab.two)


async def test_a_secret_is_masked_when_cut_short_or_made_a_name(site, lab):
    app, ops = site.project("app"), site.gateway()
    await ops.call("gateway.secret.generate", name="db")
    value = ops.gateway.services.secrets.store.versions("db")[-1].value

    def files(name=None, **more):
        model = {"services": {"web": service(env_file=".env", **more)}} | ({"name": name} if name else {})
        return [{"path": "compose.yaml", "content": json.dumps(model)}, {"path": ".env", "content": "PW={{secret:db}}"}]

    check = {"test": f"echo {'x' * 180} $$PW; exit 1", "interval": "1s", "retries": 1}
    failed = await ops.approved("flux.compose.deploy", host=lab.one, path=app.folder, files=files(healthcheck=check))
    assert "xxx [masked]" in failed.text and value[:12] not in failed.text

    app.write(".env", f"PW={value}\n")
    named = await ops.call("flux.compose.deploy", host=lab.one, path=app.folder, files=files("${PW}")[:1], dry_run=True)
    assert "[masked]/web" in named.text and value.lower() not in named.text, named.text
