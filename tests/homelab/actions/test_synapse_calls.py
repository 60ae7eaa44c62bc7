"""Every operation of synapse-mcp 1.0.0, sent with all its parameters as that server spells them."""

import json
from types import SimpleNamespace

import pytest

from tests.homelab.compose.stacks import Project, service
from tests.support.containers import Docker
from tests.support.lab import IMAGE

PAGE = {"limit": 100, "offset": 0}
LOG = {"lines": 500, "grep": "e"}
SPAN = {"since": "1d", "until": "2099-01-01T00:00:00Z"}
TALK = "seq 60 | sed 's/^/line /'; echo the end >&2; exec sleep 9999"


@pytest.fixture(scope="module")
def site(lab):
    """On the first host: a stack of one talkative container, 20 more that never started, and a few files."""
    docker = Docker(lab)
    stack = Project(docker, "shop", lab.one)
    stack.write("Dockerfile", f"FROM {IMAGE}\n").write("a.txt", "one\n").write("b.txt", "two\n")
    web = service(script=TALK, container_name=docker.name("web"), labels={"owner": docker.prefix})
    stack.define({"web": web, "tool": {"build": ".", "profiles": ["manual"]}}).up()
    stack.sh("mkdir -p 1/2/3 many && touch 1/2/near.txt 1/2/3/far.txt && cd many && touch $(seq 101)")
    docker(f"--version; seq 20 | xargs -P4 -I@ docker create --name {docker.name('idle@')} {IMAGE} true")
    yield SimpleNamespace(
        host=lab.one,
        prefix=docker.prefix,
        web=docker.name("web"),
        project=stack.name,
        folder=stack.folder,
        at=f"{lab.one}:{stack.folder}",
    )
    docker.clear()
    lab.sh(lab.one, f"rm -rf /home/ops/{docker.prefix}")


@pytest.fixture
def send(lab, make_gateway):
    config = lab.config({"name": lab.one, "sudo": True}, lab.two, tools={"layout": "grouped"})
    gateway = make_gateway(config).gateway

    async def send(operation, /, **arguments):
        tool, *words = operation.split()
        reply = await gateway.call(tool, dict(zip(("action", "subaction"), words, strict=False)) | arguments)
        assert not reply.is_error and not reply.data.get("errors"), f"{operation}: {reply.text}"
        return reply

    return send


def reads(site):
    """Each operation's required parameters, and its optional ones."""
    host = {"host": site.host}
    container, project = {"container_id": site.web}, {"project": site.project}
    filters = {"name_filter": "WEB", "image_filter": "BUSYBOX", "label_filter": f"owner={site.prefix}"}
    ports = {"protocol": "tcp", "state": "listening", "source": "host"}
    checks = ["resources", "containers", "logs", "processes", "docker", "network"]
    return {
        "flux container list": ({}, host | PAGE | filters | {"state": "running"}),
        "flux container logs": (container, host | LOG | SPAN | {"stream": "stderr"}),
        "flux container stats": ({}, host | container),
        "flux container inspect": (container, host | {"summary": True}),
        "flux container search": ({"query": site.web}, host | PAGE),
        "flux container top": (container, host),
        "flux compose list": ({}, host | PAGE | {"name_filter": "shop"}),
        "flux compose status": (project, host | PAGE | {"service_filter": "we"}),
        "flux compose logs": (project, host | LOG | SPAN | {"service": "web"}),
        "flux compose refresh": (host, {}),
        "flux docker info": (host, {}),
        "flux docker df": (host, {}),
        "flux docker images": ({}, host | PAGE | {"dangling_only": False}),
        "flux docker networks": ({}, host | PAGE),
        "flux docker volumes": ({}, host | PAGE),
        "flux host status": ({}, host),
        "flux host resources": ({}, host),
        "flux host info": (host, {}),
        "flux host uptime": (host, {}),
        "flux host services": (host, {"service": "docker.service", "state": "running"}),
        "flux host network": (host, {}),
        "flux host mounts": (host, {}),
        "flux host ports": (host, {"limit": 1000, "offset": 0, "filter": ports}),
        "flux host doctor": (host, {"checks": checks}),
        "scout nodes": ({}, {}),
        "scout peek": ({"target": site.at}, {"tree": True, "depth": 10}),
        "scout find": ({"target": site.at, "pattern": "*.txt"}, {"depth": 10, "limit": 1000}),
        "scout delta": ({"source": f"{site.at}/a.txt", "target": f"{site.at}/b.txt"}, {"content": "three\n"}),
        "scout ps": (host, {"grep": "dockerd", "user": "root", "sort": "mem", "limit": 1000}),
        "scout df": (host, {"path": "/", "human_readable": False}),
        "scout zfs pools": (host, {"pool": "tank", "health": "online"}),
        "scout zfs datasets": (host, {"pool": "tank", "type": "filesystem", "recursive": True}),
        "scout zfs snapshots": (host, {"pool": "tank", "dataset": "tank/media", "limit": 1000}),
        "scout logs syslog": (host, LOG),
        "scout logs journal": (host, LOG | SPAN | {"unit": "docker.service", "priority": "debug"}),
        "scout logs dmesg": (host, LOG),
        "scout logs auth": (host, LOG),
    }


def changes(site):
    host = {"host": site.host}
    container, project = {"container_id": site.web}, {"project": site.project}
    inside = {"user": "0:0", "workdir": "/tmp", "timeout": 300_000}
    build = {"context": site.folder, "tag": f"{site.prefix}:1"}
    return {
        "flux container start": ({"container_id": f"{site.prefix}-idle1"}, host),
        "flux container stop": (container, host),
        "flux container restart": (container, host),
        "flux container pause": (container, host),
        "flux container resume": (container, host),
        "flux container pull": (container, host | {"image": IMAGE}),
        "flux container recreate": (container, host | {"pull": False}),
        "flux container exec": (container | {"command": "ls -l"}, host | inside),
        "flux compose up": (project, host | {"detach": False}),
        "flux compose down": (project, host | {"remove_volumes": True, "force": True}),
        "flux compose restart": (project, host),
        "flux compose build": (project | {"service": "tool"}, host | {"no_cache": True}),
        "flux compose pull": (project, host | {"service": "web"}),
        "flux compose recreate": (project, host | {"service": "web"}),
        "flux docker prune": (host | {"prune_target": "all"}, {"force": True}),
        "flux docker pull": (host | {"image": IMAGE}, {}),
        "flux docker build": (host | build, {"dockerfile": "Dockerfile", "no_cache": True}),
        "flux docker rmi": (host | {"image": f"{site.prefix}-spare"}, {"force": True}),
        "scout exec": ({"target": site.at, "command": "ls -l"}, {"timeout": 1}),
        "scout emit": ({"targets": [site.at, f"{site.host}:/tmp"], "command": "pwd"}, {"timeout": 300_000}),
        "scout beam": ({"source": f"{site.at}/a.txt", "destination": f"{site.at}/c.txt"}, {}),
    }


@pytest.mark.both_kinds
async def test_all_58_operations_take_their_fewest_and_all_their_parameters(lab, site, send):
    assert len(reads(site) | changes(site)) == 58
    for operation, (required, optional) in reads(site).items():
        assert (await send(operation, **required)).text
        answer = json.loads((await send(operation, **required, **optional, response_format="json")).text)
        may_be_empty = operation in ("flux docker volumes", "flux host doctor")
        assert answer.get("items") != [] or may_be_empty, operation
    lab.sh(site.host, f"docker tag {IMAGE} {site.prefix}-spare")
    try:
        for operation, (required, optional) in changes(site).items():
            assert (await send(operation, **required, dry_run=True, response_format="markdown")).text
            plan = await send(operation, **required, **optional, dry_run=True, response_format="json")
            changes_nothing = operation in ("flux container resume", "flux compose up")
            [change, *_] = plan.data.get("items", [plan.data])
            assert change["outcome"] == ("unchanged" if changes_nothing else "planned"), operation
    finally:
        lab.sh(site.host, f"docker rmi {site.prefix}-spare")


@pytest.mark.both_kinds
async def test_the_defaults_are_synapses(lab, site, send):
    async def rows(operation, key, **arguments):
        return [row[key] for row in (await send(operation, **arguments, response_format="json")).data["items"]]

    async def plan(operation, **arguments):
        return (await send(operation, **arguments, dry_run=True)).text

    listed = (await send("flux container list", name_filter=site.prefix, response_format="json")).data
    assert (len(listed["items"]), listed["total"], listed["next_offset"]) == (20, 21, 20)
    assert await rows("flux host status", "host") == [lab.one, lab.two]
    for operation, subject in (("container", {"container_id": site.web}), ("compose", {"project": site.project})):
        assert len(await rows(f"flux {operation} logs", "message", **subject)) == 50
    assert set(await rows("flux container logs", "stream", container_id=site.web, lines=61)) == {"stdout", "stderr"}
    assert await rows("flux container logs", "message", container_id=site.web, grep="LINE") == []
    assert "HostConfig" in (await send("flux container inspect", container_id=site.web)).text
    assert f"pull {IMAGE}" in await plan("flux container recreate", container_id=site.web)

    listing = (await send("scout peek", target=site.at)).text
    assert "a.txt" in listing and "near.txt" not in listing
    tree = (await send("scout peek", target=site.at, tree=True)).text
    found = (await send("scout find", target=site.at, pattern="*.txt")).text
    assert "near.txt" in tree and "near.txt" in found and "far.txt" not in tree + found
    many = (await send("scout find", target=f"{site.at}/many", pattern="[0-9]*")).text
    assert "offset=100" in many
    diff = (await send("scout delta", source=f"{site.at}/a.txt", target=f"{site.at}/b.txt", content="three\n")).text
    assert "+three" in diff
    busy = await rows("scout ps", "cpu_percent", host=site.host)
    assert busy == sorted(busy, reverse=True)
    pids = await rows("scout ps", "pid", host=site.host, sort="pid")
    assert pids == sorted(pids, reverse=True)
    assert (await send("scout logs journal", host=site.host, response_format="json")).data["total"] == 50


@pytest.mark.parametrize(
    ("tool", "topic", "word"),
    [("flux", None, "compose"), ("flux", "container", "recreate"), ("flux", "container:list", "label_filter"),
     ("scout", "zfs:pools", "health")],
)  # fmt: skip
async def test_help_takes_a_topic_and_a_format(make_gateway, tool, topic, word):
    gateway = make_gateway({"tools": {"layout": "grouped"}}).gateway
    asked = {"action": "help"} | ({"topic": topic} if topic else {})
    assert word in (await gateway.call(tool, asked | {"format": "markdown"})).text
    reply = await gateway.call(tool, asked | {"format": "json"})
    assert not reply.is_error and word in json.dumps(json.loads(reply.text))
