"""Imports run one way, and plugins use only what their guide lists."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import opsgate
from scripts import surface

ROOT = Path(__file__).parents[2]
CORE = ROOT / "src" / "opsgate"
PLUGINS = {name: ROOT / "plugins" / name / f"opsgate_{name}" for name in ("homelab", "hug", "uv")}
GUIDE = (ROOT / "docs" / "plugins.md").read_text()

FLOORS = {
    CORE: "version, model, output, safety, hosts, tools, config state, pipeline, upstreams, builtin, gateway, "
    "__init__, background web, console, server testing, cli, __main__",
    PLUGINS["homelab"]: "settings prompts, tools, system, logs, ssh, inventories docker, files registries, "
    "compose, backup deploy, rollout health, actions, cli, __init__",
    PLUGINS["hug"]: "prompts, git, tool, undo targets doctor, changes, actions, __init__",
    PLUGINS["uv"]: "prompts, process, tool inputs doctor, project, changes commands, diagnosis, actions, __init__",
}
"""A folder or module imports only from floors before its own. Those that share a floor do not import each other."""


def sources(package):
    paths = sorted(package.rglob("*.py"))
    assert len(paths) > 20
    return [(path, ast.parse(path.read_text())) for path in paths]


def imports(tree):
    """Dotted names, wherever they stand: inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", FLOORS, ids=lambda package: package.name)
def test_each_folder_imports_only_from_lower_floors(package):
    floors = {part: number for number, floor in enumerate(FLOORS[package].split(", ")) for part in floor.split()}
    upward = []
    for path, tree in sources(package):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        assert own in floors, f"Give {own} a floor here and in docs/architecture.md."
        for name in imports(tree):
            top, _, rest = name.partition(".")
            part = rest.partition(".")[0] if rest.partition(".")[0] in floors else "__init__"
            if top == package.name and part != own and floors[part] >= floors[own]:
                upward.append(f"{path.relative_to(package)} imports {name}")
    assert upward == []


@pytest.mark.parametrize("package", [CORE, *PLUGINS.values()], ids=lambda package: package.name)
def test_the_architecture_page_names_every_folder(package):
    page = (ROOT / "docs" / "architecture.md").read_text()
    folders = [path.parent.name for path in package.glob("*/__init__.py")]
    assert folders and [name for name in folders if f"{name}/" not in page] == []


@pytest.mark.parametrize("package", [CORE, *PLUGINS.values()], ids=lambda package: package.name)
def test_no_two_classes_share_a_name(package):
    names = Counter(node.name for _, tree in sources(package) for node in tree.body if isinstance(node, ast.ClassDef))
    if package != CORE:
        names.update(opsgate.__all__)
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_the_core_knows_no_plugin_and_keeps_the_sdk_at_its_edges():
    for path, tree in sources(CORE):
        for top in {name.partition(".")[0] for name in imports(tree)}:
            assert not top.startswith("opsgate_") and top not in ("asyncssh", "docker", "uv"), path
            assert top not in ("mcp", "mcp_types") or path.parent.name in ("server", "upstreams"), path


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_plugin_uses_only_what_a_third_party_can(plugin):
    promised = {"machine": surface.members(opsgate.Machine), "context": surface.members(opsgate.Context)}
    for path, tree in sources(PLUGINS[plugin]):
        for name in imports(tree):
            top, _, rest = name.partition(".")
            assert top not in ("mcp", "mcp_types"), path
            if top.startswith("opsgate") and top != f"opsgate_{plugin}":
                assert top == "opsgate" and rest in opsgate.__all__, f"{path} imports {name}"
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                receiver = getattr(node.value, "id", None) or getattr(node.value, "attr", None)
                assert node.attr in promised.get(receiver, [node.attr]), f"{path} uses {receiver}.{node.attr}"


def test_every_public_name_is_in_the_plugin_guide():
    assert [name for name in opsgate.__all__ if not re.search(rf"`{name}\b", GUIDE)] == []


def test_every_attribute_that_a_plugin_uses_is_in_its_class_row_of_the_guide():
    """An attribute is matched by its name alone, so this may ask for one that the plugins use only on other things."""
    nodes = [node for package in PLUGINS.values() for _, tree in sources(package) for node in ast.walk(tree)]
    used = {getattr(node, field, None) for node in nodes for field in ("attr", "arg")}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    rows = [line.split("|")[1:3] for line in GUIDE.splitlines() if line.startswith("| `")]
    classes, missing = surface.api_classes(), []
    for name, cls in classes.items():
        inherited = [surface.members(base) for base in classes.values() if base in cls.__mro__[1:]]
        own = surface.members(cls).difference(*inherited, ["__init__"])
        listed = "".join(members for names, members in rows if f"`{name}`" in names)
        missing += [f"{name}.{member}" for member in sorted(own & used) if not re.search(rf"`{member}\b", listed)]
    assert len(classes) > 40 and missing == []
