"""Noticing that the config, or an inventory that it names, has been saved anew."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opsgate.config.keys import ConfigFile
from opsgate.config.load import Config, config_path, load_config
from opsgate.model.errors import ConfigError
from opsgate.tools.plugins import Plugin

SETTLE_SECONDS = 0.1
"""An editor may write a file in several steps, and a part of a config can allow more than the whole."""
MOST_WAITS = 20
RETRY_SECONDS = 1
"""A config that did not load may have lacked a file that it names."""

Stamp = tuple[tuple[int, int, int, int] | None, ...]


class ConfigWatch:
    """Its methods touch the disk, so call them in a thread."""

    def __init__(self, config: Config, plugins: Sequence[Plugin] | None, loaded_after_ns: int) -> None:
        self._path = config.path or config_path()
        self._plugins = plugins
        self._files = self._files_of(config)
        self._retry_at = math.inf
        self._seen: Stamp | None = self._stamp()
        if any(stamp and stamp[3] >= loaded_after_ns for stamp in self._seen):
            self._seen = None  # it may have been saved while it was read

    def has_changed(self) -> bool:
        return self._stamp() != self._seen or time.monotonic() > self._retry_at

    def load(self, old: Config) -> tuple[Config, list[str]]:
        """The new config as far as a running gateway can take it, and the keys that wait for a restart."""
        for _ in range(MOST_WAITS):
            if (stamp := self._stamp()) == self._seen:
                break
            self._seen = stamp
            time.sleep(SETTLE_SECONDS)
        self._retry_at = time.monotonic() + RETRY_SECONDS
        new = load_config(self._path, self._plugins)
        self._retry_at = math.inf
        if old.file.model_fields_set and not new.file.model_fields_set:
            raise ConfigError(f"{self._path} is empty.", "If that is meant, restart opsgate.")
        if new.http_problem and old.file.http and not old.http_problem:  # it may be serving HTTP
            raise new.http_problem
        if list(new.plugins.loaded) != list(old.plugins.loaded):
            raise ConfigError(f"{self._path} now has other plugins on.", "That takes a restart of opsgate.")
        if (files := self._files_of(new)) != self._files:
            self._files = files
            self._seen = (*(self._seen or ())[:1], *self._stamp()[1:])
        return _for_running_gateway(old, new)

    def _files_of(self, config: Config) -> list[Path]:
        return [self._path, *(path for inventory in config.file.inventories for path in inventory.values())]

    def _stamp(self) -> Stamp:
        return tuple(map(_stamp, self._files))


def _stamp(path: Path) -> tuple[int, int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _for_running_gateway(old: Config, new: Config) -> tuple[Config, list[str]]:
    before, after = _read_at_start(old.file), _read_at_start(new.file)
    http = new.file.http and (old.file.http or new.file.http).model_copy(update={"tokens": new.file.http.tokens})
    limits = new.file.limits.model_copy(update=old.file.limits.model_dump(include={"audit_days", "undo_days"}))
    kept = {"state_dir": old.file.state_dir, "upstreams": old.file.upstreams, "tools": old.file.tools}
    config = replace(
        new,
        file=new.file.model_copy(update={**kept, "http": http, "limits": limits}),
        plugins=old.plugins,
        state_dir=old.state_dir,
        private_paths=list(dict.fromkeys([*old.private_paths, *new.private_paths])),
        secret_variables=old.secret_variables | new.secret_variables,
    )
    return config, [key for key in before if before[key] != after[key]]


def _read_at_start(file: ConfigFile) -> dict[str, object]:
    return {
        "state_dir": file.state_dir,
        "upstreams": file.upstreams,
        "tools": file.tools,
        "limits.audit_days": file.limits.audit_days,
        "limits.undo_days": file.limits.undo_days,
        "http, apart from its tokens": file.http and file.http.model_dump(exclude={"tokens"}),
    }
