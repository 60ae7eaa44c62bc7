"""Hiding secrets in text and in results. Every pattern here runs in time linear in its input.

Groups are made atomic with `(?>...)`: before 3.11.5, Python matches a possessive group such as `(?:...)++` wrongly.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from opsgate.model.results import MASK

SHORTEST_KNOWN = 6
"""A configured secret shorter than this would match ordinary words, so it is masked only by its name."""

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
}
_SOURCE_FILES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".sh", ".md")

_MAY_HOLD_NAME = re.compile("pass|pw|secret|token|key|credential|auth|psk|salt|cookie|claim")
_NAME_WORDS = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TYPE = r"(?:str|bytes|SecretStr|(?:Optional|Final)\[\w{1,40}\])(?: \| None)?"
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w-]{1,60})[ ]+(?![-\s=:])"""
    r"""|(?P<name>[\w.-]{1,100}+)(?:\x1b\[0?m)?(?P<sep>\\?["']?\]?[ \t]{0,40}"""
    rf"""(?:: {_TYPE} =|=>|:=|=(?!=)|(?<=[A-Z])=(?!= )|:(?![=:]))[ \t]{{0,40}}))"""
)
_LINE_START = re.compile(r"(?:\d+:)?[\s#+>-]*(?:(?:export|ENV|ARG|set) +)?")
_QUOTED = re.compile(
    r"""(?<== )(?:"{3}([^"]++)"{3}|'{3}([^']++)'{3})|[bfr]?(?:"((?>(?:[^"\\\n]|\\.)*))"|'((?>(?:[^'\n]|'')*))')"""
    r"""|\\"([^"\\\n]*+)\\["]"""
)
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_ONE_WORD = re.compile(r"""["']?((?:(?:Bearer|Basic|Token) )?[^\s"'&]*)""")
_PLAIN_WORD = re.compile(r"""["']?((?:(?:Bearer|Basic|Token) )?[\w+/=@%.,:!~^*#-]*)""")
_BLOCK_SCALAR = re.compile(r"[|>][+-]?\r?\n[ \t+-]([ \t]*+)([^\n]*(?>(?:\n[ \t+-]\1[^\n]*)*))")  # in a diff too
_NOT_A_VALUE = re.compile(
    rf"(?:(?:(?i:true|false|yes|no|on|off|null|none|nil|string|int|bool)|{_TYPE})(?:[,;)]+:?)?|[{{\[(]|\{{\}}|\[\]|"
    r"\$\{\w+(?::?\?[^}]*|:?-)?\}|\$[A-Z_]+|\$?\{\{.*\}\}|\{(?:\$|env\.)\w+\}|!secret \w+|"
    r"(?:[\^~]|>=)\d+(?:\.\d+)+|\d{1,3}\.\d{1,3}\.\d{1,3}|"  # a version of next-auth or tiktoken
    rf"{re.escape(MASK)})(?: +# .*)?"
)
_PLACEHOLDER = re.compile(r"(?:Bearer |Basic |Token )?(?:\$?\{([a-z_.]+)\}|\$([a-z_]+))")
_CALL = re.compile(r"(?:await |new )?[A-Za-z_][\w.]*+[(\[](?:[\"'].*|.*[)\]](?:[,;:]?| .*)|.*,)?|self\.\w+,?")
_VARIABLE = re.compile(r"(?P<name>[A-Za-z_][\w.]*+)(?:(?P<listed>[,)}])|;?$)")
_PORT_TAG_OR_PATH = re.compile(r"(?:\d{1,5}(?:\.\d+)*|v\d[\d.]*|latest|r[ow]|/[a-z_.-]+)(?![^\s\"'/:,-])")
_PROSE = re.compile(r"[a-z]{1,12}:? [a-z]|expired$|invalid$")

_URL_LOGIN = re.compile(r"(?<=://)(?P<user>[^\s/:@\"']*+:)?(?P<secret>[^\s/\"']+)@")
_PLAIN_LOGIN = re.compile(r"[\w+=@%.,:!~^*#-]+")
_TOKENS = re.compile(
    r"(?<![\w-])(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|sk-[\w-]{32,}|[sr]k_live_\w{16,}|pypi-Ag[\w-]{30,}|tskey-[\w-]{20,}"
    r"|AIza[\w-]{35}|(?:hf|npm)_[A-Za-z0-9]{34,}"
    r"|AGE-SECRET-KEY-1\w{50,}|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*|(?<=Bearer )[\w.~+/=-]{16,})"
)
_TOKEN_SIGNS = (
    *("gh", "github_pat_", "glpat-", "xox", "AKIA", "ASIA", "sk-", "k_live_", "pypi-", "tskey-", "AGE-", "eyJ"),
    *("AIza", "hf_", "npm_"),
)
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----)"
    r"(?>(?:(?>(?:\s|\\[nr])+)(?:[+-]\s*+)?(?:[A-Za-z0-9+/=]++(?=[\r\n\\\"']|\Z| -----END)|[A-Za-z0-9+/=]{40,}+"
    r"|(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]+))+)"
)

_VALUE = r"""(?P<quote>["'])?(?P<secret>(?(quote)[^"'\n]++|[^\s"';]++))"""
_DIRECTIVE = r"(?m)^[ \t#+-]*+"
_ALONE = rf"""[ \t]++{_VALUE}(?=["']?;?\r?$)"""
_NAME = r"(?P<name>[\w.-]{1,100}+)"
_FORMS = (
    # Configs that put only a space after the name: Redis, Caddy, nginx, OpenWrt, msmtp, Dockerfiles.
    (
        ("pass", "pw", "auth", "_token", "key", "_secret"),
        rf"{_DIRECTIVE}(?:requirepass|masterauth|rootpw|bindpw|auth_pass|option key|password(?![ \t]++[a-z]++\r?$)"
        rf"|(?:api|auth|access|client|secret)_(?:token|key|secret)){_ALONE}",
    ),
    (("env ", "option ", "header"), rf"{_DIRECTIVE}(?:ENV|option|header(?:_up)?|proxy_set_header) ++{_NAME}{_ALONE}"),
    (("dns ",), rf"{_DIRECTIVE}(?:acme_)?dns \w++ ++(?P<secret>[\w-]{{30,}}+)(?=\s|\Z)"),
    # The name and the value stand apart.
    (("</",), rf"<{_NAME}>(?P<secret>[^<\n]++)(?=</)"),
    (("value:",), rf"name: {_NAME}\r?\n[ \t+-]++value: {_VALUE}"),
    (("define", "env"), rf"""(?:define|getenv|environ\.get)\( ?["']{_NAME}["'], ?(?=["']){_VALUE}"""),
    (("- --", '"--'), rf"""(?:- |")--{_NAME}(?:\r?\n[ \t+-]*- |",\s*+(?="))(?!"?-){_VALUE}"""),
    (("key",), r"""\b(?<![.-])key["']?: ["']?(?P<secret>[A-Za-z0-9+/]{43}=)"""),
    # Commands and connection strings.
    (
        ("password '", "identified by '"),
        r"(?:PASSWORD|IDENTIFIED BY|with password|identified by) '(?P<secret>[^'\n]++)",
    ),
    (("mysql", "mariadb"), rf"\b(?:mysql|mariadb)(?:-?dump|-?admin)? (?:[^\s|;&]{{1,80}} ){{0,8}}?-p{_VALUE}"),
    (("sshpass", "redis-cli"), rf"\b(?:sshpass -p ?|redis-cli (?:[^\s|;&]{{1,80}} ){{0,8}}?-a ){_VALUE}"),
    (("curl ",), r"""\bcurl (?:[^\s|;&]{1,200} ){0,8}?(?:-u|--user) ["']?[\w.@-]++:(?P<secret>[^\s"']++)"""),
    (("@tcp(",), r"(?<=\w):(?P<secret>[^\s:@]++)(?=@tcp\()"),
    (("://",), r"://[\w.-]*+:(?!\d+/)(?P<secret>[\w+/=]++)(?=@\w)"),
    # Secrets that have a shape of their own: webhooks, Telegram bots, password hashes.
    (("/api/webhooks/", "hooks.slack"), r"(?:/api/webhooks/\d++|slack\.com/services/\w++/\w++)/(?P<secret>[\w-]++)"),
    ((":aa",), r"(?<=\d{8}):(?P<secret>AA[\w-]{33})"),
    (("$2", "$apr1", "$argon2", "$6$", "$y$"), r"\$(?:2[aby]|apr1|argon2id?|6|y)\$++(?P<secret>[\w$./+=,]{25,}+)"),
)
"""Each is tried only on text that holds one of its signs. It ends with `secret`; its `name` must look secret."""
_FORM_SIGNS = tuple(dict.fromkeys(sign for signs, _ in _FORMS for sign in signs))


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


class Masker:
    """Masks values under secret-looking names, URL logins, well-known tokens, private keys and `known` values."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = sorted({value for value in known if len(value) >= SHORTEST_KNOWN}, key=len, reverse=True)

    def text(self, text: str, *, narrow: bool = False) -> str:
        """With `narrow`, a mask covers one plain word at most, so that it cannot hide a command from a person."""
        for secret in self._known:
            text = text.replace(secret, MASK)
        if "PRIVATE KEY" in text:
            text = _PRIVATE_KEY.sub(_mask_key_lines if narrow else rf"\1 {MASK}", text)
        if "://" in text:
            text = _URL_LOGIN.sub(lambda login: _mask_login(login, narrow), text)
        if len(text) >= 15 and ("Bearer " in text or any(sign in text for sign in _TOKEN_SIGNS)):
            text = _TOKENS.sub(MASK, text)
        lower = text.lower()
        if present := {sign for sign in _FORM_SIGNS if sign in lower}:
            for signs, form in _FORMS:
                if not present.isdisjoint(signs):
                    text = re.sub(form, lambda found: _mask_form(found, narrow), text)
        return _mask_assignments(text, narrow) if _MAY_HOLD_NAME.search(lower) else text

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
    is_count = name.lower() == "pass" and type(value) is int
    return not is_count and _is_value(str(value))


def _is_value(value: str) -> bool:
    """False for what only stands for a secret, or says that there is none."""
    if placeholder := _PLACEHOLDER.fullmatch(value):
        return not is_secret_name((placeholder[1] or placeholder[2])[:200])
    return value != "" and not _NOT_A_VALUE.fullmatch(value)


def _is_flag_value(flag: object, value: object) -> bool:
    is_flag = isinstance(flag, str) and flag.startswith("--") and "=" not in flag and " " not in flag
    return is_flag and not str(value).startswith("-") and _is_secret(flag, value)


def _mask_login(login: re.Match[str], narrow: bool) -> str:
    secret = login["secret"]
    is_user_name = login["user"] is None and len(secret) < 16  # ssh://git@host, unlike https://TOKEN@host
    if is_user_name or not _is_value(secret) or (narrow and not _PLAIN_LOGIN.fullmatch(secret)):
        return login[0]
    return f"{login['user'] or ''}{MASK}@"


def _mask_key_lines(key: re.Match[str]) -> str:
    """Short words stay: between a key's lines, a shell would run them."""
    return re.sub(r"[A-Za-z0-9+/]++=*+", lambda word: MASK if len(word[0]) >= 16 or "=" in word[0] else word[0], key[0])


def _mask_form(found: re.Match[str], narrow: bool) -> str:
    secret, name = found["secret"], found.groupdict().get("name")
    if (name and not is_secret_name(name)) or not _is_value(secret) or (narrow and not _PLAIN_LOGIN.fullmatch(secret)):
        return found[0]
    return found[0].removesuffix(secret) + MASK


def _mask_assignments(text: str, narrow: bool) -> str:
    parts, done = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done or not is_secret_name(found["flag"] or found["name"]):
            continue
        start, end = _value_span(text, found, narrow)
        if start == found.end() and found["name"] and _is_ordinary(text, found):
            continue
        if _is_value(text[start:end]):
            parts += [text[done:start], MASK]
            done = end
    return "".join(parts) + text[done:]


def _is_ordinary(text: str, found: re.Match[str]) -> bool:
    """Whether a name and an unquoted value are source code, an address or a sentence, and no setting."""
    name, sep, lead = found["name"], found["sep"], _lead(text, found)
    rest = text[found.end() : found.end() + 200].partition("\n")[0].rstrip()
    if name == "PASS" and sep[0] == ":" and not lead.isspace():
        return True  # a test's verdict
    if lead.endswith("${") and rest.startswith(("?", "-}")):
        return True  # a variable with no default
    if sep == ":" and (lead.endswith("/") or name.endswith("auth")) and _PORT_TAG_OR_PATH.match(rest):
        return True
    in_sentence = name in ("token", "credentials", "pass") and lead[-2:-1].isalpha() and lead.endswith(" ")
    if sep == ": " and (in_sentence or name == "auth") and _PROSE.match(rest):
        return True
    is_argument = name.islower() and (lead.endswith(("(", ", ")) or (lead[-1:] == " " and rest.endswith(",")))
    if (" " in sep or is_argument) and _CALL.fullmatch(rest):
        return True
    if not (variable := _VARIABLE.match(rest)):
        return is_argument and name == "auth" and rest.startswith("(")
    is_namesake = variable["name"].lower().endswith(name.lower())
    return name.startswith(("self.", "this.")) or (is_namesake and bool(variable["listed"] or "." in variable["name"]))


def _lead(text: str, found: re.Match[str]) -> str:
    return text[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]


def _value_span(text: str, found: re.Match[str], narrow: bool) -> tuple[int, int]:
    at = found.end()
    if not narrow:
        if quoted := _QUOTED.match(text, at):
            return quoted.span(quoted.lastindex or 0)
        if block := _BLOCK_SCALAR.match(text, at):
            return block.span(2)
        if found["name"] and _LINE_START.fullmatch(_lead(text, found)) and (line := _REST_OF_LINE.match(text, at)):
            return at, at + len(line[0].rstrip())  # in a config file, an unquoted value may hold spaces
    word = (_PLAIN_WORD if narrow else _ONE_WORD).match(text, at)
    return word.span(1) if word else (at, at)
