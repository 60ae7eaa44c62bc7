from tests.homelab.system.conftest import admin, program, standin, unit

__all__ = ["admin", "program", "standin", "unit"]
