"""add, remove, lock and sync."""


def moves(rows):
    return [(row["name"], row["old"], row["new"]) for row in rows]


async def test_add_plans_exact_versions_then_installs_them_and_undo_goes_back(gateway, make_project):
    app = make_project("gamma")
    before, files = app.definition(), app.files()
    plan = await gateway.ok("uv.deps.add", project_path=str(app), package="beta", dry_run=True)
    assert (plan["effect"], plan["project"]) == ("write", str(app))
    assert moves(plan["locked"]) == moves(plan["installed"]) == [("alpha", None, "2.0"), ("beta", None, "2.0")]
    assert '+    "beta>=2.0",' in plan["diff"]
    assert app.files() == files

    done = await gateway.ok("uv.deps.add", project_path=str(app), package="beta")
    assert done["installed"] == plan["installed"]
    assert app.installed() == {"alpha": "2.0", "beta": "2.0", "gamma": "1.0"}
    app.uv("sync", "--locked", "--check")

    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert (app.definition(), app.installed()) == (before, {"gamma": "1.0"})


async def test_sync_makes_the_lock_and_environment_and_then_has_nothing_to_do(gateway, make_project):
    app = make_project("beta", sync=False)
    diagnosis = await gateway.ok("uv.env.diagnose", project_path=str(app))
    assert [finding["code"] for finding in diagnosis["findings"]] == ["no_environment", "no_lock"]
    done = await gateway.ok("uv.project.sync", project_path=str(app))
    assert app.installed() == {"alpha": "2.0", "beta": "2.0"}
    assert (await gateway.ok("uv.project.sync", project_path=str(app)))["outcome"] == "unchanged"
    assert (await gateway.ok("uv.env.diagnose", project_path=str(app)))["overall_health"] == "healthy"
    assert (await gateway.ok("uv.deps.list", project_path=str(app)))["items"] == [
        {"name": "beta", "version": "2.0", "declared_in": ["main"]},
        {"name": "alpha", "version": "2.0", "declared_in": []},
    ]
    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert [path.name for path in app.path.iterdir()] == ["pyproject.toml"]
