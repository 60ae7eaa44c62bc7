"""Hiding secrets in text and in results. Every pattern here runs in time linear in its input."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

MASK = "[masked]"

SHORTEST_KNOWN = 6
"""A configured secret shorter than this would match ordinary words, so it is masked only by its name."""

_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "token", "apikey", "authkey", "requirepass")
_SECRET_WORDS = {"credential", "credentials", "authorization", "psk"}
_SECRET_LAST_WORDS = {"pass", "pwd", "pw", "auth", "salt", "cookie"}
_KEY_KINDS = {"api", "access", "private", "encryption", "signing", "auth", "preshared", "license", "master", "app"}
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "url", "uri", "endpoint", "name", "id", "type", "count", "length", "limit", "ttl"),
    *("expiry", "expires", "timeout", "enabled", "required", "authentication", "helper", "header", "env", "var"),
}

_MAY_HOLD_NAME = re.compile("pass|pw|secret|token|key|credential|auth|psk|salt|cookie")
_NAME_WORDS = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w-]{1,60})[ ]+(?![-\s=:])"""
    r"""|(?P<name>[\w.-]{1,100}+)(?P<sep>\\?["']?\]?[ \t]{0,40}(?:=>|:=|[:=](?![=:]))[ \t]{0,40}))"""
)
_LINE_START = re.compile(r"[\s#+>-]*(?:(?:export|ENV|ARG|set) +)?")
_QUOTED = re.compile(r'''"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|\\"((?:[^"\\\n])*+)\\"''')
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_ONE_WORD = re.compile(r"""["']?((?:(?:Bearer|Basic|Token) )?[^\s"'&]*)""")
_PLAIN_WORD = re.compile(r"""["']?((?:(?:Bearer|Basic|Token) )?[\w+/=@%.,:!~^*#-]*)""")
_BLOCK_SCALAR = re.compile(r"[|>][+-]?\r?\n([ \t]+)([^\n]*(?:\n\1[^\n]*)*+)")
_NOT_A_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none|nil|str|string|bytes|int|bool)[,;)]*|[{\[(]|\{\}|\[\]|"
    r"\$\{\w+(?::?\?[^}]*)?\}|\$[A-Z_]+|\{\{.*\}\}|!secret \w+|" + re.escape(MASK)
)
_CODE = re.compile(r"(?:await )?[A-Za-z_][\w.]*+[(\[](?:.*[)\],;:])?|self\.\w+,?|(?:str|bytes) [|=] .*")

_URL_LOGIN = re.compile(r"(?<=://)(?P<user>[^\s/:@\"']*+:)?(?P<secret>[^\s/\"']+)@")
_PLAIN_LOGIN = re.compile(r"[\w+=@%.,:!~^*#-]+")
_TOKENS = re.compile(
    r"(?<![\w-])(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|sk-[\w-]{32,}|[sr]k_live_\w{16,}|pypi-Ag[\w-]{30,}|tskey-[\w-]{20,}"
    r"|AGE-SECRET-KEY-1\w{50,}|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*|(?<=Bearer )[\w.~+/=-]{16,})"
)
_TOKEN_SIGNS = (
    "gh",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "ASIA",
    "sk-",
    "k_live_",
    "pypi-",
    "tskey-",
    "AGE-",
    "eyJ",
)
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----)"
    r"(?:(?:\s|\\[nr])++(?:[+-]?[A-Za-z0-9+/=]++(?=[\r\n\\\"']|\Z)|(?:Proc-Type|DEK-Info): [\w,-]+))++"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True for DB_PASSWORD and apiKey; false for PASSWORD_FILE, sort_key and PWD."""
    words = [word.lower() for word in _NAME_WORDS.findall(name)]
    if not words or words[-1] in _ABOUT_A_SECRET or words in (["pwd"], ["pass"]):
        return False
    if words[-1] == "token" and words[-2:-1] in (["page"], ["next"], ["continuation"], ["pagination"]):
        return False  # an API's cursor, which the caller must send back
    if words[-1] in _SECRET_LAST_WORDS or any(w in _SECRET_WORDS or w.endswith(_SECRET_ENDINGS) for w in words):
        return True
    is_key = words[-1] == "key" and len(words) > 1 and words[-2] not in ("public", "pub", "gpg")
    return is_key and (words[-2] in _KEY_KINDS or name.isupper())


class Masker:
    """Masks values under secret-looking names, URL logins, well-known tokens, private keys and `known` values."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = sorted({value for value in known if len(value) >= SHORTEST_KNOWN}, key=len, reverse=True)

    def text(self, text: str, *, narrow: bool = False) -> str:
        """With `narrow`, a mask covers one plain word at most, so that it cannot hide a command from a person."""
        for secret in self._known:
            text = text.replace(secret, MASK)
        if "PRIVATE KEY" in text:
            text = _PRIVATE_KEY.sub(rf"\1 {MASK}", text)
        if "://" in text:
            text = _URL_LOGIN.sub(lambda login: _mask_login(login, narrow), text)
        if len(text) >= 15 and ("Bearer " in text or any(sign in text for sign in _TOKEN_SIGNS)):
            text = _TOKENS.sub(MASK, text)
        return _mask_assignments(text, narrow) if _MAY_HOLD_NAME.search(text.lower()) else text

    def value(self, value: Any) -> Any:
        """A masked copy of a model, mapping, list or string."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._mapping(vars(value)))
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, list | tuple):
            before = [None, *value]
            return [MASK if _is_flag_value(flag, v) else self.value(v) for flag, v in zip(before, value, strict=False)]
        return value

    def _mapping(self, mapping: Mapping[Any, Any]) -> dict[Any, Any]:
        label = mapping.get("name")  # {name: DB_PASSWORD, value: ...}
        return {
            key: MASK if _is_secret(label if key == "value" and label else key, value) else self.value(value)
            for key, value in mapping.items()
        }


def _is_secret(name: object, value: object) -> bool:
    if not (isinstance(name, str) and type(value) in (str, int) and is_secret_name(name[:200])):
        return False
    return value != "" and not _NOT_A_VALUE.fullmatch(str(value))


def _is_flag_value(flag: object, value: object) -> bool:
    is_flag = isinstance(flag, str) and flag.startswith("--") and "=" not in flag and " " not in flag
    return is_flag and not str(value).startswith("-") and _is_secret(flag, value)


def _mask_login(login: re.Match[str], narrow: bool) -> str:
    secret = login["secret"]
    is_user_name = login["user"] is None and len(secret) < 16  # ssh://git@host, unlike https://TOKEN@host
    if is_user_name or _NOT_A_VALUE.fullmatch(secret) or (narrow and not _PLAIN_LOGIN.fullmatch(secret)):
        return login[0]
    return f"{login['user'] or ''}{MASK}@"


def _mask_assignments(text: str, narrow: bool) -> str:
    parts, done = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done or not is_secret_name(found["flag"] or found["name"]):
            continue
        start, end = _value_span(text, found, narrow)
        value = text[start:end]
        is_code = " " in (found["sep"] or "") and start == found.end() and _CODE.fullmatch(value)
        if value and not is_code and not _NOT_A_VALUE.fullmatch(value):
            parts += [text[done:start], MASK]
            done = end
    return "".join(parts) + text[done:]


def _value_span(text: str, found: re.Match[str], narrow: bool) -> tuple[int, int]:
    at = found.end()
    if not narrow:
        if quoted := _QUOTED.match(text, at):
            return quoted.span(quoted.lastindex or 0)
        if block := _BLOCK_SCALAR.match(text, at):
            return block.span(2)
        lead = text[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]
        if found["name"] and _LINE_START.fullmatch(lead) and (line := _REST_OF_LINE.match(text, at)):
            return at, at + len(line[0].rstrip())  # in a config file, an unquoted value may hold spaces
    word = (_PLAIN_WORD if narrow else _ONE_WORD).match(text, at)
    return word.span(1) if word else (at, at)
