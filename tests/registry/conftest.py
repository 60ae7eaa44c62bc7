from tests.registry.worlds import desk, homelab
from tests.uv.support import make_project, uv_env, wheelhouse

__all__ = ["desk", "homelab", "make_project", "uv_env", "wheelhouse"]
