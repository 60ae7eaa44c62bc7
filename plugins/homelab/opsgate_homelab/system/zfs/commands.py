"""Running `zfs` and `zpool`, and the names that may be passed to them."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from opsgate import Completed, Denied, Failed, Machine, MissingProgram, NotFound

NEEDS_RIGHTS = "The user can set `sudo: true` on that host in the config, or grant the right with `zfs allow`."

# To `zfs destroy`, a comma makes a list of snapshots and a percent sign a range.
_PART = r"[A-Za-z0-9_.: -]+"
_POOL = r"[A-Za-z][A-Za-z0-9_.: -]*"
_DATASET = rf"{_POOL}(/{_PART})*"


def _name_validator(pattern: str, example: str) -> AfterValidator:
    def check(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"must be one name, such as {example}, of letters, digits and _ . : -")
        return name

    return AfterValidator(check)


PoolName = Annotated[str, Field(max_length=255), _name_validator(_POOL, "tank")]
DatasetName = Annotated[str, Field(max_length=255), _name_validator(_DATASET, "tank/media")]
SnapshotName = Annotated[str, Field(max_length=255), _name_validator(rf"(({_DATASET})?@)?{_PART}", "tank/media@monday")]


class NoExactNumbers(Failed):
    """zfs-fuse's `list` commands lack `-p`."""


def is_refusal(said: str) -> bool:
    """Whether ZFS said that this user lacks the rights."""
    return bool(re.search(r"permission denied|must be run as root|insufficient privileges", said, re.IGNORECASE))


def is_unloaded(said: str) -> bool:
    """The programs are installed, but ZFS itself does not run."""
    return bool(re.search(r"modules (are not|cannot be auto-)\s?loaded|/dev/zfs and|zfs-fuse daemon is running", said))


async def read(machine: Machine, argv: Sequence[str]) -> str:
    """Run a command that changes nothing. OpenZFS lets anyone do that, so sudo is used only after a refusal."""
    done = await _run(machine, argv, sudo=False)
    if done.exit_code and is_refusal(done.error_text) and machine.host.sudo:
        done = await _run(machine, argv, sudo=True)
    return _output_or_raise(machine, done)


async def change(machine: Machine, argv: Sequence[str]) -> None:
    _output_or_raise(
        machine, await _run(machine, argv, sudo=machine.host.sudo, timeout=machine.context.limits.job_timeout)
    )


async def _run(machine: Machine, argv: Sequence[str], sudo: bool, timeout: float | None = None) -> Completed:
    try:
        # Under sudo there are no variables, so that a sudoers rule for zfs and zpool alone is enough.
        env = {} if sudo else {"LC_ALL": "C"}
        return await machine.run(argv, env=env, sudo=sudo, ok=None, timeout=timeout)
    except MissingProgram as error:
        if sudo:
            raise
        raise _no_zfs(machine) from error


def _no_zfs(machine: Machine) -> MissingProgram:
    return MissingProgram(f"{machine.name} has no ZFS.", "scout df lists its filesystems.")


def _output_or_raise(machine: Machine, done: Completed) -> str:
    if not done.exit_code:
        return done.text
    said = " ".join(done.error_text.partition("usage:")[0].split())[:500]
    if is_refusal(said):
        raise Denied(f"ZFS on {machine.name} refuses this user: permission denied.", NEEDS_RIGHTS)
    if is_unloaded(said):
        raise _no_zfs(machine)
    if "invalid option 'p'" in said:
        raise NoExactNumbers(f"On {machine.name}: {said}")
    if "does not exist" in said or "no such pool" in said:
        raise NotFound(f"On {machine.name}: {said}.", "scout zfs.datasets and zfs.snapshots list what there is.")
    raise Failed(f"ZFS failed on {machine.name}: {said or f'exit code {done.exit_code}'}")
