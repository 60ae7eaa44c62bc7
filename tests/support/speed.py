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
    config.addinivalue_line("markers", "sampled: has many like cases; a third run, or all with --lab or --long")
    # Tests start opsgate hundreds of times, and under PYTHONDONTWRITEBYTECODE each start would compile it again.
    if not hasattr(config, "workerinput"):
        for folder in ("src", "plugins"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if is_one_in(config.getoption("--one-in"), item)]
    is_quick = not config.getoption("--lab") and not config.getoption("--long")
    for item in items:
        if item.get_closest_marker("long") and not config.getoption("--long"):
            item.add_marker(pytest.mark.skip(reason="takes long: add --long"))
        elif item.get_closest_marker("sampled") and is_quick and not is_one_in(3, item):
            item.add_marker(pytest.mark.skip(reason="outside the quick sample: add --lab or --long"))


def is_one_in(count, item):
    return zlib.crc32(item.nodeid.encode()) % count == 0
