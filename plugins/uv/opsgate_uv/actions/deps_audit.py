"""deps audit: the known vulnerabilities in a lock, and the calls that fix them."""

import json
import textwrap
from collections.abc import Sequence
from typing import ClassVar, Literal, cast

from pydantic import Field

from opsgate import Failed, NotFound, Page, Result, TimedOut, Unreachable, together
from opsgate_uv.changes.fix_trial import FixTrial, at_least, fix_versions
from opsgate_uv.changes.rehearsal import require_build_guard
from opsgate_uv.inputs import PagedProjectInput
from opsgate_uv.process import ResolutionConflict, StaleLock, Uv
from opsgate_uv.project.discovery import Project, open_project
from opsgate_uv.project.manifests import MAIN
from opsgate_uv.project.vulnerabilities import Advisory, AuditReport, audit_lock
from opsgate_uv.tool import tool

SUMMARY_CHARACTERS = 120
REASON_CHARACTERS = 400

Remedy = Literal["upgrade", "untried", "blocked", "no_fix"]


class Vulnerability(Result):
    json_only: ClassVar = ("aliases", "link")

    name: str
    version: str
    id: str
    fixed_in: str | None
    remedy: Remedy
    summary: str
    aliases: list[str]
    link: str | None


class FixCall(Result):
    """In the form that `gateway.run` takes."""

    tool: str = "uv_write"
    arguments: dict[str, str | list[str]]

    @classmethod
    def of(cls, project: Project, subaction: str, package: list[str], **more: str) -> "FixCall":
        host = {} if project.machine.name == "local" else {"host": project.machine.name}
        where = {"project_path": project.path, **host}
        return cls(arguments={"action": "deps", "subaction": subaction, "package": package, **more, **where})

    def text(self) -> str:
        return f"fix: {self.tool} {json.dumps(self.arguments, ensure_ascii=False, separators=(',', ':'))}"


class BlockedFix(Result):
    name: str
    reason: str
    fix: FixCall | None = None
    """The call that changes the project's bound, if that is what stands in the way."""

    def text(self) -> str:
        return f"- {self.name}: {self.reason}" + (f" This changes that bound:\n  {self.fix.text()}" if self.fix else "")


class Audit(Page[Vulnerability]):
    json_only: ClassVar = ("audited",)

    project: str
    audited: int
    """How many packages were looked up."""
    verdict: str
    fix: FixCall | None = None
    """It fixes the rows whose remedy is `upgrade` or `untried`, on every page."""
    blocked: list[BlockedFix] = Field(default_factory=list)


@tool.read("deps", "audit")
async def audit(uv: Uv, params: PagedProjectInput) -> Audit:
    """Known vulnerabilities in the lock file, and the deps upgrade call that fixes them.

    It covers every extra, group and platform, and sends the packages' names and versions to OSV. The upgrade is tried
    on a copy, so each row's `remedy` is known: `upgrade` (the call in `fix` removes it), `blocked` (`blocked` says by
    what), `no_fix`, or `untried` if uv could not try it. Add `verify` to that call to have the tests check it.
    """
    project = await open_project(uv, params.project_path)
    if not project.has_lock:
        raise NotFound(f"{project.lock_path} does not exist, so there is nothing to audit.", "project lock makes it.")
    report = await _audit_current_lock(project)
    _note_the_rest(project, report)
    advisories = sorted(report.vulnerabilities, key=lambda advisory: (advisory.dependency.name, advisory.id))
    trial = await _try_fixes(project, advisories)
    rows = [_row(advisory, _remedy(advisory, trial)) for advisory in advisories]
    floors = trial.floors if trial else {name: versions[-1] for name, versions in fix_versions(advisories).items()}
    helped = {row.name for row in rows if row.remedy in ("upgrade", "untried")}
    upgrades = at_least({name: version for name, version in floors.items() if name in helped})
    return Audit(
        project=project.path,
        audited=report.summary.audited_packages,
        verdict=_verdict(rows, report.summary.audited_packages),
        fix=FixCall.of(project, "upgrade", upgrades) if upgrades else None,
        blocked=_blocked_fixes(trial, rows) if trial else [],
        items=rows,
    )


async def _audit_current_lock(project: Project) -> AuditReport:
    await project.environment()  # read once, for both
    answers = await together([audit_lock(project), _require_current_lock(project)])
    return cast(AuditReport, answers[0])


async def _require_current_lock(project: Project) -> None:
    """An audit of a stale lock would miss what was added since. If uv cannot tell, the answer says so."""
    try:
        require_build_guard(project)
        await project.query("lock", "--check", *project.script_flags)
    except (Failed, TimedOut) as error:
        if isinstance(error, StaleLock) or isinstance(error.result, ResolutionConflict):
            raise StaleLock from error
        project.uv.context.note(f"The lock may be stale, since it could not be checked: {error.message}")


def _note_the_rest(project: Project, report: AuditReport) -> None:
    note = project.uv.context.note
    if statuses := [f"{package.name} is {package.status}" for package in report.adverse_statuses]:
        note(f"According to the index, {', '.join(statuses)}.")
    for key, until in (("ignore", ""), ("ignore-until-fixed", " until there is a fix")):
        if ignored := project.root_manifest.strings("tool", "uv", "audit", key):
            note(f"The project's settings ignore {', '.join(ignored)}{until}.")


async def _try_fixes(project: Project, advisories: Sequence[Advisory]) -> FixTrial | None:
    note = project.uv.context.note
    try:
        trial = await FixTrial.of(project, advisories)
    except (Failed, TimedOut, Unreachable) as error:
        note(f"The upgrade could not be tried, so audit again after it: {error.message}")
        return None
    if new := [found for found in trial.remaining if not any(map(found.is_same_flaw, advisories))]:
        named = ", ".join(f"{found.dependency.name} {found.dependency.version} ({found.id})" for found in new)
        note(f"Upgrading brings other vulnerabilities: {named}.")
    return trial


def _remedy(advisory: Advisory, trial: FixTrial | None) -> Remedy:
    if trial and not any(map(advisory.is_same_flaw, trial.remaining)):
        return "upgrade"
    if not advisory.fixed_in:
        return "no_fix"
    return "blocked" if trial else "untried"


def _row(advisory: Advisory, remedy: Remedy) -> Vulnerability:
    return Vulnerability(
        name=advisory.dependency.name,
        version=advisory.dependency.version,
        id=advisory.id,
        fixed_in=advisory.fixed_in,
        remedy=remedy,
        summary=textwrap.shorten(advisory.summary or "", SUMMARY_CHARACTERS, placeholder=" ..."),
        aliases=advisory.aliases,
        link=advisory.link,
    )


def _verdict(rows: Sequence[Vulnerability], audited: int) -> str:
    if not rows:
        return f"no known vulnerabilities; packages audited: {audited}"
    wording = {
        "upgrade": "fixed by the call in `fix` (add verify to have the tests check it)",
        "untried": "to be fixed by the call in `fix`, which could not be tried",
        "blocked": "blocked",
        "no_fix": "with no known fix",
    }
    remedies = [row.remedy for row in rows]
    counts = ", ".join(f"{remedies.count(remedy)} {words}" for remedy, words in wording.items() if remedy in remedies)
    return f"{len(rows)} found in {len({row.name for row in rows})} of {audited} packages: {counts}"


def _blocked_fixes(trial: FixTrial, rows: Sequence[Vulnerability]) -> list[BlockedFix]:
    from packaging.version import Version

    needed: dict[str, list[str]] = {}
    for row in rows:
        if row.remedy == "blocked" and row.fixed_in:
            needed.setdefault(row.name, []).append(row.fixed_in)
    return [_why_blocked(trial, name, max(versions, key=Version)) for name, versions in needed.items()]


def _why_blocked(trial: FixTrial, name: str, version: str) -> BlockedFix:
    from packaging.version import Version

    if name not in trial.conflicts:
        reached = [found.dependency.version for found in trial.remaining if found.dependency.name == name]
        reason = f"An upgrade gives {name} {max(reached, key=Version)}, which is affected too."
        return BlockedFix(name=name, reason=f"{reason} deps upgrade with {name}=={version} stops at the fix.")
    if own := _own_bound(trial.project, name, version):
        return own
    explanation = trial.conflicts[name].partition("cause: ")[2] or trial.conflicts[name]
    explanation = textwrap.shorten(explanation, REASON_CHARACTERS, placeholder=" ...")
    return BlockedFix(name=name, reason=f"The fix is {version}. With the fixes as requirements, uv says: {explanation}")


def _own_bound(project: Project, name: str, version: str) -> BlockedFix | None:
    """For a version that the project's own requirements exclude."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.specifiers import SpecifierSet

    try:
        declared = {
            entry: Requirement(entry.requirement) for entry in project.manifest.declared() if entry.name == name
        }
    except InvalidRequirement:  # uv is more lenient, and then its own explanation serves
        return None
    excluding = [
        entry for entry, parsed in declared.items() if not parsed.specifier.contains(version, prereleases=True)
    ]
    if not excluding:
        return None
    bounds = " and ".join(f"{entry.requirement} ({entry.section})" for entry in excluding)
    blocked = BlockedFix(name=name, reason=f"The fix is {version}, but the project requires {bounds}.")
    if len(excluding) == 1:  # deps add changes one at a time, and the other would then conflict with it
        [entry] = excluding
        declared[entry].specifier = SpecifierSet(f">={version}")
        kind, _, section = entry.section.partition(":")
        where = {} if kind == MAIN else {"optional" if kind == "extra" else "group": section}
        blocked.fix = FixCall.of(project, "add", [str(declared[entry])], **where)
    return blocked
