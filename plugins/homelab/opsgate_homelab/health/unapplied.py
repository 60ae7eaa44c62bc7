"""The check for stacks whose files were edited, and whose containers still run the old definition.

A file that is newer than a container only raises the question. Compose's own hashes answer it, so a touched file or a
new comment is no finding.
"""

import json
import posixpath
import time
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from opsgate import Completed, is_within, together
from opsgate_homelab.compose import labels
from opsgate_homelab.compose.definition import AS_RESOLVED, Definition
from opsgate_homelab.compose.source import ComposeOperationError, Source, compose
from opsgate_homelab.compose.stack import Stack
from opsgate_homelab.compose.store import ProjectRecord
from opsgate_homelab.docker.client import Engine
from opsgate_homelab.docker.models import ContainerSummary
from opsgate_homelab.health.findings import Checkup
from opsgate_homelab.health.verdicts import Verdicts, kept_verdicts
from opsgate_homelab.system.formatting import clipped, counted, format_duration
from opsgate_homelab.system.scripts import SCRIPT_TIMEOUT_SECONDS

MOST_NEW_COMPARISONS = 4
"""Each starts Compose three times. The likeliest stacks go first, and the next triage goes on with the rest."""
APPLIED_SECONDS = 30 * 86400
UNAPPLIED_SECONDS = 86400
RETRY_SECONDS = 60

_ALL_PROFILES = ["*"]
_UNSET_WARNING = "variable is not set"
_NEEDS_VARIABLE = "required variable"
_UNSET_VARIABLES = "they use variables that no file sets"
_REJECTED = "Compose rejects the stack's files, so `up` would fail"

# For a folder, which ends in a slash, it prints the real path and takes in the files that `env_file` usually names.
# The change time also moves when an older copy is put in a file's place.
_STAT = r"""
for path do
  shift
  case $path in
    */) cd -P "$path" 2>/dev/null && printf 'folder\t%s\t%s\n' "$path" "$PWD"
        set -- "$@" "$path".env "$path".env.* "$path"*.env ;;
    *) set -- "$@" "$path" ;;
  esac
done
stat -L -c "$(printf 'file\t%%n\t%%Z %%z %%s')" -- "$@" 2>/dev/null
exit 0
"""


@dataclass
class _Edit:
    stack: Stack
    stamps: dict[str, str]
    """Each file's change time in seconds, and then more that tells one version from the next."""

    def changed_at(self, file: str) -> int:
        return int(self.stamps[file].partition(" ")[0])

    @property
    def newest_file(self) -> str:
        return max(self.stamps, key=self.changed_at)

    @property
    def at(self) -> int:
        return self.changed_at(self.newest_file)

    @property
    def is_after_last_up(self) -> bool:
        return self.at >= max(container.created for container in self.stack.containers)

    @property
    def basis(self) -> object:
        return sorted(self.stamps.items()), [container.id for container in self.stack.containers]


async def check_stack_files(
    checkup: Checkup, engine: Engine, rows: Sequence[ContainerSummary], all_rows: Sequence[ContainerSummary]
) -> None:
    """Check the running stacks that any of `rows` belongs to."""
    projects = {labels.project_of(row) for row in rows}
    stacks = _running_stacks(engine, [row for row in all_rows if labels.project_of(row) in projects])
    edits = await _edits(checkup, engine, stacks) if stacks else []
    if not edits:
        return
    async with kept_verdicts(checkup.machine, "stacks") as verdicts:
        due = [edit for edit in edits if not verdicts.get(edit.basis)]
        due.sort(key=lambda edit: (edit.is_after_last_up, edit.at), reverse=True)
        if later := due[MOST_NEW_COMPARISONS:]:
            checkup.skipped[f"the files of {counted(len(later), 'more stack')}"] = "the next triage goes on with them"
        await together(_compare(edit, verdicts) for edit in due[:MOST_NEW_COMPARISONS])
    for edit in edits:
        verdict, name = verdicts.get(edit.basis), edit.stack.name
        if verdict and verdict.severity:
            evidence = f"{edit.newest_file} changed {format_duration(time.time() - edit.at)} ago; {verdict.evidence}"
            preview = {"project": name, "dry_run": "true"}
            checkup.add(verdict.severity, "stack_unapplied", name, evidence, "flux_write.compose.up", **preview)
        elif verdict and verdict.evidence:
            checkup.skipped[f"the files of {name}"] = verdict.evidence


def _running_stacks(engine: Engine, rows: Sequence[ContainerSummary]) -> list[Stack]:
    members: dict[str, list[ContainerSummary]] = {}
    for row in rows:
        if (project := labels.project_of(row)) and labels.HASH in row.labels and not labels.is_one_off(row):
            members.setdefault(project, []).append(row)
    stacks = []
    for project, containers in members.items():
        source = Source.of(project, containers)
        # A service that was started from other files than the rest is not described by these.
        own = [row for row in containers if set(Source.of(project, [row]).files) <= set(source.files)]
        if source.folder and source.files and "-" not in source.files and any(map(labels.is_up, own)):
            stacks.append(Stack(engine, ProjectRecord(source=source), own))
    return stacks


async def _edits(checkup: Checkup, engine: Engine, stacks: Sequence[Stack]) -> list[_Edit]:
    """The stacks that have a file newer than one of their containers, among those whose files this call may read."""
    machine = checkup.machine
    named = {stack.name: stack.source.paths(*stack.source.files, *stack.source.env_files) for stack in stacks}
    paths = {*(f"{stack.source.folder}/" for stack in stacks), *(path for files in named.values() for path in files)}
    stat = machine.shell(_STAT, *sorted(paths), sudo=engine.needs_root, timeout=SCRIPT_TIMEOUT_SECONDS)
    reads: list[Awaitable[Any]] = [stat, machine.roots()]
    done: Completed = (await together(reads))[0]
    rows = [fields for line in done.text.split("\n") if len(fields := line.split("\t")) == 3]
    real_folders = {path.removesuffix("/"): real for kind, path, real in rows if kind == "folder"}
    stamps = {path: stamp for kind, path, stamp in rows if kind == "file"}
    edits = []
    for stack in stacks:
        folder = stack.source.folder
        if folder not in real_folders or not stamps.keys() >= set(named[stack.name]):
            continue  # as for a stack that Portainer started from files in its own container
        files = [path for path in stamps if path in named[stack.name] or posixpath.dirname(path) == folder]
        edit = _Edit(stack, {path: stamps[path] for path in files})
        if edit.at < min(container.created for container in stack.containers):
            continue
        real_files = [real_folders[folder] + f.removeprefix(folder) if is_within(f, folder) else f for f in files]
        if all(await together(map(machine.may_read, real_files))):
            edits.append(edit)
        else:
            checkup.skipped[f"the files of {stack.name}"] = "closed to this call"
    return edits


async def _compare(edit: _Edit, verdicts: Verdicts) -> None:
    """Compose's own words are never shown, since they may quote any file that the stack draws in."""
    stack = edit.stack
    try:
        done = await compose(stack.engine, stack.source, [*AS_RESOLVED, "--no-consistency"], _ALL_PROFILES)
    except ComposeOperationError as error:
        if "permission denied" in error.output.stderr.lower():
            verdicts.keep(edit.basis, RETRY_SECONDS, None, "the user may not read them")
        elif _NEEDS_VARIABLE in error.output.stderr:
            verdicts.keep(edit.basis, UNAPPLIED_SECONDS, None, _UNSET_VARIABLES)
        else:
            verdicts.keep(edit.basis, RETRY_SECONDS, "warning", _REJECTED)
        return
    model = json.loads(done.stdout)
    defined = model.get("services") or {}
    existing = {labels.service_of(container) for container in stack.containers}
    profiles = sorted({defined[name]["profiles"][0] for name in existing if defined.get(name, {}).get("profiles")})
    definition = Definition(stack, model, profiles, wanted=[], unset=[], plain_files=(), file_digests={})
    try:
        changed = await definition.changed()
    except ComposeOperationError:
        verdicts.keep(edit.basis, RETRY_SECONDS, "warning", _REJECTED)
        return
    # A container that is newer than the files was made from them, whatever else makes its hash differ.
    older = {labels.service_of(container) for container in stack.containers if container.created <= edit.at}
    changed, removed = changed & older, older - defined.keys()
    added = {n for n in defined.keys() - existing if definition.replicas(n) and not defined[n].get("profiles")}
    if changed and _UNSET_WARNING in done.error_text:
        verdicts.keep(edit.basis, UNAPPLIED_SECONDS, None, _UNSET_VARIABLES)
    elif changed or removed:
        verdicts.keep(edit.basis, UNAPPLIED_SECONDS, "warning", _describe(changed, removed, added))
    elif added and edit.is_after_last_up:  # it may have been left out on purpose
        verdicts.keep(edit.basis, UNAPPLIED_SECONDS, "info", _describe(changed, removed, added))
    else:
        verdicts.keep(edit.basis, APPLIED_SECONDS)


def _describe(changed: Collection[str], removed: Collection[str], added: Collection[str]) -> str:
    ways = {"running an older definition": changed, "no longer defined": removed, "defined, with no container": added}
    return "; ".join(f"{way}: {clipped(', '.join(sorted(names)))}" for way, names in ways.items() if names)
