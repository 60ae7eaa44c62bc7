import pytest

from tests.support.lab import IMAGE

REGISTRY = """
hash=$(perl -e 'print crypt("s3cret:pw", q($2y$05$abcdefghijklmnopqrstuv))')
echo "reader:$hash" >users
cat >registry.yml <<END
version: 0.1
storage: {filesystem: {rootdirectory: $PWD/images}}
http: {addr: "127.0.0.1:5071"}
auth: {htpasswd: {realm: lab, path: $PWD/users}}
END
"""
HELPER = """#!/bin/sh
[ "$1 $(cat)" = "get localhost:5071" ] && echo '{"Username": "reader", "Secret": "s3cret:pw"}'
"""


@pytest.fixture
def folder(lab, docker):
    path = f"/home/ops/{docker.name('my app')}"
    lab.sh(lab.one, f"mkdir -p '{path}/deploy'", user="ops")
    yield path
    lab.sh(lab.one, f"rm -rf '{path}'")


async def test_overviews_name_what_uses_each_thing(one, docker):
    network, volume, image = docker.name("net"), docker.name("data"), docker.build("app", push=False)
    docker(f"network create --subnet 10.213.8.0/24 {network}")
    app = docker.run("app", f"--network {network} -v {volume}:/data", "seq 1000 >/data/n", image=image, wait=True)

    async def row(kind, key, value):
        [found] = [row for row in (await one.ok(f"flux.docker.{kind}", limit=100))["items"] if row[key] == value]
        return found

    assert (await row("networks", "subnets", ["10.213.8.0/24"]))["containers"] == [app]
    assert (await row("volumes", "name", volume))["containers"] == [app]
    assert (await row("images", "tags", [image]))["containers"] == [app]
    assert image not in await one.text("flux.docker.images", dangling_only=True)
    usage = {row["type"]: row for row in (await one.ok("flux.docker.df"))["items"]}
    assert usage["volumes"]["size_bytes"] - usage["volumes"]["reclaimable_bytes"] >= 3893
    assert (await one.ok("flux.docker.info"))["items"][0]["version"] == docker("version -f '{{.Server.Version}}'")


async def test_pull_and_remove(lab, one, both, docker):
    image = docker.build("app")
    docker(f"rmi {image}")
    await both.fails("flux.docker.pull", "invalid_input", image=image)
    assert (await one.ok("flux.docker.pull", image=image.removesuffix(":latest")))["changed"]
    app = docker.run("app", script="true", image=image, wait=True)
    assert not (await one.ok("flux.container.pull", container_id=app))["changed"]
    assert "Cannot pull" in (await one.fails("flux.docker.pull", "failed", image=f"{image}x"))["error"]["message"]

    docker(f"tag {image} {image}2")
    assert "keeps its other tags" in (await one.ok("flux.docker.rmi", image=f"{image}2"))["effects"][0]
    assert app in (await one.fails("flux.docker.rmi", "failed", image=image))["error"]["message"]
    assert (await one.call("flux.docker.rmi", image=image, force=True)).question is not None
    docker(f"rm {app}")
    await one.ok("flux.docker.rmi", image=image)
    await one.fails("flux.docker.rmi", "not_found", image=image)
    await one.fails("flux.docker.rmi", "invalid_input", image="a/../../containers/b")


async def test_a_pull_uses_the_hosts_own_login(lab, one, docker, start_unit):
    lab.sh(lab.one, f"cd {start_unit.folder}; {REGISTRY}")
    start_unit("registry", f"docker-registry serve {start_unit.folder}/registry.yml")
    image, helper = f"localhost:5071/{docker.name('app')}:1", f"/usr/local/bin/docker-credential-{docker.prefix}"
    docker(f"tag {docker.build('app', push=False)} {image}")
    login = "docker login -u reader -p s3cret:pw localhost:5071"
    try:
        lab.sh(lab.one, f"for n in $(seq 50); do {login} && break; sleep 0.1; done; docker push {image}", user="ops")
        docker(f"rmi {image}")
        assert (await one.ok("flux.docker.pull", image=image))["changed"]

        lab.sh(lab.one, "docker logout localhost:5071", user="ops")
        assert "docker login" in (await one.fails("flux.docker.pull", "failed", image=image))["error"]["hint"]

        lab.sh(lab.one, f"cat >{helper}; chmod +x {helper}", stdin=HELPER)
        lab.sh(lab.one, "cat >.docker/config.json", user="ops", stdin=f'{{"credsStore": "{docker.prefix}"}}')
        await one.ok("flux.docker.pull", image=image)

        lab.sh(lab.one, "echo { >.docker/config.json", user="ops")
        assert "config.json" in (await one.fails("flux.docker.pull", "failed", image=image))["error"]["hint"]
    finally:
        lab.sh(lab.one, f"rm -f {helper} /home/ops/.docker/config.json")


async def test_build_takes_its_dockerfile_relative_to_the_context(lab, one, docker, folder):
    options = {"context": folder, "tag": docker.name("built"), "dockerfile": "deploy/Recipe"}
    await one.fails("flux.docker.build", "not_found", **options)
    recipe = f"FROM {IMAGE}\nLABEL {docker.prefix}=1\nCOPY note /note\n"
    lab.sh(lab.one, f"cat >'{folder}/deploy/Recipe'", user="ops", stdin=recipe)
    assert "/note" in (await one.fails("flux.docker.build", "failed", **options))["stderr"]

    lab.sh(lab.one, f"echo hello >'{folder}/note'", user="ops")
    assert (await one.call("flux.docker.build", **options)).question is not None
    built = await one.ok("flux.docker.build", no_cache=True, **options)
    assert docker(f"run --rm --network none {built['id']} cat /note") == "hello"
