"""Where a host is and how to log in to it, as `ssh` would see it."""

import asyncio
import getpass
import os
import pwd
import re
import shutil
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opsgate import Command, ConfigError, Host, LocalExecutor, OpsError, Unreachable
from opsgate_homelab.settings import HomelabHost, HomelabSettings
from opsgate_homelab.ssh.config.fallback import evaluate
from opsgate_homelab.ssh.config.files import Options, parse_line, read_lines
from opsgate_homelab.ssh.limits import shared_limit

MAX_HOPS = 8
LOOKUPS_AT_ONCE = 8
DEFAULT_KEYS = [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk")]

_DESTINATION = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<v6>.+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")


@dataclass(frozen=True)
class SSHTarget:
    """One SSH server: a host, or a jump host on the way to it."""

    alias: str
    label: str
    """What messages call it."""
    options: Options

    def get(self, keyword: str) -> str | None:
        value = self.options.get(keyword, ["none"])[0]
        return None if value.lower() == "none" else value

    def is_on(self, keyword: str) -> bool:
        return (self.get(keyword) or "").lower() in ("yes", "true")

    @property
    def address(self) -> str:
        return self.options["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.get("port") or 22)

    @property
    def user(self) -> str:
        return self.options["user"][0]

    def expand(self, text: str) -> str:
        """Fill in tokens such as %h, which `ssh -G` leaves in most values."""
        local = socket.gethostname()
        tokens = {"h": self.address, "p": self.port, "r": self.user, "n": self.alias, "%": "%", "i": os.getuid()}
        tokens |= {"d": Path.home(), "u": getpass.getuser(), "l": local, "L": local.partition(".")[0]}
        tokens["k"] = self.get("hostkeyalias") or self.alias
        return re.sub("%(.)", lambda token: str(tokens.get(token[1], token[0])), text)

    def path(self, text: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(self.expand(text))))

    def paths(self, keyword: str, default: Sequence[str] = ()) -> list[Path]:
        return [self.path(text) for text in self.options.get(keyword, default) if text.lower() != "none"]


async def resolve(host: Host, settings: HomelabSettings) -> SSHTarget:
    keys = host.keys(HomelabHost)
    given = [f"{key}={value}" for key, value in (("User", host.user), ("Port", host.port)) if value]
    config = keys.ssh_config or settings.ssh_config
    target = await _look_up(host.address or host.name, host.name, [*given, *keys.ssh_options], config)
    if host.identity_file:
        identities = [str(host.identity_file).replace("%", "%%"), *target.options.get("identityfile", [])]
        target = replace(target, options=target.options | {"identityfile": identities})
    return target


async def route(host: Host, settings: HomelabSettings) -> list[SSHTarget]:
    """The jump hosts in order, then the host."""
    config = host.keys(HomelabHost).ssh_config or settings.ssh_config
    hops = [await resolve(host, settings)]
    while jumps := hops[0].get("proxyjump"):
        # As in `ssh -J a,b`, only the first one keeps a proxy of its own.
        before, _, last = hops[0].expand(jumps).rpartition(",")
        found = _DESTINATION.fullmatch(last.strip())
        if not found or len(hops) > MAX_HOPS:
            raise Unreachable(f"ProxyJump {jumps} does not lead to {host.name}.", "Look for a typo or a loop in it.")
        values = (("User", found["user"]), ("Port", found["port"]), ("ProxyJump", before))
        alias = found["v6"] or found["name"]
        label = f"{alias} (the jump host of {host.name})"
        hops.insert(0, await _look_up(alias, label, [f"{key}={value}" for key, value in values if value], config))
    return hops


async def _look_up(alias: str, label: str, given: list[str], config: Path | None) -> SSHTarget:
    try:
        async with shared_limit("ssh -G", LOOKUPS_AT_ONCE):
            if ssh := shutil.which("ssh"):
                options = await _ask_openssh(ssh, alias, given, config)
            else:
                options = await asyncio.to_thread(_evaluate_without_openssh, alias, given, config)
    except OpsError as error:
        raise Unreachable(f"Cannot read the SSH settings of {label}: {error.message}", error.hint) from error
    return SSHTarget(alias, label, options)


async def _ask_openssh(ssh: str, alias: str, given: list[str], config: Path | None) -> Options:
    # ssh takes the home folder from the password file. opsgate follows $HOME, here as everywhere.
    account_home = _account_home()
    if account_home != Path.home():
        config = config or _default_config() or Path(os.devnull)
    elif config == _default_config():
        config = None  # -F would leave out /etc/ssh/ssh_config
    argv = [ssh, "-GT"]
    if config:
        argv += ["-F", str(config)]
    argv += [*(f"-o{option}" for option in given), "--", alias]
    done = await LocalExecutor().run(Command(argv))
    if done.exit_code:
        raise ConfigError(" ".join(done.error_text.split())[:500], f"Mend it until `{done.command}` works.")
    options: Options = {}
    for line in done.text.splitlines():
        keyword, _, value = line.partition(" ")
        options.setdefault(keyword, []).append(value)
    if options.get("userknownhostsfile") == [f"{account_home}/.ssh/known_hosts {account_home}/.ssh/known_hosts2"]:
        del options["userknownhostsfile"]  # ssh's default, which is then taken from $HOME instead
    return options


def _evaluate_without_openssh(alias: str, given: list[str], config: Path | None) -> Options:
    user, _, alias = alias.rpartition("@")
    if user:
        given = [*given, f"User={user}"]
    first = [line for text in given if (line := parse_line("ssh_options", text))]
    config = config or _default_config()
    options = evaluate(alias, first, read_lines(config) if config else [])
    if not options.get("port", ["22"])[0].isdecimal():
        raise ConfigError(f"{config}: Port {options['port'][0]} is not a number", "Correct it.")
    return options


def _default_config() -> Path | None:
    path = Path.home() / ".ssh" / "config"
    return path if path.exists() else None


def _account_home() -> Path | None:
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    return None
