import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate import Denied, NotFound
from tests.support.client import write_config


@pytest.fixture(params=["local", "box"])
def site(request, make_gateway, home, tmp_path):
    """A machine whose only root is ~/code, and its home folder."""
    folder = home if request.param == "local" else request.getfixturevalue("sshd").home
    for name in ("code/sub", "code-other", "logs"):
        (folder / name).mkdir(parents=True)
    (folder / "code" / "out").symlink_to(tmp_path)
    (folder / "code" / "in").symlink_to("sub")
    (folder / "code" / "dangling").symlink_to(tmp_path / "nothing-yet")
    host = {"name": request.param, "roots": ["~/code"], "read_roots": ["~/logs"]}
    return make_gateway({"hosts": [host]}).gateway.context().machine(request.param), folder


async def test_paths_are_compared_once_links_are_resolved(site):
    machine, folder = site
    assert await machine.confine("code/in/new/file") == f"{folder}/code/sub/new/file"
    assert await machine.confine("~/code/sub/../odd\n") == f"{folder}/code/odd\n"
    for path in ("code/out/x", "code/dangling", "code-other", "code/..", "code/out/../x", "/", "logs/x"):
        with pytest.raises(Denied, match="outside the roots"):
            await machine.confine(path)
    assert await machine.confine("logs/x", read_only=True) == f"{folder}/logs/x"


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["..", ".", "", "sub", "in", "out", "new", "code", "dangling", "*", "$HOME"]), max_size=5)
)
async def test_whatever_passes_is_the_real_path_and_inside(site, parts):
    machine, folder = site
    path = "/".join([str(folder), "code", *parts])
    try:
        real = await machine.confine(path)
    except (Denied, NotFound):
        return
    assert real == os.path.realpath(path) and Path(real).is_relative_to(folder / "code")


@pytest.mark.parametrize(
    "name", [".ssh/config", ".SSH/id", "id_ed25519", "tls.key", ".netrc", "etc/shadow", ".aws/credentials"]
)
async def test_keys_and_password_files_are_refused_inside_the_roots(site, name):
    machine, folder = site
    with pytest.raises(Denied, match="keys or passwords"):
        await machine.confine(f"code/{name}", read_only=True)
    assert not await machine.may_read(f"{folder}/code/{name}") and await machine.may_read(
        f"{folder}/code/id_ed25519.pub"
    )


async def test_the_gateways_own_files_are_refused(make_gateway, home):
    config = write_config(home, {"roots": ["/"], "state_dir": "kept"})
    machine = make_gateway(config).gateway.context().machine("local")
    for path in (config, home / "kept" / "state.db", "/proc/1/environ"):
        with pytest.raises(Denied):
            await machine.confine(str(path), read_only=True)


async def test_a_remote_host_reads_anywhere_but_changes_only_its_home_and_stacks(make_gateway, sshd, tmp_path):
    hosts = [{"name": "box", "compose_paths": [tmp_path / "stacks"]}]
    machine = make_gateway({"hosts": hosts}).gateway.context().machine("box")
    assert await machine.confine("/usr", read_only=True) == "/usr"
    assert await machine.confine(f"{tmp_path}/stacks/a") == f"{tmp_path.resolve()}/stacks/a"
    with pytest.raises(Denied):
        await machine.confine("/usr")
