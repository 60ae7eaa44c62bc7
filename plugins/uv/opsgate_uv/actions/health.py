"""Diagnosing and repairing."""

from opsgate_uv.diagnosis import Diagnosis, Examination
from opsgate_uv.inputs import ProjectInput
from opsgate_uv.program import Uv
from opsgate_uv.projects import locate
from opsgate_uv.tool import tool


@tool.read("env", "diagnose")
async def diagnose(uv: Uv, params: ProjectInput) -> Diagnosis:
    """Find what is wrong with a project, with the evidence and the call that fixes each fault.

    It checks uv, pyproject.toml, the environment, its Python, the lock and the installed packages, and writes
    nothing. `overall_health` is healthy, warning or critical.
    """
    return await Examination(await locate(uv, params.project_path)).run()
