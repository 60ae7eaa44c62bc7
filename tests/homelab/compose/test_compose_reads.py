import pytest

from tests.homelab.compose.stacks import service


async def test_status_is_a_list_of_none_one_or_three(ops, project):
    shop = project("shop").define({"a": service()}).up()
    one = await ops.ok("flux.compose.status", project=shop.name)
    assert (one["host"], one["status"], [row["service"] for row in one["items"]]) == (shop.host, "running", ["a"])
    shop.define({name: service() for name in "abc"}).up().sh("docker compose stop b")
    three = await ops.ok("flux.compose.status", **shop.at)
    assert (three["status"], [row["state"] for row in three["items"]]) == ("partial", ["running", "exited", "running"])
    assert len((await ops.ok("flux.compose.status", **shop.at, service_filter="C"))["items"]) == 1
    shop.sh("docker compose down")
    none = await ops.ok("flux.compose.status", **shop.at)
    assert (none["status"], none["items"]) == ("stopped", [])


async def test_a_finished_job_is_not_a_fault_and_logs_are_merged_after_grep(ops, project):
    job = service(script="echo needle first; seq 100")
    web = service(script="echo needle second >&2; exec sleep 9999")
    web["depends_on"] = {"job": {"condition": "service_completed_successfully"}}
    shop = project("shop").define({"job": job, "web": web}).up()
    assert (await ops.ok("flux.compose.status", **shop.at))["status"] == "running"
    rows = (await ops.ok("flux.compose.logs", **shop.at, grep="needle", lines=2))["items"]
    assert [(row["source"], row["stream"]) for row in rows] == [("job", "stdout"), ("web", "stderr")]
    rows = (await ops.ok("flux.compose.logs", **shop.at, service="job", lines=2))["items"]
    assert [row["message"] for row in rows] == ["99", "100"]
    wrong = await ops.fails("flux.compose.logs", "invalid_input", **shop.at, service="wep")
    assert "Did you mean web?" in wrong["error"]["hint"]


async def test_config_masks_secrets_and_keeps_the_rest(ops, project):
    environment = {
        "DB_PASSWORD": "s3cret-1",
        "DB_URL": "postgres://app:s3cret-2@db.example.com/app",
        "TZ": "Europe/Oslo",
    }
    web = service(script="sleep 9999; login -a ${WORD}", environment=environment, env_file=["web.env"])
    shop = project("shop").define({"web": web}).write(".env", "WORD=s3cret-3\n")
    shop.write("web.env", 'API_TOKEN="it\'s s3cret-4"\n').up()
    for form in ("json", "markdown"):
        text = (await ops.call("flux.compose.config", **shop.at, response_format=form)).text
        assert "s3cret" not in text
        assert all(word in text for word in ("DB_PASSWORD", "API_TOKEN", "Europe/Oslo", "db.example.com", "${WORD}"))


async def test_compose_paths_are_searched_cached_and_faults_reported(make_gateway, lab, project, docker):
    plain = project("plain", folder=f"a (b)/{docker.name('plain')}").define({"a": service()}, "docker-compose.yml")
    named = project("named", folder="x").write("compose.yml", f"name: {docker.name('named')} # mine\nservices: {{}}\n")
    by_env = project("by-env", folder="y").define({"a": service()})
    by_env.write(".env", f"COMPOSE_PROJECT_NAME={by_env.name}\n")
    host = {"name": lab.one, "compose_paths": [f"~/{docker.prefix}", "/no/such"]}
    ops = make_gateway(lab.config(host))

    async def names(action="list", gateway=ops):
        answer = await gateway.ok(f"flux.compose.{action}")
        return {row["name"] for row in answer["items"] if docker.prefix in row["path"]}

    assert await names() == {plain.name, named.name, by_env.name}
    assert "/no/such of compose_paths is missing" in await ops.text("flux.compose.list")
    config = lab.config(host)
    config["plugins"]["homelab"]["compose_cache_seconds"] = 0
    uncached = make_gateway(config)
    await names(gateway=uncached)
    late = project("late").define({"a": service()})
    assert late.name not in await names()
    assert late.name in await names(gateway=uncached) and late.name in await names("refresh")
    assert (await ops.ok("flux.compose.up", project=plain.name))["status"] == "running"
    project("twin", folder=f"z/{late.name}").define({"a": service()})
    await names("refresh")
    await ops.fails("flux.compose.up", "ambiguous", project=late.name)


async def test_a_project_on_two_hosts_is_ambiguous_and_a_missing_one_suggests(ops, lab, project):
    first, second = (project("shop", host).define({"a": service()}).up() for host in (lab.one, lab.two))
    await ops.fails("flux.compose.down", "ambiguous", project=first.name)
    await ops.ok("flux.compose.down", **second.at)
    assert first.ids() and not second.ids()
    missing = await ops.fails("flux.compose.status", "not_found", project=first.name[:-1])
    assert f"Did you mean {first.name}?" in missing["error"]["hint"]


@pytest.mark.both_kinds
async def test_a_user_without_docker_rights_gets_the_reason(make_gateway, lab):
    await make_gateway(lab.config({"name": lab.one, "user": "guest"})).fails("flux.compose.list", "denied")


@pytest.mark.parametrize(
    "arguments", [{}, {"project": "--help"}, {"project": "a b"}, {"project": "a", "service": "-v"}, {"path": "-f"}]
)
async def test_names_never_become_options(gateway, arguments):
    await gateway.fails("flux.compose.up", "invalid_input", **arguments)
