"""Putting packages back into an environment, each from where it came."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opsgate import Denied, Failed, Machine
from opsgate_uv.process import Uv
from opsgate_uv.project.discovery import exists
from opsgate_uv.project.installs import Install, Installs
from opsgate_uv.project.manifests import LockFile
from opsgate_uv.project.venv import read_environment


async def uninstall(uv: Uv, root: str, names: Iterable[str]) -> None:
    if names := sorted(names):
        await uv.apply("pip", "uninstall", "--python=.venv/bin/python", "--", *names, cwd=root)


def is_locked(name: str, install: Install, lock: LockFile) -> bool:
    """Whether a sync may bring it back: the lock has that version, and from an index only if it came from one."""
    if not {install.version, "dynamic"}.intersection(lock.versions.get(name, ())):
        return False
    return install.origin == "unknown" or (install.origin == "index") != (name in lock.members or name in lock.sources)


async def obstacle(machine: Machine, name: str, install: Install, lock: LockFile) -> str:
    """Why the package cannot come back, if that can be seen beforehand."""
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

    async def install(self, wanted: Installs) -> None:
        """Install these and nothing else. The lock goes first, since it knows each one's index and hashes."""
        left = wanted
        for selection in (self.sync_flags, ["--all-packages", "--all-extras", "--all-groups"]):
            locked = [name for name, install in left.items() if is_locked(name, install, self.lock)]
            if locked and not (self.lock.has_conflicts and "--all-packages" in selection):
                await self._sync(locked, selection)
                left = await self._missing(left)
        by_hand = {name: install for name, install in left.items() if install.origin != "unknown"}
        # One from a URL goes alone, so that a URL that no longer answers keeps no other package away.
        batches = [{name: install} for name, install in by_hand.items() if install.url]
        batches.append({name: install for name, install in by_hand.items() if not install.url})
        faults = [fault for batch in batches if batch and (fault := await self._install_by_hand(batch))]
        if faults:
            raise Failed(" ".join(faults))

    async def _sync(self, names: Sequence[str], selection: Sequence[str]) -> None:
        # Without --python, uv would replace the environment if another Python has been pinned since.
        flags = ["--frozen", "--inexact", f"--python={self.root}/.venv/bin/python", *selection]
        await self.uv.apply("sync", *flags, *(f"--only-install-package={name}" for name in names), cwd=self.folder)

    async def _missing(self, wanted: Installs) -> Installs:
        now = (await read_environment(self.uv.machine, self.root)).installs
        return {name: install for name, install in wanted.items() if not install.is_met_by(now.get(name))}

    async def _install_by_hand(self, installs: Mapping[str, Install]) -> str:
        """Returns what went wrong, if anything."""
        words = ["pip", "install", "--python=.venv/bin/python", "--no-deps", "--reinstall"]
        if not any(install.url for install in installs.values()):
            words.append("--no-sources")
        try:
            await self.uv.apply(
                *words, *(install.requirement(name) for name, install in installs.items()), cwd=self.root
            )
        except Failed as error:
            return f"{', '.join(installs)} cannot come back: {error.message}"
        return ""
