"""What `uv audit` knows of the packages in a lock."""

from pydantic import BaseModel, ConfigDict, ValidationError

from opsgate import Failed, OpsError, TimedOut, Unreachable, flags
from opsgate_uv.process import failure
from opsgate_uv.project.discovery import Project
from opsgate_uv.tool import UvSettings

_EVERY_GROUP = dict.fromkeys(["UV_NO_DEV", "UV_NO_GROUP", "UV_NO_DEFAULT_GROUPS"])
"""Unset, since each would leave a part of the lock out."""
_CHECK_SERVICE = "Check the host's network and proxy. plugins.uv.audit_url in opsgate's config names another service."


class _Parsed(BaseModel):
    model_config = ConfigDict(defer_build=True)


class AffectedPackage(_Parsed):
    name: str
    version: str


class Advisory(_Parsed):
    dependency: AffectedPackage
    id: str
    aliases: list[str]
    summary: str | None
    link: str | None
    fix_versions: list[str]
    """One for each line of releases that was mended, older lines included."""

    @property
    def fixed_in(self) -> str | None:
        """The first fix after the locked version."""
        from packaging.version import Version

        later = [version for version in self.fix_versions if Version(version) > Version(self.dependency.version)]
        return min(later, key=Version, default=None)

    def is_same_flaw(self, other: "Advisory") -> bool:
        """uv merges advisories that are aliases of each other, under any one of their ids."""
        shares_an_id = not {self.id, *self.aliases}.isdisjoint([other.id, *other.aliases])
        return self.dependency.name == other.dependency.name and shares_an_id


class AdverseStatus(_Parsed):
    name: str
    status: str
    """What its index says of the whole package: archived, deprecated or quarantined."""


class AuditCounts(_Parsed):
    audited_packages: int


class AuditReport(_Parsed):
    summary: AuditCounts
    vulnerabilities: list[Advisory]
    adverse_statuses: list[AdverseStatus]


async def audit_lock(project: Project, copy_root: str = "") -> AuditReport:
    """Of the lock as it is, with every extra, group and platform. uv starts no Python for this."""
    url = project.uv.context.settings(UvSettings).audit_url
    # Without a slash at its end, uv would drop the last part of the URL's path.
    options = flags(frozen=True, output_format="json", service_url=url and f"{url.rstrip('/')}/")
    try:
        done = await project.query(
            "audit", *options, *project.script_flags, copy_root=copy_root, env=_EVERY_GROUP, ok=(0, 1, 2)
        )
    except TimedOut as error:
        raise TimedOut(f"Nothing was audited: {error.message}", _CHECK_SERVICE) from error
    # 1 means that something was found, but some failures end with it too. Those print no report.
    if done.exit_code == 2 or not done.stdout:
        raise _explain(done.error_text)
    try:
        return AuditReport.model_validate_json(done.stdout)
    except ValidationError as error:
        message = f"The report of uv audit on {project.machine.name} is not in the form that opsgate knows."
        raise Failed(message, "uv still marks that form as a preview. Update opsgate, or use uv 0.13.") from error


def _explain(stderr: str) -> OpsError:
    error = failure(stderr)
    if "/v1/querybatch" in error.message or "/v1/vulns/" in error.message:
        message = f"Nothing was audited, because the vulnerability service gave no usable answer: {error.message}"
        return Unreachable(message, _CHECK_SERVICE)
    return error
