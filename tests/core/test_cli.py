import json
import os
import signal
import subprocess
import sys
import time
import tomllib

import pytest

from tests.support.client import OPSGATE, cli, write_config
from tests.support.terminal import Terminal

TOUCH = ("call", "scout", "exec", "command=touch made")


def test_exit_codes_and_streams(home):
    listed = cli("call", "scout", "nodes")
    assert (listed.returncode, listed.stderr) == (0, "") and "local" in listed.stdout and "\x1b" not in listed.stdout
    failed = cli("call", "scout", "exec", "command=false", "--yes", "--json")
    assert failed.returncode == 1 and json.loads(failed.stdout)["exit_code"] == 1
    for words, said in [
        (("scuot", "nodes"), "Did you mean scout?"),
        (("scout", "nodes", "limit=x"), "limit: "),
        (("scout", "a", "b", "c"), "KEY=VALUE"),
    ]:
        bad = cli("call", *words)
        assert (bad.returncode, bad.stdout) == (2, "") and said in bad.stderr
    assert "- command (string, required)" in cli("call", "scout", "help", "exec").stdout


@pytest.mark.parametrize("command", [("serve",), ("call", "scout", "nodes"), ("doctor",)])
def test_a_broken_config_is_explained(home, command):
    (home / "bad.yaml").write_text("hosts: []\nplicy: {}")
    done = cli("--config", "bad.yaml", *command)
    said = done.stdout if command == ("doctor",) else done.stderr
    assert done.returncode and "bad.yaml:2: plicy: unknown key. Did you mean policy?" in said
    assert "Traceback" not in done.stderr and (command == ("doctor",) or done.stdout == "")


def test_without_a_terminal_nothing_is_approved(home):
    assert "outcome: planned" in cli(*TOUCH, "--dry-run", "--yes").stdout
    waiting = cli(*TOUCH, stdin=None, input="y\n")
    assert waiting.returncode == 1 and "opsgate approve" in waiting.stderr
    assert "needs a terminal" in cli("approve", stdin=None, input="y\n").stderr
    assert not (home / "made").exists()


@pytest.mark.parametrize(("typed", "made"), [("y", True), ("", False)])
def test_call_asks_on_a_terminal(home, typed, made):
    with Terminal(*TOUCH) as terminal:
        terminal.expect("Go ahead?")
        assert "touch made" in terminal.text and "cannot be undone" in terminal.text
        terminal.type(typed)
        assert terminal.finish() == (not made)
    assert (home / "made").exists() == made


def test_approve_lets_the_same_call_through_once(home):
    approval = json.loads(cli(*TOUCH, "--json").stdout)["approval"]
    with Terminal("approve", approval) as terminal:
        terminal.expect("Go ahead?")
        terminal.type("y")
        assert terminal.finish() == 0
    assert [cli(*TOUCH).returncode for _ in range(2)] == [0, 1] and (home / "made").exists()
    with Terminal("approve", approval) as terminal:
        assert terminal.finish() == 1 and "is waiting" in terminal.text


def test_approve_watches_for_plans(home):
    with Terminal("approve", "--watch") as terminal:
        terminal.expect("Waiting for plans")
        for count, (typed, said, again) in enumerate([("n", "Declined", "declined"), ("a", "Approved", "")], 1):
            assert cli(*TOUCH).returncode == 1
            terminal.expect("Go ahead?", count)
            terminal.type(typed)
            terminal.expect(said)
            assert again in cli(*TOUCH).stderr
    assert cli(*TOUCH).returncode == 0


@pytest.mark.parametrize("columns", [30, 60, 200])
def test_a_table_fits_the_window_and_loses_nothing(home, columns):
    config = write_config(home, {"hosts": [{"name": "local", "tags": [f"tag{n}" for n in range(20)]}]})
    with Terminal("call", "scout", "nodes", "--config", config, columns=columns) as terminal:
        assert terminal.finish() == 0
    assert max(map(len, terminal.text.split("\n"))) <= columns and "tag19" in terminal.text


def test_diffs_are_coloured_and_long_work_shows_progress(home):
    script = r"echo half-way >&2; sleep 1; printf '@@ -1 +1 @@\n-old\n+new\n'"
    with Terminal("call", "scout", "exec", f"command={script}", "shell=true", "--yes") as terminal:
        assert terminal.finish() == 0
    assert b"\x1b[31m-old" in terminal.raw and b"\x1b[32m+new" in terminal.raw
    assert b"half-way" in terminal.raw.partition(b"outcome")[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_too(home, number):
    argv = [OPSGATE, "call", "scout", "exec", "command=echo $$ >pid.new; mv pid.new pid; sleep 60", "shell=true", "-y"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while not (home / "pid").exists():
            time.sleep(0.05)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read() and process.wait() != 0
    with pytest.raises(ProcessLookupError):
        os.kill(int((home / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("typed", "offer"),
    [
        ("do", "doctor"),
        ("call sc", "scout"),
        ("call gateway un", "undo"),
        ("call gateway undo a", "apply"),
        ("call scout exec com", "command="),
        ("call scout exec host=", "host=local"),
        ("call scout exec host =", "local"),
        ("call scout exec host = lo", "local"),
        ("call scout exec command = host ti", "timeout="),
    ],
)
def test_shell_completion(typed, offer):
    words = {
        "_OPSGATE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"opsgate {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert cli(env=os.environ | words).stdout.split() == [f"plain,{offer}"]


@pytest.mark.parametrize(
    ("name", "key"), [("claude-code", "mcpServers"), ("vscode", "servers"), ("codex", "mcp_servers")]
)
def test_client_set_up_has_absolute_paths(home, name, key):
    write_config(home, {})
    printed = cli("client", name, "--config", "opsgate.yaml").stdout
    entry = (tomllib if name == "codex" else json).loads(printed)[key]["opsgate"]
    assert (entry["command"], entry["args"]) == (OPSGATE, ["serve", "--config", str(home / "opsgate.yaml")])


def test_doctor_names_each_fault_and_its_fix(home, closed_port):
    config = {
        "roots": ["gone"],
        "hosts": [{"name": "down", "address": "127.0.0.1", "port": closed_port}],
        "policy": {"rules": [{"match": "flux.contaner.*", "do": "deny"}]},
    }
    done = cli("doctor", "--config", write_config(home, config))
    assert "gone does not exist" in done.stdout and "rule flux.contaner.*: it matches no action" in done.stdout
    assert done.returncode == 1 and done.stdout.count("fix: ") >= 3 and "ok      plugin hug" in done.stdout


@pytest.mark.parametrize("words", [["--help"], ["call", "scout", "exec", "command=true", "--yes"]])
def test_local_commands_leave_the_heavy_libraries_alone(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "opsgate", *words], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "opsgate_homelab" in imported
    assert not imported & {"mcp", "mcp_types", "asyncssh", "docker", "rich"}
