"""Putting packages back into an environment, each from where it came."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opsgate import Denied, Failed, Machine, together
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import exists
from opsgate_uv.project.installs import Install, Installs
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.missing_files import find_missing_files
from opsgate_uv.project.venv import read_environment


async def uninstall(uv: Uv, root: str, names: Iterable[str]) -> None:
    if names := sorted(names):
        await uv.apply("pip", "uninstall", "--python=.venv/bin/python", "--", *names, cwd=root)


def is_locked(name: str, install: Install, lock: LockFile) -> bool:
    """Whether a sync may bring it back: the lock has that version, and from an index only if it came from one."""
    if not {install.version, "dynamic"}.intersection(lock.versions.get(name, ())):
        return False
    return install.origin == "unknown" or (install.origin == "index") != (name in lock.members or name in lock.sources)


async def obstacles(machine: Machine, installs: Installs, lock: LockFile) -> dict[str, str]:
    """The packages that cannot come back, each with the reason, as far as that can be seen beforehand."""
    reasons = await together(_obstacle(machine, name, install, lock) for name, install in installs.items())
    return {name: reason for name, reason in zip(installs, reasons, strict=True) if reason}


async def _obstacle(machine: Machine, name: str, install: Install, lock: LockFile) -> str:
    if install.origin == "unknown" and not is_locked(name, install, lock):
        return "where it came from is not known, and an index may hold another package of that name"
    if path := install.path:
        if not await exists(machine, path):
            return f"{path} is gone"
        if not is_locked(name, install, lock):
            try:
                await machine.confine(path)
            except Denied:
                return f"{path} is outside the roots"
    return ""


@dataclass
class Reinstaller:
    uv: Uv
    root: str
    folder: str
    lock: LockFile
    sync_flags: Sequence[str]
    mending: bool = False
    """The packages are installed already, but lack files."""

    async def install(self, wanted: Installs) -> None:
        """Install these and nothing else. The lock goes first, since it knows each one's index and hashes."""
        left = wanted
        for selection in (self.sync_flags, ["--all-packages", "--all-extras", "--all-groups"]):
            locked = [name for name, install in left.items() if is_locked(name, install, self.lock)]
            if locked and not (self.lock.has_conflicts and "--all-packages" in selection):
                await self._sync(locked, selection)
                left = await self._missing(left)
        by_hand = {name: install for name, install in left.items() if install.origin != "unknown"}
        await install_exactly(self.uv, ".venv/bin/python", self.root, by_hand)

    async def _sync(self, names: Sequence[str], selection: Sequence[str]) -> None:
        # Without --python, uv would replace the environment if another Python has been pinned since.
        flags = ["--frozen", "--inexact", f"--python={self.root}/.venv/bin/python", *selection]
        if self.mending:
            flags += [f"--reinstall-package={name}" for name in names]
        await self.uv.apply("sync", *flags, *(f"--only-install-package={name}" for name in names), cwd=self.folder)

    async def _missing(self, wanted: Installs) -> Installs:
        if self.mending:
            damaged = await find_missing_files(self.uv.machine, f"{self.root}/.venv")
            return {name: install for name, install in wanted.items() if name in damaged}
        now = (await read_environment(self.uv.machine, self.root)).installs
        return {name: install for name, install in wanted.items() if not install.is_met_by(now.get(name))}


async def install_exactly(uv: Uv, python: str, folder: str, installs: Installs) -> None:
    """Install each from its origin, without what it requires. The indexes are those of the settings in `folder`."""
    # One from a URL goes alone, so that a URL that no longer answers keeps no other package away.
    batches = [{name: install} for name, install in installs.items() if install.url]
    batches.append({name: install for name, install in installs.items() if not install.url})
    faults = []
    for batch in filter(None, batches):
        words = ["pip", "install", f"--python={python}", "--no-deps", "--reinstall"]
        if not any(install.url for install in batch.values()):
            words.append("--no-sources")
        try:
            await uv.apply(*words, *(install.requirement(name) for name, install in batch.items()), cwd=folder)
        except Failed as error:
            faults.append(f"{', '.join(batch)} cannot come back: {error.message}")
    if faults:
        raise Failed(" ".join(faults))
