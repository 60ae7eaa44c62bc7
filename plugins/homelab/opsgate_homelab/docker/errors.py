"""Why an engine refused a request, or could not be reached."""

from opsgate import ConnectionLost, Denied, Failed, Machine, MissingProgram, OpsError


class EngineError(Failed):
    """The engine answered with an error. `reason` is its own words."""

    def __init__(self, host: str, status: int, reason: str) -> None:
        super().__init__(f"Docker on {host} says: {reason.rstrip('.')}.")
        self.status = status
        self.reason = reason


class EngineDown(Failed):
    """The host answers and has Docker, but its engine does not."""


# Prints the socket's state, the user's name, and then any other engine's socket that this user may open.
_INSPECT_SOCKET = """
if [ -e "$1" ]; then [ -w "$1" ] && echo usable || echo denied
else
  folder=$1
  while [ ! -e "$folder" ]; do folder=$(dirname "$folder"); done
  if [ ! -x "$folder" ]; then echo denied; elif command -v dockerd >/dev/null; then echo stopped; else echo absent; fi
fi
id -un
run=${XDG_RUNTIME_DIR:-/run/user/$(id -u)}
context=$(docker context inspect -f '{{if ne .Name "default"}}{{.Endpoints.docker.Host}}{{end}}' 2>/dev/null)
for other in "${context#unix://}" \\
  "$run/docker.sock" "$HOME/.docker/run/docker.sock" "$run/podman/podman.sock" /run/podman/podman.sock; do
  if [ "$other" != "$1" ] && [ -w "$other" ]; then echo "$other"; fi
done
"""


async def diagnose_socket(machine: Machine, socket: str) -> OpsError:
    """A forwarded socket that cannot be opened only closes, whatever the cause, so this asks the host."""
    state, user, *other_sockets = (await machine.shell(_INSPECT_SOCKET, socket)).text.splitlines()
    use_other = ""
    if other_sockets:
        other = other_sockets[0]
        use_other = f"An engine listens at {other}: to use it, set `docker: {other}` on this host."
    if state == "absent":
        hint = "If it listens elsewhere, set `docker:` on this host to its socket; `docker: false` leaves the host out."
        return MissingProgram(f"{machine.name} has no Docker: there is no {socket}.", use_other or hint)
    if state == "denied":
        hint = f"The user can run `sudo usermod -aG docker {user}` there, then restart opsgate in a new login."
        return Denied(f"{user} may not use Docker's socket {socket} on {machine.name}.", use_other or hint)
    hint = "Check it with flux service status unit=docker."
    if state == "usable" and not machine.host.is_local:
        hint += " If it runs, sshd must allow forwarding (AllowStreamLocalForwarding, AllowTcpForwarding)."
    return EngineDown(f"Docker is not answering at {socket} on {machine.name}.", use_other or hint)


def connection_lost(host: str) -> ConnectionLost:
    return ConnectionLost(f"The connection to Docker on {host} broke.", "Check that the host and its engine are up.")
