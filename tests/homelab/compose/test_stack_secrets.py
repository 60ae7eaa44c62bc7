"""Secrets planted in a stack in many forms and places: no read shows one, and no search confirms a guess."""

import base64
import json
import random
import string

import pytest

from opsgate_homelab.compose import dotenv
from tests.homelab.compose.stacks import service, until
from tests.support.lab import IMAGE

NAMES = ["TV_API_KEY", "DB_PASSWORD", "JWT_SECRET", "BOT_TOKEN", "SMTP_PASS", "ADMIN_PW", "APP_KEY"]
DOTENV_FORMS = ["{}='{}'", "export {}='{}'", "{} = '{}'  # rotated in May", "{}: '{}'"]
SEEDS = [5, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 5))]


class PlantedStack:
    """Each secret has two random halves, so that a part which shows is noticed too."""

    def __init__(self, project, seed):
        self.chance, self.halves = random.Random(seed), []
        self.stack = project("shop")
        self.web = f"{self.stack.name}-web-1"
        label, check, argument, own, sibling, in_file, config = self.chance.sample(NAMES, len(NAMES))
        self.label = self.secret()
        in_dotenv = {label: self.label, check: self.secret(), argument: self.secret(), config: self.secret()}
        values = {name: self.secret() for name in (own, sibling, in_file)}
        in_url, in_flag, coloured = (self.secret("-") for _ in range(3))
        body = base64.b64encode(self.chance.randbytes(170)).decode()
        key = [body[at : at + 64] for at in range(0, len(body), 64)]
        self.halves += [line[4:20] for line in key]
        lines = [
            *(f"using {value} now" for value in [*in_dotenv.values(), *values.values(), in_url, in_flag]),
            f"\x1b[3mpassword\x1b[0m\x1b[2m=\x1b[0m{coloured}",
            f"{'x' * 290} {values[own]}",
            f"{'x' * (2**16 + 990)} {values[own]}",
            "-----BEGIN PRIVATE KEY-----",
            *key,
            "-----END PRIVATE KEY-----",
            "\x1b[1mall\x1b[0m is ready",
        ]
        entries = (self.chance.choice(DOTENV_FORMS).format(*entry) for entry in in_dotenv.items())
        self.stack.write(".env", "\n".join([*entries, "POSTGRES_PASSWORD=busybox\n"]))
        self.stack.write("app.env", f"{in_file}='{values[in_file]}'\n").write("log", "\n".join([*lines, ""]))
        web = service(
            command=["sh", "-c", "cat /log; sleep 9999; true", f"${{{argument}}}", "--password", in_flag],
            environment={own: values[own].replace("$", "$$"), "DATABASE": f"postgres://app:{in_url}@db/app"},
            env_file="app.env",
            labels={"homepage.widget.key": f"${{{label}}}", "tier": "front"},
            healthcheck={"test": ["CMD", "sh", "-c", 'echo "$$1"; false', "-a", f"${{{check}}}"], "interval": "200ms"},
            volumes=["./log:/log:ro"],
            configs=["site"],
        )
        db = service(environment={sibling: values[sibling].replace("$", "$$"), "URL": "redis://u:busybox@db"})
        self.stack.define({"web": web, "db": db}, configs={"site": {"content": f"open with ${{{config}}}"}}).up()

    def secret(self, joint=None):
        halves = ["".join(self.chance.choices(string.ascii_lowercase, k=9)) for _ in range(2)]
        self.halves += halves
        return (joint or self.chance.choice(["", " ", "&", "$", '"', "/", "#", "é"])).join(halves)

    def shown_in(self, text):
        return [half for half in self.halves if half in text or half[:6] in text]


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_read_shows_a_secret_and_no_search_confirms_one(lab, make_gateway, project, docker, seed):
    planted = PlantedStack(project, seed)
    stack, web = planted.stack.at, {"container_id": planted.web}
    await until(lambda: docker.inspect(planted.web)["State"]["Health"]["Status"] == "unhealthy")
    ops = make_gateway(lab.config(lab.one))
    reads = [
        ("flux.container.logs", web, "all is ready"),
        *(("flux.container.logs", web | {"lines": count}, "all is ready") for count in (3, 4, 5)),
        ("flux.container.inspect", web, IMAGE),
        ("flux.container.inspect", web | {"summary": True}, IMAGE),
        ("flux.container.top", web, "--password"),
        ("flux.container.list", {}, IMAGE),
        ("flux.container.search", {"query": planted.web}, IMAGE),
        ("flux.container.exec", web | {"command": "env; cat /site; grep using /log", "shell": True}, "open with"),
        ("flux.compose.config", stack, IMAGE),
        ("flux.compose.logs", stack, "all is ready"),
        ("flux.compose.status", stack, "unhealthy"),
        ("scout.ps", {"grep": "cat /log"}, "--password"),
        ("scout.triage", {}, "unhealthy"),
        ("scout.triage", {"name": planted.web}, "health check"),
        ("scout.logs.timeline", {"grep": planted.web, "lines": 100}, "all is ready"),
    ]
    for action, arguments, expected in reads:
        data = json.dumps(await ops.ok(action, **arguments), ensure_ascii=False)
        assert expected in data and planted.shown_in(data) == [], (action, arguments)

    guesses = random.Random(seed).sample(planted.halves, 3)
    for action, arguments in [("flux.container.logs", web), ("flux.compose.logs", stack), ("scout.logs.timeline", {})]:
        assert len((await ops.ok(action, **arguments, grep="all is ready"))["items"]) == 1
        for guess in guesses:
            assert (await ops.ok(action, **arguments, grep=guess))["items"] == [], (action, guess)
    for label_filter, count in {
        f"homepage.widget.key={planted.label}": 0,
        "homepage.widget.key": 1,
        "tier=front": 1,
    }.items():
        assert len((await ops.ok("flux.container.list", label_filter=label_filter))["items"]) == count


async def test_a_containers_secret_is_masked_in_the_journal(ops, lab, docker):
    secret = docker.name("zebra")[::-1]
    app = docker.run("app", f"--log-driver journald -e API_TOKEN={secret}", 'echo "using $API_TOKEN"', wait=True)
    lab.sh(lab.one, "journalctl --sync")
    for log in ("scout.logs.journal", "scout.logs.syslog"):
        rows = (await ops.ok(log, host=lab.one, grep=app))["items"]
        assert "using [masked]" in [row["message"] for row in rows]
        assert (await ops.ok(log, host=lab.one, grep=f"using {secret[:8]}"))["items"] == []


CLOSED = {
    "outside the roots": {"services": {"web": service(env_file="../outside.env")}},
    "a protected name": {"services": {"web": service(env_file=[{"path": ".netrc"}])}},
    "a link": {"services": {"web": service(env_file="link.env")}},
    "a variable": {"services": {"web": service(env_file="${NOT_SET:-${UP}}/outside.env")}},
    "an include": {"include": ["sub/part.yaml"]},
    "an include's own variables": {"include": [{"path": "sub/plain.yaml", "env_file": "../outside.env"}]},
    "an extended service": {"services": {"web": {"extends": {"file": "sub/part.yaml", "service": "part"}}}},
    "an extended file": {"services": {"web": {"extends": {"file": "../outside.env", "service": "part"}}}},
}


async def test_a_file_that_is_closed_to_reads_is_not_read_through_compose(lab, make_gateway, project):
    shop = project("shop").write("../outside.env", "machine nas login me password hunter22!\n")
    shop.sh("cp ../outside.env .netrc && ln -s ../outside.env link.env && mkdir sub && echo UP=.. >.env")
    shop.define({"part": service(env_file="../../outside.env")}, "sub/part.yaml")
    shop.define({"plain": service()}, "sub/plain.yaml")
    ops = make_gateway(lab.config({"name": lab.one, "roots": [shop.folder], "read_roots": []}))
    for how, model in CLOSED.items():
        shop.write("compose.yaml", json.dumps(model))
        for action, more in [("config", {}), ("config", {"project": shop.name}), ("up", {"dry_run": True})]:
            reply = await ops.call(f"flux.compose.{action}", path=shop.folder, **more)
            assert reply.error and reply.error.kind == "denied" and "hunter22" not in reply.text, (how, reply.text)
    shop.write("app.env", 'DB_PASSWORD="hunter22\n').define({"web": service(env_file="app.env")})
    assert "hunter22" not in str(await ops.fails("flux.compose.config", "failed", path=shop.folder))
    shop.write("app.env", "MODE=fast\n")
    assert "fast" in await ops.text("flux.compose.config", path=shop.folder)


DOTENV = r"""
PLAIN=two words # a comment
export HASH=a#b
LITERAL='no $PLAIN \n'
QUOTED="say \"$HASH\"\t\$5 ${HASH}"
LINES="one
two"
COLON: yes
NESTED=${UNSET:-${HASH}-x}${HASH:+y}${UNSET-z}$$
"""


async def test_a_dotenv_is_read_as_compose_reads_it(project):
    shop = project("shop").write("app.env", DOTENV).define({"web": service(env_file="app.env")})
    theirs = json.loads(shop.sh("docker compose config --format json"))["services"]["web"]["environment"]
    assert dict(dotenv.assignments(DOTENV, {})) == {name: value.replace("$$", "$") for name, value in theirs.items()}
