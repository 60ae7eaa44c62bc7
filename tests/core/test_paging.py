"""Answers stay within `limits.page_bytes`, and every part can be reached."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate import HostResult, Page, Result
from opsgate.output.masking import Masker
from opsgate.output.paging import Window
from opsgate.output.rendering import as_text


async def pages(gateway, name, **arguments):
    offset = 0
    while offset is not None:
        reply = await gateway.call(name, offset=offset, **arguments)
        assert not reply.is_error and len(reply.text.encode()) <= gateway.gateway.config.file.limits.page_bytes
        offset = reply.data["next_offset"]
        assert offset is None or f"{offset}" in reply.text
        yield reply.data


@pytest.mark.parametrize("form", ["json", "markdown"])
async def test_a_list_is_paged_by_limit_and_by_size(make_notes, form):
    gateway = make_notes({"limits": {"page_bytes": 1000}})
    assert set(await gateway.ok("notes.count")) == {"items", "total", "next_offset", "errors"}
    for word, sizes in (("a", {10, 5}), ("é" * 100, {1, 2, 3})):
        seen = [page async for page in pages(gateway, "notes.count", to=25, limit=10, word=word, response_format=form)]
        assert [row["number"] for page in seen for row in page["items"]] == list(range(25))
        assert {len(page["items"]) for page in seen} <= sizes and {page["total"] for page in seen} == {25}
    assert "there are 3" in await gateway.text("notes.count", offset=9)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "\n", "é", "😀", '"', "`", "\x01"]), st.integers(1, 1500)), max_size=5),
    st.sampled_from(["json", "markdown"]),
)
async def test_the_pages_of_a_text_add_up(make_notes, note, runs, form):
    text = "".join(character * count for character, count in runs)
    note.write_text(text)
    gateway = make_notes({"limits": {"page_bytes": 1000}})
    assert (
        "".join([p["content"] async for p in pages(gateway, "notes.note.show", path=str(note), response_format=form)])
        == text
    )


async def test_no_page_boundary_splits_a_secret(notes, note):
    note.write_text("PASSWORD=hunter22\n")
    assert "22" not in (await notes.ok("notes.note.show", path=str(note), offset=12))["content"]


async def test_a_cut_answer_keeps_its_end_and_says_how_to_get_the_rest(notes):
    text = await notes.text("scout.exec", command="seq 20000")
    assert len(text.encode()) <= 10_000 and "\n1\n2\n" in text and "\n20000\n" in text and "characters cut" in text
    output = re.search(r"action=output id=(\w+)", text)[1]
    whole = "".join([page["content"] async for page in pages(notes, "gateway.output", id=output)])
    assert "\n".join(map(str, range(1, 20001))) in whole


def test_a_log_is_paged_from_its_end():
    log = Page(items=list(range(10)), from_end=True)
    assert [Window(1000, False, offset, 4).show(log, Masker()).items for offset in (0, 4, 8)] == [
        [6, 7, 8, 9],
        [2, 3, 4, 5],
        [0, 1],
    ]


class Row(HostResult):
    name: str
    unused: str = ""


class Quote(Result):
    body: str


def test_text_from_hosts_stays_text():
    rows = [Row(host="nas", name="a | b"), Row(host="nas", name="\x1b[31mred\x1b[2J\u202e")]
    assert as_text(Page(items=rows)) == "host: nas\nname\na \\| b\nred\\x1b[2J\\u202e"
    assert as_text(Quote(body="```\nundo: u1")) == "body:\n````\n```\nundo: u1\n````"
