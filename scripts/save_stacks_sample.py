"""Write tests/promises/saved/stacks.json and stacks-restic.tar.gz. Name two old lab hosts that nothing else uses."""

import asyncio
import base64
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from opsgate import Gateway
from opsgate.testing import Harness
from tests.promises.samples import IMAGE, SAVED, STACKS
from tests.promises.stack_samples import RESTIC_PASSWORD, StackServer, config
from tests.support.lab import Lab

QUICK = {"wait_seconds": 1}


async def change_things(ops: Harness, nas: StackServer) -> dict[str, str]:
    """Returns each undo's id."""

    async def flux(action: str, word: str, **arguments: object) -> str:
        answer = await ops.ok(f"flux.{action}", host="nas", project=f"saved-sample-{word}", **arguments)
        return str(answer.get("undo"))

    await ops.ok("gateway.secret.generate", name="db")
    undos = {"secret": (await ops.ok("gateway.secret.generate", name="db", replace=True))["undo"]}
    edit = {"path": ".env", "old": "first", "new": "later"}
    undos["deploy"] = await flux("compose.deploy", "deploy", edits=[edit], **QUICK)
    undos["stop"] = await flux("compose.stop", "stop")
    undos["move"] = await flux("compose.move", "move", to="pi", **QUICK)
    copy = {"source": f"nas:{STACKS}/saved-sample-stop/data", "destination": f"nas:{STACKS}/copy"}
    undos["copy"] = (await ops.ok("scout.beam", **copy))["undo"]
    await flux("backup.create", "restore")
    nas.write("restore", data="later")
    undos["restore"] = await flux("backup.restore", "restore", **QUICK)
    nas.load_image(2)
    nas.sh(f"docker push {IMAGE}")
    nas.load_image(1)
    await flux("compose.update", "rollback", backup=True, **QUICK)
    nas.write("rollback", data="later")
    undos["rollback"] = await flux("compose.rollback", "rollback", data=True)
    return undos


async def record(lab: Lab, nas: StackServer, state: Path) -> None:
    nas.load_image(1)
    nas.sh(f"docker push {IMAGE}")
    for word in ("deploy", "stop", "move", "restore", "rollback"):
        nas.start(word)
    async with Gateway(config(lab, state)) as gateway:
        gateway.services.secrets.store.add_version("restic", RESTIC_PASSWORD)
        undos = await change_things(Harness(gateway), nas)
        store = gateway.state.undos
        steps = [asdict(step) for listed in store.unused(None) for step in store.steps(listed.id, None)]
    files = [state / "secrets.json", *(path for path in (state / "plugins").rglob("*") if path.is_file())]
    sample = {"undos": undos, "steps": steps, "files": {str(f.relative_to(state)): f.read_text() for f in files}}
    (SAVED / "stacks.json").write_text(json.dumps(sample, indent=1) + "\n")
    packed = nas.sh(f"cd {STACKS}; find restic -type f | tar -cz -T - | base64")
    (SAVED / "stacks-restic.tar.gz").write_bytes(base64.b64decode(packed))


lab = Lab(sys.argv[1:3])
servers = [StackServer(lab, host) for host in lab.names]
try:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(lab, servers[0], Path(folder)))
finally:
    for server in servers:
        server.clear()
