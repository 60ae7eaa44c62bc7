"""Beside plain git on a twin repository, under varied settings, every change ends the same or says why not."""

import os
import random
import shutil
import subprocess

import pytest

from tests.hug.repos import IDENTITY, Folder
from tests.hug.twins import CHANGES, FILES, build_world, state_of

LEVELS = ("system", "global", "included", "local")
# With fixed dates, equal commits have equal ids.
DATES = {"GIT_AUTHOR_DATE": "2024-01-01T00:00:00Z", "GIT_COMMITTER_DATE": "2024-01-01T00:00:00Z"}
SIGNER = """#!/bin/sh
cat >/dev/null
printf '\\n[GNUPG:] SIG_CREATED \\n' >&2
printf '%s\\n' '-----BEGIN PGP SIGNATURE-----' '-----END PGP SIGNATURE-----'
"""


def case(name, settings, chance):
    placed = [(chance.choice(LEVELS), setting) for setting in " ".join(settings).split()]
    return pytest.param(CHANGES[name], placed, id=f"{name}: {' '.join(settings)}")


def mixed_cases(seed, names):
    """Each change under two of its own settings and one other."""
    for name in names:
        chance = random.Random(f"{seed} {name}")
        yield case(name, [*chance.sample(CHANGES[name].settings, 2), chance.choice(FILES)], chance)


def single_cases(names):
    for name in names:
        for setting in ("", *CHANGES[name].settings):
            yield case(name, [setting], random.Random(name + setting))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    (folder / ".gitconfig").write_text(IDENTITY)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
            patch.delenv(name)
        for name, value in {"HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1", **DATES}.items():
            patch.setenv(name, value)
        build_world(folder / "world")
    return folder / "world"


@pytest.fixture
def compare(world, gateway, home, monkeypatch):
    signer = Folder(home).write("signer", SIGNER, 0o755)
    (home / ".gitconfig").write_text(f"{IDENTITY}[gpg]\nprogram = {signer}\n[include]\npath = included\n")
    for name, value in {"GIT_CONFIG_SYSTEM": str(home / "system"), "GIT_EDITOR": ":", **DATES}.items():
        monkeypatch.setenv(name, value)

    def shell(line, twin):
        return subprocess.run(line, shell=True, cwd=twin / "app", capture_output=True, stdin=subprocess.DEVNULL)

    async def compare(change, settings):
        ours, plain = home / "ours", home / "plain"
        shutil.copytree(world, ours)
        shell(change.before, ours)
        app = Folder(ours / "app")
        branch = app.git("branch", "--show-current")
        files = {"global": home / ".gitconfig", "local": app.path / ".git/config"}
        for level, setting in settings:
            app.git("config", "--file", files.get(level, home / level), "--add", *setting.format(branch).split("=", 1))
        shutil.copytree(ours, plain)
        for twin in (ours, plain):
            shell("git update-index --refresh", twin)

        plain_failed = shell(change.plain, plain).returncode != 0
        for _ in range(2):
            reply = await gateway.approved(f"hug.{change.action}", cwd=str(app.path), **change.arguments)
            if "Repeat the call to get a plan" not in reply.text:
                break
        assert not reply.error or reply.error.kind != "internal", reply.text
        said = str([reply.data.get(key) for key in ("warnings", "notes", "error")]).lower()
        names = [setting.format(branch).partition("=")[0].lower() for _, setting in settings]
        if not ("plain git" in said and any(name in said for name in [*names, "push.default"])):
            assert state_of(ours) == state_of(plain), reply.text
            assert reply.is_error == plain_failed, reply.text

    return compare


@pytest.mark.parametrize(("change", "settings"), [*mixed_cases(0, CHANGES), *single_cases(["push"])])
async def test_a_change_ends_as_plain_gits_does_or_says_why_not(compare, change, settings):
    await compare(change, settings)


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "settings"), [*single_cases(CHANGES), *(one for seed in (1, 2, 3) for one in mixed_cases(seed, CHANGES))]
)
async def test_so_it_does_under_each_setting_and_more_mixes(compare, change, settings):
    await compare(change, settings)
