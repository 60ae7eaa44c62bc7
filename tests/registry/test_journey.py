"""One MCP session with the installed package, across all three plugins."""

import re

import pytest

from tests.hug.repos import Folder
from tests.support.client import Person, stdio_client, write_config


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_session_does_git_uv_and_homelab_work(desk, lab, docker, home, mode):
    root, person = desk.names["root"], Person(ok=True)
    repo = Folder(root / "repo")
    before = repo.everything()
    for host in lab.names:
        name = docker.run("web", script=f"echo hello from {host}; exec sleep 9999", host=host)

    async with stdio_client(write_config(home, lab.config()), mode=mode, elicitation_callback=person) as client:

        async def call(tool, action, subaction=None, **arguments):
            result = await client.call_tool(tool, {"action": action, "subaction": subaction, **arguments})
            assert not result.is_error and result.structured_content is None, result
            return result.content[0].text

        assert "third" in await call("hug", "repo", "log", cwd=str(repo.path))
        assert "alpha" in await call("uv", "deps", "list", project_path=str(root / "app"))
        listed = await call("flux", "container", "list", name_filter=name)
        assert all(host in listed for host in lab.names)
        assert f"hello from {lab.two}" in await call("flux", "container", "logs", container_id=name, host=lab.two)
        assert lab.one in await call("scout", "peek", target=f"{lab.one}:/etc/hostname")
        assert person.shown == []

        rewound = await call("hug_write", "h", "rewind", cwd=str(repo.path))
        [plan] = person.shown
        assert "third" in plan and "a.txt" in plan and repo.subjects[0] != "third"
        await call("gateway_write", "undo", "apply", id=re.search(r"undo: (\w+)", rewound)[1])
    assert repo.everything() == before and len(person.shown) == 1
