"""What the pipeline does with a plan's comparison, its kin and its undo's fingerprint."""

import pytest

from opsgate import BaseHandler, HostInput, Machine, Plan, Plugin, Undo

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
