"""What `scout du` finds beyond files."""

import os

from tests.support.round_trips import round_trips

__all__ = ["round_trips"]


def held(answer):
    return {row["held_as"]: row for row in answer["items"] if row.get("held_as")}


async def finds_a_deleted_file_once_and_only_where_it_was(box):
    path = box.put("d/old app.log", os.urandom(2_000_000))
    box.put("other/f", "")
    with path.open() as _, path.open() as _:
        path.unlink()
        total, row = (await box.ok("du", "d"))["items"]
        assert not held(await box.ok("du", "other"))
    assert total["size_bytes"] < 2_000_000 <= row["size_bytes"]
    assert (row["held_as"], row["path"]) == ("deleted_file", str(path)) and f"pid {os.getpid()}" in row["held_by"]


async def test_a_deleted_file_that_is_open(box):
    await finds_a_deleted_file_once_and_only_where_it_was(box)


async def test_a_deleted_file_with_busybox(busybox):
    await finds_a_deleted_file_once_and_only_where_it_was(busybox)


async def test_snapshots_and_container_logs_are_named_within_four_round_trips(lab, docker, make_gateway, round_trips):
    dataset = f"tank/{docker.prefix}"
    name = docker.run("loud", script="yes $(seq 200) | head -c 2000000", wait=True)
    fill = f"head -c 3000000 /dev/urandom >/{dataset}/f; zfs snapshot {dataset}@s; rm /{dataset}/f"
    lab.sh(lab.one, f"zfs create {dataset}; {fill}; zfs snapshot {dataset}@synced")
    try:
        ops = make_gateway(lab.config({"name": lab.one, "sudo": True}))
        await ops.ok("scout.peek", target=f"{lab.one}:/tank")
        await ops.ok("flux.container.list")
        answers = {}
        for path in ("/tank", "/var/lib/docker/containers"):
            with round_trips.counting():
                answers[path] = await ops.ok("scout.du", target=f"{lab.one}:{path}", sudo=True)
            assert round_trips.count <= 4
    finally:
        # zfs-fuse is busy for a moment after it unmounts.
        lab.sh(lab.one, f"for n in $(seq 50); do zfs destroy -r {dataset} && exit; sleep 0.1; done; exit 1")
    snapshots, log = held(answers["/tank"])["snapshots"], held(answers["/var/lib/docker/containers"])["container_log"]
    assert (snapshots["held_by"], snapshots["path"]) == (dataset, f"/{dataset}") and snapshots["size_bytes"] >= 3e6
    assert log["held_by"] == name and log["size_bytes"] >= 2e6
    assert "container_log" not in held(answers["/tank"])
    assert "only root" in await make_gateway(lab.config(lab.one)).text("scout.du", target=f"{lab.one}:/var/lib")
