"""The uv plugin's MCP prompts."""

from opsgate import Prompt

REPAIR_ENVIRONMENT = """
Get this Python project's environment working.

1. Call {uv.env.diagnose}. If it is healthy, say so and stop.
2. Call {uv.env.repair} with dry_run=true, and tell me what is wrong and what the repair would do. Say so if it
   would replace the virtual environment, since packages installed by hand go with it.
3. Make the same call without dry_run.
4. Diagnose again. Report what was fixed, and what is left for me. Do not upgrade or remove dependencies to make
   a finding go away without asking me.
"""

PROMPTS = [
    Prompt(
        "repair_environment",
        "Diagnose and repair a Python project's environment",
        REPAIR_ENVIRONMENT,
        {"project_path": "The project's folder", "host": "Default: this machine"},
    )
]
