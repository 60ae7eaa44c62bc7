"""Wheels and small projects for tests of the real uv, with no network.

Import the fixtures `wheelhouse`, `uv_env` and `make_project` into a conftest.py or a test module to use them.
"""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from opsgate import Executor

UV = find_uv_bin()
PYTHON = os.path.realpath(sys.executable)
MINOR = f"{sys.version_info.major}.{sys.version_info.minor}"

WHEELS = {
    "alpha": {"1.0": [], "2.0": []},
    "beta": {"1.0": ["alpha>=1"], "2.0": ["alpha>=1"]},
    "gamma": {"1.0": [], "2.0": []},
    "delta": {"1.0": [], "2.0": []},
    "old-only": {"1.0": ["alpha<2"]},
    "new-only": {"1.0": ["alpha>=2"]},
}
"""Name, version and requirements. Each is a module with `VERSION`, and a command of its name that prints it."""


def build_wheel(folder, name, version, requires=()):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{module}.py": f"VERSION = {version!r}\n\ndef main():\n    print({name!r}, VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = Path(folder) / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for inside, text in files.items():
            wheel.writestr(inside, text)
    return path


def offline_config(wheelhouse):
    """A uv.toml whose only index is a folder of wheels."""
    return f'python-downloads = "manual"\n[[index]]\nurl = "{wheelhouse}"\nformat = "flat"\ndefault = true\n'


def pyproject(name, dependencies=(), more=""):
    head = f'[project]\nname = "{name}"\nversion = "0.1.0"\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = {json.dumps(list(dependencies))}\n{more}"


class SampleProject:
    def __init__(self, path):
        self.path = Path(path)

    def __truediv__(self, name):
        return self.path / name

    def __str__(self):
        return str(self.path)

    def uv(self, *words):
        done = subprocess.run([UV, *words], cwd=self.path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def installed(self):
        """Name and version of what is in .venv."""
        found = (path.stem.split("-") for path in self.path.glob(".venv/lib/*/site-packages/*.dist-info"))
        return {name.replace("_", "-"): version for name, version in found}

    def origins(self):
        """Where each package in .venv that is not from an index came from."""
        found = self.path.glob(".venv/lib/*/site-packages/*.dist-info/direct_url.json")
        records = {path.parent.name.split("-")[0]: json.loads(path.read_text()) for path in found}
        return {
            name: (
                record["url"],
                record.get("dir_info", {}).get("editable", False),
                record.get("vcs_info", {}).get("commit_id"),
            )
            for name, record in records.items()
        }

    def files(self):
        """Every file's bytes, to show that nothing was written."""
        paths = (path for path in self.path.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.read_bytes() if path.is_file() and not path.is_symlink() else None for path in paths}

    def definition(self):
        paths = self / "pyproject.toml", self / "uv.lock"
        return [path.read_bytes() if path.exists() else None for path in paths]


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels").resolve()
    for name, versions in WHEELS.items():
        for version, requires in versions.items():
            build_wheel(folder, name, version, requires)
    return folder


@pytest.fixture
def uv_env(home, wheelhouse, monkeypatch):
    """uv and a Python on the PATH, the wheelhouse as the user's index, and none of this machine's settings."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_", "VIRTUAL_ENV", "CONDA_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    programs = home.parent / "programs"
    programs.mkdir()
    (programs / "uv").symlink_to(UV)
    (programs / "python3").symlink_to(PYTHON)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(programs))
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    (home / ".config/uv").mkdir(parents=True)
    (home / ".config/uv/uv.toml").write_text(offline_config(wheelhouse))


@pytest.fixture
def make_project(home, uv_env):
    """`make_project("alpha", "beta")`: a project in the home folder, synced at the oldest versions unless told not."""

    def make(*dependencies, name="app", more="", sync=True):
        project = SampleProject(home / name)
        project.path.mkdir(parents=True)
        (project / "pyproject.toml").write_text(pyproject(project.path.name, dependencies, more))
        if sync:
            project.uv("sync", *(f"--upgrade-package={name}==1.0" for name in WHEELS))
        return project

    return make


BACKEND = """
import pathlib, shutil
pathlib.Path({marker!r}).touch()

def build_wheel(folder, *_, **__):
    return pathlib.Path(shutil.copy({wheel!r}, folder)).name

build_editable = build_wheel
"""


def give_backend(project, requires=(), dynamic='"version"'):
    """Make a project that only its own build backend can describe. Returns a path that exists once that has run."""
    marker = project.path.parent / "backend-ran"
    wheel = build_wheel(project.path.parent, project.path.name, "3.0", requires)
    (project / "backend.py").write_text(BACKEND.format(marker=str(marker), wheel=str(wheel)))
    text = (project / "pyproject.toml").read_text().replace('version = "0.1.0"', f"dynamic = [{dynamic}]")
    if "dependencies" in dynamic:
        text = text.replace("dependencies = []\n", "")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (project / "pyproject.toml").write_text(text + system)
    return marker


def moves(rows):
    return [(row["name"], row["old"], row["new"]) for row in rows]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def undo_unasked(gateway, done):
    reply = await gateway.call("gateway.undo.apply", id=done["undo"])
    assert reply.question is None and not reply.is_error, reply.text
    return reply.data


class Intercepting(Executor):
    """Hands each command to `before`, which may act, or return another command to run in its place."""

    def __init__(self, before, host, inner):
        self.before, self.inner = before, inner

    async def run(self, command):
        return await self.inner.run(self.before(command) or command)

    async def forward(self, socket):
        return await self.inner.forward(socket)

    async def connect(self, port):
        return await self.inner.connect(port)

    async def aclose(self):
        await self.inner.aclose()
