import asyncio
import json
import time
from datetime import UTC, datetime

import pytest

from opsgate_homelab.docker.client import engine_of
from tests.support.lab import IMAGE

LOGS = "flux.container.logs"


async def messages(gateway, name, **arguments):
    return [row["message"] for row in (await gateway.ok(LOGS, container_id=name, **arguments))["items"]]


async def test_list_filters_and_pages(lab, both, docker):
    web = docker.run("Web", "-l tier=front -p 127.0.0.1:18080:80 -p 18053:53/udp")
    job = docker.run("job", script="exit 3", wait=True, host=lab.two)
    looping = docker.run("looping", "--restart always", "exit 1")

    async def names(**filters):
        found = await both.ok("flux.container.list", **{"name_filter": docker.prefix, **filters})
        return [row["name"] for row in found["items"]]

    assert await names() == [web, looping, job]
    assert await names(state="exited") == await names(host=lab.two) == [job]
    assert await names(label_filter="tier=front") == await names(name_filter=web.upper()) == [web]
    assert await names(image_filter="nginx") == []
    assert await names(limit=1, offset=1, image_filter="BUSYBOX") == [looping]
    async with asyncio.timeout(20):
        while (restarting := await names(state="restarting")) == []:
            pass
    assert restarting == [looping]
    [row] = (await both.ok("flux.container.search", query=web.lower()))["items"]
    assert (row["host"], row["image"], row["ports"]) == (lab.one, IMAGE, ["18053:53/udp", "127.0.0.1:18080:80"])


async def test_list_names_the_image_after_its_tag_has_moved(one, docker):
    image = docker.build("app", push=False)
    app = docker.run("app", image=image)
    docker.build("app", "ENV NEW=1", push=False)
    assert [row["name"] for row in (await one.ok("flux.container.list", image_filter=image))["items"]] == [app]


async def test_listing_while_containers_come_and_go(one, docker):
    brief = f"run --rm --network none --name {docker.name('brief')}$n {IMAGE} true"
    churn = asyncio.create_task(asyncio.to_thread(docker, f"version; for n in $(seq 8); do docker {brief}; done"))
    calls = 0
    while calls < 50 or not churn.done():
        calls += 1
        assert (await one.ok("flux.container.list" if calls % 10 else "flux.container.stats"))["errors"] == []
    await churn


async def test_logs_keep_each_lines_stream_and_time(one, docker):
    script = "echo out; sleep 0.1; echo err >&2; sleep 0.1; printf 'bad \\375 byte\\n\\nno end'"
    name = docker.run("talk", script=script, wait=True)
    asked = datetime.now(UTC)
    rows = (await one.ok(LOGS, container_id=name, since="", lines=None))["items"]
    assert [row["message"] for row in rows] == ["out", "err", "bad \ufffd byte", "", "no end"]
    assert [row["stream"] for row in rows[:2]] == ["stdout", "stderr"]
    assert all(datetime.fromisoformat(row["timestamp"]) < asked for row in rows)
    assert await messages(one, name, stream="stderr", lines=1) == ["err"]
    between = datetime.fromisoformat(rows[1]["timestamp"]).isoformat()  # cut to microseconds, so just before it
    assert await messages(one, name, until=between, lines=1) == ["out"]
    assert (await messages(one, name, since=between))[0] == "err"


async def test_logs_are_searched_before_the_last_lines_are_taken(one, docker):
    name = docker.run("count", script="seq 20000", wait=True)
    assert await messages(one, name, lines=2) == ["19999", "20000"]
    assert await messages(one, name, grep="777", lines=2) == ["18777", "19777"]
    assert await messages(one, name, grep="7777", lines=2) == ["7777", "17777"]
    page = await one.ok(LOGS, container_id=name, lines=500)
    assert page["items"][-1]["message"] == "20000" and len(json.dumps(page, separators=(",", ":"))) <= 10_000
    assert (await messages(one, name, lines=500, offset=page["next_offset"]))[-1] == str(20000 - page["next_offset"])


@pytest.mark.parametrize("options", ["", "-t"])
async def test_a_long_line_is_one_line_with_or_without_a_terminal(one, docker, options):
    name = docker.run("long", options, "echo one; printf 'start%020000dend\\n' 0; printf two", wait=True)
    assert (await messages(one, name, lines=1), await messages(one, name, grep="one")) == (["two"], ["one"])
    [line] = await messages(one, name, grep="0end")
    assert line.startswith("start") and line.endswith("0end")


@pytest.mark.parametrize("summary", [False, True])
async def test_inspect_masks_secrets_in_every_form(one, docker, summary):
    env = "-e DB_PASSWORD=s3cret-1 -e DB_URL=postgres://app:s3cret-2@db.example.com/app -e 'API_TOKEN=a\ns3cret-3'"
    name = docker.run(
        "db", f"{env} -e MODE=harmless -l app.token=s3cret-4 -p 127.0.0.1:18081:80", "sleep 999; : --password s3cret-5"
    )
    for text in (
        await one.text("flux.container.inspect", container_id=name, summary=summary),
        (await one.call("flux.container.inspect", container_id=name, summary=summary)).text,
    ):
        assert "s3cret" not in text
        assert all(word in text for word in ("DB_PASSWORD", "db.example.com/app", "harmless", "18081", "running"))


async def test_stats_and_top(one, docker):
    busy = docker.run("busy", "--cpus 0.3 -m 64m", "while :; do :; done")
    idle, ended = docker.run("idle"), docker.run("ended", script="true", wait=True)
    rows = {row["name"]: row for row in (await one.ok("flux.container.stats"))["items"]}
    assert ended not in rows and rows[idle]["cpu_percent"] < 1 < rows[busy]["cpu_percent"] < 60
    assert 0 < rows[busy]["memory_bytes"] < rows[busy]["memory_limit_bytes"] == 64 * 2**20
    assert (await one.ok("flux.container.stats", container_id=idle))["total"] == 1
    assert (await one.ok("flux.container.top", container_id=idle))["items"][-1]["command"] == "sleep 9999"
    for action in ("stats", "top"):
        assert (
            "exited" in (await one.fails(f"flux.container.{action}", "failed", container_id=ended))["error"]["message"]
        )


async def test_a_log_that_is_cancelled_midway_leaves_nothing_on_stderr(lab, one, docker, caplog):
    name = docker.run("talker", script="seq 30000", wait=True)
    engine = await engine_of(one.gateway.context().machine(lab.one))

    async def read():
        async with engine.stream("GET", f"/containers/{name}/logs", {"stdout": True}) as chunks:
            async for _ in chunks:
                time.sleep(0.02)  # more arrives while the gateway is busy
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    for _ in range(10):
        await asyncio.wait([asyncio.create_task(read())])
    assert await messages(one, name, lines=1) == ["30000"]
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []
