"""The version that an image says it holds."""

import re
from collections.abc import Mapping, Sequence

from opsgate_homelab.docker.models import Image, Reference

_LABELS = ("org.opencontainers.image.version", "org.label-schema.version", "version")
_VERSION = re.compile(r"(?=.*[0-9])[A-Za-z0-9][A-Za-z0-9_.+~:-]{0,63}")


def version_of(name: str, image: Image | None) -> str:
    return stated_version(name, image.config.labels, image.config.env) if image else ""


def stated_version(name: str, labels: Mapping[str, str], env: Sequence[str] = ()) -> str:
    """Empty if it states none. Docker's official images have no label, but a variable such as NGINX_VERSION."""
    program = Reference.parse(name).repository.rpartition("/")[2]
    variable = "PG" if program == "postgres" else program.upper().replace("-", "_")
    stated = [labels.get(label, "") for label in _LABELS]
    # Whatever is built on Ubuntu's image inherits its version.
    is_on_ubuntu = labels.get("org.opencontainers.image.ref.name") == "ubuntu" and program != "ubuntu"
    if is_on_ubuntu and re.fullmatch(r"\d\d\.(04|10)", stated[0]):
        del stated[0]
    stated += [entry.partition("=")[2] for entry in env if entry.startswith(f"{variable}_VERSION=")]
    return next(filter(_VERSION.fullmatch, stated), "")
