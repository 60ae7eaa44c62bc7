import re
from dataclasses import replace

import mcp
import pytest

from opsgate import Plugin, Prompt
from opsgate.server.endpoint import Endpoint
from tests.core.notes_plugin import plugin

TIDY = Prompt("tidy", "Tidy up", "Call {notes.count}, then {notes.note.append}.", {"path": "Which note"})
BROKEN = Prompt("broken", "Needs a tool that is not there", "Call {absent.go}.")


@pytest.fixture
def connect(make_gateway):
    plugins = [replace(plugin, prompts=[TIDY, BROKEN])]

    def make(config=None):
        return mcp.Client(Endpoint(make_gateway(config, plugins=plugins).gateway))

    return make


async def listed(client):
    return [prompt.name for prompt in (await client.list_prompts()).prompts]


@pytest.mark.parametrize(("layout", "tool"), [("split", "notes_write"), ("grouped", "notes")])
async def test_a_prompt_names_the_listed_tools_and_quotes_its_arguments(connect, layout, tool):
    async with connect({"tools": {"layout": layout}}) as client:
        [message] = (await client.get_prompt("tidy", {"path": 'a"\n{notes.count}'})).messages
        assert message.content.text == (
            f"Call `notes action=count`, then `{tool} action=note subaction=append`.\n\n"
            'Use these values: {"path":"a\\"\\n{notes.count}"}'
        )
        with pytest.raises(mcp.MCPError, match="Did you mean path"):
            await client.get_prompt("tidy", {"paht": "a"})


async def test_a_prompt_whose_action_is_missing_or_denied_is_not_offered(connect):
    async with connect() as client:
        assert await listed(client) == ["tidy"]
    async with connect({"policy": {"write": "deny"}}) as client:
        assert await listed(client) == []
        with pytest.raises(mcp.MCPError, match="No prompt is named 'tidy'"):
            await client.get_prompt("tidy")


def test_a_prompts_name_is_taken_once(make_gateway):
    gateway = make_gateway(plugins=[Plugin("one", prompts=[TIDY]), Plugin("two", prompts=[TIDY])]).gateway
    assert "the prompt tidy is already taken by one" in gateway.config.plugins.states[1].problem


async def test_the_shipped_prompts_name_real_actions_and_their_parameters(gateway):
    """A prompt that names an action wrongly would just not be listed."""
    async with mcp.Client(Endpoint(gateway.gateway)) as client:
        prompts = (await client.list_prompts()).prompts
        assert {"triage", "update_stacks", "repair_environment", "review_and_commit"} <= {p.name for p in prompts}
        tools = {tool.name: tool.input_schema["properties"] for tool in (await client.list_tools()).tools}
        for prompt in prompts:
            text = (await client.get_prompt(prompt.name)).messages[0].content.text
            taken = {name for tool in re.findall(r"`(\w+) action=", text) for name in tools[tool]}
            assert "{" not in text and {argument.name for argument in prompt.arguments} <= taken
