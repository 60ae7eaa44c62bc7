"""The core's file changes, caller's commands and lookup across hosts, as a third party's plugin uses them."""

import os

import pytest
from pydantic import Field

import opsgate_homelab
from opsgate import BaseHandler, CommandInput, Failed, FileChange, FilesUndo, HostInput, Plan, Plugin, Result

tool = BaseHandler("kit", "Uses what the core shares.")


@tool.undo("files")
class KitFiles(FilesUndo):
    pass


class PutInput(HostInput):
    write: list[str] = Field(default_factory=list)
    remove: list[str] = Field(default_factory=list)
    fail: bool = False


@tool.change("put")
async def put(machine, params: PutInput):
    """Write and remove files."""

    async def refuse():
        raise Failed("The check failed.")

    change = await FileChange.to(machine, dict.fromkeys(params.write, b"new\n") | dict.fromkeys(params.remove))
    change.check = refuse if params.fail else None
    return await change.plan(KitFiles)


@tool.change("run", destroys=True)
async def run(machine, params: CommandInput):
    """Run a command."""
    command = params.caller_command()

    async def apply():
        return command.checked((await machine.run(command.argv, ok=None, **command.options(machine.context))).output())

    return Plan([f"run {command}"], apply, command=command.for_rules, warnings=command.warnings)


class WhereInput(HostInput):
    names: list[str]


class Places(Result):
    places: dict[str, list[str]]


@tool.read("where", scope="fleet")
async def where(context, params: WhereInput):
    """Which host's home folder has each file."""

    async def search(machine):
        return (await machine.run(["ls"])).text.split()

    return Places(places=await context.locate(params.names, search, params.host))


@pytest.fixture
def make_kit(make_gateway):
    return lambda config=None: make_gateway(config, plugins=[opsgate_homelab.plugin, Plugin("kit", [tool])])


@pytest.fixture
def files(home):
    (folder := home / "work").mkdir()
    (folder / "edited").write_text("TOKEN=hunter2-hunter2\n")
    (folder / "removed").write_text("gone\n")
    os.link(folder / "edited", folder / "twin")
    arguments = {"write": ["work/edited", "work/deep/made"], "remove": ["work/removed", "work/never/there"]}
    return folder, arguments


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


async def test_a_file_change_has_a_masked_diff_and_an_undo(make_kit, files):
    (folder, arguments), kit = files, make_kit()
    before = contents(folder)
    planned = await kit.ok("kit.put", **arguments, dry_run=True)
    assert "-TOKEN=[masked]\n+new\n" in planned["diff"] and contents(folder) == before
    done = await kit.ok("kit.put", **arguments)
    assert contents(folder) == {"edited": "new\n", "twin": "new\n", "deep": False, "deep/made": "new\n"}
    assert (await kit.ok("kit.put", **arguments))["outcome"] == "unchanged"
    assert not (await kit.call("gateway.undo.apply", id=done["undo"])).is_error
    assert contents(folder) == before


async def test_a_failed_check_puts_every_file_back(make_kit, files):
    folder, arguments = files
    before = contents(folder)
    failure = await make_kit().fails("kit.put", "failed", **arguments, fail=True)
    assert failure["error"]["message"] == "The check failed. All was put back as it was."
    assert contents(folder) == before and "undo" not in failure


async def test_a_file_change_stays_inside_the_roots(make_kit, home):
    await make_kit().fails("kit.put", "denied", write=[str(home.parent / "outside")])


async def test_a_rule_can_allow_a_callers_command_but_not_through_a_shell(make_kit):
    rule = {"match": "kit.run", "command": "echo *", "effect": "destroy", "do": "allow"}
    kit = make_kit({"policy": {"rules": [rule]}})
    allowed = (await kit.call("kit.run", command="echo a | wc")).data
    assert allowed["stdout"] == "a | wc\n" and "shell=true" in allowed["warnings"][0]
    assert (await kit.call("kit.run", command="echo a | wc", shell=True)).question
    assert (await kit.fails("kit.run", "failed", command="exit 3", shell=True))["exit_code"] == 3
    await kit.fails("kit.run", "timeout", command="sleep 60", timeout=50)


async def test_several_names_are_located_across_hosts(make_kit, make_sshd, closed_port):
    for host, names in {"a1": ["one", "both"], "b2": ["two", "both"]}.items():
        folder = make_sshd(host).home
        for name in names:
            (folder / name).touch()
    down = {"name": "off", "address": "127.0.0.1", "port": closed_port}
    kit = make_kit({"hosts": ["a1", "b2", down | {"sleeps": True}]})

    found = await kit.ok("kit.where", names=["one", "two"])
    assert found == {"places": {"a1": ["one"], "b2": ["two"]}, "notes": ["off is asleep and was left out."]}
    assert "both on each of a1, b2" in (await kit.fails("kit.where", "ambiguous", names=["both"]))["error"]["message"]
    assert (await kit.ok("kit.where", names=["both"], host="a1,b2"))["places"] == {"a1": ["both"], "b2": ["both"]}
    await kit.fails("kit.where", "not_found", names=["one", "none"])
    await kit.fails("kit.where", "ambiguous", names=["one"], host="a1,off")
    await make_kit({"hosts": ["a1", down]}).fails("kit.where", "ambiguous", names=["one"])
