"""What a run's page makes of its stored answer."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from opsgate.console.endings import endings_of
from opsgate.state.runs import RunRecord
from tests.runs.calls import shell

KEYS = st.sampled_from(["outcome", "effects", "warnings", "steps", "items", "errors", "error", "message", "host"])
VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda v: st.lists(v) | st.dictionaries(KEYS, v))


@given(st.dictionaries(KEYS, VALUES))
@example({"error": "as a container that could not start has it"})
def test_a_step_may_answer_with_any_keys(result):
    values = {"steps": [{"number": 1, "action": "a.read", "outcome": "done", "result": result}]}
    answer = {"result": {"values": values, "shown": ""}, "error": None, "notes": [], "undo": None}
    endings = endings_of(RunRecord("j1", 0, "local", "gateway.run", "done", answer=json.dumps(answer)))
    assert endings and all(isinstance(ending.error, str) for ending in endings)


async def test_a_failure_is_shown_once_and_first_though_the_answer_was_cut(make_gateway):
    ops = make_gateway({"policy": {"destroy": "allow"}})
    for count in (1, 19):
        reply = await ops.call("gateway.run", steps=[*[shell("seq 900")] * count, shell("exit 3")])
        assert ("cut to fit" in reply.text) == (count == 19)
        runs = ops.gateway.state.runs
        first, *rest = endings_of(runs.get(runs.before(None, 1)[0].id))
        assert "code 3" in first.error and rest and {ending.outcome for ending in rest} == {"done"}
