"""The keys that a login offers, from the agent and from files. Nothing here ever asks for a passphrase."""

import copy
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import asyncssh

from opsgate import Unreachable
from opsgate_homelab.ssh.config.target import DEFAULT_KEYS, Target


@dataclass
class Identities:
    target: Target
    pairs: list[asyncssh.SSHKeyPair] = field(default_factory=list)
    locked: list[Path] = field(default_factory=list)
    """Key files that only an agent can use, and that it does not hold."""
    has_agent: bool = False

    def refusal(self) -> Unreachable:
        target = self.target
        lead = f"{target.label} did not let {target.user} log in"
        if self.locked:
            hint = f"The user can unlock it with `ssh-add {shlex.quote(str(self.locked[0]))}`."
            if not self.has_agent:
                hint += " opsgate sees no agent: set IdentityAgent in ssh_config, or SSH_AUTH_SOCK where it starts."
            return Unreachable(f"{lead}, and the key {self.locked[0]} is locked.", hint)
        copy_id = f"`ssh-copy-id -p {target.port} {shlex.quote(f'{target.user}@{target.alias}')}`"
        if self.pairs:
            return Unreachable(
                f"{lead} with any key ({len(self.pairs)} tried).",
                f"Check the user name, or install a key with {copy_id}. opsgate types no passwords.",
            )
        files = ", ".join(map(str, target.paths("identityfile", DEFAULT_KEYS)))
        return Unreachable(
            f"{lead}: there is no key in an agent or at {files}.",
            f"Correct IdentityFile, or make a key with `ssh-keygen` and install it with {copy_id}.",
        )


def agent_path(target: Target) -> str | None:
    named = target.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if named == "SSH_AUTH_SOCK":
        return os.environ.get(named) or None
    return None if named.lower() == "none" else str(target.path(named))


@asynccontextmanager
async def identities(target: Target) -> AsyncIterator[Identities]:
    """The agent stays connected inside the block, to sign."""
    path = agent_path(target)
    agent = asyncssh.SSHAgentClient(path or "")
    found = Identities(target)
    held: list[asyncssh.SSHKeyPair] = []
    try:
        if path:
            with suppress(ValueError):  # how asyncssh reports an agent that is not there
                held = list(await agent.get_keys())
                found.has_agent = True
        _choose(found, held)
        yield found
    finally:
        agent.close()


def _choose(found: Identities, held: list[asyncssh.SSHKeyPair]) -> None:
    """Named keys go first, since sshd hangs up after six that it does not know."""
    target = found.target
    files = list(dict.fromkeys(target.paths("identityfile", DEFAULT_KEYS)))
    others = {pair.public_data: pair for pair in held}
    named: list[asyncssh.SSHKeyPair] = []
    for file in filter(os.path.isfile, files):
        private = _private_key(file)
        public = private or _public_key(file)
        if public and public.public_data in others:
            named.append(others.pop(public.public_data))
        elif private:
            named += asyncssh.load_keypairs([private])
        elif file.suffix != ".pub":
            found.locked.append(file)
    plain = named if target.is_on("identitiesonly") else [*named, *others.values()]
    for file in [*target.paths("certificatefile"), *(Path(f"{file}-cert.pub") for file in files)]:
        with suppress(OSError, ValueError):
            certificate = asyncssh.read_certificate(file)
            for pair in plain:
                if pair.public_data == certificate.key.public_data:
                    found.pairs.append(copy.copy(pair))
                    found.pairs[-1].set_certificate(certificate)
    found.pairs += plain


def _private_key(file: Path) -> asyncssh.SSHKey | None:
    with suppress(OSError, ValueError):
        return _imported(file.read_bytes())
    return None


@lru_cache(maxsize=64)
def _imported(data: bytes) -> asyncssh.SSHKey:
    # Proving an RSA key's primes takes up to a second, and ssh does not do it either.
    return asyncssh.import_private_key(data, unsafe_skip_rsa_key_validation=True)


def _public_key(file: Path) -> asyncssh.SSHKey | None:
    for candidate in (f"{file}.pub", file):
        with suppress(OSError, ValueError):
            return asyncssh.read_public_key(candidate)
    return None
