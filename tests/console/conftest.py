"""A real console, a real ntfy server, and Chromium with a phone's screen."""

import shutil
from contextlib import ExitStack

import pytest

from tests.console.sites import NAME, Ntfy, Site
from tests.homelab.compose.conftest import project  # noqa: F401

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


@pytest.fixture
def ntfy(tmp_path):
    server = Ntfy(program("ntfy"), tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def make_site(tmp_path, home):
    """`make_site(config)` writes the config and starts `opsgate console`, or with `tokens` in it, `serve --http`."""
    with ExitStack() as stack:

        def make(config=None, start=True):
            site = stack.enter_context(Site(tmp_path, config or {}))
            return site.start() if start else site

        yield make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
async def make_phone():
    """`await make_phone(site)` is a page that is signed in. A script error or a blocked resource fails the test."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=60_000)
    chromium, faults = program("chromium"), []
    async with async_playwright() as playwright:
        # Under a name, and not as localhost, the browser treats the console as it would on a LAN.
        only_ours = f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=[only_ours, "--no-proxy-server", *QUIET]
        )

        async def make(site=None, **options):
            device = playwright.devices["Pixel 7"] | {"viewport": {"width": 360, "height": 740}}
            page = await (await browser.new_context(**device | options)).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            if site:
                await page.goto(site.new_link())
                await page.get_by_role("button").click()
                await expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
            return page

        yield make
        await browser.close()
    assert faults == []


@pytest.fixture
async def phone(make_phone, site):
    return await make_phone(site)
