"""Installed packages that have lost files: env.diagnose finds them, and env.repair reinstalls them."""

import shutil

import pytest

from tests.uv.support import append, build_wheel, moves


def site(app):
    [folder] = app.path.glob(".venv/lib/*/site-packages")
    return folder


async def evidence(gateway, app):
    before = app.files()
    found = (await gateway.ok("uv.env.diagnose", project_path=str(app)))["findings"]
    assert app.files() == before
    return {finding["code"]: finding["evidence"] for finding in found}.get("missing_files")


@pytest.mark.parametrize(
    "lost", ["alpha.py", "../../../bin/alpha", "alpha-1.0.dist-info/METADATA", "alpha-1.0.dist-info/RECORD"]
)
async def test_only_the_package_that_lost_a_file_is_reinstalled(gateway, make_project, lost):
    app = make_project("beta")
    (site(app) / lost).unlink()
    append(site(app) / "beta.py", "# a local experiment\n")
    assert await evidence(gateway, app) == f"alpha lacks {lost}"
    done = await gateway.ok("uv.env.repair", project_path=str(app))
    assert done["effects"] == ["reinstall alpha 1.0 (environment)"]
    assert (moves(done["installed"]), done["overall_health"]) == ([("alpha", "1.0", "1.0")], "healthy")
    assert (site(app) / lost).exists() and "experiment" in (site(app) / "beta.py").read_text()


async def test_records_are_read_as_csv_and_bytecode_does_not_count(gateway, make_project):
    app = make_project("alpha")
    (site(app) / "real").mkdir()
    (site(app) / "linked").symlink_to("real")
    odd = site(app) / 'real/a, "b" $(c) \\n*.txt'
    odd.touch()
    rows = ['"linked/a, ""b"" $(c) \\n*.txt",sha256=x,0', "__pycache__/alpha.cpython-311.pyc,,", "", f"{odd.parent},,"]
    append(site(app) / "alpha-1.0.dist-info/RECORD", "\r\n".join(rows))
    assert await evidence(gateway, app) is None
    odd.unlink()
    (site(app) / "alpha.py").unlink()
    (site(app) / "alpha.py").symlink_to("/nowhere")  # as after `cache clean`, with link-mode=symlink
    assert await evidence(gateway, app) == "alpha lacks alpha.py and 1 more"


async def test_a_package_that_no_sync_covers_is_reinstalled_too(gateway, make_project):
    app = make_project(more='[project.optional-dependencies]\nfast = ["gamma", "delta"]\n')
    app.uv("pip", "install", "gamma==1.0")
    (site(app) / "gamma.py").unlink()
    assert (await gateway.ok("uv.env.repair", project_path=str(app)))["overall_health"] == "healthy"
    assert app.installed() == {"gamma": "1.0"} and (site(app) / "gamma.py").exists()


async def test_a_package_that_moves_or_goes_anyway_is_not_reinstalled(gateway, make_project):
    app = make_project("alpha")
    app.uv("pip", "install", "alpha==2.0", "gamma")
    for name in ("alpha.py", "gamma.py"):
        (site(app) / name).unlink()
    done = await gateway.ok("uv.env.repair", project_path=str(app))
    assert moves(done["installed"]) == [("alpha", "2.0", "1.0"), ("gamma", "2.0", None)]
    assert done["overall_health"] == "healthy"


async def test_a_package_from_a_path_comes_from_there_after_approval(gateway, make_project, home):
    app = make_project()
    app.uv("add", build_wheel(home, "gamma", "1.0"))
    origins = app.origins()
    (site(app) / "gamma.py").unlink()
    assert (await gateway.call("uv.env.repair", project_path=str(app))).question
    assert (await gateway.ok("uv.env.repair", project_path=str(app)))["overall_health"] == "healthy"
    assert app.origins() == origins


async def test_a_package_that_cannot_be_fetched_stays_as_it_is(gateway, make_project, home):
    (home / "wheels").mkdir()
    build_wheel(home / "wheels", "epsilon", "1.0")
    app = make_project("alpha", more=f'[tool.uv]\nfind-links = ["{home}/wheels"]\n')
    app.uv("add", "epsilon")
    (app / ".venv/bin/epsilon").unlink()
    (home / "wheels/epsilon-1.0-py3-none-any.whl").unlink()
    shutil.rmtree(home / ".cache/uv")
    assert "epsilon" in (await gateway.fails("uv.env.repair", "failed", project_path=str(app)))["error"]["message"]
    assert (site(app) / "epsilon.py").exists()
