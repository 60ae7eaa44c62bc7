import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsgate.safety.masking import Masker

mask = Masker(["configured-value"])

SECRET_FORMS = [
    "DB_PASSWORD={}",
    "export API_TOKEN='{}'",
    "      - MYSQL_ROOT_PASSWORD={}",
    "+PGPASSWORD={}\r\n",
    "password: {}",
    "PrivateKey = {}",
    "SECRET_KEY_BASE={}",
    "STRIPE_KEY={}",
    '{{"apiKey": "{}", "user": "app"}}',
    'log: {{\\"client_secret\\":\\"{}\\"}}',
    "$config['db_pass'] => '{}',",
    "mysql --password={} app",
    "redis-server --requirepass {} --port 1",
    "Authorization: Bearer {}",
    "curl -H 'Authorization: Bearer {}' x",
    "GET /feed?token={}&page=2",
    "postgres://app:{}@db.example.com/app",
    "redis://:{}@cache",
    "secret: |\n  {}\n  more\nnext: 1",
]


@pytest.mark.parametrize("form", SECRET_FORMS)
@given(st.from_regex(r"Zq[A-Za-z0-9+_.~!-]{6,30}", fullmatch=True))
def test_a_secret_is_masked_whatever_its_value(form, secret):
    masked = mask.text(form.format(secret))
    assert "Zq" not in masked and "[masked]" in masked and mask.text(masked) == masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("DB_PASSWORD=two words\nDB_USER=app", "DB_PASSWORD=[masked]\nDB_USER=app"),
        ("DB_PASSWORD=abc(def)", "DB_PASSWORD=[masked]"),
        ("GET /feed?token=abc&page=2", "GET /feed?token=[masked]&page=2"),
        ("https://app:p@ss@example.com/x", "https://app:[masked]@example.com/x"),
        ("https://0123456789abcdef0123@example.com", "https://[masked]@example.com"),
        ("uses configured-value here", "uses [masked] here"),
        (f"cloned with ghp_{'a1' * 18}.", "cloned with [masked]."),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nAAAA\nBB/B+==\n-----END RSA PRIVATE KEY-----\nnext",
            "-----BEGIN RSA PRIVATE KEY----- [masked]\n-----END RSA PRIVATE KEY-----\nnext",
        ),
        ("+-----BEGIN PRIVATE KEY-----\n+AAAA\n+BBBB", "+-----BEGIN PRIVATE KEY----- [masked]"),
    ],
)
def test_only_the_secret_goes(text, masked):
    assert mask.text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "PWD=/home/app",
        "DB_PASSWORD_FILE=/run/secrets/db",
        "DB_PASSWORD=${DB_PASSWORD}",
        "DB_PASSWORD=",
        "PasswordAuthentication no",
        "use_auth: true",
        "sort_key: name",
        "max_tokens: 100",
        "author: Ann",
        "password: !secret wifi",
        "ssh://git@example.com/repo.git",
        "    token = read_token(path)",
        "    password: str",
        "    if token == other:",
        "    self.token = self.default",
        "docker login --password-stdin",
    ],
)
def test_harmless_text_stays(text):
    assert mask.text(text) == text


def test_structures():
    value = {
        "env": {"DB_PASSWORD": "a", "PORT": 1},
        "cmd": ["x", "--token", "b", "-v"],
        "vars": [{"name": "SECRET", "value": "c"}],
    }
    assert json.dumps(mask.value(value)) == json.dumps(value).replace('"a"', '"[masked]"').replace(
        '"b"', '"[masked]"'
    ).replace('"c"', '"[masked]"')


@given(st.text(" \n'\"=:;$`()|&@/ab-"), st.sampled_from(SECRET_FORMS))
def test_a_narrow_mask_never_covers_shell_syntax(noise, form):
    text = form.format(noise)
    masked = mask.text(text, narrow=True)
    assert [c for c in masked if c in ";$`()|&\n'\""] == [c for c in text if c in ";$`()|&\n'\""]


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "password",
        "token=",
        "token=f( ",
        "://a:",
        "://",
        "eyJaaaaaaaaa",
        'token="\\',
        "-----BEGIN PRIVATE KEY----- ",
        "key ",
        "token: true ",
        "token: |\n",
    ],
)
def test_a_megabyte_of_near_misses_ends(unit):
    """A pattern that backtracks would take hours here."""
    assert mask.text(unit * (2**20 // len(unit)) + "\nPASSWORD=abc").endswith("[masked]")


def test_a_paging_cursor_is_not_a_secret():
    page = {"nextPageToken": "abc", "next_token": "abc", "NextContinuationToken": "abc"}
    assert Masker().value(page | {"page_access_token": "abc"}) == page | {"page_access_token": "[masked]"}
