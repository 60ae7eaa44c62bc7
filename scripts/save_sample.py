"""Has a release make a change for each kind of undo, and saves what it stored in tests/promises/saved/VERSION.

    ./run python -m scripts.save_sample RELEASE_PYTHON LAB_HOST

Only add to the changes here: one test file reads the samples of all releases.
"""

import argparse
import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

from tests.promises.samples import (
    IMAGE,
    SAMPLE_HOME,
    SAVED,
    Server,
    build_wheels,
    git,
    read_tree,
    variables,
    write_tree,
)
from tests.support.lab import Lab
from tests.uv.support import PYTHON, UV, SampleProject, pyproject

HOME = Path(SAMPLE_HOME)

CONFIG = """\
x-storage: &storage {tags: [storage, 1.10], sudo: true}

roots: [..]
state_dir: state

hosts:
  - name: nas
    <<: *storage
    address: ${SAMPLE_ADDRESS}
    roots: [/srv/saved-sample]
    read_roots: [/var/log]
    compose_paths: [/srv/saved-sample]
  - name: pi
    address: pi.invalid
    user: 010
    port: 2222
    identity_file: pi-key
    ssh_options: [ProxyJump=nas]
    sleeps: true
    docker: false
  - local

policy:
  write: allow
  destroy: ask
  rules:
    - {match: hug.tag.create, hosts: local, do: deny}
    - {match: hug.branch.create, do: ask}
    - {match: uv.project.run, command: "pytest *", effect: destroy, do: allow}
    - {match: scout.write, path: /etc/*, do: deny}

tools: {layout: grouped}

limits:
  timeout: 60
  job_timeout: 600
  inline_seconds: 50
  page_bytes: 50000
  undo_days: 365000     # so that the sample's undos, snapshots and audit rows never expire
  audit_days: 365000

plugins:
  homelab: {ssh_config: "${SAMPLE_SSH_CONFIG}", connect_timeout: 20, compose_cache_seconds: 10}
  uv: {enabled: true}

upstreams:
  notes: {command: notes-mcp, args: [--stdio], env: {NOTES: all}}

http:
  tokens:
    - {name: viewer, token: "${SAMPLE_TOKEN}", policy: {write: deny}, tools: [hug]}
  allowed_hosts: [gate.invalid]
  allowed_origins: ["https://chat.invalid"]
  max_body_bytes: 100000
  requests_per_minute: 60
"""

# These two programs run in the release's Python.
CALL = """
import asyncio, json, sys
from opsgate import Gateway

async def main(config, name, arguments, answer, page_bytes):
    tool, _, action = name.partition(".")
    arguments = {"action": action, "response_format": "json", **arguments}
    async with Gateway(config) as gateway:
        reply = await gateway.call(tool, arguments, page_bytes=page_bytes)
        if reply.question and answer == "refused":
            gateway.refuse(reply.question.id)
        elif reply.question and answer != "waiting":
            gateway.approve(reply.question.id, standing=answer == "standing")
            if answer == "go on":
                reply = await gateway.call(tool, arguments)
        print(json.dumps(reply.data))

asyncio.run(main(*json.load(sys.stdin)))
"""
DESCRIBE = """
import importlib, json, pkgutil
import opsgate

for name in ("opsgate_homelab", "opsgate_hug", "opsgate_uv"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        importlib.import_module(module.name)

def kinds(model):
    return {model.kind}.union(*map(kinds, model.__subclasses__()))

print(json.dumps({"version": opsgate.__version__, "kinds": sorted(kinds(opsgate.Undo) - {""})}))
"""


class Release:
    """Makes calls in the release's own Python, and keeps notes for the test in `sample`."""

    def __init__(self, python):
        self._python = python
        self.sample = self._run(DESCRIBE) | {"undos": {}, "before": {}, "after": {}, "approvals": {}, "answers": {}}

    def call(self, name, /, *, answer="go on", page_bytes=None, **arguments):
        reply = self._run(CALL, [str(HOME / "opsgate/config.yaml"), name, arguments, answer, page_bytes])
        assert "error" not in reply or answer != "go on", reply
        return reply

    def change(self, label, name, /, **arguments):
        self.sample["undos"][label] = self.call(name, **arguments)["undo"]

    def change_folder(self, folder, name, /, **arguments):
        """The folder's name is the undo's label."""
        self.sample["before"][folder] = read_tree(HOME / folder)
        self.change(folder, name, **arguments)
        self.sample["after"][folder] = read_tree(HOME / folder)

    def _run(self, program, given=None):
        command = [self._python, "-I", "-c", program]
        return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True, cwd=HOME))


def change_repository(release):
    shop, draft = HOME / "shop", HOME / "draft"
    write_tree(shop, {"a.txt": ["644", "first\n"], ".gitignore": ["644", "*.log\n"]})
    git(shop, "init", "--initial-branch=main")
    git(shop, "add", ".")
    git(shop, "commit", "-m", "First")

    git(shop, "worktree", "add", "-b", "draft", draft)
    write_tree(draft, {"a.txt": ["644", "draft\n"], "idea.txt": ["644", "idea\n"], "run.log": ["644", "ignored\n"]})
    git(draft, "add", "a.txt")
    release.change_folder("draft", "hug.worktree.delete", cwd="~/shop", path="draft")

    git(shop, "switch", "-c", "topic")
    git(shop, "commit", "--allow-empty", "-m", "Only on topic")
    git(shop, "switch", "main")
    git(shop, "config", "branch.topic.description", "An idea")
    release.change("branch", "hug.branch.delete", cwd="~/shop", name="topic")

    write_tree(shop, {"a.txt": ["644", "second\n"]})
    git(shop, "commit", "-am", "Second")
    write_tree(shop, {"a.txt": ["644", "staged\n"], "100% new.sh": ["755", "echo new\n"]})
    git(shop, "add", ".")
    write_tree(shop, {"a.txt": ["644", "edited\n"], "untracked.txt": ["644", "mine\n"]})
    release.change_folder("shop", "hug.h.rewind", cwd="~/shop", target="HEAD~1")


def change_project(release):
    build_wheels(HOME)
    index = '[[tool.uv.index]]\nurl = "../wheels"\nformat = "flat"\ndefault = true\n'
    write_tree(HOME / "app", {"pyproject.toml": ["644", pyproject("app", ["alpha"], index)]})
    SampleProject(HOME / "app").uv("sync", "--upgrade-package=alpha==1.0")
    release.change_folder("app", "uv.deps.add", project_path="~/app", package=["alpha>=2", "gamma"])


def change_files(release):
    write_tree(HOME / "written", {"site.conf": ["640", "port 80\n"]})
    files = [{"path": "site.conf", "content": "port 443\n", "mode": "600"}, {"path": "new/extra", "content": "on\n"}]
    release.change_folder("written", "scout.write", target="local:~/written", files=files)

    old = {
        "old": ["750", None],
        "old/empty": ["700", None],
        "old/data.bin": ["600", "\x00\xfb\xff\xfe\xff\xff"],  # differs between the two alphabets of base64
        "old/latest": ["link", "data.bin"],
    }
    write_tree(HOME / "removed", {"kept.txt": ["644", "kept\n"], **old})
    release.change_folder("removed", "scout.remove", target="local:~/removed/old", recursive=True)

    release.change("used", "scout.write", target="local:~/mistake.txt", content="mistake\n")
    release.call("gateway.undo.apply", id=release.sample["undos"]["used"])


def change_units(release, server):
    server.add_unit("saved-sample-db")
    server.add_unit("saved-sample-web", needs="saved-sample-db")
    server.sh("systemctl enable --now saved-sample-web")
    release.change("stopped units", "flux.service.stop", host="nas", unit="saved-sample-db")
    release.change("disabled unit", "flux.service.disable", host="nas", unit="saved-sample-web")


def change_containers(release, server):
    def publish_version_2():
        server.load_image(2)
        server.sh(f"docker push {IMAGE}")
        server.load_image(1)

    server.load_image(1)
    server.sh(f"docker push {IMAGE}")
    release.sample["container_id"] = server.run("saved-sample-idle")
    release.change("stopped container", "flux.container.stop", host="nas", container_id="saved-sample-idle")

    server.sh(f"{server.define('saved-sample-blog')} up -d")
    release.call("flux.compose.down", host="nas", project="saved-sample-blog")

    server.run("saved-sample-solo")
    publish_version_2()
    release.change("container", "flux.container.update", host="nas", container_id="saved-sample-solo", wait_seconds=1)

    publish_version_2()
    server.sh(f"{server.define('saved-sample-shop')} up -d")
    release.change("project", "flux.compose.update", host="nas", project="saved-sample-shop", wait_seconds=1)


def leave_records(release):
    """Approvals in each state, a kept output, and how the release itself reads what it has stored."""
    sample = release.sample
    for state in ("waiting", "once", "standing", "refused"):
        # An approval is bound to its plan, and this plan is the same on every machine.
        asked = release.call("scout.exec", answer=state, target="local:/", command=f"echo {state}")
        sample["approvals"][state] = asked["approval"]
    content = "".join(f"line {number}\n" for number in range(120))
    cut = release.call("scout.write", page_bytes=1000, target="local:~/long.txt", content=content, dry_run=True)
    [sample["output"]] = re.findall(r"action=output id=(\w+)", str(cut["notes"]))
    sample["answers"]["output"] = release.call("gateway.output", id=sample["output"])["content"]
    sample["answers"]["undos"] = release.call("gateway.undo.list", limit=100)["items"]
    sample["answers"]["audit"] = release.call("gateway.audit", limit=100)["items"]


def save(sample, folder):
    state = HOME / "opsgate/state"
    with closing(sqlite3.connect(state / "state.db")) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        dump = [f"PRAGMA user_version = {version};", *database.iterdump(), ""]
    sample["state_files"] = {
        name: entry for name, entry in read_tree(state).items() if not name.startswith(("state.db", "locks"))
    }
    sample["owner"] = [HOME.stat().st_uid, HOME.stat().st_gid]
    sample["saved_at"] = time.time()
    folder.mkdir()
    (folder / "config.yaml").write_text(CONFIG)
    (folder / "state.sql").write_text("\n".join(dump))
    (folder / "shop.fast-export").write_text(git(HOME / "shop", "fast-export", "--all"))
    (folder / "sample.json").write_text(json.dumps(sample, indent=1) + "\n")


def leave_this_machine_behind(lab):
    """Nothing of the user's settings may shape the sample, or end up in it."""
    programs = HOME / "programs"
    programs.mkdir()
    (programs / "uv").symlink_to(UV)
    (programs / "python3").symlink_to(PYTHON)
    os.umask(0o022)
    os.environ.clear()
    os.environ.update(variables(lab.one, lab.ssh_config), HOME=SAMPLE_HOME, PATH=f"{programs}:{os.defpath}")
    os.environ.update(UV_NO_SYSTEM_CONFIG="1", GIT_CONFIG_NOSYSTEM="1")
    (HOME / ".gitconfig").write_text("[user]\nname = Sample\nemail = sample@example.com\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=os.path.abspath, help="a Python in which the release is installed")
    parser.add_argument("host", help="a running lab host")
    arguments = parser.parse_args()
    lab = Lab([arguments.host])
    server = Server(lab)
    HOME.mkdir()
    try:
        leave_this_machine_behind(lab)
        release = Release(arguments.python)
        folder = SAVED / release.sample["version"]
        if folder.exists():
            parser.error(f"{folder} exists, and a release's sample never changes")
        write_tree(HOME, {"opsgate/config.yaml": ["600", CONFIG]})
        change_repository(release)
        change_project(release)
        change_files(release)
        change_units(release, server)
        change_containers(release, server)
        leave_records(release)
        save(release.sample, folder)
        print(f"Saved {folder}")
    finally:
        server.clear()
        shutil.rmtree(HOME)


if __name__ == "__main__":
    main()
