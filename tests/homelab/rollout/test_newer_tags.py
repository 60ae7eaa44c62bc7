"""Which tags count as newer, and which version an image states."""

import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from opsgate_homelab.registries.repository import split_name
from opsgate_homelab.registries.tags import newer_tags
from opsgate_homelab.registries.versions import stated_version

VERSION = "org.opencontainers.image.version"


@pytest.mark.parametrize(
    ("tag", "tags", "newer"),
    [
        ("16.3", "15.9 16 16.3 16.4 17 17.0 17.0-alpine 18beta1 latest", "16.4 17.0"),
        ("1.2-alpine", "1.3 1.3-alpine 1.4-slim 1.4.0-alpine", "1.3-alpine"),
        ("v1.9.0", "v1.9.1 v1.9.2 v1.10.0 1.11.0 v2.0.0-rc1 v2.0.0 v3.1.0", "v1.9.2 v1.10.0 v3.1.0"),
        ("9", "10 20240131", "10"),
        ("10.8.1", "10.9.0 2021.12.16", "10.9.0"),
        ("2024.12", "2025.01", "2025.01"),
        ("4.0.1-ls20", "4.0.1-ls21 4.0.2-ls22", "4.0.1-ls21 4.0.2-ls22"),
        ("latest", "latest 1", ""),
        ("sha-1234567", "sha-7654321", ""),
        ("1a2b3c4", "5a6b7c8", ""),
        ("1", "9" * 5000, ""),
    ],
    ids=lambda value: value[:12],
)
def test_examples(tag, tags, newer):
    assert newer_tags(tag, tags.split()) == newer.split()


versions = st.tuples(*[st.integers(0, 12)] * 3)


@seed(1)
@settings(max_examples=200, database=None, deadline=None)
@given(versions, st.sets(versions), st.sampled_from(["{}.{}.{}", "v{}.{}.{}", "{}.{}-alpine{}"]), st.integers())
def test_the_order_is_that_of_the_numbers_whatever_else_is_listed(own, others, shape, order):
    numbers = {shape.format(*version): version for version in others}
    tags = [*numbers, *(f"{tag}-rc1" for tag in numbers), *(f"{tag}.1" for tag in numbers), "latest"]
    random.Random(order).shuffle(tags)
    found = [numbers[tag] for tag in newer_tags(shape.format(*own), tags)]
    later = [version for version in others if version > own]
    # The newest of the same minor version, of the same major version, and of all.
    kin = ([version for version in later if version[:length] == own[:length]] for length in (2, 1, 0))
    assert found == sorted({max(group) for group in kin if group})


@pytest.mark.parametrize(
    ("name", "labels", "env", "version"),
    [
        ("me/app", {VERSION: "v1.2", "version": "9"}, [], "v1.2"),
        ("me/app", {VERSION: "main"}, ["NODE_VERSION=22"], ""),
        ("nginx:1", {}, ["NJS_VERSION=0.8", "NGINX_VERSION=1.27.0"], "1.27.0"),
        ("mongo", {VERSION: "24.04", "org.opencontainers.image.ref.name": "ubuntu"}, ["MONGO_VERSION=8.0"], "8.0"),
    ],
)
def test_the_stated_version(name, labels, env, version):
    assert stated_version(name, labels, env) == version


def test_names_are_read_as_docker_reads_them():
    assert split_name("nginx") == split_name("docker.io/library/nginx") == ("registry-1.docker.io", "library/nginx")
    assert split_name("me/app") == ("registry-1.docker.io", "me/app")
    assert split_name("example.com:5000/app") == ("example.com:5000", "app")
