import asyncio
import os
import shutil
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate import FileChange
from opsgate.output.masking import Masker
from opsgate_homelab.files.masked import MaskedText
from tests.homelab.files.test_peek import KEY

ENV = "USER=app\nDB_PASSWORD=s3cret-1\nURL=postgres://app:s3cret-2@db/app\nPORT=80\n"


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def tree(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


async def test_a_write_is_planned_as_a_diff_keeps_the_mode_and_is_undone(box):
    path = box.put("run.sh", "echo old\n", 0o755)
    asked = await box.gateway.call("scout.write", target=box.at("run.sh"), content="echo new\n")
    assert asked.error.kind == "approval_required" and "-echo old\n+echo new" in asked.question.text
    assert path.read_text() == "echo old\n"
    done = await box.ok("write", "run.sh", content="echo new\n")
    assert (path.read_text(), mode(path), os.listdir(box.home)) == ("echo new\n", 0o755, ["run.sh"])
    assert (await box.ok("write", "run.sh", content="echo new\n"))["outcome"] == "unchanged"
    await box.undo(done)
    assert (path.read_text(), mode(path)) == ("echo old\n", 0o755)


async def test_empty_content_is_literal_and_mode_is_undone(here):
    path = here.put("f", b"\xff\0old", 0o444)
    done = await here.ok("write", "f", content="", mode="0600")
    assert (path.read_bytes(), mode(path)) == (b"", 0o600)
    await here.undo(done)
    assert (path.read_bytes(), mode(path)) == (b"\xff\0old", 0o444)


@pytest.mark.parametrize(
    "files",
    [
        [{"path": "compose.yaml", "content": "services: {}\n"}, {"path": "conf/.env", "content": "A=1\n"}],
        '{"compose.yaml": "services: {}\\n", "conf/.env": "A=1\\n"}',
    ],
)
async def test_a_new_stack_is_one_write_and_its_undo_removes_it(box, files):
    done = await box.ok("write", "stacks/app", files=files)
    assert (box.home / "stacks/app/conf/.env").read_text() == "A=1\n"
    assert (box.home / "stacks/app/compose.yaml").read_text() == "services: {}\n"
    await box.undo(done)
    assert os.listdir(box.home) == []


async def test_an_undo_spares_later_files_and_asks_before_losing_later_edits(here):
    done = await here.ok("write", "app/conf", content="one\n")
    here.put("app/data", "precious")
    here.put("app/conf", "later\n")
    asked = await here.gateway.call("gateway.undo.apply", id=done["undo"])
    assert "-later" in asked.question.text
    assert "not empty" in await here.gateway.text("gateway.undo.apply", id=done["undo"])
    assert os.listdir(here.home / "app") == ["data"]


async def test_links_survive_a_write(here):
    path = here.put("real", "old")
    os.link(path, here.home / "hard")
    (here.home / "soft").symlink_to("real")
    await here.ok("write", "soft", content="new")
    assert (here.home / "hard").read_text() == "new" and (here.home / "soft").is_symlink()


async def test_changes_stay_inside_the_roots(here, tmp_path):
    (here.home / "out").symlink_to(tmp_path)
    for name in ("out/f", "../f", ".ssh/authorized_keys"):
        await here.fails("write", "denied", name, content="x")
        await here.fails("write", "denied", "", files=[{"path": "ok", "content": ""}, {"path": name, "content": ""}])
        await here.fails("edit", "denied", name, old="a", new="b")
        await here.fails("remove", "denied", name)
    assert not (tmp_path / "f").exists() and not (here.home / "ok").exists()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("f", {}),
        ("f", {"content": "TOKEN=[masked]"}),
        ("f", {"content": "x", "mode": "rw"}),
        ("d", {"content": "x"}),
        ("d/file/below", {"content": "x"}),
        ("d/pipe", {"content": "x"}),
        ("d", {"files": [{"path": "a", "content": ""}, {"path": "./a", "content": ""}]}),
        ("d", {"files": [{"path": "a", "content": ""}, {"path": "a/b", "content": ""}]}),
    ],
)
async def test_a_write_that_makes_no_sense_is_refused(here, name, arguments):
    here.put("d/file", "")
    os.mkfifo(here.home / "d/pipe")
    await here.fails("write", "invalid_input", name, **arguments)


async def test_a_file_changed_since_the_approval_is_asked_about_again(here):
    path = here.put("f", "one\n")
    asked = await here.gateway.call("scout.write", target="~/f", content="two\n")
    here.gateway.gateway.approve(asked.question.id)
    path.write_text("theirs\n")
    again = await here.gateway.call("scout.write", target="~/f", content="two\n")
    assert "-theirs" in again.question.text and path.read_text() == "theirs\n"


async def test_a_file_changed_in_the_last_moment_is_not_overwritten(here, monkeypatch):
    first, second = here.put("d/a", "one"), here.put("d/b", "one")
    apply = FileChange.apply

    async def late(change):
        second.write_text("two")
        await apply(change)

    monkeypatch.setattr(FileChange, "apply", late)
    failed = await here.fails("write", "failed", "d", files={"a": "mine", "b": "mine"})
    assert "changed after" in failed["error"]["message"]
    assert (first.read_text(), second.read_text(), len(tree(here.home / "d"))) == ("one", "two", 2)


async def test_a_failed_validate_puts_everything_back(box):
    box.put("d/conf", "good\n", 0o640)
    before = tree(box.home)
    check = "sh -c 'cat conf; echo syntax error >&2; exit 2'"
    failed = await box.fails("write", "failed", "d", files={"conf": "bad\n", "sub/new": ""}, validate=check)
    assert (failed["stdout"], failed["stderr"], failed["exit_code"]) == ("bad\n", "syntax error\n", 2)
    assert "put back" in failed["error"]["message"] and "undo" not in failed
    await box.fails("edit", "missing_program", "d/conf", old="good", new="bad", validate="no-such-checker")
    await box.fails("remove", "failed", "d/conf", validate="test -e %s")
    assert tree(box.home) == before
    await box.ok("edit", "d/conf", old="good", new="better", validate="grep -q better %s")


async def test_a_link_cut_during_validate_puts_the_file_back(box, sshd):
    path = box.put("conf", "good\n")
    call = asyncio.create_task(
        box.fails("edit", "failed", "conf", old="good", new="bad", validate="sh -c 'touch on; sleep 20'")
    )
    while not (box.home / "on").exists():
        assert not call.done()
        await asyncio.sleep(0.01)
    sshd.cut()
    assert "put back as it was" in (await call)["error"]["message"] and path.read_text() == "good\n"


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
async def test_overwriting_in_place_goes_on_after_the_link_is_cut(box, sshd):
    path = box.put("conf", "old\n")
    os.link(path, box.home / "other")
    # Stalls halfway for longer than a command may outlive its link.
    slow = f'case "$1" in */new) head -c 2 "$1"; sleep 3; tail -c +3 "$1";; *) exec {shutil.which("cat")} "$@";; esac'
    sshd.env["PATH"] = f"{box.put('bin/cat', '#!/bin/sh' + os.linesep + slow, 0o755).parent}:{sshd.env['PATH']}"
    call = asyncio.create_task(box.fails("write", "outcome_unknown", "conf", content="new\n"))
    async with asyncio.timeout(30):
        while path.read_text() != "ne":
            await asyncio.sleep(0.01)
        sshd.cut()
        answer = await call
        while any(box.home.glob(".opsgate-*")):
            await asyncio.sleep(0.05)
    assert path.read_text() == "new\n"
    await box.undo(answer)
    assert path.read_text() == "old\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\n", "b", "b\nx", b"a\r\nb\nx\nc\n"),
        (b"\xef\xbb\xbfcaf\xe9\nport 80\n\xff", "80", "é", b"\xef\xbb\xbfcaf\xe9\nport \xc3\xa9\n\xff"),
        (b"keep drop", " drop", "", b"keep"),
        (b"a.c abc", "a.c", r"\1$&", rb"\1$& abc"),
    ],
)
async def test_an_edit_leaves_every_other_byte(here, before, old, new, after):
    path = here.put("f", before)
    await here.ok("edit", "f", old=old, new=new)
    assert path.read_bytes() == after


async def test_an_edit_needs_one_match_in_a_text_file(here):
    path = here.put("f", "x\ny\nx\n")
    here.put("binary", b"x\0")
    assert "lines 1, 3" in (await here.fails("edit", "ambiguous", "f", old="x", new="z"))["error"]["message"]
    await here.fails("edit", "not_found", "f", old="q", new="z")
    await here.fails("edit", "not_found", "gone", old="x", new="z")
    await here.fails("edit", "invalid_input", "f", old="", new="z")
    await here.fails("edit", "invalid_input", "binary", old="x", new="z")
    await here.fails("edit", "invalid_input", "f", old="x", new="z" * 5_000_000, all=True)
    await here.ok("edit", "f", old="x", new="zz", all=True)
    assert path.read_text() == "zz\ny\nzz\n"


async def test_an_edit_beside_secrets_neither_shows_nor_damages_them(here):
    path = here.put(".env", KEY + ENV)
    plan = await here.text("edit", ".env", old="PORT=80", new="PORT=81", dry_run=True)
    assert "+PORT=81" in plan and "s3cret" not in plan
    await here.ok("edit", ".env", old="PORT=80", new="PORT=81")
    await here.ok("edit", ".env", old="DB_PASSWORD", new="POSTGRES_PASSWORD")
    assert path.read_text() == KEY + ENV.replace("80", "81").replace("DB_", "POSTGRES_")


async def test_a_secret_is_replaced_by_naming_its_mask(here):
    path = here.put(".env", ENV)
    await here.ok("edit", ".env", old="DB_PASSWORD=[masked]\n", new="DB_PASSWORD=fresh\n")
    assert path.read_text() == ENV.replace("s3cret-1", "fresh")


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("DB_PASSWORD", "PLAIN", "denied"),
        ("DB_PASSWORD=", "DB_PASSWORD=new", "denied"),
        ("postgres://", "", "denied"),
        ("DB_PASSWORD=[mas", "x", "not_found"),
        ("DB_PASSWORD=[masked]", "COPY=[masked]", "invalid_input"),
    ],
)
async def test_an_edit_that_would_expose_or_damage_a_secret_is_refused(here, old, new, kind):
    path = here.put(".env", ENV)
    assert "s3cret" not in str(await here.fails("edit", kind, ".env", old=old, new=new))
    assert path.read_text() == ENV


@pytest.mark.parametrize(
    "call",
    [
        lambda guess: ("edit", {"old": f"PASSWORD={guess}", "new": "x"}),
        lambda guess: ("edit", {"old": "PASSWORD=[masked]", "new": f"PASSWORD={guess}"}),
        lambda guess: ("write", {"content": ENV.replace("s3cret-1", guess)}),
    ],
)
async def test_a_plan_answers_a_right_guess_at_a_secret_as_it_does_a_wrong_one(here, call):
    here.put(".env", ENV)
    right, wrong = [
        await here.text(action, ".env", dry_run=True, **more) for action, more in map(call, ("s3cret-1", "wrong"))
    ]
    assert right == wrong


LINES = ["A=1", "TOKEN=zz", 'password: "z\\"z"', "u=ftp://me:zzz@h", KEY, "secret: |\n  zz\n  zzz", "[masked]", "é", ""]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(LINES), max_size=8), st.sampled_from(["\n", "\r\n"]), st.integers(0, 200))
def test_no_stretch_of_a_file_shows_a_secret_and_all_else_is_shown(lines, newline, start):
    raw = "\n".join(lines).replace("\n", newline)
    text = MaskedText(raw, Masker().spans(raw))
    assert text.shown() == Masker().text(raw).replace("----- [", "-----[")
    assert "z" not in text.shown(start, start + 20)


async def test_remove_takes_a_link_and_not_its_target(box):
    target = box.put("real/f", "x")
    (box.home / "link").symlink_to("real")
    done = await box.ok("remove", "link", recursive=True)
    assert target.exists() and not (box.home / "link").is_symlink()
    await box.undo(done)
    assert os.readlink(box.home / "link") == "real"
    assert (await box.ok("remove", "gone"))["outcome"] == "unchanged"


async def test_a_small_folder_is_removed_only_when_asked_and_comes_back(box):
    box.put("d/sub/run.sh", "echo\n", 0o750)
    (box.home / "d/sub").chmod(0o700)
    (box.home / "d/broken").symlink_to("nowhere")
    before = tree(box.home)
    await box.fails("remove", "invalid_input", "d")
    assert "-echo" in (await box.ok("remove", "d", recursive=True, dry_run=True))["diff"]
    done = await box.ok("remove", "d", recursive=True)
    assert tree(box.home) == {}
    await box.undo(done)
    assert tree(box.home) == before


async def test_a_large_folder_is_removed_in_bulk_with_a_warning(box):
    for number in range(80):
        box.put(f"d/{number % 3}/-f\n{number}", "x")
    await box.fails("remove", "invalid_input", "d", recursive=True, validate="true")
    done = await box.ok("remove", "d", recursive=True)
    assert "83 entries" in done["effects"][0] and done["warnings"] == ["This cannot be undone."]
    assert tree(box.home) == {}


async def test_a_recursive_remove_spares_roots_keys_and_what_a_rule_denies(make_gateway, home):
    for name in ("tls/site.key", "data/db/rows"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text("x")
    gateway = make_gateway({"policy": {"rules": [{"match": "scout", "path": "~/data/db", "do": "deny"}]}})
    for target in ("~", "~/tls", "~/data", "~/tls/.."):
        await gateway.fails("scout.remove", "denied", target=target, recursive=True)
    assert (home / "tls/site.key").exists() and (home / "data/db/rows").exists()


async def test_one_write_reaches_several_hosts(make_gateway, make_sshd):
    servers = make_sshd("a1"), make_sshd("b2")
    gateway = make_gateway({"hosts": ["a1", "b2"]})
    await gateway.fails("scout.write", "invalid_input", target="~/motd", content="hi")
    await gateway.ok("scout.write", target="all:~/motd", content="hi")
    assert [(server.home / "motd").read_text() for server in servers] == ["hi", "hi"]


async def test_the_person_sees_validate_under_its_own_name(here):
    asked = await here.gateway.call("scout.write", target=here.at("conf"), content="x", validate="true")
    assert "validate=true" in asked.question.text
