from datetime import UTC, datetime, timedelta, timezone
from uuid import uuid4

import pytest

from tests.homelab.logs.test_host_logs import messages
from tests.support.lab import IMAGE


@pytest.fixture
def fleet(lab, make_gateway):
    return make_gateway(lab.config())


@pytest.fixture
def guest(lab, make_gateway):
    return make_gateway(lab.config({"name": lab.one, "user": "guest"}))


@pytest.fixture
def tag():
    """A name that no other test logs under, without digits."""
    return "t" + uuid4().hex[:8].translate(str.maketrans("0123456789", "ghijklmnop"))


def log(lab, host, tag, text, options=""):
    lab.sh(host, f"logger --size 20000 -t {tag} {options}; sleep 0.2; journalctl --sync", stdin=text)


async def test_coloured_and_long_lines_come_back_as_text(lab, fleet, tag):
    log(lab, lab.one, tag, f"\x1b[31m{tag} red\x1b[0m alert\n{'x' * 5000}\n")
    assert messages(await fleet.ok("scout.logs.journal", host=lab.one, grep=tag)) == [f"{tag} red alert", "x" * 5000]
    assert len(messages(await fleet.ok("scout.logs.journal", host=lab.one, grep=f"{tag} red alert"))) == 1
    log(lab, lab.one, tag, "y" * 12_000)
    assert "line is cut" in await fleet.text("scout.logs.journal", host=lab.one, grep=tag, lines=1)


async def test_every_filter_applies_before_the_last_lines_are_taken(lab, fleet, tag):
    start = datetime.now(UTC).isoformat()
    log(lab, lab.one, tag, f'{tag} "é" TOKEN=abc\n', "-p err")
    middle = datetime.now(timezone(timedelta(hours=-7))).isoformat()
    log(lab, lab.one, tag, "".join(f"line {n}\n" for n in range(200)))

    async def read(**more):
        return messages(await fleet.ok("scout.logs.journal", host=lab.one, lines=2, **more))

    first = [f'{tag} "é" TOKEN=[masked]']
    assert await read(grep=tag) == await read(grep=tag, since=start) == ["line 198", "line 199"]
    assert await read(grep=f'{tag} "é"') == await read(grep=tag, until=middle) == first
    assert await read(priority="err", since=start, until=middle) == first
    assert await read(grep="TOKEN=a") == await read(grep=f"{tag} ", since=middle) == []
    assert "line 0" not in await read(since=middle)


async def test_unit_since_and_until_never_reach_a_shell(lab, fleet, tag):
    attack = f"x; touch /tmp/{tag}"
    await fleet.fails("scout.logs.journal", "not_found", host=lab.one, unit=attack)
    for name in ("since", "until"):
        await fleet.fails("scout.logs.journal", "invalid_input", host=lab.one, **{name: attack})
    await fleet.fails("scout.logs.journal", "invalid_input", host=lab.one, unit="--vacuum-size=1")
    assert messages(await fleet.ok("scout.logs.journal", host=lab.one, grep=f"$(touch /tmp/{tag})")) == []
    assert lab.sh(lab.one, f"ls /tmp/{tag} || true") == ""


async def test_a_unit_is_read_by_name_or_glob_and_a_slip_is_named(lab, fleet, tag):
    lab.sh(lab.one, f"systemd-run --wait --unit={tag} sh -c 'echo hello; sleep 0.3'; journalctl --sync")
    for unit in (tag, f"{tag[:-1]}*"):
        rows = (await fleet.ok("scout.logs.journal", host=lab.one, unit=unit))["items"]
        assert "hello" in [row["message"] for row in rows] and {row["unit"] for row in rows} == {f"{tag}.service"}
    assert messages(await fleet.ok("scout.logs.journal", host=lab.one, unit=f"{tag}-none*")) == []
    assert (
        "docker" in (await fleet.fails("scout.logs.journal", "not_found", host=lab.one, unit="dokcer"))["error"]["hint"]
    )


async def test_syslog_and_auth_come_from_the_journal_without_their_files(lab, fleet, tag):
    log(lab, lab.one, tag, "login\n", "-p authpriv.info")
    log(lab, lab.two, tag, "other\n", "-p daemon.info")
    assert messages(await fleet.ok("scout.logs.auth", grep=tag)) == ["login"]
    lines = (await fleet.text("scout.logs.syslog", grep=tag)).splitlines()
    assert [line.split(" ", 1)[1] for line in lines] == [f"{lab.one} {tag}: login", f"{lab.two} {tag}: other"]


async def test_a_log_file_that_the_user_may_not_read_needs_sudo(lab, make_gateway, guest):
    lab.sh(lab.one, "umask 077; echo '2026-01-01T00:00:00+00:00 nas sshd[1]: from the file' >/var/log/auth.log")
    try:
        assert "auth.log" in (await guest.fails("scout.logs.auth", "denied"))["error"]["message"]
        with_sudo = make_gateway(lab.config({"name": lab.one, "sudo": True}))
        assert messages(await with_sudo.ok("scout.logs.auth")) == ["from the file"]
    finally:
        lab.sh(lab.one, "rm /var/log/auth.log")


@pytest.mark.parametrize("name", ["journal", "syslog", "auth", "timeline"])
async def test_a_user_without_rights_gets_the_reason(guest, name):
    assert "systemd-journal" in str(await guest.fails(f"scout.logs.{name}", "denied"))


async def test_dmesg_has_typed_rows(lab, fleet):
    [row] = (await fleet.ok("scout.logs.dmesg", host=lab.one, grep="Linux version", lines=1))["items"]
    assert (row["message"], row["priority"]) == ("Linux version 6.12.0 (lab)", "info")
    assert datetime.fromisoformat(row["timestamp"]) < datetime.now(UTC)


@pytest.mark.both_kinds
async def test_the_timeline_merges_hosts_in_different_zones_and_folds_repeats(lab, fleet, tag):
    zone = lab.sh(lab.two, "readlink /etc/localtime", check=False).strip()
    # A TZif file for UTC+9, since the lab has no zone database.
    tokyo = b"TZif" + bytes(32) + b"\0\0\0\1\0\0\0\4" + (9 * 3600).to_bytes(4) + b"\0\0JST\0"
    lab.sh(lab.two, "rm -f /etc/localtime; cat >/etc/localtime", stdin=tokyo)
    start = datetime.now(UTC).isoformat()
    run = f"docker run --network none --name {tag}"
    try:
        assert lab.sh(lab.two, "date +%z") == "+0900\n"
        log(lab, lab.two, tag, "first\n")
        lab.sh(lab.one, f"{run} {IMAGE} sh -c 'for n in $(seq 300); do echo retry $n failed; done' >/dev/null")
        lab.sh(lab.two, f"{run} --log-driver journald {IMAGE} echo once")
        lab.sh(lab.two, f"docker create --name {tag}-mute --log-driver none {IMAGE} true")
        log(lab, lab.one, tag + "-end", "last\n")
        answer = await fleet.ok("scout.logs.timeline", since=start, grep=tag)
        rows = [row for row in answer["items"] if row["source"].startswith(tag)]
        assert [(row["host"], row["message"], row["count"]) for row in rows] == [
            (lab.two, "first", 1),
            (lab.one, "retry 1 failed", 300),
            (lab.two, "once", 1),
            (lab.one, "last", 1),
        ]
        assert any(f"{tag}-mute" in error["message"] for error in answer["errors"])
        text = await fleet.text("scout.logs.timeline", since=start, grep=tag, priority="err")
        assert "[err] retry 1 failed (300 like this, until " in text and ": first" not in text
    finally:
        lab.sh(lab.two, f"rm /etc/localtime; [ -z '{zone}' ] || ln -s '{zone}' /etc/localtime")
        for host in lab.names:
            lab.sh(host, f"docker rm -f {tag} {tag}-mute", check=False)


@pytest.mark.both_kinds
async def test_the_timeline_of_a_flood_is_small_and_says_what_it_left_out(lab, fleet, tag):
    start = datetime.now(UTC).isoformat()
    flood = "echo FATAL: disk gone; seq 20000 | tr 0-9 g-p"
    try:
        lab.sh(lab.one, f"docker run --network none --name {tag} {IMAGE} sh -c '{flood}' >/dev/null")
        text = await fleet.text("scout.logs.timeline", host=lab.one, since=start, grep=tag, lines=20)
        answer = await fleet.ok("scout.logs.timeline", host=lab.one, since=start, grep=tag, lines=20)
    finally:
        lab.sh(lab.one, f"docker rm -f {tag}")
    assert "FATAL: disk gone" in text and f"from {lab.one} {tag}" in text and len(text) < 3000
    assert answer["lines_read"] == answer["lines_left_out"] + sum(row["count"] for row in answer["items"]) > 20_000


@pytest.mark.both_kinds
async def test_grep_confirms_no_guess_at_a_secret_in_a_container_log(lab, fleet, tag):
    lab.sh(lab.one, f"docker run --network none --name {tag} {IMAGE} echo {tag} TOKEN=abc")
    try:
        for name, more in (("flux.container.logs", {"container_id": tag}), ("scout.logs.timeline", {"since": "2m"})):
            found = [await fleet.ok(name, host=lab.one, grep=f"{tag} TOKEN={guess}", **more) for guess in ("", "a")]
            assert [messages(answer) for answer in found] == [[f"{tag} TOKEN=[masked]"], []]
    finally:
        lab.sh(lab.one, f"docker rm -f {tag}")


async def test_a_timeline_cannot_start_in_the_future(lab, fleet):
    await fleet.fails("scout.logs.timeline", "invalid_input", since="2999-01-01")
