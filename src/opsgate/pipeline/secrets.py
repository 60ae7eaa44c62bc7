"""Secrets by name: their values, from the store or the user's own manager, and keeping those masked."""

import asyncio
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, SecretStr

from opsgate.config.load import Config
from opsgate.model.errors import Denied, Failed, MissingProgram, NotFound, OpsError, TimedOut, log, suggest
from opsgate.model.placeholders import PLACEHOLDER
from opsgate.output.masking import SHORTEST_KNOWN, Masker
from opsgate.state.secrets import SecretStore, StoredSecret

KEPT_SECONDS = 60
"""For how long a manager's answer is reused, so that one call asks it once."""


class Secrets:
    """One gateway's."""

    def __init__(self, config: Config, masker: Masker) -> None:
        self.store = SecretStore(config.state_dir)
        self._masker = masker
        self._masked: dict[str, StoredSecret] | None = None
        self._from_manager: dict[str, tuple[float, str]] = {}
        self.take_up(config)

    def take_up(self, config: Config) -> None:
        """Have the config's secret settings give the values that they name."""
        self._config, self._from_manager = config, {}
        for section in (*config.settings.values(), *(k for host in config.inventory.all for k in host._keys.values())):
            for holder, key in _secret_settings(section):
                if PLACEHOLDER.search(text := holder[key].get_secret_value()):
                    holder[key] = _NamedSecret(text, self.value)

    async def refresh(self) -> None:
        """Mask what any process has stored."""
        try:
            stored = await asyncio.to_thread(self.store.all)
        except OpsError as error:
            log.warning("stored secrets are not masked by value: %s", error.message)
            return
        if stored is not self._masked:
            self._masked = stored
            for secret in stored.values():
                self.mask(*(version.value for version in secret.versions), *secret.placed_values)

    async def fetch_for(self, tool: str) -> None:
        """Ask the manager now for the secrets directly under a plugin's section, which it may read on the loop."""
        if not self._config.file.secrets.command:
            return
        for name, plugin in self._config.plugins.loaded.items():
            if any(handler.name == tool for handler in plugin.tools):
                for setting in vars(self._config.settings[name]).values():
                    if isinstance(setting, _NamedSecret):
                        await asyncio.to_thread(setting.get_secret_value)

    def mask(self, *values: str) -> None:
        lines = [line.strip() for value in values for line in value.splitlines() if not line.startswith("-----")]
        self._masker.know([*values, *lines])
        self._masker.know_pieces(values)

    def is_in_config(self, name: str) -> bool:
        return name.lower() in map(str.lower, self._config.secret_names)  # a manager's disk may ignore case

    def value(self, name: str) -> str:
        """It blocks."""
        if versions := self.store.versions(name):
            self.mask(versions[-1].value)
            return versions[-1].value
        if not self._config.file.secrets.command:
            known = [other for other, secret in self.store.all().items() if secret.versions]
            raise NotFound(f"There is no secret {name}.", f"{self._way_to_add(name)} {suggest(name, known)}")
        asked_at, value = self._from_manager.get(name, (-KEPT_SECONDS, ""))
        if not value or time.monotonic() - asked_at > KEPT_SECONDS:
            self.mask(value := self._ask_manager(name))
            self._from_manager[name] = time.monotonic(), value
        return value

    def exists(self, name: str) -> bool:
        """It blocks."""
        with suppress(NotFound):
            return bool(self.value(name))
        return False

    def _ask_manager(self, name: str) -> str:
        argv = [word.replace("%s", name) for word in self._config.file.secrets.command]
        seconds = self._config.file.limits.timeout
        try:
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
        except OSError as error:
            raise MissingProgram(f"Cannot run {argv[0]}: {error.strerror}.", "Check secrets.command.") from None
        except subprocess.TimeoutExpired:
            hint = "The user may have to unlock it."
            raise TimedOut(f"{argv[0]} did not give the secret {name} within {seconds:g} s.", hint) from None
        text = done.stdout.decode(errors="replace")
        # `pass` and others keep notes below the password.
        value = text.rstrip() if text.startswith("-----BEGIN") else "".join(text.splitlines()[:1])
        if done.returncode or not value:
            said = " ".join(done.stderr.decode(errors="replace").split())[:200] or "It printed nothing."
            raise NotFound(f"{argv[0]} gave no secret {name}. {said}", self._way_to_add(name))
        return value

    def _way_to_add(self, name: str) -> str:
        own = f"The user can run `opsgate secret set {name}`"
        return f"{own}." if self.is_in_config(name) else f"{own}, or gateway secret.generate makes a random one."


class CallSecrets:
    """The secrets that one call may write into files."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.store = secrets.store
        self.coming: set[str] = set()
        """While a run is previewed: those to which one of its steps will give a new value."""

    async def to_place(self, name: str) -> str | None:
        if self._secrets.is_in_config(name):
            raise Denied(f"The config uses the secret {name}, so it is never written to a file.", "Use another.")
        if name in self.coming:
            return None
        value = await asyncio.to_thread(self._secrets.value, name)
        if len(value) < SHORTEST_KNOWN:
            hint = f"The user can give it a value of {SHORTEST_KNOWN} characters or more."
            raise Failed(f"The secret {name} is too short to be kept masked.", hint)
        return value

    async def record(self, name: str, value: str, place: str) -> None:
        await asyncio.to_thread(self._secrets.store.add_place, name, value, place)


class _NamedSecret(SecretStr):
    """A setting whose value is looked up when it is asked for."""

    def __init__(self, text: str, value_of: Callable[[str], str]) -> None:
        super().__init__(text)
        self._value_of = value_of

    def get_secret_value(self) -> str:
        return PLACEHOLDER.sub(lambda found: self._value_of(found[1]), self._secret_value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretStr) and self._secret_value == other._secret_value

    def __hash__(self) -> int:
        return hash(self._secret_value)


def _secret_settings(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each `SecretStr` that is as it was typed, as what holds it and its key there."""
    holder = vars(value) if isinstance(value, BaseModel) else value
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if type(item) is SecretStr:
            yield holder, key
        elif isinstance(item, BaseModel | dict | list):
            yield from _secret_settings(item)
