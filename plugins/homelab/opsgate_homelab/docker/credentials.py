"""The registry credentials that `docker pull` would use on a host. The engine keeps none: each client sends its own.

The `docker` package resolves registries and decodes logins. It would read the gateway's own config.json and run
credential helpers on the gateway's machine, so those two steps are done here, on the host.
"""

import json
from collections.abc import Mapping
from typing import Any

from opsgate import Failed, Machine, MissingProgram, TimedOut

HEADER = "X-Registry-Auth"

# Prints the first login file that exists. With the argument `podman`, Podman's own comes first.
_READ_LOGIN_FILE = """
for file in "$@" "${DOCKER_CONFIG:-$HOME/.docker}/config.json"; do
  case $file in podman) file=${REGISTRY_AUTH_FILE:-${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/containers/auth.json};; esac
  if [ -r "$file" ]; then exec cat "$file"; fi
done
"""


def auth_header(login: Mapping[str, str]) -> dict[str, str]:
    """What carries a login to the engine."""
    from docker import auth

    return {HEADER: auth.encode_header(dict(login)).decode()} if login else {}


async def registry_login(machine: Machine, image: str, *, podman: bool, sudo: bool = False) -> dict[str, str]:
    """The login for this image; empty if the host's user has not logged in to its registry."""
    from docker import auth, errors  # `engine_of` has imported the package by now

    try:
        registry, _ = auth.resolve_repository_name(image)
    except errors.InvalidRepository:
        return {}  # the engine says what is wrong with the name
    server = auth.INDEX_URL if registry == auth.INDEX_NAME else registry
    arguments = ["podman"] if podman else []
    text = (await machine.shell(_READ_LOGIN_FILE, *arguments, sudo=sudo, repeatable=True)).text
    try:
        sections = json.loads(text.strip() or "{}")
        config = auth.AuthConfig({name: section for name, section in sections.items() if section})
        # For Docker Hub, Docker lists a helper under the index's URL, and Podman under its name.
        helper = config.cred_helpers.get(server) or config.cred_helpers.get(registry) or config.creds_store
        if helper:
            login = await _ask_helper(machine, helper, server, sudo)
        else:
            login = _decode_login(config.resolve_authconfig(registry) or {})
    except (ValueError, AttributeError, KeyError) as error:
        raise Failed(
            f"Docker's saved logins on {machine.name} cannot be read ({type(error).__name__}).",
            "The user can mend ~/.docker/config.json there, or run `docker login` again.",
        ) from None
    return {**login, "serveraddress": server} if login else {}


def _decode_login(entry: Mapping[str, Any]) -> dict[str, str]:
    """Only the entry that is needed, so that a broken one for another registry does not stop the pull."""
    from docker import auth

    user, password = auth.decode_auth(entry["auth"]) if entry.get("auth") else ("", "")
    login = {"username": user, "password": password, "identitytoken": entry.get("identitytoken")}
    return {key: value for key, value in login.items() if value}


async def _ask_helper(machine: Machine, helper: str, server: str, sudo: bool) -> dict[str, str]:
    program = f"docker-credential-{helper}"
    try:
        done = await machine.run([program, "get"], stdin=server.encode(), ok=None, sudo=sudo)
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
