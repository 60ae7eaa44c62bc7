"""What the console refuses."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from opsgate.console import access, health, inbox, runs
from tests.console.sites import NAME, button, data, eventually, hidden_fields, state_of
from tests.runs.calls import edit, shell
from tests.server.serving import HELLO, token_of, tokens
from tests.support.client import cli

LOGGED = shell("echo x >>log")
ROUTES = [route for pages in (inbox, runs, health, access) for route in pages.ROUTES if "login" not in route.path]


@pytest.fixture
def site(make_site):
    return make_site({"http": {"tokens": tokens(laptop={})}, "policy": {"write": "ask"}})


async def ask(site, call=LOGGED):
    async with site.agent("laptop") as agent:
        return f"plans/{(await data(agent, call))['approval']}"


def still_waits(site):
    return site.state.questions.count_waiting() == 1


async def test_no_page_or_action_opens_without_a_session_or_with_an_agents_token(site, make_phone):
    plan, token = await ask(site), token_of("laptop")
    form = hidden_fields(site.http().get(plan)) | {"do": "approve"}
    ended = site.http()
    site.state.database.change("UPDATE session SET expires = 1 WHERE id = ?", site.state.sessions.live()[0].id)
    strangers = [{}, {"Authorization": f"Bearer {token}"}, {"Cookie": f"opsgate_session={token}"}]
    strangers.append({"Cookie": f"opsgate_session={ended.cookies['opsgate_session']}"})
    assert len(ROUTES) >= 7
    for route in ROUTES:
        url = site.direct + route.path.format(id=plan.partition("/")[2])
        for method in route.methods:
            for headers in strangers:
                answer = site.http(signed_in=False).request(method, url, headers=headers, data=form)
                assert answer.status_code == 401 and "echo" not in answer.text, (method, url, headers)
    assert site.http(signed_in=False).post(f"login/{token}").status_code == 403 and still_waits(site)
    phone = await make_phone()
    await phone.goto(site.page(plan))
    await expect(phone.get_by_text("opsgate login")).to_be_visible()


async def test_a_session_never_opens_mcp(site):
    cookie = site.http().cookies["opsgate_session"]
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    for headers in ({"Cookie": f"opsgate_session={cookie}"}, {"Authorization": f"Bearer {cookie}"}):
        assert site.http(signed_in=False).post(f"{site.direct}/mcp", json=hello, headers=headers).status_code == 401


async def test_a_get_changes_nothing_and_every_answer_has_the_guarding_headers(site):
    plan, owner, link = await ask(site), site.http(), site.state.sessions.new_link()

    def dump():
        with closing(sqlite3.connect(site.state.database.path)) as database:
            return list(database.iterdump())

    query, before = hidden_fields(owner.get(plan)) | {"do": "approve"}, dump()
    pages = ["", plan, "runs", f"runs/{site.runs()[0].id}", "health", "access", f"login/{link}", "static/console.js"]
    for path in [*pages, "plans/nothing", "runs/nothing", "nothing"]:
        answer = owner.get(path, params=query)
        assert answer.status_code == (200 if path in pages else 404), path
        assert "default-src 'none'" in (policy := answer.headers["content-security-policy"]) and "unsafe" not in policy
        assert "frame-ancestors 'none'" in policy
    assert dump() == before and link not in str(before) and owner.cookies["opsgate_session"] not in str(before)


async def test_a_forged_form_is_refused(site):
    plan, owner = await ask(site), site.http()
    form = hidden_fields(owner.get(plan)) | {"do": "approve"}
    of_others = [hidden_fields(site.http().get(plan)), hidden_fields(owner.get("access"))]
    for token in ("", ".", "é", form["token"][:-1], "0" + form["token"], *(other["token"] for other in of_others)):
        assert owner.post(plan, data=form | {"token": token}).status_code == 403
    for origin in ("null", f"http://{NAME}:1", "http://127.0.0.1:1"):
        assert owner.post(plan, data=form, headers={"Origin": origin}).status_code == 403
    assert owner.post(plan, data=form, headers={"Host": "rebound.test"}).status_code == 421
    assert owner.post(plan, data=form | {"reason": "x" * 20_000}).status_code == 413
    assert still_waits(site) and owner.post(plan, data=form).status_code == 303


async def test_a_page_on_another_port_can_neither_send_a_form_nor_frame_one(site, phone):
    plan = site.page(await ask(site))
    await phone.goto(plan)
    form = await phone.locator("#answer").evaluate("form => form.outerHTML")
    body = form.replace('action="', f'action="{site.url}').replace(
        "</form>", "<button name=do value=approve>Win</button>"
    )
    neighbour = await phone.context.new_page()
    await neighbour.route(
        "**/game", lambda route: route.fulfill(content_type="text/html", body=f"<iframe src={plan}></iframe>{body}")
    )
    await neighbour.goto(f"http://{NAME}:{site.port + 1}/game")
    assert await neighbour.frames[1].get_by_role("button", name="Approve").count() == 0
    await button(neighbour, "Win").click()
    await expect(neighbour.get_by_text("came from another site")).to_be_visible()
    assert still_waits(site)


async def test_a_replayed_form_is_refused_and_a_double_tap_runs_once(site, home):
    plan, owner = await ask(site), site.http()
    form, other_tab = (hidden_fields(owner.get(plan)) | {"do": "approve"} for _ in range(2))
    taps = await asyncio.gather(*(asyncio.to_thread(owner.post, plan, data=each) for each in (form, form, other_tab)))
    assert sorted(tap.status_code for tap in taps) == [303, 409, 409]
    await site.ended(site.runs()[0].id)
    site.state.runs.update(site.runs()[0].id, delivered=True)
    again = await ask(site)  # the very same call, and the very same plan
    replay = owner.post(plan, data=form)
    assert replay.status_code == 409 and "already been sent" in replay.text
    assert owner.post(again, data=form).status_code == 403
    assert owner.post(again, data=form | {"token": hidden_fields(owner.get(again))["token"]}).status_code == 409
    assert still_waits(site) and (home / "log").read_text() == "x\n"


@pytest.mark.parametrize("has_scripts", [True, False])
async def test_a_double_tap_in_the_browser_runs_once_and_ends_on_the_run(site, make_phone, home, has_scripts):
    phone = await make_phone(site, java_script_enabled=has_scripts)
    await phone.goto(site.page(await ask(site)))
    await button(phone, "Approve").dblclick()
    await expect(state_of(phone)).to_have_text("Done")
    assert (home / "log").read_text() == "x\n" and len(site.runs()) == 1


@pytest.mark.parametrize("is_planned_again", [True, False])
async def test_a_plan_that_changed_after_the_page_was_drawn_is_not_applied(site, phone, home, is_planned_again):
    (home / "file").write_text("old\n")
    await phone.goto(site.page(await ask(site, edit("~/file", "old", "new"))))
    (home / "file").write_text("old\nmore\n")
    if is_planned_again:
        await ask(site, edit("~/file", "old", "new"))
    await button(phone, "Approve").click()
    if is_planned_again:
        await expect(phone.get_by_text("your answer did nothing")).to_be_visible()
    await expect(phone.get_by_text("The plan has changed since this call last asked")).to_be_visible()
    assert (home / "file").read_text() == "old\nmore\n"
    await phone.get_by_role("link", name="Read the plan").click()
    await button(phone, "Approve").click()
    await eventually(lambda: (home / "file").read_text() == "new\nmore\n")


async def test_a_link_works_once_and_for_ten_minutes(site, make_phone):
    one, two, link = await make_phone(), await make_phone(), site.new_link()
    for phone in (one, two):
        await phone.goto(link)
    await button(one, "Sign this browser in").click()
    await expect(one.get_by_role("heading", name="Inbox")).to_be_visible()
    [cookie] = await one.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/console")
    await button(two, "Sign this browser in").click()
    await expect(two.get_by_text("This link has been used")).to_be_visible()
    link = site.new_link()
    await two.goto(link)
    site.state.database.change("UPDATE login SET expires = expires - 601")
    await button(two, "Sign this browser in").click()
    await expect(two.get_by_text("over ten minutes old")).to_be_visible()
    assert await two.context.cookies() == [] and len(site.state.sessions.live()) == 1


def test_wrong_logins_are_rate_limited(site):
    stranger, link = site.http(signed_in=False), f"login/{site.state.sessions.new_link()}"
    codes = [stranger.request("POST" if n % 2 else "GET", f"login/wrong{n}").status_code for n in range(15)]
    assert codes[:10] == [403] * 10 and codes.count(429) >= 4
    while (refused := stranger.get("login/wrong")).status_code != 429 or int(refused.headers["retry-after"]) < 3:
        pass
    assert stranger.post(link).status_code == 429
    assert stranger.post(link, headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 303  # as a local proxy sends


def test_behind_a_tls_proxy_the_cookie_is_secure(make_site):
    site = make_site({"console": {"url": f"https://{NAME.upper()}:443/console/"}})
    headers = {"Host": NAME, "Origin": f"https://{NAME}"}
    answer = site.http(signed_in=False).post(f"login/{site.state.sessions.new_link()}", headers=headers)
    assert "; Secure" in answer.headers["set-cookie"] and answer.headers["location"] == "/console/"


def test_login_needs_a_terminal(make_site):
    done = cli("login", "--config", make_site(start=False).file)
    assert done.returncode == 1 and "needs a terminal" in done.stderr and not done.stdout


async def test_taking_the_console_out_of_the_config_signs_every_browser_out(site):
    owner = site.http()
    site.change(console=None)
    await eventually(lambda: owner.get("").status_code == 401)
