"""A stack that is edited at random, alike on two hosts, and what each host's engine then shows of it."""

import asyncio
import json
import re
import shlex
from collections import Counter

from tests.homelab.compose.stacks import service
from tests.support.lab import IMAGE

_LOOK = """
own=label=com.docker.compose.project={name}
echo '['
docker ps -aqf $own | xargs -r docker inspect | grep . || echo []
echo ,; docker network ls -qf $own | xargs -r docker network inspect | grep . || echo []
echo ,; docker volume ls -qf $own | xargs -r docker volume inspect | grep . || echo []
echo ",\\"$(docker cp {name}-web-1:/conf - 2>/dev/null | tar xO 2>/dev/null)\\"]"
"""
# The host gets a new image under the name. With `publish`, only its registry does.
_MAKE_IMAGE = """
old=$(docker images -q {image} | head -n 1)
seed=$(docker create {base} sh) && docker commit -c 'LABEL {prefix}=1' -c 'ENV V={version}' $seed {image}
docker rm $seed
"""
_PUBLISH = 'docker push -q {image} && if [ -n "$old" ]; then docker tag $old {image}; fi'


class Twins:
    """`ours` is for opsgate, and `plain` for Compose alone."""

    def __init__(self, ours, plain, random):
        self.ours, self.plain, self.random, self.name = ours, plain, random, ours.name
        self.pulled, self.by_hand = f"localhost:5000/{self.name}-pulled:latest", f"{self.name}-by-hand"
        self.count = 0
        self.override = None
        self.services = {
            "db": service(self.pulled, volumes=["data:/data"], networks=["back"]),
            "web": service(networks=["default", "back"], configs=["conf"], depends_on=self.needs("db")),
            "job": service(self.by_hand, pull_policy="never", depends_on=self.needs("web")),
            "debug": service(profiles=["debug"], networks=["back"]),
        }
        self.sections = {"networks": {"back": {}}, "volumes": {"data": {}}, "configs": {"conf": {"content": "0"}}}

    async def both(self, script):
        await asyncio.gather(*(asyncio.to_thread(each.sh, script) for each in (self.ours, self.plain)))

    async def start(self):
        await self.both(self.release() + self.build_by_hand() + self.files() + "docker compose up -d")

    async def start_anew(self):
        await self.both("docker compose --profile debug down -t0 --remove-orphans")
        own = f"label=com.docker.compose.project={self.name}"
        clear = "".join(f"docker {kind} ls -qf {own} | xargs -r docker {kind} rm\n" for kind in ("network", "volume"))
        await self.both(f"{clear}docker pull -q {self.pulled}\ndocker compose up -d")

    def files(self):
        files = {"compose.yaml": {"services": self.services, **self.sections}, "compose.override.yaml": self.override}
        return "".join(f"echo {shlex.quote(json.dumps(text))} > {file}\n" for file, text in files.items() if text)

    async def edit(self):
        """Make one edit, and say which."""
        self.count += 1
        edit = self.random.choice([name for name in dir(self) if name.startswith("edit_")])
        script = getattr(self, edit)() or ""
        await self.both(self.files() + script)
        return f"{edit} {script if len(script) < 60 else ''}"

    def any_service(self):
        return self.services[self.random.choice(sorted(self.services))]

    def needs(self, name):
        return {name: {"condition": "service_started", "restart": self.random.random() < 0.5}}

    def build_by_hand(self, image=None):
        prefix = self.ours.docker.prefix
        return "true" + _MAKE_IMAGE.format(image=image or self.by_hand, base=IMAGE, prefix=prefix, version=self.count)

    def release(self):
        keep = f"docker tag {self.pulled} {self.name}-kept:{self.count} 2>/dev/null\n"
        return keep + self.build_by_hand(self.pulled) + _PUBLISH.format(image=self.pulled) + "\n"

    def edit_environment(self):
        self.any_service()["environment"] = {"A": f"{self.count}$$"}

    def edit_memory(self):
        self.any_service()["mem_limit"] = f"{64 + self.count}m"

    def edit_services(self):
        if not self.services.pop("side", None):
            sharing = [{"network_mode": "service:db"}, {"volumes_from": ["db"]}, {"networks": ["back"]}]
            self.services["side"] = service(**self.random.choice(sharing))

    def edit_scale(self):
        self.services["job"]["scale"] = 3 - self.services["job"].get("scale", 1)

    def edit_dependencies(self):
        self.services["job"]["depends_on"] = self.random.choice([{}, self.needs("db"), self.needs("web")])

    def edit_profiles(self):
        self.services["debug"]["profiles"] = [] if self.services["debug"]["profiles"] else ["debug"]

    def edit_network(self):
        network = self.sections["networks"]["back"]
        subnet = {"config": [{"subnet": f"10.77.{self.count}.0/24"}]}
        edits = [("internal", not network.get("internal")), ("ipam", subnet), ("name", f"{self.name}-n{self.count}")]
        network.update([self.random.choice(edits)])

    def edit_volume(self):
        edits = [("name", f"{self.name}-v{self.count}"), ("labels", {"round": str(self.count)})]
        self.sections["volumes"]["data"].update([self.random.choice(edits)])

    def edit_config(self):
        self.sections["configs"]["conf"]["content"] = str(self.count)

    def edit_override(self):
        self.override = {"services": {"web": {"environment": {"B": str(self.count)}}}}

    def edit_image_by_hand(self):
        return self.build_by_hand()

    def edit_image_in_registry(self):
        return self.release()

    def edit_by_stopping(self):
        return f"docker compose stop {self.random.choice(['db', 'web', 'job'])}"

    def unapplied(self, state):
        """The services, networks and volumes that are not as the files say, in a way that no service's hash covers."""
        network, volume = self.sections["networks"]["back"], self.sections["volumes"]["data"]
        network_name, volume_name = network.get("name", f"{self.name}_back"), volume.get("name", f"{self.name}_data")
        found = set()
        if network_name not in state["db"][0]["networks"]:
            found.add("db")
        if state["db"][0]["mounts"] != [volume_name]:
            found.add("db")
        if state["web"][0]["conf"] != self.sections["configs"]["conf"]["content"]:
            found.add("web")
        subnets = [pool["subnet"] for pool in network.get("ipam", {}).get("config", ())]
        if state.get(network_name) not in (None, {"internal": bool(network.get("internal")), "subnets": subnets}):
            found.add(network_name)
        if state.get(volume_name) not in (None, {"round": volume.get("labels", {}).get("round")}):
            found.add(volume_name)
        return found


def state_of(project):
    """By the name of each service, network and volume, what two hosts should agree on."""
    containers, networks, volumes, conf = json.loads(project.sh(_LOOK.format(name=project.name).strip()))
    names, state = {container["Id"]: container["Name"] for container in containers}, {}
    for container in sorted(containers, key=lambda container: container["Name"]):
        name, host = container["Config"]["Labels"]["com.docker.compose.service"], container["HostConfig"]
        facts = {
            "running": container["State"]["Running"],
            "environment": sorted(container["Config"]["Env"] or ()),
            "memory": host["Memory"],
            "networks": sorted(container["NetworkSettings"]["Networks"]),
            "shares": names.get(host["NetworkMode"].removeprefix("container:")),
            "mounts": [mount["Name"] for mount in container["Mounts"]],
            "conf": conf if name == "web" else None,
        }
        state.setdefault(name, []).append(facts)
    in_use = {name for group in state.values() for facts in group for name in (*facts["networks"], *facts["mounts"])}
    for network in networks:
        subnets = [pool["Subnet"] for pool in network["IPAM"]["Config"] if pool["Subnet"].startswith("10.77.")]
        state[network["Name"]] = {"internal": network["Internal"], "subnets": subnets}
    state |= {volume["Name"]: {"round": volume["Labels"].get("round")} for volume in volumes}
    return {name: facts for name, facts in state.items() if isinstance(facts, list) or name in in_use}


def events_since(project, start):
    """How often the engine did what to each service's containers, and to each network and volume."""
    seen = Counter()
    for line in project.sh(f"docker events --since {start} --until $(date +%s.%N) --format json").splitlines():
        event = json.loads(line)
        about = event["Actor"]["Attributes"]
        name = about.get("com.docker.compose.service") or about.get("name") or event["Actor"]["ID"]
        if event["Action"] in ("create", "destroy", "start", "stop") and event["Type"] != "image":
            seen[event["Action"], name] += 1
    return seen


def events_planned(project, answer, before):
    """The events that an answer's effects stand for."""
    planned = Counter()
    container = rf"{project.name}-(\w+)-(\d+)"

    def add(name, *actions, count=1):
        planned.update({(action, name): count for action in actions})

    def stop(name, number):
        add(name, "stop", count=before[name][min(int(number), len(before[name])) - 1]["running"])

    for effect in answer.get("effects", ()):
        if found := re.match(rf"(recreate|restart|start|remove) {container}", effect):
            verb, name, number = found.groups()
            stop(name, number)
            add(name, *{"recreate": ("create", "destroy", "start"), "remove": ("destroy",)}.get(verb, ("start",)))
        elif found := re.match(rf"(?:update|recreate) {project.name}/(\w+)", effect):
            for number in range(len(before[found[1]])):
                stop(found[1], number + 1)
                add(found[1], "create", "destroy", "start")
        elif found := re.match(rf"create (?:(\d+) (?:more )?of )?{project.name}/(\w+)", effect):
            add(found[2], "create", "start", count=int(found[1] or 1))
        elif found := re.match(r"create (?:network|volume) (\S+)", effect):
            add(found[1], "create")
        elif found := re.match(r"replace network (\S+): (?:name from \S+ to ([^,]+))?", effect):
            add(found[1], "destroy")
            add(found[2] or found[1], "create")
        else:
            assert effect.startswith(("pull ", "watch health")), effect
    return +planned
