"""What the pipeline does with a plan's comparison, its kin, its undo's fingerprint and its turn."""

import asyncio

import pytest

from opsgate import BaseHandler, Failed, HostInput, Machine, Plan, Plugin, Undo

lamp = BaseHandler("lamp", "A lamp.")


@lamp.undo("lit")
class WasLit(Undo):
    path: str
    breaks: bool

    async def fingerprint(self, machine):
        is_lit = await machine.read_file(self.path) is not None
        if is_lit and self.breaks:
            raise KeyError("a bug")
        return str(is_lit)

    async def plan(self, machine, after):
        async def apply():
            await machine.run(["rm", self.path])

        return Plan(["switch off"], apply, acts_as=["lamp.power.off"])


class SwitchInput(HostInput):
    fault: str = ""


@lamp.change("power", "on")
async def switch_on(machine: Machine, params: SwitchInput) -> Plan:
    """Switch it on."""
    path = await machine.confine("~/lit")

    async def compare():
        if params.fault == "compare":
            raise KeyError("a bug")
        return ["The fan started too."] if params.fault == "fan" else []

    undo = WasLit(path=path, breaks=params.fault == "fingerprint")
    return Plan(["switch on"], lambda: machine.write_file(path, b""), undo=undo, compare=compare)


@pytest.fixture
def make_lamp(make_gateway):
    return lambda *rules: make_gateway({"policy": {"rules": list(rules)}}, plugins=[Plugin("lamp", [lamp])])


@pytest.mark.unplanned
@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("fan", "Not as planned: The fan started too."),
        ("compare", "could not be compared with its plan"),
        ("fingerprint", "Its undo will ask first"),
    ],
)
async def test_a_change_that_was_made_is_done_and_what_went_wrong_after_it_is_a_warning(make_lamp, fault, warning):
    done = await make_lamp().ok("lamp.power.on", fault=fault)
    assert done["outcome"] == "done" and done["undo"] and warning in done["warnings"][0]


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        ({"match": "lamp.power.off", "do": "deny"}, "denied"),
        ({"match": "lamp.power.off", "do": "ask"}, "approval_required"),
        ({"match": "lamp", "do": "deny"}, "denied"),
        ({"match": "lamp.power.on", "do": "deny"}, None),
        ({"match": "other", "do": "deny"}, None),
    ],
)
async def test_an_undo_is_bound_by_the_rules_on_what_it_does(make_lamp, home, rule, kind):
    done = await make_lamp().ok("lamp.power.on")
    assert not done.get("warnings")
    reply = await make_lamp(rule).call("gateway.undo.apply", id=done["undo"])
    assert (reply.error and reply.error.kind) == kind and (home / "lit").exists() == bool(kind)


class RelayInput(HostInput):
    fails_on: str = ""
    done_on: str = ""


@pytest.fixture
def relay(make_gateway):
    """A gateway with four hosts and a change that goes in turn, and the list of what that did."""
    tool, events = BaseHandler("relay", "Hosts in turn.", scope="each"), []

    @tool.change("run")
    async def run(machine: Machine, params: RelayInput) -> Plan:
        """Take a turn."""

        async def apply():
            events.append(f"{machine.name} starts")
            await asyncio.sleep(0.01)
            if machine.name == params.fails_on:
                raise Failed("It broke.")
            events.append(f"{machine.name} ends")

        return Plan() if machine.name == params.done_on else Plan(["run"], apply, in_turn=True)

    hosts = [{"name": name, "address": "local"} for name in "abcd"]
    return make_gateway({"hosts": hosts}, plugins=[Plugin("relay", [tool])]), events


async def test_plans_in_turn_do_not_overlap(relay):
    gateway, events = relay
    await gateway.ok("relay.run", host="a,b,c")
    assert events == ["a starts", "a ends", "b starts", "b ends", "c starts", "c ends"]


async def test_after_a_failure_the_later_plans_in_turn_are_skipped(relay):
    gateway, events = relay
    answer = await gateway.fails("relay.run", "failed", host="a,b,c,d", fails_on="b", done_on="c")
    assert [row["outcome"] for row in answer["items"]] == ["done", "failed", "unchanged", "skipped"]
    assert events == ["a starts", "a ends", "b starts"] and "failed on b" in answer["items"][3]["warnings"][0]
