"""What a pull tells of itself."""

from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.docker.pulling import PullProgress


async def test_a_pull_reports_its_start_and_its_end(one, lab, docker, monkeypatch):
    image = docker.build("web", "ENV V=1")
    docker(f"rmi {image}")
    context, said = one.gateway.context(), []

    async def record(_, text):
        said.append(text)

    for sink in ("progress", "stream"):
        monkeypatch.setattr(type(context), sink, record)
    monkeypatch.setattr("opsgate_homelab.docker.pulling.FIRST_REPORT_SECONDS", 3600)
    await (await engine_of(context.machine(lab.one))).pull(image)
    assert [line.partition(": ")[0] for line in said] == [
        f"Pulling {image} on {lab.one}",
        f"Pulled {image} on {lab.one}",
    ]


def test_layers_are_summed_up():
    progress = PullProgress()
    for layer, status, received in [
        ("latest", "Pulling from app", None),
        ("a", "Already exists", None),
        ("b", "Pulling fs layer", None),
        ("c", "Pulling fs layer", None),
        ("b", "Downloading", 10),
        ("c", "Downloading", 1024),
        ("b", "Download complete", None),
        ("b", "Extracting", 5),
    ]:
        detail = {"current": received, "total": 2048} if received else {}
        progress.take({"id": layer, "status": status, "progressDetail": detail})
    assert str(progress) == "1 of 2 layers downloaded, 3.0KiB"
