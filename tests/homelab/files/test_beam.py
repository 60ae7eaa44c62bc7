import asyncio
import os

import pytest

from opsgate_homelab.actions.scout.files import beam


@pytest.fixture
def pair(make_gateway, make_sshd):
    first, second = make_sshd("a1"), make_sshd("b2")
    return make_gateway({"hosts": ["a1", "b2"]}), first, second


@pytest.mark.parametrize("size", [0, 1000, 9_000_000])
async def test_a_file_goes_between_two_hosts_with_its_mode_and_is_undone(pair, size):
    gateway, first, second = pair
    data = os.urandom(size)
    (first.home / "f").write_bytes(data)
    (first.home / "f").chmod(0o750)
    done = await gateway.ok("scout.beam", source="a1:~/f", destination="b2:~/new/")
    copy = second.home / "new/f"
    assert done["verified"] and copy.read_bytes() == data and copy.stat().st_mode & 0o777 == 0o750
    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert os.listdir(second.home) == []


async def test_beam_asks_before_it_overwrites_and_takes_bare_local_paths(box, home):
    (home / "f").write_text("new\n")
    path = box.put("f", "old\n", 0o600)
    asked = await box.gateway.call("scout.beam", source=str(home / "f"), destination="box:~")
    assert "replacing 4B" in asked.question.text and "-old\n+new" in asked.question.text
    done = await box.gateway.ok("scout.beam", source=str(home / "f"), destination="box:~")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new\n", 0o600)
    assert (await box.gateway.ok("scout.beam", source="~/f", destination="box:~/f"))["outcome"] == "unchanged"
    await box.undo(done)
    assert path.read_text() == "old\n"


async def test_beam_refuses_keys_and_system_paths(box, tmp_path):
    box.put("f", "x")
    box.put("tls.key", "x")
    await box.gateway.fails("scout.beam", "denied", source="box:~/tls.key", destination="box:~/plain")
    await box.gateway.fails("scout.beam", "denied", source="box:~/f", destination=f"box:{tmp_path}/f")
    os.mkfifo(box.home / "pipe")
    await box.gateway.fails("scout.beam", "invalid_input", source="box:~/pipe", destination="~/f")
    await box.gateway.fails("scout.beam", "invalid_input", source="box:~/f", destination="box")


async def test_replacing_a_large_file_warns_that_there_is_no_undo(here):
    here.put("small", "x")
    here.put("large", b"y" * 9_000_000)
    done = await here.gateway.ok("scout.beam", source="~/small", destination="~/large")
    assert "no undo" in done["warnings"][0] and "undo" not in done and (here.home / "large").read_text() == "x"


@pytest.mark.parametrize(("later", "said"), [(b"BBBB", "wrong checksum"), (b"A", "shrank")])
async def test_a_copy_that_is_not_the_source_is_dropped(here, monkeypatch, later, said):
    source, copy = here.put("source", "AAAA"), here.put("d/copy", "old")
    relay = beam._relay

    async def late(*arguments):
        source.write_bytes(later)
        await relay(*arguments)

    monkeypatch.setattr(beam, "_relay", late)
    failed = await here.gateway.fails("scout.beam", "failed", source="~/source", destination="~/d/copy")
    assert said in failed["error"]["message"] and copy.read_text() == "old" and os.listdir(copy.parent) == ["copy"]


@pytest.mark.parametrize("end", [0, 1], ids=["source", "destination"])
async def test_a_link_cut_midway_leaves_the_old_file_and_nothing_else(pair, end):
    gateway, first, second = pair
    with (first.home / "f").open("wb") as file:
        file.truncate(100_000_000)
    (second.home / "f").write_text("old")
    call = asyncio.create_task(gateway.fails("scout.beam", "outcome_unknown", source="a1:~/f", destination="b2:~/f"))
    while not any(part.stat().st_size for part in second.home.glob(".opsgate-*/new")):
        assert not call.done()
        await asyncio.sleep(0.005)
    (first, second)[end].cut()
    await call
    async with asyncio.timeout(10):
        while os.listdir(second.home) != ["f"]:
            await asyncio.sleep(0.02)
    assert (second.home / "f").read_text() == "old"


async def test_many_copies_on_one_host_do_not_wait_for_each_other_for_ever(make_gateway, sshd):
    gateway = make_gateway({"hosts": ["box"], "policy": {"destroy": "allow"}})
    (sshd.home / "f").write_bytes(b"x" * 300_000)
    await asyncio.gather(*(gateway.ok("scout.beam", source="box:~/f", destination=f"box:~/{n}") for n in range(10)))
    assert [path.stat().st_size for path in sshd.home.iterdir()] == [300_000] * 11
