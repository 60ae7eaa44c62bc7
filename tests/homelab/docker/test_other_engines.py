"""Podman, as root and rootless, and rootless Docker: each through its socket, as a user has it."""

import json
import re
import shlex

import pytest

from tests.homelab.compose.stacks import GOOD, by_name, service
from tests.support.lab import IMAGE

UNDO = "gateway.undo.apply"

# The lab has iptables and no nft, and its registry has no TLS.
PODMAN_SETTINGS = """
printf '[storage]\\ndriver="vfs"\\ngraphroot="%s/data"\\nrunroot="%s/run"\\n' $PWD $PWD >storage.conf
printf '[[registry]]\\nlocation="localhost:5000"\\ninsecure=true\\n' >registries.conf
printf '[network]\\nfirewall_driver="iptables"\\ndefault_rootless_network_cmd="slirp4netns"\\n' >containers.conf
printf 'network_config_dir="%s/networks"\\n[engine]\\ntmp_dir="%s/tmp"\\n' $PWD $PWD >>containers.conf
"""
SERVES = ["sh", "-c", "trap exit TERM; echo ready; sleep 999 & wait"]


class OtherEngine:
    """An engine of one user's, with all its files in one folder. `engine("ps")` runs its own command."""

    def __init__(self, lab, program, user, folder):
        self.lab, self.program, self.user, self.folder = lab, program, user, folder
        self.socket = f"{folder}/api.sock"
        self.variables = {
            "CONTAINERS_CONF": f"{folder}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
            "CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf",
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
            "DOCKER_HOST": f"unix://{self.socket}",
            "HOME": folder,
            **({} if user == "root" else {"XDG_RUNTIME_DIR": folder}),
        }

    def sh(self, script, **options):
        variables = " ".join(f"{name}={value}" for name, value in self.variables.items())
        script = f"cd {self.folder} || exit; export {variables}; {script}"
        return self.lab.sh(self.lab.one, script, user=self.user, **options).strip()

    def __call__(self, arguments, **options):
        return self.sh(f"{self.program} {arguments}", **options)

    def inspect(self, name):
        return json.loads(self(f"container inspect {name}"))[0]

    def skip_if_refused(self, script):
        said = self.sh(f"{script} 2>&1", check=False)
        if refusal := re.search(
            r"(?i)setting up tap \w+|open\S+/dev/net/tun[^\n]{,32}|.*operation not permitted", said
        ):
            lacks = self.sh("ls /dev/net/tun 2>&1 >/dev/null", check=False)
            pytest.skip(f"THIS MACHINE REFUSES ROOTLESS {self.program.upper()} CONTAINERS: {refusal[0]}. {lacks}")


@pytest.fixture
def publish(lab):
    """`publish(word, *instructions)` puts a version of an image into the registry, under an index, as most are."""
    folder = lab.sh(lab.one, "mktemp -dp /var/tmp").strip()
    builder = OtherEngine(lab, "podman", "root", folder)
    builder.sh(PODMAN_SETTINGS)

    def push(word, *instructions):
        name = f"localhost:5000/{folder[-10:].lower()}-{word}:latest"
        changes = " ".join(f"-c {shlex.quote(line)}" for line in instructions)
        builder.sh(
            f"""set -e; podman create -q --replace --name seed {IMAGE} sh; podman commit -qf docker {changes} seed next
            podman manifest create index containers-storage:localhost/next; podman manifest push -q --rm index {name}"""
        )
        return name

    yield push
    repositories = f"/var/lib/docker-registry/docker/registry/v2/repositories/{folder[-10:].lower()}-*"
    lab.sh(lab.one, f"{unmount(folder)}; rm -rf {folder} {repositories}")


def unmount(folder):
    return f"findmnt -rno TARGET | grep ^{folder} | sort -r | xargs -r umount"


@pytest.fixture
def start(lab, make_gateway):
    """`start(program, user)` gives that engine, with a `gateway` to it."""
    folder = lab.sh(lab.one, "mktemp -dp /var/tmp").strip()
    unit, started = folder.rpartition("/")[2], []

    def engine_of(program, user):
        lab.sh(lab.one, f"chown {user} {folder}; chmod 755 {folder}")
        engine = OtherEngine(lab, program, user, folder)
        started.append(engine)
        if program == "podman":
            engine.sh(PODMAN_SETTINGS)
            if user == "root":  # systemd runs health checks without these variables
                engine.sh("ln -s $PWD/storage.conf $PWD/containers.conf /etc/containers")
            command = f"podman system service --time 0 unix://{engine.socket}"
        else:
            engine.skip_if_refused("rootlesskit --net=slirp4netns true")
            command = f"/usr/share/docker.io/contrib/dockerd-rootless.sh -H unix://{engine.socket}"
        options = " ".join(f"-E {name}={value}" for name, value in engine.variables.items())
        lab.sh(
            lab.one,
            f"""set -e; systemd-run --collect --unit {unit} --uid {user} -p Delegate=yes {options} {command}
            timeout 20 sh -c 'until [ -S {engine.socket} ]; do sleep 0.05; done'; chown ops {engine.socket}""",
        )
        engine.gateway = make_gateway(lab.config({"name": lab.one, "docker": engine.socket, "roots": [folder, "~"]}))
        return engine

    yield engine_of
    for engine in started:
        if engine.program == "podman":
            engine.sh("podman pod rm -af -t 0; podman rm -af --depend -t 0; podman system migrate", check=False)
    lab.sh(lab.one, f"systemctl stop {unit}; {unmount(folder)}; rm -rf {folder} /home/ops/{unit}")
    lab.sh(
        lab.one,
        """find /etc/containers -lname '/var/tmp/*' -delete; iptables-save | grep -v NETAVARK | iptables-restore
        [ -n "$(ls -A /run/netns)" ] || umount /run/netns
        systemctl list-units --failed --plain | grep -oE '^[0-9a-f]{64}-[^ ]+' | xargs -r systemctl reset-failed""",
    )


async def statuses(engine, kind, **arguments):
    rows = (await engine.gateway.ok(f"flux.{kind}.outdated", **arguments))["items"]
    return {row.get("name") or row["service"]: row["status"] for row in rows}


@pytest.mark.parametrize(("program", "user"), [("podman", "root"), ("podman", "ops"), ("docker", "ops")])
async def test_containers_and_projects_are_changed_and_taken_back(lab, start, publish, program, user):
    engine = start(program, user)
    if user != "root":
        engine.skip_if_refused(f"{program} run --rm {IMAGE} true")
    gateway, web = engine.gateway, {"container_id": "web"}
    command = f"CMD {json.dumps(SERVES)}"
    image = publish("web", command, "ENV V=1")
    engine(f"run -d --name web --network none -e MODE=mine -v /data {image}")
    engine("exec web touch /data/kept")
    assert "ready" in await gateway.text("flux.container.logs", **web)
    await gateway.ok(UNDO, id=(await gateway.ok("flux.container.stop", **web))["undo"])
    assert await statuses(engine, "container") == {"web": "current"}

    def version(name):
        return engine(f"exec {name} sh -c '[ $HOSTNAME = $(hostname) ] && echo $V $MODE /data/*'")

    publish("web", command, "ENV V=2")
    assert await statuses(engine, "container") == {"web": "outdated"}
    for action, more in (("update", {"wait_seconds": 1}), ("recreate", {})):
        done = await gateway.ok(f"flux.container.{action}", **web, **more)
        assert version("web") == "2 mine /data/kept" and await statuses(engine, "container") == {"web": "current"}
        await gateway.ok(UNDO, id=done["undo"])
        assert version("web") == "1 mine /data/kept"
    await gateway.ok("flux.container.remove", force=True, **web)

    folder = f"/home/ops/{engine.folder.rpartition('/')[2]}/shop"
    member = service(image, None, init=False, ports=["18090:80"], volumes=["data:/data"])
    text = json.dumps({"services": {"web": member}, "volumes": {"data": {}}})
    lab.sh(lab.one, f"mkdir -p {folder}; cat >{folder}/compose.yaml", user="ops", stdin=text)
    shop = {"host": lab.one, "project": "shop"}
    await gateway.ok("flux.compose.up", host=lab.one, path=folder)
    first = engine.inspect("shop-web-1")["Id"]
    await gateway.ok("flux.compose.up", **shop)
    assert engine.inspect("shop-web-1")["Id"] == first
    assert await statuses(engine, "compose") == {"web": "outdated"}
    done = await gateway.ok("flux.compose.update", wait_seconds=1, **shop)
    assert by_name(done) == {"web": "updated"} and version("shop-web-1").startswith("2")
    await gateway.ok(UNDO, id=done["undo"])
    assert version("shop-web-1").startswith("1")
    await gateway.ok("flux.compose.down", **shop)
    assert engine("ps -aq") == ""


async def test_rootless_podman_says_what_is_outdated(start, publish):
    engine = start("podman", "ops")
    images = {"old": publish("old", GOOD), "same": publish("same", GOOD, "ENV A=1"), "single": IMAGE}
    engine.sh("; ".join(f"podman create -q --name {name} {image} sh" for name, image in images.items()))
    engine.sh("podman commit -q single mine; podman create --name built mine sh")
    publish("old", GOOD, "ENV V=2")
    for name, status in {"old": "outdated", "same": "current", "built": "local", "single": "current"}.items():
        [row] = (await engine.gateway.ok("flux.container.outdated", container_id=name))["items"]
        assert row["status"] == status, row


def settings(found):
    """What Podman's own inspection says of a container, without what depends on the id or on the API that made it."""
    config, host_config = found["Config"], found["HostConfig"]
    for key in ("Annotations", "CreateCommand", "Umask", "sdNotifyMode", "HostsFile"):
        config.pop(key, None)
        host_config.pop(key, None)
    host_config["LogConfig"] = host_config["LogConfig"]["Type"].replace("k8s-file", "json-file")  # its other name
    config["Env"].sort()
    host_config["Binds"].sort()
    networks = {
        name: [alias for alias in network["Aliases"] if alias != found["Id"][:12]]
        for name, network in found["NetworkSettings"].get("Networks", {}).items()
    }
    text = json.dumps({**config, **host_config, "networks": networks, "caps": found["EffectiveCaps"]})
    return json.loads(text.replace(found["Id"][:12], "ID"))


async def test_podman_recreates_only_what_keeps_all_its_settings(start):
    engine = start("podman", "root")
    script = shlex.quote(SERVES[-1])
    options = f"""-dit -e A=b -l a=b -p 127.0.0.1:18091:80 --expose 81 -v data:/data -v {engine.folder}/networks:/n:ro,z
        --restart on-failure:3 -m 64m --cpus 0.5 --cap-add NET_ADMIN --cap-drop CHOWN -u 5:6 --group-add 7 -w /bin
        -h box --stop-timeout 3 --stop-signal USR1 --network own --network-alias other --dns 127.0.0.9
        --add-host a:127.0.0.8 --tmpfs /t:size=1m --shm-size 8m --log-driver k8s-file --entrypoint sh
        --health-cmd true --health-interval 1h --health-retries 2 --health-timeout 4s --health-start-period 5s"""
    engine("network create --disable-dns own")
    engine(f"run --name full {' '.join(options.split())} {IMAGE} -c {script.replace('TERM', 'USR1')}")
    engine(f"run -d --name plain {IMAGE} sh -c {script}")
    engine(f"run -d --name joined --network container:plain {IMAGE} sh -c {script}")
    for name in ("full", "full", "plain"):
        before = engine.inspect(name)
        assert "/etc/hosts" in await engine.gateway.text("flux.container.recreate", container_id=name, pull=False)
        after = engine.inspect(name)
        assert after["Id"] != before["Id"] and settings(after) == settings(before)
        assert engine(f"exec {name} grep Umask /proc/1/status").endswith("0022")
    assert engine.inspect("joined")["HostConfig"]["NetworkMode"] == f"container:{after['Id']}"

    engine.sh("echo x | podman secret create key -; podman pod create --infra=false group")
    lost = {
        "--secret key": "--secret",
        "--pod group": "a pod",
        "--ip=10.88.0.77": "--ip",
        "--network own:mac=02:00:00:00:00:01": "--network",
        "-v data:/data:U": "-v",
        "-l PODMAN_SYSTEMD_UNIT=a.service": "a.service",
    }
    engine.sh("; ".join(f"podman create --name c{n} {option} {IMAGE} sh" for n, option in enumerate(lost)))
    engine.sh(f"docker create --name c{len(lost)} --sysctl net.ipv4.ip_forward=0 {IMAGE} sh")
    for number, named in enumerate([*lost.values(), "through the API"]):
        answer = await engine.gateway.fails("flux.container.recreate", "failed", container_id=f"c{number}", pull=False)
        assert named in answer["error"]["message"]
