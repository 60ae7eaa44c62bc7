"""Runs on a real stack: what one approval covers, and what asks again."""

import pytest

from tests.homelab.compose.stacks import GOOD, image_id, release, service
from tests.runs.calls import answering, outcomes, step
from tests.support.lab import IMAGE

RUN = "gateway.run"


def edit(shop, old, new):
    return step("scout.edit", target=f"{shop.host}:{shop.folder}/compose.yaml", old=old, new=new)


def up(shop, **more):
    return step("flux.compose.up", **shop.at, **more)


def size(shop):
    web = shop.containers()["web"]
    return web["State"]["Running"] and web["Config"]["Labels"]["size"]


@pytest.fixture
def shop(project):
    web = service(labels={"size": "small"}, volumes=["data:/data"], cap_add=["NET_ADMIN"])
    return project("shop").define({"web": web}, volumes={"data": {"labels": {"a": "b"}}}).up()


async def test_edit_then_up_asks_once_and_its_undo_applies_the_old_file(ops, shop):
    reply, [question] = await answering(ops, RUN, steps=[edit(shop, "small", "large"), up(shop)])
    assert '"size": "large"' in question and f"at most a destroy on {shop.host}" in question
    assert outcomes(reply) == ["done", "done"] and size(shop) == "large" and not reply.notes
    _, [question] = await answering(ops, "gateway.undo.apply", id=reply.undo)
    assert "from large to small" in question and size(shop) == "small"


async def test_a_new_stack_is_written_and_started_under_one_approval(ops, project):
    new = project("new")
    text = f"services:\n  web: {{image: '{IMAGE}', init: true, command: [sleep, '99'], labels: {{size: new}}}}\n"
    steps = [
        step("scout.write", target=f"{new.host}:{new.folder}/compose.yaml", content=text),
        step("flux.compose.up", host=new.host, path=new.folder),
    ]
    _, asked = await answering(ops, RUN, steps=steps)
    assert len(asked) == 1 and size(new) == "new"


async def test_a_failed_up_goes_back_to_the_old_file_and_a_running_stack(ops, shop):
    steps = [
        edit(shop, "exec sleep 9999", "exit 3"),
        up(shop, detach=False),
        step("scout.exec", host=shop.host, command="false"),
    ]
    reply, [_] = await answering(ops, RUN, steps=steps, on_failure="undo")
    assert outcomes(reply)[0] == "undone" and reply.undo is None, reply.text
    assert size(shop) == "small" and "exit 3" not in shop.sh("cat compose.yaml")


async def test_a_failed_run_does_not_put_an_old_image_on_data_that_a_new_one_has_had(ops, shop, docker):
    newer = docker.build("newer", GOOD)
    steps = [edit(shop, IMAGE, newer), up(shop), step("scout.exec", host=shop.host, command="false")]
    reply, [_] = await answering(ops, RUN, steps=steps, on_failure="undo")
    assert outcomes(reply) == ["done", "done", "failed"] and "migrated" in reply.text and reply.undo
    assert newer in shop.sh("cat compose.yaml")


async def test_up_asks_again_for_what_the_question_did_not_show(ops, shop):
    sed = step("scout.exec", target=f"{shop.host}:{shop.folder}", command="sed -i s/small/large/ compose.yaml")
    firsts = {
        "from small to large": sed,
        "privileged": edit(shop, '"init": true', '"init": true, "privileged": true'),
        "docker.sock": edit(shop, '"data:/data"', '"data:/data", "/var/run/docker.sock:/s:ro"'),
        "is new and empty": edit(shop, '{"labels": {"a": "b"}}', f'{{"name": "{shop.name}-other"}}'),
    }
    original, ids = shop.sh("cat compose.yaml"), shop.ids()
    for shown, first in firsts.items():
        # An old Compose recreates nothing for a volume's name alone.
        steps = [first, *([edit(shop, "small", "big")] if "empty" in shown else []), up(shop)]
        reply, asked = await answering(ops, RUN, True, False, steps=steps)
        assert len(asked) == 2 and shown in asked[1] and reply.error.kind == "denied" and shop.ids() == ids
        shop.write("compose.yaml", original)


async def test_pull_then_up_asks_again(make_gateway, lab, project, docker):
    shop = project("shop").define({"web": service(docker.build("web", GOOD))}).up()
    new = release(docker, "web", GOOD, "ENV V=2")
    gateway = make_gateway(lab.config(policy={"write": "ask"}))
    _, asked = await answering(gateway, RUN, steps=[step("flux.compose.pull", **shop.at), up(shop)])
    assert len(asked) == 2 and "another image" in asked[1] and shop.images() == {"web": new}


async def test_a_grant_covers_up_until_it_would_give_host_powers(ops, shop):
    async def up_after(old, new):
        shop.write("compose.yaml", shop.sh("cat compose.yaml").replace(old, new))
        return await ops.call("flux.compose.up", **shop.at)

    ops.gateway.approve((await up_after("small", "medium")).question.id, grant=True)
    assert (await up_after("medium", "large")).data["outcome"] == "done"
    question = (await up_after('"NET_ADMIN"', '"NET_ADMIN", "SYS_ADMIN"')).question
    assert question and not question.grant


async def test_an_undo_takes_back_one_project_of_an_update(ops, project, docker):
    images = {word: docker.build(word, GOOD) for word in ("a", "b")}
    a, b = (project(word).define({"web": service(image)}).up() for word, image in images.items())
    old = [image_id(docker, image) for image in images.values()]
    new = [release(docker, word, GOOD, f"ENV V={word}") for word in images]
    done = await ops.ok("flux.compose.update", host=a.host, project=f"{a.name},{b.name}", wait_seconds=1)
    await ops.ok("gateway.undo.apply", id=done["undo"], only=b.name)
    assert [a.images()["web"], b.images()["web"]] == [new[0], old[1]]
    await ops.ok("gateway.undo.apply", id=done["undo"], only=f"{a.host}:{a.name}")
    assert a.images()["web"] == old[0]
