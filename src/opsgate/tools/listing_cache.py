"""Tool listings, kept between starts so that `tools/list` need not import every action.

Only what clients are told comes from here. Calls, policy and help always use the real actions.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from opsgate.tools.handler import BaseHandler
from opsgate.tools.schema import ToolListing


def cached_listings(
    folder: Path, handler: BaseHandler[Any], settings: str, build: Callable[[], list[ToolListing]]
) -> list[ToolListing]:
    """An entry holds while `settings` and every source file of the core and of the tool's package stay the same."""
    packages = ("opsgate", str(handler.actions_in).partition(".")[0])
    key = hashlib.sha256(repr([settings, *map(_stamps, packages)]).encode()).hexdigest()
    file = folder / f"{handler.name}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [ToolListing(**listing) for listing in json.loads(file.read_bytes())[key]]
    listings = build()
    if not handler.problem:
        with suppress(OSError):  # a reader that meets half a file just builds the listing itself
            folder.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps({key: [asdict(listing) for listing in listings]}))
    return listings


@cache
def _stamps(package: str) -> list[tuple[str, int, int]]:
    stamps = []
    for top in sys.modules[package].__path__:
        for folder, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
                with suppress(OSError):  # an editor's lock file is a broken link
                    status = os.stat(path)
                    stamps.append((path, status.st_mtime_ns, status.st_size))
    return sorted(stamps)
