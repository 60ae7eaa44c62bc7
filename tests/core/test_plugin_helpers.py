"""What `Context` and `Machine` lend to actions that handle files."""

from opsgate import BaseHandler, Input, Plugin, Result, flags

tool = BaseHandler("probe", "Shows what an action sees.")


class Ask(Input):
    value: str


class Seen(Result):
    seen: str


@tool.read("masked_length")
async def masked_length(machine, params: Ask):
    """The length of the masked text."""
    return Seen(seen=str(len(machine.context.mask(params.value))))


@tool.read("link")
async def link(machine, params: Ask):
    """The path, without following its last part."""
    return Seen(seen=await machine.confine(params.value, follow=False))


async def test_an_action_can_mask_before_it_searches(make_gateway):
    gateway = make_gateway(plugins=[Plugin("probe", [tool])])
    assert (await gateway.ok("probe.masked_length", value="DB_PASSWORD=x"))["seen"] == str(len("DB_PASSWORD=[masked]"))


async def test_confine_can_mean_a_link_itself_but_follows_its_folders(make_gateway, home, tmp_path):
    gateway = make_gateway(plugins=[Plugin("probe", [tool])])
    (home / "out").symlink_to(tmp_path)
    for path in ("~/out", "out/", f"{home}/out"):
        assert (await gateway.ok("probe.link", value=path))["seen"] == str(home / "out")
    await gateway.fails("probe.link", "denied", value="~/out/file")
    await gateway.fails("probe.link", "denied", value="~/out/..")


def test_flags_keeps_what_is_set_and_ties_each_value_to_its_flag():
    given = flags(no_build=True, q=True, n=1, depth=0, tag="--force x", force=False, group=None, extra="")
    assert given == ["--no-build", "-q", "-n1", "--depth=0", "--tag=--force x"]
