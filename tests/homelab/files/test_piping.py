"""One host's program, streamed into another's."""

import asyncio
import os

import pytest

from opsgate import Denied, Failed, TimedOut
from opsgate_homelab.files.piping import Program, pipe


@pytest.fixture(params=[("box", "local"), ("local", "box")], ids="-".join)
def run(request, make_gateway, sshd, tmp_path):
    """`run(sender's script, receiver's script)`, both in `tmp_path`."""

    def start(sender, receiver, **limits):
        context = make_gateway({"hosts": ["box"], "limits": limits}).gateway.context()
        programs = [
            Program(context.machine(host), ["sh", "-c", f'cd "$1"; {script}', "sh", str(tmp_path)])
            for host, script in zip(request.param, (sender, receiver), strict=True)
        ]
        return pipe(*programs, "the data")

    return start


@pytest.mark.parametrize("size", [0, 3_000_001])
async def test_every_byte_arrives(run, tmp_path, size):
    (tmp_path / "in").write_bytes(data := os.urandom(size))
    assert await run("cat in", "cat >out; printf 'done\\nexit 7\\n'") == size
    assert (tmp_path / "out").read_bytes() == data


async def test_a_receiver_that_fails_early_is_heard_and_stops_the_sender(run):
    for _ in range(3):
        with pytest.raises(Failed, match=r"Could not write the data on \w+: no room"):
            await run("cat /dev/zero", "echo no room >&2; exit 3")


async def test_a_receiver_may_end_well_before_its_input_does(run):
    assert await run("head -c 5000000 /dev/zero", "head -c 1 >/dev/null") == 5_000_000


async def test_half_of_the_data_never_passes_for_all_of_it(run, tmp_path):
    with pytest.raises(Failed, match=r"Could not read the data on \w+: bad disk"):
        await run(
            "head -c 3000000 /dev/zero; echo bad disk >&2; exit 1",
            "trap 'sleep 0.2; touch stopped; exit 1' TERM; cat >part && mv part whole",
        )
    assert (tmp_path / "stopped").exists() and not (tmp_path / "whole").exists()


async def test_a_cancelled_pipe_ends_its_receiver(run, tmp_path):
    piping = asyncio.create_task(run("sleep 99", "trap 'touch stopped' TERM; touch started; cat"))
    while not (tmp_path / "started").exists():
        assert not piping.done()
        await asyncio.sleep(0.01)
    piping.cancel()
    await asyncio.wait([piping])
    assert (tmp_path / "stopped").exists()


async def test_a_pipe_in_which_nothing_moves_is_given_up(run):
    with pytest.raises(TimedOut, match="stood still"):
        await run("sleep 99", "cat", job_timeout=1)


async def test_root_receives_and_a_refusal_by_sudo_is_named(lab, lab_folder, make_gateway):
    async def send(user):
        context = make_gateway(lab.config({"name": lab.one, "user": user, "sudo": True})).gateway.context()
        machine = context.machine(lab.one)
        await pipe(Program(machine, ["echo", "hi"]), Program(machine, ["tee", f"{lab_folder}/f"], True), "a word")

    await send("ops")
    assert lab.sh(lab.one, f"cat {lab_folder}/f; stat -c %U {lab_folder}/f") == "hi\nroot\n"
    with pytest.raises(Denied, match="sudo"):
        await send("guest")
