"""Reading and rebuilding the things that undos act on, for scripts/save_sample.py and the test of its samples."""

import hashlib
import io
import json
import os
import shutil
import sqlite3
import stat
import subprocess
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.uv.support import build_wheel

SAVED = Path(__file__).parent / "saved"
SAMPLE_HOME = "/tmp/opsgate-sample"
"""The home folder in which every sample is written."""

STACKS = "/srv/saved-sample"
IMAGE = "localhost:5000/saved-sample:latest"
BUSYBOX = "/usr/bin/busybox:/busybox:ro"


@contextmanager
def in_sample_home():
    """For a script that writes a sample: a new home and working folder, which goes afterwards."""
    home = Path(SAMPLE_HOME)
    home.mkdir()
    try:
        os.environ["HOME"] = str(home)
        os.chdir(home)
        yield home
    finally:
        shutil.rmtree(home)


def dump_state(path):
    with closing(sqlite3.connect(path)) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])


def variables(address, ssh_config):
    """What a sample's config takes from the environment."""
    return {"SAMPLE_ADDRESS": address, "SAMPLE_SSH_CONFIG": str(ssh_config), "SAMPLE_TOKEN": "0123456789abcdef" * 2}


def git(folder, *words, stdin=b""):
    done = subprocess.run(["git", *words], cwd=folder, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def build_wheels(home):
    (home / "wheels").mkdir()
    for name, version in (("alpha", "1.0"), ("alpha", "2.0"), ("gamma", "1.0")):
        build_wheel(home / "wheels", name, version)


def read_tree(folder):
    """Each path below a folder as [mode, content], or ["link", target]. Bytes are read as Latin-1."""
    tree = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if name.parts[0] in (".git", ".venv"):
            continue
        if path.is_symlink():
            tree[str(name)] = ["link", os.readlink(path)]
        else:
            content = path.read_bytes().decode("latin-1") if path.is_file() else None
            tree[str(name)] = [f"{stat.S_IMODE(path.stat().st_mode):o}", content]
    return tree


def write_tree(folder, tree):
    for name, (mode, content) in tree.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode == "link":
            path.symlink_to(content)
            continue
        if content is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content.encode("latin-1"))
        path.chmod(int(mode, 8))


class Server:
    """The lab host that a sample's config calls `nas`. All that is put there is named saved-sample*."""

    def __init__(self, lab):
        self._lab = lab

    def sh(self, script, **options):
        return self._lab.sh(self._lab.one, script, **options).strip()

    def add_unit(self, name, needs=None):
        head = f"[Unit]\nRequires={needs}.service\n" if needs else ""
        text = f"{head}[Service]\nExecStart=sleep 9999\n[Install]\nWantedBy=multi-user.target\n"
        self.sh(f"cat >/etc/systemd/system/{name}.service && systemctl daemon-reload", stdin=text)

    def load_image(self, version):
        """Make IMAGE mean this version, and return its id.

        The id is the same on every lab because the image has no files: its containers mount the host's busybox.
        """
        layer = bytes(1024)
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {
                "Cmd": ["/busybox", "sleep", "9999"],
                "Env": [f"VERSION={version}"],
                "Labels": {"saved-sample": "1"},
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
        files = {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
        self.sh("docker load", stdin=_archive(files))
        return self.image_id()

    def image_id(self):
        return self.inspect(IMAGE)["Id"]

    def inspect(self, name):
        return json.loads(self.sh(f"docker inspect {name}"))[0]

    def run(self, name):
        """Returns the container's id."""
        return self.sh(f"docker run -d --init --name {name} -e MODE=mine -v {BUSYBOX} {IMAGE}")

    def define(self, project):
        """Write a project of one service, `web`, under a name that no search finds. Returns its Compose command."""
        text = json.dumps({"services": {"web": {"image": IMAGE, "init": True, "volumes": [BUSYBOX]}}})
        self.sh(f"mkdir -p {STACKS}/{project} && cat >{STACKS}/{project}/stack.yaml", stdin=text)
        return f"docker compose -f {STACKS}/{project}/stack.yaml"

    def clear(self):
        script = f"""
        docker ps -aqf name=saved-sample | xargs -r docker rm -fv
        docker network ls -qf name=saved-sample | xargs -r docker network rm
        docker images -aqf label=saved-sample | uniq | xargs -r docker rmi -f
        rm -rf {STACKS}
        cd /etc/systemd/system && for unit in saved-sample*.service; do
          systemctl disable --now "$unit"; systemctl reset-failed "$unit"; rm -f "$unit"
        done
        systemctl daemon-reload
        """
        self.sh(script, check=False)


def _archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
