import asyncio

import pytest

from tests.homelab.compose.stacks import service, until


def status(docker, name, host=None):
    return docker.inspect(name, host=host)["State"]["Status"]


async def test_stop_start_and_pause_can_each_be_undone(one, docker):
    web = docker.run("web")
    assert (await one.ok("flux.container.stop", container_id=web, dry_run=True))["outcome"] == "planned"
    assert (await one.ok("flux.container.start", container_id=web))["outcome"] == "unchanged"

    paused = await one.ok("flux.container.pause", container_id=web)
    stopped = await one.ok("flux.container.stop", container_id=web)
    started = await one.ok("flux.container.start", container_id=web)
    assert [done["state"] for done in (paused, stopped, started)] == ["paused", "exited", "running"]

    for done, expected in ((started, "exited"), (stopped, "paused"), (paused, "running")):
        assert not (await one.call("gateway.undo.apply", id=done["undo"])).is_error
        assert status(docker, web) == expected


async def test_restart_resume_and_signal(one, docker):
    web = docker.run("web", script="trap 'echo reloaded' HUP; echo up; while :; do sleep 0.05; done")
    app = docker.run("app", f"--network container:{web}")
    assert app in (await one.ok("flux.container.restart", container_id=web))["warnings"][0]
    docker(f"pause {web}")
    assert (
        "Resume"
        in (await one.fails("flux.container.signal", "failed", container_id=web, signal="HUP"))["error"]["hint"]
    )
    assert (await one.ok("flux.container.resume", container_id=web))["state"] == "running"
    await one.ok("flux.container.signal", container_id=web, signal="hup")
    await one.fails("flux.container.signal", "failed", container_id=web, signal="NOPE")
    assert docker(f"stop {web} >/dev/null; docker logs {web}").split()[:3] == ["up", "up", "reloaded"]


async def test_host_is_honoured_and_a_name_on_two_hosts_is_refused(lab, both, docker):
    web, _ = docker.run("web"), docker.run("web", host=lab.two)
    await both.fails("flux.container.stop", "ambiguous", container_id=web)
    await both.fails("flux.container.logs", "ambiguous", container_id=web)
    await both.ok("flux.container.stop", container_id=web, host=lab.two)
    assert (status(docker, web), status(docker, web, lab.two)) == ("running", "exited")


async def test_a_container_is_named_exactly_or_by_a_long_enough_id_prefix(one, docker):
    web = docker.run("web")
    full = docker.inspect(web)["Id"]
    assert (await one.ok("flux.container.inspect", container_id=full[:8]))["name"] == web
    for near in (full[:2], "../../info", f"{web}/json?x="):
        await one.fails("flux.container.stop", "not_found", container_id=near)
    error = (await one.fails("flux.container.stop", "not_found", container_id=web[:-1]))["error"]
    assert f"Did you mean {web}?" in error["hint"]


async def test_stopping_a_container_that_removes_itself_asks_first(one, docker):
    passing = docker.run("passing", "--rm")
    assert (await one.call("flux.container.stop", container_id=passing)).question is not None
    assert not (await one.ok("flux.container.stop", container_id=passing)).get("undo")


async def test_remove_needs_force_while_it_runs_and_keeps_volumes(one, docker):
    web = docker.run("web", "-v /data")
    volume = docker.inspect(web)["Mounts"][0]["Name"]
    await one.fails("flux.container.remove", "failed", container_id=web)
    assert (await one.call("flux.container.remove", container_id=web, force=True)).question is not None
    assert (await one.ok("flux.container.remove", container_id=web, force=True))["state"] == "removed"
    assert docker(f"volume rm {volume}") == volume


async def test_exec_returns_both_streams_and_the_exit_code(one, docker):
    web = docker.run("web")
    assert (await one.call("flux.container.exec", container_id=web, command="ls")).question is not None
    plain = await one.ok("flux.container.exec", container_id=web, command="echo '$HOME; x' *")
    assert plain["stdout"] == "$HOME; x *\n"
    script = "id -u; pwd; echo oops >&2; cat; exit 3"
    options = {"command": script, "shell": True, "user": "123:45", "workdir": "/tmp"}
    failed = await one.fails("flux.container.exec", "failed", container_id=web, **options)
    assert (failed["exit_code"], failed["stdout"], failed["stderr"]) == (3, "123\n/tmp\n", "oops\n")
    assert "not found" in await one.text("flux.container.exec", container_id=web, command="no-such-program")


@pytest.mark.parametrize("how", ["timeout", "cancel"])
async def test_exec_leaves_nothing_running(one, docker, how):
    web = docker.run("web")
    script = "trap '' TERM; echo begun; env -i sleep 771 & setsid sleep 772 & sleep 773"
    options = {"container_id": web, "command": script, "shell": True, "user": "123"}
    if how == "timeout":
        late = await one.fails("flux.container.exec", "timeout", timeout=1000, **options)
        assert late["stdout"] == "begun\n" and "was stopped" in late["error"]["message"]
    else:
        call = asyncio.create_task(one.approved("flux.container.exec", **options))
        while "sleep 772" not in await asyncio.to_thread(docker, f"top {web}"):
            assert not call.done()
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        await one.gateway.aclose()
    left = docker(f"top {web}")
    assert "sleep 77" not in left and "sleep 9999" in left


async def test_exec_says_so_when_it_cannot_stop_the_command(one, docker):
    web = docker.run("web")
    docker(f"exec {web} rm /bin/sh")
    late = await one.fails("flux.container.exec", "timeout", container_id=web, command="sleep 99", timeout=300)
    assert "could not be stopped" in late["error"]["message"]


@pytest.mark.parametrize("action", ["start", "restart"])
async def test_a_container_that_crashes_at_once_fails_with_its_log(one, docker, action):
    app = docker.run("app", script="sleep 0.2; echo bad config; exit 3", wait=True)
    failed = await one.fails(f"flux.container.{action}", "failed", container_id=app)
    assert "code 3" in failed["error"]["message"] and "bad config" in str(failed) and "undo" not in failed


async def test_an_unhealthy_container_is_not_just_running(one, docker):
    app = docker.run("app", "--health-cmd false --health-interval 50ms --health-retries 1")
    await until(lambda: docker.inspect(app)["State"]["Health"]["Status"] == "unhealthy")
    assert (await one.ok("flux.container.start", container_id=app))["health"] == "unhealthy"


async def test_whoever_is_cut_off_from_a_shared_network_is_named(one, docker):
    vpn = docker.run("vpn")
    app = docker.run("app", f"--network container:{vpn}")
    side = docker.run("side", f"--network container:{app}")
    docker(f"pause {side}")

    async def named(action, **more):
        warnings = (await one.ok(f"flux.container.{action}", container_id=vpn, dry_run=True, **more))["warnings"]
        return [warning.split()[0] for warning in warnings]

    assert await named("restart") == await named("stop") == await named("signal", signal="KILL") == [app, side]
    docker(f"stop {vpn}")
    assert await named("start") == [app, side]
    assert vpn in (await one.fails("flux.container.restart", "failed", container_id=app))["error"]["message"]
    assert status(docker, app) == "running"


async def test_a_rule_on_a_stacks_folder_binds_changes_to_its_containers(lab, make_gateway, one, project, docker):
    shop = project("shop").define({"web": service(), "job": service(script="true")}).up()
    shop.write("Dockerfile", "FROM scratch\n")
    web = {"container_id": f"{shop.name}-web-1"}
    paused = await one.ok("flux.container.pause", **web)
    await one.ok("flux.container.resume", **web)
    rule = {"match": "flux", "path": shop.folder, "do": "deny"}
    ruled = make_gateway(lab.config(lab.one, policy={"rules": [rule]}))
    calls = {
        **dict.fromkeys(("stop", "pause", "restart", "recreate", "pull"), web),
        "start": {"container_id": f"{shop.name}-job-1"},
        "signal": web | {"signal": "HUP"},
        "remove": web | {"force": True},
        "exec": web | {"command": "true"},
    }
    for action, arguments in calls.items():
        await ruled.fails(f"flux.container.{action}", "denied", dry_run=True, **arguments)
    await ruled.fails("flux.docker.prune", "denied", prune_target="containers", dry_run=True)
    await ruled.fails("flux.docker.build", "denied", context=shop.folder, tag="app", dry_run=True)
    docker(f"pause {shop.name}-web-1")
    await ruled.fails("gateway.undo.apply", "denied", id=paused["undo"])
    await ruled.ok("flux.container.stop", container_id=docker.run("other"))
