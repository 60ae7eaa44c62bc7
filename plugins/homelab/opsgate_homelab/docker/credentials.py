"""The registry credentials that `docker pull` would use on a host. The engine keeps none: each client sends its own."""

import base64
import json
from typing import Any

from opsgate import Failed, Machine, MissingProgram, TimedOut

HEADER = "X-Registry-Auth"

_READ = """
for file in "$@" "${DOCKER_CONFIG:-$HOME/.docker}/config.json"; do
  case $file in podman) file=${REGISTRY_AUTH_FILE:-${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/containers/auth.json};; esac
  if [ -r "$file" ]; then exec cat "$file"; fi
done
"""


async def registry_auth(machine: Machine, image: str, *, podman: bool) -> dict[str, str]:
    """The header for a request about this image; none if the host's user has not logged in to its registry."""
    from docker import auth, errors  # takes 0.1 s

    try:
        registry, _ = auth.resolve_repository_name(image)
    except errors.InvalidRepository:
        return {}  # the engine says what is wrong with the name
    server = auth.INDEX_URL if registry == auth.INDEX_NAME else registry
    text = (await machine.shell(_READ, *["podman"] * podman)).text
    try:
        config = json.loads(text.strip() or "{}")
        helpers, entries = config.get("credHelpers") or {}, config.get("auths") or {}
        if helper := helpers.get(server) or helpers.get(registry) or config.get("credsStore"):
            login = await _ask_helper(machine, helper, server)
        else:
            login = _stored(next((v for k, v in entries.items() if auth.resolve_index_name(k) == registry), {}))
    except (ValueError, AttributeError, KeyError) as error:
        raise Failed(
            f"Docker's saved logins on {machine.name} cannot be read ({type(error).__name__}).",
            "The user can mend ~/.docker/config.json there, or run `docker login` again.",
        ) from None
    return {HEADER: auth.encode_header({**login, "serveraddress": server}).decode()} if login else {}


def _stored(entry: dict[str, Any]) -> dict[str, str]:
    user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    login = {"username": user, "password": password, "identitytoken": entry.get("identitytoken")}
    return {key: value for key, value in login.items() if value}


async def _ask_helper(machine: Machine, helper: str, server: str) -> dict[str, str]:
    program = f"docker-credential-{helper}"
    try:
        done = await machine.run([program, "get"], stdin=server.encode(), ok=None)
    except (MissingProgram, TimedOut) as error:
        machine.context.note(f"No login was sent to {server}. {error.message}")
        return {}
    if done.exit_code:
        if "credentials not found" not in done.text:
            machine.context.note(f"No login was sent to {server}: {program} failed on {machine.name}.")
        return {}
    found = json.loads(done.text)
    if found["Username"] == "<token>":
        return {"identitytoken": found["Secret"]}
    return {"username": found["Username"], "password": found["Secret"]}
