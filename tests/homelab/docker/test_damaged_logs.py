"""NUL bytes in a container's log file, as a power cut leaves them."""

from datetime import UTC, datetime

import pytest

from tests.homelab.compose.stacks import service

# Each run prints 1 to 100, after its own number and a dash.
COUNTING = "echo >>/runs; for n in $(seq 100); do echo $(wc -l </runs)-$n; done"


def lines(run, first=1):
    return [f"{run}-{number}" for number in range(first, 101)]


def messages(answer):
    return [row["message"] for row in answer["items"]]


def damage_notes(answer):
    return [note for note in answer.get("notes", []) if "damaged" in note]


@pytest.fixture
def one(lab, make_gateway):
    return make_gateway(lab.config(lab.one, limits={"page_bytes": 200_000}))


@pytest.fixture
def cut_power(lab, docker):
    def cut(name, *, then_run=True):
        docker(f"wait {name}")
        lab.sh(lab.one, f"head -c 700 /dev/zero >>{docker.inspect(name)['LogPath']}")
        if then_run:
            docker(f"start {name} && docker wait {name}")

    return cut


async def test_the_true_last_lines_are_read_and_the_gap_is_named(one, docker, cut_power):
    name = docker.run("app", script=COUNTING, wait=True)

    async def read(**arguments):
        return await one.ok("flux.container.logs", container_id=name, **arguments)

    whole = await read(lines=500)
    assert messages(whole) == lines(1) and not damage_notes(whole)
    cut_power(name)
    cut_power(name)

    after = await read(lines=50)
    assert messages(after) == lines(3, 51) and not damage_notes(after)
    for arguments in (
        {"lines": 150},
        {"lines": 100},
        {"lines": 500, "stream": "stdout"},
        {"lines": 500, "since": "1h"},
    ):
        across = await read(**arguments)
        # The first line after the damage is joined to it.
        assert messages(across)[-99:] == lines(3, 2) and len(set(messages(across))) == len(across["items"])
        [note] = damage_notes(across)
        assert name in note
    found = await read(grep="-77")
    assert messages(found)[-1] == "3-77" and len(damage_notes(found)) == 1

    early = await read(until=whole["items"][0]["timestamp"][:26] + "Z", grep="3-")
    assert not early["items"]
    late = await read(since=after["items"][0]["timestamp"], grep="3-9")
    assert messages(late) == lines(3, 90)[:-1] and not damage_notes(late)


async def test_a_project_and_the_timeline_read_past_the_damage(one, lab, project, docker, cut_power):
    since = datetime.now(UTC).isoformat()
    shop = project("shop").define({"web": service(script=COUNTING.replace("$", "$$"))}).up()
    [name] = shop.ids().values()
    cut_power(name)
    for action, arguments in (("flux.compose.logs", shop.at), ("scout.logs.timeline", {"since": since})):
        answer = await one.ok(action, grep="2-77", **arguments)
        assert messages(answer) == ["2-77"] and len(damage_notes(answer)) == 1
    assert messages(await one.ok("flux.compose.logs", lines=120, **shop.at))[-99:] == lines(2, 2)


async def test_damage_at_the_very_end_is_told_only_if_it_hides_a_line(one, docker, cut_power):
    name = docker.run("app", script="[ -e /ran ] || seq 3; touch /ran; echo last")
    cut_power(name, then_run=False)
    answer = await one.ok("flux.container.logs", container_id=name)
    assert messages(answer) == ["1", "2", "3", "last"] and not damage_notes(answer)
    docker(f"start {name} && docker wait {name}")
    assert "last lines are missing" in damage_notes(await one.ok("flux.container.logs", container_id=name))[0]


async def test_a_busy_log_is_not_taken_for_a_damaged_one(one, docker):
    name = docker.run("busy", script="n=0; while n=$((n + 1)); do echo $n; usleep 1000; done")
    for _ in range(10):
        answer = await one.ok("flux.container.logs", container_id=name, lines=20)
        numbers = list(map(int, messages(answer)))
        assert numbers == sorted(set(numbers)) and not damage_notes(answer)
