"""An undo, or a rollback, takes back its own change and no more."""

import json
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.uv.support import SampleProject, append, build_wheel, moves, pyproject, undo_unasked

RUFF = "\n[tool.ruff]\nline-length = 99\n"
NEEDS_OLD_ALPHA = "python -c \"import alpha; assert alpha.VERSION == '1.0'\""


def once_then(work, check):
    """A verify command during whose first run someone else does this work."""
    return shlex.join(["sh", "-c", f"[ -e worked ] || {{ touch worked; {work}; }}; {check}"])


SAVE_EDIT = f"printf {shlex.quote(RUFF.encode('unicode_escape').decode())} >>pyproject.toml"


@pytest.mark.parametrize("check", ["true", "false"])
async def test_an_edit_saved_during_verify_survives_the_rollback_or_the_undo(gateway, make_project, check):
    app = make_project("alpha")
    manifest, lock = app.definition()
    call = {"project_path": str(app), "all": True, "verify": once_then(SAVE_EDIT, check)}
    reply = await gateway.approved("uv.deps.upgrade", **call)
    if check == "true":
        await undo_unasked(gateway, reply.data)
    else:
        assert reply.is_error and "undo" not in reply.data and "as it was" not in reply.error.hint
    assert (app.definition(), app.installed()) == ([manifest + RUFF.encode(), lock], {"alpha": "1.0"})


async def test_work_done_during_a_bisection_survives_it_and_its_undo(gateway, make_project):
    app = make_project("alpha", "gamma")
    work = f"{SAVE_EDIT}; uv add delta -P delta==1.0; uv pip install --no-deps beta"
    call = {"project_path": str(app), "all": True, "bisect": True}
    done = await gateway.ok("uv.deps.upgrade", verify=once_then(work, NEEDS_OLD_ALPHA), **call)
    assert moves(done["locked"]) == moves(done["installed"]) == [("gamma", "1.0", "2.0")]
    assert app.installed() == {"alpha": "1.0", "beta": "2.0", "gamma": "2.0", "delta": "1.0"}
    await undo_unasked(gateway, done)
    assert app.installed() == {"alpha": "1.0", "beta": "2.0", "gamma": "1.0", "delta": "1.0"}
    assert RUFF in (app / "pyproject.toml").read_text()
    app.uv("sync", "--locked", "--check", "--inexact")


async def test_a_manifest_broken_during_a_bisection_blames_no_package(gateway, make_project):
    app = make_project("alpha", "gamma")
    manifest, lock = app.definition()
    second_run_breaks_it = "[ -e ran ] || { touch ran; exit 1; }; echo '[tool' >>pyproject.toml"
    call = {"project_path": str(app), "all": True, "bisect": True}
    await gateway.fails(
        "uv.deps.upgrade", "invalid_input", verify=shlex.join(["sh", "-c", second_run_breaks_it]), **call
    )
    assert app.definition() == [manifest + b"[tool\n", lock]


async def test_a_rollback_that_would_lose_work_is_left_to_the_undo_which_asks(gateway, make_project):
    app = make_project("alpha")
    call = {"project_path": str(app), "all": True, "verify": once_then("uv add new-only", "false")}
    failed = await gateway.fails("uv.deps.upgrade", "failed", **call)
    assert "not taken back" in failed["error"]["hint"]
    assert app.installed() == {"alpha": "2.0", "new-only": "1.0"}
    assert "new-only" in (await gateway.call("gateway.undo.apply", id=failed["undo"])).question.text
    await gateway.ok("gateway.undo.apply", id=failed["undo"])
    assert app.installed() == {"alpha": "1.0"}
    app.uv("sync", "--locked", "--check")


async def test_undoing_an_add_keeps_a_table_added_since(gateway, make_project):
    app = make_project("gamma")
    manifest, lock = app.definition()
    done = await gateway.ok("uv.deps.add", project_path=str(app), package="alpha")
    append(app / "pyproject.toml", RUFF)
    await undo_unasked(gateway, done)
    assert (app.definition(), app.installed()) == ([manifest + RUFF.encode(), lock], {"gamma": "1.0"})


async def test_an_undo_keeps_what_a_package_installed_since_needs(gateway, make_project):
    app = make_project()
    done = await gateway.ok("uv.deps.add", project_path=str(app), package="beta")
    app.uv("pip", "install", "new-only")
    await undo_unasked(gateway, done)
    assert app.installed() == {"alpha": "2.0", "new-only": "1.0"}


async def test_undoing_the_first_sync_keeps_an_environment_that_is_in_use(gateway, make_project):
    app = make_project("alpha", sync=False)
    done = await gateway.ok("uv.project.sync", project_path=str(app))
    app.uv("pip", "install", "gamma")
    await undo_unasked(gateway, done)
    assert (app.definition()[1], app.installed()) == (None, {"gamma": "2.0"})


async def test_an_undo_keeps_the_environment_though_another_python_is_pinned_since(gateway, make_project):
    app = make_project("alpha")
    done = await gateway.ok("uv.deps.upgrade", project_path=str(app), all=True)
    (app / ".python-version").write_text("3.99\n")
    await undo_unasked(gateway, done)
    assert app.installed() == {"alpha": "1.0"}


async def test_undoing_a_migration_asks_before_it_deletes_edits_and_can_be_undone(gateway, home):
    old = SampleProject(home / "old")
    old.path.mkdir()
    (old / "requirements.txt").write_text("alpha\n")
    done = await gateway.ok("uv.env.repair", project_path="old", migrate=True)
    append(old / "pyproject.toml", RUFF)
    later = old.definition(), old.installed()
    assert (await gateway.call("gateway.undo.apply", id=done["undo"])).question
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert old.definition() == [None, None]
    await undo_unasked(gateway, undone)
    assert (old.definition(), old.installed()) == later


async def test_undoing_an_export_keeps_a_line_added_since(gateway, make_project):
    app = make_project("alpha")
    await gateway.ok("uv.project.export", project_path=str(app))
    before = (app / "requirements.txt").read_text()
    app.uv("add", "gamma")
    done = await gateway.ok("uv.project.export", project_path=str(app))
    (app / "requirements.txt").write_text("# mine\n" + (app / "requirements.txt").read_text())
    await undo_unasked(gateway, done)
    assert (app / "requirements.txt").read_text() == "# mine\n" + before


def commit_all(folder):
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]):
        subprocess.run(["git", *words], cwd=folder, check=True)


@pytest.fixture
def namesakes(make_project, home):
    """How to install four packages that the index also has at 1.0: editable, from a folder, from git and by URL."""
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    for name in ("alpha", "beta", "gamma"):
        (home / name / "src" / name).mkdir(parents=True)
        (home / name / "src" / name / "__init__.py").touch()
        (home / name / "pyproject.toml").write_text(pyproject(name, more=backend).replace("0.1.0", "1.0"))
    commit_all(home / "gamma")
    wheel = build_wheel(home, "delta", "1.0")
    return [f"--editable={home}/alpha", f"{home}/beta", f"git+file://{home}/gamma", f"delta @ {wheel.as_uri()}"]


@pytest.mark.parametrize("locked", [(), ("alpha", "beta", "gamma", "delta")], ids=["removed", "replaced"])
async def test_packages_come_back_from_where_they_came(gateway, make_project, namesakes, locked):
    app = make_project(*locked)
    app.uv("pip", "install", "--reinstall", *namesakes)
    before = app.installed(), app.origins()
    assert len(before[1]) == 4
    done = await gateway.ok("uv.project.sync", project_path=str(app))
    assert app.origins() == {}
    await undo_unasked(gateway, done)
    assert (app.installed(), app.origins()) == before


async def test_removed_dependencies_come_back_from_their_sources_beside_a_later_one(gateway, make_project, namesakes):
    app = make_project()
    app.uv("add", "--editable", "../alpha")
    app.uv("add", *namesakes[1:3])
    origins = app.origins()
    done = await gateway.ok("uv.deps.remove", project_path=str(app), package=["alpha", "beta", "gamma"])
    app.uv("add", "delta")
    await undo_unasked(gateway, done)
    assert app.origins() == origins and "delta" in app.installed()
    app.uv("sync", "--locked", "--check")


async def test_an_undo_says_that_a_package_whose_folder_is_gone_cannot_come_back(gateway, make_project, namesakes):
    app = make_project()
    app.uv("pip", "install", namesakes[0], "gamma")
    done = await gateway.ok("uv.project.sync", project_path=str(app))
    shutil.rmtree(app / "../alpha")
    [warning] = (await undo_unasked(gateway, done))["warnings"]
    assert "alpha 1.0" in warning and "cannot come back" in warning
    assert app.installed() == {"gamma": "2.0"}


async def test_undoing_an_upgrade_goes_back_to_the_old_commit_beside_a_later_dependency(
    gateway, make_project, namesakes
):
    app = make_project()
    app.uv("add", namesakes[2])
    origins = app.origins()
    (app / "../gamma/NEWS").touch()
    commit_all(app / "../gamma")
    done = await gateway.ok("uv.deps.upgrade", project_path=str(app), all=True)
    assert app.origins() != origins
    app.uv("add", "delta")
    await undo_unasked(gateway, done)
    assert app.origins() == origins and "delta" in app.installed()
    app.uv("sync", "--locked", "--check")


async def test_a_package_that_no_longer_builds_is_named_and_the_others_come_back(gateway, make_project, namesakes):
    app = make_project()
    app.uv("pip", "install", namesakes[0], "gamma")
    done = await gateway.ok("uv.project.sync", project_path=str(app))
    shutil.rmtree(app / "../alpha/src")
    failed = await gateway.fails("gateway.undo.apply", "failed", id=done["undo"])
    assert "alpha cannot come back" in failed["error"]["message"] and app.installed() == {"gamma": "2.0"}


def as_first_released(home):
    """Cut the stored undo down to the fields that 0.1.0 had."""
    fields = ("root", "folder", "lock", "files", "packages", "had_environment", "sync_flags")
    [path] = home.rglob("state.db")
    with closing(sqlite3.connect(path)) as database, database:
        [[state]] = database.execute("SELECT state FROM undo")
        state = json.dumps({key: json.loads(state)[key] for key in fields})
        database.execute("UPDATE undo SET state = ?, after = 'another'", [state])


async def test_an_old_record_asks_saves_what_it_replaces_and_guesses_no_origin(gateway, make_project, namesakes, home):
    app = make_project("gamma")
    app.uv("pip", "install", namesakes[0])
    before = app.definition()
    done = await gateway.ok("uv.project.sync", project_path=str(app), upgrade=True)
    as_first_released(home)
    append(app / "pyproject.toml", RUFF)
    later = app.definition(), app.installed()
    question = (await gateway.call("gateway.undo.apply", id=done["undo"])).question.text
    assert "-[tool.ruff]" in question and "alpha 1.0 cannot come back" in question
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert (app.definition(), app.installed()) == (before, {"gamma": "1.0"})
    await undo_unasked(gateway, undone)
    assert (app.definition(), app.installed()) == later
