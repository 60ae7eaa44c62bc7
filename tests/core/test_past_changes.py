"""`Context.past_changes`."""

from datetime import UTC, datetime, timedelta

from opsgate import BaseHandler, Context, Input, Plan, Plugin, Result
from opsgate.safety.policy import Caller

diary = BaseHandler("diary", "What was done.", scope="fleet")


class DeedInput(Input):
    word: str


class SinceInput(Input):
    minutes: int = 5


class Deed(Result):
    caller: str
    action: str
    state: str
    effects: list[str]


async def nothing():
    return None


@diary.change("do")
async def do(context: Context, params: DeedInput) -> Plan:
    """Do nothing."""
    return Plan([f"do {params.word}"], nothing, destroys=params.word == "harm")


@diary.read("list")
async def deeds(context: Context, params: SinceInput) -> list[Deed]:
    """What was done."""
    past = await context.past_changes(datetime.now(UTC) - timedelta(minutes=params.minutes))
    return [Deed(caller=each.caller, action=each.action, state=each.state, effects=each.effects) for each in past]


async def test_a_token_sees_only_its_own_changes_and_the_owner_sees_all_that_began(make_gateway):
    harness = make_gateway(plugins=[Plugin("diary", [diary])])

    async def call(name, action, **arguments):
        arguments |= {"action": action, "response_format": "json"}
        return await harness.gateway.call("diary_write", arguments, caller=Caller(name))

    async def seen_by(name, **arguments):
        return [(row["caller"], *row["effects"]) for row in (await call(name, "list", **arguments)).data["items"]]

    for name, word in (("ann", "one"), ("bob", "TOKEN=abcdefgh12"), ("local", "three")):
        assert not (await call(name, "do", word=word)).is_error
    assert (await call("ann", "do", word="harm")).question
    await call("ann", "do", word="a rehearsal", dry_run=True)

    assert await seen_by("ann") == [("ann", "do one")]
    assert await seen_by("eve") == []
    assert await seen_by("local") == [("local", "do three"), ("bob", "do TOKEN=[masked]"), ("ann", "do one")]
    assert await seen_by("local", minutes=-1) == []
