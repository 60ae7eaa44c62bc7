"""What one read of a file masks, every read of it masks. The approver sees all that the caller wrote."""

import asyncio
import random
import threading

import pytest

from opsgate.output.masking import Masker
from tests.core.test_masking import MORE_FORMS, SECRET_FORMS


def planted(seed):
    """A file of secrets in many forms among plain lines, and their values."""
    choose, text, values = random.Random(seed), "", []
    for form in choose.sample(SECRET_FORMS + MORE_FORMS, 12):
        values.append("Zq" + "".join(choose.choices("BCDFGH23456789", k=14)))
        text += "".join(f"plain {choose.random()}\n" for _ in range(choose.randint(1, 4))) + form.format(values[-1])
        text += "\n"
    return text, values


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(6))
async def test_no_read_or_plan_shows_a_planted_secret(here, seed):
    text, values = planted(seed)
    here.put("conf", text)
    here.put("other", "".join(text.splitlines(True)[::2][:1]))
    call = here.gateway.text
    answers = [
        await here.text("peek", "conf"),
        *[await here.text("peek", "conf", line=line, lines=1) for line in range(1, text.count("\n") + 1)],
        *[await here.text("peek", "conf", offset=text.index(value) + 1) for value in values],
        *[await here.text("find", ".", grep=word) for word in ("e", " ", "=", ":")],
        await call("scout.delta", source=here.at("conf"), target=here.at("other")),
        await call("scout.delta", source=here.at("conf"), content=text.replace("plain", "clear")),
        await here.text("edit", "conf", old="plain", new="clear", all=True, dry_run=True),
        await here.text("write", "conf", content="", dry_run=True),
        await here.text("remove", "conf", dry_run=True),
        await call("scout.beam", source=here.at("conf"), destination=here.at("other"), dry_run=True),
        await here.text("exec", ".", command="cat conf"),
    ]
    assert answers[0].count("plain") == text.count("plain")
    for answer in answers:
        assert not [value for value in values if value[2:] in answer], answer

    wrong = await here.text("find", ".", grep="ZqAAAA")
    for value in values:
        assert await here.text("find", ".", grep=value[:6]) == wrong


async def test_a_search_does_not_match_the_letters_of_a_mask(here):
    here.put("conf", "PW_TOKEN=mmm\n")
    assert (await here.ok("find", ".", grep="m"))["items"] == []


async def test_a_search_knows_a_secret_by_what_follows_it(here):
    here.put("log", f"{'Zq' * 32}\n{'Ab1' * 20}\n-----END PRIVATE KEY-----\n")
    assert (await here.ok("find", ".", grep="ZqZq"))["items"] == []


@pytest.mark.parametrize(
    "line",
    ["TOKEN=x; touch hidden", 'password: "$(touch hidden)"', "secret: |\n  touch hidden", "A=http://u:`hidden`@h"],
)
@pytest.mark.parametrize("action", ["edit", "write", "create"])
async def test_the_approver_sees_all_that_the_caller_wrote_and_no_older_secret(here, action, line):
    here.put("run.sh", "API_KEY=older-secret\necho hi\n")
    arguments = {"old": "echo hi", "new": line} if action == "edit" else {"content": f"{line}\n"}
    target = here.at("new.sh" if action == "create" else "run.sh")
    asked = await here.gateway.call("scout.edit" if action == "edit" else "scout.write", target=target, **arguments)
    assert "".join(f"+{part}\n" for part in line.split("\n")) in asked.question.text + "\n"
    assert "older-secret" not in asked.question.text + asked.text


async def test_other_calls_are_answered_while_a_large_text_is_masked(here, monkeypatch):
    here.put("bundle.js", "f({token:e.token});" * 55_000)
    began, may_end, spans = threading.Event(), threading.Event(), Masker.spans

    def held(masker, text, **options):
        if len(text) > 10_000:
            began.set()
            assert may_end.wait(30), "the event loop was blocked"
        return spans(masker, text, **options)

    monkeypatch.setattr(Masker, "spans", held)
    for action, arguments in (
        ("peek", {"lines": 1}),
        ("find", {"grep": "e.token"}),
        ("exec", {"command": "cat bundle.js"}),
    ):
        began.clear()
        may_end.clear()
        reading = asyncio.create_task(here.ok(action, "bundle.js" if action == "peek" else ".", **arguments))
        assert await asyncio.to_thread(began.wait, 30)
        await here.gateway.ok("gateway.undo.list")
        may_end.set()
        assert "f({token:e.token});" in str(await reading)
