"""`scout changes`."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.homelab.compose.stacks import service
from tests.homelab.system.test_package_managers import FOLDER, RELEASE_FOR_PACMAN, RELEASE_RPM


def next_second():
    """A `since` that nothing done so far falls in."""
    time.sleep(1.05 - time.time() % 1)
    return datetime.now(UTC).replace(microsecond=0).isoformat()


def rows(answer, kind):
    return {row["subject"]: row["what"] for row in answer["items"] if row["kind"] == kind}


async def test_a_day_in_the_life_of_a_host(lab, docker, project, unit, make_gateway, round_trips):
    web = service(network_mode="none", volumes=["./data:/data"])
    shop = project("shop")
    shop.sh("mkdir data old; touch old/notes unchanged")
    shop.define({"web": web}).up()
    stopped, removed = (docker.run(word, "--network none") for word in ("stopped", "removed"))
    unit("chg-app", "ExecStart=/bin/sleep 999")
    unit("chg-job", "Type=oneshot\nExecStart=/bin/false")
    lab.sh(lab.one, "systemctl start chg-app")
    gateway = make_gateway(lab.config(lab.one))
    since = next_second()

    shop.define({"web": web | {"environment": {"WORD": "never-shown"}}}).up()
    shop.sh("rm old/notes; touch app.log data/blob data/app.db data/config.yaml 'odd\n9 9 81a4 '; chmod 600 unchanged")
    lab.sh(
        lab.one, f"systemctl restart chg-app; systemctl start chg-job; docker stop {stopped}; docker rm -f {removed}"
    )
    image = docker.build("image")
    docker(f"rmi {image} && docker pull {image}")
    written = await gateway.ok("scout.write", target=f"{lab.one}:{shop.folder}/.env", content="A=never-shown\n")
    answer = await gateway.ok("scout.changes", since=since)

    files = {path.removeprefix(f"{shop.folder}/"): what for path, what in rows(answer, "file").items()}
    assert files.keys() == {"compose.yaml", ".env", "data/config.yaml", "old", "unchanged"}
    assert files["compose.yaml"] == "written" and "removed" in files["old"] and "mode" in files["unchanged"]
    containers = rows(answer, "container")
    assert containers[f"{shop.name}-web-1"].startswith("recreated from localhost:5000/busybox:1")
    assert (containers[stopped], containers[removed]) == ("stopped with exit code 143", "removed")
    assert rows(answer, "image")[image].startswith("pulled as ")
    units = {name: what for name, what in rows(answer, "unit").items() if name.startswith(("chg-", "lab-sshd"))}
    assert units == {"chg-app.service": "restarted", "chg-job.service": "failed"}
    assert f"undo {written['undo']}" in rows(answer, "opsgate")["scout.write"]
    times = [row["at"] for row in answer["items"]]
    assert times == sorted(times, reverse=True) and "never-shown" not in str(answer)
    with round_trips.counting():
        everything = await gateway.ok("scout.changes", since="3650d", kinds=["reboot"])
    assert round_trips.count <= 4 and {row["kind"] for row in everything["items"]} == {"reboot"}
    # Other tests reboot this host. The oldest of the earlier boots may have lost its start, so it is a gap and no row.
    *earlier, _ = json.loads(lab.sh(lab.one, "journalctl --list-boots -o json"))
    assert sum(row["count"] for row in everything["items"]) == len(earlier[1:]) + 1
    assert "earlier reboots" in {gap["what"] for gap in everything["not_seen"]}


UPGRADE = r"""set -e; cd /tmp/chg
for n in 1 2 3 4 5; do
  mkdir -p $n/DEBIAN $n/etc/chg-$n; for file in $(seq 40); do echo $version >$n/etc/chg-$n/$file.conf; done
  printf 'Package: chg-%s\nVersion: %s\nArchitecture: all\n' $n $version >$n/DEBIAN/control
  dpkg-deb -Znone -b $n $n.deb
done
TZ=Asia/Tokyo dpkg --force-unsafe-io -i *.deb"""


async def test_an_upgrade_and_its_files_are_one_row_on_a_host_in_another_time_zone(lab, guest):
    kept = "cp -a /etc/localtime /var/log/dpkg.log /tmp/chg"
    lab.sh(lab.one, f"mkdir /tmp/chg; {kept}; ln -sf /usr/share/zoneinfo/Asia/Tokyo /etc/localtime")
    try:
        assert lab.sh(lab.one, f"version=1; {{ {UPGRADE}; }} >/dev/null; date +%z") == "+0900\n"
        since = next_second()
        lab.sh(lab.one, f"version=2; {UPGRADE}")
        next_second()
        lab.sh(lab.one, "echo mine >/etc/chg-1/7.conf")
        answer = await guest.ok("scout.changes", since=since)
    finally:
        restore = (
            "rm /var/log/dpkg.log; cp -a /tmp/chg/dpkg.log /var/log; cp -a --remove-destination /tmp/chg/localtime /etc"
        )
        lab.sh(lab.one, f"dpkg -P chg-1 chg-2 chg-3 chg-4 chg-5; {restore}; rm -rf /tmp/chg /etc/chg-*")
    edit, upgrade = answer["items"]
    assert (edit["subject"], upgrade["what"]) == ("/etc/chg-1/7.conf", "upgraded 5, with 199 files under /etc")
    assert {"units", "containers and images"} <= {gap["what"] for gap in answer["not_seen"]}


@pytest.mark.parametrize("lab_kind", ["new"], indirect=True)
async def test_rpm_and_pacman(lab, admin):
    since, install = next_second(), "pacman -U --noconfirm --dbonly demo.pkg.tar.gz"
    try:
        lab.sh(lab.one, f"set -e; mkdir {FOLDER}; version=1; {RELEASE_FOR_PACMAN}; {install}")
        lab.sh(lab.one, f"set -e; version=2; {RELEASE_FOR_PACMAN}; {install}")
        assert rows(await admin.ok("scout.changes", since=since), "package") == {"": "upgraded demo 1-1 -> 2-1"}
        lab.sh(lab.one, f"set -e; rm /var/log/pacman.log; version=3; {RELEASE_RPM}; rpm -i repo/noarch/*")
        answer = await admin.ok("scout.changes", since=since)
    finally:
        lab.sh(lab.one, f"rpm -e demo; rm -rf {FOLDER} /var/lib/pacman/* /var/log/pacman.log")
    assert rows(answer, "package") == {"": "installed or upgraded demo 3-1"}
    assert "removed packages" in {gap["what"] for gap in answer["not_seen"]}


async def test_busybox_is_enough(lab, busybox):
    since = next_second()
    lab.sh(lab.one, "touch /etc/chg.conf")
    try:
        assert rows(await busybox.ok("scout.changes", since=since), "file") == {"/etc/chg.conf": "written"}
    finally:
        lab.sh(lab.one, "rm /etc/chg.conf")


@pytest.fixture
def stacks(home, make_gateway, program):
    """A gateway whose host may be read only in ~/stacks, which `compose_paths` reaches through a link."""
    (home / "stacks").mkdir()
    (home / "link").symlink_to("stacks")
    readable = [home / "stacks"]
    host = {"name": "box", "address": "local", "docker": False, "roots": readable, "read_roots": readable}
    rule = {"match": "scout.*", "path": f"{home}/stacks/private", "do": "deny"}
    return make_gateway({"hosts": [host | {"compose_paths": ["~/link", "~/typo"]}], "policy": {"rules": [rule]}})


async def test_roots_and_rules_hide_names_and_floods_fold(stacks, home):
    for path in ("app/compose.yaml", "app/tls.key", "private/plans.txt", *(f"site/pages/{n}.md" for n in range(300))):
        (home / "stacks" / path).parent.mkdir(parents=True, exist_ok=True)
        (home / "stacks" / path).touch()
    answer = await stacks.ok("scout.changes")
    assert rows(answer, "file") == {
        f"{home}/stacks/app/compose.yaml": "written",
        f"{home}/stacks/site/pages": "300 entries changed",
    }
    text = await stacks.text("scout.changes", kinds=["file"])
    assert "private" not in text and "tls.key" not in text and len(text) < 2000
    for gap in ("files in /etc (outside the read_roots)", "some changed files (protected", "typo (missing"):
        assert gap in text


async def test_a_pull_that_rewrites_many_stacks_is_one_row(stacks, home):
    for number in range(12):
        (home / f"stacks/app{number}").mkdir()
        (home / f"stacks/app{number}/compose.yaml").touch()
    [row] = (await stacks.ok("scout.changes", kinds=["file"]))["items"]
    assert (row["subject"], row["count"], len(row["names"])) == (f"{home}/stacks", 12, 6)


async def test_reboots_take_in_what_started_with_them(stacks, program):
    def at(days_ago):
        return f"Mon {datetime.fromtimestamp(booted - days_ago * 86400, UTC):%Y-%m-%d %H:%M:%S} UTC"

    def entry(seconds, unit, message):
        return (
            f'{{"__REALTIME_TIMESTAMP": "{int((booted + seconds) * 1e6)}", "UNIT": "{unit}", "MESSAGE": "{message}"}}'
        )

    booted = int(time.time()) - 3600
    program("sed", f"[ $1 = -n ] && echo btime {booted}")
    boots = f"-2 {'a' * 32} {at(9)}—{at(2.5)}\n-1 {'b' * 32} {at(2)} {at(0.25)}\n 0 {'c' * 32} {at(0)} {at(0)}"
    entries = [entry(9, "db.service", "db.service: Failed with result"), entry(5, "web.service", "Started Web")]
    entries.append(entry(-6 * 3600 - 5, "web.service", "Stopped Web"))
    journal = "\n".join(entries)
    program("journalctl", f"case $* in *list-boots*) echo '{boots}';; *json*) echo '{journal}';; esac")
    answer = await stacks.ok("scout.changes", since="5d", kinds=["reboot", "unit"])
    assert [row["what"] for row in answer["items"]] == [
        "failed",
        "booted, 6 h after its last log entry; containers and units that came up with it: 1",
        "booted, 12 h after its last log entry",
    ]


async def test_a_time_to_come_is_refused_and_a_host_that_is_down_is_named(make_gateway, closed_port):
    gone = {"address": "127.0.0.1", "port": closed_port}
    gateway = make_gateway({"hosts": [{"name": "gone", **gone}, {"name": "nap", "sleeps": True, **gone}]})
    assert "future" in (await gateway.fails("scout.changes", "invalid_input", since="2999-01-01"))["error"]["message"]
    answer = await gateway.ok("scout.changes")
    assert [error["host"] for error in answer["errors"]] == ["gone"] and answer["not_seen"][0]["hosts"] == ["nap"]
