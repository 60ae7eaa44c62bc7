"""deps.list and env.diagnose against `uv pip list`, on a project of 100 packages."""

import os
from collections.abc import AsyncIterator

from benchmarks.harness import Bench, Ratio, call, in_turns, run
from tests.uv.support import UV, build_wheel, offline_config, pyproject

PACKAGES = 100


async def measure(bench: Bench) -> AsyncIterator[Ratio]:
    for name in [name for name in os.environ if name.startswith(("UV_", "VIRTUAL_ENV"))]:
        del os.environ[name]
    wheels, project = bench.folder / "wheels", bench.folder / "app"
    wheels.mkdir()
    project.mkdir()
    names = [f"package-{number}" for number in range(PACKAGES)]
    for number, name in enumerate(names):
        build_wheel(wheels, name, "1.0", names[number + 20 :: 20][:1])
    (project / "pyproject.toml").write_text(pyproject("app", names[:20]))
    (project / "uv.toml").write_text(offline_config(wheels))
    await run(UV, "sync", cwd=project)

    async with bench.gateway() as client:

        async def listing() -> None:
            assert (await call(client, "uv.deps.list", project_path=str(project))).count("package-") == PACKAGES

        async def diagnosis() -> None:
            assert "healthy" in await call(client, "uv.env.diagnose", project_path=str(project))

        theirs, listed, diagnosed = await in_turns(lambda: run(UV, "pip", "list", cwd=project), listing, diagnosis)
    yield Ratio(f"uv deps.list, {PACKAGES} packages", "uv pip list", listed, theirs, 1.25)
    yield Ratio(f"uv env.diagnose, {PACKAGES} packages", "uv pip list", diagnosed, theirs, 3)
