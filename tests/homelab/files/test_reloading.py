"""`reload` of a container, and `daemon-reload` after a change to a unit file."""

from uuid import uuid4

import pytest

UNDO = "gateway.undo.apply"


@pytest.fixture
def ops(lab, make_gateway, monkeypatch):
    monkeypatch.setattr("opsgate_homelab.files.reloading.SETTLE_SECONDS", 0.5)
    return make_gateway(lab.config({"name": lab.one, "sudo": True, "roots": ["~", "/run/systemd/system"]}))


@pytest.fixture
def unit_name(lab):
    name = f"files-{uuid4().hex[:8]}.service"
    yield name
    lab.sh(lab.one, f"systemctl stop {name}; rm -rf /run/systemd/system/{name}*; systemctl daemon-reload")


async def test_a_container_restarts_with_an_edit_its_undo_and_the_old_file_after_a_crash(lab, lab_folder, ops, docker):
    lab.sh(lab.one, f"echo one >{lab_folder}/conf", user="ops")
    name = docker.run("app", f"-v {lab_folder}/conf:/conf", "cat /conf; grep -q bad /conf && exit 3; exec sleep 999")
    edit = {"target": f"{lab.one}:{lab_folder}/conf", "reload": name}
    done = await ops.ok("scout.edit", old="one", new="two", **edit)
    assert name in done["effects"][-1] and not done.get("warnings")
    failed = (await ops.fails("scout.edit", "failed", old="two", new="bad", **edit))["error"]
    assert "code 3" in failed["message"] and "runs with the old config" in failed["message"]
    await ops.ok(UNDO, id=done["undo"])
    assert docker(f"logs {name}").split() == ["one", "two", "bad", "two", "one"]

    docker(f"kill {name}")
    done = await ops.ok("scout.edit", old="one", new="three", **edit)
    assert "not running" in done["warnings"][0] and not docker.inspect(name)["State"]["Running"]
    docker(f"rm {name}")
    await ops.ok(UNDO, id=done["undo"])
    assert lab.sh(lab.one, f"cat {lab_folder}/conf") == "one\n"


async def test_a_name_that_could_be_either_and_rules_on_restarts(lab, lab_folder, ops, docker, make_gateway):
    name = docker.run("app")
    write = {"target": f"{lab.one}:{lab_folder}/.env", "content": "A=1", "dry_run": True}
    missing = (await ops.fails("scout.write", "not_found", reload=f"{name}x", **write))["error"]
    assert "no unit" in missing["message"] and name in missing["hint"]
    lab.sh(lab.one, f"printf '[Service]\\nExecStart=/bin/true\\n' >/run/systemd/system/{name}.service")
    try:
        await ops.fails("scout.write", "ambiguous", reload=name, **write)
    finally:
        lab.sh(lab.one, f"rm /run/systemd/system/{name}.service")
    assert "compose.up" in (await ops.ok("scout.write", reload=f"container:{name}", **write))["warnings"][0]
    strict = make_gateway(lab.config(lab.one, policy={"rules": [{"match": "flux.container.restart", "do": "deny"}]}))
    await strict.fails("scout.write", "denied", reload=f"container:{name}", **write | {"dry_run": False})


@pytest.mark.parametrize("way", ["file", "drop-in", "link"])
async def test_systemd_reads_a_changed_unit_file_and_restarts_nothing(lab, lab_folder, ops, unit_name, way):
    file = f"{lab_folder if way == 'link' else '/run/systemd/system'}/{unit_name}"
    link = f"systemctl link --runtime {file};" if way == "link" else ""
    text = "[Unit]\nDescription=one\n[Service]\nExecStart=/bin/sleep 999\n"
    lab.sh(lab.one, f"cat >{file}; {link} systemctl start {unit_name}", stdin=text)
    show = f"systemctl show {unit_name} -p Description -p MainPID -p NeedDaemonReload"
    before = lab.sh(lab.one, show)
    if way == "drop-in":
        target = f"{lab.one}:{file}.d/name.conf"
        done = await ops.ok("scout.write", target=target, content="[Unit]\nDescription=two\n", sudo=True)
    else:
        done = await ops.ok("scout.edit", target=f"{lab.one}:{file}", old="=one", new="=two", sudo=True)
    assert lab.sh(lab.one, show) == before.replace("=one", "=two")
    await ops.ok(UNDO, id=done["undo"])
    assert lab.sh(lab.one, show) == before


async def test_a_file_that_is_only_named_like_a_unit_is_just_written(lab, lab_folder, ops):
    done = await ops.ok("scout.write", target=f"{lab.one}:{lab_folder}/draft.service", content="x")
    assert len(done["effects"]) == 1
