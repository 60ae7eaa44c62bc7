from pydantic import Field

from opsgate import CallerCommand, CommandOutput, Machine, MissingProgram, Plan
from opsgate_hug.git.process import ENVIRONMENT
from opsgate_hug.tool import FolderInput, hug

# The Python web framework installs a `hug` too, and may come first on the PATH.
_FIND = r"""
IFS=:; set -f
for folder in $PATH; do
  case $folder in /*) [ -f "$folder/hug" ] && [ -x "$folder/hug" ] || continue ;; *) continue ;; esac
  case $("$folder/hug" --version 2>/dev/null) in "Hug SCM"*) printf %s "$folder/hug"; exit 0 ;; esac
  other=$folder/hug
done
printf %s "${other-}"; exit 1
"""


class HugCliInput(FolderInput):
    args: list[str] = Field(min_length=1, max_length=1000)


@hug.change("cli", "run", destroys=True)
async def run(machine: Machine, params: HugCliInput) -> Plan:
    """Run Hug SCM itself with `args`, where it is installed. Nothing here can preview or undo what it does."""
    folder, context = await machine.confine(params.cwd), machine.context
    found = await machine.shell(_FIND, cwd="/", env=ENVIRONMENT, ok=(0, 1))
    if found.exit_code:
        other = f" {found.text} is another program, such as the Python package hug." if found.text else ""
        raise MissingProgram(f"Hug SCM is not installed on {machine.name}.{other}", "The other actions need only git.")

    command = CallerCommand(["hug", *params.args])

    async def apply() -> CommandOutput:
        done = await machine.run([found.text, *params.args], cwd=folder, env=ENVIRONMENT, **command.options(context))
        return done.output()

    return Plan([f"run in {folder}: {command}"], apply, command=command.for_rules, time_limit=command.seconds(context))
