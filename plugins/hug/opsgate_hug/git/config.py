"""Git's settings as git itself sees them: the system's, the user's and the repository's, with their includes."""

from dataclasses import dataclass

from opsgate_hug.git.repo import Repo

_FALSE = ("", "false", "no", "off", "0")


@dataclass(frozen=True)
class GitConfig:
    values: dict[str, list[str]]

    def all(self, key: str) -> list[str]:
        # Only the middle part of a key, such as a branch's name, keeps its case.
        parts = key.split(".")
        return self.values.get(".".join([parts[0].lower(), *parts[1:-1], parts[-1].lower()]), [])

    def first_set(self, *keys: str) -> str | None:
        return next((key for key in keys if self.all(key)), None)

    def get(self, *keys: str) -> str | None:
        """The value of the first of these keys that is set."""
        key = self.first_set(*keys)
        return self.all(key)[-1] if key else None

    def is_on(self, *keys: str) -> bool:
        return (self.get(*keys) or "").lower() not in _FALSE

    def is_off(self, *keys: str) -> bool:
        """Whether it is set to false, which is not the same as unset."""
        return self.get(*keys) is not None and not self.is_on(*keys)

    def unfollowed(self, what: str, *keys: str) -> list[str]:
        """A plan's warning, if a setting is on that makes plain git do `what` as well."""
        return [f"Plain git would {what} ({self.first_set(*keys)}). This does not."] if self.is_on(*keys) else []

    def submodule_warnings(self, *keys: str) -> list[str]:
        """No change goes into submodules. `keys` are the command's own settings for that."""
        if not any(key.startswith("submodule.") and key.endswith(".url") for key in self.values):
            return []
        return self.unfollowed("go on into submodules", *keys, "submodule.recurse")


async def read_config(repo: Repo) -> GitConfig:
    values: dict[str, list[str]] = {}
    fields = await repo.git.fields("config", "-z", "--show-scope", "--list")
    for scope, entry in zip(fields[0::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        if scope != "command" or key != "submodule.recurse":  # which every git that runs here is given as false
            values.setdefault(key, []).append(value if has_value else "true")
    return GitConfig(values)
