"""What needs real users, sudo, systemd, Docker or busybox."""

import asyncio
import os
from uuid import uuid4

import pytest

from opsgate import Feed
from opsgate.tools import file_changes
from tests.support.lab import IMAGE


@pytest.fixture
def ops(lab, make_gateway):
    return make_gateway(lab.config({"name": lab.one, "sudo": True}, lab.two))


@pytest.fixture
def unit(lab, lab_folder):
    """A service that copies its config when reloaded, and refuses one that says `bad`."""
    name = f"files-{uuid4().hex[:8]}"
    load = f"/bin/sh -c '! grep -q bad {lab_folder}/conf && cp {lab_folder}/conf {lab_folder}/loaded'"
    text = f"[Service]\nExecStart=/bin/sleep 999\nExecReload={load}\n"
    lab.sh(lab.one, f"cat >/run/systemd/system/{name}.service; systemctl start {name}", stdin=text)
    yield name
    lab.sh(lab.one, f"systemctl stop {name}; rm /run/systemd/system/{name}.service")


@pytest.mark.both_kinds
async def test_a_container_sees_the_new_text_of_a_bind_mounted_file(lab, lab_folder, ops):
    path, name = f"{lab_folder}/my app.conf", f"files-{uuid4().hex[:8]}"
    lab.sh(lab.one, f"echo old >'{path}'; chown ops:docker '{path}'; chmod 640 '{path}'")
    lab.sh(lab.one, f"docker run -d --init --name {name} -v '{path}:/conf:ro' {IMAGE} sleep 999")
    seen = f"docker exec {name} cat /conf; stat -c '%a %U:%G' '{path}'"
    try:
        done = await ops.ok("scout.write", target=f"{lab.one}:{path}", content="new\n")
        assert lab.sh(lab.one, seen) == "new\n640 ops:docker\n"
        await ops.ok("gateway.undo.apply", id=done["undo"])
        assert lab.sh(lab.one, seen) == "old\n640 ops:docker\n"
    finally:
        lab.sh(lab.one, f"docker rm -f {name}")


async def test_sudo_is_needed_allowed_per_host_and_keeps_the_owner(lab, lab_folder, ops):
    path = f"{lab_folder}/conf"
    for host in lab.names:
        lab.sh(host, f"echo old >{path}; chown guest:root {path}; chmod 600 {path}")
    change = {"target": f"{lab.one}:{path}", "old": "old", "new": "new"}
    assert "sudo=true" in (await ops.fails("scout.edit", "denied", **change))["error"]["hint"]
    await ops.fails("scout.edit", "denied", **{**change, "target": f"{lab.two}:{path}"}, sudo=True)
    await ops.ok("scout.edit", **change, sudo=True)
    removed = await ops.ok("scout.remove", target=change["target"], sudo=True)
    await ops.ok("gateway.undo.apply", id=removed["undo"])
    assert lab.sh(lab.one, f"cat {path}; stat -c '%a %U:%G' {path}") == "new\n600 guest:root\n"
    await ops.ok("scout.beam", source=change["target"], destination=f"{lab.two}:{lab_folder}/copy", sudo=True)
    assert lab.sh(lab.two, f"cat {lab_folder}/copy") == "new\n"


async def test_a_user_changes_just_what_its_rights_allow(lab, lab_folder, ops):
    lab.sh(
        lab.one,
        f"cd {lab_folder}; mkdir shut; mkdir -m 700 dark; touch shut/f shared roots dark/f; chmod 666 shut/f shared",
    )
    at = f"{lab.one}:{lab_folder}"
    for name in ("shut/f", "shared"):
        await ops.ok("scout.write", target=f"{at}/{name}", content="new\n")
        assert lab.sh(lab.one, f"cd {lab_folder}; cat {name}; stat -c '%a %U' {name}") == "new\n666 root\n"
    for name in ("roots", "shut/new", "dark/f"):
        await ops.fails("scout.write", "denied", target=f"{at}/{name}", content="new\n")
    await ops.fails("scout.peek", "denied", target=f"{at}/dark")
    await ops.fails("scout.peek", "denied", target=f"{at}/dark/f")
    await ops.fails("scout.remove", "denied", target=at, recursive=True)
    assert "could not be opened" in await ops.text("scout.find", target=at, pattern="f")
    assert "too low" in await ops.text("scout.du", target=at)


async def test_reload_follows_an_edit_and_its_undo_and_a_failed_one_puts_the_file_back(lab, lab_folder, ops, unit):
    target = f"{lab.one}:{lab_folder}/conf"
    both = f"cat {lab_folder}/conf {lab_folder}/loaded"
    lab.sh(lab.one, f"echo one >{lab_folder}/conf", user="ops")
    await ops.fails("scout.edit", "not_found", target=target, old="one", new="two", reload="no-such-unit")
    done = await ops.ok("scout.edit", target=target, old="one", new="two", reload=unit)
    failed = await ops.fails("scout.edit", "failed", target=target, old="two", new="bad", reload=unit)
    assert "runs with the old config" in failed["error"]["message"]
    assert lab.sh(lab.one, both) == "two\ntwo\n"
    await ops.ok("gateway.undo.apply", id=done["undo"])
    assert lab.sh(lab.one, both) == "one\none\n"


async def test_a_full_disk_leaves_the_old_file_and_a_mount_is_not_removed(lab, lab_folder, ops):
    small = f"{lab_folder}/small"
    lab.sh(
        lab.one, f"mkdir {small}; mount -t tmpfs -o size=64k tmpfs {small}; echo old >{small}/f; chown ops {small}/f"
    )
    try:
        failed = await ops.fails("scout.write", "failed", target=f"{lab.one}:{small}/f", content="x" * 200_000)
        assert "No space left" in failed["error"]["message"]
        await ops.fails("scout.remove", "denied", target=f"{lab.one}:{lab_folder}", recursive=True)
        assert lab.sh(lab.one, f"cat {small}/f; ls -A {small}") == "old\nf\n"
    finally:
        lab.sh(lab.one, f"umount {small}")


@pytest.mark.parametrize("prepare", ["true", "ln f other"], ids=["renamed", "overwritten"])
async def test_a_link_cut_halfway_through_a_write_leaves_the_old_file(lab, lab_folder, ops, monkeypatch, prepare):
    lab.sh(lab.one, f"cd {lab_folder}; echo old >f; {prepare}", user="ops")
    become = file_changes.become

    async def wait_until(condition):
        await asyncio.to_thread(lab.sh, lab.one, f"timeout 30 sh -c 'until {condition}; do sleep 0.05; done'")

    async def half(content):
        yield content[: len(content) // 2]
        await wait_until(f"[ -s {lab_folder}/.opsgate-*/new ]")
        lab.control("cut", lab.one)

    monkeypatch.setattr(
        file_changes, "become", lambda *args: become(*args[:4], Feed(args[2].size, half(args[2].content)))
    )
    await ops.fails("scout.write", "outcome_unknown", target=f"{lab.one}:{lab_folder}/f", content="x" * 500_000)
    await wait_until(f"[ ! -e {lab_folder}/.opsgate-* ]")
    assert lab.sh(lab.one, f"cat {lab_folder}/f") == "old\n"


async def test_a_host_with_only_busybox_does_it_all(busybox):
    path = busybox.put("d/run.sh", "one\ntwo\n", 0o755)
    os.link(busybox.put("d/linked", "old"), busybox.home / "other")
    assert (await busybox.ok("peek", "d/run.sh", line=-1))["content"] == "two\n"
    assert [row["path"] for row in (await busybox.ok("peek", "d"))["items"]] == ["linked", "run.sh"]
    assert [row["line"] for row in (await busybox.ok("find", "d", grep="two"))["items"]] == [2]
    assert len((await busybox.ok("du", "d"))["items"]) == 3
    await busybox.ok("edit", "d/run.sh", old="two", new="2", validate="grep 2 %s")
    await busybox.ok("write", "d", files={"linked": "new", "sub/f": ""})
    assert (busybox.home / "other").read_text() == "new"
    await busybox.gateway.ok("scout.beam", source=busybox.at("d/run.sh"), destination=busybox.at("copy"))
    assert (await busybox.gateway.ok("scout.delta", source=busybox.at("copy"), content="one\n2\n"))["identical"]
    await busybox.undo(await busybox.ok("remove", "d", recursive=True))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("one\n2\n", 0o755)


async def test_a_change_that_the_user_has_no_right_to_fails_before_anyone_is_asked(lab, lab_folder, ops):
    lab.sh(lab.one, f"cd {lab_folder}; mkdir shut; echo old | tee roots shut/f")
    at = f"{lab.one}:{lab_folder}"
    for action, arguments in (
        ("edit", {"target": f"{at}/roots", "old": "old", "new": "new"}),
        ("write", {"target": f"{at}/shut/new", "content": "new"}),
        ("remove", {"target": f"{at}/shut/f"}),
        ("beam", {"source": f"{at}/roots", "destination": f"{at}/shut/copy"}),
    ):
        reply = await ops.call(f"scout.{action}", **arguments)
        assert reply.error.kind == "denied" and "sudo" in reply.error.hint, reply.text


async def test_an_edit_to_a_unit_file_takes_effect_with_reload_and_so_does_its_undo(lab, make_gateway, unit):
    ops = make_gateway(lab.config({"name": lab.one, "sudo": True, "roots": ["/run/systemd/system"]}))
    running = f"tr '\\0' ' ' </proc/$(systemctl show {unit} -p MainPID --value)/cmdline"
    target = f"{lab.one}:/run/systemd/system/{unit}.service"
    done = await ops.ok("scout.edit", target=target, old="sleep 999", new="sleep 888", reload=unit, sudo=True)
    assert lab.sh(lab.one, running) == "/bin/sleep 888 "
    await ops.ok("gateway.undo.apply", id=done["undo"])
    assert lab.sh(lab.one, running) == "/bin/sleep 999 "
