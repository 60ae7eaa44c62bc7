"""host.upgrade, with real apt and dnf5 and a repository on the lab host's own disk."""

import asyncio
import subprocess
from contextlib import asynccontextmanager

import pytest

from opsgate_homelab.system.upgrades import dnf
from opsgate_homelab.system.upgrades.transaction import Installed, PackageChange, Transaction
from tests.runs.calls import ended
from tests.support.client import OPSGATE, write_config

FOLDER = "/srv/upgrade-test"

# `deb NAME VERSION [CONTROL LINE [POSTINST]]` adds a package, with one config file, to the repository.
DEB = rf"""set -e; mkdir -p {FOLDER}; cd {FOLDER}
deb() {{
  rm -rf build; mkdir -p build/DEBIAN build/etc
  printf '%s\n' "Package: $1" "Version: $2" 'Architecture: all' 'Maintainer: -' 'Description: -' ${{3:+"$3"}} \
    >build/DEBIAN/control
  echo "version $2" >build/etc/$1.conf; echo /etc/$1.conf >build/DEBIAN/conffiles
  printf '#!/bin/sh\n%s\n' "$4" >build/DEBIAN/postinst; chmod +x build/DEBIAN/postinst
  file=$1_$2.deb; dpkg-deb -Znone --build build $file >/dev/null
  sum=$(sha256sum <$file | cut -c1-64)
  printf '%s\n' "$(cat build/DEBIAN/control)" "Filename: ./$file" "Size: $(wc -c <$file)" "SHA256: $sum" '' >>Packages
}}
"""
USE_REPOSITORY = f"""mv /etc/apt/sources.list /etc/apt/sources.list.away
echo 'deb [trusted=yes] copy:{FOLDER} ./' >/etc/apt/sources.list
deb demo 1; dpkg -i demo_1.deb; apt-get update"""
CLEAR = f"""dpkg --purge --force-all demo demo-old demo-new demo-held dropbear
mv /etc/apt/sources.list.away /etc/apt/sources.list
rm -rf {FOLDER} /var/lib/apt/lists/*upgrade-test* /etc/demo* /run/reboot-required /etc/apt/apt.conf.d/demo
apt-get clean"""
APT_STATE = "find /var/lib/apt /var/cache/apt /var/lib/dpkg /var/log/apt /var/tmp -type f -exec cksum {} + | sort"

RPM = rf"""set -e; mkdir -p {FOLDER}; cd {FOLDER}
build() {{
  printf '%s\n' Name:$1 Version:$2 Release:1 Summary:- License:MIT BuildArch:noarch $3 %description %install \
    "mkdir -p %{{buildroot}}/etc; echo version $2 >%{{buildroot}}/etc/$1.conf" %files "%config /etc/$1.conf" >spec
  rpmbuild --quiet -bb -D '_topdir {FOLDER}/build' -D '_rpmdir {FOLDER}/repo' spec
}}
"""


@pytest.fixture
def publish(lab):
    """`publish(script, host)` runs a script that has `deb`. The first gives the host the repository and demo 1."""
    used = []

    def run(script, host=lab.one):
        if host not in used:
            used.append(host)
            script = f"{USE_REPOSITORY}\n{script}"
        lab.sh(host, DEB + script)

    yield run
    for host in used:
        lab.wait_until_ready(host)
        lab.sh(host, CLEAR)


@pytest.fixture
def both(lab, make_gateway):
    return make_gateway(lab.config(*({"name": name, "sudo": True} for name in lab.names)))


def status(lab, host=None):
    return lab.sh(host or lab.one, "dpkg-query -Wf '${Version} ${db:Status-Status}' demo")


async def test_the_plan_has_todays_packages_and_changes_nothing_and_the_upgrade_follows_it(lab, admin, publish):
    publish(
        """deb demo-old 1; deb demo-held 1; deb dropbear 1; dpkg -i demo-*_1.deb dropbear_1.deb; apt-mark hold demo-held
        echo mine >/etc/demo.conf
        echo 'APT::Update::Post-Invoke {"touch /var/lib/apt/demo-hook";};' >/etc/apt/apt.conf.d/demo
        deb demo 2 'Depends: demo-new'; deb demo-new 1 'Conflicts: demo-old
Replaces: demo-old'; deb demo-held 2; deb dropbear 2"""
    )
    before = lab.sh(lab.one, APT_STATE)
    plan = await admin.ok("flux.host.upgrade", dry_run=True)
    assert plan["effects"] == [
        "upgrade 2 packages: demo 1 → 2, dropbear 1 → 2",
        "install 1 package: demo-new 1",
        "remove 1 package: demo-old 1",
    ]
    assert plan["held"] == ["demo-held"] and plan["warnings"][0].startswith("sshd will restart")
    assert lab.sh(lab.one, APT_STATE) == before
    done = await admin.ok("flux.host.upgrade")
    assert (done["kept_config_files"], done["reboot_needed"]) == (["/etc/demo.conf"], False)
    assert status(lab) == "2 installed" and lab.sh(lab.one, "cat /etc/demo.conf; rm /var/lib/apt/demo-hook") == "mine\n"
    assert (await admin.call("flux.host.upgrade", reboot=True)).data["outcome"] == "unchanged"


async def test_an_approval_does_not_cover_a_later_release(lab, admin, publish):
    publish("deb demo 2")
    question = (await admin.call("flux.host.upgrade")).question
    assert "no time limit" in question.text
    admin.gateway.approve(question.id)
    publish("deb demo 3")
    assert "demo 1 → 3" in (await admin.call("flux.host.upgrade")).question.text and status(lab) == "1 installed"


async def test_a_release_that_appears_after_the_last_plan_is_not_installed(lab, admin, publish):
    # Only the host's own `apt-get update` runs this hook, and a plan's does not.
    publish(
        f"""deb demo 2; cp Packages planned; deb demo 3; mv Packages later; mv planned Packages
        echo 'APT::Update::Pre-Invoke {{"cp {FOLDER}/later {FOLDER}/Packages";}};' >/etc/apt/apt.conf.d/demo"""
    )
    error = (await admin.fails("flux.host.upgrade", "failed"))["error"]
    assert "would also upgrade demo 1 → 3" in error["message"] and status(lab) == "1 installed"


async def test_the_plan_warns_of_dockers_restart(admin, publish):
    publish("deb docker.io 99:1")
    assert (await admin.ok("flux.host.upgrade", dry_run=True))["warnings"][0].startswith("Docker may restart")


async def test_what_apt_cannot_work_out_fails_before_anyone_is_asked(admin, publish):
    publish("echo nonsense >/etc/apt/sources.list")
    reply = await admin.call("flux.host.upgrade")
    assert reply.error.kind == "failed" and "Malformed line 1" in reply.data["stdout"]


async def test_a_list_that_cannot_be_fetched_is_never_passed_over(admin, publish):
    publish("rm Packages")
    answer = await admin.ok("flux.host.upgrade")
    assert answer["outcome"] == "unchanged" and "more may be pending" in answer["warnings"][0]


async def test_one_approval_upgrades_hosts_and_reboots_those_that_need_it(lab, both, publish):
    publish("deb demo 2 '' 'touch /run/reboot-required'")
    publish("deb demo 2", lab.two)
    boots = [lab.boot_id(name) for name in lab.names]
    answer = await both.ok("flux.host.upgrade", host=",".join(lab.names), reboot=True)
    assert [(row["outcome"], row["rebooted"], row["not_running"]) for row in answer["items"]] == [
        ("done", True, []),
        ("done", False, []),
    ]
    assert [lab.boot_id(name) == old for name, old in zip(lab.names, boots, strict=True)] == [False, True]
    assert [status(lab, name) for name in lab.names] == ["2 installed"] * 2


async def test_a_failure_stops_the_rest_and_what_it_left_half_configured_is_seen_and_mended(lab, both, publish):
    publish(f"deb demo 2 '' 'ls {FOLDER}/mended'")
    publish("deb demo 2", lab.two)
    answer = await both.fails("flux.host.upgrade", "failed", host=",".join(lab.names))
    assert [row["outcome"] for row in answer["items"]] == ["failed", "skipped"]
    assert "mended': No such file" in answer["items"][0]["output"]
    assert [status(lab, name) for name in lab.names] == ["2 half-configured", "1 installed"]

    [host] = (await both.ok("flux.host.updates", host=lab.one))["hosts"]
    assert (host["pending"], host["half_configured"]) == (1, ["demo"])
    assert "No updates" not in await both.text("flux.host.updates", host=lab.one)
    publish("touch mended")
    done = await both.ok("flux.host.upgrade", host=lab.one)
    assert done["effects"] == ["finish installing what is half-configured: demo"] and status(lab) == "2 installed"


async def test_an_interrupted_dpkg_is_mended(lab, admin, publish):
    publish(f"deb demo 2 '' '[ -e {FOLDER}/mended ] || kill -KILL $PPID'; dpkg -i demo_2.deb || touch mended")
    assert "Half-configured: demo" in await admin.text("flux.host.updates")
    await admin.ok("flux.host.upgrade")
    assert status(lab) == "2 installed"


@asynccontextmanager
async def held_up_upgrade(lab, gateway, publish, seconds=0):
    """An upgrade whose install script waits until the block ends, and then takes `seconds` more."""
    publish(f"deb demo 2 '' 'cd {FOLDER}; touch began; until [ -e go-on ]; do sleep 0.1; done; sleep {seconds}'")
    call = asyncio.create_task(gateway.ok("flux.host.upgrade"))
    try:
        while not call.done() and not await asyncio.to_thread(lab.sh, lab.one, f"ls {FOLDER}/began", check=False):
            await asyncio.sleep(0.1)
        yield
    finally:
        lab.sh(lab.one, f"touch {FOLDER}/go-on")
        done = await call
    assert done["outcome"] == "done"


@pytest.mark.parametrize("seconds", [1, pytest.param(35, marks=pytest.mark.long)])
async def test_the_upgrade_finishes_though_the_link_is_cut(lab, admin, publish, seconds):
    async with held_up_upgrade(lab, admin, publish, seconds):
        lab.control("cut", lab.one)
    assert status(lab) == "2 installed"


async def test_without_its_gateway_it_finishes_and_says_that_the_rest_was_not_done(lab, admin, publish, home):
    publish(f"deb demo 2 '' 'cd {FOLDER}; touch began; until [ -e go-on ]; do sleep 0.1; done'")
    config = write_config(home, lab.config({"name": lab.one, "sudo": True}))
    argv = [OPSGATE, "call", "flux", "host", "upgrade", "--yes", "--config", config]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as gateway:
        try:
            await asyncio.to_thread(
                lab.sh, lab.one, f"timeout 60 sh -c 'until [ -e {FOLDER}/began ]; do sleep 0.1; done'"
            )
        finally:
            gateway.kill()
            lab.sh(lab.one, f"touch {FOLDER}/go-on")
    [job] = (await admin.ok("gateway.job.list"))["items"]
    run = await ended(admin, job["id"])
    assert run["state"] == "interrupted" and "was not done" in run["result"]["error"]["message"]
    assert status(lab) == "2 installed"


async def test_only_a_person_can_cancel_an_upgrade(lab, admin, publish):
    async with held_up_upgrade(lab, admin, publish):
        [job] = (await admin.ok("gateway.job.list"))["items"]
        reply = await asyncio.wait_for(admin.call("gateway.job.cancel", id=job["id"]), 60)
        assert "(destroy" in reply.question.text
    assert status(lab) == "2 installed"


async def test_rules_on_rebooting_bind_an_upgrade_that_may_reboot(lab, make_gateway, publish):
    publish("deb demo 2")
    policy = {"rules": [{"match": "flux.host.reboot", "do": "deny"}]}
    gateway = make_gateway(lab.config({"name": lab.one, "sudo": True}, policy=policy))
    await gateway.fails("flux.host.upgrade", "denied", reboot=True, dry_run=True)
    assert (await gateway.ok("flux.host.upgrade", dry_run=True))["outcome"] == "planned"


async def test_a_host_that_holds_the_gateway_is_upgraded_and_not_rebooted(lab, admin, publish, holds_gateway):
    publish("deb demo 2; touch /run/reboot-required")
    plan = await admin.ok("flux.host.upgrade", reboot=True, dry_run=True)
    assert plan["effects"] == ["upgrade 1 package: demo 1 → 2"] and "will not be rebooted" in plan["warnings"][0]


@pytest.mark.parametrize("action", ["upgrade", "reboot", "firewall"])
async def test_without_sudo_the_answer_says_how_to_add_it(guest, action):
    assert "`sudo: true`" in (await guest.fails(f"flux.host.{action}", "denied", dry_run=True))["error"]["hint"]


@pytest.mark.parametrize("lab_kind", ["new"], indirect=True)
async def test_dnf5(lab, admin):
    state = "find /var/cache/libdnf5 /var/log/dnf* /var/tmp -type f -exec cksum {} + | sort"
    try:
        lab.sh(
            lab.one,
            f"""{RPM} build demo 1; build demo-old 1; build demo-held 1; rpm -i repo/noarch/*; createrepo_c -q repo
            mkdir /etc/yum.repos.d; printf '[own]\\nbaseurl=file://{FOLDER}/repo\\ngpgcheck=0' >/etc/yum.repos.d/a.repo
            dnf5 makecache; echo mine >/etc/demo.conf
            build demo 2 Epoch:3; build demo-new 1 Obsoletes:demo-old; build demo-held 2 Requires:absent
            createrepo_c -q repo
            mv /usr/bin/apt-get /usr/bin/apt-get.away""",
        )
        before = lab.sh(lab.one, state)
        plan = await admin.ok("flux.host.upgrade", dry_run=True)
        assert plan["effects"] == [
            "upgrade 1 package: demo 1-1 → 3:2-1",
            "install 1 package: demo-new 1-1",
            "remove 1 package: demo-old 1-1",
        ]
        assert plan["held"] == ["demo-held"] and lab.sh(lab.one, state) == before
        assert (await admin.ok("flux.host.upgrade"))["kept_config_files"] == ["/etc/demo.conf"]
        assert lab.sh(lab.one, "cat /etc/demo.conf /etc/demo.conf.rpmnew") == "mine\nversion 2\n"
        assert (await admin.call("flux.host.upgrade")).data["outcome"] == "unchanged"
    finally:
        lab.sh(
            lab.one,
            f"""mv /usr/bin/apt-get.away /usr/bin/apt-get; rpm -qa 'demo*' | xargs -r rpm -e
            rm -rf {FOLDER} /etc/yum.repos.d /var/cache/libdnf5 /var/lib/dnf/plugins /etc/demo*""",
        )


def test_the_table_of_dnf4():
    table = """\
Last metadata expiration check: 0:00:01 ago on Mon Jan  5 10:00:00 2026.
Dependencies resolved.
================================================================================
 Package              Arch      Version                  Repository        Size
================================================================================
Installing:
 kernel               x86_64    5.14.0-503.el9           baseos           2.0 M
 grub2-tools-efi      x86_64    1:2.06-92.el9            baseos           540 k
     replacing  grub2-old.x86_64 1:2.06-80.el9
Upgrading:
 python3-a-name-too-long-for-its-column
                      noarch    1.2-1.el9                appstream         45 k
Removing:
 kernel               x86_64    5.14.0-362.el9           @baseos            0  
Skipping packages with conflicts:
(add '--best --allowerasing' to command line to force their upgrade):
 podman               x86_64    4:5.2.2-9.el9            appstream         16 M

Transaction Summary
"""  # noqa: W291
    found = dnf.parse_rehearsal(table, [Installed("python3-a-name-too-long-for-its-column", "1.1-1.el9")])
    assert [f"{change.verb} {change}" for change in found.changes] == [
        "install grub2-tools-efi 1:2.06-92.el9",
        "install kernel 5.14.0-503.el9",
        "remove grub2-old 1:2.06-80.el9",
        "remove kernel 5.14.0-362.el9",
        "upgrade python3-a-name-too-long-for-its-column 1.1-1.el9 → 1.2-1.el9",
    ]
    assert found.held == ["podman"]
    assert dnf.parse_rehearsal("Error: Failed to download metadata for repo 'baseos'", []) is None


def test_an_upgrade_is_compared_with_its_plan():
    planned = Transaction([PackageChange("upgrade", "a", "1", "2"), PackageChange("remove", "b", "1")], held=[])
    before = {Installed(name, "1") for name in "abc"}
    assert planned.differences(before, {Installed("a", "2"), Installed("c", "1")}) == []
    assert planned.differences(before, {Installed(name, "1") for name in "abd"}) == [
        "a 2 is not installed.",
        "b 1 is still installed.",
        "d 1 was installed too.",
        "c 1 is gone.",
    ]
