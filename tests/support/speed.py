"""What keeps a run short: workers, bytecode, --long for the tests that take minutes, and --one-in."""

import compileall
import os
import zlib

import pytest


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run endurance tests, huge inputs and full sweeps")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run one test in N, the same ones each time")


def pytest_xdist_auto_num_workers(config):
    """Twice the cores, since many tests wait. One test alone is not worth starting workers for."""
    if len(config.args) == 1 and "::" in config.args[0]:
        return 0
    return min(2 * (os.cpu_count() or 1), 12)


def pytest_configure(config):
    config.addinivalue_line("markers", "long: an endurance test, a huge input or a full sweep; run with --long")
    # Tests start opsgate hundreds of times, and under PYTHONDONTWRITEBYTECODE each start would compile it again.
    if not hasattr(config, "workerinput"):
        for folder in ("src", "plugins"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % config.getoption("--one-in") == 0]
    for item in items:
        if item.get_closest_marker("long") and not config.getoption("--long"):
            item.add_marker(pytest.mark.skip(reason="takes long: add --long"))
