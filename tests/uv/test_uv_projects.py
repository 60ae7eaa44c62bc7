"""Reading, starting, running and releasing a project, and the pip interface."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from opsgate_uv.inputs import Requirements
from tests.uv.support import MINOR, SampleProject, moves


async def test_tree_why_and_outdated(gateway, make_project):
    app = make_project("beta", "gamma")
    call = {"project_path": str(app)}
    tree = (await gateway.ok("uv.deps.tree", **call))["content"]
    assert tree == (await gateway.ok("uv.deps.list", tree=True, **call))["content"]
    assert "alpha v1.0" in tree
    assert "alpha" not in (await gateway.ok("uv.deps.tree", depth=1, **call))["content"]
    why = (await gateway.ok("uv.deps.why", package="alpha", **call))["content"]
    assert [line.split()[-2] for line in why.splitlines()] == ["alpha", "beta", "app"]
    assert "alpha" in (await gateway.fails("uv.deps.why", "not_found", package="alpah", **call))["error"]["hint"]
    rows = (await gateway.ok("uv.deps.outdated", **call))["items"]
    assert [(row["name"], row["latest"]) for row in rows] == [("beta", "2.0"), ("gamma", "2.0"), ("alpha", "2.0")]


async def test_reads_of_a_fresh_clone_write_nothing(gateway, make_project):
    app = make_project("beta", sync=False)
    (app / "pyproject.toml").write_bytes(
        b"\xef\xbb\xbf" + (app / "pyproject.toml").read_bytes().replace(b"\n", b"\r\n")
    )
    before = app.files()
    assert "beta not installed (main)" in await gateway.text("uv.deps.list", project_path=str(app / "pyproject.toml"))
    assert "alpha v2.0" in await gateway.text("uv.deps.tree", project_path=str(app))
    await gateway.fails("uv.deps.outdated", "not_found", project_path=str(app))
    assert app.files() == before


@pytest.mark.parametrize(
    ("action", "arguments"),
    [
        ("deps.add", {"package": "--index-url=http://127.0.0.1:1"}),
        ("deps.add", {"package": " -e ."}),
        ("deps.add", {"package": "alpha --frozen"}),
        ("deps.add", {"package": "alpha>>1"}),
        ("deps.add", {"package": "alpha", "group": "-x"}),
        ("deps.add", {"package": "alpha", "dev": True, "optional": "x"}),
        ("deps.remove", {"package": "alpha==1"}),
        ("deps.upgrade", {"all": True, "bisect": True}),
        ("python.install", {"version": "--mirror=x"}),
        ("python.pin", {"version": "./python"}),
        ("project.set_version", {"version": "one"}),
        ("project.build", {"wheel": False, "sdist": False}),
        ("pip.install", {}),
        ("cache.clean", {"package": ""}),
    ],
)
async def test_bad_input_is_refused_before_anything_runs(gateway, action, arguments):
    answer = await gateway.fails(f"uv.{action}", "invalid_input", **arguments)
    assert "input validation failed" in answer["error"]["message"]


@settings(max_examples=200)
@given(st.text(alphabet="ab1-=<,; \t\n@/.[]", max_size=12))
def test_no_requirement_becomes_an_option(text):
    try:
        accepted = TypeAdapter(Requirements).validate_python([text])
    except ValidationError:
        return
    assert accepted
    assert all(word and word[0] not in "- \t" and "\n" not in word for word in accepted)


@pytest.mark.parametrize("package", ["/etc", "../../..", "x @ file:///etc/x.whl", "file:///etc"])
async def test_a_package_path_stays_inside_the_roots(gateway, make_project, package):
    await gateway.fails("uv.deps.add", "denied", project_path=str(make_project(sync=False)), package=package)


async def test_init_makes_the_named_folder_and_leaves_the_outer_project(gateway, make_project):
    outer = make_project(name="outer", sync=False)
    before = outer.definition()
    done = await gateway.ok("uv.project.init", project_path=str(outer), name="new")
    assert (done["project"], done["requires_python"]) == (str(outer / "new"), f">={MINOR}")
    assert outer.definition() == before
    await gateway.fails("uv.project.init", "invalid_input", project_path=str(outer), name="new")
    await gateway.ok("uv.project.init", project_path=str(outer), name="libs/member", template="lib", workspace=True)
    assert (await gateway.ok("uv.project.info", project_path=str(outer)))["members"] == ["member", "outer"]
    script = await gateway.ok("uv.project.init", name="job.py", python_version=MINOR)
    assert script["requires_python"] == f">={MINOR}"


async def test_version_and_build(gateway, home):
    await gateway.ok("uv.project.init", name="lib", template="lib")
    lib, call = SampleProject(home / "lib"), {"project_path": "lib"}
    await gateway.ok("uv.project.set_version", version="1.10", **call)
    assert not (lib / "uv.lock").exists()
    await gateway.ok("uv.project.sync", **call)
    done = await gateway.ok("uv.project.set_version", bump="minor", **call)
    assert (moves(done["locked"]), lib.installed()) == ([("lib", "1.10", "1.11")], {"lib": "1.11"})
    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert lib.installed() == {"lib": "1.10"}

    built = await gateway.ok("uv.project.build", **call)
    assert sorted(built["artifacts"]) == sorted(map(str, lib.path.glob("dist/lib-1.10*")))
    assert len(built["artifacts"]) == 2
    built = await gateway.ok("uv.project.build", sdist=False, output_dir="src", **call)
    assert built["artifacts"] == [str(lib / "src/lib-1.10-py3-none-any.whl")]
    assert not (lib / "src/.gitignore").exists()
    await gateway.fails("uv.project.build", "denied", output_dir="/etc", **call)


async def test_export_asks_before_it_overwrites_a_persons_file(gateway, make_project):
    app = make_project("beta")
    call = {"project_path": str(app)}
    (app / "requirements.txt").write_text("mine\n")
    assert (await gateway.call("uv.project.export", **call)).question
    await gateway.ok("uv.project.export", **call)
    assert "alpha==1.0" in (app / "requirements.txt").read_text()
    assert (await gateway.ok("uv.project.export", **call))["outcome"] == "unchanged"
    await gateway.ok("uv.deps.add", package="gamma", **call)
    assert (await gateway.call("uv.project.export", **call)).data["outcome"] == "done"
    await gateway.ok("uv.project.export", output_file="pylock.toml", **call)
    assert "lock-version" in (app / "pylock.toml").read_text()
    await gateway.fails("uv.project.export", "invalid_input", output_file="uv.lock", **call)


async def test_run_syncs_first_and_keeps_the_end_of_long_output(make_gateway, make_project):
    app = make_project("alpha", sync=False)
    rule = {"match": "uv.project.run", "command": "alpha", "effect": "destroy", "do": "allow"}
    gateway = make_gateway({"policy": {"rules": [rule]}})
    done = (await gateway.call("uv.project.run", project_path=str(app), command="alpha")).data
    assert "add alpha 2.0 (lock, environment)" in done["effects"]
    assert (done["exit_code"], done["stdout"]) == (0, "alpha 2.0\n")

    command = "sh -c 'seq 300000; echo 3 failed; exit 7'"
    assert (await gateway.call("uv.project.run", project_path=str(app), command=command)).question
    answer = await gateway.fails("uv.project.run", "failed", project_path=str(app), command=command)
    assert answer["exit_code"] == 7
    assert answer["stdout"].endswith("3 failed\n")
    assert len(answer["stdout"]) < 10_000

    (app / ".venv/bin/python").unlink()
    refusal = await gateway.fails("uv.project.run", "failed", project_path=str(app), command="alpha")
    assert "replace" in refusal["error"]["message"]


async def test_the_pip_interface_needs_no_project(gateway, home):
    plain = SampleProject(home / "plain")
    plain.path.mkdir()
    call = {"project_path": "plain"}
    assert "env create" in (await gateway.fails("uv.pip.list", "not_found", **call))["error"]["hint"]
    await gateway.ok("uv.env.create", **call)
    (plain / "requirements.in").write_text("beta\n")
    (plain / "requirements.txt").write_text("alpha==1.0\nbeta==1.0\n")
    before = plain.files()
    assert "alpha==1.0" in (await gateway.ok("uv.pip.compile", **call))["content"]
    assert "alpha==2.0" in (await gateway.ok("uv.pip.compile", upgrade=True, **call))["content"]
    assert plain.files() == before

    done = await gateway.ok("uv.pip.install", file="requirements.txt", **call)
    assert done["effects"] == ["add alpha 1.0 (environment)", "add beta 1.0 (environment)"]
    assert (await gateway.ok("uv.pip.install", package="alpha", **call))["outcome"] == "unchanged"
    assert (await gateway.ok("uv.pip.show", package_name="Alpha", **call))["required_by"] == ["beta"]
    await gateway.fails("uv.pip.show", "not_found", package_name="gamma", **call)
    assert (await gateway.ok("uv.pip.check", **call))["compatible"]
    await gateway.ok("uv.pip.uninstall", package="alpha", **call)
    assert (await gateway.ok("uv.pip.list", **call))["items"] == [{"name": "beta", "version": "1.0"}]
    assert "requires `alpha>=1`" in (await gateway.ok("uv.pip.check", **call))["conflicts"][0]


async def test_a_requirements_file_cannot_reach_past_the_roots_or_approval(gateway, make_project, wheelhouse):
    app = make_project()
    (app / "more.txt").write_text(f"{wheelhouse}/gamma-1.0-py3-none-any.whl\n")
    (app / "wanted.txt").write_text("-r more.txt\n")
    assert (await gateway.call("uv.pip.install", project_path=str(app), file="wanted.txt")).question
    await gateway.ok("uv.pip.install", project_path=str(app), file="wanted.txt")
    assert app.installed() == {"gamma": "1.0"}
    (app / "more.txt").write_text("--requirement=../../outside.txt\n")
    await gateway.fails("uv.pip.compile", "denied", project_path=str(app), file="wanted.txt")


async def test_library_is_another_word_for_the_lib_template(gateway, home):
    await gateway.ok("uv.project.init", name="shelf", template="library")
    assert (home / "shelf/src/shelf/py.typed").exists()
    typo = await gateway.fails("uv.project.init", "invalid_input", name="other", template="libary")
    assert "library" in typo["error"]["message"] and not (home / "other").exists()


@pytest.mark.parametrize("template", ["app", "lib"])
async def test_a_path_rule_binds_each_file_of_a_new_project(gateway, make_gateway, home, template):
    await gateway.ok("uv.project.init", name="My-Lib.x", template=template)
    made = [path for path in (home / "My-Lib.x").rglob("*") if path.is_file() and ".git" not in path.parts]
    shutil.rmtree(home / "My-Lib.x")
    assert len(made) > 3
    for path in made:
        guarded = make_gateway({"policy": {"rules": [{"match": "uv.*", "path": str(path), "do": "deny"}]}})
        await guarded.fails("uv.project.init", "denied", name="My-Lib.x", template=template)
