"""deps.audit, against a service on loopback."""

import socket

import pytest

from tests.uv.advisories import advisory_service
from tests.uv.support import append, build_wheel, give_backend, pyproject

BEFORE_2 = ("0", "2.0")


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with advisory_service() as server:
        yield server


@pytest.fixture
def gateway(make_gateway, service):
    return make_gateway(service.config)


@pytest.fixture
def project_with(make_project, home):
    """A project that also has wheels of its own, given as name, version and requirements, and starts at 1.0."""

    def make(dependencies, *wheels):
        (home / "wheels").mkdir()
        for wheel in wheels:
            build_wheel(home / "wheels", *wheel)
        app = make_project(*dependencies, more=f'[tool.uv]\nfind-links = ["{home}/wheels"]\n', sync=False)
        app.uv("sync", *{f"--upgrade-package={name}==1.0" for name, *_ in wheels})
        return app

    return make


async def audit(gateway, app, **arguments):
    before = app.files()
    answer = await gateway.ok("uv.deps.audit", project_path=str(app), **arguments)
    assert app.files() == before
    return answer


def remedies(answer):
    return [(row["name"], row["id"], row["fixed_in"], row["remedy"]) for row in answer["items"]]


async def follow(gateway, call):
    reply = await gateway.gateway.call(call["tool"], call["arguments"])
    assert not reply.is_error, reply.text


async def test_vulnerable_packages_are_found_and_upgraded_in_two_calls_with_one_approval(
    gateway, service, make_project
):
    app = make_project("beta", "gamma", "delta")
    service.publish("V-1", "alpha", BEFORE_2)  # only beta asks for it
    service.publish("V-2", "gamma", ("0", "0.5"), ("0.9", "1.5"), ("3", "3.1"))
    found = await audit(gateway, app)
    assert remedies(found) == [("alpha", "V-1", "2.0", "upgrade"), ("gamma", "V-2", "1.5", "upgrade")]

    tests = "python -c \"import alpha, gamma; assert alpha.VERSION == gamma.VERSION == '2.0'\""
    call = found["fix"]["tool"], found["fix"]["arguments"] | {"verify": tests}
    gateway.gateway.approve((await gateway.gateway.call(*call)).question.id)
    done = await gateway.gateway.call(*call)
    assert done.question is None and "verify passed" in done.text

    assert app.installed() == {"alpha": "2.0", "beta": "1.0", "gamma": "2.0", "delta": "1.0"}
    after = await audit(gateway, app)
    assert (after["items"], after["fix"], after["audited"]) == ([], None, 4)


async def test_a_fix_outside_the_projects_bounds_is_not_offered_as_an_upgrade(gateway, service, make_project):
    app = make_project("alpha", more="[dependency-groups]\nlint = [\"gamma<2; python_version > '3'\"]\n")
    service.publish("V-1", "alpha", BEFORE_2)
    service.publish("V-2", "gamma", BEFORE_2)
    found = await audit(gateway, app)
    assert remedies(found) == [("alpha", "V-1", "2.0", "upgrade"), ("gamma", "V-2", "2.0", "blocked")]
    assert found["fix"]["arguments"]["package"] == ["alpha>=2.0"]
    [blocked] = found["blocked"]
    assert "gamma<2" in blocked["reason"]
    await gateway.fails("uv.deps.upgrade", "failed", project_path=str(app), package="gamma>=2.0")
    assert '\nfix: uv_write {"action":"deps"' in await gateway.text("uv.deps.audit", project_path=str(app))
    await follow(gateway, blocked["fix"])
    assert remedies(await audit(gateway, app)) == [("alpha", "V-1", "2.0", "upgrade")]
    assert "python_full_version" in (app / "pyproject.toml").read_text()


async def test_a_fix_that_another_package_excludes_names_that_package(gateway, service, make_project):
    app = make_project("old-only")
    service.publish("V-1", "alpha", BEFORE_2)
    found = await audit(gateway, app)
    [blocked] = found["blocked"]
    assert (found["fix"], blocked["fix"]) == (None, None) and "old-only" in blocked["reason"]


async def test_the_fix_moves_a_package_that_holds_the_vulnerable_one_back(gateway, service, project_with):
    app = project_with(["parent"], ("parent", "1.0", ["alpha<2"]), ("parent", "2.0", ["alpha"]))
    service.publish("V-1", "alpha", BEFORE_2)
    await follow(gateway, (await audit(gateway, app))["fix"])
    assert app.installed() == {"parent": "2.0", "alpha": "2.0"}


async def test_what_the_bounds_allow_is_fixed_and_the_rest_is_told_apart(gateway, service, project_with):
    app = project_with(["zeta<2"], *(("zeta", version) for version in ("1.0", "1.5", "2.0")))
    service.publish("V-1", "zeta", ("0", "1.5"))
    service.publish("V-2", "zeta", BEFORE_2)
    service.publish("V-3", "zeta", ("0", None))
    found = await audit(gateway, app)
    assert [row[1:] for row in remedies(found)] == [
        ("V-1", "1.5", "upgrade"),
        ("V-2", "2.0", "blocked"),
        ("V-3", None, "no_fix"),
    ]
    await follow(gateway, found["fix"])
    assert [row["id"] for row in (await audit(gateway, app))["items"]] == ["V-2", "V-3"]


async def test_an_upgrade_to_a_version_that_is_affected_too_is_no_fix(gateway, service, project_with):
    app = project_with(["zeta", "eta"], *((name, version) for name in ("zeta", "eta") for version in ("1.0", "2.0")))
    service.publish("V-1", "zeta", ("0", "1.5"), ("2.0", "2.1"))
    service.publish("V-2", "eta", BEFORE_2)
    service.publish("V-3", "eta", ("2.0", None))
    found = await audit(gateway, app)
    assert remedies(found) == [("eta", "V-2", "2.0", "upgrade"), ("zeta", "V-1", "1.5", "blocked")]
    assert found["fix"]["arguments"]["package"] == ["eta>=2.0"]
    assert "zeta 2.0" in found["blocked"][0]["reason"]
    assert "eta 2.0 (V-3)" in await gateway.text("uv.deps.audit", project_path=str(app))


async def test_all_of_the_lock_is_audited_and_every_page_has_the_whole_fix(gateway, service, make_project, monkeypatch):
    more = '[project.optional-dependencies]\nfast = ["gamma"]\n[dependency-groups]\ndev = ["delta"]\n'
    app = make_project("alpha; sys_platform == 'win32'", more=more)
    monkeypatch.setenv("UV_NO_DEV", "1")
    for name in ("alpha", "gamma", "delta"):
        service.publish(f"V-{name}", name, BEFORE_2)
    page = await audit(gateway, app, limit=1, offset=1)
    assert ([row["name"] for row in page["items"]], page["total"], page["next_offset"]) == (["delta"], 3, 2)
    assert page["fix"]["arguments"]["package"] == ["alpha>=2.0", "delta>=2.0", "gamma>=2.0"]


async def test_a_script_is_audited_by_its_lock(gateway, service, make_project):
    app = make_project(sync=False)
    (app / "job.py").write_text('# /// script\n# dependencies = ["alpha"]\n# ///\n')
    app.uv("lock", "--script=job.py", "--upgrade-package=alpha==1.0")
    service.publish("V-1", "alpha", BEFORE_2)
    await follow(gateway, (await gateway.ok("uv.deps.audit", project_path=str(app / "job.py")))["fix"])
    assert (await gateway.ok("uv.deps.audit", project_path=str(app / "job.py")))["items"] == []


async def test_what_the_project_ignores_is_said(gateway, service, make_project):
    app = make_project("alpha", more='[tool.uv.audit]\nignore = ["V-1"]\n')
    service.publish("V-1", "alpha", BEFORE_2)
    assert "ignore V-1" in await gateway.text("uv.deps.audit", project_path=str(app))


async def test_what_the_index_says_against_a_package_is_said(gateway, make_project, home):
    (home / "index/zeta").mkdir(parents=True)
    wheel = build_wheel(home / "index/zeta", "zeta", "1.0").name
    page = (
        f'<html><head><meta name="pypi:project-status" content="archived"></head><a href="{wheel}">{wheel}</a></html>'
    )
    (home / "index/zeta/index.html").write_text(page)
    app = make_project("zeta", more=f'[[tool.uv.index]]\nurl = "{home}/index"\n')
    assert "zeta is archived" in await gateway.text("uv.deps.audit", project_path=str(app))


async def test_nothing_is_built_and_what_could_not_be_checked_is_said(gateway, service, make_project):
    app = make_project(sync=False)
    marker = give_backend(app, ["alpha"], dynamic='"version", "dependencies"')
    app.uv("lock", "--upgrade-package=alpha==1.0")
    marker.unlink()
    append(app / "pyproject.toml", "# uv builds again after any edit\n")
    service.publish("V-1", "alpha", BEFORE_2)
    assert remedies(await audit(gateway, app)) == [("alpha", "V-1", "2.0", "untried")]
    text = await gateway.text("uv.deps.audit", project_path=str(app))
    assert "may be stale" in text and "alpha>=2.0" in text and not marker.exists()


async def test_a_missing_or_stale_lock_is_an_error(gateway, make_project):
    app = make_project("alpha", sync=False)
    assert "project lock" in (await gateway.fails("uv.deps.audit", "not_found", project_path=str(app)))["error"]["hint"]
    app.uv("lock")
    for dependencies in (["alpha", "gamma"], ["old-only", "new-only"]):
        (app / "pyproject.toml").write_text(pyproject("app", dependencies))
        before = app.files()
        assert "stale" in (await gateway.fails("uv.deps.audit", "failed", project_path=str(app)))["error"]["message"]
        assert app.files() == before


async def test_a_service_that_does_not_answer_is_never_a_clean_result(gateway, make_gateway, service, make_project):
    call = {"project_path": str(make_project("alpha"))}
    assert (await gateway.ok("uv.deps.audit", **call))["items"] == []
    service.status = 503
    assert "503" in (await gateway.fails("uv.deps.audit", "unreachable", **call))["error"]["message"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        config = {"plugins": {"uv": {"audit_url": f"http://127.0.0.1:{silent.getsockname()[1]}"}}}
        refused = await make_gateway(config).fails("uv.deps.audit", "unreachable", **call)
        assert "audit_url" in refused["error"]["hint"]
        silent.listen()
        late = await make_gateway(config | {"limits": {"timeout": 2}}).fails("uv.deps.audit", "timeout", **call)
        assert "audit_url" in late["error"]["hint"]


@pytest.mark.parametrize(
    "complaint", ["unrecognized subcommand 'audit'", "unexpected argument '--output-format' found"]
)
async def test_a_uv_that_is_too_old_is_named_as_the_cause(gateway, make_project, home, complaint):
    app, program = make_project("alpha"), home.parent / "programs/uv"
    real = program.resolve()
    program.unlink()
    program.write_text(f'#!/bin/sh\n[ "$1" = audit ] || exec {real} "$@"\necho "error: {complaint}" >&2\nexit 2\n')
    program.chmod(0o755)
    assert "too old" in (await gateway.fails("uv.deps.audit", "failed", project_path=str(app)))["error"]["hint"]
