import time
from datetime import datetime, timedelta

import pytest

from opsgate_hug.git.repo import Repo
from opsgate_hug.git.times import parse_moment

HOUR, DAY = 3600, 86_400


@pytest.fixture
def moment(gateway, empty):
    async def read(text):
        return await parse_moment(await Repo.open(gateway.gateway.context().machine("local"), str(empty.path)), text)

    return read


@pytest.fixture
def recent(empty):
    for minutes in (3000, 400, 300, 100, 80, 0):
        empty.commit(f"{minutes} minutes", date=f"@{int(time.time()) - minutes * 60} +0000")
    return empty


@pytest.mark.parametrize("since", ["90min", "1h30m", "1 hr 30 mins ago", "5400s", "90.minutes.ago"])
async def test_an_age_means_just_that(hug, recent, since):
    assert [row["subject"] for row in (await hug("repo.log", since=since))["items"]] == ["0 minutes", "80 minutes"]
    assert (await hug("analyze.stats", since=since))["commits"] == 2


async def test_head_moves_back_by_an_age(hug, recent):
    await hug("h.back", temporal="6hr")
    assert recent.subjects[0] == "300 minutes"


async def test_a_clock_time_is_the_last_such_time(hug, recent):
    for minutes, commits in ((90, 2), (-60, 5)):
        clock = f"{datetime.fromtimestamp(time.time() - minutes * 60):%H:%M}"
        assert (await hug("repo.log", since=clock))["total"] == commits


async def test_gits_own_phrases_keep_their_meaning(moment):
    ages = {"2.weeks.ago": 14, "two days ago": 2, "last week": 7, "1y": 365, "1 year 2 months ago": 426, "6mo": 182}
    ages |= {"3 months ago": 91, "1y6mo": 547, "last year": 365, "100 years ago": time.time() / DAY}
    for text, days in ages.items():
        assert abs(time.time() - (await moment(text)).seconds - days * DAY) < (4 * DAY if days > 30 else 2 * HOUR), text
    yesterday = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
    for text, expected in {
        **dict.fromkeys(("Jan 5 2024", "5th January, 2024", "2024/1/5", "1/5/2024", "5.1.2024"), "2024-01-05"),
        **dict.fromkeys(("Fri, 5 Jan 2024 10:00:00 +0100", "Fri Jan 5 10:00:00 2024 +0100"), "2024-01-05T09:00Z"),
        **dict.fromkeys(("2024-01-05 10:00:00 +0100", "@1704445200", "1704445200"), "2024-01-05T09:00Z"),
        "Jan 5 2024 5pm": "2024-01-05T17:00",
        "yesterday 17:30": yesterday.replace(hour=17, minute=30).isoformat(),
    }.items():
        assert (await moment(text)).seconds == datetime.fromisoformat(expected).timestamp(), text
    friday = datetime.fromtimestamp((await moment("last friday")).seconds)
    assert (friday.weekday(), friday.hour, friday.minute) == (4, 0, 0)


async def test_what_git_would_guess_at_is_refused(hug, repo):
    for text in (
        *("6", "6x", "1.5h", "1.5 hours ago", "2 fortnights ago", "3 dyas ago", "a week ago", "next week", "1y2d"),
        *("2026-02-31", "2026-13-45", "Feb 30 2024", "25:00", "soon: now", "2024", "tomorrow"),
    ):
        assert "not a time" in await hug.fails("repo.log", "invalid_input", since=text)
    assert "not a time" in await hug.fails("h.back", "invalid_input", temporal="6 hors")
