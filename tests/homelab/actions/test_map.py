from datetime import UTC, datetime, timedelta

from opsgate_homelab.backup.history import record_failure, record_success
from tests.support.lab import IMAGE
from tests.support.round_trips import round_trips

__all__ = ["round_trips"]

STACKS = ["jellyfin", "nextcloud", "paperless", "vaultwarden", "homeassistant", "monitoring"]


def compose_labels(project, service, folder):
    values = {"project": project, "service": service, "config-hash": "0", "project.working_dir": folder}
    return " ".join(f"--label com.docker.compose.{key}={value}" for key, value in values.items())


async def test_three_hosts_and_21_stacks_take_under_4_kb(lab, docker, make_gateway, round_trips):
    """One lab host stands for all three."""
    top, commands = f"/srv/{docker.prefix}", []
    for number, name in enumerate(STACKS):
        rule = f"--label 'traefik.http.routers.{name}.rule=Host(`{name}.home.example.com`) && PathPrefix(`/`)'"
        labels = compose_labels(name, "server", f"{top}/{name}")
        commands.append(
            f"run -d --name {docker.name(name)} {labels} {rule} -p {18100 + 2 * number}:80 {IMAGE} sleep 99"
        )
    stopped = compose_labels("nextcloud", "postgres", f"{top}/nextcloud")
    commands.append(f"create --name {docker.name('db')} {stopped} {IMAGE} true")
    docker(" && docker ".join(commands))
    lab.sh(lab.one, f"mkdir -p {top}/old/wiki; touch {top}/old/wiki/compose.yaml")
    entry = {"address": lab.one, "compose_paths": [top], "description": "Media, documents and backups"}
    gateway = make_gateway(lab.config(*({"name": name, **entry} for name in ("nas", "mini", "pi"))))
    for host in ("nas", "mini", "pi"):
        machine = gateway.gateway.context().machine(host)
        for name in STACKS:
            await record_success(machine, name, datetime.now(UTC) - timedelta(hours=5, minutes=1))
    await record_failure(machine, "paperless", "the repository is locked")
    try:
        text = await gateway.text("scout.map")
        with round_trips.counting():
            nas, _, pi = (await gateway.ok("scout.map"))["items"]
    finally:
        lab.sh(lab.one, f"rm -r {top}")
    assert len(text.encode()) < 4000 and round_trips.count <= 4 and len(nas["stacks"]) == 7
    assert text.startswith("nas: Media, documents and backups\n  Debian") and "/tank zfs" in text
    assert f"  stacks in {top}/NAME:\n" in text and f"  stacks in {top}/old/NAME:\n    wiki: down\n" in text
    assert "jellyfin (server): ports 18100; jellyfin.home.example.com; backup 5 h ago\n" in text
    assert "nextcloud (postgres, server): partial; " in text and text.count("last backup FAILED") == 1
    assert [stack["backup_failure"] for stack in pi["stacks"] if stack["backup_failure"]] == [
        "the repository is locked"
    ]


async def test_containers_outside_stacks_with_each_proxys_names(lab, docker, make_gateway):
    caddy = "--label 'caddy_0=https://a.example.com:8443, *.b.example.com :80' --label caddy_0.tls=internal"
    names = [
        docker.run("caddy", f"{caddy} -p 127.0.0.1:18110:80 -p 18111-18113:91-93/udp"),
        docker.run("nginx", "-e VIRTUAL_HOST=c.example.com,d.example.com --network host"),
        docker.run("proxy", "-v /dev/null:/tmp/docker.sock --label traefik.enable=false --network none "
                   "--label 'traefik.http.routers.x.rule=Host(`off.example.com`)'"),
    ]  # fmt: skip
    [host] = (await make_gateway(lab.config(lab.one)).ok("scout.map"))["items"]
    assert [(row["ports"], row["sites"]) for row in host["containers"] if row["name"] in names] == [
        (["127.0.0.1:18110", "18111-18113/udp"], ["a.example.com", "*.b.example.com"]),
        (["host network"], ["c.example.com", "d.example.com"]),
        ([], []),
    ]


async def test_every_host_has_its_line_whatever_is_wrong_with_it(make_gateway, closed_port):
    gone = {"address": "127.0.0.1", "port": closed_port}
    hosts = [
        {"name": "plain", "address": "local", "docker": False, "description": "DNS\nfake: host"},
        {"name": "gone", "description": "Films", **gone},
        {"name": "nap", "sleeps": True, **gone},
        {"name": "secret", "address": "local", "docker": False},
    ]
    gateway = make_gateway({"hosts": hosts, "policy": {"rules": [{"match": "*", "hosts": "secret", "do": "deny"}]}})
    text = await gateway.text("scout.map")
    titles = [line for line in text.splitlines() if not line.startswith(" ")]
    assert titles == ["plain: DNS fake: host", "gone (down): Films", "nap (asleep)", "secret (unknown)"]
    assert "no Docker" in text and text.count("storage: ") == 1 and "Policy denies" in text
    assert [row["description"] for row in (await gateway.ok("scout.nodes", host="gone"))["items"]] == ["Films"]


async def test_a_host_that_is_down_shows_the_stacks_last_seen_there(lab, docker, make_gateway, closed_port):
    docker(f"create --name {docker.name('a')} {compose_labels('wiki', 'wiki', '/opt/docs')} {IMAGE} true")
    assert "wiki in /opt/docs: stopped" in await make_gateway(lab.config(lab.one)).text("scout.map")
    down = make_gateway({"hosts": [{"name": lab.one, "address": "127.0.0.1", "port": closed_port}]})
    assert "stacks last seen:\n    wiki in /opt/docs\n" in await down.text("scout.map")
