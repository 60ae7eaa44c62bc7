"""Imports run one way: cli and server → core ← plugins."""

import ast
from pathlib import Path

import pytest

import opsgate

ROOT = Path(__file__).parents[2]
CORE = ROOT / "src" / "opsgate"


def imports(path):
    """Each as (module, name), wherever in the file it stands."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ((node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("plugin", ["homelab", "hug", "uv"])
def test_a_plugin_uses_only_what_a_third_party_can(plugin):
    files = list((ROOT / "plugins" / plugin).rglob("*.py"))
    assert len(files) > 3
    for path in files:
        assert "context.gateway" not in path.read_text() and "context.config" not in path.read_text(), path
        for module, name in imports(path):
            package = module.partition(".")[0]
            assert package not in ("mcp", "mcp_types"), path
            if package.startswith("opsgate") and package != f"opsgate_{plugin}":
                assert module == "opsgate" and name in opsgate.__all__, f"{path} imports {module}.{name}"


def test_the_core_knows_no_plugin_and_no_front_end():
    files = list(CORE.rglob("*.py"))
    assert len(files) > 30
    for path in files:
        part = path.relative_to(CORE).parts[0]
        for module, _ in imports(path):
            package = module.partition(".")[0]
            assert not package.startswith("opsgate_") and package not in ("asyncssh", "docker", "uv"), path
            assert package not in ("mcp", "mcp_types") or part == "server", path
            assert not module.startswith("opsgate.cli") or part in ("cli", "__main__.py"), path
            starts_an_upstream = (path, module) == (CORE / "upstreams" / "pool.py", "opsgate.upstreams.connection")
            assert not module.startswith("opsgate.server") or part in ("cli", "server") or starts_an_upstream, path


def test_every_public_name_is_in_the_plugin_guide():
    guide = (ROOT / "docs" / "plugins.md").read_text()
    assert [name for name in opsgate.__all__ if f"`{name}" not in guide] == []
    assert all(hasattr(opsgate, name) for name in opsgate.__all__)
