"""Which names are those of secrets, and which values only stand for one."""

import re
from functools import lru_cache

from opsgate.model.results import MASK

_SECRET_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "token", "requirepass", "masterauth", "passwordsalt"),
    *(kind + "key" for kind in ("api", "auth", "secret", "access", "private", "preshared", "encryption")),
    *(owner + short for owner in ("db", "smtp", "mail", "admin", "root", "user", "bind") for short in ("pass", "pw")),
)
_SECRET_WORDS = {"credential", "credentials", "authorization", "psk"}
_SECRET_LAST_WORDS = {"pass", "pwd", "pw", "auth", "salt", "cookie"}
_KEY_KINDS = {
    *("api", "access", "private", "encryption", "signing", "auth", "preshared", "license", "master", "app"),
    *("jwt", "client", "consumer", "account", "shared", "network"),
}
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "url", "uri", "endpoint", "name", "id", "type", "count", "length", "limit", "ttl"),
    *("expiry", "expires", "timeout", "enabled", "required", "authentication", "helper", "header", "env", "var"),
    *("len", "size", "index", "lifetime", "seconds", "minutes", "hours", "days", "policy", "method", "mode"),
    *("provider", "host", "port", "address", "username", "rule", "entrypoints", "middlewares", "certresolver"),
    *("func", "pattern", "matcher", "map", "range", "labels", "identity", "class", "mgr", "manager"),
}
_SOURCE_FILES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".sh", ".md")

_NAME_WORDS = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
TYPE = r"(?:str|bytes|SecretStr|(?:Optional|Final)\[\w{1,40}\])(?: \| None)?"
_NOT_A_VALUE = re.compile(
    rf"(?:(?:EOF|(?i:true|false|yes|no|on|off|null|none|nil|string|int|bool)|{TYPE})(?:[,;)]+:?)?|[{{\[(]|\{{\}}|\[\]|"
    r"\$\{\w+(?::?\?[^}]*|:?-)?\}|\$[A-Z_]+|\$?\{\{.*\}\}|\{(?:\$|env\.)\w+\}|!secret \w+|"
    r"(?:[\^~]|>=)\d+(?:\.\d+)+|\d{1,3}\.\d{1,3}\.\d{1,3}|"  # a version of next-auth or tiktoken
    rf"{re.escape(MASK)})(?: +# .*)?"
)
_PLACEHOLDER = re.compile(r"(?:Bearer |Basic |Token )?(?:\$?\{([a-z_.]+)\}|\$([a-z_]+))")
_FORMAT = re.compile(
    r"(?:Bearer |Basic |Token )?(?>(?:%(?:\(\w+\))?[srd]|\{\d?\}|<[a-z][a-z _-]*>|\(\.[*+]\)|[:,.-])*)"
)
_ONLY_MASKS = re.compile(rf"(?>[\s+-]*+(?:{re.escape(MASK)})?)+")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True for DB_PASSWORD and apiKey; false for PASSWORD_FILE, sort_key and PWD."""
    words = [word.lower() for word in _NAME_WORDS.findall(name)]
    if not words or words[-1] in _ABOUT_A_SECRET or words == ["pwd"] or name.endswith(_SOURCE_FILES):
        return False
    if words[-1] == "token" and words[-2:-1] in (["page"], ["next"], ["continuation"], ["pagination"]):
        return False  # an API's cursor, which the caller must send back
    if words[-1] in _SECRET_LAST_WORDS or any(w in _SECRET_WORDS or w.endswith(_SECRET_ENDINGS) for w in words):
        return True
    if words[-2:] in (["api", "keys"], ["key", "data"], ["plex", "claim"]):
        return True
    is_key = words[-1] == "key" and len(words) > 1 and words[-2] not in ("public", "pub", "gpg")
    return is_key and (words[-2] in _KEY_KINDS or name.isupper())


def is_value(value: str) -> bool:
    """False for what only stands for a secret, or says that there is none."""
    if placeholder := _PLACEHOLDER.fullmatch(value):
        return not is_secret_name((placeholder[1] or placeholder[2])[:200])
    return not (_NOT_A_VALUE.fullmatch(value) or _FORMAT.fullmatch(value) or _ONLY_MASKS.fullmatch(value))
