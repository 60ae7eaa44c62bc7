"""Mistakes in the config, and what doctor says of the set-up."""

import re
import subprocess
import sys

import pytest

from opsgate import ConfigError, Gateway
from tests.console.sites import eventually
from tests.runs.calls import shell
from tests.support.client import cli

STEPS = "steps: [{tool: scout, arguments: {action: df}}]"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("console: {url: ops.example.com}", "give the whole address"),
        ("console: {url: 'https://example.com/ops'}", "leave out the path"),
        ("console: {url: 'https://me@example.com'}", "only an ASCII name"),
        ("console: {url: 'https://example.com:http'}", "console.url"),
        ("notify: ntfy://myserver", "mode=private"),
        ("notify: ['ntfy://myserver?mode=private']", "needs a topic"),
        ("notify: [me@example.com]", "not an Apprise URL"),
        ("notify: ['tgram://{{secret:bot}}/1']", "Use ${VARIABLE}"),
        ("watch: {every: 5}", "with units"),
        ("watch: {every: 0s}", "with units"),
        ("watch: {heartbeat: status.example.com}", "give the whole address"),
        ("approvals: me", "'client' or 'owner'"),
        (f"schedules: [{{name: a, cron: '@daily', {STEPS}}}]", "needs five fields"),
        (f"schedules: [{{name: a, cron: '0 0 9 * * 0', {STEPS}}}]", "needs five fields"),
        (f"schedules: [{{name: a, cron: '0 9 30 2 *', {STEPS}}}]", "Bad day-of-month"),
        (f"schedules: [{{name: a, cron: '0 9 * * 0', timezone: ../x, {STEPS}}}]", "knows no zone"),
        (f"schedules: [&a {{name: a, cron: '0 9 * * 0', {STEPS}}}, *a]", "two schedules are named a"),
    ],
)
def test_a_mistake_names_its_line_and_the_way_forward(tmp_path, text, said):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        Gateway(tmp_path / "config.yaml")
    assert "config.yaml:1" in raised.value.message and said in raised.value.problem().text()


def doctor(site, *more):
    lines = cli("doctor", "--config", site.file, *more).stdout
    return "\n".join(re.findall(r"^\w+ +(?:console|notify|watch|schedule).*", lines, re.MULTILINE))


async def test_doctor_checks_the_address_and_the_schedules_and_sends_a_test(make_site, ntfy, closed_port):
    good, bad = (
        {"name": name, "cron": "0 9 29 2 *", "steps": [shell("true", **more)]}
        for name, more in (("good", {}), ("bad", {"tiemout": 1}))
    )
    notify = [ntfy.url, f"json://127.0.0.1:{closed_port}", "nosuchservice://x"]
    site = make_site({"notify": notify, "watch": {}, "schedules": [good, bad]}, start=False)
    site.change(console={"url": site.direct})
    said = doctor(site)
    for line in (
        "failed  console: .*gives no answer",
        "warning watch: no process",
        r"failed  notify\[2\]: Apprise cannot",
    ):
        assert re.search(line, said), said
    assert "ok      schedule good: At 09:00 on February 29; next" in said and ntfy.messages() == []
    assert re.search("failed  schedule bad: step 1: .*tiemout", said)
    site.start()
    await eventually(lambda: site.state.turns.last("watch"))
    said = doctor(site, "--notify")
    for line in ("ok      console", "a phone cannot reach 127.0.0.1", "ok      watch", "failed  notify[1]"):
        assert line in said, said
    assert ntfy.titles() == ["A test from opsgate"]
    site.change(console={"url": f"http://{ntfy.address}"})
    assert "is something else" in doctor(site)


@pytest.mark.parametrize(
    ("url", "warnings"),
    [
        ("https://ops.test", []),
        ("http://ops.test:8765", ["unencrypted"]),
        ("https://nas.test:8765", ["may share nas.test"]),
        ("https://push.test:8765", ["may share push.test"]),
        ("http://192.0.2.10:8765", ["unencrypted", "may share 192.0.2.10"]),
    ],
)
def test_doctor_warns_of_a_name_that_other_services_share(url, warnings):
    from opsgate.cli.unattended_checks import exposure  # doctor itself would dial these addresses

    config = Gateway({"console": {"url": url}, "hosts": ["nas"], "notify": "ntfys://push.test/a?mode=private"}).config
    checks = exposure(config, config.file.console)
    assert len(checks) == len(warnings) and all(map(str.__contains__, (check.detail for check in checks), warnings))


def test_a_command_that_only_opens_the_state_collects_garbage_again():
    """`approve --watch` may run for days, and start-up turns the collector off."""
    script = "import atexit, gc; from opsgate.cli import main; atexit.register(lambda: print(gc.isenabled())); main()"
    done = subprocess.run([sys.executable, "-c", script, "approve", "--grants"], capture_output=True, text=True)
    assert done.stdout == "No grant holds.\nTrue\n"
