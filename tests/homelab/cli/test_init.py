import os
import pty
from contextlib import contextmanager

import pytest

from opsgate import config_path, read_yaml
from opsgate_homelab.cli.init import compose_paths
from tests.support.client import cli
from tests.support.lab import IMAGE


@contextmanager
def typing(text):
    """A terminal on which this has been typed."""
    keyboard, terminal = pty.openpty()
    os.write(keyboard, text.encode())
    try:
        yield terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.fixture
def strangers(make_sshd):
    """Hosts whose keys are unknown. They run commands on this machine, so init must get no further: to its Docker."""
    servers = make_sshd("one"), make_sshd("two")
    servers[0].known_hosts.write_text("")
    for server in servers:
        server.key_file.unlink()
    return servers


def test_without_a_terminal_flags_decide_and_nothing_is_overwritten(strangers):
    assert "Choose from: all, local, one, two" in cli("init").stderr
    assert "Did you mean two?" in cli("init", "--host", "tow").stderr and not config_path().exists()
    assert "opsgate trust two" in cli("init", "--host", "two").stdout
    first = config_path().read_text()
    assert cli("init", "--host", "all").returncode == 2 and config_path().read_text() == first
    assert cli("init", "--host", "all", "--force").returncode == 0
    assert read_yaml(config_path()).data["hosts"] == [{"name": "one"}, {"name": "two"}]
    assert config_path().with_suffix(".yaml.bak").read_text() == first


def test_on_a_terminal_it_offers_synapse_hosts_and_unknown_keys(strangers, home):
    (home / ".synapse-mcp.json").write_text('[{"name": "old", "host": "one"}]')
    with typing("y\n9\n2\ny\n") as terminal:
        said = cli("init", stdin=terminal).stdout
    assert "9 is not in the ssh_config" in said and strangers[1].host_key.get_fingerprint() in said
    assert str(strangers[1].port) in strangers[1].known_hosts.read_text()
    nodes = cli("call", "scout", "nodes").stdout
    assert "two" in nodes and "old" in nodes and str(strangers[0].port) in nodes


def test_proposed_folders_are_no_wider_than_needed():
    running = ["/srv/stacks/a", "/srv/stacks/b/deploy", "/opt/app", "/home/u/blog", "/home/u", "/", "relative"]
    assert compose_paths(running, "/home/u") == ["/home/u/blog", "/opt/app", "/srv/stacks"]


@pytest.mark.both_kinds
def test_compose_paths_come_from_what_runs_there(lab):
    label = "com.docker.compose.project.working_dir=/srv/init ${HOME}/a"
    lab.sh(lab.one, f"docker create --name init-test --label '{label}' {IMAGE} true")
    try:
        assert cli("init", "--ssh-config", lab.ssh_config, "--host", lab.one).returncode == 0
    finally:
        lab.sh(lab.one, "docker rm init-test")
    assert "/srv/init ${HOME} does not exist" in cli("doctor").stdout
