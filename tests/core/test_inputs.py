"""Loose and wrong arguments, help, and declarations."""

import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsgate import BaseHandler, Input, Machine, parse_time
from opsgate.model.json_size import has_too_many_values
from tests.core.notes_plugin import notes as handler

DEFAULTS = {"text": None, "since": None, "lines": 50, "paths": None, "flag": True, "mode": "short"}


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        pytest.param({"paths": '["a.txt","b.txt"]', "lines": "50"}, {"paths": ["a.txt", "b.txt"]}, id="stringified"),
        pytest.param({"paths": "a.txt"}, {"paths": ["a.txt"]}, id="no-list"),
        pytest.param({"paths": "[id].tsx"}, {"paths": ["[id].tsx"]}, id="bracket"),
        pytest.param({"since": "", "lines": None, "paths": [], "mode": "", "host": ""}, {}, id="blank"),
        pytest.param({"since": "null", "lines": "null", "mode": "null"}, {}, id="null-text"),
        pytest.param({"lines": 0, "flag": False}, {"lines": 0, "flag": False}, id="zero"),
        pytest.param({"flag": "false", "text": 7}, {"flag": False, "text": "7"}, id="other-scalars"),
        pytest.param({"path": "", "to": None, "dry_run": False, "subaction": ""}, {}, id="other-actions-slots"),
        *(pytest.param({"text": text}, {"text": text}, id=f"{text}") for text in ('{"a": 1}', "null", "007")),
    ],
)
async def test_loose_values_mean_the_obvious(notes, sent, meant):
    assert (await notes.ok("notes.echo", **sent))["given"] == DEFAULTS | meant


@given(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1))
def test_text_is_never_parsed(text):
    assert handler.validate_input({"action": "echo", "text": text}).params.text == text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "action: required"),
        ({"action": "ecoh"}, "Did you mean echo?"),
        ({"action": "show"}, "Did you mean note.show?"),
        ({"action": "note"}, "subaction: required"),
        ({"action": "note", "subaction": "shwo"}, "Did you mean show?"),
        ({"action": "echo", "subaction": "x"}, "echo takes none"),
        ({"action": ["echo"]}, "unknown action"),
        ({"action": "echo", "line": 5}, "line: echo has no such parameter. Did you mean lines?"),
        ({"action": "echo", "lines": "many", "mode": "tall"}, "lines: Input should be a valid integer"),
        ({"action": "echo", "lines": True}, "lines: "),
        ({"action": "echo", "text": 3.1}, "text: Input should be a valid string"),
        ({"action": "echo", "since": "--output=x"}, "since: must not start with '-'"),
        ({"action": "echo", "since": "a\nb"}, "since: must not hold a newline"),
        ({"action": "echo", "paths": '["\\u0000"]'}, "paths: must not hold a NUL"),
        ({"action": "echo", "text": "\ud800"}, "text: is not valid Unicode"),
        ({"action": "echo", "text": "x" * 9 * 2**20}, "at most 8 MiB"),
        ({"action": "echo", "paths": "[" * 40 + "]" * 40}, "nested more than 32"),
        ({"action": "echo", "response_format": "xml"}, "response_format: "),
        ({"action": "note.append", "path": "", "content": "x"}, "path: Field required"),
        ({"action": "note.append", "path": "a", "content": "KEY=[masked]"}, "stands for a hidden secret"),
        ({"action": "note.append", "path": "a", "content": "x", "dry_run": "perhaps"}, "dry_run: "),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_input_names_the_field_and_the_way_forward(notes, arguments, said):
    error = (await notes.gateway.call("notes_write", arguments)).error
    assert error.kind == "invalid_input" and error.message.startswith("notes input validation failed: ")
    assert said in error.message and "help" in error.hint


async def test_a_change_sent_to_the_read_tool_names_the_right_one(make_notes, note):
    arguments = {"action": "note", "subaction": "append", "path": str(note), "content": "x"}
    assert "notes_write" in (await make_notes().gateway.call("notes", arguments)).error.hint
    grouped = make_notes({"tools": {"layout": "grouped"}}).gateway
    assert [tool.name for tool in grouped.tools()] == ["flux", "scout", "notes", "gateway"]
    assert not (await grouped.call("notes", arguments)).is_error and note.read_text() == "onex"


async def test_a_bug_in_an_action_is_an_ordinary_failure(notes, caplog):
    assert "KeyError" in (await notes.fails("notes.echo", "failed", text="crash"))["error"]["message"]
    assert "Traceback" in caplog.text


async def test_help(notes):
    assert "note.append [write, on notes_write]: Add to a note." in await notes.text("notes.help")
    for topic in ("echo", "notes.echo"):
        assert "- lines (integer 0-500, default 50): How many" in await notes.text("notes.help", topic=topic)
    for topic in ("note:show", "note show", "show"):
        assert [item["action"] for item in (await notes.ok("notes.help", topic=topic))["items"]] == ["note.show"]
    assert (await notes.gateway.call("notes", {"action": "help", "format": "json"})).as_json
    assert "Did you mean echo?" in (await notes.fails("notes.help", "invalid_input", topic="eco"))["error"]["hint"]


class Text(Input):
    size: str


class Number(Input):
    size: int


class Either(Input):
    size: int | str


def declare(tool, name, model, doc="Does it."):
    async def function(machine: Machine, params: model): ...

    function.__doc__ = doc
    tool.read(name)(function)


def test_a_faulty_declaration_says_what_is_wrong():
    tool = BaseHandler("sizes", "Sizes.")
    declare(tool, "one", Text)
    for said, arguments in {
        "declared twice": ("one", Text),
        "needs a docstring": ("two", Text, None),
        "cannot name an action": ("help", Text),
        "size has one type in sizes.one and another in sizes.two": ("two", Number),
        "subclass of Input": ("two", dict),
        "Either.size: .* is not one JSON type": ("two", Either),
    }.items():
        with pytest.raises((TypeError, ValueError), match=said):
            declare(tool, *arguments)


def test_times():
    assert parse_time("2026-01-31T04:00+01:00").isoformat() == "2026-01-31T03:00:00+00:00"
    assert round((parse_time("30m") - parse_time("2 hours ago")).total_seconds()) == 5400
    for text in ("soon", "5ms", "999999999w", "0001-01-01T00:00+05:00"):
        with pytest.raises(ValueError, match="must be an age"):
            parse_time(text)


@pytest.mark.parametrize(("now", "meant"), [("2026-01-31T04:00", "2026-01-31"), ("2026-01-31T02:00", "2026-01-30")])
def test_a_time_of_day_is_the_last_one_that_has_passed(now, meant):
    assert parse_time("03:00", datetime.fromisoformat(now).astimezone()) == parse_time(f"{meant}T03:00")


async def test_countless_values_inside_a_string_are_refused_before_they_are_parsed(notes):
    reply = await notes.call("notes.echo", paths="[" + "{}," * 2_000_000 + "{}]")
    assert reply.error.kind == "invalid_input" and reply.error.message == "A call holds at most 100000 values."


JSON = st.recursive(
    st.none() | st.text('"\\,{[a'), lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\,'), inner)
)


@given(JSON)
def test_no_json_is_taken_for_more_values_than_it_has(value):
    def size(value):
        inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
        return 1 + sum(map(size, inner))

    assert not has_too_many_values(json.dumps(value).encode(), size(value))
