"""Hosts are where `ssh` says they are, and are reached the way it reaches them."""

import os
import sys

import pytest

pytestmark = pytest.mark.usefixtures("either_reader")

RELAY = """
import os, select, socket, sys
print("a warning on stderr", file=sys.stderr, flush=True)
open(sys.argv[3], "w").write(str(os.getpid()))
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while True:
    source = select.select([0, peer.fileno()], [], [])[0][0]
    os.write(1 if source else peer.fileno(), os.read(source, 65536) or sys.exit())
"""


async def where(gateway):
    return {
        row["name"]: (row["address"], row["port"], row["user"]) for row in (await gateway.ok("scout.nodes"))["items"]
    }


async def test_includes_patterns_match_and_comments_are_read_as_ssh_does(make_gateway, ssh_config, home):
    ssh_config("Include conf.d/*  # both of them")
    (home / ".ssh/conf.d").mkdir()
    (home / ".ssh/conf.d/1").write_text("Host other\n  HostName 127.0.0.9\n  User wrong\n")
    (home / ".ssh/conf.d/2").write_text(
        'Host a.example.com "b.example.com" # two\r\n  HostName=127.0.0.1 # loopback\r\n\tPort = 2222\r\n'
        'Match originalhost b.* host 127.0.0.1 exec "test %p = 2222"\n  User bee\n'
        "Match !user bee exec false\n  User never\n"
        "Host * !other\n  User star\n  Port 1\n"
    )
    assert await where(make_gateway({"hosts": ["a.example.com", "b.example.com", "other"]})) == {
        "a.example.com": ("127.0.0.1", 2222, "star"),
        "b.example.com": ("127.0.0.1", 2222, "bee"),
        "other": ("127.0.0.9", 22, "wrong"),
    }


async def test_a_host_entry_outranks_ssh_config(make_gateway, ssh_config):
    ssh_config("Host nas\n  HostName %h.example.com\n  User a\n  Port 1\nMatch final host *.example.com\n  Port 9")
    hosts = [
        {"name": "n", "address": "nas", "user": "b", "port": 2},
        {"name": "at", "address": "c@nas", "ssh_options": ["HostName=127.0.0.1"]},
        {"name": "late", "address": "x.example.com", "user": "d"},
    ]
    assert await where(make_gateway({"hosts": hosts})) == {
        "n": ("nas.example.com", 2, "b"),
        "at": ("127.0.0.1", 1, "c"),
        "late": ("x.example.com", 9, "d"),
    }


async def test_a_broken_config_is_named_with_its_line(make_gateway, ssh_config, login):
    path = ssh_config('Host box\n  User "open')
    message = (await login()).message
    assert f"{path}:2" in message or f"{path} line 2" in message
    answer = await make_gateway({"hosts": ["box"]}).ok("scout.nodes")
    assert answer["items"][0]["port"] is None and answer["errors"][0]["host"] == "box"


@pytest.mark.parametrize(
    "jumps",
    ["Host box\n  ProxyJump inner\nHost inner\n  ProxyJump outer", "Host box\n ProxyJump outer,ssh://hop@inner"],
)
async def test_each_hop_uses_its_own_block(make_sshd, ssh_config, login, jumps):
    servers = [make_sshd(name) for name in ("outer", "inner", "box")]
    ssh_config(f"{jumps}\nHost outer\n  User doorman\nHost inner\n  User hop")
    assert await login() is None
    users = [[connection.get_extra_info("username") for connection in server.connections] for server in servers]
    assert users == [["doorman"], ["hop"], ["tester"]]


async def test_a_jump_loop_is_refused(ssh_config, login):
    ssh_config("Host box\n  ProxyJump other\nHost other\n  ProxyJump box")
    assert "loop" in (await login()).hint


async def test_proxy_command_runs_in_a_shell_and_ends_with_the_gateway(sshd, ssh_config, home, make_gateway):
    (home / "relay.py").write_text(RELAY)
    ssh_config(f"Host box\n  ProxyCommand {sys.executable} ~/relay.py %h %p $HOME/pid")
    gateway = make_gateway({"hosts": ["box"]})
    assert (await gateway.ok("scout.exec", command="echo through"))["stdout"] == "through\n"
    await gateway.gateway.aclose()
    with pytest.raises(ProcessLookupError):
        os.kill(int((home / "pid").read_text()), 0)


async def test_a_failing_proxy_command_is_quoted(sshd, ssh_config, login):
    ssh_config("Host box\n  ProxyCommand sh -c 'echo no tunnel today >&2'")
    assert "no tunnel today" in (await login()).message


async def test_options_for_people_do_not_get_in_the_way(sshd, ssh_config, login, home):
    ssh_config(
        f"Host box\n  RequestTTY force\n  RemoteCommand tmux\n  IdentityFile {home}/gone\n  Compression yes\n"
        f"  UserKnownHostsFile {home}/missing {sshd.known_hosts}\n  ControlMaster auto\n  Ciphers +aes128-cbc\n"
        "  ServerAliveInterval 60\n  SetEnv A=b"
    )
    assert await login() is None
