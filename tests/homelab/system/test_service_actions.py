import pytest

IDLE = "ExecStart=/bin/sleep 999"


def active(lab, name):
    return lab.sh(lab.one, f"systemctl is-active {name}", check=False).strip()


async def test_a_missing_unit_is_not_found_and_a_stopped_one_is_an_answer(admin, unit):
    missing = await admin.fails("flux.service.status", "not_found", unit="dokcer")
    assert "Did you mean docker?" in missing["error"]["hint"]
    found = await admin.ok("flux.service.status", unit=unit("svc-idle", IDLE))
    assert (found["unit"], found["state"], found["startup"]) == ("svc-idle.service", "stopped", "disabled")
    [row] = (await admin.ok("flux.host.services", service="SVC-IDLE"))["items"]
    assert row["state"] == "stopped"


@pytest.mark.parametrize("name", ["ssh; touch /tmp/x", "$(id)", "--all", "ssh*", "/etc/passwd", "a b", "a\nb"])
@pytest.mark.parametrize("action", ["status", "stop"])
async def test_a_unit_name_is_never_shell_an_option_or_a_glob(standin, action, name):
    await standin.fails(f"flux.service.{action}", "invalid_input", unit=name)


async def test_stop_names_what_goes_with_it_and_the_undo_starts_it_all(lab, admin, unit):
    unit("svc-base", IDLE)
    unit("svc-top", IDLE, head="Requires=svc-base.service")
    started = await admin.ok("flux.service.start", unit="svc-top")
    assert started["state"] == "running"
    assert (await admin.ok("flux.service.start", unit="svc-top"))["outcome"] == "unchanged"
    plan = await admin.ok("flux.service.stop", unit="svc-base", dry_run=True)
    assert "stop svc-top.service" in plan["effects"][1]
    assert active(lab, "svc-base") == "active"
    stopped = await admin.ok("flux.service.stop", unit="svc-base")
    assert active(lab, "svc-top") == "inactive"
    await admin.ok("gateway.undo.apply", id=stopped["undo"])
    assert active(lab, "svc-base svc-top") == "active\nactive"
    await admin.ok("gateway.undo.apply", id=started["undo"])
    assert active(lab, "svc-top") == "inactive"


async def test_restart_reload_enable_and_disable(lab, admin, unit):
    name = unit("svc-full", f"{IDLE}\nExecReload=/bin/echo was-reloaded")
    await admin.fails("flux.service.reload", "failed", unit=name)
    first = await admin.ok("flux.service.restart", unit=name)
    assert (await admin.ok("flux.service.reload", unit=name))["pid"] == first["pid"]
    assert "was-reloaded" in (await admin.ok("flux.service.status", unit=name))["log"]
    assert (await admin.ok("flux.service.restart", unit=name))["pid"] != first["pid"]
    enabled = await admin.ok("flux.service.enable", unit=name)
    assert (enabled["startup"], enabled["effects"]) == ("enabled", [f"enable {name}.service (was disabled)"])
    disabled = await admin.ok("flux.service.disable", unit=name)
    assert (disabled["startup"], disabled["state"]) == ("disabled", "running")
    await admin.ok("gateway.undo.apply", id=disabled["undo"])
    assert lab.sh(lab.one, f"systemctl is-enabled {name}") == "enabled\n"
    assert "static" in (await admin.fails("flux.service.enable", "failed", unit="dbus"))["error"]["message"]


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ("ExecStart=/bin/sh -c 'echo bad config; sleep 0.3; exit 3'", "exit code 3"),
        ("Type=oneshot\nExecStart=/bin/sh -c 'echo bad config; exit 3'", "bad config"),
        ("Restart=always\nExecStart=/bin/sh -c 'sleep 0.5; exit 3'", "after the start"),
    ],
)
async def test_a_start_that_does_not_hold_fails_with_the_cause(admin, unit, service, said):
    assert said in str(await admin.fails("flux.service.start", "failed", unit=unit("svc-bad", service)))


async def test_a_start_that_systemd_skips_says_so(admin, unit):
    name = unit("svc-skipped", IDLE, head="ConditionPathExists=/nowhere")
    assert "is not running" in await admin.text("flux.service.start", unit=name)


async def test_what_could_cut_the_host_off_is_destroy(admin):
    for action, name in [("stop", "ssh"), ("disable", "sshd"), ("start", "rescue.target"), ("start", "systemd-halt")]:
        plan = await admin.ok(f"flux.service.{action}", unit=name, dry_run=True)
        assert plan["effect"] == "destroy" and plan["warnings"], name
    assert (await admin.ok("flux.service.restart", unit="ssh", dry_run=True))["effect"] == "write"


async def test_disabling_a_linked_unit_promises_no_undo(lab, admin):
    text = f"[Service]\n{IDLE}\n[Install]\nWantedBy=multi-user.target\n"
    lab.sh(lab.one, "cat >/opt/svc-linked.service && systemctl enable /opt/svc-linked.service", stdin=text)
    try:
        plan = await admin.ok("flux.service.disable", unit="svc-linked", dry_run=True)
    finally:
        lab.sh(lab.one, "systemctl disable svc-linked; rm /opt/svc-linked.service")
    assert plan["effect"] == "destroy" and "/opt/svc-linked.service" in plan["warnings"][0]


async def test_sudo_is_used_only_where_the_config_allows_it(lab, make_gateway, guest, unit):
    name = unit("svc-guarded", IDLE)
    refused = await make_gateway(lab.config(lab.one)).fails("flux.service.start", "denied", unit=name)
    assert "sudo: true" in refused["error"]["hint"]
    assert active(lab, name) == "inactive"
    assert "cannot read the journal" in await guest.text("flux.service.status", unit="ssh")


async def test_a_unit_on_two_hosts_needs_a_host(lab, make_gateway):
    await make_gateway(lab.config()).fails("flux.service.restart", "ambiguous", unit="docker-registry", dry_run=True)


async def test_systemctl_without_a_running_systemd_is_a_plain_reason(standin, program):
    program("systemctl", "echo 'System has not been booted with systemd as init system (PID 1).' >&2; exit 1")
    for action, arguments in [("service.status", {"unit": "ssh"}), ("host.services", {})]:
        answer = await standin.fails(f"flux.{action}", "missing_program", **arguments)
        assert "does not run systemd" in answer["error"]["message"]
