"""Random edits to a stack, then a random action. The engine must follow the plan, and end as with plain Compose."""

import asyncio
import re
from random import Random

import pytest

from tests.homelab.compose.random_stacks import Twins, events_planned, events_since, state_of

PLAIN = {
    "up": "{compose} up -d {service}",
    "recreate": "{compose} up -d --force-recreate {service}",
    "restart": "{compose} restart {service}",
    "pull": "{compose} pull {service}",
    "update": "{compose} pull {service} && {compose} up -d {service}",
}
ROUNDS = 6


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 16))])
async def test_what_is_planned_happens_and_ends_as_with_plain_compose(ops, lab, project, seed):
    if lab.one == lab.two:
        pytest.skip("the twin needs a second host")
    random = Random(seed)
    twins = Twins(project("shop"), project("shop", lab.two), random)
    await twins.start()
    for _ in range(ROUNDS):
        edits = [await twins.edit() for _ in range(random.randint(1, 3))]
        action = random.choice(["up", "up", "up", "update", *PLAIN])
        if action == "update":
            twins.count += 1
            await twins.both(twins.release())
        service = random.choice([None, None, None, "db", "web", "debug" if action == "up" else "job"])
        print(f"{edits}, then {action} {service or ''}")
        if not await ends_alike(ops, twins, action, service):
            await twins.start_anew()


async def ends_alike(ops, twins, action, service):
    """Check one call. False if the twins have parted, in a way that the answer names."""
    shop = twins.ours
    before, start = state_of(shop), shop.sh("date +%s.%N").strip()
    call = {**shop.at, "service": service, **({"wait_seconds": 1} if action == "update" else {})}
    reply = await ops.call(f"flux.compose.{action}", **call)
    compose = "docker compose --profile debug" if "debug" in before else "docker compose"
    script = PLAIN[action].format(compose=compose, service=service or "")
    if reply.error and not reply.question:
        print("   ", reply.error.message)
        assert not events_since(shop, start)
        if re.search("is not what runs|is not running|runs on it too", reply.error.message):
            return True
        assert "worked" not in twins.plain.sh(f"{script} && echo worked", check=False), reply.text
        return False
    was_asked = bool(reply.question)
    plain = asyncio.create_task(asyncio.to_thread(twins.plain.sh, f"{script} && echo worked", check=False))
    if reply.question:
        ops.gateway.approve(reply.question.id)
        reply = await ops.call(f"flux.compose.{action}", **call)
    plain_worked = "worked" in await plain
    print("   ", reply.data.get("effects"), reply.data.get("warnings"))
    assert not reply.error, reply.text

    events = events_since(shop, start)
    assert events == events_planned(shop, reply.data, before)
    assert was_asked or not any(verb == "destroy" for verb, _ in events)

    ours, theirs = await asyncio.gather(*(asyncio.to_thread(state_of, each) for each in (shop, twins.plain)))
    warnings = " ".join(reply.data.get("warnings", ()))
    if action in ("up", "recreate") and not service:
        for name in twins.unapplied(ours):
            assert re.search(rf"Not applied to [\w ]*{name}", warnings), name
    different = {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
    if plain_worked:
        said = f"{warnings} {reply.data.get('notes')}".replace("compose.override.yaml", "web")
        for name in different:
            assert name in said, (name, ours.get(name), theirs.get(name))
    else:
        print("    plain Compose failed")
    return plain_worked and not different
