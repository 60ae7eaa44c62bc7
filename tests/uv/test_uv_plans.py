"""A plan holds: files keep their form, rules see what is touched, and what differs or cannot work is said."""

import os
from dataclasses import replace
from functools import partial

import pytest

from tests.uv.support import Intercepting, SampleProject, append, build_wheel, offline_config, pyproject, undo_unasked

BOM = b"\xef\xbb\xbf"


def from_windows(text):
    return BOM + text.replace("\n", "\r\n").encode()


@pytest.mark.parametrize(
    ("action", "arguments", "plain"),
    [
        ("deps.add", {"package": "alpha"}, "add alpha"),
        ("deps.add", {"package": "../delta-1.0-py3-none-any.whl"}, "add ../delta-1.0-py3-none-any.whl"),
        ("deps.remove", {"package": "gamma"}, "remove gamma"),
        ("project.set_version", {"version": "2.0"}, "version --frozen 2.0"),
        ("project.init", {"name": "part", "workspace": True}, "init part"),
    ],
)
async def test_a_manifest_keeps_crlf_and_its_byte_order_mark(gateway, make_project, home, action, arguments, plain):
    app, twin = (make_project("gamma", name=f"{side}/app", sync=False) for side in ("ours", "twin"))
    for project in (app, twin):
        build_wheel(project.path.parent, "delta", "1.0")
    (app / "pyproject.toml").write_bytes(from_windows(pyproject("app", ["gamma"])))
    await gateway.ok(f"uv.{action}", project_path=str(app), **arguments)
    twin.uv(*plain.split())
    assert (app / "pyproject.toml").read_bytes() == from_windows((twin / "pyproject.toml").read_text())


@pytest.mark.parametrize("block", ["", '# /// script\n# dependencies = ["gamma"]\n# ///\n'])
@pytest.mark.parametrize("package", ["alpha", "./alpha-2.0-py3-none-any.whl"])
async def test_a_script_keeps_crlf_and_its_byte_order_mark_and_still_runs(gateway, home, block, package):
    build_wheel(home, "alpha", "2.0")
    script, before = home / "job.py", from_windows(f"{block}import alpha\nprint(alpha.VERSION)\n")
    script.write_bytes(before)
    done = await gateway.ok("uv.deps.add", project_path="job.py", package=package)
    after = script.read_bytes()
    assert after == from_windows(script.read_text("utf-8-sig")) and after.count(b"/// script") == 1
    assert SampleProject(home).uv("run", "job.py") == "2.0\n"
    append(script, "print('later')\r\n")
    await undo_unasked(gateway, done)
    assert script.read_bytes() == before + b"print('later')\r\n"


@pytest.fixture
def workspace(make_project):
    root = make_project("alpha", name="ws", more='[tool.uv.workspace]\nmembers = ["pkgs/*"]\n', sync=False)
    for name in ("one", "two"):
        make_project(name=f"ws/pkgs/{name}", sync=False)
    root.uv("sync", "--upgrade-package=alpha==1.0")
    return root


def denying(make_gateway, path):
    return make_gateway({"policy": {"rules": [{"match": "uv", "path": path, "do": "deny"}]}})


async def test_a_path_rule_binds_a_change_and_its_undo_by_all_that_they_touch(gateway, make_gateway, workspace):
    call = {"project_path": "ws/pkgs/one", "package": "gamma"}
    touched = ["~/ws/pkgs/one/pyproject.toml", "~/ws/uv.lock", "~/ws/.venv", "~/ws/pkgs/two"]
    for path in touched:
        await denying(make_gateway, path).fails("uv.deps.add", "denied", **call)
    done = await denying(make_gateway, "~/ws/pyproject.toml").ok("uv.deps.add", **call)
    for path in touched:
        await denying(make_gateway, path).fails("gateway.undo.apply", "denied", id=done["undo"])
    await denying(make_gateway, "~/ws/pyproject.toml").ok("gateway.undo.apply", id=done["undo"])


@pytest.mark.parametrize(
    ("action", "arguments", "path"),
    [
        ("pip.install", {"package": "gamma"}, "~/ws/.venv"),
        ("pip.uninstall", {"package": "alpha"}, "~/ws/.venv"),
        ("env.create", {"clear": True}, "~/ws/.venv"),
        ("project.run", {"command": "true", "no_sync": True}, "~/ws/.venv"),
        ("project.build", {"all_packages": True}, "~/ws/pkgs/two"),
        ("project.init", {"name": "new", "workspace": True}, "~/ws/pyproject.toml"),
        ("project.init", {"name": "new"}, "*/.python-version"),
        ("python.pin", {"version": "3.99"}, "*/.python-version"),
    ],
)
async def test_a_path_rule_binds_a_change_in_a_project(make_gateway, workspace, action, arguments, path):
    await denying(make_gateway, path).fails(f"uv.{action}", "denied", project_path="ws", **arguments)


async def test_a_path_rule_binds_changes_to_tools_and_the_cache(make_gateway, make_project):
    make_project("alpha")
    for path in ("~/.local/bin", "~/.local/share/uv/tools"):
        await denying(make_gateway, path).fails("uv.tool.install", "denied", package="alpha")
    await denying(make_gateway, "~/.cache/uv").fails("uv.cache.clean", "denied", all=True)


async def test_an_approval_holds_only_for_the_real_folder(make_gateway, make_project, home):
    gateway = make_gateway({"policy": {"write": "ask"}})
    first, second = make_project("alpha", name="first"), make_project("alpha", name="second")
    for action, arguments in [
        ("project.run", {"command": "rm -f keep"}),
        ("tool.run", {"command": "alpha"}),
        ("deps.upgrade", {"all": True, "verify": "rm -f keep"}),
        ("pip.uninstall", {"package": "alpha"}),
    ]:
        for project in (first, second):
            (home / "cur").unlink(missing_ok=True)
            (home / "cur").symlink_to(project.path)
            question = (await gateway.call(f"uv.{action}", project_path="cur", **arguments)).question
            assert question, action
            gateway.gateway.approve(question.id)


def without_overriding_rights(command):
    """Root may write anything, unless it gives up that capability."""
    if os.geteuid() == 0:
        return replace(command, argv=["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command.argv])
    return command


@pytest.mark.parametrize(
    ("action", "arguments", "closed"),
    [
        ("deps.add", {"package": "gamma"}, "pyproject.toml"),
        ("deps.add", {"package": "./gamma.whl"}, "pyproject.toml"),
        ("deps.upgrade", {"all": True, "verify": "true"}, "uv.lock"),
        ("deps.add", {"package": "gamma"}, ".venv/lib/*/site-packages"),
        ("pip.uninstall", {"package": "alpha"}, ".venv/lib/*/site-packages"),
        ("env.create", {"clear": True}, "../app"),
        ("project.build", {}, "../app"),
        ("project.export", {}, "../app"),
        ("project.init", {"name": "new"}, "../app"),
    ],
)
async def test_what_the_user_may_not_write_fails_before_asking(make_gateway, make_project, action, arguments, closed):
    app = make_project("alpha")
    [path] = app.path.glob(closed)
    path.chmod(0o555)
    gateway = make_gateway({"policy": {"write": "ask"}}, executor=partial(Intercepting, without_overriding_rights))
    reply = await gateway.call(f"uv.{action}", project_path=str(app), **arguments)
    assert reply.question is None and f"may not write {path.resolve()}" in reply.error.message


def before_uv(word, work):
    """An executor that does this work just before uv really runs that command."""

    def before(command):
        if word in command.argv[:3] and "--dry-run" not in command.argv:
            work()

    return partial(Intercepting, before)


@pytest.mark.unplanned
async def test_a_change_reports_what_it_did_beyond_its_plan(make_gateway, make_project):
    app = make_project()
    edit = partial(append, app / "pyproject.toml", '[dependency-groups]\ndev = ["delta"]\n')
    done = await make_gateway(executor=before_uv("sync", edit)).ok(
        "uv.deps.add", project_path=str(app), package="gamma"
    )
    assert done["warnings"] == ["Not as planned: add delta 2.0 (lock, environment) happened, and was not in the plan."]


@pytest.mark.unplanned
async def test_an_install_reports_a_release_that_came_after_its_plan(make_gateway, make_project, home):
    app = make_project()
    (home / "more").mkdir()
    build_wheel(home / "more", "gamma", "2.0")
    (home / ".config/uv/uv.toml").write_text(offline_config(home / "more"))
    gateway = make_gateway(executor=before_uv("install", partial(build_wheel, home / "more", "gamma", "3.0")))
    done = await gateway.ok("uv.pip.install", project_path=str(app), package="gamma")
    assert done["warnings"] == [
        "Not as planned: add gamma 3.0 (environment) happened, and was not in the plan.",
        "Not as planned: add gamma 2.0 (environment) did not happen.",
    ]
