"""The undos of uv's tools that an earlier release stored still work."""

import json
import os
import subprocess

from opsgate.state.undo import UndoStep
from tests.promises.samples import SAMPLE_HOME, SAVED, build_wheels
from tests.uv.support import SampleProject, build_wheel, offline_config, undo_unasked, uv_env, wheelhouse  # noqa: F401


async def test_an_install_an_upgrade_and_an_uninstall_are_taken_back(make_gateway, home, uv_env):  # noqa: F811
    build_wheels(home)
    build_wheel(home, "delta", "1.0", ["gamma"])
    (home / ".config/uv/uv.toml").write_text(offline_config(home / "wheels"))
    for name in ("alpha", "gamma"):
        SampleProject(home).uv("tool", "install", name)
    tools, text = home / ".local/share/uv/tools", (SAVED / "tools.json").read_text()
    text = text.replace(json.loads(text)["python"], os.readlink(tools / "alpha/bin/python"))
    sample = json.loads(text.replace(SAMPLE_HOME, str(home)))
    ops = make_gateway({"limits": {"undo_days": 365_000}})
    for step in sample["steps"]:
        ops.gateway.state.undos.save(UndoStep(**step))
        for name, left in json.loads(step["state"])["left"].items():  # as the uv of that day wrote it
            (tools / name / "uv-receipt.toml").write_text(left["receipt"])

    for undo in sample["undos"].values():
        await undo_unasked(ops, {"undo": undo})
    commands = sorted(home.glob(".local/bin/*"))
    assert [subprocess.check_output([command], text=True) for command in commands] == ["alpha 1.0\n", "delta 1.0\n"]
