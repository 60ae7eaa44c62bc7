"""`local` uses the engine that the user's own `docker` command would use."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opsgate import config_path, read_yaml

LOCAL = {"hosts": ["local"]}
DEFAULT_SOCKET_SETTING = "opsgate_homelab.docker.endpoint.DEFAULT_SOCKET"

needs_docker_cli = pytest.mark.skipif(not shutil.which("docker"), reason="the docker command is not installed")


@pytest.fixture(autouse=True)
def default_engine(fake_engine, monkeypatch):
    """Stands in for /var/run/docker.sock, so that no test here can reach this machine's own engine."""
    engine = fake_engine("default")
    monkeypatch.setattr(DEFAULT_SOCKET_SETTING, engine.path)
    return engine


@pytest.fixture
def opsgate(default_engine):
    """Runs the `opsgate` command, with the same stand-in."""
    module, _, name = DEFAULT_SOCKET_SETTING.rpartition(".")
    program = f"import {module} as m; m.{name} = {default_engine.path!r}; from opsgate.cli import main; main()"
    return lambda *words: subprocess.run(
        [sys.executable, "-c", program, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120
    )


def use_context(home, name, address):
    """Writes what `docker context create` and `docker context use` do, and returns the context's file."""
    file = home / ".docker/contexts/meta" / hashlib.sha256(name.encode()).hexdigest() / "meta.json"
    file.parent.mkdir(parents=True)
    endpoint = {"Host": address, "SkipTLSVerify": False}
    file.write_text(json.dumps({"Name": name, "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    (home / ".docker/config.json").write_text(json.dumps({"currentContext": name}))
    return file


def docker_cli(*words):
    return subprocess.run(["docker", *words], capture_output=True, text=True, check=True).stdout.strip()


async def engine_name(gateway):
    return (await gateway.ok("flux.container.list"))["items"][0]["name"]


@needs_docker_cli
@pytest.mark.parametrize(
    ("config_json", "variables", "expected"),
    [
        (None, {}, "default"),
        (None, {"DOCKER_CONTEXT": "named"}, "named"),
        ('{"currentContext": "current"}', {}, "current"),
        ('{"currentContext": "current"}', {"DOCKER_CONTEXT": "", "DOCKER_HOST": ""}, "current"),
        ('{"currentContext": "current"}', {"DOCKER_CONTEXT": "named"}, "named"),
        ('{"currentContext": "current"}', {"DOCKER_CONTEXT": "default"}, "default"),
        ('{"currentContext": "current"}', {"DOCKER_HOST": "unix://{host}"}, "host"),
        ('{"currentContext": "gone"}', {"DOCKER_HOST": "unix://{host}", "DOCKER_CONTEXT": "named"}, "host"),
        ('{"currentContext": ""}', {}, "default"),
        ("{", {}, "default"),
        ("[]", {}, "default"),
    ],
)
async def test_the_order_of_precedence_is_the_docker_commands(
    make_gateway, fake_engine, home, monkeypatch, config_json, variables, expected
):
    use_context(home, "overridden", f"unix://{fake_engine('overridden').path}")  # DOCKER_CONFIG replaces ~/.docker
    monkeypatch.setenv("DOCKER_CONFIG", str(home / "elsewhere"))
    for name in ("current", "named"):
        docker_cli("context", "create", name, "--docker", f"host=unix://{fake_engine(name).path}")
    if config_json:
        (home / "elsewhere/config.json").write_text(config_json)
    host_socket = fake_engine("host").path
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(host=host_socket))

    assert await engine_name(make_gateway(LOCAL)) == expected
    chosen_by_cli = docker_cli("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    assert Path(chosen_by_cli).stem == ("docker" if expected == "default" else expected)


async def test_the_hosts_docker_key_outranks_a_context(make_gateway, fake_engine, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    gateway = make_gateway({"hosts": [{"name": "local", "docker": fake_engine("configured").path}]})
    assert await engine_name(gateway) == "configured"


async def test_a_context_can_be_corrected_until_an_engine_has_answered(make_gateway, fake_engine, home):
    gateway = make_gateway(LOCAL)
    use_context(home, "stopped", f"unix://{home}/none.sock")
    error = (await gateway.fails("flux.container.list", "failed"))["error"]
    assert "not answering" in error["message"] and "context stopped" in error["hint"]
    for name in ("first", "second"):
        use_context(home, name, f"unix://{fake_engine(name).path}")
        assert await engine_name(gateway) == "first"


@pytest.mark.parametrize(
    ("address", "fault", "said"),
    [
        ("unix:///none.sock", Path.unlink, "does not exist"),
        ("unix:///none.sock", lambda file: file.write_text("{"), "cannot be read"),
        ("unix:///none.sock", lambda file: file.write_text('{"Endpoints": {"aci": {}}}'), "cannot be read"),
    ],
    ids=["missing", "corrupt", "no engine"],
)
async def test_an_unusable_context_is_an_error_not_another_engine(
    make_gateway, default_engine, home, address, fault, said
):
    fault(use_context(home, "mine", address))
    error = (await make_gateway(LOCAL).fails("flux.container.list", "failed"))["error"]
    assert "context mine" in error["message"] and said in f"{error['message']} {error['hint']}"
    assert "docker context use" in error["hint"] and not default_engine.headers


@pytest.mark.parametrize("address", ["ssh://ops@127.0.0.1:1", "tcp://127.0.0.1:1"])
async def test_local_stays_this_machine_when_the_context_leads_to_another(make_gateway, home, address):
    use_context(home, "remote", address)
    assert await engine_name(make_gateway(LOCAL)) == "default"


async def test_compose_runs_against_the_contexts_engine(make_gateway, fake_engine, home, monkeypatch):
    engine = fake_engine("colima")
    use_context(home, "colima", f"unix://{engine.path}")
    (home / "compose.yaml").write_text("services: {}")
    (home / "bin").mkdir()
    (home / "bin/docker").write_text('#!/bin/sh\necho "given $DOCKER_HOST" >&2; exit 1')
    (home / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=":")
    assert f"given unix://{engine.path}" in await make_gateway(LOCAL).text("flux.compose.up", path=str(home))


def test_init_and_doctor_use_the_context(opsgate, fake_engine, home, monkeypatch):
    engine = fake_engine("colima")
    engine.labels["com.docker.compose.project.working_dir"] = f"{home}/stacks/web"
    use_context(home, "colima", f"unix://{engine.path}")
    assert opsgate("init", "--host", "local").returncode == 0
    assert read_yaml(config_path()).data["hosts"] == [{"name": "local", "compose_paths": [f"{home}/stacks"]}]
    assert f"at {engine.path} (context colima)" in " ".join(opsgate("doctor").stdout.split())

    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    assert "failed  docker on local: The Docker context gone" in opsgate("doctor").stdout
    assert "The Docker context gone" in opsgate("init", "--host", "local", "--force").stdout


async def test_no_action_can_redirect_a_context(make_gateway, home):
    file = use_context(home, "mine", "unix:///none.sock")
    await make_gateway(LOCAL).fails("scout.write", "denied", target=f"local:{file}", content="{}")


@needs_docker_cli
async def test_an_ssh_hosts_context_is_suggested_when_its_socket_fails(make_gateway, sshd, fake_engine, home):
    engine = fake_engine("colima")
    use_context(sshd.home, "colima", f"unix://{engine.path}")
    reply = await make_gateway({"hosts": [{"name": "box", "docker": f"{home}/none.sock"}]}).call("flux.container.list")
    assert f"set `docker: {engine.path}`" in reply.error.hint
