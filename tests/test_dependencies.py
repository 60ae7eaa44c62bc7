"""What is imported is declared, and what is declared has a tested version."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    files = [*(ROOT / "src").rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]
    assert len(files) > 100
    providers, undeclared = packages_distributions(), {}
    for path in files:
        declared = names(PROJECT["dependencies"])
        if path == ROOT / "src" / "opsgate" / "testing.py":
            declared |= names(EXTRAS["testing"])
        for package in imported_packages(path):
            if package in sys.stdlib_module_names or package.startswith("opsgate"):
                continue
            if not names(providers.get(package, [])) & declared:
                undeclared[package] = str(path.relative_to(ROOT))
    assert undeclared == {}


def test_every_declared_package_has_a_tested_version():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]  # an option or a path does not parse
    assert all(pin.url is None and str(pin.specifier).startswith("==") for pin in pins)
    declared = names([*PROJECT["dependencies"], *EXTRAS["testing"], *EXTRAS["dev"]]) - {"opsgate"}
    assert declared - names(map(str, pins)) == set(), "run scripts/update-constraints with these names"
