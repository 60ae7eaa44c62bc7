"""The parameters that many uv actions share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from opsgate import HostInput, Offset, Word, flags

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_URL = re.compile(r"(git\+)?(https?|ssh|file)://\S+")
_ARCHIVE = re.compile(r"[^@]*\.(whl|zip|tgz|tbz|txz|tlz|tar(\.\w+)?)(\[.*\])?\s*(;.*)?", re.IGNORECASE)
_PYTHON = re.compile(
    r"((cpython|pypy|graalpy|pyodide)[@-]?)?(,?([<>]=?|[=!~]=)?\d+(\.(\d+|\*)){0,2}((a|b|rc)\d+)?t?)(,([<>]=?|[=!~]=)[\d.*]+)*"
    r"(\+\w+)?(-(linux|macos|emscripten)-\w+-\w+)?|cpython|pypy|graalpy"
)


def canonical(name: str) -> str:
    """A package, extra or group name as PEP 503 spells it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: str) -> str:
    found = _NAME.match(requirement.strip())
    return canonical(found[0]) if found else ""


def is_path(requirement: str) -> bool:
    """Whether uv reads this requirement as a path. That includes a bare file name such as `x.whl` or `x.tar.gz`."""
    if _URL.fullmatch(requirement):
        return False
    return requirement.startswith((".", "/", "~")) or bool(_ARCHIVE.fullmatch(requirement))


def url_of(requirement: str) -> str | None:
    """The URL or path that a valid requirement installs from, if not from an index."""
    from packaging.requirements import Requirement

    return requirement if is_path(requirement) or _URL.fullmatch(requirement) else Requirement(requirement).url


def _check_requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement

    try:
        url_of(text)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{cause}. Write it like httpx[http2]>=0.27, ./path or a URL, and several as a list") from None
    return text


def _check_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("must be a plain name of letters, digits, '-', '_' and '.', with no version")
    return canonical(text)


def _check_python_version(text: str) -> str:
    if not _PYTHON.fullmatch(text):
        raise ValueError("must be a version such as 3.13, 3.13t, >=3.12 or pypy@3.11, and not a path")
    return text


def _split_names(values: Any) -> Any:
    """Only plain names are split at commas and spaces: both have other meanings inside a requirement."""
    if not isinstance(values, list):
        return values
    split = []
    for value in values:
        parts = re.split(r"[,\s]+", value.strip()) if isinstance(value, str) else []
        if parts and all(map(_NAME.fullmatch, parts)):
            split += parts
        else:
            split.append(value)
    return split


_Trimmed = Annotated[Word, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]

Name = Annotated[_Trimmed, AfterValidator(_check_name)]
Names = Annotated[list[Name], Field(max_length=500), BeforeValidator(_split_names)]
Requirement = Annotated[_Trimmed, AfterValidator(_check_requirement)]
Requirements = Annotated[list[Requirement], Field(max_length=500), BeforeValidator(_split_names)]
PythonVersion = Annotated[_Trimmed, AfterValidator(_check_python_version)]


class PackagesOrAllInput(HostInput):
    """For a change that acts on the named packages, or on all of them only if the caller says so."""

    package: Names = Field(default_factory=list)
    all: bool = False

    @model_validator(mode="after")
    def _has_package_or_all(self) -> "PackagesOrAllInput":
        if bool(self.package) == self.all:
            raise ValueError("give either package or all=true")
        return self


class ProjectInput(HostInput):
    project_path: Word = Field(".", description="A folder in the project, or a PEP 723 script")


class PagedProjectInput(ProjectInput, Offset):
    limit: int = Field(200, ge=1, le=1000, description="Most rows to return")


class ExtrasAndGroupsInput(ProjectInput):
    """Which optional dependencies count, beside the main ones and the default groups."""

    extras: Names = Field(default_factory=list)
    groups: Names = Field(default_factory=list)
    all_extras: bool = False
    all_groups: bool = False
    all_packages: bool = Field(False, description="Every member of the workspace")
    no_dev: bool = False

    def flags(self) -> list[str]:
        return [
            *(f"--extra={extra}" for extra in self.extras if not self.all_extras),
            *(f"--group={group}" for group in self.groups),
            *flags(
                all_extras=self.all_extras,
                all_groups=self.all_groups,
                all_packages=self.all_packages,
                no_dev=self.no_dev,
            ),
        ]
