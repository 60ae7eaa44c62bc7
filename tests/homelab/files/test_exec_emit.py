import pytest

from opsgate_homelab.files.locations import Location
from tests.support.client import cli


@pytest.mark.parametrize(
    ("text", "host", "path"),
    [
        ("nas:/a:b", "nas", "/a:b"),
        ("/a:b", None, "/a:b"),
        ("~", None, "~"),
        ("nas", "nas", None),
        ("tag:web:~/x", "tag:web", "~/x"),
        ("a,tag:web:/x", "a,tag:web", "/x"),
        ("tag:a,tag:b", "tag:a,tag:b", None),
    ],
)
def test_locations(text, host, path):
    assert Location.parse(text) == Location(host, path)


async def test_only_the_exit_status_decides(box):
    ran = await box.ok("exec", "", command="echo out; echo err >&2", shell=True)
    assert (ran["exit_code"], ran["stdout"], ran["stderr"], ran["path"]) == (0, "out\n", "err\n", str(box.home))
    assert (await box.fails("exec", "failed", "", command="sh -c 'exit 3'"))["exit_code"] == 3


async def test_a_failing_command_still_gives_both_streams(box):
    failed = await box.fails("exec", "failed", "", command="sh -c 'echo out; echo err >&2; exit 1'")
    assert (failed["stdout"], failed["stderr"]) == ("out\n", "err\n")


@pytest.mark.parametrize("command", ["find . -delete", "sort -o f /dev/null", "cat f"])
async def test_no_free_command_counts_as_a_read(box, command):
    path = box.put("f", "x")
    assert (await box.gateway.call("scout.exec", host="box", command=command)).error.kind == "approval_required"
    assert path.read_text() == "x"


async def test_no_shell_reads_a_command_unless_asked(box):
    assert (await box.ok("exec", "", command="echo '$HOME  x' * ; `id`"))["stdout"] == "$HOME  x * ; `id`\n"


@pytest.mark.parametrize("value", ["hunter22", "'two words'"])
async def test_the_audit_trail_shows_the_command_that_follows_a_secret(here, value):
    await here.ok("exec", "", command=f"DB_PASSWORD={value} echo dropped", shell=True)
    command = (await here.gateway.ok("gateway.audit"))["items"][0]["arguments"]["command"]
    assert command.replace("'", "") == "DB_PASSWORD=[masked] echo dropped"


async def test_a_command_that_was_meant_for_a_shell_gets_a_warning(here):
    for command in ("rm a && ls b", "rm a; ls b", "ls 'a' | wc", 'echo "a">b'):
        assert "set shell=true" in (await here.gateway.call("scout.exec", command=command)).question.text
        assert not (await here.ok("exec", "", command=command, shell=True, dry_run=True))["warnings"]
    for command in ("grep 'a|b' f", 'echo "a \\" && b"', "find . -exec ls {} \\;"):
        assert not (await here.ok("exec", "", command=command, dry_run=True))["warnings"]
    assert "set shell=true" in (await here.fails("exec", "failed", "", command="ls | wc"))["error"]["hint"]


async def test_each_way_to_fail_is_named(box):
    await box.fails("exec", "missing_program", "", command="no-such-program")
    await box.fails("exec", "not_found", "gone", command="true")
    await box.fails("exec", "invalid_input", "", command="echo 'open")
    await box.fails("exec", "invalid_input", "", command="true", host="local")
    await box.fails("exec", "denied", "", command="true", sudo=True)
    late = await box.fails("exec", "timeout", "", command="echo so far; sleep 30", shell=True, timeout=1500)
    assert late["stdout"] == "so far\n"


async def test_emit_has_one_approval_and_a_result_for_each_place(make_gateway, make_sshd, closed_port):
    first, second = make_sshd("a1"), make_sshd("b2")
    (first.home / "sub").mkdir()
    down = {"name": "down", "address": "127.0.0.1", "port": closed_port}
    gateway = make_gateway({"hosts": ["a1", {"name": "b2", "tags": ["web"]}, down]})
    answer = await gateway.fails(
        "scout.emit", "unreachable", targets=["a1", "a1:~/sub", "tag:web", "down:/"], command="pwd"
    )
    assert [row["stdout"] for row in answer["items"]] == [
        f"{p}\n" for p in (first.home, first.home / "sub", second.home)
    ]
    assert [error["host"] for error in answer["errors"]] == ["down"]
    for targets in ([], ["/tmp"]):
        await gateway.fails("scout.emit", "invalid_input", targets=targets, command="pwd")


async def test_a_path_rule_on_the_folder_binds_an_allowed_command(make_gateway, home):
    (home / "private").mkdir()
    (home / "link").symlink_to("private")
    rules = [
        {"match": "*", "path": "~/private", "do": "deny"},
        {"match": "scout", "command": "ls", "effect": "destroy", "do": "allow"},
    ]
    gateway = make_gateway({"policy": {"rules": rules}})
    assert not (await gateway.call("scout.exec", target=f"local:{home}", command="ls")).is_error
    for folder in ("private", "link"):
        await gateway.fails("scout.exec", "denied", target=f"local:{home}/{folder}", command="ls")
        await gateway.fails("scout.emit", "denied", targets=[f"local:{home}/{folder}"], command="ls")


async def test_an_approval_does_not_follow_a_link_that_has_been_moved(box):
    kept = [box.put(f"{folder}/keep", "") for folder in ("old", "new")]
    (box.home / "cur").symlink_to("old")
    call = {"target": box.at("cur"), "command": "rm -f keep"}
    box.gateway.gateway.approve((await box.gateway.call("scout.exec", **call)).question.id)
    (box.home / "cur").unlink()
    (box.home / "cur").symlink_to("new")
    assert str(box.home / "new") in (await box.gateway.call("scout.exec", **call)).question.text
    assert all(path.exists() for path in kept)


@pytest.mark.parametrize(("rest", "is_allowed"), [("a", True), ("../../secret", False), ("a/../../../secret", False)])
async def test_dots_do_not_lead_out_of_what_a_command_rule_allows(make_gateway, home, rest, is_allowed):
    rule = {"match": "scout.exec", "command": f"echo {home}/x/logs/*", "effect": "destroy", "do": "allow"}
    gateway = make_gateway({"policy": {"rules": [rule]}})
    reply = await gateway.call("scout.exec", target=f"local:{home}", command=f"echo {home}/x/logs/{rest}")
    assert (reply.question is None) == is_allowed


@pytest.mark.parametrize("key", ["command", "path", "hosts"])
@pytest.mark.parametrize("blank", ["", "''"])
async def test_an_allow_rule_with_a_blank_key_matches_nothing_and_doctor_warns(make_gateway, home, key, blank):
    config = home / "config.yaml"
    config.write_text(f"policy:\n  rules:\n  - match: scout\n    effect: destroy\n    do: allow\n    {key}: {blank}\n")
    assert (await make_gateway(config).call("scout.exec", target=f"local:{home}", command="true")).question
    assert f"`{key}` is blank" in " ".join(cli("doctor", "--config", config).stdout.split())
