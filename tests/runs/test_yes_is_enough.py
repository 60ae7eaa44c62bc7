"""`opsgate serve` applies what a person has approved, and answers within the client's time."""

import asyncio
import time

import mcp
import mcp_types as t
import pytest

from opsgate import NotFound
from opsgate.server.endpoint import Endpoint
from tests.runs.calls import call_of, edit, shell, step
from tests.server.serving import MODES, append, text_of, until
from tests.support.client import Person, stdio_client
from tests.support.terminal import Terminal

both_protocols = pytest.mark.parametrize("mode", MODES)
LOGGED = shell("echo x >>log; echo said")


def client_of(gateway, **options):
    return mcp.Client(Endpoint(gateway.gateway), **options)


async def data(client, call):
    return (await client.call_tool(*call)).structured_content


def wait_for(job):
    return call_of(step("gateway.job.get", id=job, wait_seconds=40))


async def result_of(client, job):
    while (answer := await data(client, wait_for(job)))["state"] in ("waiting", "running"):
        pass
    return answer


class Slow(Person):
    """Answers once `go` is set."""

    def __init__(self):
        super().__init__(ok=True)
        self.go = asyncio.Event()

    async def __call__(self, context, params):
        answer = await super().__call__(context, params)
        await self.go.wait()
        return answer


async def test_a_yes_in_the_terminal_is_enough_and_two_servers_apply_it_once(home):
    async with stdio_client() as one, stdio_client(mode="legacy") as two:
        asked = await data(one, call_of(LOGGED))
        assert (await data(two, call_of(LOGGED)))["approval"] == asked["approval"]
        assert f"subaction=get id={asked['approval']}" in asked["error"]["hint"] and "`run`" in asked["error"]["hint"]
        with Terminal("approve", asked["approval"]) as terminal:
            await asyncio.to_thread(terminal.expect, "Go ahead?")
            terminal.type("y")
            await until((home / "log").exists)
        again = await data(two, call_of(LOGGED))
        assert again["stdout"] == "said\n" and "joined the run" in again["notes"][0]
        run = await result_of(one, asked["approval"])
        assert run["approver"].endswith("with opsgate approve") and run["result"]["stdout"] == "said\n"
        assert (await data(one, call_of(LOGGED)))["error"]["kind"] == "approval_required"
    assert (home / "log").read_text() == "x\n"


@pytest.mark.parametrize("pause", [0, 0.2, 0.25, 0.3])
async def test_a_repeated_call_that_races_the_server_runs_once(make_notes, home, pause):
    async with client_of(make_notes()) as client:
        question = (await data(client, call_of(LOGGED)))["approval"]
        make_notes().gateway.approve(question)
        await asyncio.sleep(pause)
        assert (await data(client, call_of(LOGGED)))["stdout"] == "said\n"
        await asyncio.sleep(0.6)
    assert (home / "log").read_text() == "x\n"


async def test_a_plan_that_has_changed_by_the_yes_is_asked_about_again(notes, note):
    async with client_of(notes) as client:
        first = (await data(client, append(note, risky=True, response_format="json")))["approval"]
        note.write_text("two")
        notes.gateway.approve(first)
        waiting = await client.call_tool(*wait_for(first))
        second = waiting.structured_content["approval"]
        assert not waiting.is_error and second != first and note.read_text() == "two"
        notes.gateway.approve(second)
        assert (await result_of(client, first))["state"] == "done" and note.read_text() == "two+"


async def test_an_approved_run_that_can_no_longer_be_planned_fails_once(notes, note):
    async with client_of(notes) as client:
        question = (await data(client, append(note, risky=True, response_format="json")))["approval"]
        note.unlink()
        notes.gateway.approve(question)
        assert (await result_of(client, question))["error"]["kind"] == "not_found"
        note.write_text("one")
        await asyncio.sleep(0.6)
    assert note.read_text() == "one"


@both_protocols
async def test_the_time_spent_on_a_question_counts_towards_the_clients_clock(make_notes, home, mode):
    person, gateway = Slow(), make_notes({"limits": {"inline_seconds": 4}})
    async with client_of(gateway, mode=mode, elicitation_callback=person) as client:
        # The command ends within `inline_seconds` of the yes, and after `inline_seconds` of the call.
        call = asyncio.create_task(data(client, call_of(shell("sleep 2.5; echo said"))))
        await until(lambda: person.shown)
        await asyncio.sleep(2)
        person.go.set()
        assert (await result_of(client, (await call)["job"]))["result"]["stdout"] == "said\n"


async def test_a_question_outlasts_its_request_and_its_yes_still_counts(make_notes, home):
    person, gateway = Slow(), make_notes({"limits": {"inline_seconds": 1}})
    async with client_of(gateway, mode="legacy", elicitation_callback=person) as client:
        answer = await client.call_tool(*call_of(LOGGED))
        while not person.shown:  # on a busy machine, even its plan may have taken too long
            answer = await client.call_tool(*wait_for(answer.structured_content["job"]))
        assert not answer.is_error and not (home / "log").exists()
        person.go.set()
        run = await result_of(client, answer.structured_content["job"])
    assert (run["state"], run["approver"], len(person.shown)) == ("done", "the client", 1)


@both_protocols
async def test_a_plan_that_takes_longer_than_the_request_still_reaches_a_person(make_notes, note, mode):
    person, gateway = Person(ok=True), make_notes({"limits": {"inline_seconds": 0.3}})
    async with client_of(gateway, mode=mode, elicitation_callback=person) as client:
        job = (await data(client, append(note, risky=True, plan_in=0.6, response_format="json")))["job"]
        while (answer := await data(client, wait_for(job))).get("state") != "done":
            assert "error" not in answer
    assert len(person.shown) == 1 and note.read_text() == "one+"


async def test_a_yes_after_eleven_minutes_counts(notes, note, monkeypatch):
    async with client_of(notes, elicitation_callback=Person()) as client:
        call = append(note, risky=True)
        asked = await client.session.call_tool(*call, allow_input_required=True)
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 11 * 60)
        yes = {"ok": t.ElicitResult(action="accept", content={"ok": True})}
        await client.session.call_tool(*call, input_responses=yes, request_state=asked.request_state)
    assert note.read_text() == "one+"


async def test_cancelling_a_call_withdraws_its_question(notes):
    person, state = Slow(), notes.gateway.state
    async with client_of(notes, mode="legacy", elicitation_callback=person) as client:
        call = asyncio.create_task(client.call_tool(*call_of(LOGGED)))
        await until(lambda: person.shown)
        [question] = state.approvals.waiting()
        call.cancel()
        await until(lambda: state.runs.get(question.id).state == "cancelled")
        with pytest.raises(NotFound):
            notes.gateway.approve(question.id)


@both_protocols
async def test_a_run_asks_through_the_client_once_and_again_for_each_step_that_drifts(notes, home, mode):
    (home / "f").write_text("0 a b c d\n")
    steps = [
        one for word in "abcd" for one in (shell("echo more >>f"), edit(home / "f", word + " "[: word != "d"], "-"))
    ]
    person = Person(ok=True)
    async with client_of(notes, mode=mode, elicitation_callback=person) as client:
        assert "use run" in {tool.name: tool for tool in (await client.list_tools()).tools}["gateway_write"].description
        text = text_of(await client.call_tool("gateway_write", {"action": "run", "steps": steps}))
    assert text.startswith("run: done") and (home / "f").read_text() == "0 ----\n" + "more\n" * 4
    assert [shown.partition(" of a run")[0] for shown in person.shown[1:]] == [f"Step {n} of 8" for n in (2, 4, 6, 8)]


async def test_a_yes_in_the_terminal_ends_the_clients_own_question(notes, home):
    person = Slow()
    async with client_of(notes, mode="legacy", elicitation_callback=person) as client:
        call = asyncio.create_task(data(client, call_of(LOGGED)))
        await until(lambda: person.shown)
        notes.gateway.approve(notes.gateway.state.approvals.waiting()[0].id)
        assert (await call)["stdout"] == "said\n"
    assert (home / "log").read_text() == "x\n"


def test_the_instructions_and_each_tool_that_changes_things_lead_to_run(gateway):
    tools = [tool for tool in gateway.gateway.tools() if not tool.read_only and tool.name != "gateway_write"]
    assert len(tools) == 4 and all("one gateway_write run" in tool.description for tool in tools)
    assert "steps of gateway's run" in Endpoint(gateway.gateway).instructions


@pytest.mark.parametrize(
    "late", [t.ElicitResult(action="decline"), t.ElicitResult(action="accept", content={"ok": True})]
)
async def test_a_late_answer_to_a_form_starts_nothing(notes, home, late):
    async with client_of(notes, elicitation_callback=Person()) as client:
        asked = await client.session.call_tool(*call_of(LOGGED), allow_input_required=True)
        [question] = notes.gateway.state.approvals.waiting()
        notes.gateway.approve(question.id, grant=True)
        await result_of(client, question.id)
        answer = {"input_responses": {"ok": late}, "request_state": asked.request_state}
        assert (await client.session.call_tool(*call_of(LOGGED), **answer)).structured_content["stdout"] == "said\n"
    assert (home / "log").read_text() == "x\n"


async def test_a_repeat_does_not_join_a_run_that_has_been_undone(notes, note):
    async with client_of(notes) as client:
        call = append(note, risky=True, response_format="json")
        question = (await data(client, call))["approval"]
        notes.gateway.approve(question)
        await until(lambda: notes.gateway.state.runs.get(question).ended)
        await notes.ok("gateway.undo.apply", id=notes.gateway.state.runs.get(question).undo)
        assert (await data(client, call))["error"]["kind"] == "approval_required"
