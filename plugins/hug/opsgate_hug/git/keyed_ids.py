"""Ids for content that may hold a secret. Against a plain hash of it, guesses could be tried elsewhere."""

import asyncio
import hmac
import os
import secrets
import tempfile
from contextlib import suppress

from opsgate import Context, Failed
from opsgate_hug.git.filenames import encode


def keyed_id(key: bytes, content: str) -> str:
    return hmac.new(key, encode(content), "sha256").hexdigest()


async def id_key(context: Context) -> bytes:
    """It is kept in the gateway's state, so that an id holds from one process to the next."""
    try:
        return await asyncio.to_thread(_read_or_make_key, context)
    except OSError as error:
        raise Failed(f"Cannot use {error.filename}: {error.strerror}.", "Check that disk and its rights.") from error


def _read_or_make_key(context: Context) -> bytes:
    path = context.folder("hug") / "id-key"
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(32))
            os.link(draft.name, path)  # whole or not at all, and never over another process's
    return path.read_bytes()
