"""Pruning, on an engine that the test has to itself."""

from tests.support.lab import IMAGE

PRUNE = "flux.docker.prune"
SCENE = f"""
for name in busy idle stopped; do docker network create $name; done
docker run -d --init --name running --network busy -v /kept {IMAGE} sleep 999
docker run --name ended --network stopped -v /anonymous -v named:/named {IMAGE} true
docker commit -m one ended app:1; docker commit -m two ended app:1; docker tag app:1 app:2
"""
LEFT = "docker ps -a --format '{{.Names}}'; docker network ls --format '{{.Name}}'; docker images --format '{{.Tag}}'"


async def planned(spare, target, **options):
    plan = await spare.gateway.ok(PRUNE, prune_target=target, dry_run=True, **options)
    return [effect.split()[1:3] for effect in plan["effects"]]


async def test_the_plan_lists_what_goes_and_nothing_else_does(spare):
    spare.sh(SCENE)
    dangling = spare.sh("docker images -qf dangling=true")
    assert await planned(spare, "networks") == [["network", "idle"]]
    assert await planned(spare, "volumes", all=True) == []
    assert await planned(spare, "images") == [["image", dangling]]
    kinds = [kind for kind, _ in await planned(spare, "all")]
    assert kinds == ["container", "network", "network", "volume", "image"]

    assert (await spare.gateway.call(PRUNE, prune_target="all", force=True)).question is not None
    assert (await spare.gateway.ok(PRUNE, prune_target="all"))["removed"] == 5
    assert sorted(spare.sh(LEFT).split()) == ["1", "1", "2", "busy", "host", "none", "running"]
    assert len(spare.sh("docker volume ls -q").split()) == 2
    assert (await spare.gateway.call(PRUNE, prune_target="all")).data["outcome"] == "unchanged"

    await spare.gateway.ok(PRUNE, prune_target="all", all=True)
    assert sorted(spare.sh(LEFT).split()) == ["1", "busy", "host", "none", "running"]
    assert "named" not in spare.sh("docker volume ls -q")


async def test_what_stopped_after_the_approval_is_not_removed_with_it(spare):
    spare.sh(f"docker create --name old {IMAGE} true")
    question = (await spare.gateway.call(PRUNE, prune_target="containers")).question
    spare.gateway.gateway.approve(question.id)
    spare.sh(f"docker create --name new {IMAGE} true")
    assert (await spare.gateway.call(PRUNE, prune_target="containers")).question is not None
    assert len(spare.sh("docker ps -aq").split()) == 2


async def test_build_cache(spare):
    spare.sh(f"printf 'FROM {IMAGE}\\nWORKDIR /one\\nWORKDIR /two\\n' | docker build -q -t built -")

    async def records():
        return (await spare.gateway.ok("flux.docker.df"))["items"][-1]["total"]

    count = await records()
    assert count > 1 and await planned(spare, "buildcache") == [[str(count), "build"]]
    await spare.gateway.ok(PRUNE, prune_target="buildcache")
    assert await records() == 0
    assert spare.sh("docker images -q built")


async def test_an_image_that_an_undo_needs_is_spared(one, docker):
    image = docker.build("app")
    app = docker.run("app", image=image)
    old = docker.inspect(app)["Image"].removeprefix("sha256:")[:12]
    docker.build("app", "ENV NEW=1")
    await one.ok("flux.container.update", container_id=app, wait_seconds=1)

    plan = await one.call(PRUNE, prune_target="images", all=True, dry_run=True)

    assert old not in str(plan.data["effects"]) and old in " ".join(plan.notes)
    removal = await one.ok("flux.docker.rmi", image=old, dry_run=True)
    assert "undo" in removal["warnings"][0]
