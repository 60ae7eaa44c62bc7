"""An owner's Sunday: updates that a schedule plans, approved on a phone, and a host that dies in the night."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.sites import button, state_of
from tests.homelab.compose.stacks import GOOD, release, service
from tests.support.terminal import Terminal

CHECK = {"test": ["CMD-SHELL", '[ -z "$$SICK" ] || { echo no database; exit 1; }'], "interval": "300ms", "retries": 2}
UPDATE_ALL = {"action": "compose", "subaction": "update", "host": "all", "all": True}


def version(number):
    return f"LABEL org.opencontainers.image.version={number}"


@pytest.mark.one_kind("old")
async def test_the_story(make_site, make_phone, ntfy, lab, docker, project):
    stacks = {}
    for word, host, more in (("wiki", lab.one, ()), ("shop", lab.two, ("ENV SICK=1",))):
        image = docker.build(word, GOOD, version("1.0"), host=host)
        stack = project(word, host).define({"web": service(image, healthcheck=CHECK)}).up()
        stacks[word] = stack, stack.images()["web"], release(docker, word, GOOD, version("2.0"), *more, host=host)
    (wiki, _, new_wiki), (shop, old_shop, _) = stacks.values()
    schedule = {
        "name": "weekly updates",
        "cron": "0 9 29 2 *",
        "steps": [{"tool": "flux_write", "arguments": UPDATE_ALL}],
    }
    site = make_site(lab.config(notify=[ntfy.url], schedules=[schedule]))

    phone = await make_phone()
    with Terminal("login", "--config", site.file) as terminal:
        assert await asyncio.to_thread(terminal.finish) == 0
    await phone.goto(re.search(r"http://\S+", terminal.text)[0])
    await button(phone, "Sign this browser in").click()
    assert "Chrome on Android" in (await ntfy.message(1))["message"]

    site.state.database.change("UPDATE turn SET at = at - 5 * 366 * 86400")
    asked = await ntfy.message(2)
    assert asked["title"] == "Approval needed: weekly updates"
    assert asked["message"] == f"flux.compose.update on {lab.one}, {lab.two}.\n{asked['click']}"
    await phone.goto(asked["click"])
    for stack in (wiki, shop):
        await expect(phone.get_by_text(re.compile(rf"update {stack.name}/web: .*1\.0 -> 2\.0"))).to_be_visible()
    await button(phone, "Approve").click()
    await expect(state_of(phone)).to_have_text("Running")
    await expect(phone.get_by_role("region", name="Output")).to_contain_text("Step 1 of 1")
    await expect(state_of(phone)).to_have_text("Failed")
    await expect(phone.locator("main > .card").first).to_contain_text(re.compile("no database.*Rolled back: web"))
    assert wiki.images()["web"] == new_wiki and shop.images()["web"] == old_shop
    ended = await ntfy.message(3)
    assert ended["title"] == "Failed: weekly updates" and ended["click"] == phone.url
    assert f"Failed, and back as before: {shop.name} on {lab.two}.\nDone: {wiki.name} on {lab.one}." in ended["message"]

    # Whatever else is wrong with these hosts is told now, so that the night's messages can be counted.
    crashed = docker.run("crashed", script="exit 3", host=lab.two, wait=True)
    site.change(watch={"every": "1s"}, plugins={"homelab": site.config["plugins"]["homelab"] | {"connect_timeout": 2}})
    assert crashed in (await ntfy.message(4))["message"]
    await site.looks(3)
    told = len(ntfy.messages())
    try:
        lab.control("freeze", lab.two)
        assert (await ntfy.message(told + 1))["title"] == f"Critical: {lab.two} does not answer"
        await phone.goto(ntfy.messages()[-1]["click"])
        await expect(phone.get_by_role("heading", name=f"{lab.two} does not answer")).to_be_visible()
    finally:
        lab.control("thaw", lab.two)
    assert (await ntfy.message(told + 2))["title"] == f"{lab.two} answers again"
    await site.looks(3)
    assert len(ntfy.messages()) == told + 2
