import asyncio

import pytest

from tests.homelab.compose.stacks import service

RECREATE = "flux.container.recreate"


def names(docker):
    return sorted(docker(f"ps -af name={docker.prefix} --format '{{{{.Names}}}}'").split())


def assert_untouched(docker, before):
    after = docker.inspect(before["Name"])
    assert (after["Id"], after["State"]["Status"]) == (before["Id"], "running")


async def test_networks_alias_address_and_anonymous_volumes_are_kept(one, docker):
    front, back, named = docker.name("front"), docker.name("back"), docker.name("named")
    docker(f"network create {front} && docker network create --subnet 10.213.7.0/24 {back}")
    options = f"--network {front} --network-alias shop -v /data --mount type=volume,dst=/more -v {named}:/named/"
    app = docker.run("app", f"{options} -p 127.0.0.1::80 --restart always", "ip -o addr; exec sleep 999")
    docker(f"network connect --ip 10.213.7.9 {back} {app}")
    docker(f"exec {app} sh -c 'for d in data more named; do echo $d >/$d/file; done'")
    before = docker.inspect(app)

    assert (await one.call(RECREATE, container_id=app)).question is not None
    done = await one.ok(RECREATE, container_id=app)

    after = docker.inspect(app)
    assert done["id"] == after["Id"][:12] != before["Id"][:12]
    assert "shop" in after["NetworkSettings"]["Networks"][front]["Aliases"]
    assert "10.213.7.9" in docker(f"logs {app}")  # printed as it started
    assert docker(f"exec {app} cat /data/file /more/file /named/file").split() == ["data", "more", "named"]
    assert {m["Name"] for m in after["Mounts"]} == {m["Name"] for m in before["Mounts"]}
    for key in ("PortBindings", "RestartPolicy", "Init"):
        assert after["HostConfig"][key] == before["HostConfig"][key]
    assert after["Config"]["Hostname"] == after["Id"][:12]
    assert names(docker) == [app]
    docker(f"rm -f {app} && docker volume rm {' '.join(mount['Name'] for mount in after['Mounts'])}")


async def test_what_the_user_set_stays_and_the_rest_comes_from_the_new_image(one, docker):
    def version(n):
        return f"ENV VERSION={n} MODE=image", f"LABEL version={n}", f'CMD ["sleep", "99{n}"]', f"WORKDIR /v{n}"

    image = docker.build("app", *version(1), "EXPOSE 81")
    app = docker.run("app", "-e MODE=mine -l mine=yes --hostname shop", None, image=image)
    docker.build("app", *version(2))
    docker(f"tag {docker.inspect(app)['Image']} {image}")  # so that only the registry has the new one under this name

    assert (await one.ok(RECREATE, container_id=app))["image_changed"]

    config = docker.inspect(app)["Config"]
    assert {"VERSION=2", "MODE=mine"} <= set(config["Env"]) and "VERSION=1" not in config["Env"]
    assert (config["Labels"]["version"], config["Labels"]["mine"]) == ("2", "yes")
    assert (config["Cmd"], config["WorkingDir"], config["Hostname"]) == (["sleep", "992"], "/v2", "shop")
    assert (config["Image"], config.get("ExposedPorts")) == (image, None)


async def test_a_cleared_entrypoint_stays_cleared(one, docker):
    image = docker.build("app", 'ENTRYPOINT ["false"]', push=False)
    app = docker.run("app", "--entrypoint ''", image=image)
    done = await one.ok(RECREATE, container_id=app)
    assert done["state"] == "running"
    assert "not pulled" in done["warnings"][0]


async def test_a_container_on_anothers_network_is_joined_to_the_new_one(one, docker):
    vpn = docker.run("vpn", "-p 127.0.0.1::80")
    app = docker.run("app", f"--network container:{vpn}")
    await one.ok(RECREATE, container_id=app, pull=False)

    done = await one.ok(RECREATE, container_id=vpn, pull=False)

    assert app in done["effects"][-1]
    assert docker.inspect(app)["HostConfig"]["NetworkMode"] == f"container:{docker.inspect(vpn)['Id']}"
    assert len({docker(f"exec {name} readlink /proc/self/ns/net") for name in (app, vpn)}) == 1
    assert names(docker) == [app, vpn]


@pytest.mark.parametrize("network", ["host", "bridge"])
async def test_a_network_that_takes_no_aliases_is_kept(one, docker, network):
    app = docker.run("app", f"--network {network}")
    assert (await one.ok(RECREATE, container_id=app, pull=False))["state"] == "running"
    assert list(docker.inspect(app)["NetworkSettings"]["Networks"]) == [network]


@pytest.mark.parametrize(
    ("fault", "words"), [("USER nobody-here", "nobody-here"), ('CMD ["sh", "-c", "echo bad news; exit 3"]', "bad news")]
)
async def test_a_replacement_that_cannot_run_puts_the_old_one_back(one, docker, fault, words):
    image = docker.build("vpn", 'CMD ["sleep", "999"]')
    vpn = docker.run("vpn", script=None, image=image)
    app = docker.run("app", f"--network container:{vpn}")
    before = docker.inspect(vpn), docker.inspect(app)
    docker.build("vpn", 'CMD ["sleep", "999"]', fault)

    reply = await one.approved(RECREATE, container_id=vpn)

    assert reply.is_error and "is back as it was" in reply.text and words in reply.text
    for old in before:
        assert_untouched(docker, old)
    assert len({docker(f"exec {name} readlink /proc/self/ns/net") for name in (app, vpn)}) == 1
    assert names(docker) == [app, vpn]


async def test_a_failed_pull_leaves_the_container_alone(one, docker):
    image = docker.build("app")
    gone = image.replace(":latest", ":gone")
    docker(f"tag {image} {gone}")
    app = docker.run("app", image=gone)
    before = docker.inspect(app)
    error = (await one.fails(RECREATE, "failed", container_id=app))["error"]
    assert "Cannot pull" in error["message"] and "was not touched" in error["hint"]
    assert docker.inspect(app)["State"] == before["State"]


async def test_what_could_not_be_put_back_is_refused_up_front(one, docker):
    passing, db = docker.run("passing", "--rm"), docker.run("db")
    web = docker.run("web", f"--link {db}:database")
    assert "--rm" in (await one.call(RECREATE, container_id=passing)).error.message
    assert web in (await one.call(RECREATE, container_id=db)).error.message
    await one.ok(RECREATE, container_id=web, pull=False)
    assert "database" in docker(f"exec {web} cat /etc/hosts")


async def test_a_link_cut_while_the_old_one_stops_loses_nothing(lab, one, docker):
    app = docker.run("app", "--stop-timeout 2", "trap 'echo stopping' TERM; while :; do sleep 0.1; done")
    before = docker.inspect(app)
    call = asyncio.create_task(one.approved(RECREATE, container_id=app, pull=False))
    while "stopping" not in await asyncio.to_thread(docker, f"logs {app}"):
        assert not call.done()
    lab.control("cut", lab.one)
    await call
    assert_untouched(docker, before)
    assert names(docker) == [app]


async def test_a_fixed_mac_address_on_a_second_network_is_kept(one, docker):
    front, back, mac = docker.name("front"), docker.name("back"), "02:11:22:33:44:55"
    docker(f"network create {front} && docker network create {back}")
    app = docker.run("app", f"--network {front} --network name={back},mac-address={mac}")
    docker(f"network connect bridge {app}")
    await one.ok(RECREATE, container_id=app, pull=False)
    networks = docker.inspect(app)["NetworkSettings"]["Networks"]
    assert networks.keys() == {front, back, "bridge"} and networks[back]["MacAddress"] == mac


async def test_a_container_that_compose_copies_files_into_is_left_to_compose(one, project):
    services = {"web": service(configs=["site"]), "plain": service()}
    shop = project("shop").define(services, configs={"site": {"content": "hello"}}).up()
    refused = await one.call(RECREATE, container_id=f"{shop.name}-web-1", pull=False)
    assert refused.question is None and "compose.recreate" in refused.error.hint
    assert (await one.call(RECREATE, container_id=f"{shop.name}-plain-1", pull=False)).question
    shop.sh("rm compose.yaml")
    assert "will be missing" in (await one.call(RECREATE, container_id=f"{shop.name}-web-1")).question.text


@pytest.mark.unplanned
async def test_a_dependent_that_does_not_come_back_is_named(one, docker):
    vpn = docker.run("vpn")
    app = docker.run("app", f"--network container:{vpn} -v /data", "mkdir /data/ran && exec sleep 999")
    done = await one.ok(RECREATE, container_id=vpn, pull=False)
    assert f"{app} was recreated with {vpn}, and is exited" in done["warnings"][0]
