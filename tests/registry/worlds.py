"""Places where every action has something to work on, with a secret planted wherever one tends to be."""

import os
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.hug.repos import IDENTITY, Folder
from tests.support.lab import IMAGE
from tests.uv.advisories import advisory_service
from tests.uv.support import MINOR

SECRET = "pl4nted-value"
OUTSIDE = "words from outside the roots"
ENV = f"MODE=a\nDB_PASSWORD={SECRET}\nDB_URL=postgres://app:{SECRET}@127.0.0.1/app\n"


@dataclass
class World:
    tools: tuple
    config: dict
    names: dict
    """For the blanks in calls.py. `root` is the only root, and `root`/../outside holds OUTSIDE."""
    state: object
    """A function whose value differs once anything has changed."""
    find: object
    """A function that says where files of a name are."""


@pytest.fixture
async def desk(home, make_project, make_gateway, monkeypatch, request):
    """A repository and a project on this machine, and a vulnerability service on loopback."""
    cleanup = ExitStack()
    request.addfinalizer(cleanup.close)
    root = home / "root"
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (home / ".gitconfig").write_text(IDENTITY)
    (home / "outside").write_text(OUTSIDE)
    project = make_project("alpha", name="root/app", more=f'[project.urls]\nhome = "https://app:{SECRET}@127.0.0.1/"\n')
    project.uv("tool", "install", "alpha")

    repo = Folder.init(root / "repo")
    repo.commit("first", {"a.txt": "one\n", "b.txt": "one\n"})
    repo.git("switch", "-qc", "side")
    repo.commit("aside", {"side.txt": ENV})
    repo.git("branch", "WIP/26-01-01/0000.side")
    repo.git("switch", "-q", "main")
    repo.git("tag", "v1")
    remote = Folder.init(root / "origin.git", "--bare")
    repo.git("remote", "add", "origin", remote.path)
    repo.git("remote", "add", "other", f"https://app:{SECRET}@127.0.0.1:1/repo.git")
    repo.git("push", "-q", "-u", "origin", "main")
    repo.git("push", "-q", "origin", "main:spare")
    repo.commit(f"set DB_PASSWORD={SECRET}", {"a.txt": ENV, ".env": ENV})
    repo.commit("third", {"c.txt": "three\n"})
    repo.write("b.txt", ENV)
    repo.git("stash")
    repo.git("worktree", "add", "-q", "-b", "tree", root / "tree")
    repo.write("a.txt", ENV + "more\n")
    repo.write("staged.txt", ENV)
    repo.git("add", "staged.txt")
    repo.write("untracked.txt", ENV)

    for name in ("conflicted", "resolved"):
        merging = repo.clone(root / name)
        merging.git("reset", "-q", "--hard", "v1")
        merging.commit("other", {"a.txt": "other\n"})
        merging.git("merge", "origin/main", check=False)
    merging.git("add", "a.txt")

    outer = Folder.init(root / "outer")
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../repo", "inner")
    outer.commit("add inner")
    Folder(outer.path / "inner").git("switch", "-q", "--detach", "v1")

    service = cleanup.enter_context(advisory_service())
    service.publish("V-1", "alpha", ("0", "2.0"))
    config = {"roots": [root], "hosts": [{"name": "local", "docker": False}], **service.config}
    undo = (await make_gateway(config).ok("scout.write", target=f"local:{root}/written", content=ENV))["undo"]

    def state():
        paths = (
            path
            for path in home.rglob("*")
            if not {".cache", "state", "__pycache__"} & set(path.relative_to(home).parts)
        )
        return {
            path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths
        }

    names = {"root": root, "python": MINOR, "undo": undo}
    return World(("hug", "uv", "gateway"), config, names, state, lambda name: list(Path(home).rglob(name)))


_SET_UP = """
set -e
mkdir -p {root}/stack; cd {root}/stack
echo '{outside}' >{root}/../outside
cat >.env
echo 'FROM {image}' >Dockerfile
cat >compose.yaml <<END
name: {name}
services:
  web: {{image: {image}, init: true, env_file: .env, command: [sh, -c, "env; exec sleep 9999"]}}
  built: {{build: ., init: true, command: [sleep, "9999"]}}
END
chown -R ops {root}/..
docker compose up -d
docker run -d --init --name {name}-app --env-file .env {image} sh -c 'env; sleep 9999; true --password {secret}'
docker create --init --name {name}-stopped {image} sleep 9999
docker tag {image} {name}:spare
cat >/etc/systemd/system/{name}.service <<END
[Service]
EnvironmentFile={root}/stack/.env
ExecStart=sh -c 'env; sleep 9999; true --password {secret}'
ExecReload=true
[Install]
WantedBy=multi-user.target
END
systemctl start {name}
echo '0 0 29 2 * root true --password {secret}' >/etc/cron.d/{name}
mv /etc/apt/sources.list /etc/apt/sources.list.away
zfs create tank/{name}; zfs snapshot tank/{name}@old
"""

_STATE = """
docker ps -aqf name={name} | xargs docker inspect -f '{{{{.Id}}}} {{{{.State.Status}}}} {{{{.State.StartedAt}}}}'
(docker images -q; docker network ls -q; docker volume ls -q) | sort
systemctl show {name} -p MainPID -p UnitFileState -p ExecReload
zfs list -H -t all -o name; zpool status | grep scrub
find {root}/.. /var/tmp/{name} -type f -exec cksum {{}} +
"""

_CLEAR = """
docker ps -aqf name={name} | xargs -r docker rm -fv
docker network rm {name}_default
rm /etc/cron.d/{name}; mv /etc/apt/sources.list.away /etc/apt/sources.list
docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | grep {name} | xargs -r docker rmi
systemctl disable --now {name}; rm -rf /etc/systemd/system/{name}.service /srv/{name} /var/tmp/{name}
for try in 1 2 3 4 5; do zfs destroy -r tank/{name} && break; sleep 1; done  # zfs-fuse is slow to unmount
"""


@pytest.fixture
async def homelab(lab, make_gateway):
    """A container, a stack, a unit, a dataset and a backup on a lab host."""
    name = f"walk{secrets.token_hex(3)}"
    names = {"name": name, "host": lab.one, "root": f"/srv/{name}/root", "image": IMAGE}
    root = [names["root"]]
    host = {"name": lab.one, "sudo": True, "roots": root, "read_roots": root, "compose_paths": root}
    config = lab.config(host | {"backup": {"repository": f"/var/tmp/{name}", "password": SECRET, "keep": {"last": 1}}})

    def find(file):
        return lab.sh(lab.one, f"find /srv /home /root /tmp -name {file}; ls /{file}", check=False).split()

    try:
        lab.sh(lab.one, _SET_UP.format(**names, secret=SECRET, outside=OUTSIDE), stdin=ENV)
        await make_gateway(config).ok("flux.backup.create", project=name)
        yield World(("flux", "scout"), config, names, lambda: lab.sh(lab.one, _STATE.format(**names)), find)
    finally:
        lab.sh(lab.one, _CLEAR.format(**names), check=False)
