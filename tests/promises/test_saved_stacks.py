"""The secrets, backups and undos of stacks that an earlier release stored still work."""

import base64
import json

import pytest

from opsgate.state.undo import UndoStep
from tests.promises.samples import SAVED, STACKS
from tests.promises.stack_samples import StackServer, config

SAMPLE = json.loads((SAVED / "stacks.json").read_text())
FIRST = ["1", "first", "first"]


@pytest.fixture
def open_sample(make_gateway, home):
    def open_sample(settings):
        for name, text in SAMPLE["files"].items():
            (home / "state" / name).parent.mkdir(parents=True, exist_ok=True)
            (home / "state" / name).write_text(text)
        ops = make_gateway(settings)
        for step in SAMPLE["steps"]:
            ops.gateway.state.undos.save(UndoStep(**step))
        return ops

    return open_sample


@pytest.fixture
def nas(lab):
    server = StackServer(lab, lab.one)
    server.load_image(2)
    server.load_image(1)
    packed = base64.b64encode((SAVED / "stacks-restic.tar.gz").read_bytes())
    server.sh(f"mkdir -p {STACKS}; base64 -d | tar -C {STACKS} -xz", stdin=packed)
    yield server
    for host in lab.names:
        StackServer(lab, host).clear()


@pytest.fixture
def undo(open_sample, lab, home):
    ops = open_sample(config(lab, home / "state"))
    return lambda label: ops.ok("gateway.undo.apply", id=SAMPLE["undos"][label])


def test_every_kind_of_undo_is_in_a_sample():
    from tests.promises.test_saved_state import KINDS

    recorded = (SAVED.parent / "surface.txt").read_text().splitlines()
    steps = [*SAMPLE["steps"], *json.loads((SAVED / "tools.json").read_text())["steps"]]
    saved = {step["kind"] for step in steps}.union(*KINDS.values())
    assert {line.removeprefix("undo kind ") for line in recorded if line.startswith("undo kind ")} == saved


async def test_a_secret_gets_its_earlier_value(open_sample, home):
    ops = open_sample({"state_dir": home / "state", "limits": {"undo_days": 365_000}})
    first = json.loads(SAMPLE["files"]["secrets.json"])["secrets"]["db"]["versions"][0]["value"]
    assert not (await ops.call("gateway.undo.apply", id=SAMPLE["undos"]["secret"])).is_error
    await ops.ok("scout.write", target=f"local:{home}/file", content="{{secret:db}}")
    assert (home / "file").read_text() == first


async def test_a_deployment_a_stop_and_a_folders_copy_are_taken_back(nas, undo):
    nas.start("deploy", mode="later")
    nas.sh(f"{nas.write('stop')} create; cp -a data {STACKS}/copy")
    for label in ("deploy", "stop", "copy"):
        await undo(label)
    assert nas.seen("deploy") == nas.seen("stop") == FIRST and "copy" not in nas.sh(f"ls {STACKS}")


async def test_a_move_is_taken_back(nas, undo, lab):
    pi = StackServer(lab, lab.two)
    pi.load_image(1)
    pi.start("move")
    nas.write("move")
    await undo("move")
    assert nas.seen("move") == FIRST and pi.seen("move") == []


async def test_a_restore_and_a_rollback_are_taken_back_from_the_saved_repository(nas, undo):
    for word, version in (("restore", "1"), ("rollback", "2")):
        nas.start(word)
        await undo(word)
        assert nas.seen(word) == [version, "first", "later"]
