import os

import pytest

KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----\n"


async def test_a_file_has_the_keys_that_synapse_gave_it(box):
    path = box.put("résumé it's.txt", "one\ntwo\n", 0o640)
    answer = await box.ok("peek", path.name)
    expected = {"host": "box", "path": str(path), "content": "one\ntwo\n", "size": 8, "truncated": False, "mode": "640"}
    assert {key: answer[key] for key in expected} == expected


async def test_a_missing_file_is_an_error_and_a_folder_is_listed(box):
    box.put("d/a.txt", "abc")
    box.put("d/sub/deep/b\n.txt", "")
    await box.fails("peek", "not_found", "nothing")
    rows = (await box.ok("peek", "d"))["items"]
    assert [(row["path"], row["type"], row["size"]) for row in rows] == [
        ("a.txt", "file", 3),
        ("sub", "directory", None),
    ]
    assert (await box.text("peek", "d", tree=True)).splitlines()[1:] == [
        "a.txt 3",
        "sub/",
        "sub/deep/",
        "sub/deep/b\\n.txt 0",
    ]
    assert len((await box.ok("peek", "d", tree=True, depth=2))["items"]) == 3


@pytest.mark.parametrize("text", ["".join(f'"línea" {n}\n' for n in range(5000)), "é" * 30_000], ids=["lines", "one"])
async def test_pages_add_up_to_the_file(here, text):
    here.put("big", text)
    pages, offset = [], 0
    while offset is not None:
        answer = await here.ok("peek", "big", offset=offset)
        assert answer["truncated"]
        pages.append(answer["content"])
        offset = answer["next_offset"]
    assert "".join(pages) == text


async def test_the_far_end_of_a_huge_file_is_reached(here):
    with here.put("huge", "start\n" * 2000).open("r+b") as file:
        file.seek(2**36)
        file.write(b"\nthe end\n")
    assert (await here.ok("peek", "huge"))["size"] == 2**36 + 9
    assert (await here.ok("peek", "huge", offset=2**36 + 1))["content"] == "the end\n"


@pytest.mark.parametrize(("line", "content"), [(3, "c\nd\n"), (-1, "d\n"), (-9, "a\nb\nc\nd\n"), (9, "")])
async def test_line(here, line, content):
    here.put("f", "a\nb\nc\nd\n")
    assert (await here.ok("peek", "f", line=line))["content"] == content


async def test_lines_ends_the_page_early(here):
    here.put("f", "a\nb\nc\nd")
    answer = await here.ok("peek", "f", line=2, lines=2)
    assert (answer["content"], answer["next_offset"]) == ("b\nc\n", 6)
    assert (await here.ok("peek", "f", offset=6, lines=2))["next_offset"] is None


async def test_no_offset_or_line_shows_part_of_a_secret(here):
    text = f"DB_PASSWORD=zzzz\n{KEY}"
    here.put("f", text)
    for offset in range(0, len(text), 6):
        content = (await here.ok("peek", "f", offset=offset))["content"]
        assert "z" not in content and "AASC" not in content
    assert "AASC" not in await here.text("peek", "f", line=4)


async def test_binary_files_pipes_and_devices_get_a_bounded_answer(box):
    box.put("image", b"\x89PNG\0\0data")
    os.mkfifo(box.home / "pipe")
    answer = await box.ok("peek", "image")
    assert (answer["binary"], answer["content"]) == (True, "")
    assert "binary" in await box.text("peek", "image")
    assert "named pipe" in (await box.fails("peek", "invalid_input", "pipe"))["error"]["message"]
    assert "device" in (await box.fails("peek", "invalid_input", "/dev/zero"))["error"]["message"]


async def test_keys_and_places_outside_the_roots_are_refused(here, tmp_path):
    here.put(".ssh/id_ed25519", "key")
    here.put("ok.txt", "")
    (tmp_path / "outside").write_text("x")
    (here.home / "link").symlink_to(tmp_path / "outside")
    await here.fails("peek", "denied", ".ssh/id_ed25519")
    await here.fails("peek", "denied", "link")
    listing = await here.text("peek", "", tree=True)
    assert "ok.txt" in listing and "id_ed25519" not in listing and "left out" in listing


async def test_a_target_needs_a_path(gateway):
    assert "host:/path" in (await gateway.fails("scout.peek", "invalid_input", target="local"))["error"]["message"]


@pytest.mark.parametrize("is_local", [True, False])
async def test_a_protected_name_protects_both_the_link_and_its_target(here, box, is_local):
    place = here if is_local else box
    for name in ("dotfiles/pgpass", "dotfiles/gpg/keys", "store/1"):
        place.put(name, "hidden words")
    links = {".pgpass": "dotfiles/pgpass", ".gnupg": "dotfiles/gpg", "site.key": "store/1", "alias": "site.key"}
    for link, target in links.items():
        (place.home / link).symlink_to(target)
    for name in (".pgpass", "dotfiles/pgpass", ".gnupg/keys", "dotfiles/gpg/keys", "site.key", "alias"):
        await place.fails("peek", "denied", name)
        await place.fails("write", "denied", name, content="")
    assert (await place.ok("find", "dotfiles", grep="hidden"))["items"] == []


async def test_the_gateways_own_files_are_protected_when_its_machine_is_an_ssh_host(make_gateway, sshd, home):
    config = home / "opsgate.yaml"
    config.write_text(f"hosts: [{{name: box, roots: [{home}]}}]")
    (home / "notes").write_text("words")
    gateway = make_gateway(config)
    await gateway.ok("scout.peek", target=f"box:{home}/notes")
    await gateway.fails("scout.peek", "denied", target=f"box:{config}")
    await gateway.fails("scout.write", "denied", target=f"box:{config}", content="policy: {destroy: allow}")
