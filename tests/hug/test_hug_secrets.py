"""What one read of a file masks, no other read of it shows, and no search finds."""

import itertools
import random
import re
import string

import pytest

from opsgate import LocalExecutor
from tests.hug.repos import Hug

FORMS = [
    "DB_PASSWORD={}",
    'export API_TOKEN="two words {}"',
    "requirepass {}",
    "env:\n  - name: DB_PASSWORD\n    value: {}",
    'SECRET_KEY = """\n{}\n"""',
    "api_key: |\n  " + "filler\n  " * 5 + "{}",
    'command:\n  - --password\n  - "{}"',
    '{{"client_secret": "{}"}}',
    "url = postgres://app:{}@db/app",
    "<password>{}</password>",
    "remote = ghp_{}" + "x" * 20,
    "-----BEGIN PRIVATE KEY-----\n" + f"{'A' * 64}\n" * 5 + "{}" + "B" * 48 + "\n-----END PRIVATE KEY-----",
]
SETTINGS = [
    *(("diff.context", "0"), ("diff.context", "1"), ("diff.suppressBlankEmpty", "true"), ("core.autocrlf", "input")),
    *(("merge.conflictStyle", "diff3"), ("diff.algorithm", "histogram"), ("diff.interHunkContext", "9")),
]


class Planter:
    """Writes a file for each form, with a new secret in each version."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.values = []
        self.gaps = [self.chance.randrange(9) for _ in FORMS]
        self.ends = [self.chance.choice(["\n", "\r\n"]) for _ in FORMS]
        self.current = {}

    def value(self):
        return "Z" + "".join(self.chance.choices(string.ascii_letters + string.digits, k=14)) + "7"

    def files(self, tail, *, rotate=True):
        files = {}
        for number, form in enumerate(FORMS):
            if rotate:
                self.current[number] = self.value()
                self.values.append(self.current[number])
            text = f"# top\n\n{form.format(self.current[number])}\n" + "\n# gap\n" * self.gaps[number] + f"# {tail}"
            files[f"conf/{number}.yml"] = text.replace("\n", self.ends[number])
        return files


def plant(repo, seed):
    """Secrets in commits, a stash, the index, the working files and a conflict."""
    planter = Planter(seed)
    for key, value in planter.chance.sample(SETTINGS, 3):
        repo.git("config", key, value)
    repo.commit("add", planter.files("one"))
    repo.commit("edit below", planter.files("two", rotate=False))
    repo.git("switch", "-qc", "side")
    repo.commit("rotate there", planter.files("two"))
    repo.git("switch", "-q", "main")
    planter.values.append(planter.value())
    repo.commit(f"rotate the keys\n\nDB_PASSWORD={planter.values[-1]}", planter.files("two"))
    for step in (["stash", "-q"], ["add", "-A"], ["status"]):
        for name, text in planter.files(step[0]).items():
            repo.write(name, text)
        repo.git(*step)
    return planter


def reads(chance):
    yield from (("repo.show", {"commit": commit}) for commit in ("HEAD", "HEAD~", "HEAD~2", "stash"))
    yield from (("repo.diff", given) for given in ({"commit1": "side", "commit2": "main"}, {"commit1": "HEAD~"}, {}))
    yield "h.files", {"count": 2, "show_patch": True}
    for number, form in enumerate(FORMS):
        file = f"conf/{number}.yml"
        yield "file.read", {"file": file, **chance.choice([{"working": True}, {"revision": "side"}])}
        yield "file.blame", {"file": file, "line": 3 + form.partition("{}")[0].count("\n")}
    yield from (("repo.search", {"query": "top", "mode": mode}) for mode in ("code", "regex"))
    yield from ((action, {"file": file}) for action in ("file.history", "file.contributors", "h.steps"))
    yield from ((f"analyze.{name}", {"file": file}) for name in ("stats", "expert", "co_changes"))
    yield from ((f"repo.{name}", {}) for name in ("status", "log", "reflog", "list", "lost"))
    yield "file.list", {}
    yield from (("file.grep", {"query": ".", "mode": "regex", "revision": at}) for at in (None, "side"))
    yield from ((f"{group}.list", {}) for group in ("branch", "tag", "stash", "remote", "submodule", "worktree"))
    yield from ((action, {}) for action in ("analyze.deps", "analyze.activity", "w.conflicts"))
    yield from ((action, {"dry_run": True}) for action in ("h.rewind", "h.squash", "h.revert", "stash.apply"))
    yield from ((action, {"dry_run": True, "all": True}) for action in ("w.wipe", "w.discard"))


async def whole_answer(hug, action, **arguments):
    answer = await hug(action, **arguments)
    text = str(answer)
    while answer.get("next_offset"):
        answer = await hug(action, **arguments, offset=answer["next_offset"])
        text += str(answer)
    return text


PLANNED = {"h.rewind", "h.squash", "h.revert", "stash.apply", "w.wipe", "w.discard"}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))]


def test_every_read_is_tried(gateway):
    tried = {action for action, _ in reads(random.Random(0))}
    actions = gateway.gateway.registry.handlers["hug"].actions
    assert {name for name, action in actions.items() if action.effect == "read"} == tried - PLANNED


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_read_shows_a_planted_value(hug, empty, seed):
    planter = plant(empty, seed)

    async def check(action, **arguments):
        text = await whole_answer(hug, action, **arguments)
        assert not [value for value in planter.values if value[:8] in text], (action, arguments)
        return text

    for action, arguments in reads(planter.chance):
        await check(action, **arguments)
    empty.git("reset", "-q", "--hard")
    assert "# top" in await check("repo.lost")
    empty.git("merge", "side", check=False)
    assert (await check("w.conflicts")).count("<<<<<<< HEAD") == len(FORMS)
    await check("repo.diff")
    for number in range(len(FORMS)):
        await check("file.read", file=f"conf/{number}.yml", working=True)
    empty.commit("with the markers")
    await check("repo.show")


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_right_and_a_wrong_guess_get_the_same_answer(hug, empty, seed):
    planter = plant(empty, seed)

    async def check(action, right, key, query, **arguments):
        answers = [
            await hug(action, **{key: query.format(guess)}, all=True, **arguments) for guess in (right, planter.value())
        ]
        assert answers[0] == answers[1], (query, arguments)

    for value in planter.values[: len(FORMS)]:
        await check("repo.search", value, "query", "{}", mode="code")
        await check("repo.search", value[:6], "query", "{}", mode="regex")
    # Each of these matches the masked line, and the real one only with the right guess.
    for query in (
        r"D=\[masked|{}",
        "PASSWORD=$|{}",
        r"PASSWORD=\B|{}",
        '^"|{}',
        "D=.{{8}}$|{}",
        "^$|{}",
        "PASSWORD=\n|{}",
    ):
        await check("repo.search", planter.values[1 if '"' in query else 0], "query", query, mode="regex")
    for revision, values in (("HEAD~2", planter.values[: len(FORMS)]), (None, planter.values[-len(FORMS) :])):
        for value, query in zip(values, itertools.cycle(["{}", "{}|nothing", "^$|{}", r"D=\[masked|{}"]), strict=False):
            guesses = (query.format(guess) for guess in (value, planter.value()))
            right, wrong = [await hug("file.grep", query=guess, revision=revision) for guess in guesses]
            assert right == wrong, query
    in_message = planter.values[2 * len(FORMS)]
    assert in_message in empty.git("log", "-1")
    await check("repo.search", in_message, "query", "DB_PASSWORD={}")
    await check("repo.log", in_message, "search", "{}")
    await check("repo.log", in_message, "search", "^DB_PASSWORD={}")
    await check("repo.log", in_message, "search", "\N{KELVIN SIGN}\n{}")
    for revision in (f":/{in_message}", f"HEAD^{{/{in_message}}}"):
        assert "repo.search" in await hug.fails("repo.show", "invalid_input", commit=revision)


async def test_what_stands_beside_a_secret_is_still_found(hug, empty):
    empty.commit("add", {"app.env": "DB_PASSWORD=hunter-q1\nPORT=80\n"})
    empty.commit("rotate", {"app.env": "DB_PASSWORD=hunter-2\nPORT=80\n"})
    empty.commit("move", {"app.env": "DB_PASSWORD=hunter-2\nPORT=81\n"})
    empty.commit("cancel out", {"app.env": "DB_PASSWORD=hunter-q1\nPORT=81\n", "q.env": "TOKEN=secret-q1\n"})
    empty.commit("in the open", {"q.env": "TOKEN=secret-2\n# q1\n"})
    for mode, query, expected in [
        ("code", "db_password=", ["add"]),
        ("code", "80\n", ["move", "add"]),
        ("code", "q1", ["in the open"]),
        ("regex", "^DB_PASS", ["cancel out", "rotate", "add"]),
        ("regex", "^PORT=8[0-9]$", ["move", "add"]),
    ]:
        assert [row["subject"] for row in (await hug("repo.search", query=query, mode=mode))["items"]] == expected


async def test_a_change_to_only_a_secret_is_still_a_change(hug, empty):
    empty.commit("add", {"pod.yml": "- name: DB_PASSWORD\n  value: hunter-1\n"})
    empty.write("pod.yml", "- name: DB_PASSWORD\n  value: hunter-2\n")
    diff = await hug("repo.diff")
    assert (diff["added"], diff["deleted"]) == (1, 1) and "index" not in diff["content"]
    [hunk] = await hug.hunks()
    assert diff["content"].endswith(f" @@ hunk={hunk}\n - name: DB_PASSWORD\n-  value: [masked]\n+  value: [masked]\n")


async def test_a_hunks_id_cannot_be_worked_out_from_a_guess_elsewhere(hug, empty, make_gateway, home):
    empty.commit("add", {".env": "DB_PASSWORD=hunter-1\n"})
    empty.write(".env", "DB_PASSWORD=hunter-2\n")
    again, elsewhere = (Hug(make_gateway(config), **hug.fixed) for config in ({}, {"state_dir": home / "other"}))
    assert await again.hunks() == await hug.hunks() != await elsewhere.hunks()


async def test_files_without_secrets_give_gits_own_patch_for_one_more_process(hug, empty, monkeypatch):
    source = "def main():\n" + "".join(f"    step({number})\n\n" for number in range(9))
    empty.commit("add", {f"{number}.py": f"{source}# {number}" for number in range(20)} | {"link": "a\n"})
    (empty.path / "link").unlink()
    (empty.path / "link").symlink_to("0.py")
    empty.commit("edit", {f"{number}.py": source.replace("7", "77") for number in range(20)} | {"bin": b"\0"})
    commands, run = [], LocalExecutor.run

    async def counted(self, command):
        commands.extend(word for word in command.argv if word in ("cat-file", "diff"))
        return await run(self, command)

    monkeypatch.setattr(LocalExecutor, "run", counted)
    shown = await hug("repo.diff", commit1="HEAD~", commit2="HEAD")
    assert shown["content"].endswith(empty.git("diff", "HEAD~", "HEAD") + "\n")
    assert re.fullmatch("(cat-file ){2}(diff ?){3}", " ".join(commands))


async def test_a_revision_searches_messages_where_none_holds_a_secret(hug, empty):
    empty.commit("fix the door", {"a": "1\n"})
    empty.commit("paint", {"a": "2\n"})
    assert "fix the door" in str(await hug("repo.show", commit=":/^fix"))
