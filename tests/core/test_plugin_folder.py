from opsgate import BaseHandler, Input, Plugin, TextPage

diary = BaseHandler("diary", "Keeps a tally.", scope="fleet")


@diary.read("tally")
async def tally(context, params: Input):
    """Add a mark, and say where the marks are."""
    with open(context.folder("diary/marks") / "tally", "a") as file:
        file.write("x")
    return TextPage(content=file.name)


async def test_a_plugins_folder_outlives_the_gateway_and_is_private(make_gateway, home):
    for _ in range(2):
        answer = await make_gateway({"state_dir": str(home / "s")}, plugins=[Plugin("diary", [diary])]).ok(
            "diary.tally"
        )
    file = home / "s/plugins/diary/marks/tally"
    assert answer["content"] == str(file) and file.read_text() == "xx"
    assert file.parent.stat().st_mode & 0o077 == 0
