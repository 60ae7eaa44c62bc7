"""Commands that belong to their host, and what is said of one that is stopped."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from opsgate import CallerCommand
from opsgate.hosts.detached import Detached
from tests.runs.calls import ended, findings, shell
from tests.server.serving import until
from tests.support.client import OPSGATE, cli

EXEC = "scout.exec"
WAITS = "echo $$ >pid; echo begun; until [ -e go ]; do sleep 0.05; done; echo TOKEN=abcdefgh; echo oops >&2"
BOX = {"hosts": ["box"]}


def folders(home):
    return list((home / ".local/state/opsgate-jobs").glob("*"))


def runs(pid):
    """A zombie does not, and nobody may be there to collect one."""
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1] not in b"Z"


async def pid_in(folder):
    await until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return int((folder / "pid").read_text())


async def start(gateway, script, **more):
    return (await gateway.ok(EXEC, command=script, shell=True, detach=True, **more))["job"]


@pytest.fixture
def apt(sshd):
    """A program of that name on the host, which is really `sh`."""
    (sshd.home / "bin").mkdir()
    shutil.copy(shutil.which("sh"), sshd.home / "bin/apt-get")
    sshd.env["PATH"] = f"{sshd.home}/bin:{sshd.env['PATH']}"
    (sshd.home / "upgrade").write_text(WAITS)


async def test_it_survives_a_cut_link_and_its_files_go_once_collected(make_gateway, sshd):
    gateway = make_gateway(BOX)
    job = await start(gateway, WAITS)
    await pid_in(sshd.home)
    [folder] = folders(sshd.home)
    assert folder.stat().st_mode & 0o077 == 0
    sshd.cut()
    again = await gateway.call(EXEC, command=WAITS, shell=True, detach=True)
    assert again.job == job and "joined" in again.text
    (sshd.home / "go").touch()
    result = (await ended(gateway, job))["result"]
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (0, "begun\nTOKEN=[masked]\n", "oops\n")
    assert folders(sshd.home) == []


@pytest.mark.parametrize("how", ["closed", "killed"])
async def test_it_survives_its_gateway_and_a_later_one_collects_it(make_gateway, home, how):
    script = f"{WAITS}; exit 3"
    if how == "closed":
        done = cli("call", "scout", "exec", f"command={script}", "shell=true", "detach=true", "--yes", "--json")
        job = json.loads(done.stdout)["job"]
    else:
        (home / "apt-get").symlink_to(shutil.which("sh"))
        argv = [OPSGATE, "call", "scout", "exec", f"command={home}/apt-get -c '{script}'", "--yes"]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as gateway:
            await pid_in(home)
            gateway.kill()
        [job] = [row["id"] for row in (await make_gateway().ok("gateway.job.list"))["items"]]
    later = make_gateway()
    running = await later.ok("gateway.job.get", id=job, wait_seconds=2)
    assert (running["state"], running["output"]) == ("running", "begun\n") and await findings(later) == []
    (home / "go").touch()
    run = await ended(later, job)
    assert (run["state"], run["result"]["exit_code"], run["result"]["stdout"]) == (
        "failed",
        3,
        "begun\nTOKEN=[masked]\n",
    )
    assert folders(home) == [] and (await make_gateway().call("gateway.job.get", id=job)).data == run
    assert (await later.ok("gateway.audit", match=EXEC))["items"][0]["outcome"] == "failed"


@pytest.mark.parametrize("how", ["timeout", "cancel", "cancel later"])
async def test_it_is_stopped_with_all_that_it_started(make_gateway, sshd, how):
    gateway = make_gateway(BOX)
    limit = {"timeout": 1000} if how == "timeout" else {}
    job = await start(gateway, "sh -c 'trap \"\" TERM; echo $$ >pid; sleep 60' & sleep 60", **limit)
    pid = await pid_in(sshd.home)
    if how == "cancel later":
        await gateway.gateway.aclose()
        gateway = make_gateway(BOX)
    if how != "timeout":
        assert (await gateway.call("gateway.job.cancel", id=job)).data["state"] == "cancelled"
    assert (await ended(gateway, job))["result"]["error"]["kind"] == how.split()[0].replace("cancel", "cancelled")
    assert not runs(pid) and folders(sshd.home) == []


async def test_a_request_to_stop_that_comes_while_its_folder_goes_leaves_nothing(make_gateway, sshd):
    (sshd.home / "bin").mkdir()
    slow_rm = sshd.home / "bin/rm"
    slow_rm.write_text('#!/bin/sh\nfor d do :; done\nfind "$d" -type f -delete; sleep 2; rmdir "$d"\n')
    slow_rm.chmod(0o755)
    sshd.env["PATH"] = f"{sshd.home}/bin:{sshd.env['PATH']}"
    gateway = make_gateway(BOX)
    job = await start(gateway, WAITS)
    await pid_in(sshd.home)
    assert (await gateway.call("gateway.job.cancel", id=job)).data["state"] == "cancelled"
    assert folders(sshd.home) == []


async def test_a_repeated_request_to_stop_does_not_write_its_file_again(gateway, home):
    command, machine = Detached("local", str(home), "true", str(home), 0), gateway.gateway.context().machine("local")
    await command.stop(machine)
    os.utime(home / "stop", (1, 1))
    await command.stop(machine)
    assert (home / "stop").read_text() == "cancelled\n" and (home / "stop").stat().st_mtime == 1


async def test_one_whose_host_has_restarted_is_reported_as_interrupted(make_gateway, sshd):
    gateway = make_gateway(BOX)
    job = await start(gateway, WAITS)
    os.killpg(os.getpgid(await pid_in(sshd.home)), signal.SIGKILL)
    assert (await ended(gateway, job))["state"] == "interrupted"
    assert [finding["host"] for finding in await findings(gateway)] == ["box"]
    await gateway.ok("gateway.job.cancel", id=job)
    assert await findings(gateway) == []


async def test_a_package_manager_has_no_time_limit_and_stopping_it_is_a_destroy(make_gateway, sshd, apt):
    gateway, call = make_gateway(BOX), {"command": "apt-get upgrade", "timeout": 200}
    question = (await gateway.call(EXEC, **call)).question
    assert "no time limit" in question.text
    upgrading = asyncio.create_task(gateway.ok(EXEC, **call))
    await pid_in(sshd.home)
    sshd.cut()
    assert "half configured" in (await gateway.call("gateway.job.cancel", id=question.id)).question.text
    await asyncio.sleep(1.5)
    (sshd.home / "go").touch()
    assert (await upgrading)["stdout"].startswith("begun")


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="only Linux shows what a script runs")
async def test_a_limit_waits_for_a_package_manager_that_a_script_runs(make_gateway, sshd, apt):
    (sshd.home / "script").write_text("apt-get upgrade; sleep 60")
    gateway = make_gateway(BOX)
    job, pid = await start(gateway, "sh script", timeout=1000), await pid_in(sshd.home)
    await asyncio.sleep(2.5)
    assert runs(pid)
    (sshd.home / "go").touch()
    result = (await ended(gateway, job))["result"]
    assert result["error"]["kind"] == "timeout" and result["stderr"].startswith("oops")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sudo -n DEBIAN_FRONTEND=noninteractive /usr/bin/apt-get -y upgrade", True),
        ("cd /tmp && dpkg -i x.deb", True),
        ("bash -c 'dnf upgrade'", True),
        ("if true; then\n  pacman -Syu\nfi", True),
        ("timeout 1h sudo -u root apt-get upgrade", True),
        ("cat list | xargs -r apt-get install", True),
        ("tail -f syslog | grep -E 'error|dpkg'", False),
        ("echo 'done; apt is next'", False),
        ("sudo grep apt /var/log/syslog", False),
        ("tail -f /var/log/apt/history.log", False),
        ("apt-cache policy", False),
        ("echo; " + "a=" * 20_000 + ";-" * 20_000, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_package_manager_is_known_where_it_is_the_program(script, expected):
    assert CallerCommand(["sh", "-c", script], script=script).manages_packages == expected


async def test_odd_words_stay_words_and_a_missing_program_fails_at_once(make_gateway, sshd):
    gateway = make_gateway(BOX)
    job = (await gateway.ok(EXEC, command="""printf '%s|' '$(touch x)' 'a b' "'" '' '*'""", detach=True))["job"]
    assert (await ended(gateway, job))["result"]["stdout"] == "$(touch x)|a b|'||*|"
    await gateway.fails(EXEC, "missing_program", command="no-such-program", detach=True)
    await gateway.fails(EXEC, "not_found", command="true", target="box:/no/such/folder", detach=True)
    assert folders(sshd.home) == []


async def test_a_run_waits_for_its_detached_step(gateway, home):
    run = asyncio.create_task(gateway.ok("gateway.run", steps=[shell(WAITS, detach=True), shell("touch after")]))
    await pid_in(home)
    assert not (home / "after").exists()
    (home / "go").touch()
    assert (await run)["outcome"] == "done" and (home / "after").exists()


async def test_a_detached_step_outlives_its_interrupted_run_and_is_collected(make_gateway, home):
    gateway, steps = make_gateway(), [shell(f"{WAITS}; exit 7", detach=True), shell("touch after")]
    run = asyncio.create_task(gateway.approved("gateway.run", steps=steps))
    await pid_in(home)
    await gateway.gateway.aclose()
    assert "its command runs on" in (await run).error.message
    later = make_gateway()
    [finding] = await findings(later)
    job = finding["next"]["arguments"]["id"]
    assert "still runs" in (await later.call("gateway.job.get", id=job)).text
    assert "stop on local" in await later.text("gateway.job.cancel", id=job, dry_run=True)
    (home / "go").touch()
    while "exited with code 7" not in (await later.call("gateway.job.get", id=job)).markdown:
        await asyncio.sleep(0.1)
    assert folders(home) == [] and not (home / "after").exists()


async def test_one_that_ended_long_ago_does_not_answer_a_new_call(make_gateway, home):
    gateway = make_gateway()
    first = await start(gateway, WAITS)
    pid = await pid_in(home)
    await gateway.gateway.aclose()
    (home / "go").touch()
    [folder] = folders(home)
    await until(lambda: (folder / "exit").exists() and not runs(pid))
    for file in folder.iterdir():
        os.utime(file, (time.time() - 700,) * 2)
    later = make_gateway()
    later.gateway.state.database.change("UPDATE run SET started = started - 800")
    assert (await later.call(EXEC, command=WAITS, shell=True, detach=True)).question
    assert (await later.ok("gateway.job.get", id=first))["state"] == "done"


async def test_one_whose_host_is_gone_can_be_given_up(make_gateway, sshd):
    job = await start(make_gateway(BOX), "sleep 3")
    without_box = make_gateway()
    assert "may run on" in (await without_box.call("gateway.job.cancel", id=job)).question.text
    assert (await without_box.ok("gateway.job.cancel", id=job))["state"] == "interrupted"
    assert await findings(without_box) == []


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ({}, "30 s"),
        ({"timeout": 300_000}, "5 min"),
        ({"detach": True}, "30 min"),
        ({"detach": True, "timeout": 9000}, "9 s"),
    ],
)
async def test_a_question_about_a_command_states_its_time_limit(gateway, arguments, limit):
    assert f"time limit {limit})" in (await gateway.call(EXEC, command="true", **arguments)).question.text


async def test_so_does_one_about_validate_or_a_tool(gateway):
    edit = await gateway.call("scout.write", target="local:~/new", content="x", validate="true")
    tool = await gateway.call("uv.tool.run", command="ruff", timeout=5000)
    assert "time limit 30 min" in edit.question.text and "time limit 5 s" in tool.question.text


@pytest.mark.parametrize("where", ["local", "box"])
@pytest.mark.parametrize(
    "script",
    [
        "sleep 47 & echo $! >pid",
        "setsid sleep 47 & echo $! >pid; sleep 47",
        "sh -c 'trap \"\" TERM; echo $$ >pid; sleep 47'",
    ],
)
async def test_a_time_out_never_says_stopped_while_a_child_runs(make_gateway, sshd, home, where, script):
    reply = await make_gateway(BOX).approved(EXEC, host=where, command=script, shell=True, timeout=1000)
    pid = await pid_in(home if where == "local" else sshd.home)
    still_runs = runs(pid)
    if still_runs:
        os.kill(pid, signal.SIGKILL)
    assert reply.error.kind == "timeout" and ("was stopped" in reply.error.message) != still_runs, reply.text


@pytest.mark.parametrize("sudo", [False, True])
async def test_on_a_real_host(make_gateway, lab, sudo):
    """Its sshd reports an exit while the output is still open, and `sudo` makes the command root's."""
    gateway = make_gateway(lab.config({"name": lab.one, "sudo": True}))

    def count(seconds):
        return lab.sh(lab.one, f"grep -las 'sleep.{seconds}.$' /proc/[0-9]*/cmdline", check=False).count("\n")

    reply = await gateway.approved(EXEC, command="sleep 7.1 & echo started", shell=True, timeout=1000, sudo=sudo)
    assert ("was stopped" in reply.error.message) != bool(count("7.1")), reply.text

    job = await start(gateway, "id -u; sleep 47.2 & sleep 47.2", sudo=sudo)
    lab.control("cut", lab.one)
    await gateway.gateway.aclose()
    later = make_gateway(lab.config({"name": lab.one, "sudo": True}))
    assert ((await later.ok("gateway.job.get", id=job, wait_seconds=2))["output"] == "0\n") == sudo
    assert count("47.2") >= 2
    assert (await later.ok("gateway.job.cancel", id=job))["state"] == "cancelled" and not count("47.2")
