"""`scout beam` of a folder."""

import asyncio
import os
import stat

import pytest

from opsgate_homelab.files.folders.transfer import FolderTransfer


def tree(folder):
    """Each path below a folder, with its mode and its content or target."""
    found = {}
    for path in folder.rglob("*"):
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(folder))] = stat.filemode(path.lstat().st_mode), content
    return found


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def varied(folder):
    fill(folder, {"-rf": "a", "two words/back\\slash é": "b", "*": "c", "bin/run": "d", "sealed/f": "e", "none": ""})
    (folder / "big").write_bytes(os.urandom(2_500_000))
    (folder / "empty").mkdir(mode=0o710)
    (folder / "out").symlink_to("/etc")
    (folder / "bin/broken").symlink_to("../gone")
    for name, mode in {"bin/run": 0o777, "-rf": 0o600, "sealed": 0o555, ".": 0o750}.items():
        (folder / name).chmod(mode)
    return folder


async def there_and_back(place, home):
    source = varied(home / "app")
    there = await place.gateway.ok("scout.beam", source="~/app", destination="box:~/new/deep/")
    copy = place.home / "new/deep/app"
    assert there["verified"] and tree(copy) == tree(source) and copy.stat().st_mode == source.stat().st_mode
    assert os.listdir(copy.parent) == ["app"]
    again = await place.gateway.ok("scout.beam", source="~/app", destination="box:~/new/deep/app")
    assert again["outcome"] == "unchanged"
    await place.gateway.ok("scout.beam", source="box:~/new/deep/app", destination="~/back")
    assert tree(home / "back") == tree(source)
    await place.undo(there)
    assert os.listdir(place.home) == []


async def test_a_folder_goes_with_its_modes_and_links_and_is_undone(box, home):
    await there_and_back(box, home)


async def test_busybox_does_the_same(busybox, home):
    await there_and_back(busybox, home)
    many = fill(busybox.home / "many", {f"{number:0200}": "x" for number in range(700)})  # for more than one tar
    await busybox.gateway.ok("scout.beam", source="box:~/many", destination="~/many")
    assert tree(home / "many") == tree(many)


async def test_a_merge_names_what_it_overwrites_and_its_undo_keeps_later_work(box, home):
    source = fill(home / "app", {"conf": "new\n", "same": "s", "linked": "new", "sub/a": "a", "sub/b": "b", "d/c": "c"})
    copy = fill(box.home / "app", {"conf": "old\n", "same": "s", "linked": "old", "mine": "m", "d/mine": "m"})
    (copy / "conf").chmod(0o600)
    os.link(copy / "linked", box.home / "twin")
    (source / "link").symlink_to("sub")
    (copy / "link").symlink_to("d")
    before, call = tree(copy), {"source": "~/app", "destination": "box:~/app"}
    question = (await box.gateway.call("scout.beam", **call)).question.text
    assert f"overwrite {copy}/conf" in question and "-old\n+new" in question and f"{copy}/same" not in question
    done = await box.gateway.ok("scout.beam", **call)
    kept = {name: before[name] for name in ("mine", "d/mine")}
    assert tree(copy) == tree(source) | kept | {"conf": ("-rw-------", b"new\n")}
    assert (box.home / "twin").read_text() == "new"
    (copy / "sub/a").write_text("edited")
    undone = await box.undo(done)
    assert "sub/a" in undone["warnings"][0]
    assert tree(copy) == before | {"sub": tree(source)["sub"], "sub/a": ("-rw-r--r--", b"edited")}


async def test_two_copies_are_undone_in_turn(here):
    source = fill(here.home / "app", {"sub/f": "one"})
    os.utime(source / "sub/f", (1000, 1000))
    first = await here.gateway.ok("scout.beam", source="~/app", destination="~/copy")
    fill(source, {"sub/f": "two"})
    await here.undo(await here.gateway.ok("scout.beam", source="~/app", destination="~/copy"))
    await here.undo(first)
    assert not (here.home / "copy").exists()


async def test_keys_odd_entries_and_what_rules_bar_stay_behind(make_gateway, sshd, home):
    source = fill(home / "app", {"a": "", "tls.key": "", ".ssh/config": "", "private/b": "", "two\nlines/c": ""})
    os.mkfifo(source / "pipe")
    rules = [
        {"match": "scout", "path": f"{source}/private", "do": "deny"},
        {"match": "scout", "path": f"{sshd.home}/shut/a", "do": "deny"},
    ]
    gateway = make_gateway({"hosts": ["box"], "policy": {"rules": rules}})
    done = await gateway.ok("scout.beam", source="~/app", destination="box:~/app")
    assert list(tree(sshd.home / "app")) == ["a"]
    assert "5 protected" in done["warnings"][0] and "3 devices" in done["warnings"][1]
    await gateway.fails("scout.beam", "denied", source="~/app", destination="box:~/shut")
    fill(home / "keys", {"credentials": ""})
    await gateway.fails("scout.beam", "denied", source="~/keys", destination="box:~/.aws")
    await gateway.fails("scout.beam", "denied", source="~/keys", destination=f"box:{home.parent}/outside")
    await gateway.fails("scout.beam", "invalid_input", source="~/app", destination="~/app/inner")
    assert os.listdir(sshd.home) == ["app"]


@pytest.mark.parametrize("name", ["sub", "sub/f"])
async def test_no_link_at_the_destination_is_followed(box, home, tmp_path, name):
    fill(home / "app", {"sub/f": "new"})
    outside = fill(tmp_path / "outside", {"sub/f": "old"})
    link = box.home / "app" / name
    link.parent.mkdir(parents=True)
    link.symlink_to(outside / name)
    failed = await box.gateway.fails("scout.beam", "invalid_input", source="~/app", destination="box:~/app")
    assert "is a link" in failed["error"]["message"] and (outside / "sub/f").read_text() == "old"


async def test_the_undo_removes_nothing_behind_a_new_link(box, home, tmp_path):
    fill(home / "app", {"sub/f": "x"})
    done = await box.gateway.ok("scout.beam", source="~/app", destination="box:~/app")
    (box.home / "app/sub").rename(tmp_path / "moved")
    (box.home / "app/sub").symlink_to(tmp_path / "moved")
    await box.undo(done)
    assert (tmp_path / "moved/f").exists()


@pytest.mark.parametrize("meddling", ["grows", "same size and time", "goes", "becomes a link", "destination"])
async def test_a_change_after_the_plan_drops_the_copy(here, monkeypatch, tmp_path, meddling):
    source, copy = fill(here.home / "app", {"a": "new", "sub/f": "AAAA"}), fill(here.home / "copy", {"a": "old"})
    file, send, left = source / "sub/f", FolderTransfer._send, {}

    async def meddle(self):
        times = file.stat().st_atime, file.stat().st_mtime
        if meddling == "grows":
            file.write_text("AAAAA")
        elif meddling == "goes":
            file.unlink()
        elif meddling == "becomes a link":
            file.parent.symlink_to(file.parent.rename(tmp_path / "moved"))
        elif meddling == "destination":
            (copy / "a").write_text("later")
        left.update(tree(copy))
        await send(self)
        if meddling == "same size and time":
            file.write_text("BBBB")
            os.utime(file, times)

    monkeypatch.setattr(FolderTransfer, "_send", meddle)
    failed = await here.gateway.fails("scout.beam", "failed", source="~/app", destination="~/copy")
    assert "Nothing at the destination was changed" in failed["error"]["message"] and tree(copy) == left


async def test_many_new_files_have_an_undo_and_many_overwritten_ones_a_warning(here):
    source = fill(here.home / "app", {f"{number % 7}/{number}": "one" for number in range(300)})
    assert "undo" in await here.gateway.ok("scout.beam", source="~/app", destination="~/copy")
    fill(source, {f"{number % 7}/{number}": "two" for number in range(60)})
    done = await here.gateway.ok("scout.beam", source="~/app", destination="~/copy")
    assert "no undo" in done["warnings"][-1] and "undo" not in done and tree(here.home / "copy") == tree(source)


async def test_owners_go_along_under_sudo_and_a_plain_user_is_refused_early(lab, lab_folder, make_gateway):
    ops = make_gateway(lab.config(*({"name": name, "sudo": True} for name in lab.names)))
    make = "mkdir -p a/db b/ro; echo x >a/db/f; chown -R 70:71 a/db; chmod 700 a/db; touch b/ro/f; chmod 555 b/ro"
    lab.sh(lab.one, f"cd {lab_folder}; {make}")
    lab.sh(lab.two, f"mkdir {lab_folder}/roots")

    def call(source, destination):
        return {"source": f"{lab.one}:{lab_folder}/{source}", "destination": f"{lab.two}:{lab_folder}/{destination}"}

    await ops.fails("scout.beam", "denied", dry_run=True, **call("a", "a2"))
    await ops.fails("scout.beam", "denied", dry_run=True, **call("b", "roots/"))
    copies = [
        await ops.ok("scout.beam", sudo=True, **call("a", "a2")),
        await ops.ok("scout.beam", **call("b/ro", "b2")),
    ]
    shown = lab.sh(lab.two, f"cd {lab_folder}; stat -c '%a %u:%g' a2/db a2/db/f; stat -c '%a %U' b2")
    assert shown == "700 70:71\n644 70:71\n555 ops\n"
    for done in copies:
        await ops.ok("gateway.undo.apply", id=done["undo"])
    assert not {"a2", "b2"} & set(lab.sh(lab.two, f"ls -A {lab_folder}").split())


async def test_a_full_disk_leaves_nothing_behind(lab, lab_folder, make_gateway, home):
    varied(home / "app")
    lab.sh(lab.one, f"mount -t tmpfs -o size=64k tmpfs {lab_folder}")
    try:
        call = {"source": "~/app", "destination": f"{lab.one}:{lab_folder}/app"}
        failed = await make_gateway(lab.config(lab.one)).fails("scout.beam", "failed", **call)
        assert "No space left" in failed["error"]["message"] and lab.sh(lab.one, f"ls -A {lab_folder}") == ""
    finally:
        lab.sh(lab.one, f"umount {lab_folder}")


@pytest.mark.parametrize("end", [0, 1], ids=["source", "destination"])
async def test_a_link_cut_midway_leaves_nothing_behind(make_gateway, make_sshd, end):
    first, second = make_sshd("a1"), make_sshd("b2")
    gateway = make_gateway({"hosts": ["a1", "b2"], "policy": {"destroy": "allow"}})
    with (fill(first.home / "app", {"big": ""}) / "big").open("wb") as file:
        file.truncate(200_000_000)
    call = asyncio.create_task(gateway.call("scout.beam", source="a1:~/app", destination="b2:~/app"))
    while not any(second.home.glob(".opsgate-*/new/big")):
        assert not call.done()
        await asyncio.sleep(0.005)
    (first, second)[end].cut()
    reply = await call
    assert reply.is_error and "Nothing at the destination was changed" in reply.error.message
    assert os.listdir(second.home) == []
