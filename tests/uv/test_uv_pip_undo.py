"""Undoing pip install and pip uninstall."""

import pytest

from tests.uv.support import append, build_wheel, give_backend, undo_unasked


@pytest.fixture(params=["project", "bare"])
def app(request, make_project):
    """alpha 1.0, in a project or in a folder with nothing but a .venv."""
    made = make_project("alpha")
    if request.param == "bare":
        (made / "pyproject.toml").unlink()
        (made / "uv.lock").unlink()
    return made


async def pip(gateway, app, subaction, package, **more):
    return await gateway.ok(f"uv.pip.{subaction}", project_path=str(app), package=package, **more)


async def test_an_install_is_taken_back_as_if_only_the_later_work_had_been_done(gateway, app, make_project):
    twin = make_project("alpha", name="twin")
    done = await pip(gateway, app, "install", ["new-only", "gamma"])
    assert app.installed() == {"alpha": "2.0", "gamma": "2.0", "new-only": "1.0"}
    definition = app.definition()
    for project in (app, twin):
        project.uv("pip", "install", "delta==1.0")
    await undo_unasked(gateway, done)
    assert (app.installed(), app.definition()) == (twin.installed(), definition)


async def test_what_later_work_requires_stays(gateway, app):
    await undo_unasked(gateway, await pip(gateway, app, "uninstall", "alpha"))
    assert app.installed() == {"alpha": "1.0"}
    app.uv("pip", "uninstall", "alpha")
    done = await pip(gateway, app, "install", "beta")
    app.uv("pip", "install", "new-only")
    await undo_unasked(gateway, done)
    assert app.installed() == {"alpha": "2.0", "new-only": "1.0"}


async def test_a_package_that_the_project_has_declared_since_stays(gateway, make_project):
    app = make_project("alpha")
    done = await pip(gateway, app, "install", ["gamma", "delta"])
    app.uv("add", "gamma")
    append(app / "pyproject.toml", "# later\n")
    definition = app.definition()
    await undo_unasked(gateway, done)
    assert (app.installed(), app.definition()) == ({"alpha": "1.0", "gamma": "2.0"}, definition)


async def test_packages_come_back_from_where_they_came(gateway, app, home, make_project):
    library = make_project(name="delta", sync=False)
    give_backend(library)
    app.uv("pip", "install", build_wheel(home, "gamma", "1.0"), f"--editable={library}")
    before = app.installed(), app.origins()
    await undo_unasked(gateway, await pip(gateway, app, "uninstall", ["gamma", "delta"]))
    assert (app.installed(), app.origins()) == before
    await undo_unasked(gateway, await pip(gateway, app, "install", "gamma==2.0"))
    assert (app.installed(), app.origins()) == before


async def test_a_locked_package_comes_back_from_the_locks_index(gateway, make_project, home):
    (home / "private").mkdir()
    build_wheel(home / "private", "epsilon", "1.0")
    index = f'[[tool.uv.index]]\nname = "own"\nurl = "{home}/private"\nformat = "flat"\nexplicit = true\n'
    app = make_project("epsilon", more=f'{index}[tool.uv.sources]\nepsilon = {{ index = "own" }}\n')
    await undo_unasked(gateway, await pip(gateway, app, "uninstall", "epsilon"))
    assert app.installed() == {"epsilon": "1.0"}


async def test_the_index_never_stands_in_for_an_origin_that_is_gone(gateway, app, home):
    wheel = build_wheel(home, "gamma", "1.0")
    app.uv("pip", "install", wheel)
    wheel.unlink()
    done = await pip(gateway, app, "uninstall", ["gamma", "alpha"])
    assert "could not bring gamma back" in done["warnings"][0]
    assert "is gone" in (await undo_unasked(gateway, done))["warnings"][0]
    assert app.installed() == {"alpha": "1.0"}


async def test_an_overlap_is_listed_and_asked_and_can_be_undone(gateway, app):
    done = await pip(gateway, app, "install", "gamma==1.0")
    app.uv("pip", "install", "gamma==2.0")
    assert "lost: gamma 2.0" in (await gateway.call("gateway.undo.apply", id=done["undo"])).question.text
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert app.installed() == {"alpha": "1.0"}
    await undo_unasked(gateway, undone)
    assert app.installed() == {"alpha": "1.0", "gamma": "2.0"}


async def test_an_install_with_an_incomplete_plan_is_taken_back_too(gateway, app, home):
    await undo_unasked(gateway, await pip(gateway, app, "install", str(build_wheel(home, "zeta", "1.0", ["gamma"]))))
    assert app.installed() == {"alpha": "1.0"}
