"""Two gateways that change one thing take turns."""

import asyncio

import pytest

from tests.hug.repos import Folder


async def test_commits_from_two_gateways_all_land(desk, make_gateway):
    repo, gateways = Folder(desk.names["root"] / "tree"), [make_gateway(desk.config) for _ in range(2)]
    names = [f"file{number}" for number in range(6)]
    for name in names:
        repo.write(name)
    await asyncio.gather(
        *(
            gateways[number % 2].ok("hug.w.commit", cwd=str(repo.path), paths=[name], message=name)
            for number, name in enumerate(names)
        )
    )
    assert sorted(repo.subjects[:6]) == names and repo.status == []


@pytest.mark.both_kinds
async def test_two_gateways_recreate_one_stack(homelab, lab, make_gateway):
    name, config = homelab.names["name"], homelab.config | {"policy": {"destroy": "allow"}}
    await asyncio.gather(*(make_gateway(config).ok("flux.compose.recreate", project=name) for _ in range(2)))
    listed = lab.sh(
        lab.one, f"docker ps -af label=com.docker.compose.project={name} --format '{{{{.Names}}}} {{{{.State}}}}'"
    )
    assert sorted(listed.splitlines()) == [f"{name}-built-1 running", f"{name}-web-1 running"]
