import shutil

import pytest


@pytest.fixture(params=["ssh -G", "without OpenSSH"])
def either_reader(request, monkeypatch, tmp_path):
    """Runs a test once with each way of reading ssh_config."""
    if request.param == "without OpenSSH":
        programs = tmp_path / "path-without-ssh"
        programs.mkdir()
        for name in ("sh", "env", "sleep", "head", "readlink", "realpath", "echo", "false"):
            (programs / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(programs))
    elif not shutil.which("ssh"):
        pytest.skip("OpenSSH is not installed")


@pytest.fixture
def ssh_config(home):
    """`ssh_config(text)` puts text first in ~/.ssh/config, where it wins."""

    def prepend(text):
        path = home / ".ssh" / "config"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{text}\nHost *\n{path.read_text() if path.exists() else ''}")
        return path

    return prepend


@pytest.fixture
def login(make_gateway):
    """`await login(host)` runs a command through a new gateway, and gives the error, or None."""

    async def attempt(host="box"):
        reply = await make_gateway({"hosts": [host]}).approved("scout.exec", command="echo in")
        assert reply.error.kind == "unreachable" if reply.error else reply.data["stdout"] == "in\n", reply.text
        return reply.error

    return attempt
