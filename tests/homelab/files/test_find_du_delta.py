import difflib
import os
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate.output.diffs import unified
from tests.homelab.files.test_peek import KEY


def names(answer, place):
    return [os.path.relpath(row["path"], place.home) for row in answer["items"]]


async def test_find_by_name_to_a_depth(box):
    for name in ("a.yml", "b.txt", "x/c d.yml", "x/y/z/deep.yml"):
        box.put(name, "")
    assert names(await box.ok("find", "", pattern="*.yml"), box) == ["a.yml", "x/c d.yml"]
    assert len((await box.ok("find", "", pattern="**/*.yml", depth=4))["items"]) == 3
    assert (await box.ok("find", "", pattern="*.yml", limit=1))["next_offset"] == 1
    assert "`depth`" in await box.text("find", "", pattern="-delete")
    await box.fails("find", "not_found", "gone", pattern="*")
    await box.fails("find", "invalid_input", "", pattern="x/*.yml")
    await box.fails("find", "invalid_input", "")


@pytest.mark.parametrize("text", ['{"a": 1}', "null", "007", "-v", "a.*[b"])
async def test_grep_and_content_are_plain_text(here, text):
    await here.ok("write", "d/new", content=text)
    here.put("d/other", "7 None aab")
    assert (here.home / "d/new").read_text() == text
    [row] = (await here.ok("find", "d", grep=text))["items"]
    assert (row["path"], row["line"], row["match"]) == (str(here.home / "d/new"), 1, text)


async def test_grep_passes_over_pipes_binaries_links_and_keys(box, tmp_path):
    box.put("odd\nname", b"caf\xe9\n" + b"x" * 5000 + b" needle " + b"y" * 5000)
    box.put("binary", b"\0needle")
    box.put("tls.key", "needle")
    (tmp_path / "outside").write_text("needle")
    (box.home / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(box.home / "pipe")
    [row] = (await box.ok("find", "", grep="needle"))["items"]
    assert (row["path"], row["line"]) == (str(box.home / "odd\nname"), 2)
    assert " needle " in row["match"] and len(row["match"]) < 300


async def test_grep_answers_a_right_guess_at_a_secret_as_it_does_a_wrong_one(here):
    here.put("d/app.env", f"DB_PASSWORD=hunter2\n{KEY}token: |\n  swordfish\n")
    wrong = await here.text("find", "d", grep="PASSWORD=x")
    for guess in ("PASSWORD=h", "hunter2", "MIIEvQ", "swordfish"):
        assert await here.text("find", "d", grep=guess) == wrong
    assert (await here.ok("find", "d", grep="DB_"))["items"][0]["match"] == "DB_PASSWORD=[masked]"


async def test_many_matches_are_cut_and_said_to_be(here):
    here.put("log", "hit\n" * 1000)
    assert "first 200 matches" in await here.text("find", "log", grep="hit")


async def test_read_roots_and_path_rules_hold_for_what_a_search_meets(make_gateway, sshd):
    for name in ("open/a", "open/private/b", "shut/c"):
        (sshd.home / name).parent.mkdir(parents=True, exist_ok=True)
        (sshd.home / name).write_text("needle")
    rule = {"match": "scout", "path": "~/open/private", "do": "deny"}
    gateway = make_gateway(
        {"hosts": [{"name": "box", "roots": [], "read_roots": "~/open"}], "policy": {"rules": [rule]}}
    )
    for action, more in (("find", {"grep": "needle"}), ("du", {"depth": 3}), ("peek", {"tree": True})):
        text = await gateway.text(f"scout.{action}", target="box:~/open", **more)
        assert re.search(r"[/\n]a\b", text) and "private" not in text
        await gateway.fails(f"scout.{action}", "denied", target="box:~/shut", **more)
    for path in ("shut/c", "open/private/b"):
        await gateway.fails("scout.delta", "denied", source=f"box:~/{path}", content="")
        await gateway.fails("scout.beam", "denied", source=f"box:~/{path}", destination="local:~/copy")


async def test_find_by_age_lists_the_newest_first(box):
    for name, minutes in {"d/old.txt": 125, "d/a.txt": 60, "d/sub/b.log": 1, "d/ancient": 10**6}.items():
        then = time.time() - 60 * minutes
        os.utime(box.put(name, "needle"), (then, then))
    recent = await box.ok("find", "d", since="2h")
    assert names(recent, box) == ["d/sub/b.log", "d/a.txt"] and recent["items"][0]["modified"]
    assert names(await box.ok("find", "d", since="2h", pattern="*.txt"), box) == ["d/a.txt"]
    assert names(await box.ok("find", "d", since="30m", grep="needle"), box) == ["d/sub/b.log"]
    assert len((await box.ok("find", "d", since="1970-01-02"))["items"]) == 4
    assert not (await box.ok("find", "d/old.txt", since="2h"))["items"]
    await box.fails("find", "invalid_input", "d", since="a while")


async def test_du_lists_the_largest_first(box):
    box.put("d/small", os.urandom(10_000))
    box.put("d/sub/large", os.urandom(900_000))
    answer = await box.ok("du", "d")
    assert names(answer, box) == ["d", "d/sub", "d/small"]
    assert 900_000 <= answer["items"][1]["size_bytes"] < 1_100_000
    await box.fails("du", "not_found", "gone")


async def test_delta_gives_a_diff_across_hosts_and_against_content(box, home):
    box.put("f", "a\nb\nc\n")
    (home / "f").write_text("a\nB\nc")
    across = await box.gateway.ok("scout.delta", source=box.at("f"), target="~/f")
    assert across["content"].endswith("@@ -1,3 +1,3 @@\n a\n-b\n-c\n+B\n+c\n\\ No newline at end of file\n")
    assert across["identical"] is False
    assert (await box.gateway.ok("scout.delta", source=box.at("f"), target="~/f", content="a\nb\nc\n"))["identical"]
    assert "-a\n" in (await box.gateway.ok("scout.delta", source=box.at("f"), content=""))["content"]
    await box.gateway.fails("scout.delta", "not_found", source=box.at("f"), target=box.at("gone"))
    await box.gateway.fails("scout.delta", "invalid_input", source=box.at("f"))
    await box.gateway.fails("scout.delta", "invalid_input", source=box.at(""), content="x")


async def test_delta_confirms_no_guess_at_a_secret(here):
    here.put(".env", "TOKEN=right\n")
    right, wrong = [
        await here.gateway.text("scout.delta", source="~/.env", content=f"TOKEN={v}\n") for v in ("right", "x")
    ]
    assert right == wrong and "not compared" in right


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (b"\0a", b"\0b", "Binary files"),
        (b"a\r\n", b"a\n", "line endings"),
        (b"TOKEN=a\n", b"TOKEN=b\n", "only in secrets"),
        (b"a" * 9_000_000, b"a" * 8_999_999 + b"b", "checksum"),
    ],
    ids=["binary", "crlf", "secret", "large"],
)
async def test_delta_names_differences_that_a_diff_would_not_show(here, first, second, said):
    here.put("a", first)
    here.put("b", second)
    text = await here.gateway.text("scout.delta", source="~/a", target="~/b")
    assert said in text and "identical: no" in text
    assert (await here.gateway.ok("scout.delta", source="~/a", target="~/a"))["identical"]


def patched(old, diff):
    lines, result, at = old.splitlines(keepends=True), [], 0
    for line in diff.splitlines(keepends=True):
        if header := re.match(r"@@ -(\d+)(,\d+)?", line):
            start = int(header[1]) - (header[2] != ",0")
            result, at = result + lines[at:start], start
        else:
            assert line[0] == "+" or lines[at] == line[1:]
            result += [] if line[0] == "-" else [line[1:]]
            at += line[0] != "+"
    return "".join(result + lines[at:])


TEXTS = st.lists(st.sampled_from([f"{letter}\n" for letter in "abcdefgh"]), max_size=40).map("".join)


@settings(max_examples=60)
@given(TEXTS, TEXTS)
def test_a_diff_turns_the_old_text_into_the_new(old, new):
    assert patched(old, unified(old, new)) == new


def test_a_diff_is_the_usual_one_and_stays_right_when_too_costly_to_keep_short():
    old = [f"{n}\n" for n in range(10_000)]
    new = ["first\n", *old[1:5000], "middle\n", *old[5000:-1]]
    assert unified("".join(old), "".join(new)) == "".join(list(difflib.unified_diff(old, new))[2:])
    for new in (old[::2], [old[n ^ 1] for n in range(len(old))], old * 2, ["x\n"] * 500):
        assert patched("".join(old), unified("".join(old), "".join(new))) == "".join(new)
