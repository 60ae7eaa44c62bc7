import pytest

from tests.homelab.compose.stacks import service
from tests.support.lab import IMAGE

UP, DOWN = "flux.compose.up", "flux.compose.down"


async def test_the_same_files_variables_profiles_and_name_apply_even_after_down(ops, make_gateway, lab, project):
    shop = project("shop", folder="deploy").write("prod.env", "STAGE=prod\n").write("web.env", "PRICE='5$'\n")
    services = {
        "db": service(),
        "web": service(environment={"STAGE": "${STAGE}", "FROM": "base"}, env_file=["web.env"], depends_on=["db"]),
        "side": service(network_mode="service:db", volumes_from=["db"]),
        "debug": service(profiles=["debug"]),
        "never": service(profiles=["other"]),
    }
    shop.define(services, "base.yml").define({"web": {"environment": {"FROM": "prod"}}}, "prod.yml")
    before = shop.up(f"-p {shop.name} -f base.yml -f prod.yml --env-file prod.env --profile debug").ids()
    assert (await ops.ok(UP, project=shop.name))["outcome"] == "unchanged"
    assert (await ops.ok(UP, host=shop.host, path=shop.folder + "/base.yml"))["outcome"] == "unchanged"
    shop.sh(f"docker stop {before['web']}")
    assert (await ops.call(UP, **shop.at)).data["effects"] == [f"start {shop.name}-web-1"]
    assert shop.ids() == before

    await ops.ok(DOWN, **shop.at)
    assert shop.ids() == {}
    again = await make_gateway(lab.config()).call(UP, project=shop.name)
    assert again.data["outcome"] == "done", again.text  # a write: nobody was asked
    after = shop.containers()
    assert after.keys() == before.keys()
    assert {"STAGE=prod", "FROM=prod", "PRICE=5$"} <= set(after["web"]["Config"]["Env"])


async def test_an_override_file_applies_and_what_is_missing_is_named(ops, project):
    shop = project("shop").define({"web": service(environment={"TAG": "${TAG}"})})
    shop.define({"web": {"labels": {"from": "override"}}}, "compose.override.yaml").sh("TAG=7 docker compose up -d")
    assert "not set: TAG" in (await ops.fails(UP, "failed", **shop.at))["error"]["message"]
    shop.write(".env", "TAG=7\n")
    assert (await ops.ok(UP, **shop.at))["outcome"] == "unchanged"
    await ops.ok("flux.compose.recreate", **shop.at)
    assert shop.containers()["web"]["Config"]["Labels"]["from"] == "override"
    shop.sh("rm compose.override.yaml")
    assert "compose.override.yaml" in (await ops.fails(UP, "failed", **shop.at))["error"]["message"]
    assert "will not be able" in (await ops.ok(DOWN, **shop.at))["warnings"][0] and shop.ids() == {}


async def test_a_new_or_changed_definition_waits_for_a_person(ops, project):
    shop = project("shop").define({"web": service(volumes=["/etc:/host:ro"], cap_add=["NET_RAW"]), "db": service()})
    new = {"host": shop.host, "path": shop.folder}
    plan = await ops.ok(UP, **new, dry_run=True)
    assert plan["effect"] == "destroy" and "mounts /etc:/host:ro, cap_add NET_RAW" in plan["effects"][1]
    assert (await ops.call(UP, **new)).error.kind == "approval_required" and shop.ids() == {}
    assert (await ops.ok(UP, **new, detach=False))["status"] == "running"

    before = shop.ids()
    shop.define({"web": service(environment={"A": "1"}), "db": service()})
    asked = await ops.call(UP, **shop.at)
    ops.gateway.approve(asked.question.id)
    shop.define({"web": service(environment={"A": "2"}), "db": service()})
    assert (await ops.call(UP, **shop.at)).error.kind == "approval_required" and shop.ids() == before
    [effect] = (await ops.ok(UP, **shop.at))["effects"]
    assert effect.startswith(f"recreate {shop.name}-web-1: its definition changed")
    assert shop.ids()["db"] == before["db"] and shop.ids()["web"] != before["web"]

    await ops.ok(DOWN, **shop.at)
    shop.define({"web": service(privileged=True), "db": service()})
    assert (await ops.ok(UP, **shop.at, dry_run=True))["effect"] == "destroy"


async def test_a_path_must_be_in_the_roots_hold_a_valid_file_and_not_take_a_name_in_use(ops, project):
    shop = project("shop").define({"a": service()}).up()
    await ops.fails(UP, "denied", host=shop.host, path="/etc")
    shop.sh("mkdir empty")
    await ops.fails(UP, "not_found", host=shop.host, path=f"{shop.folder}/empty")
    twin = project("twin", folder=f"elsewhere/{shop.name}").define({"b": service()})
    await ops.fails(UP, "ambiguous", host=shop.host, path=twin.folder)
    twin.write("compose.yaml", "services: {b: {imagee: x}}")
    assert "imagee" in (await ops.fails(UP, "failed", host=shop.host, path=twin.folder))["error"]["message"]


async def test_a_profile_is_started_when_asked_for(ops, project):
    shop = project("shop").define({"a": service(profiles=["one"]), "b": service(profiles=["two"])})
    new = {"host": shop.host, "path": shop.folder}
    await ops.fails(UP, "invalid_input", **new, profile="three")
    await ops.ok(UP, **new, profile="one")
    assert shop.ids().keys() == {"a"}
    await ops.ok(UP, **shop.at, service="b")
    assert shop.ids().keys() == {"a", "b"}


async def test_down_removes_what_it_lists_and_nothing_else(ops, project, docker):
    outside = docker(f"volume create {docker.name('outside')}")
    volumes = {"data": {}, "shared": {}, "outside": {"external": True, "name": outside}}
    web = service(volumes=["data:/data", "shared:/shared", "outside:/outside", "/unnamed"])
    shop = project("shop").define({"web": web}, volumes=volumes).up()
    [unnamed] = [m["Name"] for m in shop.containers()["web"]["Mounts"] if m["Destination"] == "/unnamed"]
    kept = await ops.ok(DOWN, **shop.at, dry_run=True)
    assert kept["effects"] == [f"remove container {shop.name}-web-1 (running)", f"remove network {shop.name}_default"]
    assert "/unnamed" in kept["warnings"][0]

    # This container only has the project's label, as one does that was run from an image that Compose built.
    guest = docker.run("guest", f"-v {shop.name}_shared:/s --label com.docker.compose.project={shop.name}")
    assert (await ops.call(DOWN, **shop.at, remove_volumes=True, force=True)).error.kind == "approval_required"
    done = await ops.ok(DOWN, **shop.at, remove_volumes=True)
    assert set(done["effects"][2:]) == {f"remove volume {name} and its data" for name in (unnamed, f"{shop.name}_data")}
    left = set(docker("volume ls -q").split())
    assert {outside, f"{shop.name}_shared"} <= left and not {unnamed, f"{shop.name}_data"} & left
    assert docker.inspect(guest)["State"]["Running"] and shop.name not in docker("network ls")
    assert (await ops.ok(DOWN, **shop.at))["outcome"] == "unchanged"


async def test_recreate_and_restart_take_along_only_what_is_tied_to_a_service(ops, project):
    vpn = service(depends_on=["db"])
    shop = project("shop").define({"db": service(), "vpn": vpn, "app": service(network_mode="service:vpn")}).up()
    before = shop.containers()
    done = await ops.ok("flux.compose.restart", **shop.at, service="vpn")
    assert done["effects"] == [f"restart {shop.name}-vpn-1", f"restart {shop.name}-app-1"]
    started = {name for name, c in shop.containers().items() if c["State"]["Pid"] != before[name]["State"]["Pid"]}
    assert started == {"vpn", "app"}
    assert len((await ops.ok("flux.compose.recreate", **shop.at, service="vpn"))["effects"]) == 2
    after = shop.containers()
    assert {name for name in after if after[name]["Id"] != before[name]["Id"]} == {"vpn", "app"}
    assert after["app"]["HostConfig"]["NetworkMode"] == f"container:{after['vpn']['Id']}"
    assert (await ops.ok(UP, **shop.at))["outcome"] == "unchanged"


async def test_pull_and_build_change_images_and_leave_containers(ops, project, docker):
    image = docker.build("web", "ENV V=1")
    built = service(docker.name("built"), build=".")
    shop = project("shop").define({"web": service(image), "built": built})
    shop.write("Dockerfile", f"FROM {IMAGE}\nLABEL {docker.prefix}=1\n").up()
    before, old = shop.ids(), shop.images()
    docker.build("web", "ENV V=2")
    docker(f"tag {old['web']} {image}")
    [row] = (await ops.ok("flux.compose.pull", **shop.at))["images"]
    assert (row["service"], row["changed"]) == ("web", True)
    shop.sh("echo ENV V=2 >> Dockerfile")
    [row] = (await ops.ok("flux.compose.build", **shop.at, no_cache=True))["images"]
    assert (row["service"], row["changed"]) == ("built", True) and shop.ids() == before
    await ops.fails("flux.compose.build", "failed", **shop.at, service="web")
    plan = await ops.ok(UP, **shop.at, dry_run=True)
    assert plan["effect"] == "destroy" and [e.endswith("is now another image") for e in plan["effects"]] == [True] * 2


@pytest.mark.parametrize(("job_timeout", "outcome"), [(60, None), (2, "timeout")])
async def test_long_work_has_the_job_limit_and_is_stopped_at_it(make_gateway, lab, project, job_timeout, outcome):
    web = service(depends_on={"job": {"condition": "service_completed_successfully"}})
    shop = project("shop").define({"job": service(script="sleep 60" if outcome else "sleep 6"), "web": web})
    ops = make_gateway(lab.config(limits={"timeout": 5, "job_timeout": job_timeout}))
    reply = await ops.approved(UP, host=shop.host, path=shop.folder)
    assert (reply.error and reply.error.kind) == outcome, reply.text
    running = f"grep -lsa 'project-name=[t]{shop.name[1:]}' /proc/[0-9]*/cmdline"
    lab.sh(shop.host, f"for n in $(seq 50); do {running} | grep -q . || exit 0; sleep 0.1; done; exit 1")
