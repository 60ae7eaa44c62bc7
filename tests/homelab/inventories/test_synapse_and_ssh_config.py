import json

import pytest

from opsgate_homelab.settings import SYNAPSE_COMPOSE_PATHS

SYNAPSE = [
    {"name": "local", "host": "localhost", "protocol": "ssh", "dockerSocketPath": "/run/d.sock"},
    {"name": "socket", "host": "/run/e.sock", "protocol": "http"},
    {
        "name": "nas",
        "host": "nas.example.com",
        "protocol": "ssh",
        "port": 2222,
        "sshUser": "ops",
        "sshKeyPath": "~/.ssh/nas",
        "dockerSocketPath": "/run/user/1000/docker.sock",
        "tags": ["storage"],
        "composeSearchPaths": ["/srv/stacks"],
        "description": "ignored",
    },
    {"name": "vm", "host": "127.0.0.1", "protocol": "ssh", "port": "2200"},
    {"name": "plain", "host": "plain.example.com", "protocol": "http", "port": 2375},
    {"name": "my tls", "host": "tls.example.com", "protocol": "https", "port": 2376},
]


@pytest.mark.parametrize(
    "text", [json.dumps(SYNAPSE), "\ufeff" + json.dumps({"hosts": SYNAPSE}, indent="\t").replace("\n", "\r\n")]
)
def test_every_synapse_key_and_form(load, home, text):
    hosts = load("synapse", text)
    paths = [host.pop("compose_paths") for host in hosts.values()]
    assert paths[0] == [*SYNAPSE_COMPOSE_PATHS] and paths[2] == ["/srv/stacks", *SYNAPSE_COMPOSE_PATHS]
    assert hosts == {
        "local": {"address": "local", "docker": {"address": "/run/d.sock"}},
        "socket": {"address": "local", "docker": {"address": "/run/e.sock"}},
        "nas": {
            "address": "nas.example.com",
            "port": 2222,
            "user": "ops",
            "identity_file": home / ".ssh/nas",
            "docker": {"address": "/run/user/1000/docker.sock"},
            "tags": ["storage"],
        },
        "vm": {"address": "127.0.0.1", "port": 2200},
        "plain": {"address": "plain.example.com"},
        "my-tls": {
            "address": "tls.example.com",
            "docker": {"address": "tcp://tls.example.com:2376", "certs": home / ".docker"},
        },
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"hosts": [\n{"name": "a", "host": "b",\n"port": 0}]}', ":3: hosts[0].port: Input should be greater"),
        ('[{"name": "a", "host": "b",\n"sshuser": "c"}]', ":2: [0].sshuser: unknown key Did you mean sshUser?"),
        ('[\n{"name": "a"}]', ":2: [0].host: is missing"),
        ('[{"name": "a", "host": "b", "protocol": "ftp"}]', "should be ssh, http or https"),
        ('[{"name": "local", "host": "far.example.com"}]', "`local` is the gateway's own machine"),
        ('{"servers": []}', "should be a list of hosts"),
        ('{"hosts": [\n{"name": "a" "host"', ":2: not valid"),
    ],
)
def test_a_malformed_synapse_file_fails_loudly(refusal, text, said):
    assert said in refusal("synapse", text)


def test_aliases_are_listed_but_not_patterns_or_git_servers(load, home):
    (home / ".ssh").mkdir()
    (home / ".ssh/one").write_text("Host github.com\nHost forge\n  User git\nHost other\n  Port 1")
    (home / ".ssh/two").write_text("Host a.example.com b.example.com # c\nHost * !x local\nMatch all\n  User git")
    assert list(load("ssh_config", "Include one two missing\nhost=other")) == [
        "other",
        "a.example.com",
        "b.example.com",
    ]


def test_an_endless_include_is_refused(refusal):
    assert ":2: too many Includes" in refusal("ssh_config", "Host a\nInclude ~/inventory")


async def test_its_hosts_are_reached_with_that_same_file(sshd, home, make_gateway):
    moved = (home / ".ssh/config").rename(home / "elsewhere")
    gateway = make_gateway({"inventories": [{"ssh_config": moved}]})
    assert (await gateway.ok("scout.exec", command="echo hello"))["stdout"] == "hello\n"


async def test_no_action_can_write_an_ssh_config_that_is_in_use(make_gateway, home):
    hosts = [{"name": "a", "ssh_config": home / "own"}]
    gateway = make_gateway({"hosts": hosts, "plugins": {"homelab": {"ssh_config": home / "shared"}}})
    for name in ("own", "shared"):
        await gateway.fails("scout.write", "denied", target=f"local:{home / name}", content="ProxyCommand true")
    await gateway.ok("scout.write", target=f"local:{home}/other", content="ProxyCommand true")


async def test_a_synapse_host_works_and_its_default_folders_raise_no_alarm(make_gateway, lab, home):
    (home / "synapse.json").write_text(json.dumps([{"name": "old", "host": lab.one, "composeSearchPaths": ["/gone"]}]))
    gateway = make_gateway(lab.config(inventories=[{"synapse": home / "synapse.json"}]))
    said = await gateway.text("flux.compose.list", host="old")
    assert "/gone of compose_paths" in said and "/mnt/cache" not in said
