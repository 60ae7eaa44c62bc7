"""`opsgate serve`, which stops at one stage of a change so that a test can interrupt it there.

Arguments: the stage's number, `cut` or `wait`, and a folder. A stage is a command or a Docker request that changes
something. Each is logged in the folder's `stages`. With `wait`, the chosen one makes `reached` and waits for `go`.
With `cut`, the SSH connection drops just after it has been sent.
"""

import asyncio
import sys
from pathlib import Path

from opsgate.cli.app import app
from opsgate.tools import file_changes
from opsgate_homelab.backup.arrival import Arrival
from opsgate_homelab.backup.restic import Restic
from opsgate_homelab.backup.safety_net import SafetyNet
from opsgate_homelab.compose.definition import Definition
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.files.changes import FollowUp
from opsgate_hug.git.process import Git
from opsgate_uv.changes.record import ChangeRecord
from opsgate_uv.process import Uv

chosen, way, folder = int(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
stages = []


def staged(owner, name, machine_of, counts=lambda *arguments: True):
    original = getattr(owner, name)

    async def stage(*arguments, **options):
        machine = machine_of(*arguments)
        if machine.context.is_applying and counts(*arguments):
            stages.append(f"{name} {[word for word in arguments[1:3] if isinstance(word, str)]}")
            (folder / "stages").write_text("\n".join(stages))
            if len(stages) == chosen:
                (folder / "reached").touch()
                if way == "cut":
                    asyncio.get_running_loop().call_later(0.005, machine.executor._host_connection.current().abort)
                while way == "wait" and not (folder / "go").exists():
                    await asyncio.sleep(0.02)
        return await original(*arguments, **options)

    setattr(owner, name, stage)


staged(Engine, "call", lambda engine, *_: engine.machine, lambda engine, method, *_: method != "GET")
staged(Engine, "pull", lambda engine, *_: engine.machine)
staged(Definition, "run", lambda definition, *_: definition.stack.machine)
staged(Restic, "work", lambda restic, *_: restic.machine)
staged(SafetyNet, "disarm", lambda net: net._machine)
staged(Arrival, "_make_room", lambda arrival, *_: arrival.machine)
staged(Arrival, "_copy", lambda arrival, *_: arrival.machine)
staged(Git, "apply", lambda git, *_: git.machine)
staged(Uv, "apply", lambda uv, *_: uv.machine)
staged(ChangeRecord, "write", lambda record, machine, *_: machine)
staged(file_changes, "become", lambda machine, *_: machine)
staged(FollowUp, "_run", lambda follow_up: follow_up.machine)
app(["serve", *sys.argv[4:]])
