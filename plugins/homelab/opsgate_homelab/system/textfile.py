"""Reading the text files that list hosts."""

from pathlib import Path

from opsgate import ConfigError

MAX_BYTES = 4 * 2**20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}", "Check the path and the file's permissions.") from error
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path}: larger than {MAX_BYTES // 2**20} MiB", "Check that this is the right file.")
    if b"\0" in raw:
        raise ConfigError(f"{path}: not readable as text", "Save the file as UTF-8.")
    return raw.decode("utf-8-sig", errors="replace")
