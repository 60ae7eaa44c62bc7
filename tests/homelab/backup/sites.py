"""Two lab hosts with sudo and a restic repository each, and stacks with data on them."""

import json
import shlex

from tests.homelab.compose.stacks import service
from tests.support.lab import IMAGE

PASSWORD = "the owner's $password"
# Owners, modes, links, holes and odd names, in each kind of place.
FILL = """
for d in /named /inside /outside /unnamed; do
  [ -e $d/a ] && continue
  echo "first in $d" >$d/a; mkdir -p "$d/sub [1]/empty"; echo deep >"$d/sub [1]/b c"; ln -s a $d/link
  chown 70:71 $d $d/a; chmod 2750 $d; chmod 600 $d/a
done
exec sleep 9999
"""
LIST = "find /named /inside /outside /unnamed -exec stat -c '%N %u:%g %a' {} + -type f -exec cksum {} + | sort"


class Site:
    def __init__(self, lab, docker, project, make_gateway):
        self.lab, self.docker, self.project, self._make_gateway = lab, docker, project, make_gateway
        self.folder = f"/srv/{docker.prefix}"
        self.repository = f"{self.folder}/restic"
        # A move points the image's name on its target at the source's image, and each host has built its own.
        self._cleanups = [(host, f"rm -rf {self.folder}; docker pull -q {IMAGE}") for host in lab.names]

    def config(self, limits=None, policy=None, **backup):
        config = self.lab.config(*({"name": name, "sudo": True} for name in self.lab.names))
        settings = {"repository": self.repository, "password": "{{secret:restic}}", **backup}
        config["plugins"]["homelab"]["backup"] = settings
        return config | {"limits": limits, "policy": policy}

    def gateway(self, **options):
        ops = self._make_gateway(self.config(**options))
        if not (store := ops.gateway.services.secrets.store).versions("restic"):
            store.add_version("restic", PASSWORD)
        return ops

    def sh(self, script, host=None, **options):
        return self.lab.sh(host or self.lab.one, script, **options)

    def later(self, script, host=None):
        self._cleanups.insert(0, (host or self.lab.one, script))

    def restic(self, words, repository=None, **options):
        variables = f"RESTIC_PASSWORD={shlex.quote(PASSWORD)} RESTIC_REPOSITORY={repository or self.repository}"
        return self.sh(f"{variables} restic {words}", **options)

    def snapshots(self):
        return json.loads(self.restic("snapshots --json --no-lock"))

    def shop(self, word="shop", image=None, **more):
        """A stack with a named volume, an unnamed one, and a mount inside its folder and one outside."""
        volumes = ["named:/named", "./inside:/inside", f"{self.folder}/{word}:/outside", "/unnamed"]
        web = service(
            *filter(None, [image]), script=FILL.replace("$", "$$"), volumes=volumes + more.pop("volumes", []), **more
        )
        made = self.project(word).write(".env", "MODE=a\n").define({"web": web}, volumes={"named": {}}).up()
        self.inside(made, "until [ -e /unnamed/link ]; do sleep 0.1; done; sleep 0.1")
        return made

    def inside(self, stack, script, host=None, name="web"):
        return self.docker(f"exec {stack.name}-{name}-1 sh -c {shlex.quote(script)}", host=host)

    def data(self, stack, host=None):
        return self.inside(stack, LIST, host)

    def change_data(self, stack, host=None):
        script = (
            'for d in /named /inside /outside /unnamed; do echo later >$d/a; touch $d/new; rm -rf "$d/sub [1]"; done'
        )
        self.inside(stack, script, host)

    def wipe(self, stack):
        stack.sh("docker compose down --volumes")
        self.sh(f"rm -rf {stack.folder} {self.folder}/{stack.name.partition('-')[2]}")

    def dataset(self, word):
        """Returns its mount point."""
        name = f"tank/{self.docker.name(word)}"
        self.sh(f"zfs create {name}")
        remove = f"docker ps -aqf name={self.docker.prefix} | xargs -r docker rm -fv"
        self.later(f"{remove}; for try in 1 2 3 4 5; do zfs destroy -R {name} && break; sleep 1; done")
        return f"/{name}"

    def clear(self):
        for host, script in self._cleanups:
            self.lab.sh(host, f"{script}; rm -rf /root/.cache/restic", check=False)


def is_running(stack):
    return {container["State"]["Running"] for container in stack.containers().values()} == {True}


def started_at(stack):
    return {name: container["State"]["StartedAt"] for name, container in stack.containers().items()}
