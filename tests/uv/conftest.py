import pytest

from tests.uv.support import make_project, uv_env, wheelhouse  # noqa: F401


@pytest.fixture(autouse=True)
def _offline(uv_env):  # noqa: F811
    """No test meets this machine's uv settings or a real index."""
