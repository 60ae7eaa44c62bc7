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
from opsgate_homelab.ssh.config.target import DEFAULT_KEYS, SSHTarget


@dataclass
class Identities:
    target: SSHTarget
    pairs: list[asyncssh.SSHKeyPair] = field(default_factory=list)
    locked: list[Path] = field(default_factory=list)
    """Key files that need a passphrase or a hardware token, and that are not in the agent."""
    has_agent: bool = False

    def refusal(self) -> Unreachable:
        """The error for a server that accepted none of these keys."""
        target = self.target
        summary = f"{target.label} did not let {target.user} log in"
        if self.locked:
            hint = f"The user can unlock it with `ssh-add {shlex.quote(str(self.locked[0]))}`."
            if not self.has_agent:
                hint += " opsgate sees no agent: set IdentityAgent in ssh_config, or SSH_AUTH_SOCK where it starts."
            return Unreachable(f"{summary}, and the key {self.locked[0]} is locked.", hint)
        copy_id = f"`ssh-copy-id -p {target.port} {shlex.quote(f'{target.user}@{target.alias}')}`"
        if self.pairs:
            return Unreachable(
                f"{summary} with any key ({len(self.pairs)} tried).",
                f"Check the user name, or install a key with {copy_id}. opsgate types no passwords.",
            )
        files = ", ".join(map(str, target.paths("identityfile", DEFAULT_KEYS)))
        return Unreachable(
            f"{summary}: there is no key in an agent or at {files}.",
            f"Correct IdentityFile, or make a key with `ssh-keygen` and install it with {copy_id}.",
        )


def agent_path(target: SSHTarget) -> str | None:
    named = target.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if named == "SSH_AUTH_SOCK":
        return os.environ.get(named) or None
    return None if named.lower() == "none" else str(target.path(named))


@asynccontextmanager
async def identities(target: SSHTarget) -> AsyncIterator[Identities]:
    """The agent stays connected inside the block, to sign."""
    path = agent_path(target)
    agent = asyncssh.SSHAgentClient(path or "")
    found = Identities(target)
    agent_keys: list[asyncssh.SSHKeyPair] = []
    try:
        if path:
            with suppress(ValueError):  # how asyncssh reports an agent that is not there
                agent_keys = list(await agent.get_keys())
                found.has_agent = True
        _choose_keys(found, agent_keys)
        yield found
    finally:
        agent.close()


def _choose_keys(found: Identities, agent_keys: list[asyncssh.SSHKeyPair]) -> None:
    """Keys from IdentityFile go before the agent's others, since sshd hangs up after six that it does not know."""
    target = found.target
    files = list(dict.fromkeys(target.paths("identityfile", DEFAULT_KEYS)))
    other_agent_keys = {pair.public_data: pair for pair in agent_keys}
    named: list[asyncssh.SSHKeyPair] = []
    for file in filter(os.path.isfile, files):
        private = _private_key(file)
        public = private or _public_key(file)
        if public and public.public_data in other_agent_keys:
            named.append(other_agent_keys.pop(public.public_data))
        elif private:
            named += asyncssh.load_keypairs([private])
        elif file.suffix != ".pub":
            found.locked.append(file)
    plain = named if target.is_on("identitiesonly") else [*named, *other_agent_keys.values()]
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
        return _import_private_key(file.read_bytes())
    return None


@lru_cache(maxsize=64)
def _import_private_key(data: bytes) -> asyncssh.SSHKey:
    # Validating an RSA key's primes takes up to a second, and ssh does not do it either.
    return asyncssh.import_private_key(data, unsafe_skip_rsa_key_validation=True)


def _public_key(file: Path) -> asyncssh.SSHKey | None:
    for candidate in (f"{file}.pub", file):
        with suppress(OSError, ValueError):
            return asyncssh.read_public_key(candidate)
    return None
