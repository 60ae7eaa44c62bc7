"""What counts as a new image, and as a local one, in both of Docker's image stores."""

import shlex

from tests.homelab.compose.stacks import GOOD, by_name, service
from tests.support.lab import IMAGE

# Points `latest` at an index of the tags `own` and `other`. The lab's Python has no HTTP client.
PUBLISH_INDEX = r"""
import hashlib, json, socket, sys
def ask(method, tag, header, body=""):
    link = socket.create_connection(("localhost", 5000))
    start = f"{method} /v2/{sys.argv[1]}/manifests/{tag} HTTP/1.0"
    link.sendall(f"{start}\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return link.makefile("rb").read().partition(b"\r\n\r\n")[2]
def entry(tag, architecture):
    kinds = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
    data = ask("GET", tag, f"Accept: {kinds}")
    platform, digest = {"os": "linux", "architecture": architecture}, f"sha256:{hashlib.sha256(data).hexdigest()}"
    return {"mediaType": json.loads(data)["mediaType"], "size": len(data), "digest": digest, "platform": platform}
kind = "application/vnd.oci.image.index.v1+json"
index = {"schemaVersion": 2, "mediaType": kind, "manifests": [entry("own", sys.argv[2]), entry("other", sys.argv[3])]}
sys.exit(ask("PUT", "latest", f"Content-Type: {kind}", json.dumps(index)).decode() or 0)
"""


async def test_an_index_that_changed_only_for_another_platform_is_no_update(ops, lab, project, docker):
    for tag in ("other", "own"):
        image = docker.build("web", GOOD, f"ENV V={tag}", push=False)
        part = image.replace(":latest", f":{tag}")
        docker(f"tag {image} {part} && docker push {part} && docker rmi {image} {part}")
    own = docker("version -f '{{.Server.Arch}}'")

    def publish(other):
        lab.sh(lab.one, f"python3 -c {shlex.quote(PUBLISH_INDEX)} {docker.name('web')} {own} {other}")

    publish("s390x")
    shop, solo = project("shop").define({"web": service(image)}).up(), docker.run("solo", image=image)
    before = shop.ids(), docker.inspect(solo)["Id"]
    publish("ppc64le")
    assert by_name(await ops.ok("flux.compose.update", **shop.at, wait_seconds=1)) == {"web": "current"}
    assert by_name(await ops.ok("flux.container.update", container_id=solo, wait_seconds=1)) == {solo: "current"}
    assert (shop.ids(), docker.inspect(solo)["Id"]) == before
    assert (await ops.ok("flux.compose.outdated", **shop.at))["items"][0]["status"] == "current"
    assert not (await ops.ok("flux.container.recreate", container_id=solo))["image_changed"]


async def test_an_image_that_was_built_by_hand_is_local(ops, docker):
    image = f"localhost:5000/{docker.name('hand')}"
    docker(f"build -t {image} -", stdin=f"FROM {IMAGE}\nLABEL {docker.prefix}=1\n")
    app = docker.run("app", image=image)
    assert by_name(await ops.ok("flux.container.update", container_id=app)) == {app: "local"}
    assert "not pulled" in (await ops.ok("flux.container.recreate", container_id=app))["warnings"][0]

    docker.build("over", GOOD)
    committed = docker.run("over", image=docker.build("over", GOOD, "ENV MINE=1", push=False))
    assert (await ops.ok("flux.container.outdated", container_id=committed))["items"][0]["status"] == "local"
