import subprocess
import sys

from tests.support.client import cli, write_config


def test_doctor_gives_each_fault_its_fix(make_sshd, home, closed_port, silent_port):
    make_sshd("new").known_hosts.write_text("")
    good = make_sshd("good")
    (good.home / "there").mkdir()
    hosts = [
        {"name": "good", "roots": ["~/there", "/no/such"]},
        {"name": "new"},
        {"name": "off", "address": "127.0.0.1", "port": closed_port},
        {"name": "laptop", "address": "127.0.0.1", "port": silent_port, "sleeps": True},
    ]
    config = {"hosts": [host | {"docker": False} for host in hosts], "plugins": {"homelab": {"connect_timeout": 3}}}
    done = cli("doctor", "--config", write_config(home, config))
    assert done.returncode == 1 and "there" not in done.stdout
    for line in (
        f"ok      host good: tester@127.0.0.1:{good.port}",
        "warning roots on good: /no/such does not exist",
        "failed  host new: The host key of new is unknown.",
        "fix: The user can check and record it with `opsgate trust new`",
        f"failed  host off: Cannot connect to off at 127.0.0.1:{closed_port}: Connection refused.",
        "warning host laptop: laptop did not answer",
    ):
        assert line in done.stdout


def test_doctor_checks_sudo(lab, home):
    hosts = [{"name": user, "address": lab.one, "user": user, "sudo": True} for user in ("ops", "guest")]
    said = cli("doctor", "--config", write_config(home, lab.config(*hosts))).stdout
    assert "ok      sudo on ops" in said and "failed  sudo on guest" in said


def test_help_lists_the_commands_without_importing_asyncssh():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "opsgate", "-h"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trust" in done.stdout and "click" in imported and not imported & {"asyncssh", "docker", "cryptography"}
