"""Telling a setting from the source code, addresses and sentences that look like one."""

import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from opsgate.output.secrets.names import is_secret_name

LINE_START = re.compile(r"(?:\d+:)?[\s#+>-]*(?:(?:export|ENV|ARG|set) +)?")

_CALL = re.compile(r"(?:await |new )?[A-Za-z_][\w.]*+[(\[](?:[\"'].*|.*[)\]](?:[,;:]?| .*)|.*,)?|self\.\w+,?")
_VARIABLE = re.compile(r"(?P<name>[A-Za-z_][\w.]*+)(?:(?P<listed>[,)}])|;?$)")
_KEYWORD = re.compile(r"lambda[ :]|function ?\(|(?:None|True|False|null|undefined|\d{1,3})(?:[)}]|,(?: |$))")
_PORT_TAG_OR_PATH = re.compile(r"(?:\d{1,5}(?:\.\d+)*|v\d[\d.]*|latest|r[ow]|/[a-z_.-]+)(?![^\s\"'/:,-])")
_PERMISSION = re.compile(r"""["']?(?:read|write|inherit)["']?(?: *[,}#].*)?""")
_PROSE = re.compile(r"[a-z]{1,12}:? [a-z]|expired$|invalid$")
_SENTENCE = re.compile("[A-Za-z][a-z]* [a-z]+ [a-z]")
_COMPLAINT = re.compile(
    r"(?:must|should|is|has|needs|cannot|unknown|expected|the|\w+ should) [a-z]|(?:\w+ )?(?:required|missing)\b"
)
_END_OF_STRING = re.compile(r"""(["'])(?:[),;\]}]| [+%]|$)""")

_CODE_LINE = re.compile(
    r"^[ \t]{0,80}+(?:(?:async |export |pub )?(?:def|function|func|fn) [\w(]|class \w+[(: ]|from [\w.]+ import "
    r"|import [\w{(*\"]|return\b|(?:const|let) \w+ ?[=:]|(?:self|this)\.\w|(?:el)?if .{1,200}[:{]$)",
    re.MULTILINE,
)
_NOT_ONE_PROGRAM = re.compile(r"\A#!.{0,80}sh\b|^```|^@@ -", re.MULTILINE)
_EXPRESSION = re.compile(
    r"(?:await |new |not |[&*])?(?P<name>[A-Za-z_]\w*+)"
    r"(?P<more>\.[A-Za-z_]|[(\[]| (?:[-+*/%|&=!<>?]|or|and|if)|[,);}]| *#|$)"
    r"|[(\[{]|\d{1,3}(?![\w.])"
)
_NAME_IN_QUOTES = re.compile(r"""(["'])(?:[a-z_]+(?:\.[a-z_]+)+|\d+(?:\.\d+){3,}|\W{0,2}|(?P<word>[a-z_:-]+))\1""")
_QUERY = re.compile(r"""(["'])(?:SELECT [^"']+? FROM|DELETE FROM|INSERT INTO|UPDATE \w+ SET) [^"']+\1""")


class Assignment(NamedTuple):
    lead: str
    """The end of what stands before the name on its line."""
    name: str
    sep: str
    rest: str
    """The start of what follows on its line."""

    @classmethod
    def of(cls, text: str, found: re.Match[str]) -> "Assignment":
        lead = text[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]
        rest = text[found.end() : found.end() + 200].partition("\n")[0].rstrip()
        return cls(lead, found["name"], found["sep"], rest)

    @property
    def starts_line(self) -> bool:
        return bool(LINE_START.fullmatch(self.lead))

    @property
    def open_quote(self) -> str:
        """The quote of a string that both the name and the value stand in."""
        return next((quote for quote in "\"'" if (self.lead + self.sep).count(quote) % 2), "")


def is_ordinary(found: Assignment, *, quoted: bool) -> bool:
    """Judging by its own line."""
    lead, name, sep, rest = found
    if (end := _END_OF_STRING.match(rest)) and end[1] == found.open_quote:
        return True  # a prompt
    if lead.endswith("[") and sep.startswith("] ") and name.isupper():
        return True  # the name of a constant, as an index
    if name.endswith(("-token", "secrets")) and _PERMISSION.fullmatch(rest):
        return True
    return not quoted and (_is_prose(found) or _is_code(found))


def _is_prose(found: Assignment) -> bool:
    lead, name, sep, rest = found
    if name == "PASS" and sep[0] == ":" and not lead.isspace():
        return True  # a test's verdict
    if lead.endswith("${") and rest.startswith(("?", "-}")):
        return True  # a variable with no default
    if sep == ":" and (lead.endswith("/") or name.endswith("auth")) and _PORT_TAG_OR_PATH.match(rest):
        return True
    if lead.endswith("`") and rest.startswith("`"):
        return True  # a key's name in a message
    if sep.startswith(": ") and rest.startswith("# "):
        return True  # a comment
    if sep != ": ":
        return False
    in_sentence = name in ("token", "credentials", "pass") and lead[-2:-1].isalpha() and lead.endswith(" ")
    return bool((in_sentence or name == "auth") and _PROSE.match(rest)) or bool(
        (not found.starts_line or "." in name) and _COMPLAINT.match(rest)
    )


def _is_code(found: Assignment) -> bool:
    lead, name, sep, rest = found
    if _KEYWORD.match(rest):
        return True
    is_argument = name.islower() and (lead.endswith(("(", ", ")) or (lead[-1:] == " " and rest.endswith(",")))
    if (" " in sep or is_argument) and _CALL.fullmatch(rest):
        return True
    if not (variable := _VARIABLE.match(rest)):
        return is_argument and name == "auth" and rest.startswith("(")
    is_namesake = variable["name"].lower().endswith(name.lower())
    return name.startswith(("self.", "this.")) or (is_namesake and bool(variable["listed"] or "." in variable["name"]))


class Program:
    """A text that may be source code. There, only a literal can be a secret, and most values are expressions."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def is_one(self) -> bool:
        code_lines = sum(1 for _ in _CODE_LINE.finditer(self._text))
        return code_lines >= max(2, self._text.count("\n") / 50) and not _NOT_ONE_PROGRAM.search(self._text)

    def explains(self, found: Assignment, *, quoted: bool) -> bool:
        """Whether this is an ordinary part of the program."""
        if not self.is_one:
            return False
        lead, name, sep, rest = found
        if quoted:
            literal = _NAME_IN_QUOTES.match(rest)
            names_a_key = name.endswith("_KEY") and not is_secret_name(name.lower())  # LANG_KEY, unlike API_KEY
            return bool((literal and (names_a_key or not literal["word"])) or _QUERY.match(rest))
        if "cookie" in name.lower() or (sep.startswith(": ") and _SENTENCE.match(rest)):
            return True  # its documentation
        is_spaced = sep.rstrip().endswith("=") and " " in sep
        is_listed = rest.endswith((",", ")", "}", "):", "(")) and not (
            found.open_quote or (name.isupper() and sep == "=")
        )
        if not (is_spaced or is_listed or lead.lstrip().startswith(("if ", "elif ", "def ", "async def "))):
            return False
        expression = _EXPRESSION.match(rest)
        return bool(expression and (not expression["name"] or self._knows(expression["name"], expression["more"])))

    def _knows(self, name: str, more: str) -> bool:
        return more.startswith((".", "(")) or (self._words[name] > 1 and not name[-1].isdigit())

    @cached_property
    def _words(self) -> Counter[str]:
        return Counter(word[0] for word in re.finditer(r"\w+", self._text))
