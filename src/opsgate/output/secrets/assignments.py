"""Values under secret-looking names."""

import re
from collections.abc import Iterator

from opsgate.output.secrets import Span
from opsgate.output.secrets.names import TYPE, is_secret_name, is_value

MAY_HOLD_NAME = re.compile("pass|pw|secret|token|key|credential|auth|psk|salt|cookie|claim")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w-]{1,60})[ ]+(?![-\s=:])"""
    r"""|(?P<name>[\w.-]{1,100}+)(?P<sep>\\?["']?\]?[ \t]{0,40}"""
    rf"""(?:: {TYPE} =|=>|:=|=(?!=)|(?<=[A-Z])=(?!= )|:(?![=:]))[ \t]{{0,40}}))"""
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
_CALL = re.compile(r"(?:await |new )?[A-Za-z_][\w.]*+[(\[](?:[\"'].*|.*[)\]](?:[,;:]?| .*)|.*,)?|self\.\w+,?")
_VARIABLE = re.compile(r"(?P<name>[A-Za-z_][\w.]*+)(?:(?P<listed>[,)}])|;?$)")
_PORT_TAG_OR_PATH = re.compile(r"(?:\d{1,5}(?:\.\d+)*|v\d[\d.]*|latest|r[ow]|/[a-z_.-]+)(?![^\s\"'/:,-])")
_PROSE = re.compile(r"[a-z]{1,12}:? [a-z]|expired$|invalid$")


def assigned_values(text: str, narrow: bool) -> Iterator[Span]:
    done = 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done or not is_secret_name(found["flag"] or found["name"]):
            continue
        if found["name"] and not _QUOTED.match(text, found.end()) and _is_ordinary(text, found):
            continue
        start, end = _value_span(text, found, narrow)
        if is_value(text[start:end]):
            yield start, end
            done = end
        elif end - start > 200:  # or it would be read again for each name in it
            done = end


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


def _value_span(text: str, found: re.Match[str], narrow: bool) -> Span:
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
