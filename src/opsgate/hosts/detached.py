"""Commands that belong to their host: they outlive the link and the gateway, and any process can collect them.

Each has a private folder there, with its output and exit code. A supervisor in a session of its own keeps the time
limit. It is told to stop through a file, so no process id that may have been reused is ever signalled.
"""

import math
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from opsgate.hosts import package_managers
from opsgate.model.errors import Cancelled, Denied, MissingProgram, OutcomeUnknown, TimedOut
from opsgate.model.results import CommandOutput

if TYPE_CHECKING:
    from opsgate.hosts.machine import Machine

FOLDER = ".local/state/opsgate-jobs"
KEPT_BYTES = 2**20
RECENT_BYTES = 8000

_PACKAGE_MANAGERS = "|".join(name[:15] for name in package_managers.NAMES)
"""The kernel keeps only that much of a process's name."""
_NO_PROGRAM = 9

# Arguments: the folder, the limit in seconds or 0, and the argv. Only root can signal root's processes.
_SUPERVISE = rf"""
folder=$1 limit=$2; shift 2
echo $$ >"$folder/pid" || exit
trap : TERM
(
  trap '' TERM
  waited=0
  until [ -e "$folder/stop" ]; do
    sleep 1; waited=$((waited + 1))
    [ "$limit" = 0 ] || [ $waited -lt "$limit" ] ||
      grep -qsE "^[0-9]+ \(({_PACKAGE_MANAGERS})\) . [0-9]+ [0-9]+ $$ " /proc/[0-9]*/stat ||
      {{ echo timeout >"$folder/stop"; break; }}
  done
  case $1 in sudo | doas) "$1" -n sh -c 'trap "" TERM; kill -TERM 0; sleep 2; kill -KILL 0' ;; esac
  kill -TERM 0; sleep 2; kill -KILL 0
) &
(exec "$@" >"$folder/stdout" 2>"$folder/stderr")
code=$?
while [ -e "$folder/stop" ] && kill -0 $!; do wait; done
kill -KILL $!
echo $code >"$folder/exit"
"""

# Arguments: the supervisor's script, then its own. Without setsid, as on macOS, job control gives it its own group.
_START = rf"""
script=$1 folder=$2; shift
command -v "$3" >/dev/null || exit {_NO_PROGRAM}
mkdir -p "${{folder%/*}}" && mkdir -m 700 "$folder" || exit
own=$(command -v setsid) || set -m
$own sh -c "$script" sh "$@" </dev/null >/dev/null 2>&1 &
until [ -s "$folder/pid" ]; do kill -0 $! || exit; sleep 0.05; done
"""

# Arguments: the folder, and the seconds to wait for the end. Prints how it stands, how long ago it last did
# anything, and the end of each stream.
_LOOK = rf"""
cd "$1" 2>/dev/null || {{ printf 'gone\n0\n'; exit; }}
name=${{1##*/}} pid=$(cat pid) turns=$(($2 * 5)) size={KEPT_BYTES}
runs() {{
  [ ! -s exit ] &&
    if [ -d /proc/self ]; then tr '\000' ' ' <"/proc/$pid/cmdline"; else ps -ww -o args= -p "$pid"; fi 2>/dev/null |
    grep -qF "$name"
}}
while runs && [ $turns -gt 0 ]; do sleep 0.2; turns=$((turns - 1)); done
if runs; then echo running; size={RECENT_BYTES}; else grep -hs . exit || grep -hs . stop || echo lost; fi
now=$(date +%s)
echo $((now - $(date -r "$(ls -t | head -n 1)" +%s 2>/dev/null || echo $now)))
last() {{ if [ $(wc -c <"$1") -gt $size ]; then echo '[... cut ...]'; tail -c $size "$1" | sed 1d; else cat "$1"; fi; }}
[ ! -e stdout ] || last stdout
[ ! -e stderr ] || last stderr >&2
"""


@dataclass(frozen=True)
class Sighting:
    state: str
    """running, an exit code, timeout, cancelled, lost or gone."""
    quiet_seconds: int
    output: CommandOutput


@dataclass(frozen=True)
class Detached:
    """Runs store this, so a new field needs a default."""

    host: str
    folder: str
    command: str
    cwd: str
    seconds: int
    """Its time limit, or 0."""
    is_last: bool = True
    """Whether its change is done once it has ended."""

    @classmethod
    async def of(cls, machine: "Machine", argv: Sequence[str], cwd: str, timeout: float, is_last: bool) -> Self:
        folder = f"{(await machine.roots()).home.rstrip('/')}/{FOLDER}/{secrets.token_hex(8)}"
        seconds = 0 if math.isinf(timeout) else math.ceil(timeout)
        return cls(machine.name, folder, shlex.join(argv), cwd, seconds, is_last)

    async def start(self, machine: "Machine", *, sudo: bool) -> None:
        argv = shlex.split(self.command)
        if sudo:
            argv = await machine.as_root(argv)
        arguments = [_SUPERVISE, self.folder, str(self.seconds), *argv]
        done = await machine.shell(_START, *arguments, cwd=self.cwd, ok=None)
        if done.exit_code == _NO_PROGRAM:
            raise MissingProgram(f"On {self.host}: {argv[0]} was not found.", "Install it, or put it on the PATH.")
        if done.exit_code:
            raise Denied(
                f"The command was not started, since {self.host} cannot keep its output: {done.error_text.strip()}",
                f"The user there needs room, and the right to write, in ~/{FOLDER}.",
            )

    async def look(self, machine: "Machine", wait_seconds: int = 0) -> Sighting:
        timeout = machine.context.limits.timeout + wait_seconds
        done = await machine.shell(_LOOK, self.folder, str(wait_seconds), timeout=timeout, repeatable=True)
        state, quiet, stdout = done.text.split("\n", 2)
        code = int(state) if state.isdecimal() else None
        output = CommandOutput(
            host=self.host, command=self.command, exit_code=code, stdout=stdout, stderr=done.error_text
        )
        return Sighting(state, max(int(quiet), 0), output)

    def ending(self, last: Sighting) -> CommandOutput:
        """The output of one that ran to its end, whatever its exit code. Raises for any other."""
        if last.state == "timeout":
            message = f"On {self.host}: the command did not finish within {self.seconds} s, and was stopped."
            raise TimedOut(message, "Give the call a longer `timeout`.", result=last.output)
        if last.state == "cancelled":
            raise Cancelled(f"On {self.host}: the command was stopped, as asked.", result=last.output)
        if last.output.exit_code is None:
            why = "its folder is not there" if last.state == "gone" else "it was killed, or the host has restarted"
            message = f"On {self.host}: it is not known how the command ended, since {why}."
            raise OutcomeUnknown(message, "Look at the state of things before repeating the call.", result=last.output)
        return last.output

    async def stop(self, machine: "Machine") -> None:
        """A repeat leaves the file alone. A look that found it just emptied would take the command for lost."""
        await machine.shell('[ -s "$1/stop" ] || echo cancelled >"$1/stop" || [ ! -d "$1" ]', self.folder)

    async def remove(self, machine: "Machine") -> None:
        """The folder is renamed first, so that a late request to stop cannot put a file into it while it is emptied."""
        await machine.shell('[ ! -d "$1" ] || { mv "$1" "$1.old" && rm -rf "$1.old"; }', self.folder)
