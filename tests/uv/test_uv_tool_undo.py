"""Undoing tool install, upgrade and uninstall."""

import os
import shutil
import subprocess
from functools import partial

import pytest

from opsgate import ConnectionLost
from tests.uv.support import Intercepting, SampleProject, build_wheel, give_backend, undo_unasked


class Tools(SampleProject):
    """uv's tools in a home folder."""

    def folder(self, name):
        return self.path / ".local/share/uv/tools" / name

    def install_old(self, name, *options):
        """At 1.0, with no bound to keep an upgrade from moving it."""
        self.uv("tool", "install", f"{name}<2", *options)
        receipt = self.folder(name) / "uv-receipt.toml"
        receipt.write_text(receipt.read_text().replace(', specifier = "<2"', ""))

    def add_to(self, name, *requirements):
        self.uv("pip", "install", f"--python={self.folder(name)}/bin/python", *requirements)

    def run(self, command):
        return subprocess.check_output([self.path / ".local/bin" / command], text=True).strip()

    def state(self):
        """What plain uv lists, each tool's receipt, packages and origins, and where the commands lead."""
        listed = self.uv("tool", "list", "--show-paths", "--show-version-specifiers", "--show-with", "--show-python")
        tools = self.folder("")
        records = [*tools.glob("*/uv-receipt.toml"), *tools.glob("*/lib/*/site-packages/*/direct_url.json")]
        return (
            listed,
            {path: path.read_text() for path in records},
            sorted([*tools.glob("[!.]*"), *tools.glob("*/lib/*/site-packages/*.dist-info")]),
            {path.name: os.readlink(path) for path in self.path.glob(".local/bin/*")},
        )


@pytest.fixture
def tools(home):
    return Tools(home)


async def test_an_install_goes_and_other_tools_stay(gateway, tools):
    done = await gateway.ok("uv.tool.install", package=["beta", "gamma"])
    tools.uv("tool", "install", "delta")
    await undo_unasked(gateway, done)
    undone = tools.state()
    tools.uv("tool", "uninstall", "--all")
    tools.uv("tool", "install", "delta")
    assert undone == tools.state()


async def test_an_uninstalled_tool_comes_back_as_it_was(gateway, tools):
    tools.uv("tool", "install", "beta<2", "--with=gamma", "--with-executables-from=delta")
    tools.add_to("beta", "alpha==1.0")
    before = tools.state()
    done = await gateway.ok("uv.tool.uninstall", package="beta")
    assert (await undo_unasked(gateway, done))["effects"] == ["install the tool beta 1.0 again (beta, delta)"]
    assert (tools.state(), tools.run("beta")) == (before, "beta 1.0")
    tools.uv("tool", "upgrade", "beta")
    assert (tools.run("beta"), list(tools.folder("beta").glob("lib/*/*/alpha-2.0.dist-info")) != []) == (
        "beta 1.0",
        True,
    )


async def test_an_upgrade_goes_back_with_its_dependencies_and_keeps_a_later_plugin(gateway, tools):
    def start():
        tools.install_old("beta")
        tools.add_to("beta", "alpha==1.0")

    start()
    done = await gateway.ok("uv.tool.upgrade", all=True)
    assert tools.run("beta") == "beta 2.0"
    tools.add_to("beta", "gamma")
    await undo_unasked(gateway, done)
    undone = tools.state()
    tools.uv("tool", "uninstall", "beta")
    start()
    tools.add_to("beta", "gamma")
    assert undone == tools.state()


async def test_a_tool_comes_back_from_the_index_that_it_was_installed_from(gateway, tools, home):
    (home / "private").mkdir()
    build_wheel(home / "private", "gamma", "1.0", ["epsilon"])  # the user's usual index has another gamma 1.0
    build_wheel(home / "private", "epsilon", "1.0")
    (home / "private.toml").write_text(f'[[index]]\nurl = "{home}/private"\nformat = "flat"\ndefault = true\n')
    tools.uv("tool", "install", "gamma", f"--config-file={home}/private.toml")
    await undo_unasked(gateway, await gateway.ok("uv.tool.uninstall", package="gamma"))
    [metadata] = tools.folder("gamma").glob("lib/*/site-packages/gamma-1.0.dist-info/METADATA")
    assert "epsilon" in metadata.read_text()


async def test_tools_come_back_from_their_file_and_their_folder(gateway, tools, home, make_project):
    library = make_project(name="delta", sync=False)
    give_backend(library)
    tools.uv("tool", "install", "--editable", str(library))
    tools.uv("tool", "install", build_wheel(home, "gamma", "1.0"))
    before = tools.state()
    await undo_unasked(gateway, await gateway.ok("uv.tool.uninstall", package=["gamma", "delta"]))
    assert tools.state() == before
    await undo_unasked(gateway, await gateway.ok("uv.tool.install", package="gamma==2.0"))
    assert tools.state() == before
    await undo_unasked(gateway, await gateway.ok("uv.tool.install", package=str(build_wheel(home, "zeta", "1.0"))))
    assert tools.state() == before


async def test_the_index_never_stands_in_for_an_origin_that_is_gone(gateway, tools, home):
    wheel = build_wheel(home, "gamma", "1.0")
    tools.uv("tool", "install", wheel)
    done = await gateway.ok("uv.tool.uninstall", package="gamma")
    wheel.unlink()
    assert "is gone" in (await undo_unasked(gateway, done))["warnings"][0]
    assert not tools.folder("gamma").exists()


async def test_an_undo_that_fails_leaves_no_half_tool_and_can_be_repeated(gateway, tools, home):
    (home / "private").mkdir()
    wheel = build_wheel(home / "private", "epsilon", "1.0")
    tools.uv("tool", "install", "epsilon", f"--find-links={home}/private")
    done = await gateway.ok("uv.tool.uninstall", package="epsilon")
    wheel.unlink()
    assert "epsilon" in (await gateway.fails("gateway.undo.apply", "failed", id=done["undo"]))["error"]["message"]
    assert not list(tools.folder("").glob("epsilon*"))
    build_wheel(home / "private", "epsilon", "1.0")
    await undo_unasked(gateway, done)
    assert tools.run("epsilon") == "epsilon 1.0"


@pytest.mark.parametrize(
    ("action", "package", "later", "loss"),
    [
        ("install", "gamma==1.0", ["gamma==2.0"], "gamma 2.0"),
        ("install", "gamma", ["gamma", "--with=delta"], "gamma 2.0"),
        ("uninstall", "alpha", ["alpha"], "alpha 2.0"),
        ("upgrade", "alpha", ["alpha>=2"], "how the tool alpha was installed since"),
        ("upgrade", "alpha", ["alpha", "--with=new-only"], "needs alpha>=2"),
    ],
)
async def test_an_overlap_is_listed_and_asked_and_can_be_undone(gateway, tools, action, package, later, loss):
    tools.install_old("alpha")
    done = await gateway.ok(f"uv.tool.{action}", package=package)
    tools.uv("tool", "install", *later)
    with_later_work = tools.state()
    assert loss in (await gateway.call("gateway.undo.apply", id=done["undo"])).question.text
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert tools.run("alpha") == "alpha 1.0" and not tools.folder("gamma").exists()
    await undo_unasked(gateway, undone)
    assert tools.state() == with_later_work


async def test_a_tool_that_was_uninstalled_since_its_upgrade_stays_away(gateway, tools):
    tools.install_old("alpha")
    done = await gateway.ok("uv.tool.upgrade", package="alpha")
    tools.uv("tool", "uninstall", "alpha")
    assert (await undo_unasked(gateway, done))["outcome"] == "unchanged"


async def test_someone_elses_command_is_neither_removed_nor_replaced(gateway, tools, home):
    command = home / ".local/bin/alpha"
    done = await gateway.ok("uv.tool.install", package="alpha")
    command.unlink()
    command.write_text("mine")
    await undo_unasked(gateway, done)
    assert command.read_text() == "mine" and not tools.folder("alpha").exists()

    command.unlink()
    tools.uv("tool", "install", "alpha")
    done = await gateway.ok("uv.tool.uninstall", package="alpha")
    command.write_text("mine")
    assert str(command) in (await gateway.fails("gateway.undo.apply", "failed", id=done["undo"]))["error"]["message"]
    assert command.read_text() == "mine"


async def test_a_tool_whose_environment_broke_since_is_built_anew(gateway, tools):
    tools.install_old("alpha")
    before = tools.state()
    done = await gateway.ok("uv.tool.upgrade", package="alpha")
    shutil.rmtree(tools.folder("alpha") / "bin")
    await gateway.ok("gateway.undo.apply", id=done["undo"])
    assert (tools.state(), tools.run("alpha")) == (before, "alpha 1.0")


async def test_the_part_of_a_failed_install_that_was_done_can_be_undone(gateway, tools):
    failed = await gateway.fails("uv.tool.install", "failed", package=["alpha", "nope"])
    await undo_unasked(gateway, failed)
    assert not tools.folder("alpha").exists()
    assert not (await gateway.fails("uv.tool.install", "failed", package="nope")).get("undo")


async def test_a_change_that_lost_its_link_can_be_undone_after_asking(gateway, make_gateway, tools):
    def drop_the_link(command):
        if command.argv[-2:] in (["--", "gamma"], ("--", "gamma")):
            raise ConnectionLost("The link broke.")

    dropping = make_gateway(executor=partial(Intercepting, drop_the_link))
    cut_short = await dropping.call("uv.tool.install", package=["alpha", "gamma"])
    tools.uv("tool", "install", "delta")
    assert (await gateway.call("gateway.undo.apply", id=cut_short.undo)).question
    assert (await gateway.ok("gateway.undo.apply", id=cut_short.undo))["effects"] == [
        "uninstall the tool alpha 2.0 (alpha)"
    ]


async def test_a_tool_comes_back_over_ssh(make_gateway, sshd, tools):
    sshd.env = dict(os.environ)
    gateway = make_gateway({"hosts": [sshd.name]})
    tools.install_old("beta")
    before = tools.state()
    done = await gateway.ok("uv.tool.uninstall", package="beta", host=sshd.name)
    assert not tools.folder("beta").exists()
    await undo_unasked(gateway, done)
    assert tools.state() == before


@pytest.mark.parametrize("path", ["~/.local/bin/gamma", "~/.local/share/uv/tools/gamma"])
async def test_a_path_rule_binds_each_change_and_its_undo(gateway, make_gateway, path):
    guarded = make_gateway({"policy": {"rules": [{"match": "uv", "path": path, "do": "deny"}]}})
    for action, package in (("install", "gamma==1.0"), ("install", "gamma==2.0"), ("uninstall", "gamma")):
        await guarded.fails(f"uv.tool.{action}", "denied", package=package)
        done = await gateway.ok(f"uv.tool.{action}", package=package)
        await guarded.fails("gateway.undo.apply", "denied", id=done["undo"])
    await undo_unasked(guarded, await guarded.ok("uv.tool.install", package="delta"))
