"""Running several short shell scripts on a host, in parallel and in one round trip. One that hangs delays no other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opsgate import CommandOutput, Machine, TimedOut

SCRIPT_TIMEOUT_SECONDS = 5

_ENV = {"LC_ALL": "C", "TZ": "UTC"}

# Each line is written by itself, after its script's number: a short write to a pipe is never mixed with another.
_RUN = """echo started
n=0
for part do
  (
    out=$(eval "$part" 2>&1); code=$?
    set -f; IFS='
'
    for line in $out; do printf '%s %s\\n' "$n" "$line"; done
    echo "$n=$code"
  ) &
  n=$((n + 1))
done
wait"""


@dataclass
class ScriptOutput:
    """What one script printed, and how it ended."""

    exit_code: int | None = None
    """None if it had not ended in time."""
    lines: list[str] = field(default_factory=list)
    """Both streams, without empty lines."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def hung(self) -> bool:
        return self.exit_code is None

    @property
    def missing(self) -> bool:
        """Whether the shell could not find a program."""
        return self.exit_code == 127

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def reason(self) -> str:
        """Why the script failed, in one line."""
        if self.hung:
            return "no answer in time"
        return self.lines[0][:200] if self.lines else f"exit code {self.exit_code}"


async def run_scripts(
    machine: Machine, scripts: Mapping[str, str], seconds: float = SCRIPT_TIMEOUT_SECONDS, *, sudo: bool = False
) -> dict[str, ScriptOutput]:
    """Run `sh` scripts in the C locale and UTC. Any value in one must have gone through `shlex`."""
    seconds = min(seconds, machine.context.limits.timeout)
    try:
        text = (await machine.shell(_RUN, *scripts.values(), env=_ENV, timeout=seconds, sudo=sudo)).text
    except TimedOut as error:
        text = error.result.stdout if isinstance(error.result, CommandOutput) else ""
        if not text:
            raise TimedOut(f"{machine.name} did not answer within {seconds:g} s.", "Check its load.") from error
    outputs = {str(number): ScriptOutput() for number in range(len(scripts))}
    for line in text.split("\n"):
        # "3 some text" is a line of script 3, and "3=0" is its exit code.
        tag, _, rest = line.partition(" ")
        number, ended, code = tag.partition("=")
        if number in outputs and code.isdigit():
            outputs[number].exit_code = int(code)
        elif number in outputs and not ended:
            outputs[number].lines.append(rest)
    return dict(zip(scripts, outputs.values(), strict=True))


async def run_script(machine: Machine, script: str) -> ScriptOutput:
    """`run_scripts`, for a single script."""
    return (await run_scripts(machine, {"script": script}))["script"]
