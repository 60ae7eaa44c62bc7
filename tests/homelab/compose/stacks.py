"""Compose projects on a lab host, made as their owner would make them."""

import asyncio
import json
import shlex

from tests.support.lab import IMAGE


def service(image=IMAGE, script="exec sleep 9999", **more):
    """`script=None` runs the image's own command."""
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"image": image, "init": True, "stop_grace_period": "1s", **command, **more}


class Project:
    def __init__(self, docker, word, host, folder=None):
        self.docker, self.host, self.name = docker, host, docker.name(word)
        self.folder = f"/home/ops/{docker.prefix}/{folder or self.name}"
        self.at = {"host": host, "project": self.name}

    def sh(self, script, **options):
        folder = shlex.quote(self.folder)
        return self.docker.lab.sh(self.host, f"mkdir -p {folder} && cd {folder} && {script}", user="ops", **options)

    def write(self, file, text):
        self.sh(f"cat > {shlex.quote(file)}", stdin=text)
        return self

    def define(self, services, file="compose.yaml", **sections):
        return self.write(file, json.dumps({"services": services, **sections}))

    def up(self, options=""):
        self.sh(f"docker compose {options} up -d")
        return self

    def containers(self):
        """`docker inspect` by service."""
        script = f"docker ps -aqf label=com.docker.compose.project={self.name} | xargs -r docker inspect"
        found = json.loads(self.docker.lab.sh(self.host, script) or "[]")
        return {container["Config"]["Labels"]["com.docker.compose.service"]: container for container in found}

    def ids(self):
        return {name: container["Id"] for name, container in self.containers().items()}

    def images(self):
        return {name: container["Image"] for name, container in self.containers().items()}


GOOD = 'CMD ["sleep", "9999"]'
CRASHING = 'CMD ["sh", "-c", "echo cannot migrate; exit 3"]'


def release(docker, word, *instructions, host=None):
    """Publish a new version of an image from `docker.build`, which the host has yet to pull. Returns its id."""
    image = f"localhost:5000/{docker.name(word)}:latest"
    old = image_id(docker, image, host)
    new = image_id(docker, docker.build(word, *instructions, host=host), host)
    docker(f"tag {old} {image} && docker rmi -f {new}", host=host)
    return new


def image_id(docker, image, host=None):
    return docker(f"image inspect -f '{{{{.Id}}}}' {image}", host=host)


def by_name(outcome, key="status"):
    return {row["name"]: row[key] for row in outcome["services"]}


async def until(condition):
    async with asyncio.timeout(60):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.1)
