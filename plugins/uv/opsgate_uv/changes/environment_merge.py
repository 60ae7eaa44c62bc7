"""Taking one change out of an environment in which packages have come and gone since."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from opsgate_uv.inputs import canonical
from opsgate_uv.project.installs import Install, Installs
from opsgate_uv.project.manifests import LockFile


@dataclass(frozen=True)
class EnvironmentMerge:
    before: Installs
    left: Installs
    """What the change left."""
    now: Installs
    lock_before: LockFile
    lock_now: LockFile
    lock: LockFile
    """The lock once the change is out of it."""
    declared_since: Collection[str]
    requires: Mapping[str, list[str]]
    """The requirements of the installed packages."""

    def result(self) -> tuple[Installs, list[str]]:
        """What should be installed, and the later work that this loses or breaks."""
        goal, lost, needed = dict(self.now), [], self._needed_since()
        old_labels, labels_now, labels = (lock.labels() for lock in (self.lock_before, self.lock_now, self.lock))
        for name in sorted(self.before.keys() | self.left.keys() | self.now.keys()):
            old, ours, theirs = self.before.get(name), self.left.get(name), self.now.get(name)
            locked = self.lock.versions.get(name, [])
            relocked = labels.get(name) != labels_now.get(name)
            locked_since = labels.get(name) != old_labels.get(name)
            if old == ours and not relocked:
                continue
            if theirs and locked_since and theirs.version in locked:
                continue
            if theirs is None and ours and not (relocked and name not in labels_now):
                continue  # uninstalled since
            if old and locked_since and name in old_labels and old.version not in locked:
                old = Install(locked[0], "unknown") if locked else None
            if theirs and old is None and name in needed:
                continue
            if theirs and theirs not in (old, ours):
                if old == ours and theirs.version not in self.lock_now.versions.get(name, ()):
                    continue  # installed by hand since, and none of the change's business
                lost.append(f"{name} {theirs.version} in the environment")
            goal.pop(name, None)
            goal.update({name: old} if old else {})
        return goal, [*lost, *self._broken(goal)]

    def _installed_since(self) -> set[str]:
        """Except those that leave with the lock, and the project's own, whose requirements are about to change."""
        leaving = self.lock_now.versions.keys() - self.lock.versions.keys()
        changed = {name for name, install in self.now.items() if install != self.left.get(name)}
        return changed - leaving - self.lock_now.members

    def _needed_since(self) -> set[str]:
        """What later work relies on: packages that it declared, and all that those and its own packages require."""
        needed = set(self.declared_since)
        waiting = [*needed, *self._installed_since()]
        while waiting:
            found = {name for name, _ in self._requirements(waiting.pop())} - needed
            needed |= found
            waiting += found
        return needed

    def _broken(self, goal: Installs) -> Iterator[str]:
        from packaging.specifiers import SpecifierSet

        for name in sorted(self._installed_since()):
            for other, bounds in self._requirements(name) if goal.get(name) == self.now[name] else ():
                moves = other in goal and goal[other] != self.now.get(other)
                if moves and not SpecifierSet(bounds).contains(goal[other].version, prereleases=True):
                    yield f"the use of {name}, which needs {other}{bounds}"

    def _requirements(self, name: str) -> Iterator[tuple[str, str]]:
        """Names and bounds, without those of extras."""
        from packaging.requirements import InvalidRequirement, Requirement

        for line in self.requires.get(name, ()):
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                continue
            if "extra" not in str(requirement.marker):
                yield canonical(requirement.name), str(requirement.specifier)
