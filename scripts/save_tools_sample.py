"""Write tests/promises/saved/tools.json: the undos of installing, upgrading and uninstalling a uv tool."""

import asyncio
import json
import os
from dataclasses import asdict
from pathlib import Path

from opsgate import Gateway
from opsgate.testing import Harness
from tests.promises.samples import SAVED, build_wheels, in_sample_home
from tests.uv.support import UV, SampleProject, build_wheel, offline_config


async def record(home: Path) -> dict[str, object]:
    build_wheels(home)
    (home / "uv.toml").write_text(offline_config(home / "wheels"))
    plain = SampleProject(home)
    newer = (home / "wheels/alpha-2.0-py3-none-any.whl").rename(home / "newer")
    plain.uv("tool", "install", "alpha")
    plain.uv("tool", "install", build_wheel(home, "delta", "1.0", ["gamma"]))
    newer.rename(home / "wheels/alpha-2.0-py3-none-any.whl")
    async with Gateway({"state_dir": "state"}) as gateway:
        calls = {"install": "gamma", "upgrade": "alpha", "uninstall": "delta"}
        undos = {word: (await Harness(gateway).ok(f"uv.tool.{word}", package=calls[word]))["undo"] for word in calls}
        steps = [asdict(step) for undo in undos.values() for step in gateway.state.undos.steps(undo, None)]
    python = os.readlink(home / ".local/share/uv/tools/alpha/bin/python")
    return {"python": python, "undos": undos, "steps": steps}


with in_sample_home() as home:
    (home / "programs").mkdir()
    (home / "programs/uv").symlink_to(UV)
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=f"{home}/programs:/usr/bin:/bin", UV_CONFIG_FILE=f"{home}/uv.toml")
    (SAVED / "tools.json").write_text(json.dumps(asyncio.run(record(home)), indent=1) + "\n")
