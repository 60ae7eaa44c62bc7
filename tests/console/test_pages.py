"""Each page, as its owner uses it on a phone."""

import re
import time

import pytest
from playwright.async_api import expect

from opsgate import Finding, NextCall
from opsgate.state.watchlist import Watched
from tests.console.sites import button, data, eventually, state_of
from tests.runs.calls import edit, shell, step
from tests.server.serving import tokens

LOGGED = shell("echo x >>log; echo said")
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


async def fits_the_screen(page):
    return await page.evaluate("document.documentElement.scrollWidth <= 360")


async def test_a_plan_is_approved_from_its_link_and_the_agent_gets_the_result(site, phone, home):
    await expect(phone.get_by_text("Nothing waits for you")).to_be_visible()
    async with site.agent() as agent:
        asked = await data(agent, shell("echo first; until [ -e go ]; do sleep 0.1; done; echo last"))
        assert asked["approval_url"] == site.page(f"plans/{asked['approval']}")
        assert asked["approval_url"] in asked["error"]["hint"]
        await phone.get_by_role("link", name="scout.exec").click()  # it comes without a reload
        await expect(phone.get_by_text("This cannot be undone")).to_be_in_viewport()
        await button(phone, "Approve").click()
        await expect(phone.get_by_role("region", name="Output")).to_have_text("first")
        await expect(state_of(phone)).to_have_text("Running")
        (home / "go").touch()
        await expect(state_of(phone)).to_have_text("Done")
        await expect(phone.get_by_role("status")).to_have_text("Done")
        run = await data(agent, step("gateway.job.get", id=asked["approval"]))
    assert run["result"]["stdout"] == "first\nlast\n" and run["approver"] == "Chrome on Android in the console"


async def test_it_works_without_javascript_and_by_keyboard(site, make_phone, home):
    phone = await make_phone(site, java_script_enabled=False)
    async with site.agent() as agent:
        await phone.goto((await data(agent, LOGGED))["approval_url"])
        for _ in range(20):
            await phone.keyboard.press("Tab")
            if await phone.locator("button:focus", has_text=re.compile("^Approve$")).count():
                break
        await phone.keyboard.press("Enter")
        await expect(state_of(phone)).to_have_text("Done")
    assert (home / "log").read_text() == "x\n"


async def test_the_agent_gets_the_reason_for_a_no(site, phone, home):
    async with site.agent() as agent:
        asked = await data(agent, LOGGED)
        await phone.goto(asked["approval_url"])
        await phone.get_by_label("If you decline").fill("Not during\nthe film, café")
        await button(phone, "Decline").click()
        await expect(state_of(phone)).to_have_text("Declined")
        for call in (LOGGED, step("gateway.job.get", id=asked["approval"])):
            error = (await data(agent, call))["error"]
            assert error["kind"] == "denied" and error["message"].endswith("Their reason: Not during the film, café")
    assert not (home / "log").exists()


async def test_a_grant_is_given_and_ended(site, phone):
    async with site.agent() as agent:
        await phone.goto((await data(agent, LOGGED))["approval_url"])
        await phone.get_by_text("Stop asking for a while").click()
        await expect(phone.get_by_text("ANY command")).to_be_visible()
        await button(phone, "Approve, and allow this").click()
        await expect(state_of(phone)).to_have_text("Done")
        assert (await data(agent, shell("echo free")))["stdout"] == "free\n"
        await phone.get_by_role("link", name="Access").click()
        await button(phone, "End").click()
        await expect(phone.get_by_text("None holds")).to_be_visible()
        assert (await data(agent, shell("echo again")))["error"]["kind"] == "approval_required"


async def test_a_long_diff_is_coloured_and_leaves_the_buttons_on_the_screen(make_site, make_phone, home):
    site = make_site({"policy": {"write": "ask"}})
    phone = await make_phone(site)
    (home / "app.sql").write_text("keep\n-- old\n")
    async with site.agent() as agent:
        await phone.goto((await data(agent, edit("~/app.sql", "-- old", "new\n" * 300 + "x" * 2000)))["approval_url"])
    await expect(phone.locator(".diff .removed")).to_have_text("--- old")
    await expect(phone.locator(".diff .added")).to_have_count(301)
    await expect(button(phone, "Approve")).to_be_in_viewport(ratio=1)
    assert await fits_the_screen(phone)


async def test_an_undo_shows_its_plan_first_whatever_the_policy_and_the_console_applies_it(make_site, make_phone, home):
    site = make_site({"policy": {"destroy": "allow"}})
    phone = await make_phone(site)
    (home / "file").write_text("1\n")
    async with site.agent() as agent:
        await data(
            agent, step("gateway.run", title="Two edits", steps=[edit("~/file", "1", "2"), edit("~/file", "2", "3")])
        )
    for answer, left in (("Decline", "3\n"), ("Approve", "1\n")):
        await phone.get_by_role("link", name="Runs").click()
        await phone.get_by_role("link", name="Two edits", exact=True).click()
        await button(phone, "Plan an undo").click()
        await expect(phone.locator(".diff .removed").first).to_have_text("-3")
        assert (home / "file").read_text() == "3\n"
        await button(phone, answer).click()
        await expect(state_of(phone)).to_have_text("Declined" if answer == "Decline" else "Done")
        assert (home / "file").read_text() == left
    await phone.goto(site.page(f"runs/{site.runs()[0].id}"))
    await expect(state_of(phone)).to_contain_text("Undone")
    await expect(button(phone, "Plan an undo")).to_have_count(0)


async def test_a_tokens_run_is_cancelled(make_site, make_phone):
    site = make_site({"http": {"tokens": tokens(laptop={})}})
    phone = await make_phone(site)
    async with site.agent("laptop") as agent:
        await phone.goto((await data(agent, shell("echo begun; sleep 600", timeout=600_000)))["approval_url"])
        await expect(phone.get_by_text("From the token laptop")).to_be_visible()
        await button(phone, "Approve").click()
        await expect(phone.get_by_role("region", name="Output")).to_have_text("begun")
        await button(phone, "Cancel this run").click()
        await expect(state_of(phone)).to_have_text("Cancelled")


async def test_a_read_that_asks_is_answered_too(make_site, make_phone, home):
    site = make_site({"policy": {"rules": [{"match": "scout.peek", "do": "ask"}]}})
    phone, peek = await make_phone(site), step("scout.peek", target="local:~/file")
    (home / "file").write_text("private\n")
    async with site.agent() as agent:
        await phone.goto((await data(agent, peek))["approval_url"])
        await expect(phone.get_by_text("when whoever asked repeats the call")).to_be_visible()
        await button(phone, "Approve").click()
        await expect(phone.get_by_text("Approved by Chrome on Android")).to_be_visible()
        assert (await data(agent, peek))["content"] == "private\n"


async def test_markup_in_a_plan_a_log_line_a_title_a_reason_or_a_finding_stays_text(make_site, make_phone, home):
    site = make_site({"watch": {"every": "1d"}})
    phone = await make_phone(site)

    async def stays_text(times):
        assert (await phone.locator("main").text_content()).count(MARKUP) >= times
        assert await phone.locator("main :is(img, script)").count() == 0 and await fits_the_screen(phone)

    (home / "file").write_text("1\n")
    steps = [edit("~/file", "1", MARKUP), shell(f"echo '{MARKUP}'; printf '\\033[2J\\342\\200\\256'; exit 1")]
    async with site.agent() as agent:
        await data(agent, step("gateway.run", title=MARKUP, steps=steps))
        await phone.reload()
        await stays_text(2)
        await phone.get_by_role("link", name=MARKUP).click()
        await stays_text(3)
        assert MARKUP in await phone.title()
        await button(phone, "Approve").click()
        await expect(state_of(phone)).to_have_text("Failed")
        await expect(phone.get_by_role("region", name="Output")).to_contain_text(f"{MARKUP}\n\\x1b[2J\\u202e")
        await stays_text(4)
        await phone.goto((await data(agent, LOGGED))["approval_url"])
        await phone.get_by_label("If you decline").fill(MARKUP)
        await button(phone, "Decline").click()
        await expect(state_of(phone)).to_have_text("Declined")
        await stays_text(1)
    await phone.goto(site.page("runs"))
    await stays_text(1)
    await eventually(lambda: site.state.turns.last("watch"))
    finding = Finding(severity="critical", kind="x", subject=MARKUP, evidence=MARKUP, next=NextCall.of("a.b", c=MARKUP))
    site.state.watchlist.replace([Watched(finding, "", time.time())])
    await phone.goto(site.page("health"))
    await stays_text(3)


@pytest.mark.parametrize("path", ["", "runs"])
async def test_lists_are_paged(site, phone, path):
    async with site.agent() as agent:
        for number in range(25):
            await data(agent, shell(f"echo number-{number}."))
    await phone.goto(site.page(path))
    pages = [await phone.locator("main .list > li").all_inner_texts()]
    while await (older := phone.get_by_role("link", name="Older")).count():
        await phone.goto(site.page(path) + await older.get_attribute("href"))
        pages.append(await phone.locator("main .list > li").all_inner_texts())
    assert [len(page) for page in pages] == ([20, 5] if path else [10, 10, 5])
    assert [int(re.search(r"number-(\d+)", row)[1]) for page in pages for row in page] == list(range(24, -1, -1))


async def test_one_device_signs_another_out(site, phone, make_phone):
    other = await make_phone(site, user_agent="Mozilla/5.0 (iPhone; like Mac OS X) Version/18 Safari/604.1")
    await phone.get_by_role("link", name="Access").click()
    await phone.get_by_role("listitem").filter(has_text="Safari on iPhone").get_by_role("button").click()
    await expect(phone.get_by_role("listitem")).to_have_count(1)
    await expect(other.get_by_role("heading", name="This browser is not signed in")).to_be_visible()
    await button(phone, "Sign out").click()
    await expect(phone.get_by_role("heading", name="This browser is not signed in")).to_be_visible()


async def test_a_live_page_says_when_the_gateway_is_gone(site, phone):
    site.stop()
    await expect(phone.locator("body")).to_have_class("offline")
    site.start()
    await expect(phone.locator("body")).not_to_have_class("offline")
