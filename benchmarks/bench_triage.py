"""scout.triage against the four commands that a person would run on each host in turn."""

from collections.abc import AsyncIterator

from benchmarks.harness import Bench, Ratio, call, in_turns

BY_HAND = ("docker ps -a", "systemctl --failed", "df", "free")
RUN = "docker run -d --init --label bench"
IMAGE = "localhost:5000/busybox:1"
PLANT = f"""{RUN} --name loop --restart always {IMAGE} sh -c 'echo cannot reach the database; exit 3'
{RUN} --name sick --health-cmd false --health-interval 1s --health-retries 1 {IMAGE} sleep 9999
{RUN} --name broken {IMAGE} sh -c 'echo bad config; exit 2'
sudo systemd-run --unit bench-fault false
sudo mkdir /mnt/bench && sudo mount -t tmpfs -o size=1m tmpfs /mnt/bench && head -c 1M /dev/zero >/mnt/bench/fill
sleep 5"""
CLEAR = "sudo systemctl reset-failed bench-fault; sudo umount /mnt/bench; sudo rmdir /mnt/bench"


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    hosts = bench.need_lab()
    config = bench.lab_config(hosts=[{"name": host, "sudo": True} for host in hosts])

    async def by_hand() -> None:
        for host in hosts:
            for command in BY_HAND:
                await bench.ssh(host, command)

    async with bench.containers(), bench.gateway(config) as client:
        ours, theirs = await in_turns(lambda: call(client, "scout.triage"), by_hand)
        yield Ratio("scout.triage", "docker ps -a, systemctl --failed, df and free over ssh", ours, theirs, 1)
        try:
            await bench.ssh(hosts[0], PLANT)
            answer = await call(client, "scout.triage")
        finally:
            await bench.ssh(hosts[0], CLEAR)
        if answer.count("next: ") < 5:
            raise RuntimeError(f"triage missed a planted fault:\n{answer}")
        yield Ratio("scout.triage with five faults", "its budget", len(answer.encode()), 4096, 1, "bytes")
