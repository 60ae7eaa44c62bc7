"""No action makes, replaces or deletes an environment or a lock that its plan does not name."""

import shutil

import pytest

from tests.uv.support import MINOR, give_backend

WHEEL = "gamma-1.0-py3-none-any.whl"
CALLS = [
    ("project.run", {"command": "true", "no_sync": True}),
    ("project.run", {"command": "true"}),
    ("project.sync", {}),
    ("project.lock", {}),
    ("project.export", {}),
    ("project.set_version", {"bump": "minor"}),
    ("project.init", {"name": "member", "workspace": True}),
    ("deps.add", {"package": "gamma"}),
    ("deps.add", {"package": "gamma", "no_sync": True}),
    ("deps.add", {"package": f"../{WHEEL}"}),
    ("deps.add", {"package": f"../{WHEEL}", "no_sync": True}),
    ("deps.remove", {"package": "alpha", "no_sync": True}),
    ("env.repair", {}),
    ("env.create", {}),
    ("python.pin", {"version": MINOR}),
    ("tool.run", {"command": "alpha"}),
]


async def assert_names_what_it_makes(gateway, app, action, arguments):
    done = await gateway.ok(f"uv.{action}", project_path=str(app), **arguments)
    for path in (app / ".venv", app / "uv.lock"):
        assert path.exists() == any(line.startswith(f"create {path}") for line in done["effects"]), done["effects"]


@pytest.mark.parametrize(("action", "arguments"), CALLS)
async def test_in_a_fresh_checkout(gateway, make_project, home, wheelhouse, action, arguments):
    shutil.copy(wheelhouse / WHEEL, home)
    await assert_names_what_it_makes(gateway, make_project("alpha", sync=False), action, arguments)


@pytest.mark.parametrize("action", ["project.sync", "project.lock", "env.repair"])
async def test_with_an_incomplete_plan(gateway, make_project, action):
    app = make_project(sync=False)
    give_backend(app, ["alpha"], dynamic='"version", "dependencies"')
    await assert_names_what_it_makes(gateway, app, action, {})


async def test_no_sync_runs_in_the_environment_that_it_announced(gateway, make_project):
    app = make_project("alpha", sync=False)
    command = "python -c \"import os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'])\""
    done = await gateway.ok("uv.project.run", project_path=str(app), command=command, no_sync=True)
    assert done["stdout"].split() == [str(app / ".venv")] * 2
    assert "no packages" in done["warnings"][0]


@pytest.mark.parametrize("damage", ["bin/python", "pyvenv.cfg"])
async def test_no_sync_leaves_an_environment_that_does_not_work(gateway, make_project, damage):
    app = make_project("alpha")
    (app / ".venv" / damage).unlink()
    (app / ".venv" / damage).symlink_to("/nowhere/python3")
    before = app.files()
    answer = await gateway.call("uv.project.run", project_path=str(app), command="true", no_sync=True)
    assert answer.error and "env repair" in answer.error.hint
    assert app.files() == before
