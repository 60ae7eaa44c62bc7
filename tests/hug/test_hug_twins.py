"""Beside plain git on a twin repository, under varied settings, every change ends the same or says why not."""

import itertools
import os
import random
import shutil
import subprocess
from functools import partial

import pytest

from tests.hug.repos import IDENTITY, Folder, Hug
from tests.hug.twins import CHANGES, FILES, PATCH, build_world, state_of

# With fixed dates, equal commits have equal ids.
DATES = {"GIT_AUTHOR_DATE": "2024-01-01T00:00:00Z", "GIT_COMMITTER_DATE": "2024-01-01T00:00:00Z"}
SIGNER = """#!/bin/sh
cat >/dev/null
printf '\\n[GNUPG:] SIG_CREATED \\n' >&2
printf '%s\\n' '-----BEGIN PGP SIGNATURE-----' '-----END PGP SIGNATURE-----'
"""
NO_CHECKOUT = ("fix up", "reword")
"""Plain git checks the files out again for these, and so may convert their line ends."""


def mixed(name, seed):
    """Two of a change's own settings, and one other."""
    chance = random.Random(f"{seed} {name}")
    usable = PATCH if CHANGES[name].hunks else FILES
    others = [one for one in usable if not (name in NO_CHECKOUT and "autocrlf" in one)]
    return " ".join([*chance.sample(CHANGES[name].settings, 2), chance.choice(others)])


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
    for name, value in {"GIT_CONFIG_SYSTEM": str(home / "system"), "GIT_EDITOR": ":", **DATES}.items():
        monkeypatch.setenv(name, value)
    numbers = itertools.count()

    def shell(line, twin):
        return subprocess.run(line, shell=True, cwd=twin / "app", capture_output=True, stdin=subprocess.DEVNULL)

    def make_twins(change, settings):
        """Each setting goes to a level of its own choosing. Returns the twins and the settings' names."""
        (home / ".gitconfig").write_text(f"{IDENTITY}[gpg]\nprogram = {signer}\n[include]\npath = included\n")
        (home / "system").write_text("")
        (home / "included").write_text("")
        ours, plain = home / f"ours-{next(numbers)}", home / f"plain-{next(numbers)}"
        shutil.copytree(world, ours)
        shell(change.before, ours)
        app, chance = Folder(ours / "app"), random.Random(change.plain + settings)
        pairs = [one.split("=", 1) for one in settings.replace("{}", app.git("branch", "--show-current")).split()]
        levels = [home / "system", home / ".gitconfig", home / "included", app.path / ".git/config"]
        for key, value in pairs:
            app.git("config", "--file", chance.choice(levels), "--add", key, value)
        shutil.copytree(ours, plain)
        for twin in (ours, plain):
            shell("git update-index --refresh", twin)
        return ours, plain, [key.lower() for key, _ in pairs]

    async def compare(change, settings):
        ours, plain, names = make_twins(change, settings)
        plain_failed = shell(change.plain, plain).returncode != 0
        call = partial(gateway.approved, f"hug.{change.action}", cwd=str(ours / "app"), **change.arguments)
        if change.hunks:
            ids = await Hug(gateway, cwd=str(ours / "app")).hunks()
            call = partial(call, hunks=[ids[number] for number in change.hunks])
        planned, reply = await call(dry_run=True), await call()
        if "Repeat the call to get a plan" in reply.text:
            reply = await call()
        assert not reply.error or reply.error.kind != "internal", reply.text
        said = [*planned.data.get("warnings", ()), str(reply.error)]
        reasons = [line.lower() for line in said if "plain git" in line.lower()]
        # Unset, push.default refuses a branch whose upstream has another name.
        if not any(name in reason for name in (*names, "push.default") for reason in reasons):
            assert state_of(ours) == state_of(plain), (settings, reply.text)
            assert reply.is_error == plain_failed, (settings, reply.text)

    return compare


@pytest.mark.sampled
@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_ends_as_plain_gits_does_or_says_why_not(compare, name):
    await compare(CHANGES[name], mixed(name, 0))


@pytest.mark.sampled
@pytest.mark.parametrize("setting", CHANGES["push"].settings)
async def test_a_push_lands_where_plain_gits_does_or_says_that_it_will_not(compare, setting):
    await compare(CHANGES["push"], setting)


@pytest.mark.parametrize(
    ("name", "setting"),
    [("pull forward", "branch.{}.mergeOptions=--squash"), ("switch to a remote's", "branch.autoSetupMerge=false")],
)
async def test_a_setting_that_takes_a_step_away_is_followed(compare, name, setting):
    await compare(CHANGES[name], setting)


@pytest.mark.parametrize(
    ("name", "setting"),
    [("commit hunks", "commit.cleanup=verbatim"), ("squash a branch", "branch.{}.mergeOptions=--no-ff")],
)
async def test_a_rare_setting_is_followed_or_named(compare, name, setting):
    await compare(CHANGES[name], setting)


@pytest.mark.long
@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_under_each_setting_and_more_mixes(compare, name):
    for settings in ("", *CHANGES[name].settings, *(mixed(name, seed) for seed in (1, 2, 3))):
        await compare(CHANGES[name], settings)
