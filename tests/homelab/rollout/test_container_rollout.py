from tests.homelab.compose.stacks import CRASHING, GOOD, by_name, image_id, release, service

UPDATE, UNDO = "flux.container.update", "gateway.undo.apply"


async def test_an_update_and_its_undo_keep_settings_and_the_containers_on_its_network(ops, docker):
    image = docker.build("vpn", GOOD)
    vpn = docker.run("vpn", "-e MODE=mine", None, image=image)
    app = docker.run("app", f"--network container:{vpn}")
    old, new = image_id(docker, image), release(docker, "vpn", GOOD, "ENV MODE=mine V=2")
    done = await ops.ok(UPDATE, container_id=vpn, wait_seconds=1)
    assert by_name(done) == {vpn: "updated"} and docker.inspect(vpn)["Image"] == new
    assert (await ops.ok("flux.container.outdated", container_id=vpn))["items"][0]["status"] == "current"
    await ops.ok(UNDO, id=done["undo"])
    back = docker.inspect(vpn)
    assert back["Image"] == old == image_id(docker, image) and back["Config"]["Image"] == image
    assert "MODE=mine" in back["Config"]["Env"] and "V=2" not in back["Config"]["Env"]
    assert docker.inspect(app)["HostConfig"]["NetworkMode"] == f"container:{back['Id']}"


async def test_bad_images_are_rolled_back_and_the_rest_go_on(ops, lab, docker):
    versions = {"crashing": CRASHING, "missing": 'CMD ["/nothing"]', "good": GOOD}
    names = {word: docker.name(word) for word in versions}
    for word in versions:
        docker(f"run -d --restart always --stop-timeout 1 --name {names[word]} {docker.build(word, GOOD)}")
    old = {word: docker.inspect(name)["Image"] for word, name in names.items()}
    new = {word: release(docker, word, command, "ENV V=2") for word, command in versions.items()}
    local = docker.run("local", image=docker.build("local", GOOD, push=False))
    plan = await ops.ok(UPDATE, host=lab.one, all=True, dry_run=True)
    assert {item["name"]: by_name(item)[item["name"]] for item in plan["items"] if docker.prefix in item["name"]} == {
        local: "local",
        **dict.fromkeys(names.values(), "outdated"),
    }
    answer = await ops.fails(UPDATE, "failed", container_id=",".join(names.values()), wait_seconds=2)
    assert [item["outcome"] for item in answer["items"]] == ["failed", "failed", "done"]
    for word, expected in (old | {"good": new["good"]}).items():
        now = docker.inspect(names[word])
        assert now["Image"] == expected == image_id(docker, now["Config"]["Image"]) and now["State"]["Running"]


async def test_a_projects_container_goes_through_compose_unless_its_files_are_gone(ops, project, docker):
    shop = project("shop").define({"web": service(docker.build("web", GOOD))}).up()
    call = {"container_id": f"{shop.name}-web-1", "wait_seconds": 1}
    second = release(docker, "web", GOOD, "ENV V=2")
    assert by_name(await ops.ok(UPDATE, **call)) == {"web": "updated"} and shop.images() == {"web": second}
    third = release(docker, "web", GOOD, "ENV V=3")
    shop.sh("rm compose.yaml")
    assert by_name(await ops.ok(UPDATE, **call)) == {call["container_id"]: "updated"}
    assert shop.images() == {"web": third}
